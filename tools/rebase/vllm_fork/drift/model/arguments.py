"""Matching a call's arguments with a signature's parameters."""

from __future__ import annotations

import ast
from typing import Literal, NamedTuple

from vllm_fork.drift.model import inference, signatures
from vllm_fork.drift.model.scopes import Function, Scope
from vllm_fork.drift.model.signatures import Parameter, Signature
from vllm_fork.drift.syntax.nodes import is_name, last_name, string_of

_DEFERRING = {"submit": 0, "partial": 0, "to_thread": 0, "run_in_executor": 1, "call_soon_threadsafe": 0}
_MAX_FORWARDS = 3


class Arguments(NamedTuple):
    positional: tuple[ast.expr, ...]
    keywords: dict[str, ast.expr]
    more_positions: bool = False  # Some are unpacked from something unknown.
    more_keywords: bool = False


class Mismatch(NamedTuple):
    kind: Literal["unexpected", "surplus", "twice", "missing"]
    name: str = ""


class Bound(NamedTuple):
    passed: list[tuple[int | str, ast.expr, Parameter]]  # By slot or keyword.
    mismatches: list[Mismatch]


def callee_of(call: ast.Call) -> ast.expr:
    """What is called, also through `executor.submit(f, ...)` and `partial(f, ...)`."""
    at = _DEFERRING.get(last_name(call.func))
    if at is None or len(call.args) <= at or isinstance(call.func, ast.Call):
        return call.func
    return call.args[at] if isinstance(call.args[at], ast.Name | ast.Attribute) else call.func


def invocation(scope: Scope, call: ast.Call) -> tuple[ast.expr, Arguments]:
    """What is called, and with what."""
    callee = callee_of(call)
    if callee is call.func:
        return callee, _arguments(scope, call.args, call.keywords)
    arguments = _arguments(scope, call.args[call.args.index(callee) + 1 :], call.keywords)
    unfinished = last_name(call.func) == "partial"
    return callee, arguments._replace(more_keywords=arguments.more_keywords or unfinished)


def _arguments(scope: Scope, args: list[ast.expr], keywords: list[ast.keyword]) -> Arguments:
    star = next((index for index, arg in enumerate(args) if isinstance(arg, ast.Starred)), None)
    named = {}
    more = False
    for keyword in keywords:
        if keyword.arg:
            named[keyword.arg] = keyword.value
        else:
            entries, complete = dictionary(scope, keyword.value)
            named.update(entries)
            more |= not complete
    return Arguments(tuple(args[:star]), named, star is not None, more)


def dictionary(scope: Scope, node: ast.expr) -> tuple[dict[str, ast.expr], bool]:
    """The keys that a dict certainly has, and whether those are all."""
    pairs: list[tuple[str | None, ast.expr]]
    if isinstance(node, ast.Dict):
        pairs = [(string_of(key), value) for key, value in zip(node.keys, node.values, strict=True)]
    elif isinstance(node, ast.Call) and is_name(node.func, "dict") and not node.args:
        pairs = [(keyword.arg, keyword.value) for keyword in node.keywords]
    else:
        return _built_up(scope, node.id) if isinstance(node, ast.Name) else ({}, False)
    return {key: value for key, value in pairs if key}, all(key for key, _ in pairs)


def _built_up(scope: Scope, name: str) -> tuple[dict[str, ast.expr], bool]:
    bindings = scope.bindings.names.get(name, [])
    first = bindings[0].node if len(bindings) == 1 and not bindings[0].steps else None
    value = first.value if isinstance(first, ast.AnnAssign) else first
    if not isinstance(value, ast.Dict | ast.Call):
        return {}, False
    entries, complete = dictionary(scope, value)
    if not isinstance(scope, Function):
        return entries if scope.module.source.text.count(name) == 2 else {}, False
    if f"{name}.pop(" in scope.text or f"del {name}[" in scope.text:
        return {}, False
    understood = 1 + sum(not k.arg and is_name(k.value, name) for k in scope.nodes.of(ast.keyword))
    for statement in scope.body:
        target = statement.targets[0] if isinstance(statement, ast.Assign) else None
        if (
            isinstance(target, ast.Subscript)
            and is_name(target.value, name)
            and (key := string_of(target.slice))
        ):
            assert isinstance(statement, ast.Assign)
            entries[key] = statement.value
            understood += 1
    return entries, complete and understood == sum(use.id == name for use in scope.nodes.of(ast.Name))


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
        unfilled = (p for p in signature.parameters if p.required and p.name not in filled)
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
