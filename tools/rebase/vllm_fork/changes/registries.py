"""Models, parsers, metrics and protocol versions: what vLLM lists by name."""

import re
from collections import defaultdict
from collections.abc import Iterator

from vllm_fork.changes.modules import Module, Package
from vllm_fork.changes.records import Item
from vllm_fork.changes.values import Scope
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


def _table_keys(module: Module, suffix: str) -> Iterator[str]:
    for name, node in module.bindings.items():
        if name.endswith(suffix) and not isinstance(node, str):
            table = Scope(module).value(node)
            if isinstance(table, dict):
                yield from table


def models(package: Package) -> Iterator[Item]:
    for name in _table_keys(package.at(_MODELS), "_VLLM_MODELS"):
        yield Item("model", name)


def parsers(package: Package) -> Iterator[Item]:
    for flag, path in _PARSERS.items():
        for name in _table_keys(package.at(path), "_TO_REGISTER"):
            yield Item("parser", name, flag)


def _metrics(module: Module) -> Iterator[Item]:
    if module.path.startswith(_METRIC_READERS):
        return
    for before, _, name in _METRIC.findall(module.text):
        yield Item("metric", name, deprecation=NO_NOTE if "DEPRECATED" in before else None)


def metrics_and_protocols(package: Package) -> Iterator[Item]:
    """Both may be anywhere in the package, so they share one search."""
    versions: dict[str, dict[str, int | str]] = defaultdict(dict)
    for module in package.search('"vllm:[a-z]', "'vllm:[a-z]", "^[A-Z0-9_]*_VERSION"):
        yield from _metrics(module)
        for name, number, word in _PROTOCOL.findall(module.text):
            versions[name][module.path] = int(number) if number else word
    for name, by_path in versions.items():
        values = list(by_path.values())
        version = values[0] if len(values) == 1 else values
        yield Item("protocol", name, form=version, note=f"in {', '.join(by_path)}")
