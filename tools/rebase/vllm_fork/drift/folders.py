"""Downstream code on disk: which files a scan reads, and the names that they are imported by."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vllm_fork.drift.texts import is_launch_file
from vllm_fork.errors import BadInput
from vllm_fork.system.files import decode_text

MAX_FILE_BYTES = 4 << 20
_SKIPPED_FOLDERS = {".git", ".hg", ".tox", ".nox", "__pycache__", "node_modules", "site-packages"}


class File(NamedTuple):
    path: str  # As findings name it.
    text: str
    module_names: list[str]  # Empty unless it is Python.
    location: Path
    problem: str | None = None


def base_of(paths: Sequence[Path]) -> Path:
    """Findings' paths are relative to the folder scanned. With several, to the one that holds them all."""
    return Path(
        os.path.commonpath([os.path.abspath(path if path.is_dir() else path.parent) for path in paths])
    )


def read_folders(paths: Sequence[Path]) -> list[File]:
    for path in paths:
        if not path.is_dir() and not path.is_file():
            raise BadInput(f"{path} is not a file or a folder.", "Name the plugin's folder, or a file in it.")
    roots = [Path(os.path.abspath(path)) for path in paths]
    base = base_of(paths)
    found = dict.fromkeys(file for root in roots for file in (_walk(root) if root.is_dir() else [root]))
    files = (_read(location, base, named=location in roots) for location in found)
    return sorted(filter(None, files))


def _walk(root: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(root):
        here = Path(folder)
        inner[:] = [n for n in inner if n not in _SKIPPED_FOLDERS and not (here / n / "pyvenv.cfg").exists()]
        yield from (here / name for name in names if (here / name).is_file())


def _read(location: Path, base: Path, named: bool) -> File | None:
    path, python = location.relative_to(base).as_posix(), location.suffix == ".py"
    wanted = python or named or is_launch_file(path)
    if not wanted and location.suffix:
        return None
    try:
        with location.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        return File(path, "", [], location, error.strerror) if wanted else None
    if not wanted and not is_launch_file(path, data):
        return None
    if len(data) > MAX_FILE_BYTES:
        return File(path, "", [], location, f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    return File(
        path,
        decode_text(data),
        _module_names(base.resolve() / path, base.resolve()) if python else [],
        location,
    )


def _module_names(location: Path, base: Path) -> list[str]:
    """From its outermost package, and then as with the scanned folder or its parent on the path."""
    below = [folder for folder in location.parents if folder == base or base in folder.parents]
    top = next((folder for folder in reversed(below) if (folder / "__init__.py").is_file()), None)
    while top and top.name and (top.parent / "__init__.py").is_file():
        top = top.parent
    starts = [top.parent if top else base, base.parent, *[location.parent] * (top is None)]
    names = (".".join(location.relative_to(start).with_suffix("").parts) for start in starts)
    return list(dict.fromkeys(name.removesuffix(".__init__") for name in names))
