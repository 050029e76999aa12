"""Flags, routes, ops and enum values that both sides added to one file. Their names are only strings."""

import re
from collections import Counter
from collections.abc import Iterator

from vllm_fork.code.outline import Outline
from vllm_fork.merge.checks import Fault
from vllm_fork.merge.placed import Placed
from vllm_fork.merge.region import Region

_REGISTRATION = re.compile(
    r"""(add_argument|register(?!_buffer|_parameter)\w*|\.def|\.route|@\w+\.(?:get|post|put|delete|patch))"""
    r"""\(\s*(?:\w*name=)?(?:"-\w",\s*)?["']([^"'(\n]+)"""
)
_MEMBER = re.compile(r"""\s*[A-Za-z]\w* = (-?\d\w*|"[^"]*"|'[^']*'),?\s*(?:#|//|$)""")


def _registered(outline: Outline) -> Counter[tuple[str, str]]:
    return Counter(_REGISTRATION.findall(outline.text))


def _enum_values(region: Region, chain: tuple[str, ...]) -> set[str]:
    members = (
        _MEMBER.match(region.outline.lines[line])
        for part in region.namesakes(chain)
        if re.search(r"\benum\b|(Enum|Flag)\)$", part.header)
        for line in region.span(part)
    )
    return {member[1] for member in members if member}


def _shared_value(each: Placed) -> str | None:
    topic = each.hunk.topic_region
    if topic is None or each.base.scope.kind == "def" or each.base.lines == each.ours.lines:
        return None
    for offset, line in enumerate(each.hunk.added):
        member = _MEMBER.match(line)
        if member and line[0].isspace():
            chain = topic.chain(each.hunk.edit.new_start + offset)
            if member[1] in _enum_values(each.ours, chain) - _enum_values(each.base, chain):
                return member[1]
    return None


def registered_twice(ours: Outline, placed: list[Placed]) -> Iterator[Fault]:
    for each in placed:
        if value := _shared_value(each):
            yield Fault(each, f"now gives the value {value} to another member")
    added = [(each, key) for each in placed for key in _REGISTRATION.findall("".join(each.hunk.added))]
    theirs = _registered(ours) if added else Counter()
    for each, key in added:
        if theirs[key] and theirs[key] > _registered(each.hunk.base)[key]:
            yield Fault(each, f"now registers `{key[1]}` too")
