"""The two diffs of a review entry: upstream's, and the topic's beside it."""

from vllm_fork.code.edits import Edit
from vllm_fork.merge.hunks import Hunk
from vllm_fork.port.diffs import diff_lines, diff_of_hunk
from vllm_fork.port.review.ranking import ReviewEntry

_LONG_HUNK_LINES = 16
_LINES_AROUND_A_CALL = 3
_LINES_AROUND_AN_EDIT = 5  # Its context and heading.


def upstream_diff(entry: ReviewEntry, max_lines: int | None = None) -> tuple[list[str], int]:
    """The most relevant edits that fit, in the file's order, and how many edits are left out."""
    old = entry.difference.old
    new = entry.difference.new
    chosen: list[Edit] = []
    size = 0
    for edit in entry.edits:
        size += (edit.end - edit.start) + (edit.new_end - edit.new_start) + _LINES_AROUND_AN_EDIT
        if chosen and max_lines is not None and size > max_lines:
            break
        chosen.append(edit)
    lines = diff_lines(
        old.text if old else [], new.text if new else [], chosen, entry.difference.latest.numbers
    )
    return lines, len(entry.edits) - len(chosen)


def _around(hunk: Hunk, line: int) -> list[str]:
    first = max(line - _LINES_AROUND_A_CALL, hunk.edit.new_start)
    last = min(line + _LINES_AROUND_A_CALL + 1, hunk.edit.new_end)
    return [f"@@ line {first + 1}", *(f"+{text.rstrip()}" for text in hunk.topic.lines[first:last])]


def topic_diffs(entry: ReviewEntry) -> dict[str, list[str]]:
    """By file. Of a long hunk, such as a new file, only the lines around its first call."""
    first_lines: dict[Hunk, int] = {}
    for touch in entry.touches:
        first_lines.setdefault(touch.hunk, touch.line)
    diffs: dict[str, list[str]] = {}
    for hunk, line in first_lines.items():
        is_cut = len(hunk.added) > _LONG_HUNK_LINES and entry.touches[0].relation not in (
            "patches",
            "bypasses",
        )
        diffs.setdefault(hunk.path, []).extend(_around(hunk, line) if is_cut else diff_of_hunk(hunk))
    return diffs


def diffs_by_file(hunks: list[Hunk]) -> dict[str, list[str]]:
    by_file: dict[str, list[Hunk]] = {}
    for hunk in hunks:
        by_file.setdefault(hunk.path, []).append(hunk)
    return {
        path: diff_lines(some[0].base.lines, some[0].topic.lines, [hunk.edit for hunk in some])
        for path, some in by_file.items()
    }
