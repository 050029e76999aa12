"""Where one hunk belongs in upstream's new version of its scope."""

import re
from contextlib import suppress

from vllm_fork.code.outline import indent_of
from vllm_fork.merge.anchors import Match, agreement, find_again
from vllm_fork.merge.chains import check_lines
from vllm_fork.merge.entries import are_entries, by_name
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.members import by_members
from vllm_fork.merge.place import Place as Place
from vllm_fork.merge.place import Unsure as Unsure
from vllm_fork.merge.place import blank_run
from vllm_fork.merge.region import Region
from vllm_fork.merge.twins import check_twins

_NAMED_ITEM = re.compile(r"""\s*(\w+=|["'][^"']*["']:)""")


def shifted(hunk: Hunk, shift: int) -> list[str]:
    lines = hunk.added
    if not shift:
        return lines
    for at, line in enumerate(lines):
        number = hunk.edit.new_start + at
        around = hunk.topic.statement_across(number)
        is_data = hunk.topic.starts_in_string(number) and not (around and hunk.topic.is_docstring(around))
        if line.strip() and not is_data:  # Indenting the inside of a string would change its value.
            padding = "\t" if line[0] == "\t" else " "
            lines[at] = padding * (indent_of(line) + shift) + line.lstrip(" \t")
    return lines


def in_same_text(hunk: Hunk, base: Region, ours: Region) -> Place | None:
    """The easy case: the scope reads as it did, wherever it is and however far it is indented."""
    start = hunk.edit.start
    end = hunk.edit.end
    offset = ours.scope.start - base.scope.start
    shift = ours.scope.indent - base.scope.indent
    if base.lines != ours.lines:
        is_only_indented = shift and len(base.lines) == len(ours.lines) and _shape(base) == _shape(ours)
        if not is_only_indented:
            return None
    # A hunk at the edge may reach into the blank lines and comments around the scope.
    if hunk.base.lines[base.scope.end : end] != ours.outline.lines[ours.scope.end : end + offset]:
        return None
    if start + offset < 0:
        return None
    if hunk.base.lines[start : base.scope.start] != ours.outline.lines[start + offset : ours.scope.start]:
        return None
    return Place(start + offset, end + offset, shift)


def _shape(region: Region) -> list[list[str]]:
    return [region.shaped([line]) for line in region.lines]


def by_lines(hunk: Hunk, base: Region, ours: Region) -> Place:
    """Place a hunk by the lines that it removes or, if it removes none, by its neighbours."""
    if place := _in_same_import(hunk, ours):
        return place
    try:
        return _by_text(hunk, base, ours)
    except Unsure:
        with suppress(Unsure):
            return _by_code(hunk, base.without_comments, ours.without_comments)
        if place := by_name(hunk, base, ours) or by_members(hunk, base, ours):
            return place
        raise


def _in_same_import(hunk: Hunk, ours: Region) -> Place | None:
    """An edit within one import that reads as it did. This spares the parse of a whole module."""
    start = hunk.edit.start
    end = hunk.edit.end
    touched = hunk.base.statements_touching(start, end)
    if len(touched) != 1 or not all(map(hunk.topic.is_import, hunk.touched_statements)):
        return None
    old = touched[0]
    if old.indent or not hunk.base.is_import(old) or start < old.start or end > old.end:
        return None
    found = [ours.statements[at] for at in ours.statement_keys.places(hunk.base.wording(old))]
    if len(found) != 1:
        return None
    new = found[0]
    if ours.outline.lines[new.start : new.end] != hunk.base.lines[old.start : old.end]:
        return None
    offset = new.start - old.start
    return Place(start + offset, end + offset, 0)


def _by_text(hunk: Hunk, base: Region, ours: Region) -> Place:
    first = base.filled_before(hunk.edit.start)
    last = base.filled_before(hunk.edit.end)
    if first == last:
        return _between_neighbours(hunk, base, ours, first)
    return _by_removed_lines(hunk, base, ours, first, last)


