"""An import of a module or a name that upstream removed or moved.

The import raises ImportError. That includes a name that a package no longer re-exports, one that left
a lazy `__getattr__` table, and one that is now imported only under TYPE_CHECKING. Import it from its
new home, or catch ImportError to serve both releases.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift import whereabouts
from vllm_fork.drift.model import names
from vllm_fork.drift.model.scopes import Module
from vllm_fork.drift.model.world import PACKAGE
from vllm_fork.drift.move import Hit, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import Located


def check(unit: Unit) -> Iterator[Hit]:
    for plain in unit.of(ast.Import):
        for alias in plain.names:
            if (old := _upstream_module(unit, alias.name)) and not unit.move.new.module(alias.name):
                yield _module_gone(unit, alias, old, whereabouts.of_module(unit.move, old))
    for node in unit.of(ast.ImportFrom):
        origin = unit.new.module.absolute(node)
        if old := _upstream_module(unit, origin):
            yield from _names(unit, node, old, unit.move.new.module(origin))


def _upstream_module(unit: Unit, name: str) -> Module | None:
    module = unit.move.old.module(name)
    if module and module.upstream:
        unit.move.checked += 1
        return module
    unit.move.unresolved += not module and name.partition(".")[0] == PACKAGE
    return None


def _module_gone(unit: Unit, node: Located, old: Module, fix: str | None) -> Hit:
    message = f"The module {old.name} is gone."
    return Hit(unit, node, old.name, message, old=old.path, fix=fix, raises="ImportError")


def _names(unit: Unit, node: ast.ImportFrom, old: Module, new: Module | None) -> Iterator[Hit]:
    move = unit.move
    if new is None:
        fixes = [whereabouts.of(move, old, alias.name) for alias in node.names if alias.name != "*"]
        yield _module_gone(
            unit, node, old, "; ".join(filter(None, fixes)) or whereabouts.of_module(move, old)
        )
        return
    for alias in node.names:
        name = alias.name
        gone = name != "*" and names.exports(new, name) is False and names.exports(old, name)
        if gone and unit.owns(alias.lineno) and not move.is_patched(old, name):
            message = f"{old.name} no longer has {name}."
            if name in new.bindings.names:
                message = f"{old.name} now has {name} only under TYPE_CHECKING."
            was, fix = f"from {old.name} import {name}", whereabouts.of(move, old, name)
            yield Hit(unit, alias, f"{old.name}.{name}", message, old=was, fix=fix, raises="ImportError")


RULE = Rule("removed-import", __doc__, code=check)
