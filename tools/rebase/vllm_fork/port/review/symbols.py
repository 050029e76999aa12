"""Symbols: the functions, classes and module-level constants of a file, and the lines that belong to each."""

import builtins
import functools
import keyword
import re
from collections.abc import Iterable

from vllm_fork.code.outline import Outline, Scope, Statement

_WORD = re.compile(r"[A-Za-z_]\w{2,}")
_COMMON_WORDS = frozenset({"self", "cls", *keyword.kwlist, *dir(builtins)})
_ASSIGNED = re.compile(r"([A-Za-z_]\w*)\s*(?::[^=]*)?=(?!=)")


def words_in(outline: Outline, lines: Iterable[int]) -> set[str]:
    """The names on these lines, less Python's own."""
    source = outline.code if outline.python else outline.lines
    return set(_WORD.findall(" ".join(source[line] for line in lines))) - _COMMON_WORDS


def statement_at(outline: Outline, line: int) -> Statement | None:
    statement = outline.statement_before(line + 1)
    return statement if statement and line < statement.end else None


def lines_in(statements: Iterable[Statement]) -> list[int]:
    return [line for statement in statements for line in range(statement.start, statement.end)]


def constant_of(outline: Outline, statement: Statement) -> str | None:
    """The name that a statement at the margin assigns."""
    match = _ASSIGNED.match(outline.code[statement.start])
    return match[1] if match else None


@functools.lru_cache(maxsize=128)
def _constants(outline: Outline) -> dict[str, list[Statement]]:
    constants: dict[str, list[Statement]] = {}
    for statement in outline.statements:
        if not statement.indent and (name := constant_of(outline, statement)):
            constants.setdefault(name, []).append(statement)
    return constants


def kind_of(outline: Outline | None, qualname: str) -> str | None:
    """One of "def", "class", "module" and "constant", or None if the file has no such symbol."""
    if outline is None:
        return None
    if scopes := outline.named(qualname):
        return scopes[-1].kind
    return "constant" if qualname in _constants(outline) else None


def _own_lines(outline: Outline, scope: Scope) -> list[int]:
    lines = set(range(scope.start, scope.end))
    if scope.kind != "def":
        for inner in outline.scopes:
            if inner.parent is scope:
                lines.difference_update(range(inner.start, inner.end))
    return sorted(lines)


def lines_of(outline: Outline, qualname: str) -> list[int]:
    """A class or module is taken without the definitions in it, which are symbols of their own."""
    if scopes := outline.named(qualname):
        return [line for scope in scopes for line in _own_lines(outline, scope)]
    return lines_in(_constants(outline).get(qualname, []))
