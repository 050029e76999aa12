"""Matching a call's arguments with a signature's parameters."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Literal, NamedTuple

from vllm_fork.drift.model import inference, signatures
from vllm_fork.drift.model.entries import entries_of
from vllm_fork.drift.model.scopes import CodeScope, Function
from vllm_fork.drift.model.signatures import Parameter, Signature
from vllm_fork.drift.syntax.nodes import is_name, last_name

DEFERRING = {"submit": 0, "partial": 0, "to_thread": 0, "run_in_executor": 1, "call_soon_threadsafe": 0}
_MAX_FORWARDS = 3


class Arguments(NamedTuple):
    positional: tuple[ast.expr, ...]
    keywords: dict[str, ast.expr]
    more_positions: bool = False  # Some are unpacked from something unknown.
    more_keywords: bool = False
    sometimes: Mapping[str, ast.expr] = {}  # Keywords that a branch puts into an unpacked dict.


class Mismatch(NamedTuple):
    kind: Literal["unexpected", "surplus", "twice", "missing"]
    name: str = ""


class Bound(NamedTuple):
    passed: list[tuple[int | str, ast.expr, Parameter]]  # By slot or keyword.
    mismatches: list[Mismatch]


def callee_of(call: ast.Call) -> ast.expr:
    """What is called, also through `executor.submit(f, ...)` and `partial(f, ...)`."""
    at = DEFERRING.get(last_name(call.func))
    if at is None or len(call.args) <= at or isinstance(call.func, ast.Call):
        return call.func
    return call.args[at] if isinstance(call.args[at], ast.Name | ast.Attribute) else call.func


def invocation(scope: CodeScope, call: ast.Call) -> tuple[ast.expr, Arguments]:
    """What is called, and with what."""
    callee = callee_of(call)
    if callee is call.func:
        return callee, _arguments(scope, call.args, call.keywords)
    arguments = _arguments(scope, call.args[call.args.index(callee) + 1 :], call.keywords)
    unfinished = last_name(call.func) == "partial"
    return callee, arguments._replace(more_keywords=arguments.more_keywords or unfinished)


def plain_arguments(call: ast.Call) -> Arguments | None:
    """Of a call that unpacks nothing, and so needs no scope."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    if len(keywords) < len(call.keywords) or any(isinstance(arg, ast.Starred) for arg in call.args):
        return None
    return Arguments(tuple(call.args), keywords)


def _arguments(scope: CodeScope, args: list[ast.expr], keywords: list[ast.keyword]) -> Arguments:
    star = next((index for index, arg in enumerate(args) if isinstance(arg, ast.Starred)), None)
    named = {}
    sometimes: dict[str, ast.expr] = {}
    more = False
    for keyword in keywords:
        if keyword.arg:
            named[keyword.arg] = keyword.value
        else:
            entries = entries_of(scope, keyword.value)
            named.update(entries.certain)
            sometimes.update(entries.sometimes)
            more |= not entries.complete
    return Arguments(tuple(args[:star]), named, star is not None, more, sometimes)


def bind(signature: Signature, arguments: Arguments, forwards: int = _MAX_FORWARDS) -> Bound:
    slots = signature.positional
    passed: list[tuple[int | str, ast.expr, Parameter]] = [
        (index, *pair) for index, pair in enumerate(zip(arguments.positional, slots, strict=False))
    ]
    filled = {parameter.name for _, _, parameter in passed}
    mismatches = []
    spare = {}
    if len(arguments.positional) > len(slots) and not signature.more_positions:
        mismatches.append(Mismatch("surplus"))
    for keyword, value in arguments.keywords.items():
        parameter = signature.named(keyword)
        if parameter and keyword in filled:
            mismatches.append(Mismatch("twice", keyword))
        elif parameter:
            passed.append((keyword, value, parameter))
            filled.add(keyword)
        elif signature.more_keywords:
            spare[keyword] = value
        elif not signatures.is_launch_option(signature, keyword):
            mismatches.append(Mismatch("unexpected", keyword))
    if not arguments.more_keywords:
        given = filled.union(arguments.sometimes)
        unfilled = (p for p in signature.parameters if p.required and p.name not in given)
        mismatches += [
            Mismatch("missing", p.name) for p in unfilled if not (p.by_position and arguments.more_positions)
        ]
    if spare and forwards and (onward := forwarded_to(signature)):
        spare = {k: v for k, v in spare.items() if f'"{k}"' not in signature.owner.text.replace("'", '"')}
        further = bind(onward, Arguments((), spare, True, True), forwards - 1)
        passed += further.passed
        mismatches += further.mismatches
    return Bound(passed, mismatches)


def forwarded_to(signature: Signature) -> Signature | None:
    """The one function that is handed this function's **kwargs."""
    function = signature.owner
    if not isinstance(function, Function) or not (rest := function.head.args.kwarg):
        return None
    if f"**{rest.arg}" not in function.text or len(function.bindings.names[rest.arg]) > 1:
        return None
    calls = [
        call
        for call in function.nodes.of(ast.Call)
        if any(not keyword.arg and is_name(keyword.value, rest.arg) for keyword in call.keywords)
    ]
    callees = inference.infer(function, calls[0].func) if len(calls) == 1 else ()
    return signatures.of(callees[0]) if len(callees) == 1 else None


def passed_through(signature: Signature) -> Signature:
    """For a downstream `(*args, **kwargs)` that hands both on as they are, the signature that gets them."""
    function = signature.owner
    if signature.parameters or not isinstance(function, Function) or function.upstream:
        return signature
    args = function.head.args
    if not args.vararg or not args.kwarg or function.definition.decorators:
        return signature
    uses = [name for name in function.nodes.of(ast.Name) if name.id in (args.vararg.arg, args.kwarg.arg)]
    whole = f"(*{args.vararg.arg}, **{args.kwarg.arg})"
    if len(uses) != 2 or not any(ast.unparse(call).endswith(whole) for call in function.nodes.of(ast.Call)):
        return signature
    return forwarded_to(signature) or signature


def explain(mismatches: list[Mismatch], signature: Signature, arguments: Arguments) -> str:
    """To follow "the function ..."."""
    words = {
        "unexpected": "takes no {}",
        "twice": "gets {} both by position and by keyword",
        "missing": "requires {}",
        "surplus": f"takes {len(signature.positional)} by position, not {len(arguments.positional)}",
    }
    kinds = dict.fromkeys(mismatch.kind for mismatch in mismatches)
    return ", and ".join(words[k].format(", ".join(m.name for m in mismatches if m.kind == k)) for k in kinds)
