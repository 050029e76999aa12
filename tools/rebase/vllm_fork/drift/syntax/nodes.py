"""Small questions about syntax trees."""

import ast
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeVar

N = TypeVar("N", bound=ast.AST)
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
# On the paths that every node takes, `isinstance` gets tuples: `A | B` would build a union each time.
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
Located = ast.stmt | ast.expr | ast.alias | ast.keyword | ast.arg

_NO_REFERENCES = {"ctx", "op", "ops", "id", "attr", "name", "arg", "type_comment", "annotation", "returns"}


def _child_fields(kind: type[ast.AST]) -> tuple[str, ...]:
    if kind in (ast.Constant, ast.Import, ast.ImportFrom, *DEFINITIONS):
        return ()
    return tuple(field for field in kind._fields if field not in _NO_REFERENCES)


class Nodes:
    """The nodes that run in one scope, by kind: no annotations, and nothing inside a def or a class."""

    def __init__(self, roots: Iterable[ast.AST]) -> None:
        kinds: dict[type, list[Any]] = defaultdict(list)
        queue: list[Any] = list(roots)
        fields: dict[type, tuple[str, ...]] = _FIELDS
        for node in queue:
            kind = type(node)
            kinds[kind].append(node)
            if kind not in fields:
                fields[kind] = _child_fields(kind) if isinstance(node, ast.AST) else ()
            for field in fields[kind]:
                child = getattr(node, field)
                if type(child) is list:
                    queue += child
                elif child is not None:
                    queue.append(child)
        self._kinds = kinds

    def of(self, kind: type[N]) -> list[N]:
        return self._kinds.get(kind, [])


_FIELDS: dict[type, tuple[str, ...]] = {}


def start(node: Located) -> int:
    """A position: one number that orders by line, then by column."""
    return node.lineno << 20 | node.col_offset


def end(node: Located) -> int:
    return (node.end_lineno or node.lineno) << 20 | (node.end_col_offset or 0)


def line_of(position: int) -> int:
    return position >> 20


def end_of_line(line: int) -> int:
    return (line + 1 << 20) - 1


EVERYWHERE = end_of_line(1 << 30)


def in_block(block: list[ast.stmt], position: int) -> bool:
    return bool(block) and start(block[0]) <= position <= end(block[-1]) | 0xFFF


def names_in(node: ast.AST | None) -> set[str]:
    """Of one exception class, or of a tuple of them."""
    return {last_name(part) for part in (node.elts if isinstance(node, ast.Tuple) else [node])}


def last_name(node: ast.AST | None) -> str:
    """`c` for `a.b.c`, `a.c()` and `c[0]`."""
    while isinstance(node, (ast.Call, ast.Subscript)):
        node = node.func if isinstance(node, ast.Call) else node.value
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def root_of(node: ast.expr) -> ast.expr:
    """`a` for `a.b.c`, and `f()` for `f().c`."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return node


def string_of(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def keyword_of(call: ast.AST | None, name: str) -> ast.expr | None:
    keywords = call.keywords if isinstance(call, ast.Call | ast.ClassDef) else []
    return next((keyword.value for keyword in keywords if keyword.arg == name), None)


def is_constant(node: ast.AST | None, value: object) -> bool:
    return isinstance(node, ast.Constant) and node.value is value


def is_name(node: ast.AST | None, *names: str) -> bool:
    return isinstance(node, ast.Name) and node.id in names


def show(node: ast.AST | None) -> str:
    return ast.unparse(node) if node else ""
