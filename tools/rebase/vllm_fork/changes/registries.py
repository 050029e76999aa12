"""Models, parsers, metrics and protocol versions: what vLLM lists by name."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

from vllm_fork.changes.modules import Package, SourceDefinition, SourceModule
from vllm_fork.changes.records import InventoryItem
from vllm_fork.changes.values import ValueScope, to_json
from vllm_fork.drift.settings import NO_NOTE

_MODELS = "vllm/model_executor/models/registry.py"
_PARSERS = {
    "--tool-call-parser": "vllm/tool_parsers/__init__.py",
    "--reasoning-parser": "vllm/reasoning/__init__.py",
}
_METRIC = re.compile(r"""^(?![ \t]*#)(.*?)(?<!startswith\()(["'])(vllm:\w+)\2""", re.M)
# These read metrics, and register none.
_METRIC_READERS = ("vllm/benchmarks/", "vllm/v1/metrics/reader.py")
_PROTOCOL = re.compile(
    r"""^(\w*(?:CONNECTOR|PROTOCOL|WIRE|PAYLOAD|FORMAT|SCHEMA|KEY|LAYOUT)_VERSION)
    (?:[ ]*:[^=\n]+)?[ ]*=[ ]*(?:(\d+)\b|["']([\w.]+)["'])""",
    re.M | re.X,
)


def _keys(module: SourceModule, table: ast.AST, trail: tuple[ast.AST, ...] = ()) -> Iterator[str]:
    """A part that cannot be read must not make all the others look removed."""
    target = module.resolve(table)
    if isinstance(target, SourceDefinition) and target.node not in trail:
        yield from _keys(target.module, target.node, (*trail, target.node))
    elif isinstance(table, ast.Dict):
        for key, value in zip(table.keys, table.values, strict=True):
            if key is None:
                yield from _keys(module, value, trail)
            else:
                yield str(to_json(ValueScope(module).value(key)))
    elif not _repeats_keys(table):
        module.package.unreadable.append(module.path)


def _repeats_keys(table: ast.AST) -> bool:
    """`{name: ... for name, ... in OTHER.items()}` lists some of another table's names again."""
    match table:
        case ast.DictComp(ast.Name(key), _, [ast.comprehension(ast.Tuple([ast.Name(first), *_]))]):
            return key == first
    return False


def _table_keys(module: SourceModule, suffix: str) -> Iterator[str]:
    for name in module.bindings:
        if name.endswith(suffix):
            yield from _keys(module, ast.Name(name))


def models(package: Package) -> Iterator[InventoryItem]:
    for name in _table_keys(package.at(_MODELS), "_VLLM_MODELS"):
        yield InventoryItem("model", name)


def parsers(package: Package) -> Iterator[InventoryItem]:
    for flag, path in _PARSERS.items():
        for name in _table_keys(package.at(path), "_TO_REGISTER"):
            yield InventoryItem("parser", name, flag)


def _metrics(module: SourceModule) -> Iterator[InventoryItem]:
    if module.path.startswith(_METRIC_READERS):
        return
    for before, _, name in _METRIC.findall(module.text):
        yield InventoryItem("metric", name, deprecation=NO_NOTE if "DEPRECATED" in before else None)


def metrics_and_protocols(package: Package) -> Iterator[InventoryItem]:
    """Both may be anywhere in the package, so they share one search."""
    versions: dict[str, dict[str, int | str]] = defaultdict(dict)
    for module in package.search('"vllm:', "'vllm:", "_VERSION =", "_VERSION:"):
        yield from _metrics(module)
        for name, number, word in _PROTOCOL.findall(module.text):
            versions[name][module.path] = int(number) if number else word
    for name, by_path in versions.items():
        values = list(by_path.values())
        version = values[0] if len(values) == 1 else values
        yield InventoryItem("protocol", name, form=version, note=f"in {', '.join(by_path)}")
