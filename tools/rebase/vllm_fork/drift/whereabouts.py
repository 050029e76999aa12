"""The likely fix for something that is gone: where it went."""

import ast
import difflib
import re
from collections.abc import Iterable

from vllm_fork.drift.model import classes, names
from vllm_fork.drift.model.scopes import Class, Function, Module, Scope
from vllm_fork.drift.model.values import Callee, ClassRef
from vllm_fork.drift.model.world import PACKAGE, module_name
from vllm_fork.drift.move import Move

_ALIKE_NAMES = 0.6


def closest(name: str, options: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(name, sorted(options), 1, _ALIKE_NAMES)), None)


def of(move: Move, holder: Module | Class, name: str) -> str | None:
    """`holder` is the old release's module or class that had the name."""
    if isinstance(holder, Module):
        return move.once(("whereabouts", holder, name), lambda: _of_global(move, holder, name))
    return move.once(("whereabouts", holder, name), lambda: _of_member(move, holder, name))


def of_module(move: Move, module: Module) -> str | None:
    if home := move.delta.file_home(module.path):
        return f"moved to {module_name(home)}"
    first = next(iter(module.definitions()), None)
    return f"{first.name} {found}" if first and (found := _of_definition(move, first)) else None


def _of_definition(move: Move, old: Scope) -> str | None:
    place = move.delta.locate(old.module.path, old.qualname)
    if place is None:
        return None
    verb = "moved" if place.qualname.rpartition(".")[2] == old.name else "renamed"
    return f"{verb} to {module_name(place.path)}.{place.qualname}"


def _of_global(move: Move, module: Module, name: str) -> str | None:
    for value in names.exported(module, name):
        if isinstance(value, Module):
            still_there = move.new.module(value.name)
            return f"import {value.name} itself" if still_there else of_module(move, value)
        scope = (
            value.cls
            if isinstance(value, ClassRef)
            else value.function
            if isinstance(value, Callee)
            else None
        )
        if scope and (found := _of_definition(move, scope)):
            return found
    for binding in module.bindings.names.get(name, []):
        if isinstance(binding.node, ast.ImportFrom) and binding.alias:
            source = module.absolute(binding.node)
            origin = move.new.module(source)
            if not source.startswith(PACKAGE) or (origin and names.exports(origin, binding.alias.name)):
                return f"import it from {source}"
    definition = re.compile(rf"^(?:(?:async def|def|class) {name}\b|{name}(?::.*)? = )".encode(), re.M)
    added, removed = move.delta.added, move.delta.removed
    homes = [
        path
        for path in added.paths_with(name)
        if definition.search(added[path].whole) and not definition.search(removed[path].whole)
    ]
    if len(homes) == 1:
        return f"moved to {module_name(homes[0])}.{name}"
    now = move.new.module(module.name)
    alike = closest(name, now.bindings.names.keys() - module.bindings.names.keys()) if now else None
    return f"perhaps {module.name}.{alike}" if alike else None


def members(cls: Class) -> set[str]:
    return {name for base in classes.mro(cls) for name in (*base.bindings.names, *base.setters)}


def same_scope(move: Move, old: Scope) -> Scope | None:
    module = move.new.module(old.module.name)
    return module.find(old.qualname) if module else None


def _of_member(move: Move, cls: Class, name: str) -> str | None:
    function = classes.own_method(cls, name)
    if isinstance(function, Function) and (found := _of_definition(move, function)):
        return found
    if cls.module.name.startswith(f"{PACKAGE}.config"):
        for path in move.delta.added.paths_with(name, f"\n    {name}: "):
            module = move.new.module_at(path) if path.startswith(f"{PACKAGE}/config/") else None
            for other in module.definitions() if module else ():
                if isinstance(other, Class) and name in other.bindings.names:
                    return f"moved to {other.symbol}.{name}"
    now = same_scope(move, cls)
    alike = closest(name, members(now) - members(cls)) if isinstance(now, Class) else None
    return f"perhaps {cls.name}.{alike}" if alike else None
