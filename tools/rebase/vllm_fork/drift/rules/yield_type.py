"""A `yield` of what the generator used to yield.

Upstream's generator now yields another type, and a fork's line inside it, or an override of it, still
yields the old one. The consumer fails on it, or passes it on garbled.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift.model import hints
from vllm_fork.drift.model.fit import misfits
from vllm_fork.drift.model.inference import infer, step_into
from vllm_fork.drift.model.scopes import CodeScope, Function
from vllm_fork.drift.model.values import Values, describe, either
from vllm_fork.drift.move import Hit, Unit
from vllm_fork.drift.replacements import Replacement
from vllm_fork.drift.rules.rule import Rule


def _yielded(function: Function, ours: list[ast.Yield]) -> Values:
    if function.head.returns:
        return step_into(hints.returned(function), "item")
    theirs = (node.value for node in function.nodes.of(ast.Yield) if node not in ours)
    return either(infer(function, value) for value in theirs if value)


def _stale(
    old: CodeScope, new: CodeScope, nodes: list[ast.Yield], was: Function, now: Function
) -> Iterator[tuple[ast.Yield, tuple[str, str, str, str]]]:
    before, after = (_yielded(was, nodes), _yielded(now, nodes)) if nodes else ((), ())
    for node in nodes:
        olds, news = (infer(scope, node.value) if node.value else () for scope in (old, new))
        if before and misfits(news, after) and not misfits(olds, before):
            message = f"{now.qualname} now yields {describe(after)}, and this yields {describe(news)}."
            yield node, (now.symbol, message, describe(before), describe(after))


def check(unit: Unit) -> Iterator[Hit]:
    if isinstance(unit.old.twin, Function) and isinstance(unit.new, Function) and not unit.functions:
        for node, report in _stale(unit.old, unit.new, unit.of(ast.Yield), unit.old.twin, unit.new):
            yield Hit(unit, node, *report, fix=f"yield {report[3]}")


def check_replacement(replacement: Replacement) -> Iterator[Hit]:
    old = replacement.old
    new = replacement.new
    if old.base and new.base and new.function.is_generator:
        nodes = new.function.nodes.of(ast.Yield)
        for node, report in _stale(old.function, new.function, nodes, old.base, new.base):
            place = node if replacement.unit.new is new.function else replacement.node
            yield Hit(replacement.unit, place, *report, fix=f"yield {report[3]}")


RULE = Rule("yield-type", __doc__, code=check, replacement=check_replacement)
