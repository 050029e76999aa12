"""An assignment to an attribute that can now only be read.

It became a property with no setter, or its dataclass was frozen. The assignment raises AttributeError. That
includes a subclass's own attribute, once its base has a property of that name.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift.model import classes
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class, Function
from vllm_fork.drift.model.values import Instance, Values, class_of, present
from vllm_fork.drift.move import Hit, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import is_constant, is_name, keyword_of


def _without_setter(cls: Class, name: str) -> Class | None:
    """The upstream class whose property this is."""
    getter = classes.method(cls, name)
    if not getter or not getter.owner or not getter.upstream or not getter.decorated("property"):
        return None
    accessors = (each for each in getter.owner.definitions(name) if isinstance(each, Function))
    return None if any(each.decorated("setter") for each in accessors) else getter.owner


def _frozen(cls: Class, name: str) -> Class | None:
    for base in classes.mro(cls):
        if base.upstream and name in base.bindings.names:
            options = [base.node, *base.node.decorator_list]
            return base if any(is_constant(keyword_of(each, "frozen"), True) for each in options) else None
    return None


def _refuser(cls: Class, name: str) -> Class | None:
    return _without_setter(cls, name) or _frozen(cls, name)


def _only_class(values: Values) -> Class | None:
    values = present(values)
    return class_of(values[0]) if len(values) == 1 and isinstance(values[0], Instance) else None


def _hit(unit: Unit, node: ast.Attribute, old: Class, new: Class) -> Iterator[Hit]:
    name = node.attr
    refuser = _refuser(new, name)
    if refuser and not _refuser(old, name) and not unit.move.is_patched(new, name):
        why = "a property with no setter" if _without_setter(new, name) else "a field of a frozen class"
        message = f"{refuser.name}.{name} is now {why}, and this assigns it."
        yield Hit(unit, node, f"{refuser.symbol}.{name}", message, raises="AttributeError")


def _on_other_objects(unit: Unit) -> Iterator[Hit]:
    for node in unit.of(ast.Attribute):
        if isinstance(node.ctx, ast.Store) and not (is_name(node.value, "self") and _is_method(unit)):
            old = _only_class(infer(unit.old, node.value))
            new = _only_class(infer(unit.new, node.value)) if old else None
            if old and new:
                yield from _hit(unit, node, old, new)


def _is_method(unit: Unit) -> bool:
    """Of a downstream class, which is judged as a whole."""
    return isinstance(unit.new, Function) and unit.new.owner is not None and not unit.new.upstream


def _on_self(unit: Unit) -> Iterator[Hit]:
    """From the class, since a large scan would skip a method that names only what a base has gained."""
    old, new = unit.classes or (None, None)
    if not old or not new or not classes.has_upstream_base(new):
        return
    refused = {name for name in new.setters if _refuser(new, name)}
    for method in unit.children() if refused else ():
        if isinstance(method.new, Function) and any(name in method.new.text for name in refused):
            for node in method.of(ast.Attribute):
                if node.attr in refused and isinstance(node.ctx, ast.Store) and is_name(node.value, "self"):
                    yield from _hit(method, node, old, new)


def check(unit: Unit) -> Iterator[Hit]:
    return _on_self(unit) if unit.classes else _on_other_objects(unit)


RULE = Rule("read-only-attribute", __doc__, code=check)
