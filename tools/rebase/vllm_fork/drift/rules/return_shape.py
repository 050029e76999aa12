"""A result that has another shape: a longer or shorter tuple, or a tuple where there was one value.

Downstream code unpacks or indexes upstream's result in the old way, or it returns the old shape from an
override, a patch or a line inside upstream's function, where the callers now expect the new one.
"""

import ast
import re
from collections.abc import Collection, Iterator
from itertools import chain

from vllm_fork.drift.model import classes, hints
from vllm_fork.drift.model.fit import known, misfits
from vllm_fork.drift.model.inference import constant_index, infer, step_into, tuple_items
from vllm_fork.drift.model.scopes import Class, Function
from vllm_fork.drift.model.values import NONE, Callee, Instance, Value, Values, describe, either, present
from vllm_fork.drift.move import Hit, Severity, Unit
from vllm_fork.drift.replacements import Replacement
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import Located, is_name

Verdict = tuple[str, str, str, str, str, Severity]  # The fields of a Hit, from its symbol on.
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
    uses = sum(name.id == target.id and isinstance(name.ctx, ast.Load) for name in nodes.of(ast.Name))
    text = unit.new.text if isinstance(unit.new, Function) else ""
    return uses > handed_back and not re.search(rf"isinstance\({target.id}, ", text)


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
            olds, news = step_into(olds, "item"), step_into(news, "item")
        if isinstance(target, ast.Tuple | ast.List):
            if _cannot_unpack(news, target) and known(olds) and not _cannot_unpack(olds, target):
                yield _hit(unit, target, value, olds, news, f"unpacks {len(target.elts)}")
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
    severity: Severity = "warning" if lengths[0] and lengths[0] == lengths[1] else "error"
    return base.symbol, message, describe(before), describe(after), f"return {describe(after)}", severity


def _check_own_returns(unit: Unit) -> Iterator[Hit]:
    twin, function, ours = unit.old.twin, unit.new, unit.of(ast.Return)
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


def check_replacement(replacement: Replacement) -> Iterator[Hit]:
    old, new = replacement.old, replacement.new
    if not old.base or not new.base or old.base.text == new.base.text or replacement.name == "__init__":
        return
    before, after = _promised(old.base), _promised(new.base)
    for node in new.function.nodes.of(ast.Return) if describe(before) != describe(after) else ():
        olds, news = (infer(seat.function, node.value) if node.value else (NONE,) for seat in (old, new))
        if not news and not _may_delegate(new.function, node, new.base.name):
            olds, news = hints.returned(old.function), hints.returned(new.function)
        if verdict := _stale(olds, news, before, after, new.base):
            yield Hit(replacement.unit, replacement.node, *verdict)
            return


RULE = Rule("return-shape", __doc__, code=check, replacement=check_replacement)
