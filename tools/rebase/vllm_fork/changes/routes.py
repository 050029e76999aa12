"""The HTTP routes that a server can have, and the fields of their requests."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from vllm_fork.changes.classes import options_of
from vllm_fork.changes.keys import keys
from vllm_fork.changes.modules import Package, SourceDefinition, SourceModule
from vllm_fork.changes.records import InventoryItem
from vllm_fork.changes.values import ValueScope
from vllm_fork.drift.settings import NO_NOTE
from vllm_fork.drift.syntax.nodes import last_name

_DECORATORS = ("get", "post", "put", "patch", "delete", "head", "options", "websocket", "api_route")
_CALLS = ("add_api_route", "add_api_websocket_route", "Mount")
_DECLARATION = re.compile(rf"(@[\w.]+\.({'|'.join(_DECORATORS)})|{'|'.join(_CALLS)})\(")
_MAX_FIELD_DEPTH = 2
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Declaration(NamedTuple):
    call: ast.Call
    handler: object  # A Definition, if it is known.


def _declarations(module: SourceModule) -> Iterator[_Declaration]:
    for node in ast.walk(module.syntax):
        if isinstance(node, _Function):
            for decorator in node.decorator_list:
                if isinstance(decorator, ast.Call) and last_name(decorator.func) in _DECORATORS:
                    yield _Declaration(decorator, SourceDefinition(module, node))
        elif isinstance(node, ast.Call) and last_name(node.func) in _CALLS and len(node.args) > 1:
            yield _Declaration(node, module.resolve(node.args[1]))


def _path(module: SourceModule, call: ast.Call) -> str | None:
    node = call.args[0] if call.args else options_of(call).get("path")
    path = ValueScope(module).value(node) if node else None
    if not isinstance(path, str):
        return None
    if not isinstance(call.func, ast.Attribute):
        return path
    router = module.resolve(call.func.value)
    if isinstance(router, SourceDefinition) and isinstance(router.node, ast.Call):
        prefix = options_of(router.node).get("prefix", ast.Constant(""))
        return f"{ValueScope(router.module).value(prefix)}{path}"
    return path


def _methods(module: SourceModule, call: ast.Call) -> list[str]:
    name = last_name(call.func)
    if "websocket" in name:
        return ["WEBSOCKET"]
    if name in (*_CALLS, "api_route"):
        listed = ValueScope(module).value(options_of(call).get("methods", ast.Constant(None)))
        return listed if isinstance(listed, list) else ["GET"]
    return [name.upper()]


def _request_fields(path: str, handler: object) -> Iterator[InventoryItem]:
    if not (isinstance(handler, SourceDefinition) and isinstance(handler.node, _Function)):
        return
    for parameter in handler.node.args.args:
        if parameter.annotation and "Depends(" not in ast.unparse(parameter.annotation):
            yield from keys("field", handler.module, parameter.annotation, _MAX_FIELD_DEPTH, scope=path)


def routes(package: Package) -> Iterator[InventoryItem]:
    methods: dict[str, set[str]] = defaultdict(set)
    deprecated = set()
    for module in package.search("router", "@app.", *_CALLS, under="vllm/entrypoints"):
        if not _DECLARATION.search(module.text):
            continue
        for call, handler in _declarations(module):
            path = _path(module, call)
            if not path or not path.startswith("/"):
                continue
            methods[path].update(_methods(module, call))
            if getattr(options_of(call).get("deprecated"), "value", None) is True:
                deprecated.add(path)
            yield from _request_fields(path, handler)
    for path, names in methods.items():
        note = NO_NOTE if path in deprecated else None
        yield InventoryItem("route", path, form=", ".join(sorted(names)), deprecation=note)
