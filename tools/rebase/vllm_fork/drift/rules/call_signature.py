"""A call that no longer binds.

Upstream removed or renamed a keyword, added a required parameter, or takes fewer by position. That covers
functions, methods, constructors, dataclasses, `dataclasses.replace`, Triton launches, keywords that are
handed on through `**kwargs`, and a method that became a property. The call raises TypeError.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift import whereabouts
from vllm_fork.drift.calls import Call
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.arguments import explain, forwarded_to
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Function
from vllm_fork.drift.model.signatures import Signature, forms
from vllm_fork.drift.model.values import Instance, Values, class_of
from vllm_fork.drift.move import Hit, Unit
from vllm_fork.drift.rules.rule import Rule


def check(call: Call) -> Iterator[Hit]:
    if call.old.bound.mismatches or not (mismatches := call.new.bound.mismatches):
        return
    old, new, symbol = call.old.signature, call.new.signature, call.symbol
    if new.more_keywords and all(mismatch.kind == "unexpected" for mismatch in mismatches):
        old, new = _final(old), _final(new)
        symbol = new.owner.symbol
    gained = {p.name for p in new.parameters} - {p.name for p in old.parameters}
    renames = {m.name: whereabouts.closest(m.name, gained) for m in mismatches if m.kind == "unexpected"}
    steps = [f"{name} may now be {now}" if now else f"drop {name}" for name, now in renames.items()]
    missing = [m.name for m in mismatches if m.kind == "missing" and m.name not in renames.values()]
    if any(parameter.name in missing for _, _, parameter in call.old.bound.passed):  # Its slot has moved on.
        missing = [p.name for p in new.parameters if p.name in gained and p.required]
    fix = "; ".join([*steps, *(f"pass {name}" for name in missing)]) or None
    message = f"{new.name} now {explain(mismatches, new, call.arguments)}."
    yield Hit(call.unit, call.node, symbol, message, *forms(old, new), fix, raises="TypeError")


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
