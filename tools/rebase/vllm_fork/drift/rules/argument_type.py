"""An argument, a callback or a key of a type that upstream no longer takes.

It fitted the old annotation, and certainly does not fit the new one: None for a parameter that stopped
being optional, a string that left a Literal, a callback with the wrong number of parameters, an integer
key in a table that is now keyed by pairs. Where the value's own type is unknown but the two annotations
have nothing in common, it is a warning. An override that works on a parameter as its old type counts too.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift.calls import Call
from vllm_fork.drift.model import classes, names, untyped
from vllm_fork.drift.model.fit import by_name, known, misfits
from vllm_fork.drift.model.inference import MAPPINGS, SEQUENCES, attribute, infer
from vllm_fork.drift.model.scopes import Function
from vllm_fork.drift.model.values import Instance, Values, class_of, describe, present
from vllm_fork.drift.move import Hit, Severity, Unit
from vllm_fork.drift.replacements import Replacement
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.symbols import symbol_of
from vllm_fork.drift.syntax.nodes import is_name, start

_DISPLAYS = (ast.Constant, ast.Tuple, ast.List, ast.Dict, ast.Set, ast.JoinedStr)


def _is_handed_on(unit: Unit, node: ast.expr) -> bool:
    """A parameter of an override, which upstream itself fills, whatever the annotation here says."""
    function = unit.new
    if not isinstance(node, ast.Name) or not isinstance(function, Function):
        return False
    _, bindings = names.binder(function, node.id, start(node)) or (None, [])
    if not any(binding.kind == "parameter" for binding in bindings):
        return False
    patched = bool(untyped.patched_onto(function))
    owner = classes.hosts(function.owner)[0] if function.owner else None
    overrides = owner and classes.method(owner, function.name, upstream_only=True, inherited=True)
    return patched or function.name in unit.move.patched or bool(overrides)


def _is_built_here(unit: Unit, node: ast.expr) -> bool:
    if isinstance(node, ast.IfExp):
        return _is_built_here(unit, node.body) and _is_built_here(unit, node.orelse)
    if isinstance(node, ast.Name):
        _, bindings = names.binder(unit.new, node.id, start(node)) or (None, [])
        return bool(bindings) and all(isinstance(binding.node, _DISPLAYS) for binding in bindings)
    return isinstance(node, _DISPLAYS)


def _shapes_of(function: ast.Lambda) -> Values:
    """A Callable for each number of arguments that it takes."""
    if function.args.vararg:
        return (Instance("Callable"),)
    most = len(function.args.args)
    fewest = most - len(function.args.defaults)
    unknown: Values = ()
    return tuple(Instance("Callable", (unknown,) * (count + 1)) for count in range(fewest, most + 1))


def _verdict(unit: Unit, node: ast.expr, before: Values, after: Values) -> tuple[Severity, str] | None:
    """How sure the misfit is, and what is passed."""
    if not known(before) or describe(before) == describe(after) or _is_handed_on(unit, node):
        return None
    olds, news = unit.infer(node)
    if isinstance(node, ast.Lambda):
        olds = news = _shapes_of(node)
    if misfits(news, after) and not misfits(olds, before):
        return "error", describe(present(news) or news)
    dropped = [v for v in present(news) if misfits((v,), after) and v in olds and not misfits((v,), before)]
    if dropped and unit.is_carried(node):
        # A declared type only says what may come. A branch that builds the value says what will.
        return "error" if _is_built_here(unit, node) else "warning", describe(tuple(dropped))
    if not known(news) and unit.is_carried(node) and misfits(by_name(present(before), unit.move.new), after):
        return "warning", f"what was {describe(before)}"
    return None


def check(call: Call) -> Iterator[Hit]:
    if call.old.bound.mismatches or call.new.bound.mismatches:
        return
    befores = {slot: parameter for slot, _, parameter in call.old.bound.passed}
    for slot, node, after in call.new.bound.passed:
        before = befores.get(slot)
        if not before or not before.annotation or not after.annotation:
            continue
        if verdict := _verdict(call.unit, node, before.type, after.type):
            message = f"{call.new.signature.name} now takes {after}, and this passes {verdict[1]}."
            fix = f"pass {describe(after.type)}"
            yield Hit(call.unit, call.node, call.symbol, message, str(before), str(after), fix, verdict[0])


def _first_argument(containers: Values, kinds: set[str]) -> Values:
    only = present(containers)
    value = only[0] if len(only) == 1 else None
    return value.args[0] if isinstance(value, Instance) and value.cls in kinds and value.args else ()


def _uses(unit: Unit) -> Iterator[tuple[ast.expr, ast.expr, ast.expr, set[str]]]:
    """The node, the container, what goes into it, and the kinds of container that this makes sense for."""
    for item in unit.of(ast.Subscript):
        yield item, item.value, item.slice, MAPPINGS
    for call in unit.of(ast.Call):
        if isinstance(call.func, ast.Attribute) and call.args:
            if call.func.attr in ("get", "pop", "setdefault"):
                yield call, call.func.value, call.args[0], MAPPINGS
            elif call.func.attr in ("append", "add", "remove", "discard"):
                yield call, call.func.value, call.args[0], SEQUENCES


def check_containers(unit: Unit) -> Iterator[Hit]:
    for node, container, item, kinds in _uses(unit):
        if before := _first_argument(infer(unit.old, container), kinds):
            after = _first_argument(infer(unit.new, container), kinds)
            if verdict := _verdict(unit, item, before, after):
                verb = "is now keyed by" if kinds is MAPPINGS else "now holds"
                message = (
                    f"{ast.unparse(container)} {verb} {describe(after)}, and this gives it {verdict[1]}."
                )
                forms = describe(before), describe(after)
                yield Hit(unit, node, symbol_of(unit, container), message, *forms, severity=verdict[0])
    for statement in unit.of(ast.Assign):
        target = statement.targets[0]
        if isinstance(target, ast.Attribute) and _is_field(infer(unit.old, target.value), target.attr):
            before, after = (attribute(holders, target.attr) for holders in unit.infer(target.value))
            if verdict := _verdict(unit, statement.value, before, after):
                message = f"{ast.unparse(target)} is now {describe(after)}, and this assigns {verdict[1]}."
                forms = describe(before), describe(after)
                yield Hit(unit, statement, symbol_of(unit, target), message, *forms, severity=verdict[0])


def _is_field(holders: Values, name: str) -> bool:
    cls = class_of(holders[0]) if holders and isinstance(holders[0], Instance) else None
    declarers = [base for base in classes.mro(cls) if name in base.bindings.names] if cls else []
    return bool(declarers) and declarers[0].upstream and classes.is_record(declarers[0])


def check_replacement(replacement: Replacement) -> Iterator[Hit]:
    """The other way round: upstream passes another type to a replacement, which works on it as before."""
    if replacement.name == "__init__" or replacement.is_of_unchanged_text:
        return
    old = replacement.old.contract
    new = replacement.new.contract
    ours = replacement.new.function
    unit = replacement.unit
    if old and new:
        for mine in replacement.new.signature.parameters:
            before, after = (contract.named(mine.name) if contract else None for contract in (old, new))
            if not before or not after or str(before) == str(after):
                continue
            expected = mine.type or (() if unit.move.is_fork else by_name(before.type, unit.move.new))
            changed = misfits(by_name(present(before.type), unit.move.new), after.type)
            if changed and misfits(present(expected), after.type) and _looks_inside(ours, mine.name):
                message = (
                    f"Upstream now passes {after}, and {ours.qualname} takes it for {describe(expected)}."
                )
                yield Hit(
                    unit,
                    replacement.node,
                    replacement.symbol,
                    message,
                    str(before),
                    str(after),
                    f"take {after}",
                )


def _looks_inside(function: Function, name: str) -> bool:
    """Whether it does more with a parameter than hand it on."""
    nodes = function.nodes
    handed_on = {
        arg for call in nodes.of(ast.Call) if not is_name(call.func, *names.BUILTINS) for arg in call.args
    }
    handed_on |= {keyword.value for keyword in nodes.of(ast.keyword)}
    handed_on |= {test.left for test in nodes.of(ast.Compare) if isinstance(test.ops[0], ast.Is | ast.IsNot)}
    reads = (use for use in nodes.of(ast.Name) if isinstance(use.ctx, ast.Load))
    return any(use.id == name and use not in handed_on for use in reads)


RULE = Rule("argument-type", __doc__, replacement=check_replacement, call=check, code=check_containers)
