"""Upstream's call sites that reach a replacement. Only functions that the move changed are searched."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from vllm_fork.drift.delta import paths_with
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.arguments import Arguments, bind, invocation
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class, Function, Module
from vllm_fork.drift.model.values import UNKNOWN, Callee, ClassRef, Instance, Super, Value, class_of, present
from vllm_fork.drift.model.world import World
from vllm_fork.drift.move import Move
from vllm_fork.drift.replacements import Replacement, Seat
from vllm_fork.drift.syntax.nodes import is_name, last_name

CALLED_AS_OBJECT = ("__call__", "forward", "forward_oot", "forward_native")
_CLASS_VALUED = re.compile(r"cls|class", re.I)
_MAX_FILES_BY_CLASS_NAME = 40


class Site(NamedTuple):
    caller: Function
    call: ast.Call
    callee: ast.expr
    arguments: Arguments

    def __str__(self) -> str:
        return f"{self.caller.qualname} ({self.caller.module.path}:{self.call.lineno})"


def changed_calls(move: Move, world: World, needle: str, paths: list[str] | None = None) -> list[Site]:
    """Every call in each changed function whose text holds `needle`."""
    key = "calls", world, needle, tuple(paths or ())
    if key not in move.memo:
        move.memo[key] = list(_changed_calls(move, world, needle, paths))
    sites = move.memo[key]
    assert isinstance(sites, list)
    return sites


def _changed_calls(move: Move, world: World, needle: str, paths: list[str] | None) -> Iterator[Site]:
    here, there = move.delta.added, move.delta.removed
    if world is move.old:
        here, there = there, here
    for path in paths_with(here, needle) if paths is None else filter(here.__contains__, paths):
        module = world.module_at(path)
        for function in module.functions if module else ():
            if needle in function.text and function.text.encode() not in there[path].whole:
                yield from _calls_in(function)


def _calls_in(function: Function) -> Iterator[Site]:
    for call in function.nodes.of(ast.Call):
        yield Site(function, call, *invocation(function, call))
    for inner in function.functions:
        yield from _calls_in(inner)


def sites_of(replacement: Replacement, seat: Seat) -> Iterator[Site]:
    """Those that fit what upstream itself defines, since any other must be calling something else."""
    contract = seat.contract
    for site in _reaching(replacement, seat) if contract else ():
        if contract and not bind(contract, site.arguments, forwards=0).mismatches:
            yield site


def _reaching(replacement: Replacement, seat: Seat) -> Iterator[Site]:
    move, world, name = replacement.unit.move, seat.holder.module.world, replacement.name
    if isinstance(seat.holder, Module):
        for site in changed_calls(move, world, name):
            if (
                seat.base
                and last_name(site.callee) == name
                and Callee(seat.base) in infer(site.caller, site.callee)
            ):
                yield site
        return
    if name == "__init__":
        yield from _constructions(replacement, seat, seat.holder)
        return
    if name in CALLED_AS_OBJECT:
        for site in _near(replacement, seat):
            called = (
                infer(site.caller, site.callee) if isinstance(site.callee, ast.Attribute | ast.Name) else ()
            )
            if any(isinstance(v, Instance) and _answers(replacement, seat, v) for v in called):
                yield site
    for site in changed_calls(move, world, f".{name}"):
        callee = site.callee
        if isinstance(callee, ast.Attribute) and callee.attr == name:
            receivers = present(infer(site.caller, callee.value))
            if any(_answers(replacement, seat, value) for value in receivers):
                if not is_name(callee.value, "self", "cls") or is_inherited(seat.holder, site.caller):
                    yield site
            elif (not receivers or UNKNOWN in receivers) and _is_telling(replacement, seat, site):
                yield site


def _is_telling(replacement: Replacement, seat: Seat, site: Site) -> bool:
    """Whether a call on an unknown receiver can hardly mean another method."""
    contract = seat.contract
    keywords = (
        sum(contract.named(keyword) is not None for keyword in site.arguments.keywords) if contract else 0
    )
    return "_" in replacement.name.strip("_") or keywords > 1


def _answers(replacement: Replacement, seat: Seat, receiver: Value) -> bool:
    """Whether a call on this receiver may land in the replacement."""
    cls, holder = class_of(receiver), seat.holder
    if cls is None or not isinstance(holder, Class):
        return False
    if replacement.kind == "override":
        if isinstance(receiver, ClassRef) and receiver.exact:
            return replacement.unit.move.stand_ins.get(holder) is cls
        return not isinstance(receiver, Super) and cls in classes.mro(holder)
    assert isinstance(receiver, Instance | ClassRef | Super)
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
    move, world = replacement.unit.move, seat.holder.module.world
    old, new = replacement.old.contract, replacement.new.contract
    if not seat.base or not seat.base.owner or not old or not new or str(old) == str(new):
        return
    for name in {p.name for p in old.parameters} ^ {p.name for p in new.parameters}:
        yield from (
            site for site in changed_calls(move, world, f"{name}=") if name in site.arguments.keywords
        )
    mention = f"{seat.base.owner.name}(".encode()
    paths = [path for path, file in move.delta.added.items() if mention in file.whole]
    yield from changed_calls(move, world, "(", [seat.base.module.path, *paths[:_MAX_FILES_BY_CLASS_NAME]])


def _constructions(replacement: Replacement, seat: Seat, cls: Class) -> Iterator[Site]:
    move, world = replacement.unit.move, cls.module.world
    named = move.stand_ins.get(cls) if replacement.kind == "override" else cls
    for site in changed_calls(move, world, f"{named.name}(") if named else ():
        if (
            named
            and last_name(site.callee) == named.name
            and ClassRef(named) in infer(site.caller, site.callee)
        ):
            yield site
    old, new = replacement.old.contract, replacement.new.contract
    if replacement.kind != "override" or not old or not new or str(old) == str(new):
        return
    for needle in ("cls(", "class(", *(f"{base.name}(" for base in classes.mro(cls) if base.upstream)):
        for site in changed_calls(move, world, needle):
            if f"{last_name(site.callee)}(".endswith(needle):
                values = present(infer(site.caller, site.callee))
                if any(isinstance(v, ClassRef) and not v.exact and v.cls in classes.mro(cls) for v in values) or (not values and _CLASS_VALUED.search(needle) and _is_telling(replacement, seat, site)):
                    yield site
