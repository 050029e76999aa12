"""Merging a topic's hunks into upstream's text files, following each function to where it went."""

from collections import defaultdict
from dataclasses import dataclass, field

from vllm_fork.code.changes import ChangeMap, Location, outline_in
from vllm_fork.code.outline import Outline, Scope
from vllm_fork.git.objects import Tree
from vllm_fork.merge import names
from vllm_fork.merge.absorbed import Comparison
from vllm_fork.merge.draft import Draft, Labels, Splice, conflict_splice
from vllm_fork.merge.hunks import Hunk, c_function_at
from vllm_fork.merge.inserting import by_anchor
from vllm_fork.merge.placing import Place, Unsure, by_lines, in_same_text, shifted
from vllm_fork.merge.region import Region
from vllm_fork.merge.result import Conflict, How, Placement

_NEARBY_LINES = 3


@dataclass(eq=False)
class _Placed:
    hunk: Hunk
    base: Region
    ours: Region
    target: Location
    place: Place
    splice: Splice

    @property
    def moved(self) -> bool:
        return self.target != self.hunk.location

    @property
    def how(self) -> How:
        if self.moved:
            return "renamed" if self.target.is_beside(self.hunk.location) else "moved"
        if self.place.beside_addition:
            return "beside-addition"
        if self.place.shift:
            return "re-indented"
        before = _around(self.hunk.base, self.base.scope, self.hunk.edit.start, self.hunk.edit.end)
        now = _around(self.ours.outline, self.ours.scope, self.place.start, self.place.end)
        return "same" if before == now and not self.place.beside_edit else "beside-edit"


def _around(outline: Outline, scope: Scope, start: int, end: int) -> list[str]:
    return outline.lines[max(start - _NEARBY_LINES, scope.start) : min(end + _NEARBY_LINES, scope.end)]


def _counterpart(base: Region, outline: Outline, qualname: str) -> Region:
    """Among overloads, setters and conditional definitions, the one that the base scope became."""
    olds, news = base.outline.named(base.scope.qualname), outline.named(qualname)
    if len(olds) == 1 == len(news):
        return Region(outline, news[0])
    for describe in (_decorators, Outline.signature, _text):
        key = describe(base.outline, base.scope)
        matching = [scope for scope in news if describe(outline, scope) == key]
        if len(matching) == 1 == sum(describe(base.outline, scope) == key for scope in olds):
            return Region(outline, matching[0])
    if len(olds) == len(news):
        return Region(outline, news[olds.index(base.scope)])
    raise Unsure("changed how many definitions have this name")


def _decorators(outline: Outline, scope: Scope) -> str:
    return "".join(line.strip() for line in outline.lines[scope.start : scope.header.start])


def _text(outline: Outline, scope: Scope) -> str:
    return "".join(line.strip() for line in outline.lines[scope.start : scope.end])


