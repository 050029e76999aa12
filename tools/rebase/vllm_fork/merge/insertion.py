"""Where added statements belong: behind the statement that they were written behind."""

import re

from vllm_fork.code.outline import Outline, Statement
from vllm_fork.code.structure import Part
from vllm_fork.code.usage import Usage, mentioning, overlap, owner_of, usage_of
from vllm_fork.merge.anchors import find_again
from vllm_fork.merge.chains import check_parts
from vllm_fork.merge.exits import python_exits
from vllm_fork.merge.helpers import defined_names
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.place import Place, Unsure
from vllm_fork.merge.placement import by_lines, same_lines
from vllm_fork.merge.region import DOCSTRING, Region
from vllm_fork.merge.twins import check_twins

_ASSIGNMENT = re.compile(r"(?!else\b|try\b|except\b|finally\b)((?:self\.)?\w+)(?::| = )")


def by_anchor(hunk: Hunk, base: Region, ours: Region) -> Place:
    anchor = _anchor_of(hunk, base)
    if anchor is None:
        return _without_anchor(hunk, base, ours, None)
    found = _find_anchor(hunk, base, anchor, ours)
    if found is None:
        return _without_anchor(hunk, base, ours, anchor)
    old = base.statements[anchor]
    new = ours.statements[found]
    indent = hunk.new_statements[0].indent
    # `floor` is the first line at which the hunk can go.
    if old.indent == indent:  # The hunk follows the anchor and all of its block.
        old_floor = hunk.base.end_of_block(old)
        floor = ours.outline.end_of_block(new)
        shift = new.indent - old.indent
        if not _block_came_along(base, anchor, ours, found):
            raise Unsure("moved the statement that the topic's lines follow into another block")
    else:  # The anchor opens the block, and the hunk comes first in it.
        old_floor = old.end
        floor = new.end
        first = ours.outline.statement_from(new.end)
        if first is None or first.indent <= new.indent:
            raise Unsure("put on one line the block that the topic adds to")
        if ours.outline.is_docstring(first) and not hunk.topic.is_docstring(hunk.new_statements[0]):
            floor = first.end
        shift = first.indent - indent
    block_change = _check_anchor(base, anchor, ours, found, opens_block=old.indent != indent)
    beside_edit, beside_addition = _check_what_follows(hunk, base, ours, floor)
    start = floor + same_lines(hunk.base.lines[old_floor : hunk.edit.start], ours.outline.lines, floor)
    end = start + same_lines(hunk.removed, ours.outline.lines, start)
    return Place(start, end, shift, beside_edit, beside_addition, block_change)


def _blocks_around(region: Region, at: int, opens_block: bool) -> list[Part]:
    if not opens_block and region.enclosing(at) in ([], ["header"]):
        return []  # This spares most hunks the parse.
    line = region.statements[at].start
    parts = [part for part in region.parts_around(line) if part.kind in ("definition", "block", "branch")]
    if opens_block:
        return parts
    return [part for part in parts if region.span(part).start < line]


def _filled_in(region: Region, statement: Statement) -> range:
    return range(region.filled_before(statement.start), region.filled_before(statement.end))


def _check_anchor(base: Region, anchor: int, ours: Region, found: int, opens_block: bool) -> str:
    """Raises if the statement is in another block, or is a copy. Returns what became of its blocks."""
    key = base.statement_keys[anchor]
    if key == "header" or (key.startswith("define ") and base.enclosing(anchor) == ours.enclosing(found)):
        return ""
    was = _blocks_around(base, anchor, opens_block)
    now = _blocks_around(ours, found, opens_block)
    change = check_parts(base, was, ours, now)
    run = _filled_in(base, base.statements[anchor])
    check_twins(base, run, ours, _filled_in(ours, ours.statements[found]), bool(change))
    return change


def _anchor_of(hunk: Hunk, base: Region) -> int | None:
    """The statement before the hunk in its block, else the one that opens the block."""
    indent = hunk.new_statements[0].indent
    for at in reversed(range(base.statements_before(hunk.edit.start))):
        statement = base.statements[at]
        if statement.indent < indent or (statement.indent == indent and not hunk.base.is_clause(statement)):
            return at
    return None


