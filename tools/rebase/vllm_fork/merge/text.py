"""Merging a topic's hunks into upstream's text files, following each function to where it went."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from vllm_fork.code.changes import ChangeMap, Location, outline_in
from vllm_fork.code.outline import Outline, Scope
from vllm_fork.code.usage import bindings
from vllm_fork.git.objects import Tree
from vllm_fork.merge import checks, helpers, names
from vllm_fork.merge.absorbed import ScopeComparison
from vllm_fork.merge.draft import Draft, Labels, Splice, conflict_splice
from vllm_fork.merge.duplicates import check_duplicates
from vllm_fork.merge.exits import check_exits
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.imports import ImportEdit, Imports, only_for_types
from vllm_fork.merge.insertion import by_anchor
from vllm_fork.merge.place import Place, Unsure
from vllm_fork.merge.placed_hunk import PlacedHunk
from vllm_fork.merge.placement import by_lines, in_same_text, shifted
from vllm_fork.merge.region import Region, region_of
from vllm_fork.merge.registrations import registered_twice
from vllm_fork.merge.result import Conflict, Placement
from vllm_fork.merge.scopes import ScopeFinder


@dataclass
class TextMerge:
    onto: Tree
    changes: ChangeMap | None
    drafts: dict[str, Draft] = field(default_factory=dict)
    placements: list[Placement] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    _placed: dict[str, list[PlacedHunk]] = field(default_factory=lambda: defaultdict(list))
    # Each file that the topic changes, and its tree.
    topic_files: dict[str, Tree] = field(default_factory=dict)
    _imports: dict[tuple[str, bool], Imports] = field(default_factory=dict)

    def add(self, hunks: list[Hunk]) -> None:
        """Place the hunks of one file."""
        path = hunks[0].path
        bases = {hunk.scope: region_of(hunk.base, hunk.scope, path) for hunk in hunks}
        homes: dict[Scope, helpers.Home] = {}
        doubts: dict[Scope, str] = {}
        for scope, base in bases.items():
            try:
                homes[scope] = ScopeFinder(self.onto, self.changes).of(base)
            except Unsure as doubt:
                doubts[scope] = str(doubt)
        followers = helpers.followers(hunks, homes, lambda name: self._used_elsewhere(name, path))
        for hunk in hunks:
            if hunk in followers:
                self._follow(hunk, bases[hunk.scope], followers[hunk])
        for scope, base in bases.items():
            own = [hunk for hunk in hunks if hunk.scope is scope and hunk not in followers]
            if scope in homes:
                self._add_to_scope(own, hunks, base, *homes[scope])
                continue
            for hunk in own:
                self._without_home(hunk, doubts[scope], has_other_hunks=len(own) < len(hunks))

    def _add_to_scope(
        self, own: list[Hunk], hunks: list[Hunk], base: Region, target: Location, ours: Region
    ) -> None:
        scope = base.scope
        comparison = None
        if base.lines != ours.lines:
            within = [
                h for h in hunks if h.scope is scope or scope.start < h.edit.start <= h.edit.end < scope.end
            ]
            comparison = ScopeComparison(within, base, ours)
        for hunk in own:
            try:
                self._place(hunk, base, ours, target, comparison)
            except Unsure as doubt:
                path, region = self._successor(hunk) or (target.path, ours)
                self._conflict(hunk, str(doubt), path, conflict_splice(hunk, base, region))
        if scope.kind == "def":
            self._doubt_leftovers(base, target)

    def _used_elsewhere(self, name: str, path: str) -> bool:
        word = re.compile(rb"\b%s\b" % name.encode())
        return any(
            word.search(tree.read(file) or b"") for file, tree in self.topic_files.items() if file != path
        )

    def _follow(self, hunk: Hunk, base: Region, user: helpers.Home) -> None:
        if hunk.only_imports:
            return  # The hunks that need them bring them.
        home, place, lines = helpers.above_user(hunk, user)
        target, ours = home
        splice = Splice(place.start, place.end, lines, hunk)
        try:
            check_duplicates(hunk, base, ours, place.start)
        except Unsure as doubt:
            splice.base_lines = []
            self._conflict(hunk, str(doubt), target.path, splice)
            return
        self._draft(target.path).splices.append(splice)
        self._placed[target.path].append(PlacedHunk(hunk, base, ours, target, place, splice, is_helper=True))

    def _successor(self, hunk: Hunk) -> tuple[str, Region] | None:
        """Where upstream left a wrapper behind, the markers go with the body."""
        if self.changes is None:
            return None
        place = self.changes.successor(hunk.location)
        if place is None:
            return None
        outline = outline_in(self.onto, place.path)
        if outline is None:
            return None
        scopes = outline.named(place.qualname)
        if len(scopes) != 1:
            return None
        return place.path, region_of(outline, scopes[0], place.path)

    def _doubt_leftovers(self, base: Region, target: Location) -> None:
        """Upstream took some hunks and edited around the others, so it may have reworded those."""
        if any(each.how == "absorbed" and each.target == target for each in self.placements):
            placed = self._placed.get(target.path, [])
            for each in [each for each in placed if each.base is base and each.place.beside_edit]:
                self._revert([checks.Fault(each, "has part of the topic's change, and edited the rest")])

    def _draft(self, path: str) -> Draft:
        if path not in self.drafts:
            self.drafts[path] = Draft(outline_in(self.onto, path) or Outline(""))
        return self.drafts[path]

    def _imports_of(self, path: str, for_types: bool = False) -> Imports:
        if (path, for_types) not in self._imports:
            self._imports[path, for_types] = Imports(self._draft(path), self.onto, for_types)
        return self._imports[path, for_types]

    def _place(
        self, hunk: Hunk, base: Region, ours: Region, target: Location, comparison: ScopeComparison | None
    ) -> None:
        place = None
        if comparison is None or base.scope.parent:
            place = in_same_text(hunk, base, ours)
        if place is None:
            if self._merge_imports(hunk, base, ours, target):
                return
            if comparison and comparison.has(hunk):
                self._check_deleted_definitions(hunk)
                self.placements.append(Placement(hunk.location, target, "absorbed"))
                return
            place = self._find_place(hunk, base, ours)
            check_exits(hunk, base, ours, place)
        if target != hunk.location and self.changes and not self.changes.is_certain(hunk.location, target):
            raise Unsure("rewrote much of it; check where the hunk belongs")
        check_duplicates(hunk, base, ours, place.start)
        draft = self._draft(target.path)
        if draft.overlaps(place.start, place.end):
            raise Unsure("joined lines that the topic changes apart")
        lines = place.lines or shifted(hunk, place.shift)
        if place.lines == ours.outline.lines[place.start : place.end]:
            self.placements.append(Placement(hunk.location, target, "absorbed"))
            return
        splice = Splice(place.start, place.end, lines, hunk)
        draft.splices.append(splice)
        self._placed[target.path].append(PlacedHunk(hunk, base, ours, target, place, splice))

    @staticmethod
    def _find_place(hunk: Hunk, base: Region, ours: Region) -> Place:
        if not hunk.inserts_statements:
            return by_lines(hunk, base, ours)
        try:
            return by_anchor(hunk, base, ours)
        except Unsure:
            if not hunk.only_imports or hunk.new_statements[0].indent:
                raise
            line = names.import_line(ours.outline)
            return Place(line, line, 0, beside_edit=True)

    def _merge_imports(self, hunk: Hunk, base: Region, ours: Region, target: Location) -> bool:
        """False if the hunk is no edit of imports, or fits as it was written."""
        edit = ImportEdit.of(hunk)
        if edit is None or edit.has_comments:
            return False
        imports = self._imports_of(target.path, edit.for_types)
        if not imports.exists:
            return False
        if imports.has(edit):
            self.placements.append(Placement(hunk.location, target, "absorbed"))
            return True
        if not imports.present.intersection(edit.added) and _fits_as_written(hunk, edit, base, ours):
            return False
        check_duplicates(hunk, base, ours, 0)
        splice = imports.apply(edit)
        place = Place(splice.start, splice.end, 0, beside_edit=True)
        self._placed[target.path].append(PlacedHunk(hunk, base, ours, target, place, splice))
        return True

    def _check_deleted_definitions(self, hunk: Hunk) -> None:
        """One that is gone from its file is not deleted if upstream moved it."""
        if self.changes is None:
            return
        for statement in hunk.base.statements_in(hunk.edit.start, hunk.edit.end):
            qualname = hunk.base.scope_at(statement.start).qualname
            if hunk.base.defined_name(statement) and not hunk.topic.named(qualname):
                for home in self.changes.candidates(hunk.path, qualname):
                    if home.path != hunk.path and home.name == qualname.rpartition(".")[2]:
                        raise Unsure(f"moved `{qualname}`, which the topic removes, to {home.path}")

    def _without_home(self, hunk: Hunk, reason: str, has_other_hunks: bool) -> None:
        # Hunks that follow their functions out of a removed file bring the imports that they need.
        is_module_import = hunk.only_imports and not hunk.scope.parent
        if not (is_module_import and has_other_hunks):
            self.refuse(hunk, reason)

    def refuse(self, hunk: Hunk, reason: str) -> None:
        """Mark a hunk that has no scope to go to, where its scope was."""
        path = hunk.path
        if self.changes and not self.onto.get(path):
            path = self.changes.file_home(path) or path
        ours = self._draft(path).ours
        if ours.lines:
            splice = conflict_splice(
                hunk, region_of(hunk.base, hunk.base.module, hunk.path), region_of(ours, ours.module, path)
            )
        else:
            splice = Splice(0, 0, hunk.added, hunk, hunk.removed)
        self._conflict(hunk, reason, path, splice)

    def _conflict(self, hunk: Hunk, reason: str, path: str, splice: Splice, name: str = "") -> None:
        start = hunk.edit.start
        end = hunk.edit.end
        filled = [line.strip() for line in hunk.base.lines[max(start - 3, 0) : end + 3] if line.strip()]
        header = hunk.base.lines[hunk.scope.header.start : hunk.scope.header.end]
        binding = [line for line in hunk.base.lines if name and name in line]
        # If a waiting topic wrote any of these lines, this conflict may vanish once that is resolved.
        rests_on = frozenset([*filled, *map(str.strip, header + binding)])
        self.conflicts.append(Conflict(hunk.location, hunk.symbol, reason, path, range(start, end), rests_on))
        self._draft(path).splices.append(splice)

    def finish(self, with_new_files: Tree) -> None:
        """Check each merged file as a whole. A hunk that spoils it becomes a conflict."""
        conflicted = {conflict.marked_path for conflict in self.conflicts}
        for path, placed in self._placed.items():
            if path not in conflicted:
                self._revert(self._faults(path, placed, with_new_files))
            self.placements += [each.placement for each in placed]

    def _faults(self, path: str, placed: list[PlacedHunk], tree: Tree) -> list[checks.Fault]:
        draft = self.drafts[path]
        if faults := list(registered_twice(draft.ours, placed)):
            return faults
        if not draft.ours.python:
            return list(checks.other_faults(draft, placed))
        return self._bring_imports(path, placed, tree) or list(checks.python_faults(draft, placed))

    def _revert(self, faults: Iterable[checks.Fault]) -> None:
        for each, reason, name in list(faults):
            path = each.target.path
            if each in self._placed[path]:
                self._placed[path].remove(each)
                self.drafts[path].splices.remove(each.splice)
                each.splice.base_lines = each.hunk.removed
                self._conflict(each.hunk, reason, path, each.splice, name)

    def _bring_imports(self, path: str, placed: list[PlacedHunk], tree: Tree) -> list[checks.Fault]:
        """Import the names that the hunks lack here. Returns the hunks for which that cannot be done."""
        draft = self.drafts[path]
        doubts = {each: names.doubtful_names(each.hunk, each.base, each.ours, each.moved) for each in placed}
        if not any(doubts.values()):
            return []
        merged = draft.text(Labels())
        brought: set[str] = set()
        faults = []
        for each, doubtful in doubts.items():
            if not doubtful:
                continue
            hunk = each.hunk
            for name in sorted(only_for_types(doubtful, draft.ours)):
                if _runs_with(hunk, name):
                    faults.append(checks.Fault(each, f"now imports `{name}` for type checking only", name))
            for name in names.newly_unbound(doubtful, merged, draft.ours, hunk.topic):
                wanted = self._import_for(each, name, tree)
                if wanted is None:
                    faults.append(_stranded(each, name))
                elif name not in brought:
                    brought.add(name)
                    line = self._imports_of(path).add(wanted).start + 1
                    self.placements.append(
                        Placement(Location(hunk.path, name), Location(path, name), "import", line)
                    )
        return faults

    def _import_for(self, each: PlacedHunk, name: str, tree: Tree) -> names.Import | None:
        hunk = each.hunk
        if name not in names.names_in(hunk.added):
            return None
        wanted = names.import_of(hunk.topic, hunk.path, name)
        if wanted is None or not names.can_import(wanted, tree, each.target.path):
            return None
        return wanted


def _runs_with(hunk: Hunk, name: str) -> bool:
    """Whether the hunk's code reads a name that its own module binds at run time."""
    if name not in names.names_in(hunk.topic.code[hunk.edit.new_start : hunk.edit.new_end]):
        return False
    is_local = hunk.topic_region and hunk.scope.parent and bindings(hunk.topic, hunk.topic_region.scope, name)
    return not is_local and not only_for_types({name}, hunk.topic)


def _stranded(each: PlacedHunk, name: str) -> checks.Fault:
    hunk = each.hunk
    is_own = bindings(hunk.topic, hunk.topic.module, name) and not bindings(hunk.base, hunk.base.module, name)
    if is_own and each.target.path != hunk.path:
        return checks.Fault(each, f"left the topic's own `{name}` behind, and other code there needs it too")
    return checks.unbound_fault(each, name)


def _fits_as_written(hunk: Hunk, edit: ImportEdit, base: Region, ours: Region) -> bool:
    """Whether upstream left alone the statements that the hunk edits, or those that it comes between."""
    if edit.old and not all(ours.statement_keys.places(hunk.base.wording(each)) for each in edit.old):
        return False
    try:
        if hunk.inserts_statements:
            place = by_anchor(hunk, base, ours)
        else:
            place = by_lines(hunk, base, ours)
    except Unsure:
        return False
    return bool(edit.old) or not place.beside_edit
