"""An `__init__` that skips upstream's, and misses an attribute that upstream now relies on.

Upstream's constructor sets something new, and a method that the class inherits reads it, which raises
AttributeError. A replacement that is patched over `__init__` is judged in the same way. Set the
attribute, or call `super().__init__`.
"""

import ast
import re
from collections.abc import Iterator

from vllm_fork.drift.callers import is_inherited
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class, Function
from vllm_fork.drift.model.values import Callee
from vllm_fork.drift.move import Hit
from vllm_fork.drift.replacements import Replacement, Seat
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import last_name


def _constructors_run(function: Function, found: set[Function]) -> set[Function]:
    found.add(function)
    for call in function.nodes.of(ast.Call):
        if "init" in last_name(call.func).lower():
            for callee in infer(function, call.func):
                if isinstance(callee, Callee) and callee.function not in found:
                    _constructors_run(callee.function, found)
    return found


def _reader(cls: Class, name: str) -> Function | None:
    read = re.compile(rf"self\.{name}\b(?!: | = )")
    for base in classes.mro(cls):
        for method in base.methods if base.upstream else ():
            reads = name in method.text and read.search(method.text) and f'"{name}"' not in method.text
            if reads and method.name != "__init__" and is_inherited(cls, method) and _is_reached(cls, method):
                return method
    return None


def _is_reached(cls: Class, method: Function) -> bool:
    """False for a private helper whose callers are all skipped or overridden."""
    if not method.name.startswith("_") or method.name.startswith("__"):
        return True
    callers = [m for base in classes.mro(cls) for m in base.methods if f"self.{method.name}" in m.text]
    live = (m for m in callers if not m.upstream or (m.name != "__init__" and is_inherited(cls, m)))
    return not callers or any(live)


def _missing(seat: Seat, cls: Class) -> dict[str, tuple[Class, Function]]:
    """Each attribute that only a skipped constructor sets, with its class and a method that reads it."""
    order, run = classes.mro(cls), _constructors_run(seat.function, set())
    skipped = [base for base in order if base.upstream and classes.own_method(base, "__init__") not in run]
    found = {}
    for base in skipped:
        for name in base.setters:
            setters = [setter for other in order for setter in other.setters.get(name, [])]
            if any(s.name != "__init__" or s in run or not s.upstream for s in setters):
                continue
            declared = (binding.node for other in order for binding in other.bindings.names.get(name, []))
            if any(not isinstance(node, ast.AnnAssign) or node.value for node in declared):
                continue
            set_here = re.search(rf"""\.{name}\b[^\n]* = |["']{name}["']""", seat.function.text)
            if not set_here and (reader := _reader(cls, name)):
                found[name] = base, reader
    return found


def check(replacement: Replacement) -> Iterator[Hit]:
    old, new = replacement.old, replacement.new
    if replacement.name != "__init__" or replacement.kind == "stand-in" or not new.base:
        return
    if not isinstance(old.holder, Class) or not isinstance(new.holder, Class) or classes.is_open(new.holder):
        return
    if replacement.kind == "patch" and re.search(r"\w\(\s*self\b", new.function.text.partition(":\n")[2]):
        return  # It hands `self` to something, most likely the original.
    if not (missing := _missing(new, new.holder)):
        return
    before = _missing(old, old.holder)
    names = [n for n in missing if n not in before and not replacement.unit.move.is_patched(new.holder, n)]
    if names:
        base, reader = missing[names[0]]
        message = f"This skips {base.name}.__init__ and never sets {names[0]}, which {reader.name} reads."
        message += f" Nor does it set {', '.join(names[1:])}." if names[1:] else ""
        fix = f"set {', '.join(f'self.{name}' for name in names)}"
        yield Hit(replacement.unit, replacement.node, f"{base.symbol}.{names[0]}", message, fix=fix)


RULE = Rule("missing-init-attribute", __doc__, replacement=check)
