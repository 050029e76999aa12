"""The review of one topic: upstream's changes within its footprint, the most important first.

A place scores for how the topic touches it, and then for what upstream did there: how much it changed, how
close to the topic's lines, and whether the two work on the same names.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from vllm_fork.code.changes import ChangeMap, Location
from vllm_fork.code.edits import Edit, kept_lines
from vllm_fork.git.objects import Tree
from vllm_fork.merge.change import Change
from vllm_fork.merge.hunks import c_function_at
from vllm_fork.port.review.differences import Difference, SymbolVersion, versions_of
from vllm_fork.port.review.footprint import FootprintEntry, Relation, footprint, skippable, without_tests
from vllm_fork.port.review.references import Resolver
from vllm_fork.port.review.symbols import words_in
from vllm_fork.progress import count

MAX_ENTRIES = 10
_MAX_INDIRECT_PER_FILE = 3
_MAX_NAMES_SHOWN = 3
_NEAR_LINES = 3
_SMALL_CHANGE_LINES = 10
_LARGE_CHANGE_LINES = 100
_REWRITTEN = 0.5
_RELATION_SCORES: dict[Relation, float] = {
    "patches": 4.0,
    "bypasses": 3.0,
    "overrides": 3.0,
    "calls": 2.0,
    "may call": 0.5,
    "can skip": 0.5,
    "uses": 0.5,
}
# Factors on the whole score.
_PER_HOP = 0.4
_NOT_A_FUNCTION = 0.6
_LEFT_BEHIND = 0.5
_PROSE = 0.1


@dataclass(frozen=True)
class ReviewEntry:
    difference: Difference
    touches: list[FootprintEntry]  # All of one relation.
    edits: list[Edit]  # Upstream's that bear on the topic, the most relevant first.
    score: float
    why: str

    @property
    def place(self) -> Location:
        return self.difference.latest.place

    @property
    def symbol(self) -> str:
        return self.place.qualname or self.touches[0].hunk.symbol

    def to_json(self) -> dict[str, str]:
        """It goes into the record, so it names upstream's code and never quotes it."""
        return {"symbol": self.symbol, "path": self.place.path, "why": self.why}


def score_of(entries: list[ReviewEntry]) -> float:
    """Ranks topics among themselves."""
    return round(entries[0].score, 2) if entries else 0


