"""Downstream functions that upstream will call in place of its own: overrides, patches and stand-ins."""

import ast
import posixpath
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from vllm_fork.drift.guesses import guess_class
from vllm_fork.drift.index.corpus import ClassHeader
from vllm_fork.drift.model import classes, names, signatures, untyped
from vllm_fork.drift.model.inference import attribute, infer
from vllm_fork.drift.model.scopes import Class, CodeScope, Function, ModuleScope
from vllm_fork.drift.model.signatures import Signature
from vllm_fork.drift.model.values import Callee, ClassRef, Instance, class_of, present
from vllm_fork.drift.model.world import PACKAGE
from vllm_fork.drift.move import Move, StandIn, Unit
from vllm_fork.drift.patches import MonkeyPatch, PatchTarget
from vllm_fork.drift.syntax.nodes import EVERYWHERE, Located, is_name, last_name

_PLUGGABLE = {"CustomOp", "PluggableLayer"}
_ASSIGNED = re.compile(r"\.(\w+) = ([A-Z]\w+)\(")
_HANDED_TO = re.compile(r"return getattr\(self\.(\w+), ")
_CLASS = re.compile(r"class (\w+)\(")
_WORD = re.compile(r"\w+")
_MIN_SHARED_METHODS = 2


class Seat(NamedTuple):
    """A replacement, in one release."""

    function: Function
    holder: Class | ModuleScope  # The class whose instances answer with it, or the patched module.
    base: Function | None  # What it replaces.

    @property
    def signature(self) -> Signature:
        if isinstance(self.holder, ModuleScope):
            return signatures.of_function(self.function, bound=False)
        static = self.base and self.base.decorated("staticmethod") and not self.function.owner
        return signatures.of_function(self.function, False) if static else signatures.of_method(self.function)

    @property
    def contract(self) -> Signature | None:
        if self.base is None:
            return None
        return (
            signatures.of_method(self.base) if self.base.owner else signatures.of_function(self.base, False)
        )


class Replacement(NamedTuple):
    unit: Unit
    name: str
    old: Seat
    new: Seat
    kind: Literal["override", "patch", "stand-in"]
    assignment: Located | None = None

    @property
    def node(self) -> Located:
        """The place to report. Asking for it parses the function, which most never need."""
        return self.assignment or self.new.function.node

    @property
    def is_of_unchanged_text(self) -> bool:
        return bool(self.old.base and self.new.base and self.old.base.text == self.new.base.text)

    @property
    def unmet_keywords(self) -> list[str]:
        """The parameters that upstream's function gained, and that this one does not take."""
        old = self.old.contract
        new = self.new.contract
        ours = self.new.signature
        if not old or not new or ours.more_keywords:
            return []
        gained = (p.name for p in new.parameters if p.by_keyword and not old.named(p.name))
        return [name for name in gained if not ours.named(name)]

    @property
    def symbol(self) -> str:
        base = self.new.base or self.old.base
        return base.symbol if base else self.name


def override_in(unit: Unit) -> Replacement | None:
    old, new = unit.functions or (None, None)
    if (
        not old
        or not new
        or not old.owner
        or not new.owner
        or new.decorated("setter")
        or new.decorated("overload")
    ):
        return None
    seats = _override_seat(old, old.owner), _override_seat(new, new.owner)
    return Replacement(unit, new.name, *seats, "override") if seats[0].base or seats[1].base else None


def _override_seat(function: Function, owner: Class) -> Seat:
    host = classes.hosts(owner)[0]
    order = classes.mro(host)
    owner = owner.twin if isinstance(owner.twin, Class) else owner
    above = [cls for cls in order[order.index(owner) + 1 :] if cls.upstream] if owner in order else []
    # Upstream's dispatch hands forward_oot whatever the layer's own forward_native takes.
    replaced = ["forward_native", "forward_oot"] if function.name == "forward_oot" else [function.name]
    for name in replaced:
        if definer := next((cls for cls in above if name in cls.bindings.names), None):
            return Seat(function, host, classes.own_method(definer, name))
    return Seat(function, host, None)


