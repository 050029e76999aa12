"""The change map: where upstream's files, classes and functions went between two trees."""

import functools
import posixpath
from collections import Counter
from typing import NamedTuple

from vllm_fork.code.census import Census, census_of
from vllm_fork.code.edits import likeness
from vllm_fork.code.outline import Outline, Scope, is_python
from vllm_fork.git.objects import SUBMODULE, Store, Tree, to_text

# How alike two bodies must be to count as one piece of code. A shared name is evidence too.
_ALIKE_WITH_RARE_NAME = 0.2
_ALIKE_WITH_NAME = 0.4
_ALIKE_WITHOUT_NAME = 0.6
_ALIKE_FILES = 0.5
# A second candidate this close to the best makes the move uncertain.
_CLEAR_LEAD = 0.3
_MIN_RENAMED_TEXT = 30
# Naming where code went takes less than sending a hunk after it.
_FOLLOWED_WITH_NAME = 0.5
_FOLLOWED_WITHOUT_NAME = 0.9


class Location(NamedTuple):
    path: str
    qualname: str

    @property
    def name(self) -> str:
        return self.qualname.rpartition(".")[2]

    def is_beside(self, other: "Location") -> bool:
        """Whether both are in one file and one class, so that only a rename tells them apart."""
        same_holder = self.qualname.rpartition(".")[0] == other.qualname.rpartition(".")[0]
        return self.path == other.path and same_holder

    def __str__(self) -> str:
        return f"{self.path}::{self.qualname}" if self.qualname else self.path


@functools.lru_cache(maxsize=96)
def outline_of_blob(store: Store, oid: str, python: bool) -> Outline:
    return Outline(to_text(store.read(oid)), python)


def outline_in(tree: Tree, path: str) -> Outline | None:
    entry = tree.get(path)
    if entry is None or entry.mode == SUBMODULE:
        return None
    return outline_of_blob(tree.store, entry.oid, is_python(path))


def body_of(outline: Outline, scope: Scope) -> list[str]:
    """Its lines less the header and docstring, which say little about whether it is the same code."""
    first = outline.statement_from(scope.header.end)
    documented = first and first.end < scope.end and outline.is_docstring(first)
    start = first.end if first and documented else scope.header.end
    return outline.lines[start : scope.end] or outline.lines[scope.header.start : scope.end]


