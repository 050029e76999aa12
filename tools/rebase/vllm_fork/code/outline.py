"""The outline of Python text: its logical lines and its scopes.

It reads brackets, strings and indentation alone, so it takes any version's syntax, and broken code too.
Line numbers are indexes into `Outline.lines`, and ranges exclude their end.
"""

import functools
import re
from bisect import bisect_right
from dataclasses import dataclass
from typing import NamedTuple

from vllm_fork.code import lexer
from vllm_fork.code.lexer import DEFINITION, INSIDE_STRING

_NOT_BRACKETS = bytes(set(range(256)) - set(b"()[]{}\n"))
_ONE_KIND_OF_BRACKET = bytes.maketrans(b"[]{}", b"()()")
_CLAUSE = re.compile(r"(?:elif|else|except|finally)\b")
_IMPORT = re.compile(r"(?:from\s+[\w.]+\s+)?import\b")
_DOCSTRING = re.compile(r'[rRuU]?""[`"\s]*$')
_LAYOUT = re.compile(r"\s+|\\$|,(?=\s*[)\]}])", re.MULTILINE)


class Statement(NamedTuple):
    """A logical line. For a compound statement, that is its header."""

    start: int
    end: int
    indent: int


@dataclass(eq=False)
class Scope:
    """A function or class with its decorators, or the module, whose qualname is empty."""

    qualname: str
    kind: str
    start: int
    end: int
    header: Statement
    parent: "Scope | None"

    @property
    def name(self) -> str:
        return self.qualname.rpartition(".")[2]

    @property
    def indent(self) -> int:
        return self.header.indent


def split_lines(text: str) -> list[str]:
    """As git splits: at LF alone, keeping the ends."""
    *lines, last = text.split("\n")
    lines = [line + "\n" for line in lines]
    if last:
        lines.append(last)
    return lines


