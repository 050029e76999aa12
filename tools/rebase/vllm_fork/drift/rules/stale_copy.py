"""A downstream copy of a function that upstream has since changed.

The copy still runs, without upstream's later fixes and features, so this is a warning. Compare the two
releases of the original, and carry the change over.
"""

import ast
from collections import Counter
from collections.abc import Iterator

from vllm_fork.drift import whereabouts
from vllm_fork.drift.delta import telling_lines
from vllm_fork.drift.model.scopes import Function
from vllm_fork.drift.model.world import PACKAGE
from vllm_fork.drift.move import Hit, Move, Unit
from vllm_fork.drift.replacements import Replacement
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.progress import count

_MIN_LINES = 4
_MIN_LINE_LENGTH = 12
_MIN_SHARE = 0.7


def _statements(function: Function) -> set[str]:
    """Its body's lines, less the docstring, comments and lone brackets."""
    lines = map(str.strip, function.definition.code.split("\n"))
    return {line for line in lines if len(line) >= _MIN_LINE_LENGTH and line[0] != "#"}


def _may_be_copy(ours: Function, old: Function) -> bool:
    """By their text, before either is parsed."""
    shared = set(map(str.strip, ours.text.split("\n"))).intersection(map(str.strip, old.text.split("\n")))
    code = [line for line in shared if len(line) >= _MIN_LINE_LENGTH and line[0] != "#"]
    return len(code) >= _MIN_LINES


def _compare(unit: Unit, ours: Function, old: Function, new: Function) -> Iterator[Hit]:
    if old.text == new.text or not _may_be_copy(ours, old):
        return
    mine = _statements(ours)
    before = _statements(old)
    if len(mine & before) < max(_MIN_LINES, _MIN_SHARE * len(before)):
        return
    after = _statements(new)
    lacking = after - before - mine
    lingering = (before - after) & mine
    if lacking or lingering:
        message = (
            f"{ours.qualname} is a copy of {old.qualname}, which has since gained "
            f"{count(len(lacking), 'line')} that the copy lacks, and lost {len(lingering)} that it keeps."
        )
        places = (f"{function.module.path}:{function.first_line}" for function in (old, new))
        yield Hit(
            unit,
            ours.node,
            old.symbol,
            message,
            next(places),
            next(places),
            "carry upstream's change over",
            "warning",
        )


def check_replacement(replacement: Replacement) -> Iterator[Hit]:
    old = replacement.old.base
    new = replacement.new.base
    if old and new and replacement.kind == "override":
        yield from _compare(replacement.unit, replacement.new.function, old, new)


def copied_lines(move: Move) -> dict[bytes, tuple[str, str]]:
    """For each long line of a function that upstream changed: that function's path and name."""
    return move.copied_lines or move.delta.line_homes


def _originals(unit: Unit, ours: Function) -> Iterator[Function]:
    move = unit.move
    if move.is_fork:  # Reading all of upstream would slow every port, so only near namesakes are tried.
        origins = (b.node for bindings in unit.old.module.bindings.names.values() for b in bindings)
        modules = dict.fromkeys(
            move.old.module(unit.old.module.absolute(node))
            for node in origins
            if isinstance(node, ast.ImportFrom)
        )
        for module in modules:
            if module and module.upstream and f"def {ours.name}(" in module.source.text:
                yield from (function for function in module.functions if function.name == ours.name)
        return
    lines = telling_lines(ours.text.encode(errors="replace"))
    if len(lines) < _MIN_LINES - 1:
        return
    homes = Counter(filter(None, map(copied_lines(move).get, lines)))
    enough = max(2, len(lines) / 3)
    for (path, name), votes in homes.most_common(2):
        if "/models/" in path and PACKAGE not in ours.module.name and PACKAGE not in ours.module.source.text:
            continue  # Both are most likely copies of the model's own code.
        if votes >= enough and (module := move.old.module_at(path)):
            yield from (
                function for function in module.functions_with(f"def {name}") if function.name == name
            )


def check(unit: Unit) -> Iterator[Hit]:
    if not unit.functions:
        return
    _, ours = unit.functions
    for old in _originals(unit, ours):
        new = whereabouts.same_scope(unit.move, old) if _may_be_copy(ours, old) else None
        if isinstance(new, Function) and new is not ours:
            yield from _compare(unit, ours, old, new)


RULE = Rule("stale-copy", __doc__, function=check, replacement=check_replacement)
