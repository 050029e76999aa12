"""Downstream calls of upstream's functions, bound against each release."""

import ast
from typing import NamedTuple

from vllm_fork.drift.guesses import guess_class
from vllm_fork.drift.model import classes, signatures
from vllm_fork.drift.model.arguments import (
    Arguments,
    Bound,
    bind,
    callee_of,
    forwarded_to,
    invocation,
    passed_through,
)
from vllm_fork.drift.model.inference import attribute, infer
from vllm_fork.drift.model.scopes import Class, CodeScope, Function
from vllm_fork.drift.model.signatures import Signature
from vllm_fork.drift.model.values import Callee, ClassRef, External, Values, class_of, present
from vllm_fork.drift.move import Unit
from vllm_fork.drift.syntax.nodes import last_name

_BARE_BASES = {"object", "ABC", "ABCMeta", "Generic", "Module"}


class Attempt(NamedTuple):
    signature: Signature
    bound: Bound


class Call(NamedTuple):
    unit: Unit
    node: ast.Call
    arguments: Arguments
    old: Attempt
    new: Attempt

    @property
    def symbol(self) -> str:
        owner = self.new.signature.owner
        if isinstance(owner, Class):
            owner = next((cls for cls in classes.mro(owner) if cls.upstream), owner)
        return owner.symbol


def calls_in(unit: Unit) -> list[Call]:
    return list(filter(None, (_call(unit, node) for node in unit.of(ast.Call))))


def _call(unit: Unit, node: ast.Call) -> Call | None:
    olds = _signatures(unit.old, node)
    news: list[Signature] = []
    if not olds and isinstance(node.func, ast.Attribute):
        before, after = guess_class(unit, node.func.value, node.func.attr)
        olds = _of_all(attribute(before, node.func.attr))
        news = _of_all(attribute(after, node.func.attr))
    if not olds:
        return None
    # Through `super()`, a method that upstream's base has gained now comes before a downstream one.
    may_be_shadowed = isinstance(node.func, ast.Attribute) and last_name(node.func.value) in ("super", "self")
    if not may_be_shadowed and not any(map(_is_upstreams, olds)):
        return None
    news = news or _signatures(unit.new, node)
    owner = olds[0].owner
    if not any(map(_is_upstreams, olds + news)):
        return None
    if unit.move.is_patched(owner.parent, owner.name) and not _is_saved_original(unit.old, node):
        return None
    unit.move.checked += 1
    if not news:
        return None
    arguments = invocation(unit.new, node)[1]
    if _copied_record(unit.new, node):
        arguments = Arguments((), arguments.keywords, True, True)
    new = _best(news, arguments)
    same = [old for old in olds if old.name == new.signature.name]
    return Call(unit, node, arguments, _best(same or olds, arguments), new)


def _is_saved_original(scope: CodeScope, node: ast.Call) -> bool:
    """`original = Class.method`, which a patch keeps under another name and calls."""
    callee = callee_of(node)
    functions = [value.function for value in infer(scope, callee) if isinstance(value, Callee)]
    return bool(functions) and functions[0].name != last_name(callee)


def _best(options: list[Signature], arguments: Arguments) -> Attempt:
    bound = [Attempt(signature, bind(signature, arguments)) for signature in options]
    return min(bound, key=lambda option: len(option.bound.mismatches))


def _is_upstreams(signature: Signature) -> bool:
    owner = signature.owner
    if isinstance(owner, Function) and not owner.upstream and signature.more_keywords:
        onward = forwarded_to(signature)
        return bool(onward and onward.owner.upstream)
    return owner.upstream or (isinstance(owner, Class) and classes.has_upstream_base(owner))


def _copied_record(scope: CodeScope, node: ast.Call) -> ast.expr | None:
    """`x` in `dataclasses.replace(x, ...)` and `x._replace(...)`."""
    name = last_name(node.func)
    if name == "_replace" and isinstance(node.func, ast.Attribute):
        return node.func.value
    if name == "replace" and len(node.args) == 1 and node.keywords:
        return node.args[0]
    return None


def _signatures(scope: CodeScope, node: ast.Call) -> list[Signature]:
    if record := _copied_record(scope, node):
        copied = (cls for cls in map(class_of, infer(scope, record)) if cls and classes.is_record(cls))
        return [Signature(cls, signatures.fields(cls)) for cls in copied]
    callees = infer(scope, callee_of(node))
    if all(isinstance(callee, External) for callee in callees):
        return _generated_constructor(scope, node)
    return _of_all(callees)


def _of_all(callees: Values) -> list[Signature]:
    found = []
    for callee in present(callees):
        signature = signatures.of(callee)
        if signature is None and isinstance(callee, ClassRef) and callee.exact:
            signature = _bare_constructor(classes.mro(callee.cls))
        if signature:
            found.append(passed_through(signature))
    return found


def _bare_constructor(order: tuple[Class, ...]) -> Signature | None:
    """Of classes that define no `__init__`, and so take nothing."""
    for cls in order:
        has_own = {"__init__", "__new__"} & cls.bindings.names.keys() or cls.node.decorator_list
        if has_own or not classes.lineage(cls).outside <= _BARE_BASES:
            return None
    return Signature(order[0], ()) if order else None


def _generated_constructor(scope: CodeScope, node: ast.Call) -> list[Signature]:
    """`super().__init__(...)` where no base writes one out: a dataclass's, or `object`'s."""
    callee = node.func
    owner = scope.owner if isinstance(scope, Function) else None
    if not owner or not isinstance(callee, ast.Attribute) or callee.attr != "__init__":
        return []
    if last_name(callee.value) != "super":
        return []
    above = classes.mro(owner)[1:]
    signature = signatures.constructor(above)
    if signature is None and classes.lineage(owner).outside <= _BARE_BASES:
        signature = _bare_constructor(above)
    return [signature] if signature else []
