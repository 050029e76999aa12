"""Points an import at the new home of what it names."""

import ast
import re
import textwrap
from collections import defaultdict
from collections.abc import Mapping

from vllm_fork.code import lexer
from vllm_fork.drift.fixes.edits import Repair, Spans, TextEdit
from vllm_fork.drift.model.names import binder
from vllm_fork.drift.model.scopes import CodeScope, ModuleScope
from vllm_fork.drift.syntax import nodes
from vllm_fork.drift.whereabouts import Home

_ORIGIN = re.compile(r"from[\s\\]+([\w.]+)")
_COMMA_AFTER = re.compile(r"[ \t]*,[ \t]*")
_COMMA_BEFORE = re.compile(r",[\s\\]*\Z")
_ALONE = re.compile(r"\s*\w+(?: as \w+)?,?\s*(#.*)?")
_MAX_LINE = 88


def of_names(module: ModuleScope, node: ast.ImportFrom, homes: Mapping[ast.alias, Home]) -> Repair | None:
    spans = Spans(module)
    origin = _ORIGIN.match(spans.text, spans.start(node))
    if not homes or origin is None:
        return None
    by_holder: dict[str, list[ast.alias]] = defaultdict(list)
    for alias, home in homes.items():
        by_holder[home.holder].append(alias)
    staying = [alias for alias in node.names if alias not in homes]
    stands_alone = _stands_alone(spans, node)

    # One group keeps the statement, with its layout and comments. The others get new ones below it.
    edits = []
    if not staying or (len(by_holder) == 1 and module.absolute(node) in by_holder):
        holder = next(iter(by_holder))
        edits += _with_origin(spans, node, origin, holder)
        for alias in by_holder.pop(holder):
            if homes[alias].name != alias.name:
                edits.append(spans.replace(alias, _spelled(alias, homes[alias].name)))
    leaving = [alias for aliases in by_holder.values() for alias in aliases]
    if leaving and not stands_alone:
        return None
    lines = []
    for holder, aliases in by_holder.items():
        lines += _statement(spans, holder, {alias: homes[alias].name for alias in aliases})
    edits += _without(spans, node, leaving)
    if lines:
        edits.append(_below(spans, node, lines))
    return Repair(tuple(edits), _for_both(spans, node, origin[1], homes) if stands_alone else ())


def of_module(module: ModuleScope, node: ast.Import, alias: ast.alias, home: str) -> Repair | None:
    """Without `as`, every use spells the module's path out."""
    if not alias.asname:
        return None
    spans = Spans(module)
    edit = spans.replace(alias, f"{home} as {alias.asname}")
    if len(node.names) > 1 or not _stands_alone(spans, node):
        return Repair((edit,))
    lines = _either([f"import {edit.text}"], [spans.text_of(node)], spans.indent_of(node.lineno))
    return Repair((edit,), (spans.replace(node, f"\n{spans.indent_of(node.lineno)}".join(lines)),))


def of_module_attribute(scope: CodeScope, node: ast.expr, origin: str, home: Home) -> Repair | None:
    """`utils.name` becomes `name`, imported below `utils` so that it loads no earlier than that."""
    if not isinstance(node, ast.Attribute) or not isinstance(node.ctx, ast.Load):
        return None
    root = nodes.root_of(node)
    found = binder(scope, root.id, nodes.start(root)) if isinstance(root, ast.Name) else None
    if found is None or len(found[1]) != 1:
        return None
    statement = found[1][0].node
    spans = Spans(scope.module)
    if not isinstance(statement, ast.Import | ast.ImportFrom) or not _stands_alone(spans, statement):
        return None
    if re.search(rf"(?<![\w.]){node.attr}\b", lexer.masked(spans.text)):
        return None  # The bare name is taken.
    alias = ast.alias(node.attr)
    new = [f"from {home.holder} import {_spelled(alias, home.name)}"]
    both = _either(new, [f"from {origin} import {node.attr}"], spans.indent_of(statement.lineno))
    use = spans.replace(node, node.attr)
    return Repair((_below(spans, statement, new), use), (_below(spans, statement, both), use))


def adding(module: ModuleScope, name: str) -> tuple[TextEdit, ...] | None:
    """`import name`, above the file's other imports. None if the name means something else there."""
    bindings = module.bindings.names.get(name, [])
    if bindings:
        is_module = all(isinstance(each.node, ast.Import) and not each.typing_only for each in bindings)
        return () if is_module else None
    for node in module.body:
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if not is_docstring and not (isinstance(node, ast.ImportFrom) and node.module == "__future__"):
            decorators = getattr(node, "decorator_list", [])
            at = Spans(module).line_start(min(each.lineno for each in (node, *decorators)))
            return (TextEdit(at, at, f"import {name}\n"),)
    return None


