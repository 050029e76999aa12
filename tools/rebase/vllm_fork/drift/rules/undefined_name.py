"""A name that the surrounding code no longer binds.

A fork's line uses a local variable, a parameter or an import of upstream's, and upstream dropped or
renamed it, or moved the function to a module that does not import it. `from vllm... import *` can lose
a name in the same way. The line raises NameError.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift import successors, whereabouts
from vllm_fork.drift.model import names
from vllm_fork.drift.model.scopes import CodeScope
from vllm_fork.drift.move import Hit, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import start


def _is_bound(scope: CodeScope, node: ast.Name) -> bool | None:
    if found := names.binder(scope, node.id, start(node)):
        return not all(binding.typing_only for binding in found[0].bindings.names[node.id])
    return names.exports(scope.module, node.id)


def check(unit: Unit) -> Iterator[Hit]:
    if not unit.move.is_fork and not unit.new.module.bindings.stars:
        return
    seen = set(names.BUILTINS)
    for node in sorted(unit.of(ast.Name), key=start):
        if node.id in seen or not isinstance(node.ctx, ast.Load):
            continue
        if _is_bound(unit.new, node) is False and _is_bound(unit.old, node):
            seen.add(node.id)
            home = (names.binder(unit.old, node.id, start(node)) or (unit.old.module,))[0]
            message = f"Nothing binds {node.id} in {unit.new.qualname or unit.new.name} any more."
            yield Hit(
                unit,
                node,
                f"{home.symbol}.{node.id}",
                message,
                fix=_fix(unit, home, node.id),
                raises="NameError",
            )


def _fix(unit: Unit, home: CodeScope, name: str) -> str | None:
    if home is not home.module:
        gained = unit.new.bindings.names.keys() - home.bindings.names.keys()
        successor = successors.find(unit.move.delta, name, gained)
        return f"upstream now uses {successor.name} in its place" if successor else None
    for module in (home.module, *names.starred_modules(home.module)):
        if module and name in module.bindings.names:
            return whereabouts.of(unit.move, module, name)
    return None


RULE = Rule("undefined-name", __doc__, code=check)
