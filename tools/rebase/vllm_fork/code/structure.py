"""What encloses each line of a file, in any language: its functions, branches, calls, tables and entries.

`languages.structure_of` reads one. Line numbers count from 0, and ranges exclude their end.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal[
    "definition",  # A function, type or stage. Its name is its label.
    "block",  # `if`, a loop, `with`, `try`.
    "branch",  # `else`, `except`, `case`. It lies within the block that it continues.
    "brackets",  # The arguments of a call, or the items of a table.
    "entry",  # A key, field, import or pin. Its place among its siblings does not matter.
    "item",  # An element of a list. Others may come between it and its neighbours.
    "statement",  # Anything else.
]
Chain = tuple[str, ...]
# Deeper parts are left out, so that the work on a line is bounded.
MAX_DEPTH = 100
_SPACE_IN_BRACKETS = re.compile(r"(?<=[(\[{]) |,? (?=[)\]}])|\\ ")


def one_line(text: str) -> str:
    """The same for any way of wrapping the text."""
    return _SPACE_IN_BRACKETS.sub("", " ".join(text.split()))


@dataclass(eq=False)
class Part:
    kind: Kind
    label: str  # What tells it from its siblings, and stays when its contents change.
    start: int
    end: int
    header: str = ""  # For a definition: its signature, which tells overloads apart.
    binds: tuple[str, ...] = ()  # Names that it declares for its parent's lines.
    parent: "Part | None" = None
    children: list["Part"] = field(default_factory=list)
    chain: Chain = ()  # The labels from the top of the file down to its own.

    def add(self, child: "Part") -> "Part":
        if len(self.chain) < MAX_DEPTH:
            self.children.append(child)
        child.parent = self
        child.chain = (*self.chain[: MAX_DEPTH - 1], child.label)
        return child

    def walk(self) -> Iterator["Part"]:
        """Itself and everything in it, parents first."""
        pending = [self]
        while pending:
            part = pending.pop()
            yield part
            pending += reversed(part.children)

    @property
    def lineage(self) -> list["Part"]:
        """From the top of the file down to itself."""
        parts = []
        part = self
        while part.parent:
            parts.append(part)
            part = part.parent
        return parts[::-1]

    @functools.cached_property
    def children_by_label(self) -> dict[str, list["Part"]]:
        by_label: dict[str, list[Part]] = {}
        for child in self.children:
            by_label.setdefault(child.label, []).append(child)
        return by_label


def root_of(lines: list[str]) -> Part:
    return Part("definition", "", 0, len(lines))


@dataclass(eq=False)
class Structure:
    code: list[str]  # The lines, less comments.
    root: Part
    errors: int = 0  # How many places could not be parsed.
    # In C++, `#if` cuts across everything else, so it has a tree of its own.
    conditions: "Structure | None" = None
    # Whether a name is visible only within the part that declares it.
    lexical: bool = False

    @functools.cached_property
    def _owners(self) -> list[Part]:
        owners = [self.root] * len(self.code)
        for part in self.root.walk():
            if part.end - part.start > 1 or part.kind == "branch":
                owners[part.start : part.end] = [part] * (part.end - part.start)
        return owners

    def owner(self, line: int) -> Part:
        """The innermost part that holds the line and others too."""
        return self._owners[line] if 0 <= line < len(self.code) else self.root

    def conditions_at(self, line: int) -> Chain:
        return self.conditions.chain(line) if self.conditions else ()

    def chain(self, line: int) -> Chain:
        return self.owner(line).chain + self.conditions_at(line)

    @functools.cached_property
    def _by_chain(self) -> dict[Chain, list[Part]]:
        by_chain: dict[Chain, list[Part]] = {}
        for part in self.root.walk():
            by_chain.setdefault(part.chain, []).append(part)
        return by_chain

    def namesakes(self, chain: Chain) -> list[Part]:
        return self._by_chain.get(chain, [])

    @functools.cached_property
    def _by_start(self) -> dict[int, list[Part]]:
        by_start: dict[int, list[Part]] = {}
        for part in self.root.walk():
            if part.parent:
                by_start.setdefault(part.start, []).append(part)
        return by_start

    def starting_in(self, start: int, end: int) -> list[Part]:
        return [part for line in range(start, end) for part in self._by_start.get(line, [])]

    def siblings_in(self, start: int, end: int) -> list[Part]:
        """The siblings that make up the range. Empty if it holds anything else, or only a piece of one."""
        inside = [part for part in self.starting_in(start, end) if part.end <= end]
        siblings = [part for part in inside if part.parent is inside[0].parent]
        covered = {line for part in siblings for line in range(part.start, part.end)}
        for line in range(start, min(end, len(self.code))):
            if line not in covered and self.code[line].strip():
                return []
        return siblings