def _find_anchor(hunk: Hunk, base: Region, at: int, ours: Region) -> int | None:
    is_field_docstring = (
        at > 0
        and base.statement_keys[at] == DOCSTRING
        and base.statements[at - 1].indent == base.statements[at].indent
    )
    if is_field_docstring:
        field = _find_anchor(hunk, base, at - 1, ours)
        if field is not None and ours.statement_keys[field + 1 : field + 2] == [DOCSTRING]:
            return field + 1
    found = _find_statement(base, at, ours)
    if found is not None:
        return found
    return _find_assignment(hunk, base, at, ours)


def _find_assignment(hunk: Hunk, base: Region, at: int, ours: Region) -> int | None:
    """A field or attribute with a new value still shows where other fields go, if they do not read it."""
    target = _ASSIGNMENT.match(base.outline.code_of(base.statements[at]))
    if target is None or (base.scope.kind == "def" and not target[1].startswith("self.")):
        return None
    topic = hunk.topic
    if not all(_ASSIGNMENT.match(topic.code_of(s)) or topic.is_docstring(s) for s in hunk.new_statements):
        return None
    mine = _combined(topic, hunk.new_statements, hunk.edit.new_start)
    olds = mentioning(base.outline, base.scope, target[1])
    news = mentioning(ours.outline, ours.scope, target[1])
    olds = [each for each in olds if target[1] in usage_of(base.outline, each).binds]
    news = [each for each in news if target[1] in usage_of(ours.outline, each).binds]
    if len(olds) != 1 or len(news) != 1 or overlap(mine.reads, {target[1]}):
        return None
    if overlap(mine.changes, usage_of(ours.outline, news[0]).reads):
        return None
    found = ours.statements_before(news[0].start)
    return found if ours.enclosing(found) == base.enclosing(at) else None


def _only_one_in_same_blocks(base: Region, at: int, ours: Region) -> int | None:
    """Upstream's statement, if each version has exactly one like it within the same blocks."""
    key = base.statement_keys[at]
    within = base.enclosing(at)
    olds = [index for index in base.statement_keys.places(key) if base.enclosing(index) == within]
    news = [index for index in ours.statement_keys.places(key) if ours.enclosing(index) == within]
    return news[0] if len(olds) == len(news) == 1 else None


def _find_statement(base: Region, at: int, ours: Region) -> int | None:
    """It is looked for by its neighbours and by its blocks. Either way alone needs a second sign."""
    match = find_again(base.statement_keys, at, at + 1, ours.statement_keys)
    by_blocks = _only_one_in_same_blocks(base, at, ours)
    if match is not None and by_blocks is not None:
        return by_blocks if by_blocks == match.at else None
    if match is not None:
        has_same_opener = ours.enclosing(match.at)[:1] == base.enclosing(at)[:1]
        return match.at if match.support or has_same_opener else None
    if by_blocks is not None:
        key = base.statement_keys[at]
        nearby = base.statement_keys[max(at - 1, 0) : at + 2]
        has_neighbours = nearby == ours.statement_keys[max(by_blocks - 1, 0) : by_blocks + 2]
        has_no_new_copy = len(base.statement_keys.places(key)) == len(ours.statement_keys.places(key))
        return by_blocks if has_neighbours or has_no_new_copy else None
    return None


def _siblings(region: Region, at: int) -> list[int]:
    """The statements of one block, clauses and docstring aside."""
    indent = region.statements[at].indent
    inside = [at]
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
    was = base.enclosing(anchor)
    now = ours.enclosing(found)
    if was[:1] == now[:1]:
        return True
    block = _siblings(base, anchor)
    beside = {ours.statement_keys[each] for each in _siblings(ours, found) if each != found}
    later = [each for each in block if each > anchor]
    earlier = [each for each in block if each < anchor]
    for neighbour in (*later[:1], *earlier[-1:]):
        if (key := base.statement_keys[neighbour]) in ours.statement_keys:
            return key in beside
    # With no neighbour to go by, the block must be the same one with a reworded header.
    became_elif = was[1:2] == ["else:"] and now == [f"el{was[0]}", *was[2:]]
    if became_elif:
        return True
    return len(was) == len(now) and was[1:] == now[1:] and was[0] not in ours.statement_keys


