"""Monkey-patches: downstream code that sets an attribute of one of upstream's modules or classes."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from vllm_fork.drift import dotted
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.inference import attribute, infer, literals
from vllm_fork.drift.model.scopes import Class, CodeScope, Function, ModuleScope
from vllm_fork.drift.model.values import Callee, ClassRef, Values, class_of
from vllm_fork.drift.move import Unit
from vllm_fork.drift.syntax.nodes import (
    FunctionNode,
    Located,
    is_constant,
    keyword_of,
    last_name,
    string_of,
)

_PATCHING_WORDS = ("setattr(", "patch.object(", "MethodType(", ".__get__(", '"vllm.', "'vllm.")
_NAME_AS_ARGUMENT = re.compile(r""",\s*["']\w+["'],""")  # Quick, so it is tried first.
_CALLS_HELPER = re.compile(r"""(?:patch|hijack|replace|inject|wrap|override)\w*\(\s*[\w.]+,\s*["']\w+["'],""")
_ASSIGNS_ELSEWHERE = re.compile(r"\n[ \t]*\b(?!self\.)(\w+)\.[\w.]+ = ")
_ASSIGNS = re.compile(r"\.\w+ = ")  # A tenth of the cost, so it is tried first.


class PatchTarget(NamedTuple):
    holder: ModuleScope | ClassRef
    replacement: Values

    @property
    def scope(self) -> ModuleScope | Class:
        return self.holder if isinstance(self.holder, ModuleScope) else self.holder.cls


class MonkeyPatch(NamedTuple):
    unit: Unit
    node: Located
    name: str
    old: PatchTarget
    new: PatchTarget
    by_path: bool  # The target is a dotted string.

    @property
    def lasting_holders(self) -> list[str]:
        """What has the attribute because of this patch. A mock needs its target, and lasts for one test."""
        is_assignment = isinstance(self.node, ast.Attribute | FunctionNode)
        is_by_function = isinstance(getattr(self.node, "func", None), ast.Name) and not self.by_path
        if is_assignment or is_by_function:
            return sorted({self.old.scope.symbol, self.new.scope.symbol})
        return []


def _may_patch(function: Function) -> bool:
    text = function.text
    if any(word in text for word in _PATCHING_WORDS):
        return True
    if _NAME_AS_ARGUMENT.search(text) and _CALLS_HELPER.search(text):
        return True
    holders = set(_ASSIGNS_ELSEWHERE.findall(text)) if _ASSIGNS.search(text) else ()
    return any(_may_be_class_or_module(function, name) for name in holders)


def _may_be_class_or_module(function: Function, name: str) -> bool:
    if name in function.module.bindings.names or "import" in function.text or name[0].isupper():
        return True
    if function.definition.decorators and f"({name}" in function.text:  # As an import hook's parameter.
        return True
    if re.search(rf"{name}: [\w.]*ModuleType", function.text):
        return True
    return bool(re.search(rf"{name} = (?:[\w.]+$|getattr\(|type\(|sys\.modules)", function.text, re.M))


def _target_of_class(scope: CodeScope) -> ast.expr | None:
    """For a method of a class whose members are all patched onto something."""
    owner = scope.owner if isinstance(scope, Function) else None
    return owner.remember("patches", lambda: classes.patched_by(owner), None) if owner else None


def patches_under(unit: Unit) -> list[MonkeyPatch]:
    if not isinstance(unit.new, Function):
        return list(_search(unit))
    if not _may_patch(unit.new) and not _target_of_class(unit.new):
        return []
    found = list(_search(unit))
    if not found and not unit.new.definition.may_nest:
        unit.forget()  # Or the survey would hold a fifth of all the code as syntax trees.
    return found


def _search(unit: Unit) -> Iterator[MonkeyPatch]:
    for node, holder, name, value in _candidates(unit):
        old = _target(unit.old, holder, value)
        if old and old.scope.upstream and name.isidentifier() and (new := _target(unit.new, holder, value)):
            yield MonkeyPatch(unit, node, name, old, new, isinstance(holder, str))
    for child in unit.children():
        yield from patches_under(child)


def _candidates(unit: Unit) -> Iterator[tuple[Located, ast.expr | str, str, ast.expr | None]]:
    """The last item is None where the replacement is the decorated definition."""
    if unit.functions and (patched := _target_of_class(unit.new)):
        yield unit.functions[1].node, patched, unit.new.name, None
    for statement in unit.of(ast.Assign):
        for target in statement.targets:
            if isinstance(target, ast.Attribute):
                yield target, target.value, target.attr, statement.value
    decorators = unit.new.node.decorator_list if isinstance(unit.new, Function | Class) else []
    for call in unit.of(ast.Call):
        verb = last_name(call.func)
        args = call.args
        mock = ast.Constant(None)
        if verb in ("setattr", "object") and len(args) > 1 and not string_of(args[0]):
            if not is_constant(keyword_of(call, "raising"), False) and not keyword_of(call, "create"):
                value = args[2] if len(args) > 2 else keyword_of(call, "new") or mock
                yield from ((call, args[0], name, value) for name in literals(infer(unit.new, args[1])))
        elif len(args) > 2 and (name := string_of(args[1])) and _hands_to_setattr(unit.new, call.func):
            yield call, args[0], name, args[2]
        elif "patch" in verb or "replace" in verb or verb == "setattr":
            given = args[0] if args else keyword_of(call, "target")
            for path in filter(dotted.PATH.fullmatch, literals(infer(unit.new, given)) if given else ()):
                holder, _, name = path.replace(":", ".").rpartition(".")
                if verb in ("patch", "setattr"):
                    yield call, holder, name, args[1] if len(args) > 1 else keyword_of(call, "new") or mock
                elif call in decorators:
                    yield call, holder, name, None


def _hands_to_setattr(scope: CodeScope, callee: ast.expr) -> bool:
    """Whether it is a downstream `patch(holder, name, value)`."""
    for value in infer(scope, callee):
        if isinstance(value, Callee) and not value.function.upstream:
            taken = [parameter.arg for parameter in value.function.head.args.args][
                value.receiver is not None :
            ]
            return len(taken) > 2 and f"setattr({taken[0]}, {taken[1]}, " in value.function.text
    return False


def _bound_by_hand(value: ast.expr | None) -> ast.expr | None:
    """`f` in `MethodType(f, x)` and `f.__get__(x)`, which patch one object's method."""
    if not isinstance(value, ast.Call) or not value.args:
        return None
    if isinstance(value.func, ast.Attribute) and value.func.attr == "__get__":
        return value.func.value
    return value.args[0] if last_name(value) == "MethodType" else None


def _target(scope: CodeScope, holder: ast.expr | str, value: ast.expr | None) -> PatchTarget | None:
    holders = (
        dotted.follow(scope.module.world, holder).values if isinstance(holder, str) else infer(scope, holder)
    )
    if function := _bound_by_hand(value):
        held = list(filter(None, map(class_of, holders)))
        return PatchTarget(ClassRef(held[0]), infer(scope, function)) if len(held) == 1 else None
    found = next(
        (h for h in holders if isinstance(h, ModuleScope) or (isinstance(h, ClassRef) and h.exact)), None
    )
    if found is None:
        return None
    if value:
        return PatchTarget(found, infer(scope, value))
    assert isinstance(scope, Class | Function)
    return PatchTarget(found, (ClassRef(scope),) if isinstance(scope, Class) else (Callee(scope),))


def register(patch: MonkeyPatch) -> None:
    """Tells inference what `self` is in a replacement, and which classes stand in for upstream's."""
    for holder in patch.lasting_holders:
        patch.unit.move.patched.setdefault(patch.name, set()).add(holder)
    for target in (patch.old, patch.new):
        for value in target.replacement:
            if isinstance(value, ClassRef) and not value.cls.upstream:
                _set_stand_in(value.cls, target, patch.name)
            elif isinstance(value, Callee) and isinstance(target.holder, ClassRef):
                _set_receiver(value.function, target.holder.cls, patch.name)


def _set_stand_in(cls: Class, target: PatchTarget, name: str) -> None:
    within = target.holder.name if isinstance(target.holder, ModuleScope) else ""
    for original in attribute((target.holder,), name):
        if isinstance(original, ClassRef):
            cls.module.world.link("named", cls, original.cls, within)


def _set_receiver(function: Function, cls: Class, name: str) -> None:
    if function.decorated("staticmethod") or (function.owner and classes.has_upstream_base(function.owner)):
        return
    original = classes.method(cls, name)
    if original and original.decorated("staticmethod"):
        return
    of_class = original and original.decorated("classmethod")
    function.module.world.link("class receiver" if of_class else "receiver", function, cls)
    function.memo.clear()
