"""The scanner's files in the cache. One that is missing, damaged or from another scanner is made again.

A file is a checksum, a record's length, the record, and then text, which is read only in excerpts.
"""

import functools
import hashlib
import os
import sys
import weakref
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from vllm_fork.system.cache import cache_dir, key_of, mark_used
from vllm_fork.system.files import write_whole

T = TypeVar("T")
_MAX_FILES = 48  # In each folder. The largest hold a release's Python text, about 40 MB.
_NUMBER_BYTES = 4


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


class _OpenFile:
    """Stays whole if another process replaces or deletes the file."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self.descriptor)


class Excerpt:
    """Like a `memoryview`, of text that stays on disk. A mapping would hold each page that was searched."""

    def __init__(self, file: _OpenFile, start: int, end: int) -> None:
        self._file = file
        self._start = start
        self._end = end

    def __getitem__(self, span: slice) -> "Excerpt":
        return Excerpt(self._file, self._start + span.start, self._start + span.stop)

    def __bytes__(self) -> bytes:
        return os.pread(self._file.descriptor, self._end - self._start, self._start)


Text = Excerpt | memoryview


def _number(value: int) -> bytes:
    return value.to_bytes(_NUMBER_BYTES, "big")


def _checksum(pieces: Iterable[bytes | bytearray]) -> bytes:
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return _number(checksum)


def _load(path: Path, kind: type[T]) -> tuple[T, Text] | None:
    try:
        with path.open("rb") as file:
            if file.read(_NUMBER_BYTES) != _checksum(iter(lambda: file.read(1 << 18), b"")):
                return None
            end = file.tell()
            file.seek(_NUMBER_BYTES)
            length = int.from_bytes(file.read(_NUMBER_BYTES), "big")
            record = msgspec.msgpack.decode(file.read(length), type=kind)
            text = Excerpt(_OpenFile(file.fileno()), file.tell(), end)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    mark_used(path)
    return record, text


def load(path: Path, kind: type[T]) -> T | None:
    found = _load(path, kind)
    return found[0] if found else None


def save(path: Path, record: object, text: bytes | bytearray = b"") -> None:
    """Drops the files that were used least lately. A read-only cache only costs time."""
    with suppress(OSError, UnicodeError):
        encoded = msgspec.msgpack.encode(record)
        pieces = [_number(len(encoded)), encoded, text]
        write_whole(path, _checksum(pieces), *pieces)
        by_age = sorted(path.parent.glob("[!.]*"), key=lambda other: other.stat().st_mtime)
        for stale in by_age[:-_MAX_FILES]:
            stale.unlink()


def kept(path: Path, kind: type[T], make: Callable[[], T]) -> T:
    record = load(path, kind)
    if record is None:
        record = make()
        save(path, record)
    return record


def kept_with_text(path: Path, kind: type[T], make: Callable[[], tuple[T, bytearray]]) -> tuple[T, Text]:
    if found := _load(path, kind):
        return found
    record, text = make()
    save(path, record, text)
    return _load(path, kind) or (record, memoryview(text))
