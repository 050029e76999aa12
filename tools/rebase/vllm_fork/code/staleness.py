"""A file laid over a newer one: how far it is from each version, and which later changes it undoes."""

import math
import re
from collections import Counter
from dataclasses import dataclass

from vllm_fork.code.edits import edits_between, kept_lines
from vllm_fork.code.outline import Outline, Scope

_WORD = re.compile(r"\w+")
_IMPORT = re.compile(r"\s*((from\s+\S+\s+)?import\s|$)")


@dataclass(frozen=True)
class UndoneChange:
    """One of upstream's changes, by its place in the newer release."""

    symbol: str
    line: int
    added: int
    removed: int
    # Upstream's own text is for comparing. It is never recorded.
    lines: frozenset[str]
    old_lines: frozenset[str]

    def __str__(self) -> str:
        return f"{self.symbol or 'top level'} (line {self.line}, +{self.added} -{self.removed})"


def distance(one: Outline | None, other: Outline) -> float:
    """How many lines the two do not share."""
    if one is None:
        return math.inf
    return len(one.lines) + len(other.lines) - 2 * len(kept_lines(one.lines, other.lines))


def _filled(lines: list[str]) -> list[str]:
    return [line.strip() for line in lines if line.strip()]


def _words(lines: list[str]) -> set[str]:
    return set(_WORD.findall(" ".join(lines)))


def changed_lines(before: Outline, after: Outline) -> tuple[set[str], set[str]]:
    """What a change removes, and what it adds."""
    kept = kept_lines(before.lines, after.lines)
    arrived = set(kept.values())
    removed = [line for at, line in enumerate(before.lines) if at not in kept]
    return set(_filled(removed)), set(_filled([x for at, x in enumerate(after.lines) if at not in arrived]))


def could_be_stale(release: Outline, before: Outline, after: Outline) -> bool:
    """Whether a change drops upstream's words, and is more than the rewording of one place.

    A stale file has its author's change in one place and loses upstream's in another, or loses whole lines.
    """
    edits = edits_between(before.lines, after.lines)
    hunks = [(before.lines[e.start : e.end], after.lines[e.new_start : e.new_end], e) for e in edits]
    places: set[Scope | int] = set()
    for removed, added, edit in hunks:
        if not removed and all(map(_IMPORT.match, added)):
            continue
        # All edits in one function are one place. Outside functions, each edit is its own.
        scope = before.scope_at(edit.start)
        places.add(scope if scope.kind == "def" else edit.start)
    written = Counter(word for _, added, _ in hunks for word in _WORD.findall("".join(added)))
    upstreams = set(_filled(release.lines))
    for removed, added, _ in hunks:
        lost = [line for line in _filled(removed) if line in upstreams]
        dropped = Counter(_WORD.findall(" ".join(lost))) - written
        if dropped and (len(places) > 1 or len(lost) > len(_filled(added))):
            return True
    return False


def undone_changes(old: Outline, new: Outline, before: Outline, after: Outline) -> list[UndoneChange]:
    """Upstream's changes from `old` to `new` that going from `before` to `after` reverses."""
    removed, added = changed_lines(before, after)
    kept = {-1: -1, len(old.lines): len(after.lines)} | kept_lines(old.lines, after.lines)
    undone = []
    for start, end, new_start, new_end in edits_between(old.lines, new.lines):
        olds = _filled(old.lines[start:end])
        news = _filled(new.lines[new_start:new_end])
        gone = set(news) - set(olds)
        back = set(olds) - set(news)
        if olds:
            restored = all(at in kept for at in range(start, end) if old.lines[at].strip())
        else:
            # Lines that only the author has may stand here, but not a rewording of upstream's.
            above = max((kept[at] for at in range(max(start - 3, -1), start) if at in kept), default=None)
            below = min((kept[at] for at in range(end, end + 3) if at in kept), default=None)
            between = news
            if above is not None and below is not None:
                between = after.lines[above + 1 : below]
            restored = 4 * len(_words(news) & _words(between)) <= len(_words(news))
        # A diff may pair a bracket or a `return` with another, so only the lines that tell are asked for.
        telling = [(line, removed) for line in gone] + [(line, added) for line in back]
        told = sum(len(line) for line, among in telling if line in among)
        if restored and (olds != news) and 2 * told > sum(len(line) for line, _ in telling):
            first = next((at for at in range(new_start, new_end) if new.lines[at].strip()), new_start)
            place = new.scope_at(first if news else max(first - 1, 0)).qualname
            undone.append(
                UndoneChange(place, first + 1, len(news), len(olds), frozenset(gone), frozenset(back))
            )
    return undone
