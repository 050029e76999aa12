"""What a topic adds for a function's sake goes with the function, when upstream moves it."""

import re
from collections.abc import Callable

from vllm_fork.code.changes import Location
from vllm_fork.code.outline import Scope
from vllm_fork.code.usage import usage_of
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.place import Place
from vllm_fork.merge.placement import shifted
from vllm_fork.merge.region import Region, region_of

Home = tuple[Location, Region]


def defined_names(hunk: Hunk) -> set[str]:
    """Empty unless the hunk only adds functions, classes, constants or imports to a module or class."""
    if not hunk.inserts_statements or hunk.scope.kind == "def":
        return set()
    if hunk.scope.parent is None and hunk.outermost[0].indent:
        return set()
    names: set[str] = set()
    for statement in hunk.outermost:
        binds = usage_of(hunk.topic, statement).binds
        if not binds and not hunk.topic.is_decorator(statement):
            return set()
        names |= binds
    return names


def _level(helper: Hunk, user: Home) -> Scope | None:
    """The definition in the user's new file that the helper would stand beside."""
    scope = user[1].scope
    while scope.parent and scope.parent.kind != helper.scope.kind:
        scope = scope.parent
    return scope if scope.parent else None


def _holder(helper: Hunk, user: Home) -> Location | None:
    scope = _level(helper, user)
    if scope is None or scope.parent is None:
        return None
    return Location(user[0].path, scope.parent.qualname)


def followers(
    hunks: list[Hunk], homes: dict[Scope, Home], used_elsewhere: Callable[[str], bool]
) -> dict[Hunk, Home]:
    """Each helper whose users all went to one other module or class, with the home of its first user."""
    if all(homes[hunk.scope][0] == hunk.location for hunk in hunks if hunk.scope in homes):
        return {}
    users = {}
    for helper in hunks:
        names = defined_names(helper)
        if names and (helper.only_imports or not any(map(used_elsewhere, names))):
            mention = re.compile(rf"\b({'|'.join(sorted(names))})\b")
            # A name that the file had already may have users that are no hunks.
            if not mention.search("\n".join(helper.base.code)):
                users[helper] = [h for h in hunks if h is not helper and mention.search("".join(h.added))]
    moves: dict[Hunk, Home] = {}
    for _ in users:  # A helper's helper follows in a later round.
        for helper, own in users.items():
            places = [moves.get(user) or homes.get(user.scope) for user in own]
            holders = {_holder(helper, place) if place else None for place in places}
            stays = homes[helper.scope][0] if helper.scope in homes else None
            # It moves only if all its users went to one known place, and it is not there already.
            if len(holders) == 1 and not holders & {None, stays}:
                moves[helper] = min(filter(None, places), key=lambda place: place[1].scope.start)
    return moves


def above_user(helper: Hunk, user: Home) -> tuple[Home, Place, list[str]]:
    """The helper's new home, its place there and its lines."""
    scope = _level(helper, user)
    assert scope and scope.parent
    outline = user[1].outline
    line = scope.start
    while line and outline.lines[line - 1].lstrip().startswith("#"):
        line -= 1
    shift = scope.indent - helper.outermost[0].indent
    lines = shifted(helper, shift)
    filled = [at for at, text in enumerate(lines) if text.strip()]
    newline = "\r\n" if "\r\n" in outline.text else "\n"
    blank_lines = [newline] if scope.indent else [newline, newline]
    path = user[0].path
    home = Location(path, scope.parent.qualname), region_of(outline, scope.parent, path)
    return home, Place(line, line, shift), lines[filled[0] : filled[-1] + 1] + blank_lines
