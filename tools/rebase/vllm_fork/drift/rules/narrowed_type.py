"""A field, a class attribute or a result that is used as the type which it no longer has.

A subclass sets an attribute or a default that the base's annotation now rules out, a sequence that
became a mapping is indexed by position, or the reverse. A comparison with a string that left a `Literal` is
never true, which is a warning. Arguments are judged by `argument-type`.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift.callers import is_inherited
from vllm_fork.drift.model import classes, hints
from vllm_fork.drift.model.fit import known, misfits
from vllm_fork.drift.model.inference import MAPPINGS, infer, literals
from vllm_fork.drift.model.scopes import Class
from vllm_fork.drift.model.values import Instance, Values, describe, present
from vllm_fork.drift.move import Hit, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.symbols import symbol_of
from vllm_fork.drift.syntax.nodes import keyword_of, last_name, string_of

_ORDERED = {"list", "tuple", "Sequence"}


def _declared_above(cls: Class, name: str) -> tuple[Class, Values] | None:
    for base in classes.mro(cls)[1:]:
        if base.upstream:
            for binding in base.bindings.names.get(name, []):
                if isinstance(binding.node, ast.AnnAssign):
                    return base, hints.declared(base, binding.node.annotation)
    return None


def _class_attributes(unit: Unit) -> Iterator[Hit]:
    if not unit.classes or not isinstance(unit.old, Class):
        return
    old, new = unit.classes
    for name, bindings in new.bindings.names.items():
        node = bindings[-1].node
        value = node.value if isinstance(node, ast.AnnAssign) else node
        if last_name(value) in ("field", "Field"):
            value = keyword_of(value, "default")
        if not isinstance(value, ast.expr) or bindings[-1].steps:
            continue
        before = _declared_above(old, name)
        after = _declared_above(new, name) if before else None
        if not before or not after or not known(before[1]):
            continue
        olds, news = unit.infer(value)
        if misfits(news, after[1]) and not misfits(olds, before[1]):
            base, wanted = after
            message = f"{base.name}.{name} is now {describe(wanted)}, and this sets it to {describe(news)}."
            yield Hit(unit, value, f"{base.symbol}.{name}", message, describe(before[1]), describe(wanted))


def _instance_attributes(unit: Unit) -> Iterator[Hit]:
    """`self.name = ...` in a subclass, where a method that it inherits uses the attribute."""
    old, new = unit.functions or (None, None)
    if not old or not new or not old.owner or not new.owner or new.name != "__init__":
        return
    for name, bindings in new.bindings.attributes.items():
        node = bindings[-1].node
        value = node.value if isinstance(node, ast.AnnAssign) else node
        if not isinstance(value, ast.expr) or bindings[-1].steps or not unit.own_line(value):
            continue
        before = _annotated_above(old.owner, name)
        after = _annotated_above(new.owner, name) if before else None
        if not before or not after or describe(before[1]) == describe(after[1]):
            continue
        base, wanted = after
        olds, news = unit.infer(value)
        if not misfits(present(news), wanted) or misfits(olds, before[1]):
            continue
        users = (each for each in base.methods if each.name != "__init__" and f"self.{name}" in each.text)
        if any(is_inherited(new.owner, user) for user in users):
            message = f"{base.name}.{name} is now {describe(wanted)}, and this sets it to {describe(news)}."
            yield Hit(unit, value, f"{base.symbol}.{name}", message, describe(before[1]), describe(wanted))


def _annotated_above(cls: Class, name: str) -> tuple[Class, Values] | None:
    for base in classes.mro(cls)[1:]:
        if base.upstream and name in base.setters and base.definition.holds(f"self.{name}: "):
            return base, classes.member(Instance(base), name)
    return None


def _kind(values: Values) -> str | None:
    kinds = {value.cls if isinstance(value, Instance) else None for value in present(values)}
    if kinds and kinds <= _ORDERED:
        return "sequence"
    return "mapping" if kinds and kinds <= MAPPINGS else None


def _indexings(unit: Unit) -> Iterator[Hit]:
    for item in unit.of(ast.Subscript):
        was = _kind(olds := infer(unit.old, item.value))
        now = _kind(news := infer(unit.new, item.value)) if was else None
        if now is None or now == was:
            continue
        index = infer(unit.new, item.slice)
        if now == "sequence":
            fails = misfits(index, (Instance("int"),))
        else:
            keys = [value.args[0] for value in present(news) if isinstance(value, Instance) and value.args]
            fails = isinstance(item.slice, ast.Slice) or (bool(keys) and misfits((Instance("int"),), keys[0]))
        if fails:
            message = f"{ast.unparse(item.value)} is now {describe(news)}, and this indexes it as a {was}."
            yield Hit(unit, item, symbol_of(unit, item.value), message, describe(olds), describe(news))


def _choices(values: Values) -> list[str]:
    """Empty unless only certain strings are possible."""
    values = present(values)
    return literals(values) if known(values) and len(literals(values)) == len(values) else []


def _comparisons(unit: Unit) -> Iterator[Hit]:
    for test in unit.of(ast.Compare):
        right = test.comparators[0]
        strings = list(filter(None, map(string_of, getattr(right, "elts", [right]))))
        if not strings or not isinstance(test.left, ast.Attribute):
            continue
        before = _choices(infer(unit.old, test.left))
        after = _choices(infer(unit.new, test.left)) if before else []
        if after and all(string in before and string not in after for string in strings):
            message = f"{ast.unparse(test.left)} can no longer be {' or '.join(map(repr, strings))}."
            symbol = symbol_of(unit, test.left)
            yield Hit(unit, test, symbol, message, " | ".join(before), " | ".join(after), severity="warning")


def check(unit: Unit) -> Iterator[Hit]:
    yield from _class_attributes(unit)
    if not unit.in_focus:
        yield from _instance_attributes(unit)
        yield from _indexings(unit)
        yield from _comparisons(unit)


RULE = Rule("narrowed-type", __doc__, code=check)
