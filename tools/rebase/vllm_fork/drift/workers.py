"""`collective_rpc("name", args=(...), kwargs={...})`, which calls a method on every worker."""

import ast

from vllm_fork.drift.model.arguments import Arguments
from vllm_fork.drift.model.entries import entries_of
from vllm_fork.drift.model.scopes import CodeScope
from vllm_fork.drift.syntax.nodes import keyword_of, last_name, string_of

_PARAMETERS = ("method", "timeout", "args", "kwargs")


def _given(call: ast.Call, parameter: str) -> ast.expr | None:
    return dict(zip(_PARAMETERS, call.args, strict=False)).get(parameter) or keyword_of(call, parameter)


def method_called(call: ast.Call) -> str | None:
    callee = call.func
    if isinstance(callee, ast.Attribute) and callee.attr == "remote":  # Through a Ray actor.
        callee = callee.value
    return string_of(_given(call, "method")) if last_name(callee).startswith("collective_rpc") else None


def arguments_of(scope: CodeScope, call: ast.Call) -> Arguments:
    args = _given(call, "args") or ast.Tuple([])
    keywords = entries_of(scope, _given(call, "kwargs") or ast.Dict([], []))
    # A downstream wrapper may take its arguments in another order.
    is_open = len(call.args) > 1 or any(keyword.arg not in _PARAMETERS for keyword in call.keywords)
    positional = tuple(args.elts) if isinstance(args, ast.Tuple | ast.List) else None
    if positional is None or any(isinstance(arg, ast.Starred) for arg in positional):
        positional = None
    return Arguments(
        positional or (),
        keywords.certain,
        is_open or positional is None,
        is_open or not keywords.complete,
        keywords.sometimes,
    )
