"""Whether a method of upstream's can still run on a downstream subclass."""

import re

from vllm_fork.drift.callers import is_inherited
from vllm_fork.drift.index.declarations import CALLED_AS_OBJECT
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.scopes import Class, Function
from vllm_fork.drift.move import Move


def is_reached(move: Move, cls: Class, method: Function, constructors: set[Function] | None = None) -> bool:
    """False if all that leads to it is overridden or skipped. `constructors` are those that run, if known."""
    seen: set[Function] = set()

    def users_of(name: str) -> list[Function]:
        use = re.compile(rf"(self|super\(\))\.{name}\b(?!: | = )")
        methods = (each for base in classes.mro(cls) for each in base.methods)
        return [each for each in methods if name in each.text and use.search(each.text)]

    def leads_on(user: Function, name: str) -> bool:
        """`self._step = self.name` only matters if something that runs uses `_step`."""
        holders = re.findall(rf"self\.(_\w+) = self\.{name}\n", user.text + "\n")
        if len(holders) < len(re.findall(rf"\.{name}\b", user.text)):
            return True
        return any(runs(other) for holder in holders for other in users_of(holder))

    def runs(function: Function) -> bool:
        if function in seen or not is_inherited(cls, function):
            return False
        if function.name == "__init__":
            return constructors is None or function in constructors
        if not function.upstream or _is_called_from_outside(move, function):
            return True
        seen.add(function)
        users = users_of(function.name)
        return not users or any(leads_on(user, function.name) and runs(user) for user in users)

    while isinstance(method.parent, Function):
        method = method.parent
    return runs(method)


def _is_called_from_outside(move: Move, method: Function) -> bool:
    name = method.name
    if name.startswith("__") or name in CALLED_AS_OBJECT:
        return True
    if name.startswith("_"):
        return False
    if f"self.{name}" not in method.module.source.text:
        return True  # Nothing else can explain why it exists.
    use = rf'{name}\b(?:(?<=\.{name})(?<!self\.{name})|(?<="{name})")'
    if any(re.search(use, module.source.text) for module in move.downstream_with(name)):
        return True
    return move.delta.appears_in_new(name, use)
