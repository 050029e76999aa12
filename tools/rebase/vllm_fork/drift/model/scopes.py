"""Modules, classes and functions, as one release sees them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from vllm_fork.drift.model.links import ScopeAddress
from vllm_fork.drift.syntax.bindings import Bindings
from vllm_fork.drift.syntax.lazy import lazy
from vllm_fork.drift.syntax.nodes import DEFINITIONS, FunctionNode, Nodes
from vllm_fork.drift.syntax.source import Definition, SourceFile

if TYPE_CHECKING:
    from vllm_fork.drift.model.world import World

T = TypeVar("T")


class CodeScope:
    name: str
    parent: CodeScope | None
    module: ModuleScope
    # For a fork's line judged against the old release: the scope that it stood in there.
    twin: CodeScope | None = None
    twin_lines: Mapping[int, int] = {}

    def __init__(self) -> None:
        self.memo: dict[object, Any] = {}
        self._children: dict[int, Class | Function] = {}

    @property
    def body(self) -> list[ast.stmt]:
        raise NotImplementedError

    @lazy
    def bindings(self) -> Bindings:
        raise NotImplementedError

    @lazy
    def nodes(self) -> Nodes:
        raise NotImplementedError

    @lazy
    def qualname(self) -> str:
        return f"{self.parent.qualname}.{self.name}".lstrip(".") if self.parent else ""

    @property
    def symbol(self) -> str:
        return f"{self.module.name}.{self.qualname}".rstrip(".")

    @lazy
    def upstream(self) -> bool:
        return self.module.from_upstream

    @lazy
    def place(self) -> ScopeAddress:
        return ScopeAddress(self.module.path, self.qualname, self.upstream)

    def remember(self, key: object, compute: Callable[[], T], meanwhile: T) -> T:
        """`meanwhile` is the answer to a question that leads back to itself."""
        if key not in self.memo:
            self.memo[key] = meanwhile
            self.memo[key] = compute()
        result: T = self.memo[key]
        return result

    def child(self, node: FunctionNode | ast.ClassDef) -> Class | Function:
        if node.lineno not in self._children:
            self._children[node.lineno] = (
                Class(self, node)
                if isinstance(node, ast.ClassDef)
                else Function(self, self.module.source.definition(node))
            )
        return self._children[node.lineno]

    def definitions(self, name: str | None = None) -> list[Class | Function]:
        if name is None:
            return self._definitions
        found = (
            binding.node for binding in self.bindings.names.get(name, ()) if binding.kind == "definition"
        )
        return [self.child(node) for node in found if isinstance(node, DEFINITIONS)]

    @lazy
    def _definitions(self) -> list[Class | Function]:
        return [self.child(node) for node in self.bindings.definitions if isinstance(node, DEFINITIONS)]

    @lazy
    def functions(self) -> list[Function]:
        """Its functions and its classes' methods, but none that lies inside another function."""
        groups = (child.functions if isinstance(child, Class) else [child] for child in self.definitions())
        return [function for group in groups for function in group]

    def functions_with(self, *texts: str) -> Iterator[Function]:
        """Those of `functions` that hold one of the texts. A class that has none is not parsed."""
        for child in self.definitions():
            if not any(map(child.definition.holds, texts)):
                continue
            if isinstance(child, Class):
                yield from child.functions_with(*texts)
            else:
                yield child

    def find(self, qualname: str) -> CodeScope | None:
        if not qualname:
            return self
        name, _, rest = qualname.partition(".")
        found = self.definitions(name)
        return found[-1].find(rest) if found else None

    def innermost(self, line: int) -> CodeScope:
        inner = (child for child in self.definitions() if child.first_line <= line <= child.last_line)
        child = next(inner, None)
        return child.innermost(line) if child else self


class ModuleScope(CodeScope):
    def __init__(self, world: World, name: str, path: str, source: SourceFile, from_upstream: bool) -> None:
        super().__init__()
        self.world = world
        self.name = name
        self.path = path
        self.source = source
        self.from_upstream = from_upstream
        self.parent = None
        self.module = self

    @property
    def body(self) -> list[ast.stmt]:
        return self.source.skeleton.body

    @lazy
    def bindings(self) -> Bindings:
        return self.source.bindings

    @lazy
    def nodes(self) -> Nodes:
        return self.source.nodes

    def absolute(self, node: ast.ImportFrom) -> str:
        """The module that an import in this file names."""
        if not node.level:
            return node.module or ""
        package = self.name.split(".")
        kept = len(package) - node.level + self.path.endswith("__init__.py")
        return ".".join([*package[: max(kept, 0)], *filter(None, [node.module])])


class Class(CodeScope):
    parent: CodeScope

    def __init__(self, parent: CodeScope, node: ast.ClassDef) -> None:
        super().__init__()
        self.parent = parent
        self.module = parent.module
        self.node = node
        self.name = node.name
        self.first_line = node.lineno
        self.definition = parent.module.source.class_body(node)

    @property
    def last_line(self) -> int:
        return self.definition.last_line

    @property
    def body(self) -> list[ast.stmt]:
        return self.definition.statements

    @lazy
    def bindings(self) -> Bindings:
        return self.definition.bindings

    @lazy
    def nodes(self) -> Nodes:
        return self.definition.nodes

    @lazy
    def methods(self) -> list[Function]:
        return [child for child in self.definitions() if isinstance(child, Function)]

    @lazy
    def setters(self) -> dict[str, list[Function]]:
        """For each attribute, the methods that seem by their text to assign it."""
        found: dict[str, list[Function]] = {}
        for method in self.methods:
            for name in method.definition.stores:
                found.setdefault(name, []).append(method)
        return found

    @property
    def text(self) -> str:
        return self.definition.text


class Function(CodeScope):
    parent: CodeScope

    def __init__(self, parent: CodeScope, definition: Definition) -> None:
        super().__init__()
        self.parent = parent
        self.module = parent.module
        self.definition = definition
        self.name = definition.name
        self.first_line = definition.first_line
        self.owner = parent if isinstance(parent, Class) else None

    @property
    def text(self) -> str:
        return self.definition.text

    @property
    def last_line(self) -> int:
        return self.definition.last_line

    @property
    def node(self) -> FunctionNode:
        return self.definition.node

    @property
    def body(self) -> list[ast.stmt]:
        return self.node.body

    @lazy
    def bindings(self) -> Bindings:
        return self.definition.bindings

    @lazy
    def nodes(self) -> Nodes:
        return self.definition.nodes

    @property
    def head(self) -> FunctionNode:
        return self.definition.head

    @property
    def is_async(self) -> bool:
        return isinstance(self.head, ast.AsyncFunctionDef)

    @property
    def is_generator(self) -> bool:
        return "yield" in self.text and bool(self.nodes.of(ast.Yield) or self.nodes.of(ast.YieldFrom))

    @property
    def is_property(self) -> bool:
        return any(name.endswith("property") or name == "setter" for name in self.definition.decorators)

    def decorated(self, name: str) -> bool:
        return name in self.definition.decorators

    def forget(self) -> None:
        """Lets go of the syntax tree, so that memory does not grow with the code scanned."""
        self.definition.forget()
        self.memo.clear()
        self._children.clear()
        for cached in ("bindings", "nodes", "_definitions"):
            self.__dict__.pop(cached, None)
