"""A monkey-patch whose target is gone.

Assigning to a module or a class never fails, so the patch silently stops working. `mock.patch.object`
raises AttributeError. Patch the name where upstream now looks it up.
"""

import re
from collections.abc import Iterator

from vllm_fork.drift import dotted, whereabouts
from vllm_fork.drift.delta import use_of
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.scopes import Class, ModuleScope
from vllm_fork.drift.move import Hit, Move, Severity
from vllm_fork.drift.patches import MonkeyPatch
from vllm_fork.drift.rules.rule import Rule


def _only_passes_through(module: ModuleScope | Class, name: str) -> bool:
    """Whether the module imports the name and makes no use of it."""
    bindings = module.bindings.names.get(name, [])
    if not bindings or any(binding.kind != "import" for binding in bindings):
        return False
    return len(re.findall(rf"""{name}\b(?<!["'\w]{name})""", module.module.source.text)) <= len(bindings)


def _was_used_there(module: ModuleScope | Class, name: str) -> bool:
    return isinstance(module, ModuleScope) and bool(re.search(rf"{use_of(name)}\(", module.source.text))


def _is_taken_from(move: Move, module: ModuleScope | Class, name: str) -> bool:
    """Whether upstream may still get the name through this module. A fork's scan does not look."""
    leaf = module.name.rpartition(".")[2]
    taking = rf"{leaf}[.:]{name}\b|{leaf} import (?:\([^)]*|.*)(?:\b{name}\b|\*)|{leaf} as "
    return move.is_fork or move.delta.appears_in_new(name, taking)


def check(patch: MonkeyPatch) -> Iterator[Hit]:
    name = patch.name
    holder = patch.old.scope
    move = patch.unit.move
    if not dotted.has(patch.old.holder, name):
        return
    move.checked += 1
    if isinstance(holder, Class):
        holder = next((cls for cls in classes.mro(holder) if classes.defines(cls, name)), holder)
    symbol = f"{holder.symbol}.{name}"
    now = patch.new.holder
    if dotted.has(now, name) is False and not patch.by_path:
        message = f"{patch.old.scope.name} no longer has {name}, so patching it there has no effect."
        fix = whereabouts.of(move, holder, name)
        yield Hit(patch.unit, patch.node, symbol, message, old=symbol, fix=fix, raises="AttributeError")
    elif _only_passes_through(patch.new.scope, name) and not _only_passes_through(holder, name):
        is_unseen = _was_used_there(holder, name) and not _is_taken_from(move, patch.new.scope, name)
        effect = "upstream never sees this patch" if is_unseen else "its callers may not see this patch"
        message = f"{patch.new.scope.name} now only re-exports {name}, so {effect}."
        fix = whereabouts.of(move, holder, name)
        severity: Severity = "error" if is_unseen else "warning"
        yield Hit(patch.unit, patch.node, symbol, message, old=symbol, fix=fix, severity=severity)


RULE = Rule("patch-target", __doc__, patch=check)
