"""Dotted paths, such as `vllm.v1.worker.gpu_worker.Worker`, followed as far as they go."""

import re
from typing import NamedTuple

from vllm_fork.drift.model import classes, inference, names
from vllm_fork.drift.model.scopes import Class, Function, ModuleScope
from vllm_fork.drift.model.values import Callee, ClassRef, Instance, Super, Value, Values
from vllm_fork.drift.model.world import PACKAGE, World

PATH = re.compile(rf"{PACKAGE}(?:\.[A-Za-z_]\w*)+(?::[A-Za-z_][\w.]*)?")


class Followed(NamedTuple):
    values: Values
    holder: ModuleScope | Class | None  # What holds the last part, or lacks the first missing one.
    name: str
    exists: bool | None


def has(value: Value, name: str) -> bool | None:
    """Whether it has the attribute. None where that cannot be told."""
    if not name.isidentifier():  # It came from a string.
        return None
    if isinstance(value, ModuleScope):
        return names.exports(value, name)
    if isinstance(value, Callee):
        return _function_has(value.function, name)
    if not isinstance(value, Instance | ClassRef | Super) or not isinstance(value.cls, Class):
        return None
    order = classes.search_order(value)
    if any(classes.defines(cls, name) for cls in order):
        return True
    if any(classes.defines_indirectly(cls, name) for cls in order):
        return True
    if classes.inherits_from_outside(value.cls, name):
        return True
    # `__getattr__` answers neither for the class itself nor through `super()`.
    is_unknown = classes.is_open if isinstance(value, Instance) else classes.is_partly_unread
    return None if is_unknown(value.cls) else False


def _function_has(function: Function, name: str) -> bool | None:
    """A decorator may turn it into any object."""
    is_set = f"{function.name}.{name} = " in function.module.source.text
    return None if function.definition.decorators or name.startswith("__") or is_set else False


def _holder_of(value: Value) -> ModuleScope | Class | None:
    if isinstance(value, ClassRef):
        return value.cls
    return value if isinstance(value, ModuleScope) else None


def follow(world: World, path: str) -> Followed:
    top, *parts = path.replace(":", ".").split(".")
    values: Values = tuple(filter(None, [world.module(top)]))
    found = Followed(values, None, top, True if values else None)
    for index, name in enumerate(parts, 1):
        if not values:
            return Followed((), None, name, None)
        value = values[0]
        holder = _holder_of(value)
        inner = (
            world.module(f"{holder.name}.{name}")
            if isinstance(holder, ModuleScope) and index < len(parts)
            else None
        )
        values = (inner,) if inner else inference.attribute((value,), name)
        found = Followed(values, holder, name, has(value, name))
        if not found.exists:
            break
    return found