def of_patch(patch: MonkeyPatch) -> Replacement | None:
    old = _patch_seat(patch.old, patch.name)
    new = _patch_seat(patch.new, patch.name)
    if not old or not new:
        return None
    decorated = patch.unit.new is new.function
    return Replacement(patch.unit, patch.name, old, new, "patch", None if decorated else patch.node)


def _patch_seat(target: PatchTarget, name: str) -> Seat | None:
    values = target.replacement
    if len(values) != 1 or not isinstance(values[0], Callee) or values[0].receiver:
        return None
    bases = [value.function for value in attribute((target.holder,), name) if isinstance(value, Callee)]
    base = next((base for base in bases if base is not values[0].function), None)
    return Seat(values[0].function, target.scope, base) if base else None


def note_registered(move: Move, registrars: str) -> None:
    """`register_oot` makes upstream build a subclass wherever it names the layer."""
    words = set(_WORD.findall(registrars))
    for path, defined in _class_names(move).items():
        for name in sorted(words.intersection(defined)):
            for world in (move.old, move.new):
                cls = world.downstream_files[path].find(name)
                if not isinstance(cls, Class):
                    continue
                bases = [base for base in classes.mro(cls) if base.upstream]
                if any(base.name in _PLUGGABLE for base in bases[1:]):
                    world.link("named", cls, bases[0])


def _class_names(move: Move) -> dict[str, list[str]]:
    files = move.new.downstream_files
    return move.once("classes", lambda: {path: _CLASS.findall(files[path].source.text) for path in files})


def note_assigned(modules: list[Unit]) -> None:
    """`self.sampler = Ours()`, where upstream keeps one of its own."""
    for module in modules:
        for child in module.children():
            for method in _methods_and_self(child):
                if isinstance(method.new, Function) and _builds_unrelated_class(method, method.new):
                    _note_assigned(method)


def _may_be_upstreams(function: CodeScope, attribute: str) -> bool:
    """By the text of the bases, for an attribute of `self`."""
    if not isinstance(function, Function) or not function.owner or untyped.patched_onto(function):
        return True
    if function.text.count(f".{attribute} = ") > function.text.count(f"self.{attribute} = "):
        return True
    bases = (base for host in classes.hosts(function.owner) for base in classes.mro(host))
    return any(base.upstream and base.definition.holds(attribute) for base in bases)


def _builds_unrelated_class(unit: Unit, function: Function) -> bool:
    for kept_as, name in _ASSIGNED.findall(function.text):
        if not _may_be_upstreams(unit.old, kept_as) and not _may_be_upstreams(unit.new, kept_as):
            continue
        if f"import {name}" in function.text:
            return True
        origins = [
            getattr(each.node, "module", None) for each in function.module.bindings.names.get(name, [])
        ]
        if function.module.world.stock is None and any(
            f"{each}.".startswith(f"{PACKAGE}.") for each in origins
        ):
            continue  # It is upstream's, and looking it up would parse its file.
        for value in names.lookup(function.module, name, EVERYWHERE):
            if isinstance(value, ClassRef) and not classes.has_upstream_base(value.cls):
                return True
    return False


def _methods_and_self(unit: Unit) -> Iterator[Unit]:
    return unit.children() if isinstance(unit.new, Class) else iter([unit])


def _note_assigned(unit: Unit) -> None:
    for statement in unit.of(ast.Assign):
        target = statement.targets[0]
        call = statement.value
        if isinstance(target, ast.Attribute) and isinstance(call, ast.Call) and last_name(call)[:1].isupper():
            _note_kept(unit.old, target, call)
            _note_kept(unit.new, target, call)


