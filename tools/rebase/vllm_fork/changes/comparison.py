"""The changes between two releases, the ones most likely to break a deployment first."""

import json
from collections.abc import Iterator
from typing import Any, get_args

from vllm_fork.changes.inventory import Inventory, inventory
from vllm_fork.changes.records import How, InventoryItem, Kind, ReleaseChange
from vllm_fork.git.objects import Tree

_HAVE_DEFAULTS = ("flag", "variable", "config-key", "field")


def _summary(item: InventoryItem) -> Any:
    return item.default if item.kind in _HAVE_DEFAULTS else item.form


def _differences(
    old: InventoryItem | None, new: InventoryItem | None
) -> Iterator[tuple[How, Any, Any, str | None]]:
    if old and not new:
        yield "removed", _summary(old), None, old.deprecation or old.note
    if new and not old:
        yield "added", None, _summary(new), new.note
    if not old or not new:
        return
    if old.form != new.form:
        yield "changed", old.form, new.form, new.note
    # A spelling that became the alias has no facts of its own.
    if old.alias_of or new.alias_of:
        return
    if old.default != new.default:
        yield "default", old.default, new.default, None
    if old.choices != new.choices:
        yield "choices", list(old.choices), list(new.choices), None
    if new.deprecation and not old.deprecation:
        yield "deprecated", None, None, new.deprecation


def _order(change: ReleaseChange) -> tuple[int, int, str]:
    return get_args(How).index(change.change), get_args(Kind).index(change.kind), change.name


def compare(old: Inventory, new: Inventory) -> list[ReleaseChange]:
    """The same change in several scopes, such as a field of several routes, is one entry."""
    changes: dict[str, ReleaseChange] = {}
    for key, item in (old | new).items():
        for how, before, after, remark in _differences(old.get(key), new.get(key)):
            identity = json.dumps([item.kind, item.name, how, before, after])
            change = changes.setdefault(
                identity, ReleaseChange(item.kind, item.name, how, before, after, [], remark)
            )
            if item.scope:
                change.where.append(item.scope)
    return sorted(changes.values(), key=_order)


def changes_between(old: Tree, new: Tree) -> list[ReleaseChange]:
    if old.oid == new.oid:
        return []
    return compare(inventory(old), inventory(new))
