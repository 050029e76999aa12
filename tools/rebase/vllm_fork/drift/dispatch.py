"""Downstream code that the plugin itself may never pick on the new release."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from vllm_fork.drift import ripple
from vllm_fork.drift.delta import use_of
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.scopes import Class, CodeScope, Function, ModuleScope
from vllm_fork.drift.move import Move
from vllm_fork.drift.syntax.nodes import last_name, start

# The minor version in `patches/v0110/`, `scheduler_v024.py` or `compat_0_26.py`.
_RELEASE_IN_PATH = re.compile(r"(?<![a-z\d])(?:v(?:llm)?_?0_?|0_)(\d\d)_?\d{0,2}(?![a-z\d])")
_IMPORTED = re.compile(r"import\b *(\((?:#.*|[^)])*|(?:.*\\\n)*.*)")


class Mention(NamedTuple):
    scope: CodeScope
    position: int


def _scopes_with(scope: CodeScope, word: str, is_used: Callable[[str], object]) -> Iterator[CodeScope]:
    if isinstance(scope, Class | Function) and not (scope.definition.holds(word) and is_used(scope.text)):
        return
    yield scope
    for child in scope.definitions():
        yield from _scopes_with(child, word, is_used)


def _scopes_in(
    modules: Iterable[ModuleScope], word: str, is_used: Callable[[str], object]
) -> Iterator[CodeScope]:
    """Only code whose text passes `is_used` is parsed."""
    for module in modules:
        if is_used(module.source.text):
            yield from _scopes_with(module, word, is_used)


def uses_of(move: Move, function: Function) -> Iterator[Mention]:
    """By name. Nothing if something else may call it too: upstream, or whatever a decorator hands it to."""
    name = function.name
    if name.startswith("__") or set(function.definition.decorators) - {"staticmethod", "classmethod"}:
        return
    if function.owner and classes.method(classes.hosts(function.owner)[0], name, upstream_only=True):
        return
    for scope in _scopes_in(move.downstream_with(name), name, re.compile(use_of(name)).search):
        nodes: list[ast.Name | ast.Attribute] = [*scope.nodes.of(ast.Name), *scope.nodes.of(ast.Attribute)]
        for node in nodes:
            if last_name(node) == name and isinstance(node.ctx, ast.Load):
                yield Mention(scope, start(node))


def _import_lines(text: str) -> str:
    statements = (
        text[text.rfind("\n", 0, each.start()) + 1 : each.end()] for each in _IMPORTED.finditer(text)
    )
    return "\n".join(statements)


def imports_of(move: Move, module: ModuleScope) -> Iterator[Mention]:
    for mention, named in _imports_with(move, module.name.rpartition(".")[2]):
        if any(move.new.downstream.get(name) is module for name in named):
            yield mention


def imports_into_release_folder(move: Move, module: ModuleScope) -> Iterator[Mention]:
    """For a module in a folder such as `patches/v0110/`: the imports of anything in it, from outside it."""
    word = next(filter(_RELEASE_IN_PATH.fullmatch, module.path.split("/")[:-1]), None)
    if word is None:
        return
    folder = module.path[: f"/{module.path}".index(f"/{word}/")] + f"{word}/"
    for mention, named in _imports_with(move, word):
        imported = filter(None, map(move.new.downstream.get, named))
        is_outside = not mention.scope.module.path.startswith(folder)
        if is_outside and any(each.path.startswith(folder) for each in imported):
            yield mention


def _imports_with(move: Move, word: str) -> Iterator[tuple[Mention, list[str]]]:
    """Each import in the scopes whose imports have the word, and the modules that it may name."""
    files = move.new.downstream_files.values()
    imports = move.once("imports", lambda: {file: _import_lines(file.source.text) for file in files})
    move.searched.add(ripple.import_of(word))
    importers = (file for file in files if word in imports[file])
    for scope in _scopes_in(importers, word, lambda text: word in _import_lines(text)):
        nodes: list[ast.Import | ast.ImportFrom] = [
            *scope.nodes.of(ast.Import),
            *scope.nodes.of(ast.ImportFrom),
        ]
        for node in nodes:
            origin = scope.module.absolute(node) if isinstance(node, ast.ImportFrom) else ""
            named = [origin, *(f"{origin}.{alias.name}".lstrip(".") for alias in node.names)]
            yield Mention(scope, start(node)), named


def is_superseded(move: Move, module: ModuleScope) -> bool:
    """Whether its path names a release, and has a sibling that names a later one, up to the new release."""
    ours = _RELEASE_IN_PATH.search(module.path)
    if ours is None:
        return False
    target = re.match(r"v?0\.(\d+)", move.new.tag)
    for path in move.new.downstream_files:
        other = _RELEASE_IN_PATH.match(path, ours.start())
        is_sibling = path.startswith(module.path[: ours.start()])
        if other and is_sibling and other[1] > ours[1] and (not target or int(other[1]) <= int(target[1])):
            return True
    return False
