"""One scope of one file, as the sequences that hunks are matched against."""

import functools
from bisect import bisect_left
from dataclasses import dataclass

from vllm_fork.code.outline import Outline, Scope, Statement, indent_of

DOCSTRING = "docstring"


@dataclass(frozen=True, eq=False)
class Region:
    outline: Outline
    scope: Scope

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.outline.lines[self.scope.start : self.scope.end]

    @functools.cached_property
    def filled(self) -> list[int]:
        """The numbers of the lines that are not blank."""
        return [number for number, line in enumerate(self.lines, self.scope.start) if line.strip()]

    @functools.cached_property
    def line_keys(self) -> list[str]:
        """Those lines; in Python, less their indentation."""
        lines = [self.outline.lines[number] for number in self.filled]
        return [line.strip() for line in lines] if self.outline.python else lines

    def filled_before(self, line: int) -> int:
        return bisect_left(self.filled, line)

    @functools.cached_property
    def statements(self) -> list[Statement]:
        return self.outline.statements_in(self.scope.header.start, self.scope.end)

    @functools.cached_property
    def statement_keys(self) -> list[str]:
        """A definition is known by its name and a docstring by being one, so both may be reworded."""
        return [self._key(statement) for statement in self.statements]

    def _key(self, statement: Statement) -> str:
        if statement == self.scope.header:
            return "header"
        if name := self.outline.defined_name(statement):
            return f"define {name}"
        return DOCSTRING if self.outline.is_docstring(statement) else self.outline.wording(statement)

    def enclosing(self, at: int) -> list[str]:
        """The keys of the statements that the one at this index lies within, innermost first."""
        keys, indent = [], self.statements[at].indent
        for earlier in range(at - 1, -1, -1):
            if self.statements[earlier].indent < indent:
                keys.append(self.statement_keys[earlier])
                indent = self.statements[earlier].indent
        return keys

    def shaped(self, lines: list[str]) -> list[str]:
        """Lines that are not blank, with their indentation counted from this scope's."""
        if not self.outline.python:
            return [line for line in lines if line.strip()]
        return [f"{indent_of(line) - self.scope.indent} {line.strip()}" for line in lines if line.strip()]
