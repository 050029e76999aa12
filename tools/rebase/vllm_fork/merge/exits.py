"""An early exit that the topic adds must not skip code that upstream has written since."""

import re
from collections import Counter

from vllm_fork.code.edits import word_counts
from vllm_fork.code.outline import Outline, Statement
from vllm_fork.code.usage import owner_of
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.place import Place, Unsure
from vllm_fork.merge.region import Region

_EXIT = re.compile(r"(?:^|[:;{)&|]|\bthen|\belse)\s*(return|continue|break|raise|throw|exit)\b")
# With less than this share of the code below it known to the topic's author, the exit is in doubt.
_KNOWN = 0.5
_LINES_OUTSIDE_FUNCTIONS = 20


def python_exits(hunk: Hunk, outline: Outline, statements: list[Statement]) -> list[str]:
    """Those in a function that the hunk defines leave only that function."""
    own = [each for each in statements if owner_of(outline, each).qualname == hunk.scope.qualname]
    return [word for each in own for word in _EXIT.findall(outline.code_of(each))]


def _added_exits(hunk: Hunk, base: Region) -> set[str]:
    start, end, new_start, new_end = hunk.edit
    topic = hunk.topic_region
    if hunk.base.python:
        added = python_exits(hunk, hunk.topic, hunk.new_statements)
        removed = python_exits(hunk, hunk.base, hunk.base.statements_in(start, end))
    elif topic and topic.language in ("c++", "rust", "shell", "cmake"):
        new = topic.structure.starting_in(new_start, new_end)
        inside = {line for part in new if part.kind == "definition" for line in topic.span(part)}
        lines = [line for line in range(new_start, new_end) if line not in inside]
        added = [word for line in lines for word in _EXIT.findall(topic.code(line))]
        removed = [word for line in range(start, end) for word in _EXIT.findall(base.code(line))]
    else:
        return set()
    return set(Counter(added) - Counter(removed))


def _below(region: Region, line: int) -> Counter[str]:
    """The words from a line to the end of its function."""
    if region.outline.python:
        return word_counts(region.outline.code[line : region.scope.end])
    functions = [part for part in region.parts_around(line) if part.kind == "definition"]
    end = region.span(functions[-1]).stop if functions else line + _LINES_OUTSIDE_FUNCTIONS
    return word_counts([region.code(number) for number in range(line, end)])


def _check_exit_above(base: Region, ours: Region, place: Place) -> None:
    """The reverse: upstream now returns its own result just above the one that the topic changes."""
    at = ours.statements_before(place.start + 1) - 1
    if at < 1 or not all(key.startswith("return") for key in ours.statement_keys[at - 1 : at + 1]):
        return
    if not base.statement_keys.places(ours.statement_keys[at - 1]):
        raise Unsure("has a new `return` just above the one that the topic changes")


def check_exits(hunk: Hunk, base: Region, ours: Region, place: Place) -> None:
    if hunk.base.python and place.beside_edit and not hunk.inserts_statements:
        _check_exit_above(base, ours, place)
    exits = _added_exits(hunk, base)
    if not exits:
        return
    before = _below(base, hunk.edit.end)
    now = _below(ours, place.end)
    kept = (before & now).total()
    # An error is not silent, so it is in doubt only where the code that it guarded is gone too.
    if exits <= {"raise", "throw"} and before and kept >= _KNOWN * before.total():
        return
    if kept < _KNOWN * now.total():
        raise Unsure(f"replaced the code below the topic's `{min(exits)}`, which would skip the new code")
