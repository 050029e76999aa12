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
