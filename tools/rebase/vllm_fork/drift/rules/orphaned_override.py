"""An override of a method that upstream removed, renamed or stopped calling.

Nothing is raised: the override is simply never run, and upstream's behaviour comes back. Move it to the
method that took over. It is only a warning where downstream code calls the method itself, and for a class
attribute that upstream no longer declares.
"""

import re
from collections.abc import Iterator

from vllm_fork.drift import dotted, whereabouts
from vllm_fork.drift.delta import use_of
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.scopes import Class, Function
from vllm_fork.drift.model.values import Instance
from vllm_fork.drift.move import Hit, Move, Severity, Unit
from vllm_fork.drift.replacements import Replacement
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import Located


def _is_gone(cls: Class, name: str) -> bool:
    bases = [base for base in classes.mro(cls)[1:] if base.upstream]
    return not classes.is_open(cls) and all(dotted.has(Instance(base), name) is False for base in bases)


def _used_downstream(move: Move, cls: Class, name: str) -> bool:
    use = re.compile(rf"(?<!super\(\))\.{name}\b(?! = |\(\s*self\b)")
    texts = [module.source.text for module in dict.fromkeys(move.new.downstream.values())] or [cls.text]
    return any(name in text and use.search(text) for text in texts)


def _still_called(move: Move, cls: Class, name: str) -> bool:
    """By an inherited method, or by a new caller that looks the method up by name."""
    if any(re.search(rf"self\.{name}\b", base.text) for base in classes.mro(cls)[1:] if base.upstream):
        return True
    return bool(move.delta.added.paths_with(name, rf'attr\([\w.]+, "{name}"'))


def _lost_its_callers(move: Move, base: Function) -> bool:
    use = use_of(base.name)
    text = base.module.source.text
    if text.count(f".{base.name}(") > text.count(f"super().{base.name}("):
        return False
    delta = move.delta
    dropped = delta.removed.paths_with(base.name, rf"\.{base.name}\b" if base.owner else rf"{use}\(")
    return bool(dropped) and not delta.appears_in_new(base.name, rf"{use}(?<!super\(\)\.{base.name})")


def check(replacement: Replacement) -> Iterator[Hit]:
    move, name = replacement.unit.move, replacement.name
    old, new, cls = replacement.old.base, replacement.new.base, replacement.new.holder
    if (
        not old
        or name.startswith("__")
        or name in ("forward", "forward_oot")
        or (move.is_patched(cls, name) and not new)
    ):
        return
    if new:
        if not move.once(("uncalled", new), lambda: _lost_its_callers(move, new)):
            return
        message, fix = f"Upstream no longer calls {new.qualname}, so this never runs.", None
    elif isinstance(cls, Class) and old.owner and _is_gone(cls, name) and not _still_called(move, cls, name):
        message = f"{old.qualname} is gone, so this overrides nothing and never runs."
        fix = whereabouts.of(move, old.owner, name)
    else:
        return
    was_used = move.delta.removed.paths_with(name, use_of(name))
    harmless = isinstance(cls, Class) and _used_downstream(move, cls, name)
    if harmless:
        message = message.partition(", so")[0] + ", so only downstream code reaches this."
    severity: Severity = "error" if was_used and not harmless else "warning"
    yield Hit(
        replacement.unit, replacement.node, old.symbol, message, old.qualname, fix=fix, severity=severity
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
