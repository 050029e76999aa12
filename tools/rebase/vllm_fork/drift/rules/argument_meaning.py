"""A positional argument that now fills another parameter.

The call still binds, so nothing is raised, and the value means something else: upstream inserted,
reordered or redefined a parameter. A plain renaming is not reported. Pass the argument by keyword.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift.calls import Call
from vllm_fork.drift.model.fit import misfits
from vllm_fork.drift.model.signatures import Parameter, forms
from vllm_fork.drift.model.values import Instance
from vllm_fork.drift.move import Hit, Severity
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.slots import is_displaced, is_redefined, same_name
from vllm_fork.drift.syntax.nodes import last_name


def _is_adapted(call: Call, argument: ast.expr, before: Parameter, after: Parameter) -> bool:
    """Whether the argument shows that the call is already written for the new order."""
    if same_name(before.name, after.name):
        return False
    olds, news = call.unit.infer(argument)
    if misfits(olds, before.type) and not misfits(news, after.type):
        return True
    was_elsewhere = any(parameter.name == after.name for parameter in call.old.signature.positional)
    return was_elsewhere and same_name(last_name(argument), after.name)


def check(call: Call) -> Iterator[Hit]:
    if call.old.bound.mismatches or call.new.bound.mismatches or not call.unit.is_carried(call.node):
        return
    old = call.old.signature
    new = call.new.signature
    slots = list(zip(call.arguments.positional, old.positional, new.positional, strict=False))
    if any(_is_adapted(call, *slot) for slot in slots):
        return
    for number, (argument, before, after) in enumerate(slots, 1):
        if same_name(before.name, after.name) or same_name(last_name(argument), after.name):
            continue
        displaced = is_displaced(before, after, old, new)
        if displaced or is_redefined(before, after):
            # One number may well serve for another, as a world size does for a count of workers.
            is_count = before.type == after.type == (Instance("int"),)
            certain = displaced or (same_name(last_name(argument), before.name) and not is_count)
            message = f"Argument {number} of {new.name} was {before.name}, and is now {after.name}."
            fix = f"pass {before.name} by keyword" if new.named(before.name) else f"pass {after}"
            severity: Severity = "error" if certain else "warning"
            yield Hit(call.unit, call.node, call.symbol, message, *forms(old, new), fix, severity)
            return


RULE = Rule("argument-meaning", __doc__, call=check)
