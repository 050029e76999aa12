"""A `collective_rpc` that vLLM's worker can no longer answer, or an extension that now clashes with it.

`collective_rpc("name")` finds the method by its name, so nothing fails until the call reaches a worker. A
`worker_extension_cls` may have no attribute that the worker class has too, or the engine refuses to start.
Rename the extension's method.
"""

import ast
import re
from collections.abc import Iterator

from vllm_fork.drift import dotted, whereabouts, workers
from vllm_fork.drift.model import classes, signatures, untyped
from vllm_fork.drift.model.arguments import bind, explain
from vllm_fork.drift.model.scopes import Class, Function
from vllm_fork.drift.model.values import Instance
from vllm_fork.drift.move import Hit, Move, Unit
from vllm_fork.drift.rules.rule import Rule


def _workers(move: Move) -> tuple[Class, Class] | None:
    old = untyped.worker_class(move.old)
    new = untyped.worker_class(move.new)
    return (old, new) if old and new else None


def _remote_call(unit: Unit, call: ast.Call, name: str, old: Class, new: Class) -> Hit | None:
    before = classes.method(old, name)
    after = classes.method(new, name)
    if before is None or before.owner is None:
        return None
    unit.move.checked += 1
    if after is None:
        if dotted.has(Instance(new), name) is not False:
            return None
        message = f"{new.name} no longer has {name}, which this calls on every worker."
        return Hit(unit, call, before.symbol, message, fix=whereabouts.of(unit.move, before.owner, name))
    arguments = workers.arguments_of(unit.new, call)
    was = signatures.of_method(before)
    now = signatures.of_method(after)
    mismatches = bind(now, arguments).mismatches
    if not mismatches or bind(was, arguments).mismatches:
        return None
    message = f"{now.name} now {explain(mismatches, now, arguments)}."
    return Hit(unit, call, after.symbol, message, *signatures.forms(was, now))


def _is_own_worker_method(move: Move, name: str) -> bool:
    """Then the plugin's own worker or extension may be the one that answers."""
    candidates = filter(untyped.is_named_as_worker, move.downstream_classes_near(f"def {name}("))
    return any(name in cls.bindings.names for cls in candidates)


def check_calls(unit: Unit) -> Iterator[Hit]:
    if isinstance(unit.new, Function) and "collective_rpc" not in unit.new.text:
        return
    for call in unit.of(ast.Call):
        name = workers.method_called(call)
        both = _workers(unit.move) if name else None
        hit = _remote_call(unit, call, name, *both) if name and both else None
        if name and hit and not _is_own_worker_method(unit.move, name):
            yield hit


def _is_given_as_extension(move: Move, cls: Class) -> bool:
    if not move.downstream_with("worker_extension_cls") and not move.downstream_with("worker-extension-cls"):
        return False
    for each in (cls, *cls.module.world.subclasses_of(cls)):
        by_path = re.compile(rf"""\.{each.name}["']|{each.name}\.__(?:qual)?name__""")
        if any(by_path.search(module.source.text) for module in move.downstream_with(each.name)):
            return True
    return False


def _declarer(worker: Class, name: str) -> Class | None:
    return next((base for base in classes.mro(worker) if classes.own_method(base, name)), None)


def check_extension(unit: Unit) -> Iterator[Hit]:
    cls = unit.classes[1] if unit.classes else None
    if cls is None or not untyped.is_named_as_worker(cls) or classes.has_upstream_base(cls):
        return
    both = _workers(unit.move)
    if both is None:
        return
    old, new = both
    for method in cls.methods:
        declarer = _declarer(new, method.name)
        if not declarer or method.name.startswith("__") or _declarer(old, method.name):
            continue
        if _is_given_as_extension(unit.move, cls):
            message = (
                f"{declarer.name} now has {method.name} too, so vLLM refuses {cls.name} as its extension."
            )
            symbol = f"{declarer.symbol}.{method.name}"
            yield Hit(unit, method.node, symbol, message, fix=f"rename {cls.name}.{method.name}")


RULE = Rule("worker-interface", __doc__, code=check_calls, function=check_extension)
