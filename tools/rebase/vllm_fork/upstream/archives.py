"""Releases as the sdists on the user's package index, each cached as a bare repository."""

import functools
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.git.objects import Store
from vllm_fork.git.repo import Repo
from vllm_fork.progress import note
from vllm_fork.system.cache import cache_dir, filling, read_seal, seal
from vllm_fork.system.files import building, discard, link_or_copy, write_whole
from vllm_fork.upstream.release import Pin, Release
from vllm_fork.upstream.versions import in_order, is_final, nearest, tag_of

# What talks to an index is imported on use: a warm cache needs none of it.
if TYPE_CHECKING:
    from vllm_fork.packages.index import Index, Offer
    from vllm_fork.packages.settings import Settings

_SHA256 = re.compile(r"[0-9a-f]{64}")


class ArchiveSource:
    def __init__(self, package: str = "vllm", index: str | None = None) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", package, re.ASCII):
            raise BadInput(f"{package!r} is not the name of a package.", "Correct it in fork.toml.")
        self.package = package
        self._index_url = index
        self._sdists_listed: list[Offer] = []

    @functools.cached_property
    def _settings(self) -> "Settings":
        from vllm_fork.packages.settings import Settings

        return Settings.read(self._index_url)

    @functools.cached_property
    def _index(self) -> "Index":
        from vllm_fork.packages.index import Index

        return Index(self._settings)

    def resolve(self, wanted: str) -> Pin:
        tag = tag_of(wanted)
        if not tag and wanted != "latest":
            known = ", ".join(in_order(pin.tag for pin in self._cached_pins())[-6:])
            hint = "Name a release such as v0.33.0, or `latest`." + (f" Cached: {known}." if known else "")
            raise BadInput(f"{wanted!r} is not a release or a command.", hint)
        if tag and (pin := self._remembered(tag)):
            return pin
        try:
            offer = self._offers_of(tag or self._latest())[0]
        except CannotRun as failure:
            return self._without_index(tag, failure)
        if offer.link.yanked:
            note(f"{self.package} {offer.tag} has been yanked from the index.")
        pin = Pin(offer.tag, offer.link.sha256 or self._import_unhashed(offer))
        if not _SHA256.fullmatch(pin.sha256 or ""):
            raise CannotRun(f"The index gives a malformed sha256 for {offer.filename}.", "Check the index.")
        if self._folder(pin).is_dir():
            self._remember(pin)
        return pin

    def releases(self) -> list[str]:
        try:
            return in_order(offer.tag for offer in self._sdists(None) if is_final(offer.tag))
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
            if self._folder(pin).exists():
                note(f"The cached copy of {pin.tag} is damaged, and is fetched again.")
            offer = self._offer_for(pin)
            with self._downloaded(offer, pin.sha256) as (archive, _):
                release = self._import(archive, pin)
            if offer == self._offers_of(pin.tag)[0]:
                self._remember(pin)
            return release

    def copy(self, release: Release, repo: Repo) -> None:
        loose = f"objects/{release.commit[:2]}/{release.commit[2:]}"
        if (repo.path / ".git" / loose).is_file() or repo.commit_of(release.commit):
            return
        objects = repo.path / repo.text("rev-parse", "--git-path", "objects")
        folder = self.fetch(release.pin).store.repo.path
        for name in (read_seal(folder) or {})["files"]:
            if name.startswith("objects/"):
                link_or_copy(folder / name, objects / name.removeprefix("objects/"))

    def _folder(self, pin: Pin) -> Path:
        return cache_dir("releases", self.package, f"{pin.tag}-{pin.sha256}.git")

    def _filling(self, tag: str) -> AbstractContextManager[None]:
        return filling(cache_dir("releases", self.package, tag))

    def _cached(self, pin: Pin) -> Release | None:
        folder = self._folder(pin)
        if not (sealed := read_seal(folder)) or "commit" not in sealed:
            return None
        if not (folder / "refs").is_dir():  # Cache archivers drop empty folders, and git insists on this one.
            (folder / "refs").mkdir(exist_ok=True)
        return Release(pin, sealed["commit"], Store(Repo(folder)))

    def _cached_pins(self) -> list[Pin]:
        folders = cache_dir("releases", self.package).glob("v*.git")
        return [Pin(*folder.stem.rsplit("-", 1)) for folder in folders]

    def _memo(self, tag: str) -> Path:
        return cache_dir("tags", self._settings.key, self.package, tag)

    def _remember(self, pin: Pin) -> None:
        with suppress(OSError):  # A read-only cache still serves.
            write_whole(self._memo(pin.tag), f"{pin.sha256}\n".encode())

    def _remembered(self, tag: str) -> Pin | None:
        """What these same indexes said earlier, if that release is still cached."""
        with suppress(OSError, ValueError):
            pin = Pin(tag, self._memo(tag).read_text().strip())
            return pin if self._folder(pin).is_dir() else None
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

    def _sdists(self, tag: str | None) -> "list[Offer]":
        if not tag or not any(offer.is_of(tag) for offer in self._sdists_listed):
            self._sdists_listed = [o for o in self._index.offers(self.package, tag) if not o.is_wheel]
        return self._sdists_listed

    def _latest(self) -> str:
        tags = in_order(o.tag for o in self._sdists(None) if is_final(o.tag) and not o.link.yanked)
        if not tags:
            raise BadInput(f"The index has no final sdist of {self.package}.", "Name a release by its tag.")
        return tags[-1]

    def _offers_of(self, tag: str) -> "list[Offer]":
        sdists = self._sdists(tag)
        if offers := [offer for offer in sdists if offer.is_of(tag)]:
            return offers
        near = ", ".join(nearest(tag, (offer.tag for offer in sdists)))
        raise BadInput(
            f"The index has no sdist of {self.package} {tag}."
            + (f" The nearest are {near}." if near else ""),
            "Name one of those, or `latest`." if near else "Use an index that has sdists, not only wheels.",
        )

    def _offer_for(self, pin: Pin) -> "Offer":
        from vllm_fork.packages.index import WrongHash

        offers = self._offers_of(pin.tag)
        for listed in (pin.sha256, None):
            for offer in offers:
                if offer.link.sha256 == listed:
                    return offer
        raise WrongHash(offers[0], str(offers[0].link.sha256), "the pin", str(pin.sha256))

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
            if not self._cached(pin):
                self._import(archive, pin)
        return sha256

    def _import(self, archive: Path, pin: Pin) -> Release:
        from vllm_fork.upstream.tarball import import_archive

        discard(self._folder(pin))
        with building(self._folder(pin)) as folder:
            repo = Repo.create(folder, bare=True)
            commit = import_archive(archive, str(pin.sha256), Store(repo))
            repo.run("update-ref", "refs/heads/main", commit)
            # In the order that `copy` needs: packs before their indexes, and the commit last.
            files = [path for path in folder.rglob("*") if path.is_file()]
            files.sort(key=lambda path: (path.name == commit[2:], path.suffix == ".idx", path))
            seal(folder, files, commit=commit)
        return Release(pin, commit, Store(Repo(self._folder(pin))))
