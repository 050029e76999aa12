"""Matching a call's arguments with a signature's parameters."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from vllm_fork.drift.model import inference, signatures
from vllm_fork.drift.model.scopes import CodeScope, Function
from vllm_fork.drift.model.signatures import Parameter, Signature
from vllm_fork.drift.syntax.nodes import is_name, last_name, start, string_of

DEFERRING = {"submit": 0, "partial": 0, "to_thread": 0, "run_in_executor": 1, "call_soon_threadsafe": 0}
_MAX_FORWARDS = 3


class Arguments(NamedTuple):
    positional: tuple[ast.expr, ...]
    keywords: dict[str, ast.expr]
    more_positions: bool = False  # Some are unpacked from something unknown.
    more_keywords: bool = False
    sometimes: Mapping[str, ast.expr] = {}  # Keywords that a branch puts into an unpacked dict.


class Entries(NamedTuple):
    """What is known of a dict's keys."""

    certain: dict[str, ast.expr]
    complete: bool  # It has no keys but these.
    sometimes: Mapping[str, ast.expr] = {}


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


def _pairs(node: ast.expr) -> list[tuple[str | None, ast.expr]] | None:
    """Of `{...}` or `dict(...)`. A key that is no string literal is None."""
    if isinstance(node, ast.Dict):
        return [(string_of(key), value) for key, value in zip(node.keys, node.values, strict=True)]
    if isinstance(node, ast.Call) and is_name(node.func, "dict") and not node.args:
        return [(keyword.arg, keyword.value) for keyword in node.keywords]
    return None


def entries_of(scope: CodeScope, node: ast.expr) -> Entries:
    if isinstance(node, ast.Name):
        return _built_up(scope, node)
    pairs = _pairs(node)
    if pairs is None:
        return Entries({}, False)
    return Entries({key: value for key, value in pairs if key}, all(key for key, _ in pairs))


def _additions(function: Function, name: str) -> Iterator[tuple[ast.stmt, list[tuple[str | None, ast.expr]]]]:
    """Each statement that adds to the dict, by index, `setdefault` or `update`, and what it adds."""
    for assignment in function.nodes.of(ast.Assign):
        target = assignment.targets[0]
        if isinstance(target, ast.Subscript) and is_name(target.value, name):
            yield assignment, [(string_of(target.slice), assignment.value)]
    for statement in function.nodes.of(ast.Expr):
        call = statement.value
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute):
            continue
        if is_name(call.func.value, name) and call.func.attr == "setdefault" and len(call.args) == 2:
            yield statement, [(string_of(call.args[0]), call.args[1])]
        elif is_name(call.func.value, name) and call.func.attr == "update":
            given = [pair for arg in call.args for pair in _pairs(arg) or [(None, arg)]]
            yield statement, [*given, *((keyword.arg, keyword.value) for keyword in call.keywords)]


def _built_up(scope: CodeScope, use: ast.Name) -> Entries:
    name = use.id
    bindings = scope.bindings.names.get(name, [])
    if len(bindings) != 1 or bindings[0].steps:
        return Entries({}, False)
    first = bindings[0].node
    value = first.value if isinstance(first, ast.AnnAssign) else first
    initial = entries_of(scope, value) if isinstance(value, ast.Dict | ast.Call) else Entries({}, False)
    if not isinstance(scope, Function):
        return Entries(initial.certain if scope.module.source.text.count(name) == 2 else {}, False)
    if f"{name}.pop(" in scope.text or f"del {name}[" in scope.text:
        return Entries({}, False)
    certain = initial.certain
    sometimes = {}
    complete = initial.complete
    understood = 1 + sum(not k.arg and is_name(k.value, name) for k in scope.nodes.of(ast.keyword))
    for statement, pairs in _additions(scope, name):
        understood += 1
        complete &= all(key for key, _ in pairs)
        added = {key: value for key, value in pairs if key}
        if start(statement) > start(use):
            complete = False  # In a loop, it counts the next time.
        elif statement in scope.body:
            certain.update(added)
        else:
            sometimes.update(added)
    complete &= understood == sum(each.id == name for each in scope.nodes.of(ast.Name))
    return Entries(certain, complete, sometimes)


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
