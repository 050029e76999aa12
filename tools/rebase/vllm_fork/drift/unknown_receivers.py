"""What can be said of a lost attribute, on an object whose class nothing shows."""

import ast
from collections.abc import Iterator

from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.values import External
from vllm_fork.drift.model.world import PACKAGE
from vllm_fork.drift.move import Hit, Move, Unit
from vllm_fork.drift.syntax.nodes import last_name


def _is_declared_downstream(move: Move, name: str) -> bool:
    declaration = rf"(?:def |\.|^    ){name}(?:\(self|: | = )|setattr\(.*\b{name}\b"
    return move.has_downstream_line(name, declaration)


def _is_gone_from_app_state(move: Move, name: str) -> bool:
    """The server keeps its handlers on FastAPI's `app.state`, which no class declares."""
    setting = rf"(?:\s|app\.)state\.{name} = "
    if not move.delta.removed.has(name, setting) or move.delta.appears_in_new(name, rf"state\.{name} = "):
        return False
    return not _is_declared_downstream(move, name)


def _may_be_upstreams(unit: Unit, receiver: ast.expr) -> bool:
    """Not in a file that says nothing of vLLM, nor if another package has just built it."""
    module = unit.new.module
    if PACKAGE not in module.path and PACKAGE not in module.source.text:
        return False
    bindings = unit.new.bindings.names.get(receiver.id, []) if isinstance(receiver, ast.Name) else []
    calls = [binding.node for binding in bindings if isinstance(binding.node, ast.Call)]
    built_by = (value for call in calls for value in infer(unit.old, call.func))
    return not any(isinstance(value, External) and "." in value.name for value in built_by)


def check(unit: Unit, node: ast.expr, receiver: ast.expr, name: str, effect: str) -> Iterator[Hit]:
    """Nothing types the receiver. But if only upstream had the name, and has dropped it, that is telling."""
    move = unit.move
    if move.is_fork or "_" not in name.strip("_"):
        return
    changed = move.delta.names
    if last_name(receiver) == "state" and _is_gone_from_app_state(move, name):
        message = f"The server no longer sets state.{name}.{effect}"
        yield Hit(unit, node, f"state.{name}", message, raises="AttributeError")
        return
    if name not in changed.lost or name in changed.owners or not _may_be_upstreams(unit, receiver):
        return
    if _is_declared_downstream(move, name):
        return
    if move.is_named_in_new(name):
        move.unresolved += 1
        return
    message = f"Nothing in vLLM has {name} any more, and {ast.unparse(receiver)} may be vLLM's.{effect}"
    yield Hit(unit, node, name, message, severity="warning", raises="AttributeError")
