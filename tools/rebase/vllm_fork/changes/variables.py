"""The environment variables in vllm/envs.py's table. Their type hints above it are often out of date."""

import ast
import itertools
from collections.abc import Iterator
from typing import Any

from vllm_fork.changes.classes import options_of
from vllm_fork.changes.modules import Package
from vllm_fork.changes.records import InventoryItem
from vllm_fork.changes.values import ValueScope, to_json
from vllm_fork.drift.settings import deprecation_note
from vllm_fork.drift.syntax.nodes import last_name


def _default_and_choices(scope: ValueScope, getter: ast.expr) -> tuple[Any, Any]:
    if not (isinstance(getter, ast.Call) and last_name(getter.func).endswith("with_choices")):
        return scope.result(getter), None
    arguments = dict(zip(("name", "default", "choices"), getter.args, strict=False)) | options_of(getter)
    default = arguments.get("default", ast.Constant(None))
    choices = arguments.get("choices", ast.Constant(None))
    return scope.value(default), scope.value(choices.body if isinstance(choices, ast.Lambda) else choices)


def _comment_above(lines: list[str], line: int) -> str:
    above = (lines[at] for at in reversed(range(line - 1)))
    comment = list(itertools.takewhile(lambda text: text.lstrip().startswith("#"), above))
    return "\n".join(reversed(comment))


def variables(package: Package) -> Iterator[InventoryItem]:
    module = package.at("vllm/envs.py")
    table = module.bindings.get("environment_variables")
    if not isinstance(table, ast.Dict):
        return
    lines = module.text.split("\n")
    for key, getter in zip(table.keys, table.values, strict=True):
        if not isinstance(key, ast.Constant):
            continue
        default, choices = _default_and_choices(ValueScope(module), getter)
        yield InventoryItem(
            "variable",
            str(key.value),
            default=to_json(default),
            choices=tuple(sorted(map(str, choices))) if isinstance(choices, list) else (),
            deprecation=deprecation_note(_comment_above(lines, key.lineno)),
        )
