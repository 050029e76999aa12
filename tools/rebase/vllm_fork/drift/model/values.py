"""What an expression may evaluate to. An empty tuple of values means that nothing is known."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, Union

from vllm_fork.drift.model.scopes import Class, Function, ModuleScope


class Instance(NamedTuple):
    cls: Class | str  # A class from outside is only a name: "int", "torch.Tensor".
    args: tuple[Values, ...] = ()
    literal: str | None = None


class ClassRef(NamedTuple):
    cls: Class
    exact: bool = True  # False for `type[C]`, which a subclass may fill.


class Callee(NamedTuple):
    function: Function
    receiver: Instance | ClassRef | None = None  # What fills its first parameter.


class Super(NamedTuple):
    cls: Class
    after: Class


class External(NamedTuple):
    name: str


Value = Union[Instance, ClassRef, Callee, Super, External, ModuleScope]  # noqa: UP007 (used before its parts exist)
Values = tuple[Value, ...]

UNKNOWN = External("?")
NONE = Instance("None")
MORE: Values = (External("..."),)  # The second argument of `tuple[T, ...]`.
_MAX_ALTERNATIVES = 12
_MAX_STRINGS = 300


def either(parts: Iterable[Values]) -> Values:
    """The union, which remembers that a part was unknown."""
    union = tuple({value: None for part in parts for value in part or (UNKNOWN,)})
    if len(union) > _MAX_ALTERNATIVES:
        # The strings of a Literal are all one type, however many they are.
        types = {value._replace(literal=None) if type(value) is Instance else value for value in union}
        if len(types) > _MAX_ALTERNATIVES or len(union) > _MAX_STRINGS:
            return ()
    return () if union == (UNKNOWN,) else union


def present(values: Values) -> Values:
    return tuple(value for value in values if value != NONE) if NONE in values else values


def class_of(value: Value) -> Class | None:
    cls = value.cls if isinstance(value, (Instance, ClassRef, Super)) else None
    return cls if isinstance(cls, Class) else None


def describe(values: Values) -> str:
    return " | ".join(dict.fromkeys(map(_describe, values))) or "?"


def _describe(value: Value) -> str:
    if isinstance(value, Instance):
        if value.literal is not None:
            return repr(value.literal)
        name = value.cls if isinstance(value.cls, str) else value.cls.name
        if name == "Callable" and value.args:
            return f"Callable[[{', '.join(map(describe, value.args[:-1]))}], {describe(value.args[-1])}]"
        return f"{name}[{', '.join(map(describe, value.args))}]" if any(value.args) else name
    if isinstance(value, ClassRef | Super):
        return f"type[{value.cls.name}]"
    return f"the function {value.function.name}" if isinstance(value, Callee) else value.name
