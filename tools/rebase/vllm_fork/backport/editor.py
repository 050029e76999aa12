"""Copying statements from a later version of a Python file into an earlier one, byte for byte."""

import ast
import re
from collections.abc import Sequence

from vllm_fork.code.namespace import Module, bindings_in, is_type_checking
from vllm_fork.code.outline import Outline, indent_of, split_lines
from vllm_fork.code.usage import FUNCTIONS
from vllm_fork.git.objects import Tree
from vllm_fork.merge.draft import Draft, Labels, Splice
from vllm_fork.merge.imports import Imports
from vllm_fork.merge.names import Import, import_line

_DEFINITIONS = (*FUNCTIONS, ast.ClassDef)


def is_docstring(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Constant)
        and isinstance(node.value.value, str)
    )


def body_of(module: Module, qualname: str) -> list[ast.stmt] | None:
    """Of the module, or of a class or function in it."""
    body = module.syntax.body
    for name in filter(None, qualname.split(".")):
        nodes = [each.node for each in bindings_in(body).get(name, [])]
        holders = [node for node in nodes if isinstance(node, _DEFINITIONS)]
        if not holders:
            return None
        body = holders[-1].body
    return body


def statements_for(body: Sequence[ast.stmt], name: str) -> list[ast.stmt]:
    """There are several for overloads and setters. A name's import does not count if it is also defined."""
    bindings = bindings_in(body).get(name, [])
    own = [each for each in bindings if each.importer is None] or bindings
    return list(dict.fromkeys(each.statement for each in own))


def span_of(lines: list[str], body: Sequence[ast.stmt], statement: ast.stmt) -> slice:
    """With its decorators, the comments above it, and the docstring below a field."""
    at = body.index(statement)
    start = statement.lineno - 1
    if isinstance(statement, _DEFINITIONS) and statement.decorator_list:
        start = statement.decorator_list[0].lineno - 1
    floor = 0
    if at > 0:
        floor = body[at - 1].end_lineno or 0
    top = start
    while top > floor and re.match(rf"[ \t]{{{statement.col_offset}}}#", lines[top - 1]):
        top -= 1
    last = statement
    if isinstance(statement, ast.Assign | ast.AnnAssign) and body[at + 1 :] and is_docstring(body[at + 1]):
        last = body[at + 1]
    # Comments that begin the file are its licence.
    return slice(top or start, last.end_lineno)


def key_of(statement: ast.stmt) -> str:
    """What makes it the same statement in another version."""
    if isinstance(statement, _DEFINITIONS):
        return statement.name
    if isinstance(statement, ast.AnnAssign):
        return ast.unparse(statement.target)
    if isinstance(statement, ast.Assign):
        return ast.unparse(statement.targets[0])
    if isinstance(statement, ast.Try):
        return f"try: {key_of(statement.body[0])}"
    return ast.unparse(statement).partition("\n")[0]


def _blank_lines(lines: list[str], start: int, step: int) -> list[str]:
    blank = []
    while 0 <= start < len(lines) and not lines[start].strip():
        blank.append(lines[start])
        start += step
    return blank


def _ended(lines: list[str]) -> list[str]:
    return [line if line.endswith("\n") else f"{line}\n" for line in lines]


class StatementEdit:
    """One edit: `body` is in the earlier file, and `later_body` is its counterpart."""

    def __init__(self, now: Module, body: list[ast.stmt], later: Module, later_body: list[ast.stmt]) -> None:
        self.lines = _ended(split_lines(now.text))
        self.body = body
        self.later_lines = _ended(split_lines(later.text))
        self.later_body = later_body

    def _span(self, statement: ast.stmt) -> slice:
        return span_of(self.lines, self.body, statement)

    def _later_span(self, statements: Sequence[ast.stmt]) -> slice:
        first, last = (
            span_of(self.later_lines, self.later_body, each) for each in (statements[0], statements[-1])
        )
        return slice(first.start, last.stop)

    def _copied(self, span: slice) -> list[str]:
        lines = self.later_lines[span]
        theirs = self.later_body[0].col_offset
        ours = self.body[0].col_offset if self.body else 0
        if theirs == ours:
            return lines
        return [" " * ours + line[theirs:] if indent_of(line) >= theirs else line for line in lines]

    def replaced(self, old: Sequence[ast.stmt], new: Sequence[ast.stmt]) -> str:
        """Both are neighbouring statements."""
        span = slice(self._span(old[0]).start, self._span(old[-1]).stop)
        self.lines[span] = self._copied(self._later_span(new))
        return "".join(self.lines)

    def inserted(self, new: Sequence[ast.stmt]) -> str:
        """Between the nearest of its neighbours that the earlier file has."""
        present = {key_of(each): each for each in self.body if not is_docstring(each)}
        first = {key_of(each): each for each in reversed(self.body) if not is_docstring(each)}
        at = self.later_body.index(new[0])
        above = [present[key] for key in map(key_of, self.later_body[:at]) if key in present]
        below = [first[key] for key in map(key_of, self.later_body[at + len(new) :]) if key in first]
        below = [each for each in below if not _is_preamble(each)]
        span = self._later_span(new)
        before = _blank_lines(self.later_lines, span.start - 1, -1)
        after = _blank_lines(self.later_lines, span.stop, 1)
        # What follows it may use it as the module loads, so it must stay above all of that.
        limit = min((self._span(each).start for each in below), default=len(self.lines))
        ends = [self._span(each).stop for each in above if self._span(each).stop <= limit]
        ends += [self._span(each).stop for each in self._preamble() if self._span(each).stop <= limit]
        if ends or not self.body:
            line = max(ends, default=len(self.lines))
            before = before[len(_blank_lines(self.lines, line - 1, -1)) :]
            gap = _blank_lines(self.lines, line, 1)
            following = after[len(gap) :] if self.lines[line:] else []
            self.lines[line:line] = [*before, *self._copied(span), *following]
        else:
            line = self._span(self.body[0]).start
            self.lines[line:line] = [*self._copied(span), *after]
        return "".join(self.lines)

    def _preamble(self) -> list[ast.stmt]:
        size = next((at for at, each in enumerate(self.body) if not _is_preamble(each)), len(self.body))
        return self.body[:size]


