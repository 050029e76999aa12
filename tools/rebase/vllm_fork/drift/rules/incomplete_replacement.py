"""A class that stands in for one of upstream's, and lacks a method that upstream now calls.

The class is patched in, or its instance is stored where upstream keeps its own, and it does not inherit
from the original, so it gains nothing when the original grows. The call raises AttributeError. Add the
method, or inherit.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift import dotted
from vllm_fork.drift.callers import Site, calls_named
from vllm_fork.drift.model import classes, signatures
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class
from vllm_fork.drift.model.values import Instance, class_of
from vllm_fork.drift.move import Hit, Move, Unit
from vllm_fork.drift.replacements import unrelated_originals
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import is_name


def _caller(move: Move, original: Class, name: str) -> Site | None:
    for site in calls_named(move, original.module.world, name):
        callee = site.callee
        outside = isinstance(callee, ast.Attribute) and not is_name(callee.value, "self", "cls")
        receivers = infer(site.caller, callee.value) if isinstance(callee, ast.Attribute) and outside else ()
        if any(class_of(value) in classes.mro(original) for value in receivers):
            return site
    return None


def check(unit: Unit) -> Iterator[Hit]:
    originals = unrelated_originals(unit)
    ours = unit.new
    if not originals or not isinstance(ours, Class):
        return
    stand_in = unit.move.stand_in(ours)
    if not stand_in or stand_in.how == "alike":
        return
    old, new = originals
    for method in (method for base in classes.mro(new) for method in base.methods):
        name = method.name
        if name.startswith("__") or dotted.has(Instance(ours), name) is not False:
            continue
        if (site := _caller(unit.move, new, name)) and not _caller(unit.move, old, name):
            message = f"{ours.name} stands in for {new.name} and lacks {name}, which {site} now calls."
            form = str(signatures.of_method(method))
            yield Hit(unit, ours.node, method.symbol, message, new=form, fix=f"add {name}")


RULE = Rule("incomplete-replacement", __doc__, code=check)