def _by_code(hunk: Hunk, base: Region, ours: Region) -> Place:
    """The same, blind to comments around the hunk. Those that it removes must be as they were."""
    removed = [line.strip() for line in hunk.removed if line.strip()]
    place = _by_text(hunk, base, ours)
    if lines := _with_upstreams_comments(hunk, base, ours, place):
        return place._replace(beside_edit=True, lines=lines)
    if removed:
        # The match covers only code. It must grow to the comments that the hunk removes with it.
        above = sum(bool(line.strip()) for line in _leading_comments(hunk, base))
        code = [line for line in range(place.start, place.end) if ours.code(line)]
        if not code:
            raise Unsure("changed the comment that the topic changes")
        filled = [
            line for line in range(ours.scope.start, ours.scope.end) if ours.outline.lines[line].strip()
        ]
        first = filled.index(code[0]) - above
        found = filled[max(first, 0) : first + len(removed)]
        if [ours.outline.lines[line].strip() for line in found] != removed:
            raise Unsure("changed the comment that the topic changes")
        place = place._replace(start=min(place.start, found[0]), end=max(place.end, found[-1] + 1))
    return place._replace(beside_edit=True)


def _with_upstreams_comments(hunk: Hunk, base: Region, ours: Region, place: Place) -> list[str]:
    """Where the topic edits code line for line, and upstream only the comments at the ends of those lines."""
    topic = hunk.topic_region
    size = len(hunk.removed)
    if topic is None or place.shift or not size == len(hunk.added) == place.end - place.start:
        return []
    lines = []
    for offset in range(size):
        old = hunk.edit.start + offset
        mine = hunk.edit.new_start + offset
        new = place.start + offset
        if not topic.code(mine) or base.code(old) != ours.code(new):
            return []
        comment = base.comment(old)
        if comment is None or comment != topic.comment(mine) or ours.comment(new) is None:
            return []
        lines.append(f"{topic.code(mine)}{ours.comment(new)}")
    return lines


def _leading_comments(hunk: Hunk, base: Region) -> list[str]:
    lines = range(hunk.edit.start, hunk.edit.end)
    first_code = next((line for line in lines if base.code(line)), hunk.edit.end)
    return hunk.base.lines[hunk.edit.start : first_code]


def _find_run(base: Region, first: int, last: int, ours: Region) -> tuple[Match, str] | None:
    """The lines in upstream's version, and what it did to the blocks around them."""
    match = find_again(base.chained_keys, first, last, ours.chained_keys)
    if match is None:
        # In another chain. The checks below say which, or allow it.
        match = find_again(base.line_keys, first, last, ours.line_keys)
    if match is None:
        return None
    changes = []
    for at in {first, last - 1}:
        old_line = base.filled[at]
        new_line = ours.filled[match.at + at - first]
        changes.append(check_lines(base, old_line, ours, new_line))
        if not changes[-1] and base.chain(old_line) != ours.chain(new_line):
            raise Unsure("has the lines around the topic's change under another `#if` now")
    change = max(changes)  # Empty only if neither end of the run changed its blocks.
    check_twins(base, range(first, last), ours, range(match.at, match.at + last - first), bool(change))
    return match, change


def _by_removed_lines(hunk: Hunk, base: Region, ours: Region, first: int, last: int) -> Place:
    found = _find_run(base, first, last, ours)
    if found is None:
        raise Unsure("changed or copied the lines that the topic changes")
    match, block_change = found
    size = last - first
    match = Match(
        match.at,
        agreement(base.line_keys, first - 1, ours.line_keys, match.at - 1, -1),
        agreement(base.line_keys, last, ours.line_keys, match.at + size, 1),
    )
    start = ours.filled[match.at]
    end = ours.filled[match.at + size - 1] + 1
    beside_edit = not (match.before and match.after)
    whole = hunk.base.python and hunk.base.is_suite(hunk.edit.start, hunk.edit.end)
    if whole and not ours.outline.is_suite(start, end):
        raise Unsure("extended the statement that the topic changes")
    if beside_edit:
        is_independent = _stands_alone(hunk, base, ours, match) or _swaps_entries(
            hunk, base, ours, start, end
        )
        if not is_independent:
            raise Unsure("changed the lines around the topic's change")
    # Where the hunk opens or closes a block, its neighbours must have kept their depth too.
    margin = 0 if beside_edit or whole else 1
    shift = _common_shift(base, ours, range(first - margin, last + margin), match.at - first)
    # Matching skips blank lines. Those that the hunk removes at its ends are removed here too.
    blank_above = blank_run(hunk.base.lines, hunk.edit.start, 1, len(hunk.removed))
    blank_below = blank_run(hunk.base.lines, hunk.edit.end - 1, -1, len(hunk.removed))
    start -= blank_run(ours.outline.lines, start - 1, -1, blank_above)
    end += blank_run(ours.outline.lines, end, 1, blank_below)
    return Place(start, end, shift, beside_edit, block_change=block_change)


