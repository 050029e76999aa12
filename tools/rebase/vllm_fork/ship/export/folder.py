"""The folder that an export goes to. Only what an earlier export wrote, and nobody edited, is replaced.

A receipt in the folder lists each file with its digest, in the format of `sha256sum`.
"""

import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import is_safe_path, to_bytes
from vllm_fork.system.files import building, read_text, write_whole

_RECEIPT = ".exported"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _unedited_files(folder: Path) -> set[str]:
    rows: list[str] = []
    with suppress(BadInput):
        rows = read_text(folder / _RECEIPT).split("\n")
    unedited = set()
    for row in rows:
        written, _, name = row.partition("  ")
        file = folder / name
        if is_safe_path(name) and file.is_file() and digest(file.read_bytes()) == written:
            unedited.add(name)
    return unedited


def strays_in(folder: Path, pattern: str, files: Collection[str]) -> list[str]:
    """The files that match `pattern`, and that would still lie beside `files` once those are written."""
    present = {file.relative_to(folder).as_posix() for file in folder.glob(pattern) if file.is_file()}
    return sorted(present - {*files} - _unedited_files(folder))


def require_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is not a folder.", "Name another with -o DIR.")


def _write_files(folder: Path, files: Mapping[str, bytes], executables: Collection[str]) -> None:
    for name, data in files.items():
        write_whole(folder / name, data)
        if name in executables:
            (folder / name).chmod(0o755)
    receipt = "".join(f"{digest(data)}  {name}\n" for name, data in files.items())
    write_whole(folder / _RECEIPT, to_bytes(receipt))


def _remove(folder: Path, name: str) -> None:
    (folder / name).unlink()
    # Python would import an empty folder as a package.
    for parent in Path(name).parents[:-1]:
        with suppress(OSError):
            (folder / parent).rmdir()


def write_folder(
    folder: Path, files: Mapping[str, bytes], force: bool, executables: Collection[str] = ()
) -> None:
    if not folder.exists():
        with building(folder) as scratch:
            _write_files(scratch, files, executables)
        return
    replaceable = _unedited_files(folder)
    for name, data in files.items():
        file = folder / name
        if force or name in replaceable or not file.is_file():
            continue
        if file.read_bytes() != data:
            raise BadInput(
                f"{file} has been edited, or is not from an export.",
                "Name another folder with -o DIR, or write over it with --force.",
            )
    for name in replaceable - files.keys():
        _remove(folder, name)
    _write_files(folder, files, executables)
