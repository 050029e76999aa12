"""Requirements files include each other, so a pin may clash with one in another file."""

import posixpath
import re
from collections.abc import Iterator

from vllm_fork.code.changes import Location
from vllm_fork.code.languages import language_of, structure_of
from vllm_fork.git.objects import Tree, to_text
from vllm_fork.merge.result import Conflict

_INCLUDE = re.compile(r"(?:-r|--requirement)[ =]?(\S+)")


def _entries(tree: Tree, path: str) -> dict[str, int]:
    """Each package or option, with its line."""
    parts = structure_of("requirements", to_text(tree.read(path) or b"")).root.children
    return {part.label.partition("; ")[0]: part.start + 1 for part in parts}


def _included(tree: Tree, path: str) -> list[str]:
    files = [path]
    for file in files:
        for include in filter(None, map(_INCLUDE.fullmatch, _entries(tree, file))):
            other = posixpath.normpath(posixpath.join(posixpath.dirname(file), include[1]))
            if other not in files and tree.get(other):
                files.append(other)
    return files[1:]


def _including(tree: Tree, path: str) -> list[str]:
    if "/" not in path:
        return []
    folder = path.partition("/")[0]
    files = [file for file in tree.files(folder) if language_of(file) == "requirements"]
    return [file for file in files if path in _included(tree, file)]


def _pins_in(tree: Tree, files: list[str]) -> dict[str, str]:
    entries = ((name, file, line) for file in files for name, line in _entries(tree, file).items())
    return {name: f"{file}:{line}" for name, file, line in entries if not name.startswith("-")}


def new_pins(before: Tree, after: Tree, merged: Tree, paths: list[str]) -> Iterator[Conflict]:
    """For each package that the topic adds or removes, and that upstream now lists in a related file."""
    for path in paths:
        if language_of(path) != "requirements":
            continue
        old = _entries(before, path).keys()
        new = _entries(after, path).keys()
        below = _included(merged, path)
        known = _pins_in(after, _included(after, path) + _including(after, path))
        for verb, names, files in (
            ("adds", new - old, below + _including(merged, path)),
            ("removes", old - new, below),
        ):
            pins = _pins_in(merged, files)
            for name in sorted(names & pins.keys() - known.keys()):
                reason = f"now lists `{name}`, which the topic {verb}, at {pins[name]}"
                yield Conflict(Location(path, ""), path, reason, path, new_use=pins[name])
