"""A string that names a module, class or function which is gone.

`mock.patch` targets, registries, lazy import tables and settings such as `--worker-cls` name code by
its dotted path, and fail only when the path is followed. Update the string.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from vllm_fork.drift import dotted, whereabouts
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.scopes import Class, Function, ModuleScope
from vllm_fork.drift.move import Hit, Move, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import in_block, is_constant, keyword_of, last_name, start, string_of
from vllm_fork.drift.texts import ScriptText, TextHit

# Their strings are labels or probes, and nothing is imported by them.
_HARMLESS = {"getLogger", "init_logger", "at_level", "set_level", "find_spec", "importorskip", "startswith"}
_PATCHES = re.compile("patch|setattr|replace", re.I)
_IN_TEXT = rf"(?<![\w./-]){dotted.PATH.pattern}(?![\w/-])"


def _broken(move: Move, path: str, line: int = 0) -> TextHit | None:
    old = dotted.follow(move.old, path)
    move.checked += bool(old.exists)
    new = dotted.follow(move.new, path) if old.exists else None
    if not new or new.exists is not False or not new.holder:
        return None
    holder = old.holder
    if isinstance(holder, Class):
        holder = next((cls for cls in classes.mro(holder) if classes.defines(cls, old.name)), holder)
    home = whereabouts.home_of(move, holder, old.name) if holder else None
    renamed = None
    if home and home.is_exact and isinstance(holder, ModuleScope):
        renamed = path, f"{home.holder}{':' if ':' in path else '.'}{home.name}"
    message = f"{path} leads nowhere: {new.holder.symbol} has no {new.name}."
    return TextHit(
        line, path.replace(":", "."), message, path, fix=home.hint if home else None, renamed=renamed
    )


def _paths(unit: Unit) -> Iterator[tuple[ast.expr, str]]:
    strings = {
        node: text for node in unit.of(ast.Constant) if dotted.PATH.fullmatch(text := string_of(node) or "")
    }
    if not strings:
        return
    nodes = unit.new.nodes
    idle: list[ast.expr] = [statement.value for statement in nodes.of(ast.Expr)]
    idle += [part for node in nodes.of(ast.Compare) for part in (node.left, *node.comparators)]
    idle += [part for node in nodes.of(ast.JoinedStr) for part in node.values]
    for call in nodes.of(ast.Call):
        optional = keyword_of(call, "create") or is_constant(keyword_of(call, "raising"), False)
        if optional or last_name(call.func) in _HARMLESS:
            idle += call.args
        idle += filter(None, [keyword_of(call, "logger")])
    # A module's path beside a name, as in a registry's row or a lazy import table.
    pairs = [(row.elts[0], row.elts[1]) for row in nodes.of(ast.Tuple) if len(row.elts) == 2]
    pairs += [
        (v, k) for table in nodes.of(ast.Dict) for k, v in zip(table.keys, table.values, strict=True) if k
    ]
    beside = {path: string_of(name) or "" for path, name in pairs}
    for node, path in strings.items():
        if node not in idle:
            longer = f"{path}.{beside.get(node, '')}"
            both = dotted.PATH.fullmatch(longer) and dotted.follow(unit.move.old, longer).exists
            yield node, longer if both else path


def check(unit: Unit) -> Iterator[Hit]:
    if isinstance(unit.new, Function) and "vllm." not in unit.new.text:
        return
    for node, path in _paths(unit):
        if found := _broken(unit.move, path):
            # A patch belongs where the name is looked up, which need not be where it moved to.
            if any(
                node in call.args and _PATCHES.search(ast.unparse(call.func))
                for call in unit.new.nodes.of(ast.Call)
            ):
                found = found._replace(renamed=None)
            hit = replace(found.in_code(unit, node), raises="ImportError")
            yield replace(hit, severity="warning") if _may_be_tried(unit, node) else hit


def _may_be_tried(unit: Unit, node: ast.expr) -> bool:
    """Whether it is one of a table's candidates, in a file that imports by name and goes on if that fails."""
    nodes = unit.new.nodes
    rows: list[ast.Tuple | ast.List] = [*nodes.of(ast.Tuple), *nodes.of(ast.List)]
    if not any(node in row.elts for row in rows):
        return False
    module = unit.new.module
    for scope in [module, *(function for function in module.functions if "import" in function.text)]:
        calls = scope.nodes.of(ast.Call)
        imports = [call for call in calls if last_name(call) in ("import_module", "__import__") and call.args]
        for attempt in scope.nodes.of(ast.Try):
            goes_on = any(not isinstance(handler.body[-1], ast.Raise) for handler in attempt.handlers)
            if goes_on and any(
                in_block(attempt.body, start(c)) and not string_of(c.args[0]) for c in imports
            ):
                return True
    return False


def check_text(text: ScriptText) -> Iterator[TextHit]:
    return filter(None, (_broken(text.move, match[0], line) for line, match in text.find(_IN_TEXT)))


RULE = Rule("dotted-path", __doc__, code=check, text=check_text)
