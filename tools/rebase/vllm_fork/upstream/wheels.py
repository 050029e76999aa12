"""The official wheel of a release, which supplies the compiled kernels."""

import platform
from pathlib import Path

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.progress import note
from vllm_fork.system.cache import cache_dir, filling, read_seal, seal
from vllm_fork.system.files import building, discard, link_or_copy
from vllm_fork.upstream.versions import tag_of

MAX_WHEEL_BYTES = 8 << 30


def _cached(folder: Path) -> Path | None:
    sealed = read_seal(folder)
    return folder / next(iter(sealed["files"])) if sealed and sealed["files"] else None


def _wheels_of(tag: str, package: str) -> Path:
    if not (name := tag_of(tag)):
        raise BadInput(f"{tag!r} is not a release, so it has no official wheel.", "Port to a release first.")
    return cache_dir("wheels", package, f"{name}-{platform.machine()}")


def cached_wheel(tag: str, package: str = "vllm", index: str | None = None) -> Path | None:
    """The wheel, if these same indexes supplied it before."""
    from vllm_fork.packages.settings import Settings

    return _cached(_wheels_of(tag, package) / Settings.read(index).key)


def official_wheel(tag: str, package: str = "vllm", index: str | None = None) -> Path:
    """The wheel for this machine, checked against the index's sha256. Its folder's seal has that hash."""
    if wheel := cached_wheel(tag, package, index):
        return wheel
    from vllm_fork.packages.index import Index
    from vllm_fork.packages.platforms import wheels_for
    from vllm_fork.packages.settings import Settings

    settings = Settings.read(index)
    folder = _wheels_of(tag, package) / settings.key
    with filling(folder):
        if wheel := _cached(folder):
            return wheel
        others = {wheel_sha256(wheel): wheel for wheel in map(_cached, folder.parent.glob("[!.]*")) if wheel}
        try:
            offers = [offer for offer in Index(settings).offers(package, tag) if offer.is_of(tag)]
        except CannotRun as failure:
            if len(others) != 1:
                raise
            note(f"{failure.message} Using the cached wheel of {tag}.")
            return next(iter(others.values()))
        if not (fitting := wheels_for(offers, None)):
            listed = ", ".join(offer.filename for offer in offers if offer.is_wheel) or "none"
            raise CannotRun(
                f"The index has no wheel of {package} {tag} for this machine. Its wheels: {listed}.",
                "Use a machine that one of them fits, or an index that has the wheel.",
            )
        offer = fitting[0]
        discard(folder)
        with building(folder) as scratch:
            if (sha256 := offer.link.sha256 or "") in others:
                link_or_copy(others[sha256], scratch / offer.filename)
            else:
                _, sha256 = Index(settings).download(offer, scratch, MAX_WHEEL_BYTES)
            seal(scratch, [scratch / offer.filename], sha256=sha256)
        return folder / offer.filename


def wheel_sha256(wheel: Path) -> str:
    """Of a wheel that `official_wheel` returned."""
    return str((read_seal(wheel.parent) or {}).get("sha256", ""))
