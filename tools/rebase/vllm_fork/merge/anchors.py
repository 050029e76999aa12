"""Finding a run of lines again, without mistaking a twin for it."""

from collections.abc import Sequence
from typing import NamedTuple

_MAX_CONTEXT = 200
_MAX_TWINS = 200
# Between two copies that upstream made, this much more context settles it.
_CLEAR_LEAD = 3


class Match(NamedTuple):
    """Where the run begins, and how many neighbours on each side are the same. An edge counts as one."""

    at: int
    before: int
    after: int

    @property
    def support(self) -> int:
        return self.before + self.after


def _agreement(old: Sequence[str], at: int, new: Sequence[str], new_at: int, step: int) -> int:
    for count in range(_MAX_CONTEXT):
        old_ended, new_ended = not 0 <= at < len(old), not 0 <= new_at < len(new)
        if old_ended or new_ended:
            return count + (old_ended and new_ended)
        if old[at] != new[new_at]:
            return count
        at, new_at = at + step, new_at + step
    return _MAX_CONTEXT


def _compare(old: Sequence[str], at: int, new: Sequence[str], new_at: int, size: int) -> Match:
    before = _agreement(old, at - 1, new, new_at - 1, -1)
    return Match(new_at, before, _agreement(old, at + size, new, new_at + size, 1))


def _copies(run: list[str], lines: list[str]) -> list[int]:
    return [at for at, line in enumerate(lines) if line == run[0] and lines[at : at + len(run)] == run]


def find_again(old: list[str], start: int, end: int, new: list[str]) -> Match | None:
    """Where `old[start:end]` is in `new`. Its surroundings must tell it from every twin in `old`."""
    run, size = old[start:end], end - start
    twins = [at for at in _copies(run, old) if at != start]
    copies = _copies(run, new)
    if len(twins) + len(copies) > _MAX_TWINS:
        return None
    shared_with_twins = [_compare(old, start, old, twin, size) for twin in twins]
    proven = []
    for at in copies:
        match = _compare(old, start, new, at, size)
        if all(match.before > twin.before or match.after > twin.after for twin in shared_with_twins) and all(
            _compare(old, twin, new, at, size).support < match.support for twin in twins
        ):
            proven.append(match)
    proven.sort(key=lambda match: -match.support)
    if len(proven) > 1:
        best, second = proven[:2]
        if best.support < second.support + _CLEAR_LEAD or (second.before and second.after):
            return None
    return proven[0] if proven else None
