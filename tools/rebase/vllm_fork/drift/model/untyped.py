"""Types for downstream parameters that have no annotation."""

from __future__ import annotations

import ast

from vllm_fork.drift.model import classes, hints, inference, names
from vllm_fork.drift.model.scopes import Function
from vllm_fork.drift.model.values import ClassRef, Instance, Values, class_of
from vllm_fork.drift.model.world import PACKAGE, World
from vllm_fork.drift.syntax.nodes import keyword_of, last_name

_MAX_CALLERS = 3


def by_convention(world: World, name: str) -> Values:
    """Everyone calls a CacheConfig `cache_config`."""
    config = world.module(f"{PACKAGE}.config") if name.endswith("_config") else None
    found = names.exported(config, name.title().replace("_", "")) if config else ()
    return tuple(Instance(value.cls) for value in found if isinstance(value, ClassRef))


def patched_onto(function: Function) -> Values:
    """What the first parameter is, in a function that is set on one of upstream's classes."""
    for link, cls in function.module.world.linked(function, "receiver", "class receiver"):
        return (Instance(cls),) if link.kind == "receiver" else (ClassRef(cls, exact=False),)
    return ()


def from_use(function: Function, name: str) -> Values:
    """What the overridden method declares, or else what callers in the same file pass."""
    if f"{name}." not in function.text and f"attr({name}," not in function.text:
        return ()
    owner = function.owner or next(filter(None, map(class_of, patched_onto(function))), None)
    base = classes.method(owner, function.name, upstream_only=True) if owner else None
    if base:
        args = base.head.args
        same = [arg for arg in (*args.args, *args.kwonlyargs) if arg.arg == name]
        return hints.declared(base, same[0].annotation) if same else ()
    return by_convention(function.module.world, name) or _from_callers(function, name)


def _from_callers(function: Function, name: str) -> Values:
    order = [arg.arg for arg in function.head.args.args]
    order = order[1:] if function.owner and not function.decorated("staticmethod") else order
    everyone = function.module.functions
    callers = [caller for caller in everyone if caller is not function and f"{function.name}(" in caller.text]
    for caller in callers[:_MAX_CALLERS]:
        for call in caller.nodes.of(ast.Call):
            if last_name(call.func) == function.name:
                argument = keyword_of(call, name) or dict(zip(order, call.args, strict=False)).get(name)
                values = inference.infer(caller, argument) if argument else ()
                if any(map(class_of, values)):
                    return values
    return ()
