"""The entries of the cache, with their sizes. What this file does not know is never pruned."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

import msgspec

from vllm_fork.system.cache import cache_dir
from vllm_fork.upstream.versions import order_of


class Retention(Enum):
    NAMED = auto()  # While a fork names this very entry.
    PINNED = auto()  # While a fork is pinned to its release.
    RECENT = auto()  # That, or while it is used now and then.


class EntryKind(msgspec.Struct, frozen=True):
    name: str
    pattern: str
    keep: Retention


KINDS = (
    EntryKind("release", "releases/*/*", Retention.NAMED),
    EntryKind("git upstream", "clones/*", Retention.NAMED),
    EntryKind("official wheel", "wheels/*/*", Retention.PINNED),
    EntryKind("test environment", "environments/*", Retention.PINNED),
    EntryKind("test tree", "trees/*", Retention.PINNED),
    EntryKind("stock results", "stock-results/*", Retention.PINNED),
    EntryKind("built wheel", "ship/wheels/*", Retention.PINNED),
    EntryKind("server environment", "ship/servers/*", Retention.PINNED),
    # These took hours, and serve the next release too if its sources are the same.
    EntryKind("kernels", "ship/kernels/*", Retention.RECENT),
    EntryKind("build environment", "ship/build-environments/*", Retention.RECENT),
    EntryKind("hook environment", "ship/hook-environments/*", Retention.RECENT),
    EntryKind("build log", "ship/logs/*", Retention.RECENT),
    EntryKind("compared wheel", "accept/wheels/*", Retention.PINNED),
    EntryKind("compile cache", "accept/arms/*", Retention.RECENT),
    EntryKind("tool", "tools/*", Retention.RECENT),
    EntryKind("code index", "census-*/*", Retention.RECENT),
    EntryKind("code index", "inventories/*", Retention.RECENT),
    EntryKind("code index", "scan-index/*", Retention.RECENT),
    EntryKind("scan result", "scans/*", Retention.RECENT),
    EntryKind("patch of scan --fix", "scan-fixes/*", Retention.RECENT),
)


class CacheEntry(msgspec.Struct, frozen=True):
    path: Path
    kind: EntryKind
    release: str | None
    last_used: float

    @property
    def is_leftover(self) -> bool:
        """A scratch folder, of a running command or of a killed one."""
        return self.path.name.startswith(".")


def entries() -> list[CacheEntry]:
    found = []
    for kind in KINDS:
        for path in sorted(cache_dir().glob(kind.pattern)):
            if path.suffix == ".lock":
                continue
            with suppress(FileNotFoundError):  # A running command has just moved it.
                found.append(CacheEntry(path, kind, _release_of(path), path.lstat().st_mtime))
    return found


def release_tag(version: str) -> str | None:
    """Without the local part: v0.36.0 for 0.36.0+fork.1."""
    parsed = order_of(version)
    return f"v{parsed.public}" if parsed else None


def _release_of(path: Path) -> str | None:
    """From a name such as v0.36.0-HASH, or else from the wheel that the entry holds or has installed."""
    if path.name.startswith("v"):
        return release_tag(path.name.partition("-")[0])
    for pattern in ("*-*.whl", "lib/*/site-packages/vllm-*.dist-info"):
        for found in path.glob(pattern):
            return release_tag(found.stem.split("-")[1])
    return None


def _statuses(path: Path) -> Iterator[os.stat_result]:
    with suppress(OSError):
        yield path.lstat()
    if path.is_symlink():
        return
    for folder, folders, files in os.walk(path):
        for name in (*folders, *files):
            with suppress(OSError):
                yield os.lstat(os.path.join(folder, name))


class DiskUsage:
    """Sizes on disk. Entries share files by hard links, with each other and with uv's cache."""

    def __init__(self) -> None:
        self._links_seen: Counter[tuple[int, int]] = Counter()
        self.unshared = 0  # The bytes that would be free if all that was measured were deleted.

    def measure(self, paths: Iterable[Path]) -> int:
        """The bytes of the files that were not measured before."""
        added = 0
        for path in paths:
            for status in _statuses(path):
                file = (status.st_dev, status.st_ino)
                size = status.st_blocks * 512
                self._links_seen[file] += 1
                if self._links_seen[file] == 1:
                    added += size
                if self._links_seen[file] == status.st_nlink or stat.S_ISDIR(status.st_mode):
                    self.unshared += size
        return added
