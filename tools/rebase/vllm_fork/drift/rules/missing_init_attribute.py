"""An `__init__` that skips upstream's, and misses an attribute that upstream now relies on.

Upstream's constructor sets something new, and a method that the class inherits reads it, which raises
AttributeError. A replacement that is patched over `__init__` is judged in the same way. Set the
attribute, or call `super().__init__`. A class variable that the base declares with no value, and that its
constructor has begun to read, counts too.
"""

import ast
import re
from collections.abc import Iterator

from vllm_fork.code import lexer
from vllm_fork.drift import guards
from vllm_fork.drift.callers import is_inherited
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class, Function
from vllm_fork.drift.model.values import Callee
from vllm_fork.drift.move import Hit, Severity, Unit
from vllm_fork.drift.reachability import is_reached
from vllm_fork.drift.replacements import Replacement, Seat
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import is_name, last_name


def _constructors_run(function: Function, found: set[Function]) -> set[Function]:
    found.add(function)
    for call in function.nodes.of(ast.Call):
        if "init" in last_name(call.func).lower():
            for callee in infer(function, call.func):
                if isinstance(callee, Callee) and callee.function not in found:
                    _constructors_run(callee.function, found)
    return found


def _each_calls_up(cls: Class) -> bool:
    """The usual case, told from the text: every constructor calls the next."""
    constructors = list(filter(None, (classes.own_method(base, "__init__") for base in classes.mro(cls))))
    return all("super().__init__(" in lexer.masked(each.text) for each in constructors[:-1])


def _readers(cls: Class, name: str) -> Iterator[Function]:
    """Upstream's methods that this class inherits, and that read the attribute with no probe."""
    read = re.compile(rf"self\.{name}\b(?!: | = )")
    for base in classes.mro(cls):
        if base.upstream:
            for method in base.methods:
                reads = name in method.text and read.search(method.text) and f'"{name}"' not in method.text
                if reads and is_inherited(cls, method):
                    yield method


def _has_class_value(order: tuple[Class, ...], name: str) -> bool:
    declared = (binding.node for cls in order for binding in cls.bindings.names.get(name, []))
    return any(not isinstance(node, ast.AnnAssign) or node.value for node in declared)


def _unset(seat: Seat, cls: Class, run: set[Function]) -> dict[str, Class]:
    """Each attribute that only a skipped constructor sets, with its class."""
    order = classes.mro(cls)
    found = {}
    for base in order:
        if not base.upstream or classes.own_method(base, "__init__") in run:
            continue
        for name in base.setters:
            setters = [setter for other in order for setter in other.setters.get(name, [])]
            if any(each.name != "__init__" or each in run or not each.upstream for each in setters):
                continue
            # One of them may be a sibling's, called as `Sibling.__init__(self)`.
            sets = re.compile(rf"""\.{name}\b[^\n]* = |["']{name}["']""").search
            is_set_here = any(sets(each.text) for each in run if each is seat.function or not each.upstream)
            if not is_set_here and not _has_class_value(order, name):
                found[name] = base
    return found


def _is_test_double(replacement: Replacement) -> bool:
    """It lasts for one test, which calls only what it needs."""
    patch = replacement.assignment
    is_mock = isinstance(patch, ast.Call) and not is_name(patch.func, "setattr")
    return is_mock or guards.is_test(replacement.unit.new.module)


def check(replacement: Replacement) -> Iterator[Hit]:
    move = replacement.unit.move
    old = replacement.old
    new = replacement.new
    if replacement.name != "__init__" or replacement.kind == "stand-in" or not new.base:
        return
    cls = new.holder
    if not isinstance(old.holder, Class) or not isinstance(cls, Class):
        return
    if classes.is_open(cls) or "?" in classes.lineage(cls).outside or "__new__" in cls.bindings.names:
        return
    if replacement.kind == "patch" and re.search(r"\w\(\s*self\b", new.function.text.partition(":\n")[2]):
        return  # It hands `self` to something, most likely the original.
    if replacement.kind == "override" and new.function.owner is cls and _each_calls_up(cls):
        return
    run = _constructors_run(new.function, set())
    unset = _unset(new, cls, run)
    if not unset:
        return
    unset_before = _unset(old, old.holder, _constructors_run(old.function, set()))
    # A method that would have failed in the old release too most likely never runs.
    failing_before = {
        name: {m.name for m in _readers(old.holder, name)} - {"__init__"} for name in unset_before
    }
    idle = {"__init__"}.union(*failing_before.values())
    missing = {}
    for name in unset:
        if move.is_patched(cls, name) or failing_before.get(name):
            continue
        readers = [m for m in _readers(cls, name) if m.name != "__init__" and is_reached(move, cls, m, run)]
        if readers:
            missing[name] = min(readers, key=lambda method: method.name in idle)
    if not missing:
        return
    first, *others = sorted(missing, key=lambda name: missing[name].name in idle)
    base = unset[first]
    message = f"This skips {base.name}.__init__ and never sets {first}, which {missing[first].name} reads."
    if others:
        message += f" Nor does it set {', '.join(others)}."
    fix = f"set {', '.join(f'self.{name}' for name in missing)}"
    severity: Severity = "warning" if _is_test_double(replacement) or missing[first].name in idle else "error"
    yield Hit(
        replacement.unit, replacement.node, f"{base.symbol}.{first}", message, fix=fix, severity=severity
    )


def _only_declared(cls: Class) -> list[str]:
    def search() -> list[str]:
        return [name for name in cls.bindings.names if not _has_class_value((cls,), name)]

    return cls.remember("only declared", search, [])


def _needed_class_variables(cls: Class) -> dict[str, tuple[Class, Function]]:
    """Those that a base declares with no value, that nothing sets, and that its constructor reads."""
    order = classes.mro(cls)
    found = {}
    for base in order:
        constructor = classes.own_method(base, "__init__") if base.upstream else None
        if constructor is None or classes.is_record(base):
            continue
        for name in (name for other in order for name in _only_declared(other)):
            if not constructor.definition.holds(f".{name}"):
                continue
            is_set = _has_class_value(order, name) or any(name in other.setters for other in order)
            if not is_set and constructor in _readers(cls, name):
                found[name] = base, constructor
    return found


def check_class_variables(unit: Unit) -> Iterator[Hit]:
    if not unit.classes:
        return
    old, new = unit.classes
    if classes.is_open(new) or "?" in classes.lineage(new).outside:
        return
    for name, (base, constructor) in _needed_class_variables(new).items():
        if name in _needed_class_variables(old) or unit.move.is_patched(new, name):
            continue
        if any(classes.defines_indirectly(each, name) for each in classes.mro(new)):
            continue
        subclasses = new.module.world.subclasses_of(new)
        if not subclasses or any(name in _needed_class_variables(subclass) for subclass in subclasses):
            message = f"{new.name} never sets {name}, which {constructor.qualname} now reads."
            yield Hit(unit, new.node, f"{base.symbol}.{name}", message, fix=f"set {name} in the class")


RULE = Rule("missing-init-attribute", __doc__, replacement=check, code=check_class_variables)
