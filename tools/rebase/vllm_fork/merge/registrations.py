"""Flags, routes, ops and enum values that both sides added to one file. Their names are only strings."""

import functools
import re
from collections import Counter
from collections.abc import Iterator

from vllm_fork.code.outline import Outline
from vllm_fork.merge.checks import Fault
from vllm_fork.merge.placed_hunk import PlacedHunk
from vllm_fork.merge.region import Region

_REGISTRATION = re.compile(
    r"""(add_argument|register(?!_buffer|_parameter)\w*|\.def|\.route|@\w+\.(?:get|post|put|delete|patch))"""
    r"""\(\s*(?:\w*name=)?(?:"-\w",\s*)?["']([^"'(\n]+)"""
)
# A module's tables are often merged into one, as those of the model registry are.
_TABLE_KEY = re.compile(r'(?m)^(    )"([^"\n]+)": ')
_MEMBER = re.compile(r"""\s*[A-Za-z]\w* = (-?\d\w*|"[^"]*"|'[^']*'),?\s*(?:#|//|$)""")


def _registered(text: str, is_python: bool) -> Counter[tuple[str, str]]:
    """Each name, with how it is registered."""
    keys = _TABLE_KEY.findall(text) if is_python else []
    return Counter(_REGISTRATION.findall(text) + keys)


def _enum_values(region: Region, chain: tuple[str, ...]) -> set[str]:
    members = (
        _MEMBER.match(region.outline.lines[line])
        for part in region.namesakes(chain)
        if re.search(r"\benum\b|(Enum|Flag)\)$", part.header)
        for line in region.span(part)
    )
    return {member[1] for member in members if member}


def _shared_value(each: PlacedHunk) -> str | None:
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


def registered_twice(ours: Outline, placed: list[PlacedHunk]) -> Iterator[Fault]:
    for each in placed:
        if value := _shared_value(each):
            yield Fault(each, f"now gives the value {value} to another member")
    counts = functools.cache(lambda outline: _registered(outline.text, outline.python))
    for each in placed:
        for key in _registered("".join(each.hunk.added), ours.python):
            if counts(ours)[key] > counts(each.hunk.base)[key]:
                yield Fault(each, f"now registers `{key[1]}` too")
