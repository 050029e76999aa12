"""A release's Python modules, parsed on first use, and what their names stand for."""

import ast
import os
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from vllm_fork.drift.syntax.downlevel import PARSE_ERRORS, parse
from vllm_fork.git.objects import Tree
from vllm_fork.git.repo import GitFailed
from vllm_fork.system.files import decode_text

_MAX_IMPORT_HOPS = 10


class SourceDefinition(NamedTuple):
    """A class, a function, or the expression that a name is assigned."""

    module: "SourceModule"
    node: ast.AST


class ExternalName(NamedTuple):
    """Something outside the release, such as `os.getenv`."""

    name: str


def statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """A block's statements in order, with those of every branch."""
    for statement in body:
        if isinstance(statement, ast.If | ast.Try):
            yield from statements(statement.body + statement.orelse)
        elif isinstance(statement, ast.With):
            yield from statements(statement.body)
        else:
            yield statement


def assignment(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    match statement:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            return name, value
    return None


class SourceModule:
    def __init__(self, package: "Package", path: str) -> None:
        self.package = package
        self.path = path
        self.text = decode_text(package.tree.read(path) or b"")

    @cached_property
    def syntax(self) -> ast.Module:
        try:
            return parse(self.text)
        except PARSE_ERRORS:
            self.package.unreadable.append(self.path)
            return ast.Module([], [])

    @cached_property
    def bindings(self) -> dict[str, ast.AST | str]:
        """An import is a dotted name. The first binding wins: the one under TYPE_CHECKING says more."""
        found: dict[str, ast.AST | str] = {}
        for statement in statements(self.syntax.body):
            for name, target in self._bound_by(statement):
                found.setdefault(name, target)
        return found

    def _bound_by(self, statement: ast.stmt) -> Iterator[tuple[str, ast.AST | str]]:
        if isinstance(statement, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield statement.name, statement
        elif isinstance(statement, ast.Import):
            for alias in statement.names:
                top = alias.name.partition(".")[0]
                if alias.asname:
                    yield alias.asname, alias.name
                else:
                    yield top, top
        elif isinstance(statement, ast.ImportFrom):
            parents = self.path.split("/")[: -statement.level] if statement.level else []
            origin = ".".join(filter(None, [*parents, statement.module]))
            for alias in statement.names:
                dotted = f"{origin}.{alias.name}"
                if alias.name == "*":
                    yield dotted, dotted
                else:
                    yield alias.asname or alias.name, dotted
        elif assigned := assignment(statement):
            yield assigned

    def binding(self, name: str, hops: int = 0) -> ast.AST | str | None:
        """As in `bindings`, or from an `import *`."""
        if name in self.bindings or hops >= _MAX_IMPORT_HOPS:
            return self.bindings.get(name)
        for origin in self._star_imports:
            if origin.binding(name, hops + 1) is not None:
                return f"{origin.name}.{name}"
        return None

    @cached_property
    def _star_imports(self) -> list["SourceModule"]:
        origins = (name.removesuffix(".*") for name in self.bindings if name.endswith(".*"))
        return [module for module in map(self.package.module, origins) if module and module is not self]

    def lookup(self, name: str, hops: int = 0) -> "Target":
        bound = self.binding(name)
        if isinstance(bound, ast.AST):
            return SourceDefinition(self, bound)
        if bound is not None and hops < _MAX_IMPORT_HOPS:
            return self.package.lookup(bound, hops + 1)
        return ExternalName(name)

    def resolve(self, node: ast.AST) -> "Target | None":
        """What a name or a dotted name stands for."""
        if isinstance(node, ast.Name):
            return self.lookup(node.id)
        if not isinstance(node, ast.Attribute):
            return None
        owner = self.resolve(node.value)
        if isinstance(owner, SourceModule):
            return self.package.lookup(f"{owner.name}.{node.attr}")
        if isinstance(owner, ExternalName):
            return ExternalName(f"{owner.name}.{node.attr}")
        return None

    @property
    def name(self) -> str:
        return self.path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


Target = SourceDefinition | ExternalName | SourceModule


class Package:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.unreadable: list[str] = []
        self._modules: dict[str, SourceModule] = {}

    def at(self, path: str) -> SourceModule:
        """A missing file is an empty module."""
        if path not in self._modules:
            self._modules[path] = SourceModule(self, path)
        return self._modules[path]

    def module(self, name: str) -> SourceModule | None:
        stem = name.replace(".", "/")
        for path in (f"{stem}.py", f"{stem}/__init__.py"):
            if self.tree.get(path):
                return self.at(path)
        return None

    def lookup(self, dotted: str, hops: int = 0) -> Target:
        parent, _, name = dotted.rpartition(".")
        owner = self.module(parent)
        if owner and owner.binding(name) not in (None, dotted):
            return owner.lookup(name, hops)
        return self.module(dotted) or ExternalName(dotted)

    def search(self, *strings: str, under: str = "vllm") -> list[SourceModule]:
        """The modules with one of these strings."""
        options = [word for string in strings for word in ("-e", string)]
        found = self.tree.store.repo.call("grep", "-lzF", *options, self.tree.oid, "--", under)
        if found.returncode > 1:
            raise GitFailed("grep", found.stderr)
        paths = (row.partition(":")[2] for row in os.fsdecode(found.stdout).split("\0"))
        return [self.at(path) for path in paths if path.endswith(".py")]
