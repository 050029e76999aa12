"""How one symbol differs between two releases. Comments, docstrings and line wrapping do not count."""

import functools
import re
from dataclasses import dataclass

from vllm_fork.code.changes import ChangeMap, Location, outline_in
from vllm_fork.code.edits import Edit, edits_between, likeness
from vllm_fork.code.outline import Outline, indent_of
from vllm_fork.git.objects import Tree
from vllm_fork.port.review.symbols import kind_of, lines_of, statement_at, words_in

_SMALL_FILE_LINES = 50
_ASSIGNED = re.compile(r"^\s*(\w+)\s*[:=]")


@dataclass(frozen=True, eq=False)
class SymbolVersion:
    """A symbol in one tree. Edits count in its `lines`, which need not be adjacent in the file."""

    place: Location
    outline: Outline
    numbers: list[int]

    @classmethod
    def of(cls, outline: Outline, place: Location) -> "SymbolVersion":
        return cls(place, outline, lines_of(outline, place.qualname))

    @property
    def kind(self) -> str | None:
        return kind_of(self.outline, self.place.qualname)

    @property
    def text(self) -> list[str]:
        return [self.outline.lines[number] for number in self.numbers]

    @functools.cached_property
    def _margin(self) -> int:
        is_definition = self.kind in ("def", "class")
        return indent_of(self.outline.lines[self.numbers[0]]) if is_definition else 0

    @functools.cached_property
    def lines(self) -> list[str]:
        """At the margin, so that a function which became a method is still the same."""
        margin = self.outline.lines[self.numbers[0]][: self._margin] if self.numbers else ""
        return [line.removeprefix(margin).rstrip() for line in self.text]

    @property
    def parameters(self) -> str | None:
        if self.kind != "def":
            return None
        return self.outline.signature(self.outline.named(self.place.qualname)[-1]).partition("(")[2]

    def code_lines(self, start: int, end: int) -> list[int]:
        """Numbers in the file of the lines that do something."""
        outline = self.outline
        numbers = self.numbers[start:end]
        if not outline.python:
            return [number for number in numbers if outline.lines[number].strip()]
        filled = (number for number in numbers if outline.code[number].strip())
        return [n for n in filled if (each := statement_at(outline, n)) and not outline.is_docstring(each)]

    def meaning(self, start: int, end: int) -> list[tuple[int, str]]:
        """Equal for two stretches that differ in comments and layout alone."""
        outline = self.outline
        numbers = self.code_lines(start, end)
        if not outline.python:
            return [(0, outline.lines[number].rstrip()) for number in numbers]
        statements = filter(None, dict.fromkeys(statement_at(outline, number) for number in numbers))
        return [(each.indent - self._margin, outline.wording(each)) for each in statements]


@dataclass(frozen=True, eq=False)
class Difference:
    """Upstream added the symbol if `old` is None, and removed it if `new` is."""

    old: SymbolVersion | None
    new: SymbolVersion | None

    @property
    def latest(self) -> SymbolVersion:
        version = self.new or self.old
        assert version
        return version

    @functools.cached_property
    def edits(self) -> list[Edit]:
        old = self.old
        new = self.new
        if not (old and new):
            return [Edit(0, len(old.lines) if old else 0, 0, len(new.lines) if new else 0)]
        return [
            edit
            for edit in edits_between(old.lines, new.lines)
            if old.meaning(edit.start, edit.end) != new.meaning(edit.new_start, edit.new_end)
        ]

    def removed(self, edit: Edit) -> list[int]:
        return self.old.code_lines(edit.start, edit.end) if self.old else []

    def added(self, edit: Edit) -> list[int]:
        return self.new.code_lines(edit.new_start, edit.new_end) if self.new else []

    def words(self, edit: Edit) -> set[str]:
        removed = words_in(self.old.outline, self.removed(edit)) if self.old else set()
        added = words_in(self.new.outline, self.added(edit)) if self.new else set()
        return removed | added

    def assigned(self, edit: Edit) -> set[str]:
        """The fields or constants whose statements the edit changes."""
        names = set()
        for version, numbers in ((self.old, self.removed(edit)), (self.new, self.added(edit))):
            for number in numbers:
                if version and (statement := statement_at(version.outline, number)):
                    names.update(_ASSIGNED.findall(version.outline.code[statement.start]))
        return names

    @property
    def has_new_signature(self) -> bool:
        return bool(self.old and self.new and self.old.parameters != self.new.parameters)

    @functools.cached_property
    def share_rewritten(self) -> float:
        if self.old is None or self.new is None:
            return 1.0
        return 1 - likeness(self.old.lines, self.new.lines)

    @functools.cached_property
    def share_of_file_rewritten(self) -> float:
        if not (self.old and self.new) or self.old.place.path != self.new.place.path:
            return 0.0
        return _share_rewritten(self.old.outline, self.new.outline)


@functools.lru_cache(maxsize=32)
def _share_rewritten(old: Outline, new: Outline) -> float:
    """A small file is rewritten by any real edit, which says nothing."""
    return 1 - likeness(old.lines, new.lines) if len(old.lines) >= _SMALL_FILE_LINES else 0.0


def _version(tree: Tree, place: Location) -> SymbolVersion | None:
    outline = outline_in(tree, place.path)
    if outline is None or not kind_of(outline, place.qualname):
        return None
    return SymbolVersion.of(outline, place)


def versions_of(place: Location, changes: ChangeMap) -> tuple[SymbolVersion, SymbolVersion | None] | None:
    """The symbol in the map's old and new tree. None if it is the same in both, or is not upstream's."""
    if changes.old.get(place.path) == changes.new.get(place.path):
        return None
    here = _version(changes.old, place)
    if here is None:
        return None
    there = _version(changes.new, place)
    if there and there.text == here.text:
        return None
    if here.kind == "constant":
        file = changes.file_home(place.path)
        return here, _version(changes.new, Location(file, place.qualname)) if file else None
    homes = changes.candidates(*place)
    if not homes:
        return here, None
    return here, _version(changes.new, changes.successor(place) or homes[0])
