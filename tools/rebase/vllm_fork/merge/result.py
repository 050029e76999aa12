"""What a merge reports: how each hunk was placed, and what it could not place."""

from dataclasses import dataclass, field
from typing import Literal

from vllm_fork.code.changes import Location
from vllm_fork.git.objects import Entry, Tree

How = Literal[
    "same",
    "beside-edit",
    "beside-addition",
    "re-indented",
    "moved",
    "renamed",
    "absorbed",
    "import",  # Added for a hunk that needs it in its new file.
    "helper",  # Went with the function that uses it.
]


@dataclass(frozen=True)
class Placement:
    source: Location
    target: Location
    how: How
    line: int = 1  # In the target before the topic, counted from 1.
    is_function: bool = False
    # What upstream did to the blocks around the hunk's lines. It finishes "Upstream ...".
    block_change: str = ""


@dataclass(frozen=True)
class Conflict:
    source: Location
    symbol: str
    reason: str  # Finishes a sentence that begins with "Upstream".
    marked_path: str
    lines: range = range(0)  # In the file before the topic.
    # Lines that the hunk rests on. If a stopped topic wrote them, this conflict is a knock-on.
    rests_on: frozenset[str] = frozenset()
    # Where upstream now uses what the topic takes away, as path:line. Such a conflict has no markers.
    new_use: str = ""


@dataclass
class Merge:
    tree: Tree  # With conflict markers, if there are conflicts.
    placements: list[Placement] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    # For git's index: the base, upstream's and the topic's version of each file in conflict.
    stages: dict[str, tuple[Entry | None, Entry | None, Entry | None]] = field(default_factory=dict)
