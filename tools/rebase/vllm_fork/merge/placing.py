"""Where one hunk belongs in upstream's new version of its scope."""

import re
from typing import NamedTuple

from vllm_fork.code.outline import Outline, indent_of
from vllm_fork.merge.anchors import Match, find_again
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.region import Region

_NAMED_ITEM = re.compile(r"""\s*(\w+=|["'][^"']*["']:)""")


class Place(NamedTuple):
    """The hunk replaces lines `start:end`, indented by `shift` more than it was."""

    start: int
    end: int
    shift: int
    beside_edit: bool = False
    beside_addition: bool = False


class Unsure(Exception):
    """Its text says why, and finishes a sentence that begins with "Upstream"."""


def shifted(hunk: Hunk, shift: int) -> list[str]:
    lines = hunk.added
    for at, line in enumerate(lines if shift else []):
        number = hunk.edit.new_start + at
        around = hunk.topic.statement_across(number)
        is_data = hunk.topic.starts_in_string(number) and not (around and hunk.topic.is_docstring(around))
        if line.strip() and not is_data:
            padding = "\t" if line[0] == "\t" else " "
            lines[at] = padding * (indent_of(line) + shift) + line.lstrip(" \t")
    return lines


def in_same_text(hunk: Hunk, base: Region, ours: Region) -> Place | None:
    """The easy case: the scope reads as it did, wherever it is and however far it is indented."""
    start, end = hunk.edit.start, hunk.edit.end
    offset, shift = ours.scope.start - base.scope.start, ours.scope.indent - base.scope.indent
    if base.lines != ours.lines and (
        not shift or len(base.lines) != len(ours.lines) or _shape(base) != _shape(ours)
    ):
        return None
    # A hunk at the edge may reach into the blank lines and comments around the scope.
    if hunk.base.lines[base.scope.end : end] != ours.outline.lines[ours.scope.end : end + offset]:
        return None
    if start + offset < 0 or (
        hunk.base.lines[start : base.scope.start] != ours.outline.lines[start + offset : ours.scope.start]
    ):
        return None
    return Place(start + offset, end + offset, shift)


def _shape(region: Region) -> list[list[str]]:
    return [region.shaped([line]) for line in region.lines]


def by_lines(hunk: Hunk, base: Region, ours: Region) -> Place:
    """Place a hunk by the lines that it removes or, if it removes none, by both of its neighbours."""
    first, last = base.filled_before(hunk.edit.start), base.filled_before(hunk.edit.end)
    if first == last:
        return _between_neighbours(hunk, base, ours, first)
    match = find_again(base.line_keys, first, last, ours.line_keys)
    if match is None:
        raise Unsure("changed or copied the lines that the topic changes")
    start, end = ours.filled[match.at], ours.filled[match.at + last - first - 1] + 1
    beside_edit = not (match.before and match.after)
    whole = hunk.base.python and hunk.base.is_suite(hunk.edit.start, hunk.edit.end)
    if whole and not ours.outline.is_suite(start, end):
        raise Unsure("extended the statement that the topic changes")
    if beside_edit and not _stands_alone(hunk, base, ours, match):
        raise Unsure("changed the lines around the topic's change")
    # Where the hunk opens or closes a block, its neighbours must have kept their depth too.
    margin = 0 if beside_edit or whole else 1
    shift = _common_shift(base, ours, range(first - margin, last + margin), match.at - first)
    start -= _blank_run(ours.outline, start - 1, -1, base.filled[first] - hunk.edit.start)
    end += _blank_run(ours.outline, end, 1, hunk.edit.end - base.filled[last - 1] - 1)
    return Place(start, end, shift, beside_edit)


def _blank_run(outline: Outline, line: int, step: int, most: int) -> int:
    count = 0
    while count < most and 0 <= line < len(outline.lines) and not outline.lines[line].strip():
        count, line = count + 1, line + step
    return count


def _common_shift(base: Region, ours: Region, span: range, offset: int) -> int:
    shifts = {
        indent_of(ours.outline.lines[ours.filled[at + offset]])
        - indent_of(base.outline.lines[base.filled[at]])
        for at in span
        if 0 <= at < len(base.filled) and not base.outline.starts_in_string(base.filled[at])
    }
    if len(shifts) > 1:
        raise Unsure("changed the blocks around the topic's change")
    return shifts.pop() if shifts else 0


def _stands_alone(hunk: Hunk, base: Region, ours: Region, match: Match) -> bool:
    """Whether the change means the same beside other neighbours: it swaps statements, or stays inside one."""
    if not hunk.base.python:
        return False
    start, end, new_start, new_end = hunk.edit
    line = ours.filled[match.at]
    old, found = hunk.base.statement_before(start + 1), ours.outline.statement_before(line + 1)
    if not match.support and not (old in base.statements and found in ours.statements):
        return False
    if not match.support and old and found:
        within = base.enclosing(base.statements.index(old)), ours.enclosing(ours.statements.index(found))
        if within[0][:1] != within[1][:1]:
            return False
    if hunk.base.is_suite(start, end) and hunk.topic.is_suite(new_start, new_end):
        return True
    new = hunk.topic.statement_before(new_start + 1)
    return bool(
        old
        and new
        and found
        and end <= old.end
        and new_end <= new.end
        and old.indent == new.indent
        and hunk.base.lines[old.start].strip() == ours.outline.lines[found.start].strip()
    )


def _between_neighbours(hunk: Hunk, base: Region, ours: Region, gap: int) -> Place:
    first, last = max(gap - 1, 0), min(gap + 1, len(base.filled))
    match = find_again(base.line_keys, first, last, ours.line_keys) if first < last else None
    at_edges = match and (gap > 0 or match.before) and (gap < len(base.filled) or match.after)
    if match is None or not at_edges:
        return _after_item(hunk, base, ours, gap)
    offset = match.at - first
    shift = _common_shift(base, ours, range(first, last), offset)
    old_floor = base.filled[gap - 1] + 1 if gap else base.scope.start
    floor = ours.filled[gap + offset - 1] + 1 if gap else ours.scope.start
    start = floor + _blank_run(ours.outline, floor, 1, hunk.edit.start - old_floor)
    return Place(start, start + _blank_run(ours.outline, start, 1, len(hunk.removed)), shift)


def _after_item(hunk: Hunk, base: Region, ours: Region, gap: int) -> Place:
    """A keyword argument, dictionary item or imported name needs only the item before it."""
    call = hunk.base.statement_across(hunk.edit.start)
    if call and hunk.added and not hunk.removed and base.line_keys[gap - 1].endswith((",", "(", "{")):
        is_import = hunk.base.is_import(call)
        match = find_again(base.line_keys, gap - 1, gap, ours.line_keys)
        line = ours.filled[match.at] + 1 if match else 0
        found = ours.outline.statement_across(line)
        if (
            match
            and found
            and (is_import or _NAMED_ITEM.match(hunk.added[0]))
            and hunk.added[-1].rstrip().endswith(",")
            and hunk.base.lines[call.start].strip() == ours.outline.lines[found.start].strip()
            and (is_import or base.line_keys[gap] not in map(str.strip, ours.outline.lines[line : found.end]))
        ):
            return Place(line, line, found.indent - call.indent, beside_edit=True)
    raise Unsure("changed the lines between which the topic adds its own")
