"""A file being merged: upstream's text, with hunks and conflict markers spliced in."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vllm_fork.code.edits import kept_lines
from vllm_fork.code.outline import Outline
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.region import Region


class Labels(NamedTuple):
    upstream: str = "upstream"
    base: str = "base"
    topic: str = "topic"


@dataclass(eq=False)
class Splice:
    start: int
    end: int
    lines: list[str]
    hunk: Hunk | None = None
    base_lines: list[str] | None = None  # Set where the splice is a conflict.
    order: tuple[Any, ...] = ()  # Among insertions at one line.


@functools.lru_cache(maxsize=8)
def _surviving_lines(base: Region, ours: Region) -> dict[int, int]:
    olds = [line.strip() for line in base.lines]
    news = [line.strip() for line in ours.lines]
    return {old + base.scope.start: new + ours.scope.start for old, new in kept_lines(olds, news).items()}


def conflict_splice(hunk: Hunk, base: Region, ours: Region) -> Splice:
    """Markers around whatever upstream has between the hunk's nearest surviving neighbours."""
    kept = _surviving_lines(base, ours)
    start = hunk.edit.start
    end = hunk.edit.end
    first = base.scope.start
    new_first = ours.scope.start
    for line in range(start - 1, base.scope.start - 1, -1):
        if line in kept:
            first = line + 1
            new_first = kept[line] + 1
            break
    last = base.scope.end
    new_last = ours.scope.end
    for line in range(end, base.scope.end):
        if line in kept:
            last = line
            new_last = kept[line]
            break
    lines = hunk.base.lines
    topic = lines[first:start] + hunk.added + lines[end:last]
    return Splice(new_first, new_last, topic, hunk, lines[min(first, start) : max(last, end)])


def _ended(lines: list[str]) -> list[str]:
    return [line if line.endswith("\n") else line + "\n" for line in lines]


@dataclass
class Draft:
    ours: Outline
    splices: list[Splice] = field(default_factory=list)

    def overlaps(self, start: int, end: int) -> bool:
        return any(start < other.end and other.start < end for other in self.splices)

    def _groups(self) -> list[list[Splice]]:
        """In order. Splices that overlap are one group, which becomes one conflict."""
        groups: list[list[Splice]] = []
        end = -1
        for splice in sorted(self.splices, key=lambda each: (each.start, each.end, each.order)):
            if splice.start < end:
                groups[-1].append(splice)
            else:
                groups.append([splice])
            end = max(end, splice.end)
        return groups

    def starts(self) -> dict[Splice, int]:
        """Where each splice begins in the text, if none is a conflict."""
        starts = {}
        growth = 0
        for group in self._groups():
            for splice in group:
                starts[splice] = splice.start + growth
                growth += len(splice.lines) - (splice.end - splice.start)
        return starts

    def text(self, labels: Labels) -> str:
        lines: list[str] = []
        at = 0
        for group in self._groups():
            start = group[0].start
            end = max(splice.end for splice in group)
            lines += self.ours.lines[at:start]
            if len(group) == 1 and group[0].base_lines is None:
                lines += group[0].lines
            else:
                base, topic = _sides(group)
                lines += [f"<<<<<<< {labels.upstream}\n", *self.ours.lines[start:end]]
                lines += [f"||||||| {labels.base}\n", *base, "=======\n", *topic, f">>>>>>> {labels.topic}\n"]
            at = end
        lines += self.ours.lines[at:]
        return "".join(_ended(lines[:-1]) + lines[-1:])


def _sides(group: list[Splice]) -> tuple[list[str], list[str]]:
    """The base's and the topic's side of one conflict, which may hold several hunks."""
    if len(group) == 1:
        return group[0].base_lines or [], group[0].lines
    hunks = sorted((splice.hunk for splice in group if splice.hunk), key=lambda hunk: hunk.edit)
    if len(hunks) < len(group) or any(hunk.base is not hunks[0].base for hunk in hunks):
        base = [line for each in group for line in each.base_lines or []]
        topic = [line for each in group for line in each.lines]
        return base, topic
    # Hunks of one file: each side is taken whole from there, with the lines between the hunks.
    first = hunks[0]
    last = hunks[-1]
    base = first.base.lines[first.edit.start : last.edit.end]
    topic = first.topic.lines[first.edit.new_start : last.edit.new_end]
    return base, topic
