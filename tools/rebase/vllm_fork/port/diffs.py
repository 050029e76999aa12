"""Diffs for people to read. They quote upstream's lines, so they go to the screen and never into a record."""

from collections.abc import Sequence

from vllm_fork.code.changes import outline_in
from vllm_fork.code.edits import Edit
from vllm_fork.code.outline import Outline, is_python
from vllm_fork.merge.change import Change
from vllm_fork.merge.hunks import Hunk, hunks_of

_CONTEXT_LINES = 2


def hunks_in_file(change: Change, path: str) -> list[Hunk]:
    """Empty if the file is not text."""
    empty = Outline("", is_python(path))
    before = outline_in(change.before, path) or empty
    after = outline_in(change.after, path) or empty
    if "\0" in before.text or "\0" in after.text:
        return []
    return hunks_of(path, before, after)


def hunks_in(change: Change) -> list[Hunk]:
    paths = change.before.changed_paths(change.after)
    return [hunk for path in paths for hunk in hunks_in_file(change, path)]


def _signed(sign: str, lines: Sequence[str]) -> list[str]:
    return [f"{sign}{line.rstrip()}" for line in lines]


def diff_lines(
    old: Sequence[str], new: Sequence[str], edits: Sequence[Edit], numbers: Sequence[int] = ()
) -> list[str]:
    """`numbers` gives the place in the file of each new line, if `new` is only a part of it."""
    lines: list[str] = []
    ordered = sorted(edits)
    covered = -1  # The new lines before this one are in the diff already.
    for at, edit in enumerate(ordered):
        first = max(edit.new_start - _CONTEXT_LINES, covered, 0)
        if first > covered:
            number = numbers[min(first, len(numbers) - 1)] if numbers else first
            lines.append(f"@@ line {number + 1}")
        next_edit = ordered[at + 1].new_start if at + 1 < len(ordered) else len(new)
        covered = min(edit.new_end + _CONTEXT_LINES, next_edit)
        lines += _signed(" ", new[first : edit.new_start])
        lines += _signed("-", old[edit.start : edit.end])
        lines += _signed("+", new[edit.new_start : edit.new_end])
        lines += _signed(" ", new[edit.new_end : covered])
    return lines


def diff_of_hunk(hunk: Hunk) -> list[str]:
    return diff_lines(hunk.base.lines, hunk.topic.lines, [hunk.edit])