def _note_kept(scope: CodeScope, target: ast.Attribute, call: ast.Call) -> None:
    built = [value.cls for value in infer(scope, call.func) if isinstance(value, ClassRef)]
    if len(built) != 1 or classes.has_upstream_base(built[0]):
        return
    holders = filter(None, map(class_of, infer(scope, target.value)))
    bases = [base for holder in holders for base in classes.mro(holder) if base.upstream]
    kept = present(attribute((Instance(bases[0]),), target.attr)) if bases else ()
    if len(kept) == 1 and isinstance(kept[0], Instance) and (original := class_of(kept[0])):
        scope.module.world.link("kept", built[0], original)


def note_namesake(unit: Unit) -> None:
    """`AcmeSampler` in a sampler.py, with the methods of upstream's `Sampler` but not its base."""
    move = unit.move
    (old, new) = unit.classes or (None, None)
    if (
        not old
        or not new
        or move.stand_in(new)
        or move.is_fork
        or not all(is_name(b, "object") for b in new.node.bases)
    ):
        return
    public = {method.name for method in new.methods if not method.name.startswith("_")}
    if len(public) < _MIN_SHARED_METHODS:
        return
    headers = move.once("headers", lambda: _classes_by_file_name(move)).get(
        posixpath.basename(new.module.path), []
    )
    for path in dict.fromkeys(header.path for header in headers if new.name[1:].endswith(header.name)):
        before = move.old.module_at(path)
        after = move.new.module_at(path)
        if before and after:
            for original in before.definitions():
                if isinstance(original, Class) and new.name[1:].endswith(original.name) and after:
                    shared = public & original.bindings.names.keys()
                    now = after.find(original.name)
                    if len(shared) >= max(_MIN_SHARED_METHODS, len(public) / 2) and isinstance(now, Class):
                        move.stand_ins.update({old: StandIn(original, "alike"), new: StandIn(now, "alike")})


def note_proxy(unit: Unit) -> None:
    """A class whose `__getattr__` hands all else to one of upstream's objects is there to take its place."""
    old, new = unit.classes or (None, None)
    hook = classes.own_method(new, "__getattr__") if new else None
    held = _HANDED_TO.search(hook.text) if hook else None
    if not old or not new or not held or classes.has_upstream_base(new) or unit.move.stand_in(new):
        return
    for child in unit.children():
        if not child.functions or child.new.name.startswith("__"):
            continue
        receivers = (node for node in child.new.nodes.of(ast.Attribute) if node.attr == held[1])
        if receiver := next(receivers, None):
            olds, news = child.infer(receiver)
            if not olds:
                olds, news = guess_class(child, receiver, child.new.name)
            before, after = (next(filter(None, map(class_of, values)), None) for values in (olds, news))
            if before and after and before.upstream:
                unit.move.stand_ins.update({old: StandIn(before, "alike"), new: StandIn(after, "alike")})
                return


def _classes_by_file_name(move: Move) -> dict[str, list[ClassHeader]]:
    by_name: dict[str, list[ClassHeader]] = {}
    for header in move.delta.corpora[0].classes:
        by_name.setdefault(posixpath.basename(header.path), []).append(header)
    return by_name | {"__init__.py": []}


def unrelated_originals(unit: Unit) -> tuple[Class, Class] | None:
    """The upstream class that this class stands in for without inheriting from it."""
    if not unit.classes:
        return None
    old, new = unit.classes
    before = unit.move.stand_in(old)
    after = unit.move.stand_in(new)
    if before and after and after.original not in classes.mro(new):
        return before.original, after.original
    return None


def of_stand_in(unit: Unit) -> Iterator[Replacement]:
    originals = unrelated_originals(unit)
    if originals is None:
        return
    for child in unit.children():
        if child.functions:
            old, new = (
                Seat(function, original, classes.method(original, function.name))
                for function, original in zip(child.functions, originals, strict=True)
            )
            owner = new.function.owner
            if new.base and owner and (new.function.name != "__init__" or unit.move.built_as(owner)):
                yield Replacement(child, new.function.name, old, new, "stand-in")
