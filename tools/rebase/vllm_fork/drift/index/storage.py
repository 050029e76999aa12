"""The scanner's files in the cache. One that is missing, damaged or from another scanner is made again."""

import functools
import hashlib
import mmap
import sys
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from vllm_fork.system.cache import cache_dir, key_of
from vllm_fork.system.files import write_whole

T = TypeVar("T")
_MAX_FILES = 48  # In each folder. The largest hold a release's Python text, about 40 MB.
_CHECKSUM_BYTES = 4


@functools.cache
def _version_of(*patterns: str) -> str:
    package = Path(__file__).parents[2]
    digest = hashlib.sha256(sys.version.encode())
    for pattern in patterns:
        for path in sorted(package.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def index_file(*facts: str) -> Path:
    return cache_dir("scan-index", key_of(_version_of("drift/index/*.py", "drift/delta.py"), *facts))


def result_file(*facts: str) -> Path:
    return cache_dir("scans", key_of(_version_of("drift/**/*.py", "code/*.py", "findings.py"), *facts))


def _checksum(pieces: Iterable[bytes | memoryview]) -> bytes:
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return checksum.to_bytes(_CHECKSUM_BYTES, "big")


def load(path: Path, kind: type[T]) -> T | None:
    """A `memoryview` in the record points into the file, so processes share it and none copies it."""
    try:
        with path.open("rb") as file:
            # Read in pieces, so that only the pages which the scan needs become part of the process.
            if file.read(_CHECKSUM_BYTES) != _checksum(iter(lambda: file.read(1 << 20), b"")):
                return None
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        record = msgspec.msgpack.decode(content[_CHECKSUM_BYTES:], type=kind)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    with suppress(OSError):
        path.touch()
    return record


def save(path: Path, record: object) -> None:
    """Drops the files that were used least lately. A read-only cache only costs time."""
    with suppress(OSError, UnicodeError):
        data = msgspec.msgpack.encode(record)
        write_whole(path, _checksum([data]) + data)
        by_age = sorted(path.parent.glob("[!.]*"), key=lambda other: other.stat().st_mtime)
        for stale in by_age[:-_MAX_FILES]:
            stale.unlink()
