"""Entries of the user's cache: made by one process at a time, and checked before they are trusted."""

import errno
import fcntl
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vllm_fork.errors import CannotRun
from vllm_fork.files import encode_json, waiting_lock, write_whole
from vllm_fork.progress import note

_SEAL = "seal.json"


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


def discard(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    """`target` appears whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"tmp_{os.getpid()}_{target.name[:200]}")
    try:
        try:
            os.link(source, partial)
        except OSError:
            shutil.copy(source, partial)
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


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
