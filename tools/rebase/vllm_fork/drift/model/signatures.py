"""What a function, a constructor or a kernel launch takes."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from vllm_fork.drift.model import classes, hints
from vllm_fork.drift.model.scopes import Class, CodeScope, Function
from vllm_fork.drift.model.values import Callee, ClassRef, Instance, Value, Values
from vllm_fork.drift.syntax.nodes import is_constant, keyword_of, last_name, show

_MAX_SHOWN = 8
_LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "launch_pdl", "enable_fp_fusion")


class Parameter(NamedTuple):
    name: str
    required: bool
    by_position: bool
    by_keyword: bool
    scope: CodeScope
    annotation: ast.expr | None

    @property
    def type(self) -> Values:
        return hints.declared(self.scope, self.annotation)

    def __str__(self) -> str:
        return f"{self.name}: {show(self.annotation)}" if self.annotation else self.name


class Signature(NamedTuple):
    owner: Function | Class
    parameters: tuple[Parameter, ...]
    more_positions: bool = False
    more_keywords: bool = False

    @property
    def positional(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.by_position]

    @property
    def name(self) -> str:
        return self.owner.qualname.removesuffix(".__init__")

    def named(self, name: str) -> Parameter | None:
        return next((p for p in self.parameters if p.name == name and p.by_keyword), None)

    def words(self) -> list[str]:
        shown = [_word(parameter) for parameter in self.positional]
        keywords = [_word(parameter) for parameter in self.parameters if not parameter.by_position]
        if self.more_positions:
            shown.append("*args")
        elif keywords:
            shown.append("*")
        if self.more_keywords:
            keywords.append("**kwargs")
        return shown + keywords

    def __str__(self) -> str:
        return f"{self.name}({', '.join(self.words())})"


def _word(parameter: Parameter) -> str:
    return parameter.name if parameter.required else f"{parameter.name}=..."


def forms(old: Signature, new: Signature) -> tuple[str, str]:
    """Both for a reader. Of long ones, only the parameters that differ."""
    shared = set(old.words()) & set(new.words())
    if len(shared) <= _MAX_SHOWN or shared.issuperset([*old.words(), *new.words()]):
        return str(old), str(new)

    def short(signature: Signature) -> str:
        runs = groupby(signature.words(), shared.__contains__)
        return f"{signature.name}({', '.join('...' if same else ', '.join(run) for same, run in runs)})"

    return short(old), short(new)


def of_function(function: Function, bound: bool) -> Signature:
    return function.remember(
        ("signature", bound), lambda: _of_function(function, bound), Signature(function, ())
    )


def of_method(function: Function) -> Signature:
    """As called on an instance."""
    return of_function(function, bound=not function.decorated("staticmethod"))


def _of_function(function: Function, bound: bool) -> Signature:
    args = function.head.args
    ordered = [*args.posonlyargs, *args.args]
    required = len(ordered) - len(args.defaults)
    parameters = [
        Parameter(arg.arg, index < required, True, index >= len(args.posonlyargs), function, arg.annotation)
        for index, arg in enumerate(ordered)
    ][bound:]
    parameters += [
        Parameter(arg.arg, default is None, False, True, function, arg.annotation)
        for arg, default in zip(args.kwonlyargs, args.kw_defaults, strict=True)
    ]
    if function.decorated("jit"):
        decorators = " ".join(show(d) for d in function.head.decorator_list if last_name(d) != "jit")
        supplied = set(re.findall(r"'(\w+)':", decorators))
        tuned = function.decorated("autotune")  # Its configs may be built elsewhere.
        parameters = [
            p._replace(required=False) if p.name in supplied or (tuned and p.name.isupper()) else p
            for p in parameters
        ]
    return Signature(function, tuple(parameters), bool(args.vararg), bool(args.kwarg))


def is_launch_option(signature: Signature, keyword: str) -> bool:
    owner = signature.owner
    return keyword in _LAUNCH_OPTIONS and isinstance(owner, Function) and owner.decorated("jit")


def fields(cls: Class) -> tuple[Parameter, ...]:
    return cls.remember("fields", lambda: _fields(cls), ())


def _fields(cls: Class) -> tuple[Parameter, ...]:
    found: dict[str, Parameter] = {}
    for base in filter(classes.is_record, reversed(classes.mro(cls))):
        options = [base.node, *base.node.decorator_list]
        keywords_only = any(is_constant(keyword_of(option, "kw_only"), True) for option in options)
        keywords_only |= bool({"BaseModel", "TypedDict"} & classes.lineage(base).outside)
        partial = is_constant(keyword_of(base.node, "total"), False)
        for name, node in _declarations(base.body):
            marker = last_name(node.annotation)
            keywords_only |= marker == "KW_ONLY"
            if marker in ("ClassVar", "KW_ONLY") or is_constant(keyword_of(node.value, "init"), False):
                found.pop(name, None)
                continue
            inherited = name in found and not found[name].required
            required = not (_has_default(node.value) or inherited or partial or marker == "NotRequired")
            by_position = not keywords_only and not is_constant(keyword_of(node.value, "kw_only"), True)
            found[name] = Parameter(name, required, by_position, True, base, node.annotation)
    return tuple(found.values())


def _declarations(body: Iterable[ast.AST]) -> Iterator[tuple[str, ast.AnnAssign]]:
    """Under an `if`, such as `if TYPE_CHECKING`, a name is surely a field if both branches declare it."""
    for node in body:
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            yield node.target.id, node
        elif isinstance(node, ast.If):
            otherwise = dict(_declarations(node.orelse))
            for name, declaration in _declarations(node.body):
                if name in otherwise:
                    yield name, declaration


def _has_default(value: ast.expr | None) -> bool:
    if isinstance(value, ast.Call) and last_name(value) in ("field", "Field"):
        given = [*value.args[:1], keyword_of(value, "default"), keyword_of(value, "default_factory")]
        return any(node and not is_constant(node, ...) for node in given)
    return value is not None


def constructor(order: tuple[Class, ...]) -> Signature | None:
    for cls in order:
        if "__init__" in cls.bindings.names:
            function = classes.own_method(cls, "__init__")
            return of_method(function) if function else None
        if classes.is_record(cls):
            outside = classes.lineage(cls).outside
            return None if "?" in outside else Signature(cls, fields(cls), False, "BaseModel" in outside)
    return None


def covers(ours: Signature, theirs: Signature) -> bool:
    """Whether every call that fits `theirs` fits `ours` too."""
    if theirs.more_keywords > ours.more_keywords or theirs.more_positions > ours.more_positions:
        return False
    if any(a.name != b.name for a, b in zip(ours.positional, theirs.positional, strict=False)):
        return False
    if not ours.more_positions and len(ours.positional) < len(theirs.positional):
        return False
    if not ours.more_keywords and not all(ours.named(p.name) for p in theirs.parameters if p.by_keyword):
        return False
    required = {parameter.name for parameter in theirs.parameters if parameter.required}
    return all(parameter.name in required for parameter in ours.parameters if parameter.required)


def of_one(callees: Values) -> Signature | None:
    return of(callees[0]) if len(callees) == 1 else None


def of(callee: Value) -> Signature | None:
    if isinstance(callee, Callee):
        return of_function(callee.function, bound=callee.receiver is not None)
    if isinstance(callee, ClassRef):
        return constructor(classes.mro(callee.cls))
    if isinstance(callee, Instance) and isinstance(callee.cls, Class):
        function = classes.method(callee.cls, "__call__") or classes.method(callee.cls, "forward")
        return of_method(function) if function else None
    return None