@dataclass
class TextMerge:
    onto: Tree
    changes: ChangeMap | None
    drafts: dict[str, Draft] = field(default_factory=dict)
    placements: list[Placement] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    _placed: dict[str, list[_Placed]] = field(default_factory=lambda: defaultdict(list))

    def add(self, hunks: list[Hunk]) -> None:
        """Place the hunks of one file."""
        by_scope: dict[Scope, list[Hunk]] = defaultdict(list)
        for hunk in hunks:
            by_scope[hunk.scope].append(hunk)
        for scope, own in by_scope.items():
            base = Region(own[0].base, scope)
            try:
                target, ours = self._home(own[0].path, base)
            except Unsure as doubt:
                for hunk in own:
                    self._without_home(hunk, str(doubt), len(own) < len(hunks))
                continue
            within = [h for h in hunks if h in own or (scope.start < h.edit.start and h.edit.end < scope.end)]
            comparison = Comparison(within, base, ours) if base.lines != ours.lines else None
            for hunk in own:
                try:
                    self._place(hunk, base, ours, target, comparison)
                except Unsure as doubt:
                    path, region = self._successor(hunk) or (target.path, ours)
                    self._conflict(hunk, str(doubt), path, conflict_splice(hunk, base, region))
            if scope.kind == "def":
                self._doubt_leftovers(base, target)

    def _successor(self, hunk: Hunk) -> tuple[str, Region] | None:
        """Where upstream left a wrapper behind, the markers go with the body."""
        place = self.changes.successor(hunk.location) if self.changes else None
        outline = outline_in(self.onto, place.path) if place else None
        if place and outline and len(scopes := outline.named(place.qualname)) == 1:
            return place.path, Region(outline, scopes[0])
        return None

    def _doubt_leftovers(self, base: Region, target: Location) -> None:
        """Upstream took some hunks and edited around the others, so it may have reworded those."""
        if any(each.how == "absorbed" and each.target == target for each in self.placements):
            placed = self._placed.get(target.path, [])
            for each in [each for each in placed if each.base is base and each.place.beside_edit]:
                self._take_back(
                    target.path, placed, each, "has part of the topic's change, and edited the rest"
                )

    def _draft(self, path: str) -> Draft:
        if path not in self.drafts:
            self.drafts[path] = Draft(outline_in(self.onto, path) or Outline(""))
        return self.drafts[path]

    def _region_at(self, place: Location, base: Region) -> Region | None:
        outline = outline_in(self.onto, place.path)
        return (
            _counterpart(base, outline, place.qualname) if outline and outline.named(place.qualname) else None
        )

    def _homes(self, source: Location) -> list[Location]:
        if self.changes is None:
            return []
        outer = source.qualname.rpartition(".")[0]
        if (homes := self.changes.candidates(*source)) or not source.qualname or self.changes.knows(source):
            return homes
        # A topic below added it, so it went wherever what holds it went.
        homes = self._homes(Location(source.path, outer))
        return [Location(home.path, f"{home.qualname}.{source.name}".lstrip(".")) for home in homes]

    def _home(self, path: str, base: Region) -> tuple[Location, Region]:
        source = Location(path, base.scope.qualname)
        if region := self._region_at(source, base):
            return source, region
        homes = self._homes(source)
        if len(homes) > 1:
            raise Unsure(f"has it in several places now: {', '.join(map(str, homes))}")
        if homes and (region := self._region_at(homes[0], base)):
            return homes[0], region
        raise Unsure("removed it")

    def _place(
        self, hunk: Hunk, base: Region, ours: Region, target: Location, comparison: Comparison | None
    ) -> None:
        place = in_same_text(hunk, base, ours)
        if place is None:
            if comparison and comparison.has(hunk):
                self.placements.append(Placement(hunk.location, target, "absorbed"))
                return
            try:
                place = (by_anchor if hunk.inserts_statements else by_lines)(hunk, base, ours)
            except Unsure:
                if not hunk.only_imports or hunk.new_statements[0].indent:
                    raise
                line = names.import_line(ours.outline)
                place = Place(line, line, 0, beside_edit=True)
        if self._left_its_c_function(hunk, ours, place):
            raise Unsure("has the lines around the topic's change in another function now")
        if target != hunk.location and self.changes and not self.changes.is_certain(hunk.location, target):
            raise Unsure("changed it too much for the hunk to follow unseen")
        draft = self._draft(target.path)
        if draft.overlaps(place.start, place.end):
            raise Unsure("joined lines that the topic changes apart")
        splice = Splice(place.start, place.end, shifted(hunk, place.shift), hunk)
        draft.splices.append(splice)
        self._placed[target.path].append(_Placed(hunk, base, ours, target, place, splice))

    @staticmethod
    def _left_its_c_function(hunk: Hunk, ours: Region, place: Place) -> bool:
        was = c_function_at(hunk.path, hunk.base.lines, hunk.edit.start)
        return was != c_function_at(hunk.path, ours.outline.lines, place.start)

    def _without_home(self, hunk: Hunk, reason: str, has_other_hunks: bool) -> None:
        # Hunks that follow their functions out of a removed file bring the imports that they need.
        if not (hunk.only_imports and not hunk.scope.parent and has_other_hunks):
            self.refuse(hunk, reason)

    def refuse(self, hunk: Hunk, reason: str) -> None:
        """Mark a hunk that has no scope to go to, where its scope was."""
        home = self.changes.file_home(hunk.path) if self.changes else None
        path = hunk.path if self.onto.get(hunk.path) or not home else home
        ours = self._draft(path).ours
        if ours.lines:
            splice = conflict_splice(hunk, Region(hunk.base, hunk.base.module), Region(ours, ours.module))
        else:
            splice = Splice(0, 0, hunk.added, hunk, hunk.removed)
        self._conflict(hunk, reason, path, splice)

    def _conflict(self, hunk: Hunk, reason: str, path: str, splice: Splice, name: str = "") -> None:
        start, end = hunk.edit.start, hunk.edit.end
        filled = [line.strip() for line in hunk.base.lines[max(start - 3, 0) : end + 3] if line.strip()]
        header = hunk.base.lines[hunk.scope.header.start : hunk.scope.header.end]
        binding = [line for line in hunk.base.lines if name and name in line]
        rests_on = frozenset([*filled, *map(str.strip, header + binding)])
        self.conflicts.append(Conflict(hunk.location, hunk.symbol, reason, path, range(start, end), rests_on))
        self._draft(path).splices.append(splice)

    def finish(self, with_new_files: Tree) -> None:
        """Distrust what was placed: it must compile, and every name that it uses must be bound."""
        conflicted = {conflict.marked_path for conflict in self.conflicts}
        for path, placed in self._placed.items():
            if self.drafts[path].ours.python and path not in conflicted:
                self._check_syntax(path, placed)
                self._check_names(path, placed, with_new_files)
            for each in placed:
                source, is_function = (
                    each.hunk.location,
                    each.base.scope.kind == "def",
                )
                self.placements.append(
                    Placement(source, each.target, each.how, each.place.start + 1, is_function)
                )

    def _take_back(
        self, path: str, placed: list[_Placed], each: _Placed, reason: str, name: str = ""
    ) -> None:
        placed.remove(each)
        self.drafts[path].splices.remove(each.splice)
        each.splice.base_lines = each.hunk.removed
        self._conflict(each.hunk, reason, path, each.splice, name)

    def _check_syntax(self, path: str, placed: list[_Placed]) -> None:
        risky = [
            each for each in placed if each.base.lines != each.ours.lines and not each.hunk.inserts_statements
        ]
        draft = self.drafts[path]
        if risky and not names.compiles(draft.text(Labels())) and names.compiles(draft.ours.text):
            for each in risky:
                if names.compiles(each.hunk.topic.text):
                    self._take_back(
                        path, placed, each, "changed it so that the merged code would not compile"
                    )

    def _check_names(self, path: str, placed: list[_Placed], tree: Tree) -> None:
        draft = self.drafts[path]
        doubts = {each: names.doubtful_names(each.hunk, each.base, each.ours, each.moved) for each in placed}
        merged = draft.text(Labels()) if any(doubts.values()) else ""
        brought: set[str] = set()
        for each, doubtful in doubts.items():
            hunk = each.hunk
            for name in names.newly_unbound(doubtful, merged, draft.ours, hunk.topic) if doubtful else []:
                wanted = names.import_of(hunk.topic, hunk.path, name)
                if name not in names.names_in(hunk.added):
                    self._take_back(path, placed, each, f"now uses `{name}`, which the topic removes")
                    break
                if wanted is None or not names.can_import(wanted, tree, path):
                    self._take_back(
                        path, placed, each, f"no longer has `{name}` there, which the topic uses", name
                    )
                    break
                if name not in brought:
                    brought.add(name)
                    line = names.import_line(draft.ours)
                    draft.splices.append(Splice(line, line, [f"{wanted}\n"]))
                    self.placements.append(
                        Placement(Location(hunk.path, name), Location(path, name), "import", line + 1)
                    )
