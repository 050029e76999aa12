"""Where added statements belong: behind the statement that they were written behind."""

import re

from vllm_fork.merge.absorbed import words_in
from vllm_fork.merge.anchors import find_again
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.placing import Place, Unsure, by_lines
from vllm_fork.merge.region import DOCSTRING, Region

_EXITS = frozenset({"return", "raise", "continue", "break", "yield"})


def by_anchor(hunk: Hunk, base: Region, ours: Region) -> Place:
    anchor = _anchor_of(hunk, base)
    found = None if anchor is None else _find_statement(base, anchor, ours)
    if anchor is None or found is None:
        return _without_anchor(hunk, base, ours, anchor)
    old, new = base.statements[anchor], ours.statements[found]
    indent = hunk.new_statements[0].indent
    if old.indent == indent:
        old_floor, floor = hunk.base.end_of_block(old), ours.outline.end_of_block(new)
        shift = new.indent - old.indent
        if not _block_came_along(base, anchor, ours, found):
            raise Unsure("moved the statement that the topic's lines follow into another block")
    else:
        old_floor, floor, first = old.end, new.end, ours.outline.statement_from(new.end)
        if first is None or first.indent <= new.indent:
            raise Unsure("put on one line the block that the topic adds to")
        if ours.outline.is_docstring(first) and not hunk.topic.is_docstring(hunk.new_statements[0]):
            floor = first.end
        shift = first.indent - indent
    beside = _check_what_follows(hunk, base, ours, floor)
    start = floor + _same_lines(hunk.base.lines[old_floor : hunk.edit.start], ours.outline.lines, floor)
    return Place(start, start + _same_lines(hunk.removed, ours.outline.lines, start), shift, *beside)


def _same_lines(expected: list[str], lines: list[str], start: int) -> int:
    pairs = zip(expected, lines[start : start + len(expected)], strict=False)
    return next(
        (at for at, (a, b) in enumerate(pairs) if a.strip() != b.strip()),
        min(len(expected), len(lines) - start),
    )


def _anchor_of(hunk: Hunk, base: Region) -> int | None:
    """The statement before the hunk in its block, else the one that opens the block."""
    indent = hunk.new_statements[0].indent
    for at in range(len(base.statements) - 1, -1, -1):
        statement = base.statements[at]
        if statement.start < hunk.edit.start and (
            statement.indent < indent or (statement.indent == indent and not hunk.base.is_clause(statement))
        ):
            return at
    return None


def _find_statement(base: Region, at: int, ours: Region) -> int | None:
    key, within = base.statement_keys[at], base.enclosing(at)
    match = find_again(base.statement_keys, at, at + 1, ours.statement_keys)
    twins, copies = (
        [
            index
            for index, other in enumerate(side.statement_keys)
            if other == key and side.enclosing(index) == within
        ]
        for side in (base, ours)
    )
    by_blocks = copies[0] if len(twins) == 1 == len(copies) else None
    if match is None:
        same_count = base.statement_keys.count(key) == ours.statement_keys.count(key)
        return by_blocks if same_count else None
    if by_blocks is not None:
        return by_blocks if by_blocks == match.at else None
    return match.at if match.support or ours.enclosing(match.at)[:1] == within[:1] else None


def _siblings(region: Region, at: int) -> list[int]:
    """The statements of one block, clauses and docstring aside."""
    indent, inside = region.statements[at].indent, [at]
    for step in (-1, 1):
        other = at + step
        while 0 <= other < len(region.statements) and region.statements[other].indent >= indent:
            statement = region.statements[other]
            if statement.indent == indent and not region.outline.is_clause(statement):
                inside.append(other)
            other += step
    return sorted(each for each in inside if each == at or region.statement_keys[each] != DOCSTRING)


def _block_came_along(base: Region, anchor: int, ours: Region, found: int) -> bool:
    """In another block the hunk would run at other times, so its anchor alone cannot take it there."""
    was, now = base.enclosing(anchor), ours.enclosing(found)
    if was[:1] == now[:1]:
        return True
    block = _siblings(base, anchor)
    beside = {ours.statement_keys[each] for each in _siblings(ours, found) if each != found}
    later, earlier = [each for each in block if each > anchor], [each for each in block if each < anchor]
    for neighbour in (*later[:1], *earlier[-1:]):
        if (key := base.statement_keys[neighbour]) in ours.statement_keys:
            return key in beside
    # With no neighbour to go by, the block must be the same one with a reworded header.
    return len(was) == len(now) and was[1:] == now[1:] and was[0] not in ours.statement_keys


def _without_anchor(hunk: Hunk, base: Region, ours: Region, anchor: int | None) -> Place:
    """The anchor was edited or is gone. Both neighbouring lines may still show the place."""
    try:
        if anchor is None or base.statement_keys[anchor] not in ours.statement_keys or hunk.only_declares:
            return by_lines(hunk, base, ours)
    except Unsure:
        if hunk.only_declares and (place := _before_next_sibling(hunk, base, ours)):
            return place
    raise Unsure("changed, removed or copied the statement that the topic's lines follow")


def _before_next_sibling(hunk: Hunk, base: Region, ours: Region) -> Place | None:
    indent = hunk.new_statements[0].indent
    following = hunk.base.statement_from(hunk.edit.end)
    if following is None or following.indent != indent or following not in base.statements:
        return None
    found = _find_statement(base, base.statements.index(following), ours)
    if found is None:
        return None
    new = ours.statements[found]
    leading = hunk.base.lines[hunk.edit.end : following.start][::-1]
    line = new.start - _same_lines(leading, ours.outline.lines[: new.start][::-1], 0)
    return (
        Place(line, line, new.indent - indent, True)
        if ours.outline.is_suite(line, ours.outline.end_of_block(new))
        else None
    )


def _check_what_follows(hunk: Hunk, base: Region, ours: Region, line: int) -> tuple[bool, bool]:
    """Whether upstream changed what comes next, and whether by adding. Unsure if it may be the same fix."""
    later = [
        key
        for each, key in zip(base.statements, base.statement_keys, strict=True)
        if each.start >= hunk.edit.end
    ]
    now = [at for at, each in enumerate(ours.statements) if each.start >= line]
    if later[:1] == [ours.statement_keys[at] for at in now[:1]]:
        return False, False
    if hunk.only_declares:
        # Decorators often register things, in the order in which they run.
        upcoming = ours.statements[now[0]] if now else None
        registers = any(map(hunk.topic.is_decorator, hunk.outermost))
        return True, bool(registers and upcoming and ours.outline.is_decorator(upcoming))
    now_keys = [ours.statement_keys[at] for at in now]
    if later and later[0] not in now_keys:
        if later[0] != DOCSTRING and ours.statement_keys.count(later[0]) >= base.statement_keys.count(
            later[0]
        ):
            raise Unsure("reordered the statements between which the topic adds its own")
        return True, False
    inserted = now[: now_keys.index(later[0])] if later else now
    theirs = _words("\n".join(ours.outline.code_of(ours.statements[at]) for at in inserted))
    mine = _words("\n".join(map(hunk.topic.code_of, hunk.new_statements)))
    # If the topic's lines can leave the block, they could skip upstream's.
    if mine & (theirs | _EXITS):
        raise Unsure("added lines of its own at the same place")
    return True, True


def _words(code: str) -> set[str]:
    return words_in(code) | (_EXITS & set(re.findall(r"\w+", code)))
