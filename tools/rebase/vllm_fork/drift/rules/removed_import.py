"""An import of a module or a name that upstream removed or moved.

The import raises ImportError. That includes a name that a package no longer re-exports, one that left
a lazy `__getattr__` table, and one that is now imported only under TYPE_CHECKING. Import it from its
new home, or catch ImportError to serve both releases.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift import whereabouts
from vllm_fork.drift.fixes import imports
from vllm_fork.drift.fixes.edits import Repair
from vllm_fork.drift.model import names
from vllm_fork.drift.model.scopes import ModuleScope
from vllm_fork.drift.move import Hit, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import Located


def check(unit: Unit) -> Iterator[Hit]:
    for plain in unit.of(ast.Import):
        for alias in plain.names:
            old = _upstream_module(unit, alias.name)
            if old and not unit.move.new.module(alias.name):
                yield _plain_import(unit, plain, alias, old)
    for node in unit.of(ast.ImportFrom):
        origin = unit.new.module.absolute(node)
        if old := _upstream_module(unit, origin):
            yield from _names(unit, node, old, unit.move.new.module(origin))


def _upstream_module(unit: Unit, name: str) -> ModuleScope | None:
    module = unit.move.old.module(name)
    if module and module.upstream:
        unit.move.checked += 1
        return module
    return None


def _module_gone(unit: Unit, node: Located, old: ModuleScope, fix: str | None, repair: Repair | None) -> Hit:
    message = f"The module {old.name} is gone."
    return Hit(unit, node, old.name, message, old=old.path, fix=fix, raises="ImportError", repair=repair)


def _plain_import(unit: Unit, node: ast.Import, alias: ast.alias, old: ModuleScope) -> Hit:
    home = whereabouts.module_home(unit.move, old)
    repair = None
    if home and whereabouts.keeps_its_names(unit.move, old, home):
        repair = imports.of_module(unit.new.module, node, alias, home)
    return _module_gone(
        unit, alias, old, whereabouts.of_module(unit.move, old, unit.new.module.source.text), repair
    )


def _names(unit: Unit, node: ast.ImportFrom, old: ModuleScope, new: ModuleScope | None) -> Iterator[Hit]:
    move = unit.move
    if new is None:
        named = [alias for alias in node.names if alias.name != "*"]
        if any(names.exports(old, alias.name) is False for alias in named):
            return  # It failed in the old release too.
        homes = {alias: whereabouts.home_of(move, old, alias.name) for alias in named}
        hints = dict.fromkeys(home.hint for home in homes.values() if home)
        exact = {alias: home for alias, home in homes.items() if home and home.is_exact}
        repair = imports.of_names(unit.new.module, node, exact) if len(exact) == len(node.names) else None
        yield _module_gone(unit, node, old, "; ".join(hints) or whereabouts.of_module(move, old), repair)
        return
    gone = [alias for alias in node.names if _is_gone(unit, alias, old, new)]
    homes = {alias: whereabouts.home_of(move, old, alias.name) for alias in gone}
    exact = {alias: home for alias, home in homes.items() if home and home.is_exact}
    repair = imports.of_names(unit.new.module, node, exact) if exact else None
    for alias, home in homes.items():
        message = f"{old.name} no longer has {alias.name}."
        if alias.name in new.bindings.names:
            message = f"{old.name} now has {alias.name} only under TYPE_CHECKING."
        yield Hit(
            unit,
            alias,
            f"{old.name}.{alias.name}",
            message,
            old=f"from {old.name} import {alias.name}",
            fix=home.hint if home else None,
            raises="ImportError",
            repair=repair if alias in exact else None,
        )


def _is_gone(unit: Unit, alias: ast.alias, old: ModuleScope, new: ModuleScope) -> bool:
    name = alias.name
    if name == "*" or names.exports(new, name) is not False or not names.exports(old, name):
        return False
    return unit.owns(alias.lineno) and not unit.move.is_patched(old, name)


RULE = Rule("removed-import", __doc__, code=check)
