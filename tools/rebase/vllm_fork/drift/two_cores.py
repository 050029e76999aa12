"""Shares a large scan with a forked process. The split depends on the code alone, and never on timing."""

import bisect
from itertools import accumulate

from vllm_fork.drift import forking
from vllm_fork.drift.delta import Side
from vllm_fork.drift.judge import Judge, ScanResult
from vllm_fork.drift.move import Move, Unit
from vllm_fork.drift.rules.stale_copy import copied_lines

_MIN_CHARACTERS = 1 << 20  # Less code than this may never need all of upstream's changes read.
# Of the code, what this process judges. The other takes every replacement as well, so that only one of
# them parses upstream's callers.
_OWN_SHARE = 2 / 3


def _size(module: Unit) -> int:
    return len(module.new.module.source.text)


def is_worthwhile(modules: list[Unit]) -> bool:
    return sum(map(_size, modules)) >= _MIN_CHARACTERS and forking.is_available()


def judge_modules(judge: Judge, modules: list[Unit]) -> None:
    move = judge.move
    for world in (move.old, move.new):
        world.tree.store.flush()
    with forking.meanwhile(lambda: _read_changes(move)) as wait_for_changes:
        judge.survey(modules)
        if changes := wait_for_changes():
            move.delta.sides, move.copied_lines = changes

    ends = list(accumulate(map(_size, modules)))
    split = bisect.bisect(ends, ends[-1] * _OWN_SHARE)  # Neighbours use the same parts of upstream.

    def judge_the_rest() -> None:
        for module in modules[:split]:
            judge.replacements_in(module)
            module.forget()
        for module in modules[split:]:
            judge.replacements_in(module)
            judge.code_in(module)

    def in_the_copy() -> ScanResult:
        move.reopen()
        move.checked = move.unresolved = 0
        judge_the_rest()
        return judge.result()

    with forking.meanwhile(in_the_copy) as wait_for_result:
        for module in modules[:split]:
            judge.code_in(module)
        if result := wait_for_result():
            judge.include(result)
        else:
            judge_the_rest()


def _read_changes(move: Move) -> tuple[tuple[Side, Side], dict[bytes, tuple[str, str]]]:
    """What both processes will need, worked out once."""
    move.reopen()
    return (move.delta.removed.indexed(), move.delta.added.indexed()), copied_lines(move)