def _top_folder(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""


def _share(lines: frozenset[str], others: frozenset[str]) -> float:
    """How much of the lines' text the others have too: a cheap bound on their likeness."""
    return sum(map(len, lines & others)) / max(sum(map(len, lines)), 1)


def _leaders(scores: dict[Location, float], floor: float) -> list[Location]:
    best = max(scores.values(), default=0)
    if best < floor:
        return []
    ranked = sorted(scores, key=lambda place: (-scores[place], place))
    return [place for place in ranked if scores[place] > best - _CLEAR_LEAD]


class ChangeMap:
    """Everything is worked out on demand, and only for what is asked about."""

    def __init__(self, old: Tree, new: Tree) -> None:
        self.old = old
        self.new = new
        self._added = functools.cache(self._added_files)
        self._lines_in = functools.cache(self._distinct_lines)
        self._census = functools.cache(census_of)
        self.candidates = functools.cache(self._candidates)
        self.successor = functools.cache(self._successor)
        self.file_home = functools.cache(self._file_home)

    def locate(self, path: str, qualname: str) -> Location | None:
        """Where a function or class is in the new tree, if that is exactly one place."""
        found = self.candidates(path, qualname)
        return found[0] if len(found) == 1 else None

    def _successor(self, place: Location) -> Location | None:
        """The new function or file that took over the body of one that is still there, as a wrapper."""
        before = outline_in(self.old, place.path)
        now = outline_in(self.new, place.path)
        if not (before and now and before.named(place.qualname) and now.named(place.qualname)):
            return None
        was = before.named(place.qualname)[-1]
        scope = now.named(place.qualname)[-1]
        if was.kind == "class" or likeness(body_of(before, was), body_of(now, scope)) >= _FOLLOWED_WITH_NAME:
            return None
        if was.kind == "module":
            file = self._added_file_like(place.path)
            return Location(file, "") if file else None
        heirs = self._heirs(*place, [])
        return heirs[0] if len(heirs) == 1 else None

    def knows(self, place: Location) -> bool:
        return self._has(self.old, place)

    def is_certain(self, old: Location, new: Location) -> bool:
        """Whether the code in its new place is enough like the old to be patched unseen."""
        before = outline_in(self.old, old.path)
        now = outline_in(self.new, new.path)
        if not (old.qualname and before and now and self.knows(old)):
            return True
        same_name = old.name.lstrip("_") == new.name.lstrip("_")
        enough = _FOLLOWED_WITH_NAME if same_name else _FOLLOWED_WITHOUT_NAME
        return any(
            likeness(body_of(before, was), body_of(now, scope)) >= enough
            for was in before.named(old.qualname)
            for scope in now.named(new.qualname)
        )

    def lost_its_callers(self, old: Location, new: Location) -> bool:
        """Whether upstream's own code named the function before, and no longer does."""
        if new.name not in self.census(self.new, new.path).unused:
            return False
        before = self.census(self.old, old.path)
        return old.name in before.definers and old.name not in before.unused

    def defines_something_unused(self, path: str) -> bool:
        return bool(self.new.get(path)) and path in self.census(self.new, path).files_with_unused

    def census(self, tree: Tree, path: str) -> Census:
        return self._census(tree, _top_folder(path))

    def _added_files(self, folder: str) -> list[str]:
        olds, news = (tree.below(folder) for tree in (self.old, self.new))
        added = (posixpath.join(folder, path) for path, old, new in olds.changes_to(news) if new and not old)
        return [path for path in added if _top_folder(path) == folder]

    def _distinct_lines(self, path: str) -> frozenset[str]:
        return frozenset(map(str.strip, to_text(self.new.read(path) or b"").split("\n")))

    def _added_like(self, path: str) -> list[str]:
        suffix = posixpath.splitext(path)[1]
        return [file for file in self._added(_top_folder(path)) if posixpath.splitext(file)[1] == suffix]

    def _file_home(self, path: str) -> str | None:
        """The file's path in the new tree, following a rename."""
        if self.new.get(path) or not self.old.get(path):
            return path if self.new.get(path) else None
        return self._added_file_like(path)

    def _added_file_like(self, path: str) -> str | None:
        lines = frozenset(map(str.strip, to_text(self.old.read(path) or b"").split("\n")))
        scores = {
            Location(file, ""): likeness(list(lines), list(self._lines_in(file)))
            for file in self._added_like(path)
            if _share(lines, self._lines_in(file)) >= _ALIKE_FILES / 2
        }
        found = _leaders(scores, _ALIKE_FILES)
        return found[0].path if len(found) == 1 else None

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
        return self._heirs(path, qualname, [home.path for home in outer_homes])

    def _heirs(self, path: str, qualname: str, nearby: list[str]) -> list[Location]:
        """New definitions that look like this old one: its namesakes anywhere, or any in `nearby` files."""
        outline = outline_in(self.old, path)
        if outline is None or not outline.named(qualname):
            return []
        scope = outline.named(qualname)[-1]
        body = body_of(outline, scope)
        spellings = {scope.name, scope.name.lstrip("_"), f"_{scope.name}"}
        before = self._definers(self.old, path, spellings)
        now = self._definers(self.new, path, spellings)
        floor = _ALIKE_WITH_RARE_NAME if before.total() == 1 else _ALIKE_WITH_NAME
        if found := self._most_alike(body, scope.kind, {path, *nearby, *(now - before)}, spellings, floor):
            return found
        if sum(len(line.strip()) for line in body) < _MIN_RENAMED_TEXT:
            return []
        files = {path, *nearby, *self._added_like(path)}
        return self._most_alike(body, scope.kind, files, None, _ALIKE_WITHOUT_NAME)

    def _definers(self, tree: Tree, path: str, names: set[str]) -> Counter[str]:
        definers = self.census(tree, path).definers
        return Counter(file for name in names for file in definers.get(name, []))

    def _most_alike(
        self, body: list[str], kind: str, files: set[str], names: set[str] | None, floor: float
    ) -> list[Location]:
        scores: dict[Location, float] = {}
        lines = frozenset(line.strip() for line in body)
        for file in sorted(files):
            if _share(lines, self._lines_in(file)) < floor / 2:
                continue
            outline = outline_in(self.new, file) or Outline("")
            for scope in outline.scopes:
                if scope.kind != kind or (names is not None and scope.name not in names):
                    continue
                place = Location(file, scope.qualname)
                score = likeness(body, body_of(outline, scope))
                # What was there already is a look-alike, not the code's new home.
                if score >= floor / 2 and not self._has(self.old, place):
                    scores[place] = max(score, scores.get(place, 0))
        return _leaders(scores, floor)
