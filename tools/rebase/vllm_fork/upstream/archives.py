"""Releases as the sdists on the user's package index, each cached as a bare repository."""

import functools
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.git.objects import Store
from vllm_fork.git.repo import Repo
from vllm_fork.progress import note
from vllm_fork.system.cache import Seal, cache_dir, filled, filling, sealed
from vllm_fork.system.files import link_or_copy, write_whole
from vllm_fork.system.records import read_cached, write_cached
from vllm_fork.upstream.release import Pin, Release
from vllm_fork.upstream.versions import in_order, is_final, nearest, tag_of

# What talks to an index is imported on use: a warm cache needs none of it.
if TYPE_CHECKING:
    from vllm_fork.packages.index import Index, Offer
    from vllm_fork.packages.settings import IndexSettings

_SHA256 = re.compile(r"[0-9a-f]{64}")


class ArchiveSource:
    def __init__(self, package: str = "vllm", index: str | None = None) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", package, re.ASCII):
            raise BadInput(f"{package!r} is not the name of a package.", "Correct it in fork.toml.")
        self.package = package
        self._index_url = index
        self._listed: list[Offer] = []

    @functools.cached_property
    def _settings(self) -> "IndexSettings":
        from vllm_fork.packages.settings import IndexSettings

        return IndexSettings.read(self._index_url)

    @functools.cached_property
    def _index(self) -> "Index":
        from vllm_fork.packages.index import Index

        return Index(self._settings)

    def resolve(self, wanted: str) -> Pin:
        tag = tag_of(wanted)
        if not tag and wanted != "latest":
            known = ", ".join(in_order(pin.tag for pin in self._cached_pins())[-6:])
            hint = "Name a release such as v0.33.0, or `latest`."
            if known:
                hint += f" Cached: {known}."
            raise BadInput(f"{wanted!r} is not a release or a command.", hint)
        if tag and (pin := self._remembered(tag)):
            return pin
        try:
            offer = self._best_offer(tag or self._latest())
        except CannotRun as failure:
            return self._without_index(tag, failure)
        if offer.link.yanked:
            note(f"{self.package} {offer.tag} has been yanked from the index.")
        pin = Pin(offer.tag, offer.link.sha256 or self._import_unhashed(offer))
        if not _SHA256.fullmatch(pin.sha256 or ""):
            raise CannotRun(f"The index gives a malformed sha256 for {offer.filename}.", "Check the index.")
        if self.folder_of(pin).is_dir():
            self._remember(pin)
        return pin

    def releases(self) -> list[str]:
        try:
            return _final_releases(self._sdists(None))
        except CannotRun as failure:
            cached = in_order(pin.tag for pin in self._cached_pins() if is_final(pin.tag))
            if len(cached) < 2:
                raise
            note(f"{failure.message} Only the cached releases are compared: {', '.join(cached)}.")
            return cached

    def fetch(self, pin: Pin) -> Release:
        if not tag_of(pin.tag) or not _SHA256.fullmatch(pin.sha256 or ""):
            raise BadInput(f"The pin {pin.tag!r} needs a version and its sha256.", "Correct it in fork.toml.")
        if release := self._cached(pin):
            return release
        with self._filling(pin.tag):
            if release := self._cached(pin):
                return release
            if self.folder_of(pin).exists():
                note(f"The cached copy of {pin.tag} is damaged, and is fetched again.")
            offer = self._offer_for(pin)
            with self._downloaded(offer, pin.sha256) as (archive, _):
                release = self._import(archive, pin)
            if self._index.has_passed_over:
                self._listed = []  # The index that failed may mean other files by this tag.
            elif offer == self._best_offer(pin.tag):
                self._remember(pin)
            return release

    def copy(self, release: Release, repo: Repo) -> None:
        loose = f"objects/{release.commit[:2]}/{release.commit[2:]}"
        if (repo.path / ".git" / loose).is_file() or repo.commit_of(release.commit):
            return
        objects = repo.path / repo.text("rev-parse", "--git-path", "objects")
        folder = self.fetch(release.pin).store.repo.path
        seal = sealed(folder)
        assert seal
        for file in seal.files:
            if file.is_relative_to(folder / "objects"):
                link_or_copy(file, objects / file.relative_to(folder / "objects"))

    def wheel_hashes(self, version: str) -> dict[str, str]:
        """By file name, the release's wheels for all machines. Empty if the index cannot say."""
        # The answer itself is kept, since choosing needs the index libraries, which take longer to import
        # than a port takes to replay.
        memo = self._memo(f"{version}.hashes.json")
        hashes = read_cached(memo, dict[str, str])
        if hashes is None:
            try:
                hashes = self._choose_wheels(version)
            except CannotRun as failure:
                note(f"{failure.message} No hash of the official wheel is pinned.")
                return {}
            write_cached(memo, hashes)
        return hashes

    def _choose_wheels(self, version: str) -> dict[str, str]:
        from vllm_fork.packages.index import Offer
        from vllm_fork.upstream.variants import of_release, preferred

        release = version.partition("+")[0]
        wheels = read_cached(self._wheels_memo(release), list[Offer])
        if wheels is None:
            wheels = [offer for offer in self._offers(release) if offer.is_wheel]
        by_platform: dict[str, list[Offer]] = {}
        for offer in wheels:
            by_platform.setdefault(offer.filename.rpartition("-")[2], []).append(offer)
        chosen = [
            offer for offers in by_platform.values() for offer in preferred(of_release(offers, version))
        ]
        # From one location only, or a public wheel would be pinned beside a private one.
        first_rank = min((offer.rank for offer in chosen), default=0)
        hashes = {offer.filename: offer.link.sha256 or "" for offer in chosen if offer.rank == first_rank}
        if not all(map(_SHA256.fullmatch, hashes.values())):
            return {}
        return dict(sorted(hashes.items()))

    def folder_of(self, pin: Pin) -> Path:
        return cache_dir("releases", self.package, f"{pin.tag}-{pin.sha256}.git")

    def _filling(self, tag: str) -> AbstractContextManager[None]:
        return filling(cache_dir("releases", self.package, tag))

    def _cached(self, pin: Pin) -> Release | None:
        folder = self.folder_of(pin)
        seal = sealed(folder)
        if not seal:
            return None
        if not (folder / "refs").is_dir():  # Cache archivers drop empty folders, and git insists on this one.
            (folder / "refs").mkdir(exist_ok=True)
        return Release(pin, seal.facts["commit"], Store(Repo(folder)))

    def _cached_pins(self) -> list[Pin]:
        folders = cache_dir("releases", self.package).glob("v*.git")
        return [Pin(*folder.stem.rsplit("-", 1)) for folder in folders]

    def _memo(self, tag: str) -> Path:
        return cache_dir("tags", self._settings.key, self.package, tag)

    def _wheels_memo(self, tag: str) -> Path:
        return self._memo(f"{tag}.wheels.json")

    def _remember(self, pin: Pin) -> None:
        """With the wheels that were listed beside it, so that a port can pin them offline."""
        release = pin.tag.partition("+")[0]
        wheels = [offer for offer in self._listed if offer.is_wheel and offer.is_of(release)]
        # A URL may hold a login or a signature.
        wheels = [replace(offer, link=replace(offer.link, url="")) for offer in wheels]
        write_cached(self._wheels_memo(release), wheels)
        with suppress(OSError):  # A read-only cache still serves.
            for outdated in self._memo(release).parent.glob(f"{release}*.hashes.json"):
                outdated.unlink()
            write_whole(self._memo(pin.tag), f"{pin.sha256}\n".encode())

    def _remembered(self, tag: str) -> Pin | None:
        """What these same indexes said earlier, if that release is still cached."""
        with suppress(OSError, ValueError):
            pin = Pin(tag, self._memo(tag).read_text().strip())
            return pin if self.folder_of(pin).is_dir() else None
        return None

    def _without_index(self, tag: str | None, failure: CannotRun) -> Pin:
        cached = self._cached_pins()
        matching = [pin for pin in cached if pin.tag == tag]
        if len(matching) == 1:
            note(f"{failure.message} Using the cached {tag}.")
            return matching[0]
        if matching:
            detail = f" The cache holds {len(matching)} different archives called {tag}."
        else:
            detail = f" Cached: {', '.join(in_order(pin.tag for pin in cached))}." if cached else ""
        raise CannotRun(failure.message + detail, failure.hint) from None

    def _offers(self, tag: str | None) -> "list[Offer]":
        """The index is asked once, unless its answer lacks the release."""
        if not tag or not any(offer.is_of(tag) for offer in self._listed):
            self._listed = self._index.offers(self.package, tag)
        return self._listed

    def _sdists(self, tag: str | None) -> "list[Offer]":
        return [offer for offer in self._offers(tag) if not offer.is_wheel]

    def _latest(self) -> str:
        tags = _final_releases([offer for offer in self._sdists(None) if not offer.link.yanked])
        if not tags:
            raise BadInput(f"The index has no final sdist of {self.package}.", "Name a release by its tag.")
        return tags[-1]

    def _best_offer(self, tag: str) -> "Offer":
        from vllm_fork.upstream.variants import of_release, preferred

        sdists = self._sdists(tag)
        if offers := preferred(of_release(sdists, tag)):
            return offers[0]
        message = f"The index has no sdist of {self.package} {tag}."
        near = ", ".join(nearest(tag, (offer.tag for offer in sdists)))
        if not near:
            raise BadInput(message, "Use an index that has sdists, not only wheels.")
        raise BadInput(f"{message} The nearest are {near}.", "Name one of those, or `latest`.")

    def _offer_for(self, pin: Pin) -> "Offer":
        from vllm_fork.packages.index import WrongHash

        if not any(offer.is_of(pin.tag) for offer in self._listed):
            self._listed = self._index.offers(self.package, pin.tag, [str(pin.sha256)])
        sdists = self._sdists(pin.tag)
        for listed in (pin.sha256, None):
            for offer in sdists:
                if offer.is_of(pin.tag) and offer.link.sha256 == listed:
                    return offer
        offer = self._best_offer(pin.tag)
        raise WrongHash(offer, str(offer.link.sha256), "the pin", str(pin.sha256))

    @contextmanager
    def _downloaded(self, offer: "Offer", sha256: str | None) -> Iterator[tuple[Path, str]]:
        from vllm_fork.upstream.tarball import MAX_ARCHIVE_BYTES

        parent = cache_dir("releases", self.package)
        with tempfile.TemporaryDirectory(prefix=f".{offer.tag}-", dir=parent) as scratch:
            yield self._index.download(offer, Path(scratch), MAX_ARCHIVE_BYTES, sha256)

    def _import_unhashed(self, offer: "Offer") -> str:
        """A plain folder lists no hashes, so the archive itself has to say."""
        with self._filling(offer.tag), self._downloaded(offer, None) as (archive, sha256):
            pin = Pin(offer.tag, sha256)
            self._import(archive, pin)
        return sha256

    def _import(self, archive: Path, pin: Pin) -> Release:
        from vllm_fork.upstream.tarball import import_archive

        def fill(folder: Path) -> Seal:
            repo = Repo.create(folder, bare=True)
            commit = import_archive(archive, str(pin.sha256), Store(repo))
            repo.run("update-ref", "refs/heads/main", commit)
            # In the order that `copy` needs: packs before their indexes, and the commit last.
            files = [path for path in folder.rglob("*") if path.is_file()]
            files.sort(key=lambda path: (path.name == commit[2:], path.suffix == ".idx", path))
            return Seal(files, {"commit": commit})

        seal = filled(self.folder_of(pin), fill)
        return Release(pin, seal.facts["commit"], Store(Repo(self.folder_of(pin))))


def _final_releases(sdists: "list[Offer]") -> list[str]:
    from vllm_fork.upstream.variants import release_tags

    return in_order(filter(is_final, release_tags(sdists)))
