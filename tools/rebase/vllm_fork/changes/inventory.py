"""All that a release offers an operator. It is cached, so that a port reads only its new release."""

import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from vllm_fork.changes.dependencies import dependencies
from vllm_fork.changes.records import InventoryItem
from vllm_fork.git.objects import Tree
from vllm_fork.progress import note
from vllm_fork.system.cache import cache_dir
from vllm_fork.system.records import decode, read_cached, to_json, write_cached

Inventory = dict[tuple[str, str, str], InventoryItem]  # By kind, name and scope.
_READING_CODE = ("changes/*.py", "drift/settings.py", "drift/syntax/*.py")


class _Reading(msgspec.Struct):
    items: list[InventoryItem]
    unreadable: list[str]


def _read(tree: Tree) -> _Reading:
    # Imported here, since a port whose releases are cached needs none of it.
    from vllm_fork.changes import flags, registries, routes, variables
    from vllm_fork.changes.modules import Package
    from vllm_fork.drift.judge import without_collection

    package = Package(tree)
    readers: list[Iterator[InventoryItem]] = [
        flags.flags(package),
        variables.variables(package),
        routes.routes(package),
        registries.models(package),
        registries.parsers(package),
        registries.metrics_and_protocols(package),
        dependencies(tree),
    ]
    with without_collection():
        items = [item for reader in readers for item in reader]
    return _Reading(items, sorted(set(package.unreadable)))


def _cache_entry(tree: Tree) -> Path:
    digest = hashlib.sha256(sys.version.encode())
    for pattern in _READING_CODE:
        for path in sorted(Path(__file__).parents[1].glob(pattern)):
            digest.update(path.read_bytes())
    return cache_dir("inventories", f"{tree.oid}-{digest.hexdigest()[:16]}.json")


def _cached_reading(tree: Tree) -> _Reading:
    entry = _cache_entry(tree)
    if known := read_cached(entry, _Reading):
        return known
    reading = _read(tree)
    write_cached(entry, reading)
    # As the cache would give it back, so that the first result equals the later ones.
    return decode(to_json(reading), _Reading, "The inventory", "Please report this.")


def inventory(tree: Tree) -> Inventory:
    reading = _cached_reading(tree)
    for path in reading.unreadable:
        note(f"Could not read all of {path}. What it defines may be listed as added or removed.")
    found: Inventory = {}
    for item in reading.items:
        # Prometheus adds _total to a counter whether or not the source spells it.
        name = item.name.removesuffix("_total") if item.kind == "metric" else item.name
        key = item.kind, name, item.scope
        first = found.setdefault(key, item)
        # A request may have several shapes. The first gives the default, and each adds its choices.
        if item.choices != first.choices:
            choices = tuple(sorted({*first.choices, *item.choices}))
            found[key] = msgspec.structs.replace(first, choices=choices)
    return found
