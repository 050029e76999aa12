"""Sets of strings that share a line, such as `Literal["a", "b"]`. They are merged by member, not by line."""

import re
from typing import NamedTuple

from vllm_fork.code.outline import indent_of, split_lines
from vllm_fork.merge.chains import check_lines
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.place import Place
from vllm_fork.merge.region import Region

_COLUMNS = 88
_STRING = r""""[^"\n]*"|'[^'\n]*'"""
_OPENING = re.compile(r"Literal\[|__all__ \+?= \[|\{")
_REST = re.compile(rf"\s*((?:(?:{_STRING})\s*(?:,\s*|(?=[\]}}])))+)([\]}}].*\n)")


class _Members(NamedTuple):
    start: int
    end: int
    opening: str  # The first line, up to the first member.
    members: list[str]
    closing: str  # The last line, from the bracket on.


def _sets_in(region: Region) -> list[_Members]:
    text = "".join(region.lines)
    sets = []
    for bracket in _OPENING.finditer(text):
        if rest := _REST.match(text, bracket.end()):
            start = region.scope.start + text.count("\n", 0, bracket.start())
            end = start + text.count("\n", bracket.start(), rest.end())
            opening = text[text.rfind("\n", 0, bracket.start()) + 1 : bracket.end()]
            sets.append(_Members(start, end, opening, re.findall(_STRING, rest[1]), rest[2]))
    return sets


def _only(sets: list[_Members], opening: str) -> _Members | None:
    found = [each for each in sets if each.opening == opening]
    return found[0] if len(found) == 1 else None


def _merged(base: list[str], topic: list[str], ours: list[str]) -> list[str]:
    members = [member for member in ours if member in topic or member not in base]
    for at, member in enumerate(topic):
        if member not in base and member not in members:
            later = [members.index(each) for each in topic[at + 1 :] if each in members]
            members.insert(later[0] if later else len(members), member)
    return members


def _written(old: _Members, members: list[str]) -> list[str]:
    line = old.opening + ", ".join(members) + old.closing
    if old.end - old.start == 1 and len(line.rstrip()) <= _COLUMNS:
        return [line]
    indent = old.opening[: indent_of(old.opening)]
    newline = old.closing[len(old.closing.rstrip("\r\n")) :]
    rows = [old.opening, *(f"{indent}    {member}," for member in members), indent + old.closing]
    return split_lines(newline.join(rows))


def by_members(hunk: Hunk, base: Region, ours: Region) -> Place | None:
    """None unless the hunk only adds or removes members of one set, and is all that the topic does to it."""
    if not hunk.base.python or hunk.topic_region is None:
        return None
    olds = _sets_in(base)
    around = [each for each in olds if each.start <= hunk.edit.start and hunk.edit.end <= each.end]
    if len(around) != 1:
        return None
    opening = around[0].opening
    old = _only(olds, opening)
    mine = _only(_sets_in(hunk.topic_region), opening)
    new = _only(_sets_in(ours), opening)
    if not (old and mine and new) or old.closing != mine.closing:
        return None
    with_hunk = hunk.base.lines[old.start : hunk.edit.start] + hunk.added
    with_hunk += hunk.base.lines[hunk.edit.end : old.end]
    is_reordered = set(old.members) == set(mine.members)
    if is_reordered or with_hunk != hunk.topic.lines[mine.start : mine.end]:
        return None
    # The lines above may be the only sign of which parameter or entry this is.
    is_statement = not base.outline.statement_across(old.start)
    block_change = ""
    if not is_statement or base.scope.kind == "def":
        block_change = check_lines(base, old.start, ours, new.start, outside=True)
    members = _merged(old.members, mine.members, new.members)
    if not members:
        return None
    lines = ours.outline.lines[new.start : new.end] if members == new.members else _written(new, members)
    return Place(new.start, new.end, 0, beside_edit=True, block_change=block_change, lines=lines)
