"""Comparing and joining the versions that the sides have of one topic's code."""

import functools
from collections.abc import Iterable

from vllm_fork.code.changes import ChangeMap, Location, outline_in
from vllm_fork.code.edits import edits_between
from vllm_fork.git.objects import FILE, SYMLINK, Entry, Tree, to_bytes
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.merge.draft import Labels
from vllm_fork.merge.result import Conflict, Merge
from vllm_fork.port.history import History
from vllm_fork.team.sides import Side, Sides, TopicVersion
from vllm_fork.team.texts import between_markers
from vllm_fork.upstream.release import Pin


def paths_of(*changes: Change) -> list[str]:
    return sorted({path for each in changes for path, _, _ in each.before.changes_to(each.after)})


def with_files(tree: Tree, source: Tree, paths: Iterable[str]) -> Tree:
    return tree.edited({path: source.get(path) for path in paths})


def _line_changes(old: Tree, new: Tree, path: str) -> tuple[list[str], list[str]] | None:
    """The lines that go, and those that come. None if it is not text."""
    before = _text_lines(old, path)
    after = _text_lines(new, path)
    if before is None or after is None:
        return None
    edits = edits_between(before, after)
    removed = [line for edit in edits for line in before[edit.start : edit.end]]
    return removed, [line for edit in edits for line in after[edit.new_start : edit.new_end]]


def _has_only_new_neighbours(base: Change, version: Change) -> bool:
    """Whether both change the same lines, and differ above the topic exactly as they do below it."""
    for path in paths_of(base, version):
        entries = (base.after.get(path), version.after.get(path))
        modes = [entry and entry.mode for entry in entries]
        own = _line_changes(base.before, base.after, path)
        if own is None or modes[0] != modes[1] or own != _line_changes(version.before, version.after, path):
            return False
        if _line_changes(base.before, version.before, path) != _line_changes(base.after, version.after, path):
            return False
    return True


class VersionComparer:
    def __init__(self, sides: Sides) -> None:
        self.sides = sides
        store = sides.base.engine.store
        self._releases = {
            side.pin: store.tree_of(side.series.base) for side in (sides.base, sides.ours, sides.theirs)
        }
        self.change_map = functools.cache(self._change_map)
        self.own_edit = functools.cache(self._own_edit)
        self._revisions = functools.cache(self._revisions_by)

    def _change_map(self, old: Pin, new: Pin) -> ChangeMap | None:
        return None if old == new else ChangeMap(self._releases[old], self._releases[new])

    def _own_edit(self, base: TopicVersion, version: TopicVersion) -> Change | None:
        """What a side did to the topic itself. None if that cannot be told from its edits further down."""
        merge = carry(base.change, version.change.before, self.change_map(base.pin, version.pin))
        if not merge.conflicts:
            return Change(merge.tree, version.change.after)
        if _has_only_new_neighbours(base.change, version.change):
            return Change(version.change.after, version.change.after)
        return None

    def is_edited(self, side: Side, base: TopicVersion, version: TopicVersion) -> bool:
        """Whether the side changed the fix, and did not only fit it to a release."""
        edit = self.own_edit(base, version)
        if edit and edit.before == edit.after:
            return False
        if version.pin == base.pin:
            return not self._is_fit(side, base, version)
        # Across releases the patches differ anyway. It is the same fix if either side's cuts say so.
        for owner, guest in ((side, self.sides.base), (self.sides.base, side)):
            revisions = self._revisions(owner, guest)
            revision = revisions[side].get(version.topic.name)
            if revision and revision == revisions[self.sides.base].get(base.topic.name):
                return False
        return True

    def _is_fit(self, side: Side, base: TopicVersion, version: TopicVersion) -> bool:
        """A fit keeps the revision. One that no port has recorded is a guess, and proves nothing."""
        revision = self.sides.base.present.cuts[base.topic.name].revision
        is_recorded = revision <= self.sides.base.ledger().newest_revision(base.topic.name)
        return is_recorded and side.present.cuts[version.topic.name].revision == revision

    @staticmethod
    def _revisions_by(owner: Side, guest: Side) -> dict[Side, dict[str, int]]:
        """Each side counts by itself, so both are numbered by the owner's cuts. Only recorded ones count."""
        revisions = {}
        for side in (owner, guest):
            history = History(owner.engine, side.series, owner.ledger())
            revisions[side] = {
                name: cut.revision
                for name, cut in history.present.cuts.items()
                if any(each is not history.present for each in history.ledger.holding(name, cut.revision))
            }
        return revisions


def merged_files(base: Change, ours: Change, theirs: Change, onto: Tree) -> Tree | None:
    """Merges the topic's files whole. That is sound only if doing so below the topic gives `onto`."""
    paths = paths_of(base, ours, theirs)

    def merged(old: Tree, mine: Tree, other: Tree) -> Tree | None:
        old, mine, other = (with_files(onto, tree, paths) for tree in (old, mine, other))
        merge = carry(Change(old, other), mine)
        return None if merge.conflicts else merge.tree

    if merged(base.before, ours.before, theirs.before) != onto:
        return None
    return merged(base.after, ours.after, theirs.after)


def _text_lines(tree: Tree, path: str) -> list[str] | None:
    """None for a file that markers cannot go into."""
    entry = tree.get(path)
    if entry is None:
        return []
    outline = outline_in(tree, path)
    if outline is None or entry.mode == SYMLINK or "\0" in outline.text:
        return None
    return outline.lines


def disputed(onto: Tree, first: Tree, second: Tree, labels: Labels, reason: str) -> Merge:
    """Every difference between two results as a conflict, where no common version can decide."""
    merge = Merge(first)
    edits: dict[str, Entry | None] = {}
    for path, mine, other in first.changes_to(second):
        merge.conflicts.append(Conflict(Location(path, ""), path, reason, path))
        merge.stages[path] = onto.get(path), mine, other
        old = _text_lines(first, path)
        new = _text_lines(second, path)
        if old is None or new is None:
            continue
        lines = list(old)
        # From the bottom up, so that the line numbers above stay right.
        for edit in reversed(edits_between(old, new)):
            span = slice(edit.start, edit.end)
            lines[span] = between_markers(old[span], new[edit.new_start : edit.new_end], labels)
        entry = mine or other
        edits[path] = Entry(entry.mode if entry else FILE, onto.store.write("blob", to_bytes("".join(lines))))
    merge.tree = first.edited(edits)
    return merge
