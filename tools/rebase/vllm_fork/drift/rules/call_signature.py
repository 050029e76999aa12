"""A call that no longer binds.

Upstream removed or renamed a keyword, added a required parameter, or takes fewer by position. That covers
functions, methods, constructors, dataclasses, `dataclasses.replace`, Triton launches, keywords that are
handed on through `**kwargs`, and a method that became a property. The call raises TypeError. So does
defining a dataclass with a required field, once its base has one with a default.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from vllm_fork.drift import guards, successors, whereabouts
from vllm_fork.drift.calls import Call
from vllm_fork.drift.fixes import parameters, renames
from vllm_fork.drift.fixes.edits import Repair
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.arguments import Arguments, bind, explain, forwarded_to
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class, Function
from vllm_fork.drift.model.signatures import Parameter, Signature, fields, forms
from vllm_fork.drift.model.values import Instance, Values, class_of
from vllm_fork.drift.move import Hit, Move, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.successors import Successor
from vllm_fork.drift.syntax.nodes import last_name


def check(call: Call) -> Iterator[Hit]:
    mismatches = call.new.bound.mismatches
    if call.old.bound.mismatches:
        return
    if not mismatches:
        yield from _added_in_a_branch(call)
        return
    old = call.old.signature
    new = call.new.signature
    symbol = call.symbol
    if new.more_keywords and all(mismatch.kind == "unexpected" for mismatch in mismatches):
        old = _final(old)
        new = _final(new)
        symbol = new.owner.symbol
    message = f"{new.name} now {explain(mismatches, new, call.arguments)}."
    fix, repair = _remedy(call, old, new)
    yield Hit(call.unit, call.node, symbol, message, *forms(old, new), fix, raises="TypeError", repair=repair)


def _added_in_a_branch(call: Call) -> Iterator[Hit]:
    """The finding is where the keyword is added, since that is where a guard would be."""
    old = call.old.signature
    new = call.new.signature
    for keyword, value in call.arguments.sometimes.items():
        alone = Arguments((), {keyword: value}, True, True)
        if bind(new, alone).mismatches and not bind(old, alone).mismatches:
            message = f"{new.name} now takes no {keyword}, which line {call.node.lineno} passes to it."
            hit = Hit(call.unit, call.node, call.symbol, message, *forms(old, new), raises="TypeError")
            if not guards.is_guarded(hit):
                yield replace(hit, node=value)


def _successor(move: Move, lost: Parameter, old: Signature, new: Signature) -> Successor | None:
    gained = {p.name: p for p in new.parameters if p.by_keyword and not old.named(p.name)}
    found = move.once(("parameter", lost, new.owner), lambda: successors.find(move.delta, lost.name, gained))
    if found is None or not whereabouts.holds_alike(lost.type, gained[found.name].type):
        return None
    is_rename = found.is_rename and successors.takes_the_same_values(move.delta, lost.name, found.name)
    return Successor(found.name, is_rename)


def _remedy(call: Call, old: Signature, new: Signature) -> tuple[str | None, Repair | None]:
    """The hint, and an edit if one alone makes the call whole again."""
    kept = {parameter.name for parameter in new.parameters}
    passed = call.old.bound.passed
    lost = [(slot, value, parameter) for slot, value, parameter in passed if parameter.name not in kept]
    steps = []
    renamed = {}
    replacing = set()
    dropped = []
    for slot, value, parameter in lost:
        if successor := _successor(call.unit.move, parameter, old, new):
            steps.append(f"upstream now passes {successor.name} in place of {parameter.name}")
            replacing.add(successor.name)
            if successor.is_rename and isinstance(slot, str):
                renamed[slot] = successor.name
        elif parameters.is_unread(parameter):
            steps.append(f"drop {parameter.name}, which was never read")
            dropped.append(value)
    given = {parameter.name for _, _, parameter in passed} | replacing
    missing = [p.name for p in new.parameters if p.required and p.name not in given]
    if call.arguments.more_keywords or call.arguments.more_positions:
        missing = [each.name for each in call.new.bound.mismatches if each.name in missing]
    hint = "; ".join([*steps, *(f"pass {name}" for name in missing)]) or None

    scope = call.unit.new
    if missing or not lost:
        return hint, None
    if len(renamed) == len(lost):
        return hint, renames.of_keywords(scope, call.node, renamed)
    order_holds = [p.name for p in old.positional if p.name in kept] == [p.name for p in new.positional]
    if len(dropped) == len(lost) and (order_holds or not call.arguments.positional):
        return hint, parameters.dropping(scope, call.node, dropped)
    return hint, None


def _final(signature: Signature) -> Signature:
    return forwarded_to(signature) or signature


def _method(receivers: Values, name: str) -> Function | None:
    cls = class_of(receivers[0]) if receivers and isinstance(receivers[0], Instance) else None
    found = classes.method(cls, name) if cls else None
    return found if found and found.upstream else None


def check_properties(unit: Unit) -> Iterator[Hit]:
    called = {call.func for call in unit.new.nodes.of(ast.Call)}
    for node in unit.of(ast.Attribute):
        old = _method(infer(unit.old, node.value), node.attr)
        if not old or (node in called) == old.is_property:
            continue
        new = _method(infer(unit.new, node.value), node.attr)
        if new and new.is_property != old.is_property:
            now, fix = ("a property", "drop the call") if new.is_property else ("a method", "call it")
            yield Hit(unit, node, new.symbol, f"{new.qualname} is now {now}.", fix=fix, raises="TypeError")


def _field_after_default(cls: Class) -> tuple[Parameter, Parameter] | None:
    ordered = (field for field in fields(cls) if field.by_position)
    return next(((a, b) for a, b in pairwise(ordered) if b.required and not a.required), None)


def check_field_order(unit: Unit) -> Iterator[Hit]:
    old, new = unit.classes or (None, None)
    if not old or not new or "dataclass" not in map(last_name, new.node.decorator_list):
        return
    pair = _field_after_default(new)
    if pair and pair[0].scope.upstream and pair[1].scope is new and not _field_after_default(old):
        optional, required = pair
        message = f"{optional.scope.name}.{optional.name} has a default, so {required.name} cannot follow it."
        fix = f"give {required.name} a default, or make it keyword-only"
        yield Hit(unit, new.node, f"{optional.scope.symbol}.{optional.name}", message, fix=fix)


def check_code(unit: Unit) -> Iterator[Hit]:
    yield from check_properties(unit)
    yield from check_field_order(unit)


RULE = Rule("call-signature", __doc__, call=check, code=check_code)
