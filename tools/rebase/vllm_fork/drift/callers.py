"""Upstream's call sites that reach a replacement. Nearly all are in functions that the move changed."""

import ast
import functools
import re
from collections.abc import Callable, Collection, Iterator
from itertools import chain
from typing import NamedTuple

from vllm_fork.drift import workers
from vllm_fork.drift.delta import use_of
from vllm_fork.drift.index.declarations import CALLED_AS_OBJECT
from vllm_fork.drift.model import classes, names
from vllm_fork.drift.model.arguments import (
    DEFERRING,
    Arguments,
    bind,
    invocation,
    plain_arguments,
)
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class, CodeScope, Function, ModuleScope
from vllm_fork.drift.model.values import (
    UNKNOWN,
    Callee,
    ClassRef,
    Instance,
    Super,
    Value,
    Values,
    class_of,
    either,
    present,
)
from vllm_fork.drift.model.world import World
from vllm_fork.drift.move import Move
from vllm_fork.drift.replacements import Replacement, Seat
from vllm_fork.drift.syntax.loose_calls import call_at
from vllm_fork.drift.syntax.nodes import EVERYWHERE, is_name, last_name

_HELD_CLASS = ("cls(", "_class(")  # As in `impl_cls(...)` and `config.get_scheduler_cls()`.
_DEFERS = re.compile("|".join(DEFERRING))
_MAX_FILES_BY_CLASS_NAME = 40
_MAX_REEXPORTS = 5
Wanted = Callable[[Arguments], object]  # A test, for truth.


class Site(NamedTuple):
    caller: Function
    call: ast.Call
    callee: ast.expr
    arguments: Arguments

    def __str__(self) -> str:
        return f"{self.caller.qualname} ({self.caller.module.path}:{self.call.lineno})"


def calls_named(move: Move, world: World, name: str) -> list[Site]:
    """Calls of `name` or `x.name`, also as a kernel launch or through an executor."""
    return list(_calls_named(move, world, name, None))


def _calls_named(move: Move, world: World, name: str, is_wanted: Wanted | None) -> Iterator[Site]:
    """With `is_wanted`, a file is not parsed if its text shows that no call there has such arguments."""
    pattern = rf"{use_of(name)}[(\[,]"
    uses = re.compile(pattern)

    def search(path: str) -> list[Site]:
        near = _changed_functions(move, world, [path], name)
        sites = (site for f in near if uses.search(f.text) for site in _calls_in(f, name))
        return [site for site in sites if last_name(site.callee) == name]

    def may_be_wanted(path: str) -> bool:
        if is_wanted is None:
            return True
        passed = move.once(("passed to", name, world, path), lambda: _passed(world.read(path), uses))
        return any(arguments is None or is_wanted(arguments) for arguments in passed)

    for path in filter(may_be_wanted, _paths(move, world, name, pattern)):
        yield from move.once(("calls", world, name, path), functools.partial(search, path))


def _passed(text: str, uses: re.Pattern[str]) -> list[Arguments | None]:
    """What each call in the file passes. None where that takes the code around it."""
    found: list[Arguments | None] = []
    for use in uses.finditer(text):
        if use[0].endswith(",") and not _DEFERS.search(text, max(use.start() - 300, 0), use.start()):
            continue  # As in a list of imports.
        call = call_at(text, use.end() - 1) if use[0].endswith("(") else None
        found.append(plain_arguments(call) if call else None)
    return found


def _paths(move: Move, world: World, word: str, pattern: str | None = None) -> list[str]:
    added = move.once(("paths", word, pattern), lambda: move.delta.added.paths_with(word, pattern))
    return added if world is move.new else sorted({*added, *move.delta.removed.paths_with(word, pattern)})


def _changed_functions(move: Move, world: World, paths: list[str], *needles: str) -> Iterator[Function]:
    """In the old release all of them, as any caller there shows what was broken already."""
    for path in filter(move.delta.added.__contains__, paths):
        module = world.module_at(path)
        if module:
            for function in module.functions_with(*needles):
                if world is move.old or not move.delta.removed[path].has(function.text):
                    yield function


def _calls_with(move: Move, world: World, needle: str, paths: list[str]) -> Iterator[Site]:
    """Every call in each changed function whose text holds `needle`."""
    for function in _changed_functions(move, world, paths, needle):
        yield from _calls_in(function, None)


def _calls_in(function: Function, name: str | None) -> Iterator[Site]:
    for call in function.nodes.of(ast.Call):
        if name is None or name in map(last_name, (call.func, *call.args[:2])):
            yield Site(function, call, *invocation(function, call))
    for inner in function.functions:
        yield from _calls_in(inner, name)