def indent_of(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def is_python(path: str) -> bool:
    return path.endswith((".py", ".pyi"))


class Outline:
    """With `python=False` the text is only lines: one scope and no statements."""

    def __init__(self, text: str, python: bool = True) -> None:
        self.text = text
        self.python = python
        self.lines = split_lines(text)
        self.module = Scope("", "module", 0, len(self.lines), Statement(0, 0, -1), None)
        self.scopes: list[Scope] = []
        self.statements: list[Statement] = []
        self.code: list[str] = []  # The lines, less comments and what strings hold.
        if python:
            self._read_statements(lexer.masked(text.removeprefix("\ufeff")))
            self._read_scopes()
        self._starts = [statement.start for statement in self.statements]

    def _read_statements(self, masked: str) -> None:
        self.code = code = masked.split("\n")
        brackets = masked.encode("ascii", "ignore").translate(_ONE_KIND_OF_BRACKET, _NOT_BRACKETS)
        depth = 0
        start = -1
        last = len(self.lines)
        rows = zip(brackets.replace(b"()", b"").split(b"\n"), code, [*code[1:], ""], strict=True)
        for number, (unpaired, line, following) in enumerate(rows):
            if start < 0:
                if not line or line.isspace():
                    continue
                start = number
            if unpaired:
                depth += 2 * unpaired.count(b"(") - len(unpaired)
            if depth <= 0 and following[:1] != INSIDE_STRING and not line.endswith(("\\", "\\\r")):
                self.statements.append(Statement(start, min(number + 1, last), indent_of(code[start])))
                depth = 0
                start = -1
        if start >= 0:
            self.statements.append(Statement(start, len(self.lines), indent_of(code[start])))

    def _read_scopes(self) -> None:
        current = self.module
        decorated_from = None
        last_end = 0
        for statement in self.statements:
            start, end, indent = statement
            while current.parent and indent <= current.header.indent:
                current.end = last_end
                current = current.parent
            line = self.code[start]
            last_end = end
            if line.startswith("@", indent):
                if decorated_from is None:
                    decorated_from = start
                continue
            if match := DEFINITION.match(line, indent):
                qualname = f"{current.qualname}.{match[2]}" if current.parent else match[2]
                first = start if decorated_from is None else decorated_from
                current = Scope(qualname, match[1], first, end, statement, current)
                self.scopes.append(current)
            decorated_from = None
        while current.parent:
            current.end = last_end
            current = current.parent

    def starts_in_string(self, line: int) -> bool:
        return line < len(self.code) and self.code[line].startswith(INSIDE_STRING)

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Scope]]:
        by_name = {"": [self.module]}
        for scope in self.scopes:
            by_name.setdefault(scope.qualname, []).append(scope)
        return by_name

    def named(self, qualname: str) -> list[Scope]:
        """More than one for overloads, setters and conditional definitions."""
        return self._by_name.get(qualname, [])

    def scope_at(self, line: int) -> Scope:
        at = bisect_right(self.scopes, line, key=lambda scope: scope.start)
        scope = self.scopes[at - 1] if at else self.module
        while scope.parent and line >= scope.end:
            scope = scope.parent
        return scope

    def statements_in(self, start: int, end: int) -> list[Statement]:
        """Those that begin in the range."""
        return self.statements[bisect_right(self._starts, start - 1) : bisect_right(self._starts, end - 1)]

    def statement_before(self, line: int) -> Statement | None:
        """The last one that begins before the line."""
        at = bisect_right(self._starts, line - 1)
        return self.statements[at - 1] if at else None

    def statement_from(self, line: int) -> Statement | None:
        at = bisect_right(self._starts, line - 1)
        return self.statements[at] if at < len(self.statements) else None

    def statement_across(self, line: int) -> Statement | None:
        """The one that a cut just before the line would split."""
        before = self.statement_before(line)
        return before if before and line < before.end else None

    def statements_touching(self, start: int, end: int) -> list[Statement]:
        """Those that have a line in the range, or that an empty range would split."""
        across = self.statement_across(start)
        inside = self.statements_in(start, end)
        return [across, *inside] if across else inside

    def code_of(self, statement: Statement) -> str:
        return "\n".join(self.code[statement.start : statement.end]).strip()

    def defined_name(self, statement: Statement) -> str | None:
        match = DEFINITION.match(self.code[statement.start], statement.indent)
        return match[2] if match else None

    def is_decorator(self, statement: Statement) -> bool:
        return self.code[statement.start].startswith("@", statement.indent)

    def is_clause(self, statement: Statement) -> bool:
        """An `else` and its kin, which go on with the statement above."""
        return bool(_CLAUSE.match(self.code[statement.start], statement.indent))

    def is_import(self, statement: Statement) -> bool:
        return bool(_IMPORT.match(self.code[statement.start], statement.indent))

    def is_docstring(self, statement: Statement) -> bool:
        return bool(_DOCSTRING.match(self.code_of(statement)))

    def wording(self, statement: Statement) -> str:
        """What the statement says, however it is wrapped and commented."""
        text = "".join(self.lines[statement.start : statement.end])
        strings = lexer.strings_in(text)
        return "\0".join([_LAYOUT.sub("", self.code_of(statement)), *strings])

    def signature(self, scope: Scope) -> str:
        lines = self.lines[scope.header.start : scope.header.end]
        text = lexer.without_comments("".join(lines))
        return re.sub(r"(?<=[(\[]) |,? (?=[)\]])", "", " ".join(text.split())).removesuffix(":")

    def end_of_block(self, statement: Statement) -> int:
        """Where the whole statement ends, with its body and clauses."""
        end = statement.end
        while after := self.statement_from(end):
            if not self._continues(after, statement.indent):
                break
            end = after.end
        return end

    def is_suite(self, start: int, end: int) -> bool:
        """Whether the range is whole statements of one block, which stand without their neighbours."""
        if self.statement_across(start) or self.statement_across(end):
            return False
        inside = self.statements_in(start, end)
        if not inside:
            return True
        first = inside[0]
        if self.is_clause(first) or any(statement.indent < first.indent for statement in inside):
            return False
        before = self.statement_before(start)
        if self.is_decorator(inside[-1]) or (before and self.is_decorator(before)):
            return False
        after = self.statement_from(end)
        return not (after and self._continues(after, first.indent))

    def _continues(self, statement: Statement, indent: int) -> bool:
        """Whether it is in the body, or is a clause, of a statement above at this indentation."""
        return statement.indent > indent or (statement.indent == indent and self.is_clause(statement))
