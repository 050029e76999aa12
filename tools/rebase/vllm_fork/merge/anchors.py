"""Finding a run of lines again, without mistaking a twin for it."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

MAX_CONTEXT = 200
_MAX_TWINS = 200
# Between two copies that upstream made, this much more context settles it.
_CLEAR_LEAD = 3


class Keys(list[str]):
    """Lines or statements, with an index. It must not change once it has been searched."""

    @functools.cached_property
    def _index(self) -> dict[str, list[int]]:
        index: dict[str, list[int]] = {}
        for at, key in enumerate(self):
            index.setdefault(key, []).append(at)
        return index

    def places(self, key: str) -> list[int]:
        return self._index.get(key, [])

    def copies(self, run: list[str]) -> list[int]:
        """Where the run begins, each time that it occurs."""
        rarest = min(range(len(run)), key=lambda offset: len(self.places(run[offset])))
        starts = [at - rarest for at in self.places(run[rarest]) if at >= rarest]
        return [at for at in starts if self[at : at + len(run)] == run]


class Match(NamedTuple):
    """Where the run begins, and how many neighbours on each side are the same. An edge counts as one."""

    at: int
    before: int
    after: int

    @property
    def support(self) -> int:
        return self.before + self.after


def agreement(old: Sequence[str], at: int, new: Sequence[str], new_at: int, step: int) -> int:
    """How many lines are the same, going up or down from these two."""
    for count in range(MAX_CONTEXT):
        old_ended = not 0 <= at < len(old)
        new_ended = not 0 <= new_at < len(new)
        if old_ended and new_ended:
            return count + 1
        if old_ended or new_ended or old[at] != new[new_at]:
            return count
        at += step
        new_at += step
    return MAX_CONTEXT


def _compare(old: Sequence[str], at: int, new: Sequence[str], new_at: int, size: int) -> Match:
    before = agreement(old, at - 1, new, new_at - 1, -1)
    return Match(new_at, before, agreement(old, at + size, new, new_at + size, 1))


def _indexed(keys: list[str]) -> Keys:
    return keys if isinstance(keys, Keys) else Keys(keys)


def find_again(old: list[str], start: int, end: int, new: list[str]) -> Match | None:
    """Where `old[start:end]` is in `new`. Its surroundings must tell it from every twin in `old`."""
    run = old[start:end]
    twins = [at for at in _indexed(old).copies(run) if at != start]
    copies = _indexed(new).copies(run)
    if len(twins) + len(copies) > _MAX_TWINS:
        return None
    shared_with_twins = [_compare(old, start, old, twin, len(run)) for twin in twins]
    proven = []
    for at in copies:
        match = _compare(old, start, new, at, len(run))
        # The neighbours must agree beyond what the run has in common with any twin.
        if not all(match.before > twin.before or match.after > twin.after for twin in shared_with_twins):
            continue
        # And no twin may fit this copy as well as the run does.
        if all(_compare(old, twin, new, at, len(run)).support < match.support for twin in twins):
            proven.append(match)
    proven.sort(key=lambda match: -match.support)
    if len(proven) > 1:
        best, second = proven[:2]
        is_close = best.support < second.support + _CLEAR_LEAD
        second_has_both_neighbours = second.before and second.after
        if is_close or second_has_both_neighbours:
            return None
    return proven[0] if proven else None
