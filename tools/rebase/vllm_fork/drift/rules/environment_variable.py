"""A `VLLM_*` variable that upstream removed or deprecated.

vLLM ignores a variable that it does not know, so setting a removed one silently stops working. A
deprecated one is a warning, and so is one that downstream code only reads.
"""

import ast
import re
from collections.abc import Iterator

from vllm_fork.drift import dotted, successors
from vllm_fork.drift.model.scopes import Function
from vllm_fork.drift.model.values import describe
from vllm_fork.drift.model.world import PACKAGE
from vllm_fork.drift.move import Hit, Move, Severity, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.settings import settings_of
from vllm_fork.drift.syntax.nodes import Located, last_name, string_of
from vllm_fork.drift.texts import ScriptText, TextHit

_NAME = r"VLLM_[A-Z0-9_]+"
_READERS = {"getenv", "get", "pop", "delenv", "getattr", "hasattr"}


def _judge(move: Move, line: int, name: str, sets: bool) -> TextHit | None:
    old, new = settings_of(move)
    if name not in old.variables:
        return None
    move.checked += 1
    if name in new.variables:
        note = new.variables[name].deprecation
        if not note or old.variables[name].deprecation:
            return None
        return TextHit(line, name, f"{name} is now deprecated.", name, fix=note, severity="warning")
    gained = new.variables.keys() - old.variables.keys()
    successor = move.once(("variable", name), lambda: successors.find(move.delta, name, gained))
    fix = old.variables[name].deprecation
    if successor and not fix:
        fix = f"upstream now uses {successor.name} in its place"
    reading = rf'(getenv\(|environ\.get\(|environ\[)\s*"{name}"'
    if move.once(("mentioned", name), lambda: move.delta.appears_in_new(name, reading)):
        return TextHit(line, name, f"vllm.envs no longer declares {name}.", name, fix=fix, severity="warning")
    renamed = (
        (name, successor.name)
        if successor and successor.is_rename and _is_typed_alike(move, name, successor.name)
        else None
    )
    severity: Severity = "error" if sets else "warning"
    return TextHit(line, name, f"vLLM no longer reads {name}.", name, None, fix, severity, renamed)


def _is_typed_alike(move: Move, old: str, new: str) -> bool:
    before = dotted.follow(move.old, f"{PACKAGE}.envs.{old}").values
    after = dotted.follow(move.new, f"{PACKAGE}.envs.{new}").values
    return describe(before) == describe(after)


def check_text(text: ScriptText) -> Iterator[TextHit]:
    for line, match in text.find(rf"(\$\{{?|unset +)?\b({_NAME})\b"):
        if hit := _judge(text.move, line, match[2], sets=not match[1]):
            yield hit


def check(unit: Unit) -> Iterator[Hit]:
    if "VLLM_" not in (unit.new.text if isinstance(unit.new, Function) else unit.new.module.source.text):
        return
    nodes = unit.new.nodes
    probes = [
        arg
        for call in nodes.of(ast.Call)
        if last_name(call.func) in ("getattr", "hasattr")
        for arg in call.args
    ]
    read: list[ast.expr] = [
        arg for call in nodes.of(ast.Call) if last_name(call.func) in _READERS for arg in call.args
    ]
    read += [item.slice for item in nodes.of(ast.Subscript) if isinstance(item.ctx, ast.Load | ast.Del)]
    read += [test.left for test in nodes.of(ast.Compare)]
    read += [item for group in nodes.of(ast.List) for item in group.elts]
    read += [item for group in nodes.of(ast.Set) for item in group.elts]
    # `"NAME": lambda: os.getenv("NAME")` is a row in a plugin's own table of variables.
    rows = (row for table in nodes.of(ast.Dict) for row in zip(table.keys, table.values, strict=True))
    read += [key for key, value in rows if key and isinstance(value, ast.Lambda)]
    idle = [statement.value for statement in nodes.of(ast.Expr)]
    uses: list[tuple[Located, str, bool]] = [(k, k.arg, True) for k in unit.of(ast.keyword) if k.arg]
    for node in unit.of(ast.Constant):
        match = re.match(rf"({_NAME})(=\S*( |$)|$)", string_of(node) or "")
        if match and node not in probes and node not in idle:
            uses.append((node, match[1], bool(match[2]) or node not in read))
    for place, name, sets in uses:
        if name.startswith("VLLM_") and (hit := _judge(unit.move, 0, name, sets)):
            yield hit.in_code(unit, place)


RULE = Rule("environment-variable", __doc__, code=check, text=check_text)
