"""A result that has another shape: a longer or shorter tuple, or a tuple where there was one value.

Downstream code unpacks or indexes upstream's result in the old way, or it returns the old shape from an
override, a patch or a line inside upstream's function, where the callers now expect the new one.
"""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain

from vllm_fork.drift.callers import sites_of
from vllm_fork.drift.fixes import parameters
from vllm_fork.drift.fixes.edits import Repair
from vllm_fork.drift.model import classes, hints
from vllm_fork.drift.model.fit import by_name, known, misfits
from vllm_fork.drift.model.inference import constant_index, infer, literals, step_into, tuple_items
from vllm_fork.drift.model.scopes import Class, Function
from vllm_fork.drift.model.values import (
    NONE,
    Callee,
    ClassRef,
    Instance,
    Value,
    Values,
    class_of,
    describe,
    either,
    present,
)
from vllm_fork.drift.move import Hit, Severity, Unit
from vllm_fork.drift.replacements import Replacement
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import Located, is_name, last_name
from vllm_fork.drift.whereabouts import members

Verdict = tuple[str, str, str, str, str, Severity]  # The fields of a Hit, from its symbol on.
_RETURNS = re.compile(r"\) -> ([^:]*):")
_TYPE_NAME = re.compile(r"(?<![\w.])(?!None|Any)[A-Z]")
_SINGLE = 0  # The length of anything that is no tuple of fixed length.


def _length(values: Values) -> int | None:
    lengths = {len(tuple_items(value) or ()) for value in present(values)}
    vague = any(isinstance(value, Instance) and value.cls == "tuple" and not value.args for value in values)
    return lengths.pop() if known(values) and len(lengths) == 1 and not vague else None


def _is_scalar(value: Value) -> bool:
    if not isinstance(value, Instance):
        return False
    if isinstance(value.cls, Class):
        sequence = any(classes.method(value.cls, name) for name in ("__iter__", "__getitem__"))
        return not sequence and classes.lineage(value.cls).outside <= {"ABC", "Generic", "Struct"}
    return value.cls in ("int", "float", "bool", "None")


def _cannot_unpack(values: Values, target: ast.expr) -> bool:
    if not isinstance(target, ast.Tuple | ast.List) or not known(values):
        return False
    if all(map(_is_scalar, values)):
        return True
    length = _length(values)
    if any(isinstance(element, ast.Starred) for element in target.elts):
        return bool(length and length < len(target.elts) - 1)
    if length and length != len(target.elts):
        return True
    return bool(length) and any(_cannot_unpack(step_into(values, i), e) for i, e in enumerate(target.elts))


def source_of(unit: Unit, node: ast.expr) -> Function | None:
    """The upstream function whose result this is."""
    if isinstance(node, ast.Name) and (bindings := unit.new.bindings.names.get(node.id)):
        node = bindings[-1].node if isinstance(bindings[-1].node, ast.expr) else node
    node = node.value if isinstance(node, ast.Await) else node
    callees = infer(unit.new, node.func) if isinstance(node, ast.Call) else ()
    return next((callee.function for callee in callees if isinstance(callee, Callee)), None)


def _hit(unit: Unit, node: Located, value: ast.expr, olds: Values, news: Values, use: str) -> Hit:
    source = source_of(unit, value)
    symbol, name = (source.symbol, source.qualname) if source else (ast.unparse(value),) * 2
    length = _length(news)
    message = f"{name} now gives {f'{length} values' if length else describe(news)}, and this {use}."
    return Hit(unit, node, symbol, message, describe(olds), describe(news), raises="ValueError")


def _repair(unit: Unit, target: ast.expr, value: ast.expr, news: Values) -> Repair | None:
    call = value.value if isinstance(value, ast.Await) else value
    if not isinstance(call, ast.Call) or not _length(news):
        return None
    old, new = ([v.function for v in values if isinstance(v, Callee)] for values in unit.infer(call.func))
    return parameters.unpacking_more(unit.new, target, old[0], new[0]) if len(old) == len(new) == 1 else None


def _unpackings(unit: Unit) -> Iterator[tuple[ast.expr, ast.expr, bool]]:
    for statement in unit.of(ast.Assign):
        yield statement.targets[0], statement.value, False
    if unit.in_focus:
        return
    nodes = unit.new.nodes
    loops: list[ast.For | ast.AsyncFor | ast.comprehension]
    loops = [*nodes.of(ast.For), *nodes.of(ast.AsyncFor), *nodes.of(ast.comprehension)]
    yield from ((loop.target, loop.iter, True) for loop in loops if unit.own_line(loop.target))


