"""Members of an enum that now share a value.

Python makes the later one an alias of the earlier, so they compare equal and a table keeps only one of
them. It is an error where a fork's own member collides, or where one function uses both, and otherwise a
warning. Give the member a free value.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift.model import classes
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class, CodeScope
from vllm_fork.drift.model.values import ClassRef
from vllm_fork.drift.move import Hit, Severity, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import last_name


def _values(cls: Class) -> dict[str, str]:
    values: dict[str, str] = {}
    highest = 0
    for node in cls.body:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            text = ast.unparse(node.value)
            if last_name(node.value) == "auto":
                counted = not classes.lineage(cls).outside & {"StrEnum", "Flag", "IntFlag"}
                text = str(highest + 1) if counted else repr(node.targets[0].id.lower())
            highest = max(highest, int(text)) if text.isdecimal() else highest
            values[node.targets[0].id] = values.get(text, text)
    return values


def _aliases(cls: Class, name: str) -> set[str]:
    values: dict[str, str] = cls.remember("values", lambda: _values(cls), {})
    return {other for other, value in values.items() if value == values.get(name) and other != name}


def _enum(scope: CodeScope, node: ast.expr) -> Class | None:
    found = [value.cls for value in infer(scope, node) if isinstance(value, ClassRef)]
    return found[0] if found and classes.is_enum(found[0]) else None


def _hit(
    unit: Unit, node: ast.expr, old: Class, new: Class, name: str, used: set[str] | None
) -> Iterator[Hit]:
    if name in old.bindings.names and (others := _aliases(new, name) - _aliases(old, name)):
        severity: Severity = "error" if used is None or others & used else "warning"
        message = f"{new.name}.{name} now has the same value as {', '.join(sorted(others))}."
        forms = (f"{name} = {_values(cls).get(name)}" for cls in (old, new))
        yield Hit(unit, node, f"{new.symbol}.{name}", message, next(forms), next(forms), severity=severity)


def check(unit: Unit) -> Iterator[Hit]:
    members = [node for node in unit.of(ast.Attribute) if node.attr.isupper()]
    for node in members:
        if (old := _enum(unit.old, node.value)) and old.upstream and (new := _enum(unit.new, node.value)):
            yield from _hit(unit, node, old, new, node.attr, {member.attr for member in members})
    before = unit.old.twin or unit.old
    if isinstance(before, Class) and isinstance(unit.new, Class) and classes.is_enum(unit.new):
        for statement in unit.of(ast.Assign):
            yield from _hit(
                unit, statement.targets[0], before, unit.new, last_name(statement.targets[0]), None
            )


RULE = Rule("enum-alias", __doc__, code=check)
