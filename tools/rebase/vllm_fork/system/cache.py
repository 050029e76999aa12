"""Entries of the user's cache: made by one process at a time, and checked before they are trusted."""

import errno
import fcntl
import hashlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vllm_fork.errors import CannotRun
from vllm_fork.progress import note
from vllm_fork.system.files import discard, encode_json, waiting_lock, write_whole

_SEAL = "seal.json"


def cache_dir(*parts: str) -> Path:
    """A folder in the user's cache. It may not exist yet."""
    home = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (home if home.is_absolute() else Path.home() / ".cache").joinpath("vllm-fork", *parts)


def key_of(*facts: object) -> str:
    """The name of a cache entry that depends on these facts alone."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _is_held(lock: Path) -> bool:
    try:
        with lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def filling(folder: Path) -> Iterator[None]:
    """The right to make `folder`. Clears the scratch folders (.NAME-*) that a killed run left."""
    lock = folder.with_name(f"{folder.name}.lock")
    if _is_held(lock):
        note(f"Waiting for another command that is using {folder}")
    with waiting_lock(lock):
        for leftover in folder.parent.glob(f".{folder.name}-*"):
            discard(leftover)
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            hint = "Free some space, or point XDG_CACHE_HOME at a larger disk, then run the command again."
            raise CannotRun(f"The disk is full: no room for {folder}.", hint) from None


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def seal(folder: Path, files: Iterable[Path], **facts: str) -> None:
    """Record `facts`, and what the files hold."""
    listed = {str(path.relative_to(folder)): [_checksum(path), *_stamp(path)] for path in files}
    write_whole(folder / _SEAL, encode_json({**facts, "files": listed}))


def read_seal(folder: Path) -> dict[str, Any] | None:
    """The facts, and "files" in their order; None if the entry is missing or damaged.

    A file is read again only if its size or time has changed.
    """
    try:
        sealed: dict[str, Any] = json.loads((folder / _SEAL).read_bytes())
        touched = False
        for name, (checksum, *stamp) in sealed["files"].items():
            if (now := _stamp(folder / name)) != stamp:
                if _checksum(folder / name) != checksum:
                    return None
                sealed["files"][name], touched = [checksum, *now], True
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    if touched:
        with suppress(OSError):
            write_whole(folder / _SEAL, encode_json(sealed))
    return sealed
