"""The folder that an export goes to. Only what an earlier export wrote, and nobody edited, is replaced."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.system.files import building, read_text, write_whole

_RECEIPT = ".exported"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _untouched(folder: Path) -> set[str]:
    rows: list[str] = []
    with suppress(BadInput):
        rows = read_text(folder / _RECEIPT, 1 << 20).split("\n")
    written = dict(words[::-1] for row in rows if len(words := row.split()) == 2)
    files = (file for file in folder.iterdir() if file.name in written and file.is_file())
    return {file.name for file in files if _digest(file.read_bytes()) == written[file.name]}


def require_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is not a folder.", "Name another with -o DIR.")


def write_folder(folder: Path, files: Mapping[str, bytes], force: bool) -> None:
    receipt = "".join(f"{_digest(data)}  {name}\n" for name, data in files.items()).encode()
    if not folder.exists():
        with building(folder) as scratch:
            for name, data in {**files, _RECEIPT: receipt}.items():
                write_whole(scratch / name, data)
        return
    ours = _untouched(folder)
    for name, data in files.items():
        file = folder / name
        if file.exists() and name not in ours and not force and file.read_bytes() != data:
            raise BadInput(
                f"{file} has been edited, or is not from an export.",
                "Name another folder with -o DIR, or write over it with --force.",
            )
    for name in ours - files.keys():
        (folder / name).unlink()
    for name, data in {**files, _RECEIPT: receipt}.items():
        write_whole(folder / name, data)
