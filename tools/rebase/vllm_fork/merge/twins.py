"""Whether lines that match the hunk's are only a copy, while upstream edited the real ones where they stood.

The lines that agree around the match are set aside. If what remains at the old position, between the nearest
lines that both versions have once, still looks like the hunk's lines, then either could be the one.
"""

from vllm_fork.code.edits import word_likeness, words_in
from vllm_fork.merge.anchors import MAX_CONTEXT, agreement
from vllm_fork.merge.place import Unsure
from vllm_fork.merge.region import Region

_ALIKE = 0.5
_NEARBY = 2
# Where upstream reordered the lines, this many beside each landmark count as the old position.
_BESIDE_LANDMARK = 10


def _landmark(old: Region, new: Region, at: int, step: int) -> int:
    """Where `new` has the nearest line from `at` on that each version has once, or else its edge."""
    for index in range(at, at + step * MAX_CONTEXT, step):
        if not 0 <= index < len(old.stripped):
            break
        key = old.stripped[index]
        if len(old.stripped.places(key)) == 1 == len(new.stripped.places(key)):
            return new.stripped.places(key)[0]
    return -1 if step < 0 else len(new.stripped)


def check_twins(old: Region, run: range, new: Region, found: range, block_changed: bool = False) -> None:
    """`run` and `found` are indexes into the `filled` lines."""
    olds = old.stripped
    news = new.stripped
    before = min(agreement(olds, run.start - 1, news, found.start - 1, -1), run.start, found.start)
    after = min(agreement(olds, run.stop, news, found.stop, 1), len(olds) - run.stop)
    if min(before, after) >= MAX_CONTEXT:
        return
    window = range(found.start - before, found.stop + after)
    # A long agreement on one side is as good as a landmark there.
    above = window.start - 1
    below = window.stop
    if before < MAX_CONTEXT:
        above = _landmark(old, new, run.start - before - 1, -1)
    if after < MAX_CONTEXT:
        below = _landmark(old, new, run.stop + after, 1)
    if above < below:
        position = list(range(above + 1, below))
    else:
        position = [*range(above + 1, above + _BESIDE_LANDMARK), *range(below - _BESIDE_LANDMARK, below)]
    added = [
        at
        for at in position
        if 0 <= at < len(news)
        and at not in window
        and len(news.places(news[at])) > len(olds.places(news[at]))
    ]
    moved = not above < found.start < below
    enough_signs = 1 if moved else 2  # A match away from the old position is suspect already.
    if _signs_of_original(old, run, new, added, block_changed) >= enough_signs:
        raise Unsure("edited the lines at the topic's change, and has a copy of them elsewhere")


def _signs_of_original(old: Region, run: range, new: Region, added: list[int], block_changed: bool) -> int:
    """How many of the added lines repeat the run or its neighbours. An edited line of the run counts once."""
    nearby = range(max(run.start - _NEARBY, 0), min(run.stop + _NEARBY, len(old.stripped)))
    telling = [at for at in nearby if words_in(old.stripped[at])]
    repeated: set[str] = set()
    edited = False
    for at in added:
        line = new.stripped[at]
        for index in telling:
            same = line == old.stripped[index]
            if not same and (index not in run or word_likeness([line], [old.stripped[index]]) < _ALIKE):
                continue
            if not block_changed and new.chain(new.filled[at]) != old.chain(old.filled[index]):
                continue
            if same:
                repeated.add(line)
            else:
                edited = True
    return len(repeated) + edited