def sites_of(replacement: Replacement, seat: Seat, is_wanted: Wanted | None = None) -> Iterator[Site]:
    """Those that fit what upstream itself defines, since any other must be calling something else."""
    contract = seat.contract
    if contract is None:
        return

    def fits(arguments: Arguments) -> bool:
        if bind(contract, arguments, forwards=0).mismatches:
            return False
        return is_wanted is None or bool(is_wanted(arguments))

    yield from (site for site in _reaching(replacement, seat, fits) if fits(site.arguments))


def _reaching(replacement: Replacement, seat: Seat, is_wanted: Wanted) -> Iterator[Site]:
    move = replacement.unit.move
    world = seat.holder.module.world
    name = replacement.name
    if isinstance(seat.holder, ModuleScope):
        for site in _calls_named(move, world, name, is_wanted):
            is_of_base = seat.base and Callee(seat.base) in infer(site.caller, site.callee)
            if is_of_base and _is_looked_up_in(site, [seat.holder.name]):
                yield site
        return
    if name == "__init__":
        yield from _constructions(replacement, seat, seat.holder, is_wanted)
        return
    if any(base.name == "WorkerBase" for base in classes.mro(seat.holder)):
        yield from _remote_calls(move, world, name)
    if name in CALLED_AS_OBJECT:
        for site in _near(replacement, seat):
            called = (
                infer(site.caller, site.callee) if isinstance(site.callee, ast.Attribute | ast.Name) else ()
            )
            if any(isinstance(v, Instance) and _answers(replacement, seat, v) for v in called):
                yield site
    for site in chain(_calls_named(move, world, name, is_wanted), _unpacking_calls(replacement, world)):
        callee = site.callee
        if isinstance(callee, ast.Attribute) and callee.attr == name:
            receivers = present(infer(site.caller, callee.value) or _just_assigned(site.caller, callee.value))
            if any(_answers(replacement, seat, value) for value in receivers):
                if not is_name(callee.value, "self", "cls") or is_inherited(seat.holder, site.caller):
                    yield site
            elif (not receivers or UNKNOWN in receivers) and _is_telling(replacement, seat, site):
                yield site


def _unpacking_calls(replacement: Replacement, world: World) -> Iterator[Site]:
    """`x.method(**record._asdict())` passes a new keyword with no change to the caller."""
    move = replacement.unit.move
    name = replacement.name
    if not any(move.delta.added.has(new, f"\n    {new}: ") for new in replacement.unmet_keywords):
        return
    corpus = move.delta.corpora[world is move.new]
    for path in move.once(("unpacks records", world), lambda: list(corpus.paths_with("asdict("))):
        module = world.module_at(path) if f".{name}(".encode() in corpus.view(path) else None
        for function in module.functions_with(f".{name}(") if module else ():
            yield from _calls_in(function, name)


def _just_assigned(caller: Function, receiver: ast.expr) -> Values:
    """`layer.method = chosen`, and then `layer.method.run()`."""
    if not isinstance(receiver, ast.Attribute) or f".{receiver.attr} = " not in caller.text:
        return ()
    written = ast.unparse(receiver)
    earlier = (each for each in caller.nodes.of(ast.Assign) if each.lineno < receiver.lineno)
    return either(infer(caller, each.value) for each in earlier if ast.unparse(each.targets[0]) == written)


def _is_looked_up_in(site: Site, modules: Collection[str]) -> bool:
    """Whether the callee's name comes from one of these modules. A patch of any other goes unseen."""
    name = last_name(site.callee)
    scope: CodeScope = site.caller
    if isinstance(site.callee, ast.Attribute):
        holders = [value for value in infer(scope, site.callee.value) if isinstance(value, ModuleScope)]
        if not holders:
            return True
        scope = holders[0]
    for _ in range(_MAX_REEXPORTS):
        scope, bindings = names.binder(scope, name, EVERYWHERE) or (scope.module, [])
        if isinstance(scope, ModuleScope) and scope.name in modules:
            return True
        node = bindings[0].node if bindings else None
        if not isinstance(node, ast.ImportFrom) or not bindings[0].alias:
            return not bindings  # A star import or a lazy table may lead anywhere.
        origin = scope.module.world.module(scope.module.absolute(node))
        if origin is None:
            return False
        scope = origin
        name = bindings[0].alias.name
    return False


def _remote_calls(move: Move, world: World, name: str) -> Iterator[Site]:
    """`collective_rpc("name", args=(...), kwargs={...})`, which calls the method on every worker."""
    quoted = f'"{name}"'
    for site in _calls_with(move, world, quoted, _paths(move, world, name, quoted)):
        if workers.method_called(site.call) == name:
            yield site._replace(arguments=workers.arguments_of(site.caller, site.call))


