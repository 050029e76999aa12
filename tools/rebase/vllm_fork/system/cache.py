"""The user's cache. It holds two kinds of thing, and either may be deleted or damaged at any time.

An entry is a folder that is costly to make. One process fills it in a scratch folder, seals it with the
checksums of its files, and renames it into place; the others wait. A memo is a small JSON file that any
process may write again.
"""

import errno
import fcntl
import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from vllm_fork.errors import CannotRun
from vllm_fork.progress import note
from vllm_fork.system.files import building, discard, encode_json, waiting_lock, write_whole

_SEAL = "seal.json"
T = TypeVar("T")


@dataclass(frozen=True)
class Seal:
    """The files of an entry that are checked before each use, in order, and facts about them."""

    files: Sequence[Path]
    facts: Mapping[str, str] = field(default_factory=dict)


def cache_dir(*parts: str) -> Path:
    """A folder in the user's cache. It may not exist yet."""
    home = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not home.is_absolute():
        home = Path.home() / ".cache"
    return home.joinpath("vllm-fork", *parts)


def key_of(*facts: object) -> str:
    """The name of a cache entry that depends on these facts alone."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def filled(folder: Path, fill: Callable[[Path], Seal], needs: str = ".") -> Seal:
    """The entry in `folder`. If it is missing or damaged, `fill` makes it anew in an empty folder."""
    if seal := sealed(folder, needs):
        return seal
    with filling(folder):
        if seal := sealed(folder, needs):
            return seal
        discard(folder)
        with building(folder) as scratch:
            made = fill(scratch)
            _write_seal(scratch, made.files, **made.facts)
    return Seal([folder / file.relative_to(scratch) for file in made.files], made.facts)


def sealed(folder: Path, needs: str = ".") -> Seal | None:
    """The entry in `folder`, if it is whole. `needs` is a link in it whose target must still exist."""
    if not (folder / needs).exists():
        return None
    facts = _read_seal(folder)
    if facts is None:
        return None
    mark_used(folder)
    names = facts.pop("files")
    return Seal([folder / name for name in names], facts)


def mark_used(path: Path) -> None:
    """`cache --prune` goes by this time."""
    with suppress(OSError):
        os.utime(path)


def read_memo(file: Path, decode: Callable[[Any], T]) -> T | None:
    """None if the memo is missing, or if `decode` cannot make sense of it."""
    try:
        value = decode(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError, LookupError):
        return None
    mark_used(file)
    return value


def write_memo(file: Path, value: object) -> None:
    with suppress(OSError):  # A read-only cache still serves.
        write_whole(file, json.dumps(value).encode())


def lock_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.lock")


def is_locked(folder: Path) -> bool:
    try:
        with lock_of(folder).open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def filling(folder: Path) -> Iterator[None]:
    """The right to write `folder`. Clears the scratch folders (.NAME-*) that a killed run left."""
    if is_locked(folder):
        note(f"Waiting for another command that is using {folder}")
    with waiting_lock(lock_of(folder)):
        for leftover in folder.parent.glob(f".{folder.name}-*"):
            discard(leftover)
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            hint = (
                "Free some space, as with `port.py cache --prune`, or point XDG_CACHE_HOME at a larger disk. "
                "Then run the command again."
            )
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


def _write_seal(folder: Path, files: Iterable[Path], **facts: str) -> None:
    listed = {str(path.relative_to(folder)): [_checksum(path), *_stamp(path)] for path in files}
    write_whole(folder / _SEAL, encode_json({**facts, "files": listed}))


def _read_seal(folder: Path) -> dict[str, Any] | None:
    """None if the entry is missing or damaged. A file is read only if its size or time has changed."""
    is_outdated = False
    try:
        seal: dict[str, Any] = json.loads((folder / _SEAL).read_bytes())
        for name, (checksum, *stamp) in seal["files"].items():
            present_stamp = _stamp(folder / name)
            if present_stamp == stamp:
                continue
            if _checksum(folder / name) != checksum:
                return None
            seal["files"][name] = [checksum, *present_stamp]
            is_outdated = True
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    if is_outdated:
        with suppress(OSError):
            write_whole(folder / _SEAL, encode_json(seal))
    return seal
