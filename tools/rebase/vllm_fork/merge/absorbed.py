"""Whether upstream already has a hunk."""

import keyword
import re
from collections import Counter

from vllm_fork.code.edits import kept_lines
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.placing import Unsure
from vllm_fork.merge.region import Region

_DICTIONARY_KEY = re.compile(r"""\s*("[^"]*"|'[^']*'):""")
_FIELD = re.compile(r"\s*(\w+)(?=:| =)")
# Less text than this is shared by chance.
_MIN_TELLING_TEXT = 12
_MUCH = 0.3


def words_in(code: str) -> set[str]:
    return set(re.findall(r"[^\W\d]\w*", code)) - {*keyword.kwlist, "self", "cls"}


class Comparison:
    """A scope as the topic leaves it, beside upstream's new version of it."""

    def __init__(self, hunks: list[Hunk], base: Region, ours: Region) -> None:
        self.base, self.ours = base, ours
        self.wanted: list[str] = []
        self.spans: dict[Hunk, range] = {}
        at = base.scope.start
        for hunk in hunks:
            self.wanted += base.shaped(base.outline.lines[at : min(hunk.edit.start, base.scope.end)])
            start = len(self.wanted)
            self.wanted += base.shaped(hunk.added)
            self.spans[hunk], at = range(start, len(self.wanted)), hunk.edit.end
        self.wanted += base.shaped(base.outline.lines[at : base.scope.end])
        self.present = ours.shaped(ours.lines)
        self._kept: dict[int, int] = {}

    def has(self, hunk: Hunk) -> bool:
        """Unsure where upstream has the hunk's lines, but not as the topic has them."""
        if hunk.only_declares and self._declares(hunk):
            return True
        span, removed = self.spans[hunk], self.base.shaped(hunk.removed)
        added = self.wanted[span.start : span.stop]
        if not added and not removed:
            return False
        wanted, present = Counter(self.wanted), Counter(self.present)
        new_lines = set(added) - set(removed)
        if all(present[line] >= wanted[line] for line in new_lines) and self._in_place(span, removed):
            if removed and not added and self._lives_on(hunk, list(present - wanted)):
                raise Unsure("moved or reworded the lines that the topic removes")
            return all(present[line] <= wanted[line] for line in set(removed) - set(added))
        if name := self._named_by_both(hunk):
            raise Unsure(f"now sets {name} too")
        if self._repeats(hunk):
            raise Unsure("has the topic's added lines in another place, so merging would repeat them")
        if self._has_much_of(hunk):
            raise Unsure("has part of the topic's change, in another form")
        return False

    def _lives_on(self, hunk: Hunk, upstreams_own: list[str]) -> bool:
        """Lines can be gone from their place and still run: further down, or in a helper."""
        if not upstreams_own:
            return False
        calls = words_in(" ".join(re.findall(r"(\w+)\(", "".join(hunk.removed))))
        if calls & set(re.findall(r"(\w+)\(", "\n".join(upstreams_own))):
            return True
        before, now = (Counter(map(str.strip, side.outline.lines)) for side in (self.base, self.ours))
        lines = [line.strip() for line in hunk.removed if words_in(line)]
        return bool(lines) and all(now[line] >= before[line] for line in lines)

    def _named_by_both(self, hunk: Hunk) -> str | None:
        """A dictionary key, field or constant that both sides added: the later one would win unseen."""
        in_brackets = hunk.base.statement_across(hunk.edit.start)
        if not hunk.base.python or not (in_brackets or self.base.scope.kind != "def"):
            return None
        pattern = _DICTIONARY_KEY if in_brackets else _FIELD
        lines = hunk.added if in_brackets else [hunk.topic.lines[each.start] for each in hunk.outermost]
        before, now, removed, added = (
            Counter(match[0] for match in map(pattern.match, side) if match and words_in(match[1]))
            for side in (self.base.lines, self.ours.lines, hunk.removed, lines)
        )
        return next((name.strip(" :") for name in added - removed if now[name] > before[name]), None)

    def _has_much_of(self, hunk: Hunk) -> bool:
        added = {line.strip() for line in hunk.added} - {line.strip() for line in self.base.lines}
        # Imports and definitions have boilerplate in common without being the same change.
        shared = set() if hunk.only_declares else added & {line.strip() for line in self.ours.lines}
        size = sum(map(len, shared))
        return size >= _MIN_TELLING_TEXT and size >= _MUCH * sum(map(len, added))

    def _in_place(self, span: range, removed: list[str]) -> bool:
        self._kept = self._kept or kept_lines(self.wanted, self.present)
        kept = {-1: -1, len(self.wanted): len(self.present)} | self._kept
        if not all(line in kept for line in span):
            return False
        joins = [
            line in kept and kept.get(line + 1) == kept[line] + 1 for line in (span.start - 1, span.stop - 1)
        ]
        if span or not removed:
            return any(joins) or (span.start - 1 in kept and span.stop in kept)
        return all(joins)

    def _repeats(self, hunk: Hunk) -> bool:
        added = [line.strip() for line in hunk.added if line.strip()]
        if not words_in("\n".join(added)):
            return False
        run = "\0".join(["", *added, ""])
        before, now = (
            "\0".join(["", *map(str.strip, side.line_keys), ""]) for side in (self.base, self.ours)
        )
        return now.count(run) > before.count(run)

    def _declares(self, hunk: Hunk) -> bool:
        """Imports and definitions count wherever in their block upstream put them."""
        ours, topic, prefix = self.ours.outline, hunk.topic, self.ours.scope.qualname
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