class _Assessment:
    """One changed symbol, beside the hunks that touch it. `here` is its version under those hunks."""

    def __init__(self, difference: Difference, here: SymbolVersion, touches: list[FootprintEntry]) -> None:
        self.difference = difference
        self.here = here
        self.touches = touches
        self.relation = touches[0].relation
        self.through = touches[0].through
        self.edits = [edit for edit in difference.edits if self._bears_on_topic(edit)]
        self.removed = sum(len(difference.removed(edit)) for edit in self.edits)
        self.added = sum(len(difference.added(edit)) for edit in self.edits)

    @functools.cached_property
    def _topic_words(self) -> set[str]:
        words: set[str] = set()
        for hunk in {touch.hunk for touch in self.touches}:
            words |= words_in(hunk.topic, range(hunk.edit.new_start, hunk.edit.new_end))
            words |= words_in(hunk.base, range(hunk.edit.start, hunk.edit.end))
        return words - {self.here.place.name}

    @functools.cached_property
    def _only_adds_rows(self) -> bool:
        """Whether the topic just lists more literals in a table that a function holds."""
        hunks = [touch.hunk for touch in self.touches]
        in_table = all(not hunk.removed and hunk.base.statement_across(hunk.edit.start) for hunk in hunks)
        return self.relation == "patches" and self.here.kind == "def" and in_table and not self._topic_words

    @functools.cached_property
    def _hunk_spans(self) -> list[range]:
        """Where the hunks lie in upstream's version. Topics below may have shifted them."""
        if self.relation != "patches":
            return []
        base = SymbolVersion.of(self.touches[0].hunk.base, self.here.place)
        kept = {base.numbers[ours]: at for ours, at in kept_lines(base.lines, self.here.lines).items()}
        spans = []
        for touch in self.touches:
            start = max((at + 1 for line, at in kept.items() if line < touch.hunk.edit.start), default=0)
            spans.append(range(start, start + len(touch.hunk.removed)))
        return spans

    def _is_near(self, edit: Edit) -> bool:
        start, end = edit[:2] if self.here is self.difference.old else edit[2:]
        return any(
            start - _NEAR_LINES <= span.stop and span.start <= end + _NEAR_LINES for span in self._hunk_spans
        )

    @functools.cached_property
    def _c_function(self) -> str | None:
        """In C++, CUDA and Rust a symbol is a whole file. This is the function that holds the hunks."""
        hunk = self.touches[0].hunk
        return c_function_at(hunk.path, hunk.base.lines, hunk.edit.start)

    def _is_in_c_function(self, edit: Edit) -> bool:
        start = edit.start if self.here is self.difference.old else edit.new_start
        function = c_function_at(self.here.place.path, self.here.outline.lines, start + 1)
        return function is not None and function == self._c_function

    def _shared_words(self, edit: Edit) -> set[str]:
        """Names mean the same on both sides only within one function."""
        if self.relation != "patches" or self.here.kind != "def":
            return set()
        return self.difference.words(edit) & self._topic_words

    def _bears_on_topic(self, edit: Edit) -> bool:
        """Any edit to a function does. The rows of a table, class or file mostly stand alone."""
        if not (self.difference.old and self.difference.new):
            return True
        if self._only_adds_rows:
            return self._is_near(edit) or bool(self.difference.words(edit))
        if self.here.kind == "def":
            return True
        if self.relation == "patches":
            is_about_same = self.difference.assigned(edit) & self._topic_words
            return bool(is_about_same) or self._is_near(edit) or self._is_in_c_function(edit)
        if self.here.kind == "class" and self.relation != "calls":
            return bool(self.difference.assigned(edit) & self._topic_words)
        return True

    @functools.cached_property
    def _shared(self) -> list[str]:
        """The longest first, since those say most."""
        words = {word for edit in self.edits for word in self._shared_words(edit)}
        return sorted(words, key=lambda word: (-len(word), word))

    @property
    def _share_rewritten(self) -> float:
        """One changed line is most of a short function, and still no rewrite."""
        return self.difference.share_rewritten * min((self.removed + self.added) / _SMALL_CHANGE_LINES, 1)

    def _score(self) -> float:
        difference = self.difference
        score = _RELATION_SCORES[self.relation]
        score += 2 * min(math.log1p(self.removed + self.added) / math.log1p(_LARGE_CHANGE_LINES), 1)
        score += self._share_rewritten
        score += min(len(self._shared), _MAX_NAMES_SHOWN) / 2
        if difference.share_of_file_rewritten >= _REWRITTEN:
            score += 2
        if any(map(self._is_near, self.edits)):
            score += 0.5
        if difference.has_new_signature or not difference.new:
            score += 0.5
        if self.here.place.path.endswith((".md", ".rst")):
            score *= _PROSE
        elif self._only_adds_rows or not (self.here.kind == "def" or self._c_function):
            score *= _NOT_A_FUNCTION
        return score * _PER_HOP ** len(self.through)

    def _upstream_did(self) -> str:
        difference = self.difference
        old = self.difference.old
        new = self.difference.new
        if not (old and new):
            return "removed it" if old else "added it"
        verb = "rewrote" if self._share_rewritten >= _REWRITTEN else "changed"
        action = f"{verb} it (+{self.added} -{self.removed})"
        if old.place != new.place:
            origin = old.place.qualname if old.place.path == new.place.path else old.place
            action = f"moved it from `{origin}` and {action}"
        details = []
        if difference.has_new_signature:
            details.append("with a new signature")
        if any(map(self._is_near, self.edits)):
            details.append("next to the topic's lines")
        if self._shared:
            names = ", ".join(f"`{word}`" for word in self._shared[:_MAX_NAMES_SHOWN])
            details.append(f"where both use {names}")
        if old.place.qualname and difference.share_of_file_rewritten >= _REWRITTEN:
            details.append(f"and rewrote {difference.share_of_file_rewritten:.0%} of its file")
        return ", ".join([action, *details])

    def _topic_does(self) -> str:
        if self.through:
            return f"{self.relation} `{self.through[0].qualname}`, which leads here"
        hunks = len({touch.hunk for touch in self.touches})
        if self.relation == "patches" and hunks > 1:
            return f"patches it in {count(hunks, 'place')}"
        return f"{self.relation} it"

    def entry(self) -> ReviewEntry:
        edits = sorted(self.edits, key=lambda edit: (not self._is_near(edit), -len(self._shared_words(edit))))
        why = f"The topic {self._topic_does()}. Upstream {self._upstream_did()}."
        return ReviewEntry(self.difference, self.touches, edits, self._score(), why)


