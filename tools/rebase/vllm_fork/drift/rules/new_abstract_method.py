"""A subclass that lacks a method which its base has made abstract.

Building the class raises TypeError. Where the base is no ABC nothing enforces the mark, and this is a
warning. Implement the method.
"""

from collections.abc import Iterator

from vllm_fork.drift.model import classes, signatures
from vllm_fork.drift.model.scopes import Class, Function
from vllm_fork.drift.move import Hit, Severity, Unit
from vllm_fork.drift.rules.rule import Rule


def _unimplemented(cls: Class) -> dict[str, Function]:
    marked = {
        m.name
        for base in classes.mro(cls)
        for m in base.methods
        if "@abstract" in m.text or "@abc." in m.text
    }
    found = (classes.method(cls, name) for name in sorted(marked))
    return {method.name: method for method in found if method and method.decorated("abstractmethod")}


def _is_built(cls: Class, name: str) -> bool:
    """Whether it, or a subclass, is still without the method. A mere base of complete classes is not."""
    subclasses = cls.module.world.subclasses_of(cls)
    return not subclasses or any(name in _unimplemented(subclass) for subclass in subclasses)


def check(unit: Unit) -> Iterator[Hit]:
    old, new = unit.classes or (None, None)
    if not old or not new or "?" in classes.lineage(new).outside | classes.lineage(old).outside:
        return
    missing = _unimplemented(new)
    if not missing or _unimplemented(old):
        return
    parents = [base for base in classes.mro(new)[1:] if not base.upstream]
    enforced = classes.lineage(new).outside & {"ABC", "ABCMeta", "Protocol"}
    for name, method in missing.items():
        inherited = any(_unimplemented(parent).keys() == missing.keys() for parent in parents)
        if method.upstream and not unit.move.is_patched(new, name) and not inherited and _is_built(new, name):
            message = f"{new.name} lacks {name}, which {method.parent.name} now declares abstract."
            severity: Severity = "error" if enforced and not _is_namespace(method) else "warning"
            form = str(signatures.of_method(method))
            yield Hit(
                unit, new.node, method.symbol, message, new=form, fix=f"implement {name}", severity=severity
            )


def _is_namespace(method: Function) -> bool:
    """A base with nothing but static and class methods is never built."""
    methods = method.owner.methods if method.owner else []
    return all(m.decorated("staticmethod") or m.decorated("classmethod") for m in methods)


RULE = Rule("new-abstract-method", __doc__, code=check)
