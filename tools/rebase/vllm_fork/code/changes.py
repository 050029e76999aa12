"""The change map: where upstream's files, classes and functions went between two trees."""

import functools
import posixpath
from typing import NamedTuple

from vllm_fork.code.census import Census, census_of
from vllm_fork.code.edits import likeness
from vllm_fork.code.outline import Outline, Scope, is_python, outline_of, split_lines
from vllm_fork.objects import Tree, to_text

# How alike two bodies must be to count as one piece of code. A shared name is evidence too.
_ALIKE_WITH_RARE_NAME = 0.2
_ALIKE_WITH_NAME = 0.4
_ALIKE_WITHOUT_NAME = 0.7
_ALIKE_FILES = 0.5
# A second candidate this close to the best makes the move uncertain.
_CLEAR_LEAD = 0.3
_MIN_RENAMED_TEXT = 30


class Location(NamedTuple):
    path: str
    qualname: str

    def __str__(self) -> str:
        return f"{self.path}::{self.qualname}" if self.qualname else self.path


def outline_in(tree: Tree, path: str) -> Outline | None:
    data = tree.read(path)
    return None if data is None else outline_of(data, is_python(path))


def body_of(outline: Outline, scope: Scope) -> list[str]:
    """Its lines less the header and docstring, which say little about whether it is the same code."""
    first = outline.statement_from(scope.header.end)
    documented = first and first.end < scope.end and outline.is_docstring(first)
    start = first.end if first and documented else scope.header.end
    return outline.lines[start : scope.end] or outline.lines[scope.header.start : scope.end]


def _top_folder(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""


def _leaders(scores: dict[Location, float], floor: float) -> list[Location]:
    best = max(scores.values(), default=0)
    ranked = sorted(scores, key=lambda place: (-scores[place], place))
    return [place for place in ranked if scores[place] > best - _CLEAR_LEAD] if best >= floor else []


class ChangeMap:
    """Everything is worked out on demand, and only for what is asked about."""

    def __init__(self, old: Tree, new: Tree) -> None:
        self.old, self.new = old, new
        self._added_lines: dict[str, frozenset[str]] = {}
        self._census = functools.cache(census_of)
        self.candidates = functools.cache(self._candidates)
        self.file_home = functools.cache(self._file_home)

    def locate(self, path: str, qualname: str) -> Location | None:
        """Where a function or class is in the new tree, if that is exactly one place."""
        found = self.candidates(path, qualname)
        return found[0] if len(found) == 1 else None

    def lost_its_callers(self, old: Location, new: Location) -> bool:
        """Whether upstream's own code named the function before, and no longer does."""
        name, old_name = new.qualname.rpartition(".")[2], old.qualname.rpartition(".")[2]
        if name not in self.census(self.new, new.path).unused:
            return False
        before = self.census(self.old, old.path)
        return old_name in before.definers and old_name not in before.unused

    def census(self, tree: Tree, path: str) -> Census:
        return self._census(tree, _top_folder(path))

    @functools.cached_property
    def _added(self) -> dict[str, str]:
        return {path: new.oid for path, old, new in self.old.changes_to(self.new) if new and not old}

    def _file_home(self, path: str) -> str | None:
        """The file's path in the new tree, following a rename."""
        entry = self.old.get(path)
        if self.new.get(path) or entry is None:
            return path if self.new.get(path) else None
        lines = split_lines(to_text(self.old.read(path) or b""))
        kind = _top_folder(path), posixpath.splitext(path)[1]
        distinct = frozenset(map(str.strip, lines))
        scores = {}
        for other in self._added:
            if (_top_folder(other), posixpath.splitext(other)[1]) == kind:
                others = self._lines_of_added(other)
                if 4 * len(distinct & others) >= len(distinct):
                    scores[Location(other, "")] = likeness(list(distinct), list(others))
        found = _leaders(scores, _ALIKE_FILES)
        return found[0].path if len(found) == 1 else None

    def _lines_of_added(self, path: str) -> frozenset[str]:
        if path not in self._added_lines:
            self._added_lines[path] = frozenset(
                map(str.strip, to_text(self.new.read(path) or b"").split("\n"))
            )
        return self._added_lines[path]

    def _has(self, tree: Tree, place: Location) -> bool:
        outline = outline_in(tree, place.path)
        return bool(outline and outline.named(place.qualname))

    def _candidates(self, path: str, qualname: str) -> list[Location]:
        """The places that hold the code now: none if it was removed, several if that is uncertain."""
        if not qualname:
            home = self.file_home(path)
            return [Location(home, "")] if home else []
        if self._has(self.new, Location(path, qualname)):
            return [Location(path, qualname)]
        outer, _, name = qualname.rpartition(".")
        outer_homes = self.candidates(path, outer)
        inside = [Location(home.path, f"{home.qualname}.{name}".lstrip(".")) for home in outer_homes]
        inside = [place for place in inside if self._has(self.new, place) and not self._has(self.old, place)]
        if len(inside) == 1 == len(outer_homes):
            return inside
        return self.heirs(path, qualname, [home.path for home in outer_homes])

    def heirs(self, path: str, qualname: str, nearby: list[str]) -> list[Location]:
        """New definitions that look like this old one: its namesakes anywhere, or any in `nearby` files."""
        outline = outline_in(self.old, path)
        if outline is None or not outline.named(qualname):
            return []
        scope = outline.named(qualname)[-1]
        body = body_of(outline, scope)
        definers = self.census(self.new, path).definers
        spellings = {scope.name, scope.name.lstrip("_"), f"_{scope.name}"}
        files = {file for name in spellings for file in definers.get(name, [])}
        is_rare = self.census(self.old, path).definers.get(scope.name) == [path] and path not in files
        floor = _ALIKE_WITH_RARE_NAME if is_rare else _ALIKE_WITH_NAME
        if found := _leaders(self._score_new(body, scope.kind, files, spellings), floor):
            return found
        if sum(len(line.strip()) for line in body) < _MIN_RENAMED_TEXT:
            return []
        files = {path, *nearby, *self._added_files_with(body, path)}
        return _leaders(self._score_new(body, scope.kind, files, None), _ALIKE_WITHOUT_NAME)

    def _added_files_with(self, body: list[str], path: str) -> list[str]:
        lines = {line.strip() for line in body}
        added = (file for file in self._added if is_python(file) and _top_folder(file) == _top_folder(path))
        return [file for file in added if 2 * len(lines & self._lines_of_added(file)) > len(lines)]

    def _score_new(
        self, body: list[str], kind: str, files: set[str], names: set[str] | None
    ) -> dict[Location, float]:
        scores: dict[Location, float] = {}
        lines = {line.strip() for line in body} - {""}
        for file in sorted(files):
            data = self.new.read(file) if self.new.get(file) != self.old.get(file) else None
            if data is None or lines.isdisjoint(map(str.strip, to_text(data).split("\n"))):
                continue
            outline = outline_of(data)
            for scope in outline.scopes:
                if scope.kind == kind and (names is None or scope.name in names):
                    place, score = Location(file, scope.qualname), likeness(body, body_of(outline, scope))
                    # What was there already is a look-alike, not the code's new home.
                    if score and not self._has(self.old, place):
                        scores[place] = max(score, scores.get(place, 0))
        return scores
