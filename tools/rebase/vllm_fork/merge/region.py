"""One scope of one file, as the sequences that hunks are matched against."""

import functools
from bisect import bisect_left
from dataclasses import dataclass, replace

from vllm_fork.code.languages import language_of, structure_of
from vllm_fork.code.outline import Outline, Scope, Statement, indent_of
from vllm_fork.code.structure import Chain, Part, Structure
from vllm_fork.merge.anchors import Keys

DOCSTRING = "docstring"


@dataclass(frozen=True, eq=False)
class Region:
    """Line numbers are the file's, except in a `Part`, where they count from the start of the scope."""

    outline: Outline
    scope: Scope
    path: str = ""
    comments: bool = True

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.outline.lines[self.scope.start : self.scope.end]

    @functools.cached_property
    def without_comments(self) -> "Region":
        return replace(self, comments=False)

    @functools.cached_property
    def language(self) -> str:
        return "python" if self.outline.python else language_of(self.path, self.outline.text)

    @functools.cached_property
    def structure(self) -> Structure:
        return structure_of(self.language, "".join(self.lines))

    @functools.cached_property
    def by_indentation(self) -> Structure:
        return structure_of("indented", "\n".join(self.structure.code))

    @functools.cached_property
    def top(self) -> Part:
        """The scope itself. Chains start below it, since upstream may have renamed it."""
        root = self.structure.root
        if self.scope.parent and root.children:  # A function or class, parsed alone.
            return root.children[0]
        return root

    def code(self, line: int) -> str:
        """The line, less its comment."""
        if self.scope.start <= line < self.scope.end:
            return self.structure.code[line - self.scope.start].rstrip()
        return ""

    def comment(self, line: int) -> str | None:
        """What follows the line's code, with the line's end. None if it has a comment within its code."""
        text = self.outline.lines[line]
        code = self.code(line)
        return text[len(code) :] if text.startswith(code) else None

    def chain(self, line: int) -> Chain:
        return self.structure.chain(line - self.scope.start)[len(self.top.chain) :]

    def chain_of(self, part: Part) -> Chain:
        return part.chain[len(self.top.chain) :]

    def parts_around(self, line: int) -> list[Part]:
        """Outermost first."""
        return self.structure.owner(line - self.scope.start).lineage[len(self.top.chain) :]

    def namesakes(self, chain: Chain) -> list[Part]:
        return self.structure.namesakes(self.top.chain + chain)

    def siblings_in(self, start: int, end: int) -> list[Part]:
        if start < self.scope.start:
            return []
        return self.structure.siblings_in(start - self.scope.start, end - self.scope.start)

    def span(self, part: Part) -> range:
        return range(self.scope.start + part.start, self.scope.start + part.end)

    def code_of(self, part: Part) -> list[str]:
        return [text.strip() for text in map(self.code, self.span(part)) if text]

    def _text(self, line: int) -> str:
        return self.outline.lines[line] if self.comments else self.code(line)

    @functools.cached_property
    def filled(self) -> list[int]:
        """The numbers of the lines that are not blank."""
        return [line for line in range(self.scope.start, self.scope.end) if self._text(line).strip()]

    @functools.cached_property
    def line_keys(self) -> Keys:
        """Those lines; in Python, less their indentation."""
        lines = map(self._text, self.filled)
        return Keys(map(str.strip, lines) if self.outline.python else lines)

    @functools.cached_property
    def chained_keys(self) -> Keys:
        """The same, but equal only where the enclosing things are equal too."""
        pairs = zip(self.filled, self.line_keys, strict=True)
        return Keys("\0".join([*self.chain(line), key]) for line, key in pairs)

    @functools.cached_property
    def stripped(self) -> Keys:
        return Keys(map(str.strip, self.line_keys))

    def filled_before(self, line: int) -> int:
        return bisect_left(self.filled, line)

    @functools.cached_property
    def statements(self) -> list[Statement]:
        return self.outline.statements_in(self.scope.header.start, self.scope.end)

    def statements_before(self, line: int) -> int:
        return bisect_left(self.statements, line, key=lambda statement: statement.start)

    @functools.cached_property
    def statement_keys(self) -> Keys:
        """A definition is known by its name and a docstring by being one, so both may be reworded."""
        return Keys(map(self._key, self.statements))

    def _key(self, statement: Statement) -> str:
        if statement == self.scope.header:
            return "header"
        if name := self.outline.defined_name(statement):
            return f"define {name}"
        if self.outline.is_docstring(statement):
            return DOCSTRING
        return self.outline.wording(statement)

    @functools.cached_property
    def _openers(self) -> list[int | None]:
        """For each statement, the one that opens its block."""
        openers: list[int | None] = []
        open_blocks: list[int] = []
        for at, statement in enumerate(self.statements):
            while open_blocks and self.statements[open_blocks[-1]].indent >= statement.indent:
                open_blocks.pop()
            openers.append(open_blocks[-1] if open_blocks else None)
            open_blocks.append(at)
        return openers

    def enclosing(self, at: int) -> list[str]:
        """The keys of the statements that the one at this index lies within, innermost first."""
        keys = []
        opener = self._openers[at]
        while opener is not None:
            keys.append(self.statement_keys[opener])
            opener = self._openers[opener]
        return keys

    def shaped(self, lines: list[str]) -> list[str]:
        """Lines that are not blank, with their indentation counted from this scope's."""
        if not self.outline.python:
            return [line for line in lines if line.strip()]
        return [f"{indent_of(line) - self.scope.indent} {line.strip()}" for line in lines if line.strip()]


@functools.lru_cache(maxsize=64)
def region_of(outline: Outline, scope: Scope, path: str) -> Region:
    """Hunks of one scope share what is worked out about it."""
    return Region(outline, scope, path)
