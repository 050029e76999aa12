"""Whether a release reads an environment variable, by its sources: most are read only once a model runs."""

import ast
import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

READ = "read"
UNKNOWN = "unknown"  # A VLLM_ name that the release does not have.
UNUSED = "unused"  # Declared in vllm/envs.py, and used nowhere.
FOREIGN = "foreign"  # Not vLLM's. Any library may read it.


def find_readers(names: Iterable[str], sources: Sequence[Path]) -> dict[str, str]:
    """`sources` are the `vllm` package, then its plugins."""
    states = {name: UNKNOWN if name.startswith("VLLM_") else FOREIGN for name in sorted(names)}
    if not states:
        return states
    files = [file for source in sources for file in _files(source)]
    declarations = sources[0] / "envs.py"
    for file in (file for file in files if file.suffix == ".py"):
        if not (named := _named_in(file, [name for name, state in states.items() if state != READ])):
            continue
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):  # Written for a later Python than ours.
            states |= dict.fromkeys(named, READ)
            continue
        if file == declarations:  # It names every variable, which is not yet a use.
            states |= dict.fromkeys(named & _declared(tree).keys(), UNUSED)
            used = _used_by_others(tree)
        else:
            used = _used(tree)
        states |= dict.fromkeys(named & used, READ)
    for file in filter(_is_compiled, files):
        unread = [name for name, state in states.items() if state in (UNKNOWN, UNUSED)]
        states |= dict.fromkeys(_named_in(file, unread), READ)
    return states


def _files(source: Path) -> Iterator[Path]:
    if source.is_file():
        yield source
    for folder, _, names in os.walk(source, followlinks=True):
        yield from (Path(folder, name) for name in names)


def _is_compiled(file: Path) -> bool:
    """Kernels, and the Rust front end."""
    return ".so" in file.suffixes or (not file.suffix and os.access(file, os.X_OK))


def _named_in(file: Path, names: list[str]) -> set[str]:
    if names:
        with suppress(OSError, ValueError), file.open("rb") as opened:  # An empty file cannot be mapped.
            data = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
            with data:
                return {name for name in names if data.find(os.fsencode(name)) >= 0}
    return set()


def _used(tree: ast.AST) -> set[object]:
    """A comment, or a sentence that names a variable, does not read it."""
    found: set[object] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            found.add(node.attr)
        elif isinstance(node, ast.alias):
            found.add(node.name)
        elif isinstance(node, ast.Constant):
            found.add(node.value)
    return found


def _declared(tree: ast.AST) -> dict[object, ast.expr]:
    return {
        key.value: value
        for table in ast.walk(tree)
        if isinstance(table, ast.Dict)
        for key, value in zip(table.keys, table.values, strict=True)
        if isinstance(key, ast.Constant) and not isinstance(value, ast.Constant | ast.JoinedStr)
    }


def _used_by_others(tree: ast.Module) -> set[object]:
    """In envs.py: what is read by another variable's row, or by a function that is no part of its own row."""
    looked_up: dict[str, set[object]] = {
        function.name: _looked_up(function) for function in tree.body if isinstance(function, ast.FunctionDef)
    }
    found: set[object] = set()
    outside_rows = set(looked_up)
    for name, row in _declared(tree).items():
        helpers = {node.id for node in ast.walk(row) if isinstance(node, ast.Name)} & looked_up.keys()
        found |= _looked_up(row).union(*(looked_up[helper] for helper in helpers)) - {name}
        outside_rows -= helpers
    return found.union(*(looked_up[function] for function in outside_rows))


def _looked_up(tree: ast.AST) -> set[object]:
    places: list[ast.expr] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            places += node.args
        elif isinstance(node, ast.Subscript):
            places.append(node.slice)
        elif isinstance(node, ast.Compare):
            places.append(node.left)
    return {place.value for place in places if isinstance(place, ast.Constant)}