def _is_used_whole(unit: Unit, target: ast.expr) -> bool:
    if not isinstance(target, ast.Name):
        return isinstance(target, ast.Attribute)
    nodes = unit.new.nodes
    handed_back = sum(is_name(statement.value, target.id) for statement in nodes.of(ast.Return))
    # Where the name is unpacked, that line is judged.
    unpacked = sum(
        is_name(statement.value, target.id) and isinstance(statement.targets[0], ast.Tuple)
        for statement in nodes.of(ast.Assign)
    )
    uses = sum(name.id == target.id and isinstance(name.ctx, ast.Load) for name in nodes.of(ast.Name))
    text = unit.new.text if isinstance(unit.new, Function) else ""
    return uses > handed_back + unpacked and not re.search(rf"isinstance\({target.id}, ", text)


def check(unit: Unit) -> Iterator[Hit]:
    return chain(_check_uses(unit), _check_own_returns(unit))


def _check_uses(unit: Unit) -> Iterator[Hit]:
    for target, value, looped in _unpackings(unit):
        unpacks = isinstance(target, (ast.Tuple, ast.List))
        if not unpacks and (looped or not isinstance(value, (ast.Call, ast.Await))):
            continue
        olds = infer(unit.old, value)
        if not known(olds) or (not unpacks and _length(olds) != _SINGLE):
            continue
        news = infer(unit.new, value)
        if looped:
            olds = step_into(olds, "item")
            news = step_into(news, "item")
        if isinstance(target, ast.Tuple | ast.List):
            if _cannot_unpack(news, target) and known(olds) and not _cannot_unpack(olds, target):
                hit = _hit(unit, target, value, olds, news, f"unpacks {len(target.elts)}")
                yield hit if looped else replace(hit, repair=_repair(unit, target, value, news))
        elif (_length(news) and unit.is_carried(value) and _is_used_whole(unit, target)) and all(
            isinstance(new, Instance) and new.cls == "tuple" for new in present(news)
        ):
            yield _hit(unit, value, value, olds, news, "takes them for one")
    for item in unit.of(ast.Subscript):
        index = constant_index(item.slice)
        if index is not None and (_length(olds := infer(unit.old, item.value)) or 0) > index:
            news = infer(unit.new, item.value)
            if known(news) and (all(map(_is_scalar, news)) or 0 < (_length(news) or 0) <= index):
                yield _hit(unit, item, item.value, olds, news, f"takes item {index}")


def _promised(function: Function, ours: Collection[ast.Return] = ()) -> Values:
    """What upstream's function returns, the fork's own return statements aside."""
    if function.head.returns or not ours:
        return hints.returned(function)
    theirs = (node.value for node in function.nodes.of(ast.Return) if node not in ours)
    return either(infer(function, value) for value in theirs if value)


def _stale(olds: Values, news: Values, before: Values, after: Values, base: Function) -> Verdict | None:
    if describe(before) == describe(after) or not known(before) or base.is_generator:
        return None
    lengths = _length(before), _length(after)
    reshaped = None not in lengths and lengths[0] != lengths[1] and _length(news) == lengths[0]
    retyped = base.head.returns and news != (NONE,) and misfits(news, after) and not misfits(olds, before)
    if not reshaped and not retyped:
        return None
    message = f"{base.qualname} now returns {describe(after)}, and this returns {describe(news)}."
    # Nothing enforces a Literal, and a plugin may register the string that it returns.
    is_same_shape = (lengths[0] and lengths[0] == lengths[1]) or (literals(news) and literals(after))
    # Nor does anything follow from a protocol's annotation alone.
    is_protocol = base.owner is not None and "Protocol" in map(last_name, base.owner.node.bases)
    severity: Severity = "warning" if is_same_shape or (is_protocol and not reshaped) else "error"
    return base.symbol, message, describe(before), describe(after), f"return {describe(after)}", severity


def _check_own_returns(unit: Unit) -> Iterator[Hit]:
    twin = unit.old.twin
    function = unit.new
    ours = unit.of(ast.Return)
    if isinstance(twin, Function) and isinstance(function, Function) and not unit.functions:
        for node in ours:
            values = unit.infer(node.value) if node.value else ((NONE,), (NONE,))
            if verdict := _stale(*values, _promised(twin), _promised(function, ours), function):
                yield Hit(unit, node, *verdict)