def _is_preamble(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.Import | ast.ImportFrom)
        or is_docstring(statement)
        or is_type_checking(statement)
    )


def _set_apart(first_import: Splice, lines: list[str]) -> None:
    """One blank line above it, and below it as many as the next statement wants."""
    first_import.start -= len(_blank_lines(lines, first_import.start - 1, -1))
    first_import.end += len(_blank_lines(lines, first_import.end, 1))
    if first_import.start:
        first_import.lines.insert(0, "\n")
    if first_import.end >= len(lines):
        return
    first_import.lines.append("\n")
    if lines[first_import.end].startswith(("def ", "async ", "class ", "@")):
        first_import.lines.append("\n")  # PEP 8 wants two blank lines before a definition.


def with_import(text: str, wanted: Import, tree: Tree, for_types: bool) -> str:
    draft = Draft(Outline(text))
    imports = Imports(draft, tree, for_types)
    if imports.exists:
        splice = imports.add(wanted)
        if not imports.block:
            _set_apart(splice, draft.ours.lines)
        return draft.text(Labels())
    lines = _ended(split_lines(text))
    line = import_line(draft.ours)
    lines[line:line] = ["\n", "if TYPE_CHECKING:\n", f"    {wanted}\n"]
    return "".join(lines)


def empty_version(later: Module) -> str:
    """What a new file starts as: its licence and its docstring."""
    lines = split_lines(later.text)
    body = later.syntax.body
    if body and is_docstring(body[0]):
        return "".join(_ended(lines[: body[0].end_lineno])) + "\n"
    size = next((at for at, line in enumerate(lines) if not line.startswith("#")), len(lines))
    return "".join(_ended(lines[:size])) + "\n" if size else ""


def table_entries(module: Module, key: str) -> list[tuple[ast.stmt, ast.expr, ast.expr]]:
    """The key's entries in the module's dicts, which is where a module's `__getattr__` looks."""
    entries: list[tuple[ast.stmt, ast.expr, ast.expr]] = []
    for statement in module.syntax.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(statement.value, ast.Dict):
            for name, value in zip(statement.value.keys, statement.value.values, strict=True):
                if isinstance(name, ast.Constant) and name.value == key:
                    entries.append((statement, name, value))
    return entries


def _entry_span(lines: list[str], key: ast.expr, value: ast.expr) -> slice:
    start = key.lineno - 1
    while lines[start - 1].lstrip().startswith("#"):
        start -= 1
    stop = value.end_lineno or value.lineno
    # A value in brackets ends before they do.
    while lines[stop:] and lines[stop].lstrip().startswith(")"):
        stop += 1
    return slice(start, stop)


def with_entry(now: Module, later: Module, table: ast.stmt, key: ast.expr, value: ast.expr) -> str | None:
    """None unless both files have the table, with one entry a line."""
    same = [each for each in now.syntax.body if key_of(each) == key_of(table)]
    ours = getattr(same[0], "value", None) if same else None
    theirs = getattr(table, "value", None)
    if not isinstance(ours, ast.Dict) or not isinstance(theirs, ast.Dict):
        return None
    if ours.lineno == ours.end_lineno or key.lineno == theirs.lineno:
        return None
    lines = split_lines(now.text)
    later_lines = split_lines(later.text)
    present = {
        ast.unparse(name): _entry_span(lines, name, entry)
        for name, entry in zip(ours.keys, ours.values, strict=True)
        if name
    }
    above = [ast.unparse(name) for name in theirs.keys[: theirs.keys.index(key)] if name]
    line = next((present[name].stop for name in reversed(above) if name in present), ours.lineno)
    lines[present.get(ast.unparse(key), slice(line, line))] = later_lines[
        _entry_span(later_lines, key, value)
    ]
    return "".join(lines)
