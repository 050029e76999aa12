"""Where a hunk goes, or why that is not known."""

from typing import NamedTuple


class Place(NamedTuple):
    """The hunk replaces lines `start:end`, indented by `shift` more than it was."""

    start: int
    end: int
    shift: int
    beside_edit: bool = False
    beside_addition: bool = False
    block_change: str = ""  # What upstream did to the blocks around it, if that deserves a warning.
    lines: list[str] | None = None  # What to write, if not the hunk's own lines.


class Unsure(Exception):
    """Its text says why, and finishes a sentence that begins with "Upstream"."""


def blank_run(lines: list[str], line: int, step: int, most: int) -> int:
    """How many blank lines there are from `line` on, going up (-1) or down (1)."""
    count = 0
    while count < most and 0 <= line < len(lines) and not lines[line].strip():
        count += 1
        line += step
    return count