def _on_new_cut(entry: ReviewEntry, new_touches: list[FootprintEntry]) -> ReviewEntry:
    """An entry that the old cut gave, beside the hunks as they are now."""
    there = [touch for touch in new_touches if touch.target == entry.place]
    if not entry.place.qualname:
        there = [touch for touch in there if touch.hunk.symbol == entry.symbol]
    if alike := [touch for touch in there if touch.relation == entry.touches[0].relation]:
        return replace(entry, touches=alike)
    if there or not entry.difference.new:
        return entry
    return replace(entry, score=entry.score * _LEFT_BEHIND, why=f"{entry.why} The new cut leaves it alone.")


def _leading(entries: list[ReviewEntry]) -> list[ReviewEntry]:
    """One entry for each symbol. The helpers of one rewritten file must not crowd out all else."""
    best: dict[tuple[str, str], ReviewEntry] = {}
    indirect: Counter[str] = Counter()
    for entry in sorted(entries, key=lambda entry: (-entry.score, entry.place)):
        if (entry.place.path, entry.symbol) in best:
            continue
        if entry.touches[0].through:
            indirect[entry.place.path] += 1
            if indirect[entry.place.path] > _MAX_INDIRECT_PER_FILE:
                continue
        best[entry.place.path, entry.symbol] = entry
    return list(best.values())[:MAX_ENTRIES]


class Reviewer:
    """For one move, given as the change maps from the old release to the new one, and back."""

    def __init__(self, forward: ChangeMap, backward: ChangeMap) -> None:
        self.forward = forward
        self.backward = backward
        self._difference = functools.cache(self._find_difference)

    def review(self, old_cut: Change | None, new_cut: Change | None, was_recut: bool) -> list[ReviewEntry]:
        """The topic on the old and on the new release. It lacks a cut where it is retired or stopped."""
        if self.forward.old == self.forward.new:
            return []
        touches = self._footprint(old_cut, self.forward) if old_cut else []
        entries = list(self._entries(touches, self.forward))
        # Only the new cut shows what a person added, and new code that the topic's early exits now skip.
        patching = (touch for entry in entries for touch in entry.touches if touch.relation == "patches")
        skips = any(skippable(touch.hunk) for touch in patching)
        if new_cut and (was_recut or skips or not old_cut):
            new_touches = self._footprint(new_cut, self.backward)
            known = {entry.place for entry in entries}
            newer = self._entries(new_touches, self.backward)
            entries = [_on_new_cut(entry, new_touches) for entry in entries]
            # Seen from the new release, code that was split off looks added. The old cut knows its origin.
            entries += [entry for entry in newer if entry.difference.old or entry.place not in known]
        return _leading(entries)

    def _footprint(self, cut: Change, changes: ChangeMap) -> list[FootprintEntry]:
        def resolver(tree: Tree) -> Resolver:
            return Resolver(tree, lambda path: changes.census(changes.old, path))

        cut = without_tests(cut)
        return footprint(cut, resolver(cut.before), resolver(cut.after))

    def _find_difference(
        self, place: Location, changes: ChangeMap
    ) -> tuple[Difference, SymbolVersion] | None:
        versions = versions_of(place, changes)
        if versions is None:
            return None
        here, there = versions
        return Difference(here, there) if changes is self.forward else Difference(there, here), here

    def _entries(self, touches: list[FootprintEntry], changes: ChangeMap) -> Iterator[ReviewEntry]:
        groups: dict[tuple[Location, str, Relation, int], list[FootprintEntry]] = {}
        for touch in touches:
            part_of_file = "" if touch.target.qualname else touch.hunk.symbol
            groups.setdefault((touch.target, part_of_file, touch.relation, len(touch.through)), []).append(
                touch
            )
        for group in groups.values():
            if found := self._difference(group[0].target, changes):
                assessment = _Assessment(*found, group)
                if assessment.edits:
                    yield assessment.entry()
