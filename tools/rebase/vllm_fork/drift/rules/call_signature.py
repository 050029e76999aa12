"""A call that no longer binds.

Upstream removed or renamed a keyword, added a required parameter, or takes fewer by position. That covers
functions, methods, constructors, dataclasses, `dataclasses.replace`, Triton launches, keywords that are
handed on through `**kwargs`, and a method that became a property. The call raises TypeError.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift import successors, whereabouts
from vllm_fork.drift.calls import Call
from vllm_fork.drift.fixes import parameters, renames
from vllm_fork.drift.fixes.edits import Repair
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.arguments import explain, forwarded_to
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Function
from vllm_fork.drift.model.signatures import Parameter, Signature, forms
from vllm_fork.drift.model.values import Instance, Values, class_of
from vllm_fork.drift.move import Hit, Move, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.successors import Successor


def check(call: Call) -> Iterator[Hit]:
    mismatches = call.new.bound.mismatches
    if call.old.bound.mismatches or not mismatches:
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


RULE = Rule("call-signature", __doc__, call=check, code=check_properties)
