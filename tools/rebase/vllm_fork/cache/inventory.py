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


class Keep(Enum):
    NAMED = auto()  # While a fork names this very entry.
    PINNED = auto()  # While a fork is pinned to its release.
    RECENT = auto()  # That, or while it is used now and then.


class Kind(msgspec.Struct, frozen=True):
    name: str
    pattern: str
    keep: Keep


KINDS = (
    Kind("release", "releases/*/*", Keep.NAMED),
    Kind("git upstream", "clones/*", Keep.NAMED),
    Kind("official wheel", "wheels/*/*", Keep.PINNED),
    Kind("test environment", "environments/*", Keep.PINNED),
    Kind("test tree", "trees/*", Keep.PINNED),
    Kind("stock results", "stock-results/*", Keep.PINNED),
    Kind("built wheel", "ship/wheels/*", Keep.PINNED),
    Kind("server environment", "ship/servers/*", Keep.PINNED),
    # These took hours, and serve the next release too if its sources are the same.
    Kind("kernels", "ship/kernels/*", Keep.RECENT),
    Kind("build environment", "ship/build-environments/*", Keep.RECENT),
    Kind("hook environment", "ship/hook-environments/*", Keep.RECENT),
    Kind("build log", "ship/logs/*", Keep.RECENT),
    Kind("compared wheel", "accept/wheels/*", Keep.PINNED),
    Kind("compile cache", "accept/arms/*", Keep.RECENT),
    Kind("tool", "tools/*", Keep.RECENT),
    Kind("code index", "census-*/*", Keep.RECENT),
    Kind("code index", "inventories/*", Keep.RECENT),
    Kind("code index", "scan-index/*", Keep.RECENT),
    Kind("scan result", "scans/*", Keep.RECENT),
    Kind("patch of scan --fix", "scan-fixes/*", Keep.RECENT),
)


class CacheEntry(msgspec.Struct, frozen=True):
    path: Path
    kind: Kind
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
