"""Finding a hunk's lines in a file. All of them must be there: only white space may differ."""

import functools
import io
import re
from collections import Counter
from itertools import pairwise

from vllm_fork.code.lexer import DEFINITION
from vllm_fork.code.outline import Outline, is_python
from vllm_fork.git.diff import DiffHunk
from vllm_fork.git.objects import to_text

_MIN_TELLING_TEXT = 8


class SearchableFile:
    """White space at the end of a line never counts. With `ignore_whitespace`, nor does any amount of it."""

    def __init__(self, path: str, data: bytes, ignore_whitespace: bool = False) -> None:
        self.data = data
        self._python = is_python(path)
        self._ignore_whitespace = ignore_whitespace
        self.lines = io.BytesIO(data).readlines()
        self._keys = self._keys_of(self.lines)
        self._places: dict[bytes, list[int]] = {}
        for at, key in enumerate(self._keys):
            self._places.setdefault(key, []).append(at)

    def _keys_of(self, lines: list[bytes]) -> list[bytes]:
        if self._ignore_whitespace:
            return [b" ".join(line.split()) for line in lines]
        return [line.rstrip() for line in lines]

    @functools.cached_property
    def outline(self) -> Outline:
        return Outline(to_text(self.data), self._python)

    def find(self, lines: list[bytes]) -> list[int]:
        keys = self._keys_of(lines)
        if not keys:
            return []
        # Starting from the rarest line leaves the fewest places to compare.
        rarest = min(range(len(keys)), key=lambda at: len(self._places.get(keys[at], [])))
        starts = (at - rarest for at in self._places.get(keys[rarest], []) if at >= rarest)
        return [start for start in starts if self._keys[start : start + len(keys)] == keys]

    def matches(self, hunk: DiffHunk) -> list[int]:
        """Not where the hunk has been applied already: its old lines may be part of its new ones."""
        places = self.find(hunk.old)
        growth = len(hunk.new) - len(hunk.old)
        if growth <= 0:
            return places
        applied = self.find(hunk.new)
        return [at for at in places if not any(start <= at <= start + growth for start in applied)]

    def has_at_its_line(self, hunk: DiffHunk) -> bool:
        old = self._keys_of(hunk.old)
        return hunk.start <= len(self.lines) and self._keys[hunk.start : hunk.start + len(old)] == old

    def symbol(self, hunk: DiffHunk, start: int) -> str:
        """The function or class in which the hunk's first change would land."""
        lead = next((at for at, (sign, _) in enumerate(hunk.rows) if sign != b" "), 0)
        line = start + lead
        if lead and hunk.rows[lead][0] == b"+":
            line -= 1  # Added lines belong with the line above them.
        return self.outline.scope_at(line).qualname

    def names_its_place(self, hunk: DiffHunk, start: int) -> bool:
        """Whether the hunk shows or names every scope around this place, so it cannot be meant for a twin."""
        shown = {hunk.heading, *(line.decode(errors="replace").strip() for line in hunk.old)}
        named = {match[2] for line in shown if (match := DEFINITION.match(line))}
        symbol = self.symbol(hunk, start)
        return self._python and named >= set(filter(None, symbol.split(".")))

    def belies_heading(self, hunk: DiffHunk, start: int) -> bool:
        """A heading names the last definition above the hunk, or the last one that is not indented."""
        named = DEFINITION.fullmatch(re.split(r"[(:\[]", hunk.heading)[0])
        if not self._python or named is None:
            return False
        above = [scope for scope in self.outline.scopes if scope.header.start < start]
        outer = [scope for scope in above if not scope.indent]
        # Git cuts a long heading short, so the name may be only the start of one.
        return not any(scope.name.startswith(named[2]) for scope in above[-1:] + outer[-1:])

    def has_look_alike(self, hunk: DiffHunk, start: int, share: float = 0.5) -> bool:
        """Whether another place has many of the hunk's lines, as its true place would after an edit."""
        telling = {key for key in self._keys_of(hunk.old) if len(key.strip()) >= _MIN_TELLING_TEXT}
        size = len(hunk.old)
        near = Counter[int]()
        # Lines are counted in overlapping windows of twice the hunk's size, so none is missed at an edge.
        for key in telling:
            places = (at for at in self._places.get(key, []) if not start <= at < start + size)
            near.update({at // size + step for at in places for step in (0, 1)})
        return not telling or max(near.values(), default=0) >= share * len(telling)

    def patched(self, hunks: list[DiffHunk], starts: list[int]) -> bytes | None:
        """None if the hunks overlap or change their order."""
        spans = [(start, start + len(hunk.old)) for hunk, start in zip(hunks, starts, strict=True)]
        if any(end > start for (_, end), (start, _) in pairwise(spans)):
            return None
        lines = list[bytes]()
        at = 0
        ending = b"\r\n" if self.data.count(b"\r\n") * 2 > len(self.lines) else b"\n"
        for hunk, (start, end) in zip(hunks, spans, strict=True):
            lines += self.lines[at:start]
            at = start
            verbatim = self.lines[start:end] == hunk.old
            for sign, text in hunk.rows:
                if sign == b"+":
                    lines.append(text if verbatim else re.sub(rb"\r?\n\Z", ending, text))
                elif sign == b" ":
                    lines.append(self.lines[at])
                if sign != b"+":
                    at += 1
        lines += self.lines[at:]
        # A last line without a line end needs one if it is no longer the last.
        for number, line in enumerate(lines[:-1]):
            if not line.endswith(b"\n"):
                lines[number] = line + ending
        return b"".join(lines)
