"""A function that went from sync to async, or back.

A call that is not awaited now gives a coroutine and does nothing. An `await` of a plain result, a `for`
over an async generator, and an override of the other kind all fail.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift.calls import Call
from vllm_fork.drift.model import hints
from vllm_fork.drift.model.inference import STREAMS
from vllm_fork.drift.model.scopes import Function
from vllm_fork.drift.model.values import Instance
from vllm_fork.drift.move import Hit
from vllm_fork.drift.replacements import Replacement
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import last_name

_SCHEDULERS = {"run", "create_task", "ensure_future", "gather", "wait_for", "run_until_complete", "shield"}


def _is_async(function: Function) -> bool:
    """Also a plain function that returns something to await."""
    results = (
        {str(v.cls) for v in hints.returned(function) if isinstance(v, Instance)}
        if function.head.returns
        else set()
    )
    later = {
        "Awaitable",
        "Coroutine",
        "asyncio.Future",
        "asyncio.Task",
        *(s for s in STREAMS if "Async" in s),
    }
    return function.is_async or bool(results & later)


def _forms(old: Function, new: Function) -> tuple[str, str]:
    return _header(old), _header(new)


def _header(function: Function) -> str:
    return f"async def {function.name}" if function.is_async else f"def {function.name}"


def _is_awaited(call: Call) -> bool:
    nodes = call.unit.new.nodes
    awaited: list[ast.expr] = [node.value for node in nodes.of(ast.Await)]
    awaited += [loop.iter for loop in nodes.of(ast.AsyncFor)]
    awaited += [loop.iter for loop in nodes.of(ast.comprehension) if loop.is_async]
    awaited += [item.context_expr for block in nodes.of(ast.AsyncWith) for item in block.items]
    awaited += [
        arg for other in nodes.of(ast.Call) if last_name(other.func) in _SCHEDULERS for arg in other.args
    ]
    return call.node in awaited


def check(call: Call) -> Iterator[Hit]:
    old = call.old.signature.owner
    new = call.new.signature.owner
    if not isinstance(old, Function) or not isinstance(new, Function) or old.is_async == new.is_async:
        return
    if (
        _is_async(old) != _is_async(new)
        and _is_awaited(call) != new.is_async
        and call.unit.is_carried(call.node)
    ):
        wait = "loop with `async for`" if new.is_generator else "await it"
        kind, fix = ("async", wait) if new.is_async else ("a plain function", "drop the `await` or `async`")
        yield Hit(call.unit, call.node, call.symbol, f"{new.qualname} is now {kind}.", *_forms(old, new), fix)


def check_replacement(replacement: Replacement) -> Iterator[Hit]:
    old = replacement.old.base
    new = replacement.new.base
    ours = replacement.new.function
    if not old or not new or replacement.is_of_unchanged_text or old.is_async == new.is_async:
        return
    wraps = not ours.is_async and replacement.new.signature.more_positions  # It hands the coroutine on.
    if not wraps and _is_async(old) == _is_async(ours) != _is_async(new):
        kind = "async" if new.is_async else "a plain function"
        message = f"{new.qualname} is now {kind}, and {ours.qualname} is not."
        yield Hit(
            replacement.unit,
            replacement.node,
            replacement.symbol,
            message,
            *_forms(old, new),
            f"make it {kind}",
        )


RULE = Rule("sync-async", __doc__, call=check, replacement=check_replacement)
