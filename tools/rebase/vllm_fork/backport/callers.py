"""The release's own calls that a backported signature breaks. The scan reads only the fork's lines."""

import ast
import re
from collections.abc import Iterator
from inspect import Parameter, Signature
from typing import Literal

from vllm_fork.code.changes import Location, outline_in
from vllm_fork.code.namespace import (
    Module,
    abridged,
    dotted_name,
    files_with_word,
    module_at,
    module_bound_to,
)
from vllm_fork.code.usage import FUNCTIONS
from vllm_fork.findings import Finding
from vllm_fork.git.objects import Tree
from vllm_fork.series.imports import PACKAGE

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_MAX_FILES_OF_A_RARE_NAME = 20


def _functions(body: list[ast.stmt], prefix: str = "") -> Iterator[tuple[str, _Function]]:
    for node in body:
        if isinstance(node, FUNCTIONS):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node.body, f"{prefix}{node.name}.")


def _signature(function: _Function, is_method: bool) -> Signature:
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    required = len(positional) - len(arguments.defaults)
    parameters = []
    for at, each in enumerate(positional):
        kind = Parameter.POSITIONAL_ONLY if each in arguments.posonlyargs else Parameter.POSITIONAL_OR_KEYWORD
        parameters.append(Parameter(each.arg, kind, default=Parameter.empty if at < required else None))
    if is_method and "staticmethod" not in map(ast.unparse, function.decorator_list):
        parameters = parameters[1:]
    if arguments.vararg:
        parameters.append(Parameter(arguments.vararg.arg, Parameter.VAR_POSITIONAL))
    for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        parameters.append(
            Parameter(each.arg, Parameter.KEYWORD_ONLY, default=None if default else Parameter.empty)
        )
    if arguments.kwarg:
        parameters.append(Parameter(arguments.kwarg.arg, Parameter.VAR_KEYWORD))
    return Signature(parameters)


def _takes_every_call(old: _Function, new: _Function) -> bool:
    before = list(_signature(old, is_method=False).parameters.values())
    after = list(_signature(new, is_method=False).parameters.values())
    are_optional = all(each.default is not Parameter.empty for each in after[len(before) :])
    return type(old) is type(new) and after[: len(before)] == before and are_optional


def _bound(signature: Signature, call: ast.Call) -> dict[str, object] | None:
    keywords = {each.arg: each.value for each in call.keywords if each.arg}
    try:
        return dict(signature.bind(*call.args, **keywords).arguments)
    except TypeError:
        return None


def _breakage(old: _Function, new: _Function, call: ast.Call, is_method: bool) -> str | None:
    if any(isinstance(each, ast.Starred) for each in call.args) or any(
        not each.arg for each in call.keywords
    ):
        return None
    before = _bound(_signature(old, is_method), call)
    after = _bound(_signature(new, is_method), call)
    if before is None:
        return None
    if after is None:
        return "does not fit its new signature"
    if any(name in before and before[name] != value for name, value in after.items()):
        return "passes an argument to another parameter now"
    if type(old) is not type(new):
        kind = "async" if isinstance(new, ast.AsyncFunctionDef) else "plain"
        return f"was written before it became {kind}"
    return None


def _certainty(module: Module, path: str, call: ast.Call, callee: Location, name: str) -> bool | None:
    """Whether the call is surely of the callee. None if it is surely not."""
    is_method = "." in callee.qualname and name == callee.name
    target = call.func
    if isinstance(target, ast.Subscript):  # A Triton launch, as in kernel[grid](...).
        target = target.value
    if isinstance(target, ast.Attribute) and target.attr == name:
        receiver = ast.unparse(target.value)
        if is_method:
            return path == callee.path and receiver in ("self", "cls")
        modules = [module_bound_to(each, path) for each in module.bindings.get(receiver, [])]
        return True if dotted_name(callee.path) in modules else None
    if not isinstance(target, ast.Name) or target.id != name or is_method:
        return None
    has_its_own = any(each.importer is None for each in module.bindings.get(name, []))
    if has_its_own and path != callee.path:
        return None
    return True


def _broken_calls(tree: Tree, callee: Location, old: _Function, new: _Function) -> Iterator[Finding]:
    name = callee.qualname.split(".")[-2] if callee.name == "__init__" else callee.name
    paths = files_with_word(tree, name, PACKAGE)
    if len(paths) > _MAX_FILES_OF_A_RARE_NAME and name == callee.name and "." in callee.qualname:
        # A name such as `get` says nothing by itself, so only users of the class count.
        paths = sorted(set(paths).intersection(files_with_word(tree, callee.qualname.split(".")[0], PACKAGE)))
    for path in paths:
        outline = outline_in(tree, path)
        if outline is None:
            continue
        uses = [
            range(at, at + 1) for at, line in enumerate(outline.code) if re.search(rf"\b{name}[(\[]", line)
        ]
        if not uses:
            continue
        module = abridged(outline.text, uses)
        if module is None:
            continue
        for call in ast.walk(module.syntax):
            if not isinstance(call, ast.Call):
                continue
            is_sure = _certainty(module, path, call, callee, name)
            if is_sure is None:
                continue
            if why := _breakage(old, new, call, "." in callee.qualname):
                caller = Location(path, outline.scope_at(call.lineno - 1).qualname)
                message = f"This call of {callee.qualname} {why}."
                if not is_sure:
                    message = f"If this calls {callee.qualname}, it {why}."
                fix = f"Backport {caller} with it."
                severity: Literal["error", "warning"] = "error" if is_sure else "warning"
                yield Finding("broken-caller", severity, path, call.lineno, callee.qualname, message, fix=fix)


def broken_callers(before: Tree, after: Tree) -> Iterator[Finding]:
    for path, _, _ in before.changes_to(after):
        old_module = module_at(before, path)
        new_module = module_at(after, path)
        if old_module is None or new_module is None or not path.startswith(f"{PACKAGE}/"):
            continue
        olds = dict(_functions(old_module.syntax.body))
        for qualname, new in dict(_functions(new_module.syntax.body)).items():
            old = olds.get(qualname)
            if old and not _takes_every_call(old, new):
                yield from _broken_calls(after, Location(path, qualname), old, new)