def _is_telling(replacement: Replacement, seat: Seat, site: Site) -> bool:
    """Whether a call on an unknown receiver can hardly mean another method."""
    contract = seat.contract
    keywords = (
        sum(contract.named(keyword) is not None for keyword in site.arguments.keywords) if contract else 0
    )
    receiver = site.callee.value if isinstance(site.callee, ast.Attribute) else site.callee
    order = classes.mro(seat.holder) if isinstance(seat.holder, Class) else ()
    words = [word for word in last_name(receiver).lower().split("_") if len(word) > 3]
    named_alike = any(word in cls.name.lower() for word in words for cls in order if cls.upstream)
    return keywords + named_alike + ("_" in replacement.name.strip("_")) > 1


def _answers(replacement: Replacement, seat: Seat, receiver: Value) -> bool:
    """Whether a call on this receiver may land in the replacement."""
    cls = class_of(receiver)
    holder = seat.holder
    if cls is None or not isinstance(holder, Class):
        return False
    if replacement.kind == "override":
        if isinstance(receiver, ClassRef) and receiver.exact:
            return replacement.unit.move.built_as(holder) is cls
        return not isinstance(receiver, Super) and cls in classes.mro(holder)
    assert isinstance(receiver, Instance | ClassRef | Super)
    if replacement.kind == "stand-in" and isinstance(receiver, Super):
        return False
    order = classes.search_order(receiver)
    first = next((base for base in order if base is holder or replacement.name in base.bindings.names), None)
    return first is holder or (isinstance(receiver, Instance) and cls in classes.mro(holder))


def is_inherited(cls: Class, method: Function) -> bool:
    """Whether upstream's method still runs on this class: no override, or one that calls up."""
    while isinstance(method.parent, Function):
        method = method.parent
    for base in classes.mro(cls):
        if base is method.owner:
            break
        override = classes.own_method(base, method.name)
        if override and not re.search(rf"(super\([^)]*\)|\b[A-Z]\w*)\.{method.name}\b", override.text):
            return False
    return True


def _near(replacement: Replacement, seat: Seat) -> Iterator[Site]:
    """Calls that do not name the method: those with one of its new keywords, or beside the class's name."""
    move = replacement.unit.move
    world = seat.holder.module.world
    old = replacement.old.contract
    new = replacement.new.contract
    if not seat.base or not seat.base.owner or not old or not new or str(old) == str(new):
        return
    for name in sorted({p.name for p in old.parameters} ^ {p.name for p in new.parameters}):
        sites = _calls_with(move, world, f"{name}=", _paths(move, world, name, f"{name}="))
        yield from (site for site in sites if name in site.arguments.keywords)
    paths = [
        path
        for path in move.delta.corpora[1].paths_with(f"{seat.base.owner.name}(")
        if path in move.delta.added
    ]
    yield from _calls_with(move, world, "(", [seat.base.module.path, *paths[:_MAX_FILES_BY_CLASS_NAME]])


def _builds_held_class(text: bytes) -> bool:
    return b"cls(" in text or b"_class(" in text


def _constructions(replacement: Replacement, seat: Seat, cls: Class, is_wanted: Wanted) -> Iterator[Site]:
    move = replacement.unit.move
    world = cls.module.world
    named = move.built_as(cls) if replacement.kind == "override" else cls
    if named:
        stand_in = move.stand_in(cls)
        for site in _calls_named(move, world, named.name, is_wanted):
            if ClassRef(named) not in infer(site.caller, site.callee):
                continue
            if not stand_in or not stand_in.within or _is_looked_up_in(site, stand_in.within):
                yield site
    old = replacement.old.contract
    new = replacement.new.contract
    if replacement.kind != "override" or not old or not new or str(old) == str(new):
        return
    changed = {p.name for p in old.parameters} ^ {p.name for p in new.parameters}
    sides = (move.delta.added, move.delta.removed)
    paths = sorted({path for side in sides for name in changed for path in side.paths_with(name)})
    paths = [path for path in paths if any(_builds_held_class(side[path].changed) for side in sides)]
    builders = _changed_functions(move, world, paths, *_HELD_CLASS)
    near = (function for function in builders if any(name in function.text for name in changed))
    for site in chain.from_iterable(_calls_in(function, None) for function in near):
        name = last_name(site.callee)
        if not name[:1].isupper() and not name.endswith(("cls", "_class")):
            continue
        if name == "cls" and not is_inherited(cls, site.caller):
            continue
        values = present(infer(site.caller, site.callee))
        related = (isinstance(v, ClassRef) and not v.exact and v.cls in classes.mro(cls) for v in values)
        if any(related) or (not values and name.islower() and _is_telling(replacement, seat, site)):
            yield site
