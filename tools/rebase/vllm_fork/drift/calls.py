"""Downstream calls of upstream's functions, bound against each release."""

import ast
from typing import NamedTuple

from vllm_fork.drift.guesses import guess
from vllm_fork.drift.model import classes, signatures
from vllm_fork.drift.model.arguments import Arguments, Bound, bind, callee_of, forwarded_to, invocation
from vllm_fork.drift.model.inference import attribute, infer
from vllm_fork.drift.model.scopes import Class, Function, Scope
from vllm_fork.drift.model.signatures import Signature
from vllm_fork.drift.model.values import External, Values, class_of, present
from vllm_fork.drift.move import Unit
from vllm_fork.drift.syntax.nodes import last_name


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
    found = []
    for node in unit.of(ast.Call):
        olds, guessed = _signatures(unit.old, node), list[Signature]()
        if not olds and isinstance(node.func, ast.Attribute) and not infer(unit.old, node.func.value):
            receivers = guess(unit.move, node.func.value, node.func.attr)
            if any(receivers):
                olds, guessed = (_of_all(attribute(values, node.func.attr)) for values in receivers)
        if not olds or not any(map(_is_upstreams, olds)):
            continue
        owner = olds[0].owner
        if unit.move.is_patched(owner.parent, owner.name):
            continue
        unit.move.checked += 1
        news = guessed or _signatures(unit.new, node)
        if news:
            arguments = invocation(unit.new, node)[1]
            if _copied_record(unit.new, node):
                arguments = Arguments((), arguments.keywords, True, True)
            new = _best(news, arguments)
            same = [old for old in olds if old.name == new.signature.name]
            found.append(Call(unit, node, arguments, _best(same or olds, arguments), new))
    return found


def _best(options: list[Signature], arguments: Arguments) -> Attempt:
    bound = [Attempt(signature, bind(signature, arguments)) for signature in options]
    return min(bound, key=lambda option: len(option.bound.mismatches))


def _is_upstreams(signature: Signature) -> bool:
    owner = signature.owner
    if isinstance(owner, Function) and not owner.upstream and signature.more_keywords:
        onward = forwarded_to(signature)
        return bool(onward and onward.owner.upstream)
    return owner.upstream or (isinstance(owner, Class) and classes.has_upstream_base(owner))


def _copied_record(scope: Scope, node: ast.Call) -> ast.expr | None:
    """`x` in `dataclasses.replace(x, ...)` and `x._replace(...)`."""
    name = last_name(node.func)
    if name == "_replace" and isinstance(node.func, ast.Attribute):
        return node.func.value
    if name == "replace" and len(node.args) == 1 and node.keywords:
        return node.args[0]
    return None


def _signatures(scope: Scope, node: ast.Call) -> list[Signature]:
    if record := _copied_record(scope, node):
        copied = (cls for cls in map(class_of, infer(scope, record)) if cls and classes.is_record(cls))
        return [Signature(cls, signatures.fields(cls)) for cls in copied]
    callees = infer(scope, callee_of(node))
    if not callees or isinstance(callees[0], External):
        return _generated_constructor(scope, node)
    return _of_all(callees)


def _of_all(callees: Values) -> list[Signature]:
    return list(filter(None, map(signatures.of, present(callees))))


def _generated_constructor(scope: Scope, node: ast.Call) -> list[Signature]:
    """`super().__init__(...)` on a dataclass."""
    callee = node.func
    if not (
        isinstance(callee, ast.Attribute) and callee.attr == "__init__" and last_name(callee.value) == "super"
    ):
        return []
    owner = scope.owner if isinstance(scope, Function) else None
    return list(filter(None, [signatures.constructor(classes.mro(owner)[1:])])) if owner else []
