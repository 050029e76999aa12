"""A hunk that has found its place."""

from dataclasses import dataclass

from vllm_fork.code.changes import Location
from vllm_fork.code.outline import Outline, Scope
from vllm_fork.merge.draft import Splice
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.place import Place
from vllm_fork.merge.region import Region
from vllm_fork.merge.result import How, Placement

_NEARBY_LINES = 3


@dataclass(eq=False)
class PlacedHunk:
    hunk: Hunk
    base: Region
    ours: Region
    target: Location
    place: Place
    splice: Splice
    is_helper: bool = False  # It followed the function that uses it.

    @property
    def moved(self) -> bool:
        return self.target != self.hunk.location

    @property
    def how(self) -> How:
        if self.is_helper:
            return "helper"
        if self.moved:
            return "renamed" if self.target.is_beside(self.hunk.location) else "moved"
        if self.place.beside_addition:
            return "beside-addition"
        if self.place.shift:
            return "re-indented"
        before = _around(self.hunk.base, self.base.scope, self.hunk.edit.start, self.hunk.edit.end)
        now = _around(self.ours.outline, self.ours.scope, self.place.start, self.place.end)
        if self.place.beside_edit or before != now:
            return "beside-edit"
        return "same"

    @property
    def placement(self) -> Placement:
        return Placement(
            self.hunk.location,
            self.target,
            self.how,
            line=self.place.start + 1,
            is_function=self.base.scope.kind == "def",
            block_change=self.place.block_change,
        )


def _around(outline: Outline, scope: Scope, start: int, end: int) -> list[str]:
    return outline.lines[max(start - _NEARBY_LINES, scope.start) : min(end + _NEARBY_LINES, scope.end)]
