"""The keys of a dict that is built by hand or from a record, to be unpacked into a call."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from vllm_fork.drift.model import inference, signatures
from vllm_fork.drift.model.scopes import CodeScope, Function
from vllm_fork.drift.model.values import class_of, present
from vllm_fork.drift.syntax.nodes import is_name, last_name, start, string_of


class Entries(NamedTuple):
    """What is known of a dict's keys."""

    certain: dict[str, ast.expr]
    complete: bool  # It has no keys but these.
    sometimes: Mapping[str, ast.expr] = {}


def entries_of(scope: CodeScope, node: ast.expr) -> Entries:
    if isinstance(node, ast.Name):
        return _built_up(scope, node)
    if isinstance(node, ast.Attribute) and is_name(node.value, "self"):
        return _kept(scope, node)
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return _merged(
            _entry(string_of(key), value) if key else entries_of(scope, value) for key, value in pairs
        )
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return _merged(entries_of(scope, side) for side in (node.left, node.right))
    if isinstance(node, ast.Call) and (is_name(node.func, "dict") or last_name(node) == "deepcopy"):
        return _given_to(scope, node)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "copy":
        return entries_of(scope, node.args[0] if node.args else node.func.value)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "_asdict":
        return _fields_of(scope, node.func.value)
    if isinstance(node, ast.Call) and last_name(node) == "asdict" and len(node.args) == 1:
        return _fields_of(scope, node.args[0])
    return Entries({}, False)


def _fields_of(scope: CodeScope, record: ast.expr) -> Entries:
    """A subclass may have more."""
    values = present(inference.infer(scope, record))
    cls = class_of(values[0]) if len(values) == 1 else None
    if cls is None:
        return Entries({}, False)
    unknown = ast.copy_location(ast.Constant(...), record)
    kept = (field.name for field in signatures.fields(cls) if last_name(field.annotation) != "InitVar")
    return Entries(dict.fromkeys(kept, unknown), False)


def _entry(key: str | None, value: ast.expr) -> Entries:
    """A key that is no string literal is None."""
    return Entries({key: value}, True) if key else Entries({}, False)


def _merged(parts: Iterable[Entries]) -> Entries:
    certain: dict[str, ast.expr] = {}
    sometimes: dict[str, ast.expr] = {}
    complete = True
    for part in parts:
        certain.update(part.certain)
        sometimes.update(part.sometimes)
        complete &= part.complete
    return Entries(certain, complete, sometimes)


def _given_to(scope: CodeScope, call: ast.Call) -> Entries:
    """To `dict` or to `update`."""
    parts = [entries_of(scope, arg) for arg in call.args]
    for keyword in call.keywords:
        parts.append(_entry(keyword.arg, keyword.value) if keyword.arg else entries_of(scope, keyword.value))
    return _merged(parts)


def _without_removed(entries: Entries, holder: str, text: str) -> Entries:
    """Less the keys that the text pops or deletes. If it does so by a variable, that may be any."""
    name = re.escape(holder)
    removals = re.findall(rf"""(?:\b{name}\.(?:pop|popitem|clear)\(|del {name}\[)\s*(?:["'](\w+))?""", text)
    if not removals:
        return entries
    if not all(removals):
        return Entries({}, False)
    certain = {key: value for key, value in entries.certain.items() if key not in removals}
    sometimes = {key: value for key, value in entries.sometimes.items() if key not in removals}
    return Entries(certain, False, sometimes)


def _kept(scope: CodeScope, use: ast.Attribute) -> Entries:
    """`self.options`, which the class assigns once."""
    owner = scope.owner if isinstance(scope, Function) else None
    setters = owner.setters.get(use.attr, []) if owner and not owner.upstream else []
    bindings = setters[0].bindings.attributes.get(use.attr, []) if len(setters) == 1 else []
    if not owner or len(bindings) != 1 or bindings[0].steps:
        return Entries({}, False)
    assigned = _assigned(bindings[0].node)
    initial = _once(setters[0], assigned) if assigned else Entries({}, False)
    # The values belong to another function, where their names mean something else.
    unknown = ast.copy_location(ast.Constant(...), use)
    keys = Entries(dict.fromkeys(initial.certain, unknown), False)
    return _without_removed(keys, f"self.{use.attr}", owner.module.source.text)


def _assigned(node: ast.AST) -> ast.expr | None:
    value = node.value if isinstance(node, ast.AnnAssign) else node
    return value if isinstance(value, ast.Dict | ast.Call | ast.BinOp) else None


def _once(scope: CodeScope, node: ast.expr) -> Entries:
    """A dict may be built from itself."""
    return scope.remember(("entries", node), lambda: entries_of(scope, node), Entries({}, False))


def _additions(function: Function, use: ast.Name) -> Iterator[tuple[ast.stmt, Entries]]:
    """Each statement that adds to the dict, by index, `setdefault` or `update`, and what it adds."""
    for assignment in function.nodes.of(ast.Assign):
        target = assignment.targets[0]
        if isinstance(target, ast.Subscript) and is_name(target.value, use.id):
            yield assignment, _entry(string_of(target.slice), assignment.value)
    for statement in function.nodes.of(ast.Expr):
        call = statement.value
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute):
            continue
        if is_name(call.func.value, use.id) and call.func.attr == "setdefault" and len(call.args) == 2:
            yield statement, _entry(string_of(call.args[0]), call.args[1])
        elif is_name(call.func.value, use.id) and call.func.attr == "update":
            added = function.remember(("added", call), partial(_given_to, function, call), Entries({}, False))
            yield statement, added


def _built_up(scope: CodeScope, use: ast.Name) -> Entries:
    name = use.id
    bindings = scope.bindings.names.get(name, [])
    if len(bindings) != 1 or bindings[0].steps:
        return Entries({}, False)
    assigned = _assigned(bindings[0].node)
    initial = _once(scope, assigned) if assigned else Entries({}, False)
    if not isinstance(scope, Function):
        return Entries(initial.certain if scope.module.source.text.count(name) == 2 else {}, False)
    parts = [initial]
    understood = 1 + sum(not k.arg and is_name(k.value, name) for k in scope.nodes.of(ast.keyword))
    for statement, added in _additions(scope, use):
        understood += 1
        if start(statement) > start(use):
            parts.append(Entries({}, False))  # In a loop, it counts the next time.
        elif statement in scope.body:
            parts.append(added)
        else:
            parts.append(Entries({}, added.complete, {**added.certain, **added.sometimes}))
    parts.append(Entries({}, understood == sum(each.id == name for each in scope.nodes.of(ast.Name))))
    return _without_removed(_merged(parts), name, scope.text)
