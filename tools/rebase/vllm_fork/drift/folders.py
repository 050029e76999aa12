"""Downstream code on disk: which files a scan reads, and the names that they are imported by."""

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vllm_fork.drift.texts import is_launch_file
from vllm_fork.errors import BadInput
from vllm_fork.system.files import decode_text

MAX_FILE_BYTES = 4 << 20
_SKIPPED_FOLDERS = {".git", ".hg", ".tox", ".nox", "__pycache__", "node_modules", "site-packages"}
_WILDCARDS = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*", "?": "[^/]"}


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


class Exclusions:
    """Globs, as in .gitignore: one with no slash fits any file or folder of that name."""

    def __init__(self, globs: Iterable[str] = (), roots: Iterable[Path] = ()) -> None:
        """A glob with a slash may start at the folder scanned, or at any of `roots`."""
        self._patterns = [_pattern_of(posixpath.normpath(glob)) for glob in globs]
        self._roots = list(roots)

    def covers(self, location: Path, base: Path) -> bool:
        if not self._patterns:
            return False
        inside = location.relative_to(base)
        spellings = [*inside.parts]
        for path in (location, *location.parents[: len(inside.parts) - 1]):
            spellings.append(path.as_posix())
            for root in (base, *self._roots):
                if path.is_relative_to(root):
                    spellings.append(path.relative_to(root).as_posix())
        return any(pattern.fullmatch(spelling) for spelling in spellings for pattern in self._patterns)


def _pattern_of(glob: str) -> re.Pattern[str]:
    """`fnmatch` lets `*` cross a slash, and `glob.translate` needs Python 3.13."""
    parts = []
    for token in re.findall(r"\*\*/|\*+|\[!?\w[\w-]*\]|.", glob, re.S):
        if token.startswith("[") and len(token) > 1:
            parts.append(fnmatch.translate(token).removesuffix(r"\Z").removesuffix(r"\z"))
        else:
            parts.append(_WILDCARDS.get(token if token == "**/" else token[:2], re.escape(token)))
    return re.compile("".join(parts), re.S)


def read_folders(paths: Sequence[Path], left_out: Exclusions | None = None) -> list[File]:
    for path in paths:
        if not path.is_dir() and not path.is_file():
            raise BadInput(f"{path} is not a file or a folder.", "Name the plugin's folder, or a file in it.")
    roots = [Path(os.path.abspath(path)) for path in paths]
    base = base_of(paths)
    found: list[Path] = []
    for root in roots:
        found += _walk(root) if root.is_dir() else [root]
    real_base = os.path.realpath(base)
    files = []
    for location in dict.fromkeys(found):
        if left_out and left_out.covers(location, base):
            continue
        if file := _read(location, base, real_base, named=location in roots):
            files.append(file)
    return sorted(files)


def _walk(root: Path) -> Iterator[Path]:
    """Follows a link to a folder, unless that leads into or around one that is being read."""
    walked = [root.resolve()]

    def is_wanted(folder: Path) -> bool:
        if folder.name in _SKIPPED_FOLDERS or (folder / "pyvenv.cfg").exists():
            return False
        if not folder.is_symlink():
            return True
        target = folder.resolve()
        if any(target.is_relative_to(other) or other.is_relative_to(target) for other in walked):
            return False
        walked.append(target)
        return True

    for folder, inner, names in os.walk(root, followlinks=True):
        here = Path(folder)
        inner[:] = [name for name in sorted(inner) if is_wanted(here / name)]
        yield from (here / name for name in names if (here / name).is_file())


def _read(location: Path, base: Path, real_base: str, named: bool) -> File | None:
    path = location.relative_to(base).as_posix()
    is_python = location.suffix == ".py"
    wanted = is_python or named or is_launch_file(path)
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
    names = _module_names(path, real_base) if is_python else []
    return File(path, decode_text(data), names, location)


def _is_package(parts: list[str]) -> bool:
    return os.path.isfile("/".join([*parts, "__init__.py"]))


def _module_names(path: str, base: str) -> list[str]:
    """From its outermost package, and then as with the scanned folder's parent, or its own, on the path."""
    parts = f"{base.rstrip('/')}/{path.removesuffix('.py')}".split("/")
    below_base = len(parts) - len(path.split("/"))
    packages = (depth for depth in range(below_base, len(parts)) if _is_package(parts[:depth]))
    top = next(packages, None)
    if top is None:
        starts = [below_base, below_base - 1, len(parts) - 1]
    else:
        while top > 2 and _is_package(parts[: top - 1]):
            top -= 1
        starts = [top - 1, below_base - 1]
    names = (".".join(filter(None, parts[start:])) for start in starts)
    return list(dict.fromkeys(name.removesuffix(".__init__") for name in names))