def _may_delegate(function: Function, node: ast.Return, name: str) -> bool:
    """Whether the value may be what the replaced function gave."""
    return isinstance(node.value, ast.Call | ast.Name | ast.Await) and bool(
        re.search(rf"\.{name}\(|\borig|_orig|\*\*kwargs\)", function.text.partition("(")[2])
    )


def _is_stub(function: Function) -> bool:
    return isinstance(function.body[-1], ast.Raise)


def _result_is_used(replacement: Replacement) -> bool:
    for site in sites_of(replacement, replacement.new):
        statements = (node.value for node in site.caller.nodes.of(ast.Expr))
        if site.call not in [value.value if isinstance(value, ast.Await) else value for value in statements]:
            return True
    return False


def _returns_nothing(replacement: Replacement, before: Values, after: Values) -> Hit | None:
    """Upstream's function gave None, and now has a result that this one lacks."""
    ours = replacement.new.function
    base = replacement.new.base
    if not base or before != (NONE,) or not known(after) or NONE in after or ours.is_generator:
        return None
    if _is_stub(ours) or any(
        node.value and infer(ours, node.value) != (NONE,) for node in ours.nodes.of(ast.Return)
    ):
        return None
    message = f"{base.qualname} now returns {describe(after)}, and this returns nothing."
    severity: Severity = "error" if _result_is_used(replacement) else "warning"
    return Hit(
        replacement.unit,
        replacement.node,
        base.symbol,
        message,
        "None",
        describe(after),
        f"return {describe(after)}",
        severity,
    )


def _builds_the_base(replacement: Replacement, node: ast.Return, before: Values, after: Values) -> Hit | None:
    """It builds the class that used to be enough, and callers now expect a subclass with more members."""
    base = replacement.new.base
    built = infer(replacement.new.function, node.value.func) if isinstance(node.value, ast.Call) else ()
    wanted = present(after)
    if not base or len(built) != 1 or len(wanted) != 1 or not isinstance(built[0], ClassRef):
        return None
    ours = built[0].cls
    subclass = class_of(wanted[0])
    if not built[0].exact or not subclass or ours not in classes.mro(subclass):
        return None
    was_enough = ours.name in [cls.name for cls in map(class_of, before) if cls]
    if not was_enough or members(subclass) <= members(ours):
        return None
    message = f"{base.qualname} now returns {subclass.name}, and this returns its base, {ours.name}."
    forms = describe(before), describe(after)
    return Hit(replacement.unit, replacement.node, base.symbol, message, *forms, f"return {subclass.name}")


def check_replacement(replacement: Replacement) -> Iterator[Hit]:
    old = replacement.old
    new = replacement.new
    if not old.base or not new.base or replacement.name == "__init__":
        return
    if replacement.is_of_unchanged_text and not _names_a_type(new.base):
        return
    before = _promised(old.base)
    after = _promised(new.base)
    if describe(before) == describe(after):
        return
    if hit := _returns_nothing(replacement, before, after):
        yield hit
        return
    for node in new.function.nodes.of(ast.Return):
        olds = infer(old.function, node.value) if node.value else (NONE,)
        news = infer(new.function, node.value) if node.value else (NONE,)
        is_assumed = False
        if not known(news) and not _may_delegate(new.function, node, new.base.name):
            olds = hints.declared(old.function, old.function.head.returns)
            news = hints.declared(new.function, new.function.head.returns)
            # With no word of its own, it most likely still returns what upstream's used to.
            is_assumed = not news and not replacement.unit.move.is_fork
            if is_assumed:
                olds = before
                news = by_name(before, replacement.unit.move.new)
        if hit := _builds_the_base(replacement, node, before, after):
            yield hit
            return
        if verdict := _stale(olds, news, before, after, new.base):
            hit = Hit(replacement.unit, replacement.node, *verdict)
            yield replace(hit, severity="warning") if is_assumed else hit
            return


def _names_a_type(function: Function) -> bool:
    """Whether its result is annotated with an alias or a class, which can change behind the same text."""
    annotation = _RETURNS.search(function.text)
    return bool(annotation and _TYPE_NAME.search(annotation[1]))


RULE = Rule("return-shape", __doc__, code=check, replacement=check_replacement)