def _swaps_entries(hunk: Hunk, base: Region, ours: Region, start: int, end: int) -> bool:
    """Whether it replaces or removes whole keys, pins or members, which mean the same beside any others."""
    topic = hunk.topic_region
    if topic is None or not are_entries(base.siblings_in(hunk.edit.start, hunk.edit.end)):
        return False
    added = range(hunk.edit.new_start, hunk.edit.new_end)
    if any(map(topic.code, added)) and not are_entries(topic.siblings_in(added.start, added.stop)):
        return False
    return are_entries(ours.siblings_in(start, end))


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
    old = hunk.base.statement_before(start + 1)
    found = ours.outline.statement_before(line + 1)
    if not match.support and base.chain(start) != ours.chain(line):
        return False
    if hunk.base.is_suite(start, end) and hunk.topic.is_suite(new_start, new_end):
        return True
    new = hunk.topic.statement_before(new_start + 1)
    if not (old and new and found):
        return False
    stays_inside = end <= old.end and new_end <= new.end and old.indent == new.indent
    return stays_inside and hunk.base.lines[old.start].strip() == ours.outline.lines[found.start].strip()


def _between_neighbours(hunk: Hunk, base: Region, ours: Region, gap: int) -> Place:
    """For a hunk that removes no code. `gap` counts the lines before it that are not blank."""
    first = max(gap - 1, 0)
    last = min(gap + 1, len(base.filled))
    found = _find_run(base, first, last, ours) if first < last else None
    if found is None:
        return _after_item(hunk, base, ours, gap)
    match, block_change = found
    offset = match.at - first
    left_the_top = gap == 0 and not match.before
    left_the_end = gap == len(base.filled) and not match.after
    if left_the_top or left_the_end:
        return _after_item(hunk, base, ours, gap)
    shift = _common_shift(base, ours, range(first, last), offset)
    # The hunk goes between `floor`, just below the line before it, and `ceiling`, the line after it.
    old_floor = base.scope.start
    floor = ours.scope.start
    ceiling = ours.scope.end
    if gap > 0:
        old_floor = base.filled[gap - 1] + 1
        floor = ours.filled[gap + offset - 1] + 1
    if gap < len(base.filled):
        ceiling = ours.filled[gap + offset]
    above = hunk.base.lines[old_floor : hunk.edit.start]
    if any(map(str.strip, above)) and base.code(hunk.edit.end):
        start = ceiling  # It was written below a comment, and right above the next line.
    else:
        start = floor + same_lines(above, ours.outline.lines, floor)
    end = start + blank_run(ours.outline.lines, start, 1, len(hunk.removed))
    return Place(start, end, shift, block_change=block_change)


def same_lines(expected: list[str], lines: list[str], start: int) -> int:
    """How many of the expected lines are there, from `start` on."""
    count = 0
    for wanted, line in zip(expected, lines[start : start + len(expected)], strict=False):
        if wanted.strip() != line.strip():
            break
        count += 1
    return count


def _first_word(region: Region, at: int) -> list[str]:
    return re.findall(r"^\w+", "".join(region.line_keys[at : at + 1]))


def _after_item(hunk: Hunk, base: Region, ours: Region, gap: int) -> Place:
    """A keyword argument, dictionary item or imported name needs only the item before it."""
    doubt = Unsure("changed the lines between which the topic adds its own")
    call = hunk.base.statement_across(hunk.edit.start)
    if not call or not hunk.added or hunk.removed or not base.line_keys[gap - 1].endswith((",", "(", "{")):
        raise doubt
    is_import = hunk.base.is_import(call)
    is_named = is_import or _NAMED_ITEM.match(hunk.added[0])
    if not is_named or not hunk.added[-1].rstrip().endswith(","):
        raise doubt
    found = _find_run(base, gap - 1, gap, ours)
    if found is None:
        raise doubt
    match, block_change = found
    line = ours.filled[match.at] + 1
    statement = ours.outline.statement_across(line)
    if not statement or hunk.base.lines[call.start].strip() != ours.outline.lines[statement.start].strip():
        raise doubt
    # Before a parameter of upstream's, the topic's would take the arguments that are meant for that one.
    if hunk.base.defined_name(call) and _first_word(base, gap) != _first_word(ours, match.at + 1):
        raise doubt
    return Place(line, line, statement.indent - call.indent, beside_edit=True, block_change=block_change)
