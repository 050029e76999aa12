"""An override of a method that upstream removed, renamed or stopped calling.

Nothing is raised: the override is simply never run, and upstream's behaviour comes back. Move it to the
method that took over. It is only a warning where downstream code calls the method itself, and for a class
attribute that upstream no longer declares.
"""

import ast
import re
from collections.abc import Iterator

from vllm_fork.drift import dotted, whereabouts
from vllm_fork.drift.delta import use_of
from vllm_fork.drift.fixes import renames
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.fit import known
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class, CodeScope, Function
from vllm_fork.drift.model.values import Instance, Values, class_of, present
from vllm_fork.drift.move import Hit, Move, Severity, Unit
from vllm_fork.drift.replacements import Replacement
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import Located, last_name


def _is_gone(cls: Class, name: str) -> bool:
    bases = [base for base in classes.mro(cls)[1:] if base.upstream]
    return not classes.is_open(cls) and all(dotted.has(Instance(base), name) is False for base in bases)


def _may_be(receivers: Values, cls: Class) -> bool:
    """Doubt is a yes."""
    if not known(receivers):
        return True
    others = filter(None, map(class_of, receivers))
    return any(cls in classes.mro(other) or other in classes.mro(cls) for other in others)


def _uses_in(scope: CodeScope, name: str) -> Iterator[tuple[CodeScope, ast.Attribute]]:
    """A method of the same name only hands the call on, and is as much an orphan."""
    if isinstance(scope, Function) and (scope.name == name or f".{name}" not in scope.text):
        return
    for node in scope.nodes.of(ast.Attribute):
        if node.attr == name and isinstance(node.ctx, ast.Load) and last_name(node.value) != "super":
            yield scope, node
    for child in scope.definitions():
        yield from _uses_in(child, name)


def _used_downstream(move: Move, cls: Class, name: str) -> bool:
    """Judged by the receiver, since other classes may have a method of this name."""
    modules = [cls.module] if move.is_fork else move.downstream_with(f".{name}")
    uses = (use for module in modules for use in _uses_in(module, name))
    return any(_may_be(present(infer(scope, node.value)), cls) for scope, node in uses)


def _still_called(move: Move, cls: Class, name: str) -> bool:
    """By an inherited method, or by a new caller that looks the method up by name."""
    by_name = rf'attr\(\s*[\w.]+,\s*"{name}"'
    use = re.compile(rf"self\.{name}\b|{by_name}")
    if any(use.search(base.text) for base in classes.mro(cls)[1:] if base.upstream):
        return True
    return move.delta.added.has(name, by_name)


def _lost_its_callers(move: Move, base: Function) -> bool:
    use = use_of(base.name)
    text = base.module.source.text
    if text.count(f".{base.name}(") > text.count(f"super().{base.name}("):
        return False
    delta = move.delta
    dropped = delta.removed.has(base.name, rf"\.{base.name}\b" if base.owner else rf"{use}\(")
    return dropped and not delta.appears_in_new(base.name, rf"{use}(?<!super\(\)\.{base.name})")


def check(replacement: Replacement) -> Iterator[Hit]:
    move = replacement.unit.move
    name = replacement.name
    old = replacement.old.base
    new = replacement.new.base
    cls = replacement.new.holder
    if not old or name.startswith("__") or name in ("forward", "forward_oot"):
        return
    home = None
    if new:
        if not move.once(("uncalled", new), lambda: _lost_its_callers(move, new)):
            return
        cause = f"Upstream no longer calls {new.qualname}"
        effect = "this never runs"
    else:
        if not isinstance(cls, Class) or not old.owner or move.is_patched(cls, name):
            return
        if not _is_gone(cls, name) or _still_called(move, cls, name):
            return
        cause = f"{old.qualname} is gone"
        effect = "this overrides nothing and never runs"
        home = whereabouts.home_of(move, old.owner, name)
    is_reached = isinstance(cls, Class) and _used_downstream(move, cls, name)
    if is_reached:
        effect = "only downstream code reaches this"
    was_used = move.delta.removed.paths_with(name, rf"""[."]{name}\b""" if old.owner else use_of(name))
    severity: Severity = "error" if was_used and not is_reached else "warning"
    repair = None
    if home and home.is_exact and not is_reached and replacement.kind == "override":
        is_free = isinstance(cls, Class) and all(
            b.upstream or not classes.defines(b, home.name) for b in classes.mro(cls)
        )
        repair = renames.of_method(replacement.new.function, home.name) if is_free else None
    yield Hit(
        replacement.unit,
        replacement.node,
        old.symbol,
        f"{cause}, so {effect}.",
        old.qualname,
        fix=home.hint if home else None,
        severity=severity,
        repair=repair,
    )


def check_attributes(unit: Unit) -> Iterator[Hit]:
    old, new = unit.classes or (None, None)
    if not old or not new or classes.is_record(new):
        return
    for name, bindings in new.bindings.names.items():
        base = next((b for b in classes.mro(old)[1:] if b.upstream and name in b.bindings.names), None)
        node = bindings[0].node
        if not base or bindings[0].kind == "definition" or name.startswith("__") or name in new.setters:
            continue
        if isinstance(node, Located) and classes.defines(new, name) and _is_gone(new, name):
            message = f"{base.name} no longer has {name}, so upstream may not read this."
            fix = whereabouts.of(unit.move, base, name)
            yield Hit(unit, node, f"{base.symbol}.{name}", message, fix=fix, severity="warning")


RULE = Rule("orphaned-override", __doc__, replacement=check, code=check_attributes)
