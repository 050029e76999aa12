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
        if base.definition.holds("@ab")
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
    if not unit.classes:
        return
    old, new = unit.classes
    if "?" in classes.lineage(new).outside | classes.lineage(old).outside:
        return
    missing = _unimplemented(new)
    if not missing or any(method.owner is new for method in missing.values()):
        return
    already = _unimplemented(old)
    parents = [base for base in classes.mro(new)[1:] if not base.upstream]
    if any(_unimplemented(parent).keys() == missing.keys() for parent in parents):
        return  # The parent has the finding.
    # A class that could not be built before either is used in some other way, which may still work.
    is_enforced = not already and classes.lineage(new).outside & {"ABC", "ABCMeta", "Protocol"}
    for name, method in missing.items():
        if name in already or not method.upstream or unit.move.is_patched(new, name):
            continue
        if _is_built(new, name):
            message = f"{new.name} lacks {name}, which {method.parent.name} now declares abstract."
            severity: Severity = "error" if is_enforced and not _is_namespace(method) else "warning"
            form = str(signatures.of_method(method))
            yield Hit(unit, new.node, method.symbol, message, None, form, f"implement {name}", severity)


def _is_namespace(method: Function) -> bool:
    """A base with nothing but static and class methods is never built."""
    methods = method.owner.methods if method.owner else []
    return all(m.decorated("staticmethod") or m.decorated("classmethod") for m in methods)


RULE = Rule("new-abstract-method", __doc__, code=check)
