"""A file that was copied from a nightly: it has some of upstream's changes between two releases, and not all.

Compared with either release alone, upstream's lines would pass for the author's. So the file is compared with
both, and the nightly is rebuilt: at each place where the releases differ, it has the side that the file has.
"""

from collections.abc import Iterator
from itertools import pairwise

import msgspec

from vllm_fork.code.edits import kept_lines

# Blank lines and brackets are everywhere, so they cannot show that two places correspond.
_MIN_ANCHOR_LENGTH = 4


class NightlyMatch(msgspec.Struct, frozen=True):
    lines: list[str]  # The file without its author's changes.
    has: int  # How many of the newer release's changes the file has, word for word.
    lacks: int  # How many it has in the older release's form.
    own_lines: int  # How many lines the author added or removed.


def _distance(one: list[str], other: list[str]) -> int:
    return len(one) + len(other) - 2 * len(kept_lines(one, other))


def _stretches(older: list[str], newer: list[str], file: list[str]) -> Iterator[tuple[list[str], ...]]:
    """The three texts, cut before each line that all of them have."""
    in_older = kept_lines(file, older)
    in_newer = kept_lines(file, newer)
    cuts = [(0, 0, 0)]
    for at, line in enumerate(file):
        if at in in_older and at in in_newer and len(line.strip()) >= _MIN_ANCHOR_LENGTH:
            cuts.append((in_older[at], in_newer[at], at))
    cuts.append((len(older), len(newer), len(file)))
    for start, end in pairwise(cuts):
        yield older[start[0] : end[0]], newer[start[1] : end[1]], file[start[2] : end[2]]


def nightly_match(older: list[str], newer: list[str], file: list[str], prefer_newer: bool) -> NightlyMatch:
    """`prefer_newer` settles a place that the author rewrote, where the file is as far from both."""
    lines: list[str] = []
    has = 0
    lacks = 0
    own_lines = 0
    for old, new, ours in _stretches(older, newer, file):
        if old == new == ours:
            lines += ours
            continue
        to_old = _distance(old, ours)
        to_new = _distance(new, ours)
        if to_new < to_old or (to_new == to_old and prefer_newer):
            lines += new
        else:
            lines += old
        own_lines += min(to_old, to_new)
        has += ours == new
        lacks += ours == old
    return NightlyMatch(lines, has, lacks, own_lines)
