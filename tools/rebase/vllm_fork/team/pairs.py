"""Which topics of the three sides are one topic, and the order that the merged series has them in."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

from vllm_fork.code.changes import outline_in
from vllm_fork.code.edits import edits_between
from vllm_fork.team.sides import Side, Sides, TopicVersion


@dataclass(frozen=True, eq=False)
class Pair:
    base: TopicVersion | None
    ours: TopicVersion | None
    theirs: TopicVersion | None

    def on(self, sides: Sides, side: Side) -> TopicVersion | None:
        return self.ours if side is sides.ours else self.theirs


def _changed_lines(version: TopicVersion) -> set[tuple[str, str]]:
    change = version.change
    lines = set()
    for path, _, _ in change.before.changes_to(change.after):
        before = outline_in(change.before, path)
        after = outline_in(change.after, path)
        old = before.lines if before else []
        new = after.lines if after else []
        for edit in edits_between(old, new):
            # A deletion is known by the lines that it removes.
            changed = new[edit.new_start : edit.new_end] or old[edit.start : edit.end]
            lines |= {(path, line) for line in changed}
    return {(path, line) for path, line in lines if line.strip()}


def _has_same_lines(old: TopicVersion, new: TopicVersion) -> bool:
    lines = _changed_lines(old)
    return bool(lines) and lines == _changed_lines(new)


def _has_same_subject(old: TopicVersion, new: TopicVersion) -> bool:
    return old.topic.subject == new.topic.subject


def _was_amended(old: TopicVersion, new: TopicVersion) -> bool:
    """Amending a commit keeps its author and date."""
    return old.topic.author == new.topic.author and bool(_changed_lines(old) & _changed_lines(new))


# That two topics of different names are one, surest first.
_SIGNS: list[Callable[[TopicVersion, TopicVersion], bool]] = [
    _has_same_lines,
    _has_same_subject,
    _was_amended,
]


def _base_names(base: Side, side: Side) -> dict[str, str]:
    """For each of the side's topics that the base has, its name there."""
    names = {name: name for name in side.versions if name in base.versions}
    gone = [name for name in base.versions if name not in side.versions and name not in side.retired]
    new = [name for name in side.versions if name not in base.versions and name not in base.retired]
    for is_same in _SIGNS:
        for old_name in list(gone):
            matches = [name for name in new if is_same(base.versions[old_name], side.versions[name])]
            if len(matches) == 1:
                names[matches[0]] = old_name
                gone.remove(old_name)
                new.remove(matches[0])
    return names


def _reordered(base: list[str], ours: list[str], theirs: list[str]) -> list[str]:
    """Two topics change places if either side swapped them. Swaps all point one way, so none contradict."""
    if ours == base:
        return theirs
    if theirs in (base, ours):
        return ours
    places = [{key: at for at, key in enumerate(order)} for order in (ours, theirs)]
    waits_for: list[set[int]] = [set() for _ in base]
    for first, second in combinations(range(len(base)), 2):
        if any(place[base[second]] < place[base[first]] for place in places):
            waits_for[first].add(second)
    # A topological sort that otherwise keeps the base's order.
    ready = [at for at, others in enumerate(waits_for) if not others]
    order = []
    while ready:
        done = heapq.heappop(ready)
        order.append(base[done])
        for at, others in enumerate(waits_for):
            if done in others:
                others.remove(done)
                if not others:
                    heapq.heappush(ready, at)
    return order


def _insert_missing(order: list[str], side: Sequence[str], shared: set[str]) -> None:
    """Each goes above all that it was made on, and above what the other side added in the same place."""
    own = set(side)
    at = 0
    for key in side:
        if key in order:
            at = max(at, order.index(key) + 1)
            continue
        while at < len(order) and order[at] not in own and order[at] not in shared:
            at += 1
        order.insert(at, key)
        at += 1


def merged_order(base: Sequence[str], ours: Sequence[str], theirs: Sequence[str]) -> list[str]:
    """Of all that either side has."""
    shared = set(base) & set(ours) & set(theirs)
    order = _reordered(*([key for key in each if key in shared] for each in (base, ours, theirs)))
    _insert_missing(order, ours, shared)
    _insert_missing(order, theirs, shared)
    return order


def pairs_of(sides: Sides) -> list[Pair]:
    keyed = []
    for side in (sides.ours, sides.theirs):
        names = _base_names(sides.base, side)
        keyed.append({names.get(name, name): version for name, version in side.versions.items()})
    ours, theirs = keyed
    order = merged_order(list(sides.base.versions), list(ours), list(theirs))
    return [Pair(sides.base.versions.get(key), ours.get(key), theirs.get(key)) for key in order]
