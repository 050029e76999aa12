"""The edits that turn one list of lines into another."""

import keyword
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

# Beyond this many line pairs with nothing unique in common, a stretch counts as rewritten.
_MAX_COMPARED = 250_000
_COMMON_WORDS = frozenset({*keyword.kwlist, "self", "cls"})


class Edit(NamedTuple):
    """Old lines `start:end` become new lines `new_start:new_end`."""

    start: int
    end: int
    new_start: int
    new_end: int


def _longest_run(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The most pairs that rise on both sides, as in a patience diff."""
    tops: list[int] = []
    piles: list[int] = []
    below: list[int] = []
    for at, (_, new) in enumerate(pairs):
        pile = bisect_left(tops, new)
        below.append(piles[pile - 1] if pile else -1)
        tops[pile : pile + 1] = [new]
        piles[pile : pile + 1] = [at]
    run = []
    at = piles[-1] if piles else -1
    while at >= 0:
        run.append(pairs[at])
        at = below[at]
    return run[::-1]


def _split(old: Sequence[str], new: Sequence[str], span: Edit) -> list[tuple[int, int]]:
    olds = old[span.start : span.end]
    news = new[span.new_start : span.new_end]
    if not olds or not news:
        return []
    old_counts = Counter(olds)
    new_counts = Counter(news)
    places = {line: at for at, line in enumerate(news) if new_counts[line] == 1 == old_counts[line]}
    pairs = _longest_run([(at, places[line]) for at, line in enumerate(olds) if line in places])
    if not pairs and len(olds) * len(news) <= _MAX_COMPARED:
        blocks = SequenceMatcher(None, olds, news, autojunk=False).get_matching_blocks()
        pairs = [(a + step, b + step) for a, b, size in blocks for step in range(size)]
    return [(span.start + a, span.new_start + b) for a, b in pairs]


def _differences(old: Sequence[str], new: Sequence[str]) -> Iterator[Edit]:
    spans = [Edit(0, len(old), 0, len(new))]
    while spans:
        start, end, new_start, new_end = spans.pop()
        while start < end and new_start < new_end and old[start] == new[new_start]:
            start = start + 1
            new_start = new_start + 1
        while start < end and new_start < new_end and old[end - 1] == new[new_end - 1]:
            end = end - 1
            new_end = new_end - 1
        span = Edit(start, end, new_start, new_end)
        if pairs := _split(old, new, span):
            for a, b in [*pairs, (end, new_end)]:
                if a > start or b > new_start:
                    spans.append(Edit(start, a, new_start, b))
                start = a + 1
                new_start = b + 1
        elif start < end or new_start < new_end:
            yield span


def edits_between(old: Sequence[str], new: Sequence[str]) -> list[Edit]:
    """In order. Edits that only blank lines keep apart are one."""
    edits: list[Edit] = []
    for edit in sorted(_differences(old, new)):
        if edits and not "".join(old[edits[-1].end : edit.start]).strip():
            edits[-1] = edits[-1]._replace(end=edit.end, new_end=edit.new_end)
        else:
            edits.append(edit)
    return edits


def kept_lines(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """For each old line that survives, its place among the new."""
    kept: dict[int, int] = {}
    at = new_at = 0
    for edit in [*sorted(_differences(old, new)), Edit(len(old), 0, len(new), 0)]:
        kept.update(zip(range(at, edit.start), range(new_at, edit.new_start), strict=True))
        at = edit.end
        new_at = edit.new_end
    return kept


def likeness(old: Sequence[str], new: Sequence[str]) -> float:
    """The share of their text that two runs of lines have in common, order and indentation aside."""
    olds, news = (Counter(line.strip() for line in lines) for lines in (old, new))
    total = sum(len(line) * count for line, count in (olds + news).items())
    if not total:
        return 0.0
    common = sum(len(line) * count for line, count in (olds & news).items())
    return 2 * common / total


def words_in(code: str) -> set[str]:
    """The names in some code."""
    return set(re.findall(r"[^\W\d]\w*", code)) - _COMMON_WORDS


def word_counts(lines: Sequence[str]) -> Counter[str]:
    """The names and numbers in some code."""
    return Counter(word for word in re.findall(r"\w+", "\n".join(lines)) if word not in _COMMON_WORDS)


def word_likeness(old: Sequence[str], new: Sequence[str]) -> float:
    """As `likeness`, by words: a line that was edited is still much like what it was."""
    olds = word_counts(old)
    news = word_counts(new)
    total = olds.total() + news.total()
    return 2 * (olds & news).total() / total if total else 0.0