def _without_anchor(hunk: Hunk, base: Region, ours: Region, anchor: int | None) -> Place:
    """The anchor was edited or is gone. Both neighbouring lines may still show the place."""
    try:
        if anchor is None or base.statement_keys[anchor] not in ours.statement_keys or hunk.only_declares:
            return by_lines(hunk, base, ours)
    except Unsure:
        if hunk.only_declares and (place := _before_next_sibling(hunk, base, ours)):
            return place
        if place := _at_end_of_module(hunk, ours):
            return place
    raise Unsure("changed, removed or copied the statement that the topic's lines follow")


def _at_end_of_module(hunk: Hunk, ours: Region) -> Place | None:
    """Definitions and constants that closed the module still can, unless it now runs as a script."""
    is_last = hunk.base.statement_from(hunk.edit.end) is None
    if hunk.scope.parent or not is_last or hunk.removed or not defined_names(hunk) or not ours.statements:
        return None
    if any(key.startswith("if__name__") for key in ours.statement_keys):
        return None
    end = ours.statements[-1].end
    return Place(end, end, 0, beside_edit=True)


def _before_next_sibling(hunk: Hunk, base: Region, ours: Region) -> Place | None:
    indent = hunk.new_statements[0].indent
    following = hunk.base.statement_from(hunk.edit.end)
    if following is None or following.indent != indent or following not in base.statements:
        return None
    found = _find_statement(base, base.statements.index(following), ours)
    if found is None:
        return None
    new = ours.statements[found]
    # The comments and blank lines above the sibling stay with it. Both lists run upwards.
    leading = hunk.base.lines[hunk.edit.end : following.start][::-1]
    line = new.start - same_lines(leading, ours.outline.lines[: new.start][::-1], 0)
    if not ours.outline.is_suite(line, ours.outline.end_of_block(new)):
        return None
    block_change = _check_anchor(base, base.statements.index(following), ours, found, opens_block=False)
    return Place(line, line, new.indent - indent, beside_edit=True, block_change=block_change)


def _check_what_follows(hunk: Hunk, base: Region, ours: Region, line: int) -> tuple[bool, bool]:
    """Whether upstream changed what comes next, and whether by adding. Unsure if it may be the same fix."""
    old_next = base.statements_before(hunk.edit.end)
    new_next = ours.statements_before(line)
    following = base.statement_keys[old_next : old_next + 1]
    if following == ours.statement_keys[new_next : new_next + 1]:
        return False, False
    upcoming = ours.statements[new_next:]
    if hunk.only_declares:
        # Decorators often register things, in the order in which they run.
        registers = any(map(hunk.topic.is_decorator, hunk.outermost))
        return True, bool(registers and upcoming and ours.outline.is_decorator(upcoming[0]))
    if following:
        key = following[0]
        places = ours.statement_keys.places(key)
        later = [at for at in places if at >= new_next]
        if not later:
            if key != DOCSTRING and len(places) >= len(base.statement_keys.places(key)):
                raise Unsure("reordered the statements between which the topic adds its own")
            return True, False
        upcoming = ours.statements[new_next : later[0]]
    mine = _combined(hunk.topic, hunk.new_statements, hunk.edit.new_start)
    theirs = _combined(ours.outline, upcoming, line)
    interferes = overlap(mine.changes, theirs.reads | theirs.changes) or overlap(theirs.changes, mine.reads)
    # If the topic's lines can leave the block, they could skip upstream's.
    leaves = python_exits(hunk, hunk.topic, hunk.new_statements) or "yield" in mine.reads
    if interferes or leaves:
        raise Unsure("added lines of its own at the same place")
    return True, True


def _combined(outline: Outline, statements: list[Statement], start: int) -> Usage:
    """What the statements do when they run, which leaves out the bodies of the functions among them."""
    combined = Usage()
    for statement in statements:
        owner = owner_of(outline, statement)
        if owner.parent and owner.start >= start:
            continue
        usage = usage_of(outline, statement)
        combined.reads |= usage.reads
        combined.changes |= usage.changes
        if outline.code_of(statement).startswith("yield"):
            combined.reads.add("yield")
    return combined
