"""Whether upstream already has a hunk."""

import functools
import re
from collections import Counter

from vllm_fork.code.edits import kept_lines, word_likeness
from vllm_fork.code.edits import words_in as words_in
from vllm_fork.code.structure import Chain
from vllm_fork.merge import entries
from vllm_fork.merge.chains import check_lines, quoted
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.place import Unsure
from vllm_fork.merge.region import Region
from vllm_fork.merge.twins import check_twins

_CALLED = re.compile(r"(\w+)\(")
# Less text than this is shared by chance.
_MIN_TELLING_TEXT = 12
_MUCH = 0.3
_REWORDED = 0.6


def _count_entries(region: Region, chain: Chain) -> int:
    """A package counts under any marker."""
    if not chain:
        return 0
    siblings = (part for holder in region.namesakes(chain[:-1]) for part in holder.children)
    return sum(part.label.partition("; ")[0] == chain[-1].partition("; ")[0] for part in siblings)


class ScopeComparison:
    """A scope as the topic leaves it, beside upstream's new version of it."""

    def __init__(self, hunks: list[Hunk], base: Region, ours: Region) -> None:
        self.base = base
        self.ours = ours
        self.wanted: list[str] = []
        self.spans: dict[Hunk, range] = {}
        at = base.scope.start
        for hunk in hunks:
            self.wanted += base.shaped(base.outline.lines[at : min(hunk.edit.start, base.scope.end)])
            start = len(self.wanted)
            self.wanted += base.shaped(hunk.added)
            self.spans[hunk] = range(start, len(self.wanted))
            at = hunk.edit.end
        self.wanted += base.shaped(base.outline.lines[at : base.scope.end])
        self.present = ours.shaped(ours.lines)
        self._wanted_counts = Counter(self.wanted)
        self._present_counts = Counter(self.present)

    @functools.cached_property
    def _kept(self) -> dict[int, int]:
        """Each wanted line's index upstream. The scope's two edges count as lines that are always kept."""
        return {-1: -1, len(self.wanted): len(self.present)} | kept_lines(self.wanted, self.present)

    @functools.cached_property
    def _upstreams_own(self) -> list[str]:
        return list(self._present_counts - self._wanted_counts)

    def has(self, hunk: Hunk) -> bool:
        """Unsure where upstream has the hunk's lines, but not as the topic has them."""
        if hunk.only_declares and self._declares(hunk):
            return True
        span = self.spans[hunk]
        removed = self.base.shaped(hunk.removed)
        added = self.wanted[span.start : span.stop]
        if not added and not removed:
            return False
        wanted = self._wanted_counts
        present = self._present_counts
        has_added = all(present[line] >= wanted[line] for line in set(added) - set(removed))
        if has_added and self._in_place(span, removed):
            if removed and not added and self._lives_on(hunk):
                raise Unsure("moved or reworded the lines that the topic removes")
            if any(present[line] > wanted[line] for line in set(removed) - set(added)):
                return False  # Upstream still has a line that the topic removes.
            self._check_place(hunk, span)
            self._check_removed_entries(hunk)
            return True
        if entries.upstream_has(hunk, self.base, self.ours):
            return True
        if self._repeats(hunk):
            raise Unsure("has the topic's added lines in another place, so merging would repeat them")
        if self._has_much_of(hunk):
            raise Unsure("has part of the topic's change, in another form")
        return False

    def _check_place(self, hunk: Hunk, span: range) -> None:
        """Upstream's lines must be in the hunk's own blocks, and not in a copy of them."""
        topic = hunk.topic_region
        if topic is None or topic.shaped(topic.lines) == self.present:
            return
        first = topic.filled_before(hunk.edit.new_start)
        run = range(first, first + len(span))
        if not span:  # A deletion has no lines of its own, so its two neighbours stand in.
            span = range(max(span.start - 1, 0), min(span.stop + 1, len(self.wanted)))
            run = range(max(first - 1, 0), max(first - 1, 0) + len(span))
        if not run or run.stop > len(topic.filled):
            return
        found = range(self._kept[span[0]], self._kept[span[-1]] + 1)
        for old, new in ((run[0], found[0]), (run[-1], found[-1])):
            old_line = topic.filled[old]
            new_line = self.ours.filled[new]
            change = check_lines(topic, old_line, self.ours, new_line)
            is_in_new_block = change.startswith("put")
            is_under_other_macro = not change and topic.chain(old_line) != self.ours.chain(new_line)
            if is_in_new_block or is_under_other_macro:
                raise Unsure("has the topic's change only under a condition")
        check_twins(topic, run, self.ours, found)

    def _check_removed_entries(self, hunk: Hunk) -> None:
        """A key or pin that the topic removes may be elsewhere in its table now, with another value."""
        topic = hunk.topic_region
        if topic is None:
            return
        for part in self.base.siblings_in(hunk.edit.start, hunk.edit.end):
            chain = self.base.chain_of(part)
            if part.kind != "statement" and _count_entries(self.ours, chain) > _count_entries(topic, chain):
                raise Unsure(f"still has {quoted(part.label)}, which the topic removes")

    def _lives_on(self, hunk: Hunk) -> bool:
        """Lines can be gone from their place and still run: further down, or in a helper."""
        if not self._upstreams_own:
            return False
        calls = words_in(" ".join(_CALLED.findall("".join(hunk.removed))))
        if calls & set(_CALLED.findall("\n".join(self._upstreams_own))):
            return True
        lines = [line.strip() for line in hunk.removed if words_in(line)]
        if not lines:
            return False
        before = Counter(map(str.strip, self.base.outline.lines))
        now = Counter(map(str.strip, self.ours.outline.lines))
        known = {*self.base.stripped, *(hunk.topic_region or self.base).stripped}
        new = [line for line in self.ours.stripped if line not in known]
        return all(
            now[line] >= before[line] or any(word_likeness([line], [other]) >= _REWORDED for other in new)
            for line in lines
        )

    def _home(self, hunk: Hunk) -> Chain:
        """The function, table or call within the scope. The same lines outside it are another change."""
        topic = hunk.topic_region
        if topic is None or hunk.inserts_statements:
            return ()
        line = hunk.edit.new_start
        parts = [part for part in topic.parts_around(line) if topic.span(part).start < line]
        named = [part for part in parts if part.kind in ("definition", "entry", "item", "brackets")]
        return topic.chain_of(named[-1]) if named else ()

    def _count(self, region: Region, run: list[str], hunk: Hunk) -> int:
        copies = region.stripped.copies(run)
        home = self._home(hunk) if copies else ()
        if not home:
            return len(copies)
        return sum(region.chain(region.filled[at])[: len(home)] == home for at in copies)

    def _has_much_of(self, hunk: Hunk) -> bool:
        added = {line.strip() for line in hunk.added if line.strip()}
        added = {line for line in added if not self.base.stripped.places(line)}
        shared = [line for line in added if self._count(self.ours, [line], hunk)]
        size = sum(map(len, shared))
        if size < _MIN_TELLING_TEXT or size < _MUCH * sum(map(len, added)):
            return False
        # Imports, definitions and entries have boilerplate in common without being the same change.
        return not hunk.only_declares and not entries.added_entries(hunk)

    def _in_place(self, span: range, removed: list[str]) -> bool:
        kept = self._kept
        if not all(line in kept for line in span):
            return False

        def is_followed_directly(line: int) -> bool:
            return line in kept and kept.get(line + 1) == kept[line] + 1

        above = span.start - 1
        if removed and not span:
            # A deletion: its neighbours must now touch.
            return is_followed_directly(above)
        touches_a_neighbour = is_followed_directly(above) or is_followed_directly(span.stop - 1)
        return touches_a_neighbour or (above in kept and span.stop in kept)

    def _repeats(self, hunk: Hunk) -> bool:
        added = [line.strip() for line in hunk.added if line.strip()]
        if not words_in("\n".join(added)) or not self.ours.stripped.copies(added):
            return False
        return self._count(self.ours, added, hunk) > self._count(self.base, added, hunk)

    def _declares(self, hunk: Hunk) -> bool:
        """Imports and definitions count wherever in their block upstream put them."""
        ours = self.ours.outline
        topic = hunk.topic
        prefix = self.ours.scope.qualname
        if hunk.only_imports:
            depth = hunk.new_statements[0].indent - self.base.scope.indent
            have = {
                ours.wording(s) for s in self.ours.statements if s.indent - self.ours.scope.indent == depth
            }
            same = {s for s in hunk.new_statements if topic.wording(s) in have}
            return depth <= 1 and len(same) == len(hunk.new_statements)
        same_text = []
        for statement in hunk.outermost:
            if name := topic.defined_name(statement):
                mine = topic.scope_at(statement.start)
                theirs = ours.named(f"{prefix}.{name}".lstrip("."))
                text = self.base.shaped(topic.lines[mine.start : mine.end])
                same_text.append(any(self.ours.shaped(ours.lines[s.start : s.end]) == text for s in theirs))
                if len(theirs) > len(hunk.base.named(mine.qualname)) and not same_text[-1]:
                    raise Unsure(f"now defines its own `{name}`")
        if any(same_text) and not all(same_text):
            raise Unsure("now has some of the definitions that the topic adds")
        return all(same_text)
