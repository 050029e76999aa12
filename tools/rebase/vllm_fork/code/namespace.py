"""What a Python module in a tree binds at its top level, and what can be imported from it."""

import ast
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vllm_fork.code.changes import Location
from vllm_fork.code.outline import Outline
from vllm_fork.code.usage import bound_by, in_same_scope, parse
from vllm_fork.git.objects import Store, Tree, to_text

_SETS_GLOBALS = re.compile(r"(globals|vars)\(\)(\[.*\] *=[^=]|\.update)|sys\.modules\[__name__\]")


class Binding(NamedTuple):
    statement: ast.stmt  # Of the body itself. It may be an `if` or a `try` around the node.
    node: ast.AST
    importer: ast.Import | ast.ImportFrom | None
    for_types: bool


def is_type_checking(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")


def bindings_in(body: Sequence[ast.stmt]) -> dict[str, list[Binding]]:
    found: dict[str, list[Binding]] = {}
    for statement in body:
        nodes = list(in_same_scope(statement))
        importers = {
            alias: node
            for node in nodes
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        }
        checked = [
            each
            for node in nodes
            if isinstance(node, ast.If) and is_type_checking(node)
            for each in node.body
        ]
        for_types = {node for each in checked for node in in_same_scope(each)}
        for node in nodes:
            if name := bound_by(node):
                importer = importers[node] if isinstance(node, ast.alias) else None
                found.setdefault(name, []).append(Binding(statement, node, importer, node in for_types))
    return found


@dataclass(frozen=True, eq=False)
class Module:
    text: str
    syntax: ast.Module

    @functools.cached_property
    def bindings(self) -> dict[str, list[Binding]]:
        return bindings_in(self.syntax.body)

    def binds_at_run_time(self, name: str) -> bool:
        return any(not each.for_types for each in self.bindings.get(name, []))


@functools.lru_cache(maxsize=128)
def _module(store: Store, blob: str) -> Module | None:
    text = to_text(store.read(blob))
    syntax = parse(text)
    return Module(text, syntax) if syntax else None


def module_at(tree: Tree, path: str) -> Module | None:
    """None too if this Python cannot read it."""
    entry = tree.get(path)
    return _module(tree.store, entry.oid) if entry and path.endswith(".py") else None


def abridged(text: str, kept: Sequence[range] = ()) -> Module | None:
    """Parses little: a function with none of the `kept` lines loses its body. Lines keep their numbers."""
    outline = Outline(text)
    lines = list(outline.lines)
    end = 0
    for scope in outline.scopes:
        if scope.kind != "def" or scope.start < end:
            continue
        end = scope.end
        body = slice(scope.header.end, scope.end)
        is_kept = any(each.start < scope.end and scope.start <= each.stop for each in kept)
        binds_globals = scope.name == "__getattr__" or "global " in "".join(lines[body])
        if lines[body] and not is_kept and not binds_globals:
            lines[body] = [f"{' ' * scope.indent} pass\n"] + ["\n"] * (len(lines[body]) - 1)
    short = "".join(lines)
    syntax = parse(short)
    return Module(short, syntax) if syntax else None


@functools.lru_cache(maxsize=128)
def top_level(text: str) -> Module | None:
    return abridged(text)


def dotted_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def file_of(tree: Tree, module: str) -> str | None:
    stem = module.replace(".", "/")
    return next((path for path in (f"{stem}/__init__.py", f"{stem}.py") if tree.get(path)), None)


def has_module(tree: Tree, module: str) -> bool:
    """A folder with no __init__.py can be imported too."""
    stem = module.replace(".", "/")
    return bool(file_of(tree, module) or tree.get(f"{stem}.pyi") or tree.store.folder(tree.below(stem).oid))


def origin_of(node: ast.ImportFrom, path: str) -> str:
    """The absolute name of the module that is imported from."""
    package = path.split("/")[: -node.level] if node.level else []
    return ".".join([*package, *filter(None, [node.module])])


def module_bound_to(binding: Binding, path: str) -> str | None:
    """The dotted name that an import binds, which may or may not be a module."""
    if not isinstance(binding.node, ast.alias):
        return None
    if isinstance(binding.importer, ast.ImportFrom):
        return f"{origin_of(binding.importer, path)}.{binding.node.name}"
    return binding.node.name if binding.node.asname else binding.node.name.partition(".")[0]


def module_attributes(
    tree: Tree, path: str, module: Module, nodes: Sequence[ast.AST]
) -> Iterator[tuple[ast.Attribute, str]]:
    """Each read such as `envs.NAME`, with the file of that module. A name with two meanings is left out."""
    shadowed = {
        node.arg if isinstance(node, ast.arg) else bound_by(node)
        for node in nodes
        if not isinstance(node, ast.alias)
    }
    for node in nodes:
        if not isinstance(node, ast.Attribute) or not isinstance(node.ctx, ast.Load):
            continue
        steps: list[str] = []
        root = node.value
        while isinstance(root, ast.Attribute):
            steps.insert(0, root.attr)
            root = root.value
        if not isinstance(root, ast.Name) or root.id in shadowed:
            continue
        meanings = {module_bound_to(each, path) for each in module.bindings.get(root.id, [])}
        dotted = meanings.pop() if len(meanings) == 1 else None
        if dotted and (file := file_of(tree, ".".join([dotted, *steps]))):
            yield node, file


def _answers_listed_names_only(module: Module) -> bool:
    """Whether each `return` of the module's `__getattr__` is behind a comparison of the name."""
    function = module.bindings["__getattr__"][-1].node
    if not isinstance(function, ast.FunctionDef):
        return False
    tests = [
        node for node in ast.walk(function) if isinstance(node, ast.If) and isinstance(node.test, ast.Compare)
    ]
    listed = {node for test in tests for statement in test.body for node in ast.walk(statement)}
    return all(node in listed for node in ast.walk(function) if isinstance(node, ast.Return))


def exports(tree: Tree, path: str, name: str, seen: frozenset[str] = frozenset()) -> bool | None:
    """Whether `from module import name` works. None if only running the module would tell."""
    word = re.escape(name)
    text = to_text(tree.read(path) or b"")
    # Most names are found without a parse.
    if re.search(rf"(?m)^(?:(?:async def|def|class) {word}\b|{word}(?::.*)? = )", text):
        return True
    if path.endswith("/__init__.py") and has_module(tree, f"{dotted_name(path)}.{name}"):
        return True
    module = top_level(text)
    if module is None or name.startswith("__") or _SETS_GLOBALS.search(text):
        return None
    if module.binds_at_run_time(name) or re.search(rf"(?m)^\s+global .*\b{word}\b", text):
        return True
    if "__getattr__" in module.bindings:
        is_listed = re.search(rf"""["']{word}["']""", text)
        if is_listed or not _answers_listed_names_only(module):
            return None
    for star in module.bindings.get("*", []):
        assert isinstance(star.importer, ast.ImportFrom)
        source = file_of(tree, origin_of(star.importer, path))
        if source is None or (source not in seen and exports(tree, source, name, seen | {path}) is not False):
            return None
    return False


def files_with_word(tree: Tree, word: str, *folders: str) -> list[str]:
    return files_with_any_word(tree, [word], *folders)


def files_with_any_word(tree: Tree, words: Sequence[str], *folders: str) -> list[str]:
    tree.store.flush()
    patterns = [each for word in words for each in ("-e", word)]
    found = tree.store.repo.call("grep", "-lzFw", *patterns, tree.oid, "--", *folders).stdout
    return [row.partition(":")[2] for row in to_text(found).split("\0")[:-1]]


def definition_of(tree: Tree, path: str, name: str) -> Location | None:
    """Where the module's name is defined, through any re-exports."""
    seen = []
    place = Location(path, name)
    while place not in seen:
        seen.append(place)
        module = top_level(to_text(tree.read(place.path) or b""))
        if module is None or place.qualname not in module.bindings:
            return None
        binding = module.bindings[place.qualname][-1]
        if not isinstance(binding.importer, ast.ImportFrom) or not isinstance(binding.node, ast.alias):
            return place
        file = file_of(tree, origin_of(binding.importer, place.path))
        if file is None:
            return None
        place = Location(file, binding.node.name)
    return None
