"""A generic class that is given type arguments which it no longer takes.

Python evaluates a base, and the annotations of a signature, as it defines the class or the function. So
importing the file raises TypeError, unless the annotation is quoted or the file postpones annotations.
"""

import ast
import re
from collections.abc import Iterator

from vllm_fork.drift import annotations
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class, CodeScope
from vllm_fork.drift.model.values import ClassRef, Values
from vllm_fork.drift.move import Hit, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import last_name

_SUBSCRIPTED = re.compile(r"([A-Z]\w+)\[")
_PLAIN_BASES = {"ABC", "ABCMeta", "object", "Module", "Protocol", "Generic"}


def _parts(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _arity(values: Values) -> int | None:
    """The most type arguments that one of upstream's classes takes. None where that cannot be told."""
    cls = values[0].cls if len(values) == 1 and isinstance(values[0], ClassRef) else None
    if cls is None or not cls.upstream or f"class {cls.name}[" in cls.text:
        return None
    subscripted = [base for base in cls.node.bases if isinstance(base, ast.Subscript)]
    for base in subscripted:
        if last_name(base.value) in ("Generic", "Protocol"):
            return len(_parts(base))
    has_hook = any("__class_getitem__" in base.bindings.names for base in classes.mro(cls))
    return None if subscripted or has_hook or classes.lineage(cls).outside - _PLAIN_BASES else 0


def _hits(unit: Unit, old: CodeScope, new: CodeScope, expressions: list[ast.expr]) -> Iterator[Hit]:
    for node in (node for each in expressions for node in ast.walk(each)):
        if not isinstance(node, ast.Subscript):
            continue
        given = len(_parts(node))
        before = _arity(infer(old, node.value))
        if before is None or before < given:
            continue
        news = infer(new, node.value)
        after = _arity(news)
        if after is not None and after < given and isinstance(news[0], ClassRef):
            cls = news[0].cls
            message = f"{cls.name} now takes {after or 'no'} type arguments, and this gives it {given}."
            yield Hit(unit, node, cls.symbol, message, raises="TypeError")


def check(unit: Unit) -> Iterator[Hit]:
    if isinstance(unit.new, Class) and unit.old.parent:
        yield from _hits(unit, unit.old.parent, unit.new.parent, unit.new.node.bases)
    for inner, annotation in annotations.evaluated(unit, _SUBSCRIPTED):
        around = annotations.around(inner)
        yield from _hits(inner, around.old, around.new, [annotation])


RULE = Rule("type-arguments", __doc__, function=check)
