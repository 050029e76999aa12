"""The official wheel of a release, which supplies the compiled kernels."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.progress import note
from vllm_fork.system.cache import Seal, cache_dir, filled, key_of, sealed
from vllm_fork.system.files import link_or_copy
from vllm_fork.upstream.versions import order_of, tag_of

# What talks to an index is imported on use: a warm cache needs none of it.
if TYPE_CHECKING:
    from vllm_fork.packages.index import Offer

MAX_WHEEL_BYTES = 8 << 30


@dataclass(frozen=True)
class WheelIndex:
    """Where the official wheel comes from, and which wheel there fork.toml accepts."""

    url: str | None = None  # None for the user's own index settings.
    variant: str | None = None  # A local version, such as cu129.
    hashes: Mapping[str, str] = field(default_factory=dict, hash=False)  # By file name.

    def version_for(self, tag: str) -> str:
        if self.variant:
            return f"{tag.partition('+')[0]}+{self.variant}"
        return tag

    def hashes_for(self, tag: str) -> list[str]:
        """None are left for another release than the pin, or after `variant` was changed."""
        wanted = order_of(self.version_for(tag))
        found = []
        for filename, sha256 in self.hashes.items():
            version = filename.split("-")[1]
            if wanted in (order_of(version), order_of(version.partition("+")[0])):
                found.append(sha256)
        return sorted(found)


# A bare URL, or None, accepts any wheel of the release.
IndexChoice = WheelIndex | str | None


def wheel_index(index: IndexChoice) -> WheelIndex:
    return index if isinstance(index, WheelIndex) else WheelIndex(index)


def _release_folder(tag: str, package: str, machine: str | None) -> Path:
    name = tag_of(tag)
    if not name:
        raise BadInput(f"{tag!r} is not a release, so it has no official wheel.", "Port to a release first.")
    return cache_dir("wheels", package, f"{name}-{machine or platform.machine()}")


def _folder(tag: str, package: str, index: WheelIndex, machine: str | None) -> Path:
    """Named by what chose the wheel: the pinned hashes, or else the indexes."""
    release_folder = _release_folder(index.version_for(tag), package, machine)
    if hashes := index.hashes_for(tag):
        return release_folder / key_of(hashes)
    from vllm_fork.packages.settings import IndexSettings

    return release_folder / IndexSettings.read(index.url).key


def _wheels_in(release_folder: Path) -> dict[str, Path]:
    """By sha256."""
    seals = map(sealed, release_folder.glob("[!.]*"))
    return {seal.facts["sha256"]: seal.files[0] for seal in seals if seal}


def cached_wheel(
    tag: str, package: str = "vllm", index: IndexChoice = None, machine: str | None = None
) -> Path | None:
    """The wheel that has a pinned hash. With none pinned, the one that these same indexes supplied before."""
    index = wheel_index(index)
    folder = _folder(tag, package, index, machine)
    if seal := sealed(folder):
        return seal.files[0]
    cached = _wheels_in(folder.parent)
    return next((cached[sha256] for sha256 in index.hashes_for(tag) if sha256 in cached), None)


def official_wheel(
    tag: str, package: str = "vllm", index: IndexChoice = None, machine: str | None = None
) -> Path:
    """Checked against the index's sha256 and the pin's. It is for this machine, or a `machine` with glibc."""
    index = wheel_index(index)
    if wheel := cached_wheel(tag, package, index, machine):
        return wheel
    from vllm_fork.packages.index import Index
    from vllm_fork.packages.network import NoConnection, Unreachable
    from vllm_fork.packages.settings import IndexSettings

    folder = _folder(tag, package, index, machine)
    others = _wheels_in(folder.parent)
    hashes = index.hashes_for(tag)
    version = index.version_for(tag)
    client = Index(IndexSettings.read(index.url))
    try:
        offers = client.offers(package, version, hashes)
    except CannotRun as failure:
        # An index that refuses us may have another wheel than the one that was cached from elsewhere.
        is_refusal = isinstance(failure, Unreachable) and not isinstance(failure, NoConnection)
        if is_refusal or hashes or len(others) != 1:
            raise
        note(f"{failure.message} Using the cached wheel of {tag}.")
        return next(iter(others.values()))
    offer = _best_offer(offers, package, version, hashes, machine)

    def fill(scratch: Path) -> Seal:
        sha256 = offer.link.sha256
        if sha256 and sha256 in others:
            link_or_copy(others[sha256], scratch / offer.filename)
        else:
            _, sha256 = client.download(offer, scratch, MAX_WHEEL_BYTES)
        if hashes and sha256 not in hashes:
            raise _not_pinned(offer, sha256)
        return Seal([scratch / offer.filename], {"sha256": sha256})

    return filled(folder, fill).files[0]


def _best_offer(
    offers: "list[Offer]", package: str, version: str, hashes: list[str], machine: str | None
) -> "Offer":
    from vllm_fork.packages.platforms import manylinux_wheels_for, wheels_for
    from vllm_fork.upstream.variants import of_release, preferred

    fitting = manylinux_wheels_for(offers, machine) if machine else wheels_for(offers, None)
    pinned = [offer for offer in fitting if offer.link.sha256 in hashes]
    candidates = preferred(pinned or of_release(fitting, version))
    if not candidates:
        release = version.partition("+")[0]
        listed = ", ".join(offer.filename for offer in offers if offer.is_wheel and offer.is_of(release))
        raise CannotRun(
            f"The index has no wheel of {package} {version} for {machine or 'this machine'}. "
            f"Its wheels: {listed or 'none'}.",
            "Use a machine that one of them fits, or an index that has the wheel. "
            "For a local version, set `variant` under [upstream] in fork.toml.",
        )
    offer = candidates[0]
    if hashes and offer.link.sha256 and not pinned:
        raise _not_pinned(offer, offer.link.sha256)
    if offer.link.yanked:
        note(f"{offer.filename} has been yanked from the index.")
    return offer


def _not_pinned(offer: "Offer", sha256: str) -> CannotRun:
    return CannotRun(
        f"The index's {offer.filename} has the sha256 {sha256}, which fork.toml does not pin.",
        "Check your index settings. If this is the wheel that you want, add it to [wheels] in fork.toml.",
    )


def wheel_sha256(wheel: Path) -> str:
    """Of a wheel that `official_wheel` returned."""
    seal = sealed(wheel.parent)
    return seal.facts["sha256"] if seal else ""