def _stands_alone(spans: Spans, node: ast.stmt) -> bool:
    before = spans.text[spans.line_start(node.lineno) : spans.start(node)]
    after = spans.text[spans.end(node) : _end_of_last_line(spans, node)]
    return not before.strip() and not after.partition("#")[0].strip()


def _end_of_last_line(spans: Spans, node: ast.stmt) -> int:
    line = node.end_lineno or node.lineno
    return spans.line_start(line) + len(spans.lines[line - 1])


def _spelled(alias: ast.alias, name: str) -> str:
    """The file goes on using its old name for it."""
    bound = alias.asname or alias.name
    return name if name == bound and not alias.asname else f"{name} as {bound}"


def _with_origin(spans: Spans, node: ast.ImportFrom, origin: re.Match[str], holder: str) -> list[TextEdit]:
    if holder == origin[1]:
        return []
    edits = [TextEdit(origin.start(1), origin.end(1), holder)]
    bracket = spans.lines[node.lineno - 1].find("(") + 1
    shift = len(holder) - len(origin[1])
    for line in range(node.lineno + 1, (node.end_lineno or 0) + 1):
        if bracket and spans.indent_of(line) == " " * bracket:  # Aligned under the bracket.
            at = spans.line_start(line)
            edits.append(TextEdit(at, at + bracket, " " * (bracket + shift)))
    return edits


def _comment_of(spans: Spans, alias: ast.alias) -> str:
    alone = _ALONE.fullmatch(spans.lines[alias.lineno - 1])
    return f"  {alone[1]}" if alone and alone[1] else ""


def _statement(spans: Spans, origin: str, names: Mapping[ast.alias, str]) -> list[str]:
    """A comment on a name's own line goes with it."""
    items = [(_spelled(alias, name), _comment_of(spans, alias)) for alias, name in names.items()]
    line = f"from {origin} import {', '.join(item for item, _ in items)}"
    if len(line) <= _MAX_LINE and not any(comment for _, comment in items):
        return [line]
    return [f"from {origin} import (", *(f"    {item},{comment}" for item, comment in items), ")"]


def _without(spans: Spans, node: ast.ImportFrom, leaving: list[ast.alias]) -> list[TextEdit]:
    """At least one name stays."""
    cuts = []
    last_staying = max(at for at, alias in enumerate(node.names) if alias not in leaving)
    for at, alias in enumerate(node.names):
        if alias not in leaving:
            continue
        start = spans.start(alias)
        end = spans.end(alias)
        if _ALONE.fullmatch(spans.lines[alias.lineno - 1]) and alias.lineno != node.end_lineno:
            cuts.append((spans.line_start(alias.lineno), spans.line_start(alias.lineno + 1)))
        elif at > last_staying and (comma := _COMMA_BEFORE.search(spans.text, spans.start(node), start)):
            cuts.append((comma.start(), end))
        else:
            comma = _COMMA_AFTER.match(spans.text, end)
            cuts.append((start, comma.end() if comma else end))
    tidied = [_with_trailing_space(spans.text, *cut) for cut in _merged(cuts)]
    return [TextEdit(start, end, "") for start, end in _merged(tidied)]


def _merged(cuts: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(cuts):
        if merged and start <= merged[-1][1]:
            start = merged.pop()[0]
        merged.append((start, end))
    return merged


def _with_trailing_space(text: str, start: int, end: int) -> tuple[int, int]:
    """A cut at the end of a line takes the space before it, and the line if nothing else is left of it."""
    if text[end : end + 1] != "\n" or text[end - 1] == "\n":
        return start, end
    start = len(text[:start].rstrip(" \t"))
    return start, end + (text[start - 1] == "\n")


def _below(spans: Spans, node: ast.stmt, lines: list[str]) -> TextEdit:
    at = _end_of_last_line(spans, node)
    return TextEdit(at, at, "".join(f"\n{spans.indent_of(node.lineno)}{line}" for line in lines))


def _either(new: list[str], old: list[str], indent: str) -> list[str]:
    step = "\t" if "\t" in indent else "    "
    return ["try:", *(step + line for line in new), "except ImportError:", *(step + line for line in old)]


def _for_both(
    spans: Spans, node: ast.ImportFrom, origin: str, homes: Mapping[ast.alias, Home]
) -> tuple[TextEdit, ...]:
    indent = spans.indent_of(node.lineno)
    new = []
    for holder in dict.fromkeys(home.holder for home in homes.values()):
        new += _statement(spans, holder, {a: home.name for a, home in homes.items() if home.holder == holder})
    if len(homes) < len(node.names):
        old = _statement(spans, origin, {alias: alias.name for alias in homes})
        return (*_without(spans, node, list(homes)), _below(spans, node, _either(new, old, indent)))
    start = spans.line_start(node.lineno)
    end = _end_of_last_line(spans, node)
    old = [line.removeprefix(indent) for line in spans.text[start:end].split("\n")]
    return (TextEdit(start, end, textwrap.indent("\n".join(_either(new, old, indent)), indent)),)
