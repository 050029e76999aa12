"""Changes as sentences. Backticks mark code, for the terminal and for Markdown alike."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

from vllm_fork.changes.dependencies import HEADLINE, PLATFORMS
from vllm_fork.changes.records import Kind, ReleaseChange
from vllm_fork.progress import count, listed

_NOUNS = {"config-key": "config key", "field": "request field"}
_MAX_VALUE = 130
_MAX_SCOPES = 3
_MAX_NAMES = 4
_MAX_TOUCHING = 4


def _noun(kind: str) -> str:
    return _NOUNS.get(kind, kind)


def _plural(kind: str) -> str:
    return "dependencies" if kind == "dependency" else f"{_noun(kind)}s"


def _code(value: Any) -> str:
    written = value if isinstance(value, str) and value else json.dumps(value)
    if len(written) > _MAX_VALUE:
        written = f"{written[:_MAX_VALUE]}..."
    return f"`{written.replace('`', chr(39))}`"


def _listed(names: list[str], limit: int | None = None) -> str:
    return listed([_code(name) for name in names], limit)


def _choices(change: ReleaseChange) -> str:
    if not change.new:
        return "no longer has a list of choices"
    if not change.old:
        return f"now has the choices {_listed(change.new)}"
    gained = [choice for choice in change.new if choice not in change.old]
    parts = {"loses": change.lost_choices, "gains": gained}
    return "; ".join(f"{verb} {_listed(choices)}" for verb, choices in parts.items() if choices)


def _what_happened(change: ReleaseChange) -> str:
    if change.change == "choices":
        return _choices(change)
    if change.change == "default":
        return f"default {_code(change.old)} to {_code(change.new)}"
    if change.change == "changed":
        return f"{_code(change.old)} to {_code(change.new)}"
    return change.change


def _scopes(change: ReleaseChange) -> str:
    if not change.where or set(change.where) == set(PLATFORMS):
        return ""
    return f" ({_listed(change.where, _MAX_SCOPES)})"


def sentence(change: ReleaseChange) -> str:
    note = f" ({change.note.rstrip('.')})" if change.note else ""
    subject = f"{_noun(change.kind).capitalize()} {_code(change.name)}{_scopes(change)}"
    return f"{subject}: {_what_happened(change)}{note}."


def touching(change: ReleaseChange) -> str:
    return f"{_listed(change.touches, _MAX_SCOPES)}: {sentence(change)}"


def without_implied(changes: list[ReleaseChange]) -> list[ReleaseChange]:
    """The keys of a new flag are new too, and so are the fields of a new route. Likewise when removed."""
    whole = {(each.change, each.name) for each in changes if each.change in ("added", "removed")}

    def is_implied(change: ReleaseChange) -> bool:
        if change.kind not in ("config-key", "field") or change.touches:
            return False
        if (change.change, change.name.rpartition(".")[0]) in whole:
            return True
        return bool(change.where) and all((change.change, route) in whole for route in change.where)

    return [change for change in changes if not is_implied(change)]


def _title(change: ReleaseChange) -> str:
    if change.touches:
        return "In your deployment files"
    if change.change == "choices":
        return "Choices removed" if change.lost_choices or not change.old else "Choices added"
    if change.kind == "dependency":
        return "Dependencies"
    return {"default": "New defaults"}.get(change.change, change.change.capitalize())


def _by_kind(changes: list[ReleaseChange]) -> Iterator[tuple[str, list[str]]]:
    for kind in get_args(Kind):
        if names := list(dict.fromkeys(each.name for each in changes if each.kind == kind)):
            yield kind, names


def sections(changes: list[ReleaseChange]) -> dict[str, list[str]]:
    """The whole report: a line for each change, and one for each kind of addition."""
    titles = ["In your deployment files", "Removed", "Choices removed", "Changed", "New defaults"]
    titles += ["Deprecated", "Dependencies", "Choices added", "Added"]
    grouped: dict[str, list[ReleaseChange]] = {title: [] for title in titles}
    for change in without_implied(changes):
        grouped[_title(change)].append(change)
    added = grouped.pop("Added")
    lines = {
        title: [touching(each) if each.touches else sentence(each) for each in group]
        for title, group in grouped.items()
    }
    lines["Added"] = [f"{_plural(kind).capitalize()}: {_listed(names)}." for kind, names in _by_kind(added)]
    return {title: written for title, written in lines.items() if written}


def _tally(changes: list[ReleaseChange]) -> str:
    numbers = Counter({kind: len(names) for kind, names in _by_kind(changes)})
    return ", ".join(f"{n} {_noun(kind) if n == 1 else _plural(kind)}" for kind, n in numbers.items())


def _versions(changes: list[ReleaseChange]) -> list[str]:
    def is_headline(change: ReleaseChange) -> bool:
        return change.name in HEADLINE and not {"cuda", "common"}.isdisjoint(change.where)

    chosen = [each for each in changes if each.kind == "protocol" or is_headline(each)]
    changed = (each for each in chosen if each.change == "changed")
    return [f"{_code(each.name)} {_code(each.old)} to {_code(each.new)}" for each in changed]


def overview(changes: list[ReleaseChange]) -> list[str]:
    """About ten lines, for the first screen of a record."""
    touched = [change for change in changes if change.touches]
    lines = [touching(change) for change in touched[:_MAX_TOUCHING]]
    if len(touched) > _MAX_TOUCHING:
        lines.append(f"{count(len(touched) - _MAX_TOUCHING, 'more change')} in your deployment files.")
    if versions := _versions(changes):
        lines.append(f"Versions: {'; '.join(versions)}.")
    rest = [each for each in without_implied(changes) if not each.touches]
    for title in ("Removed", "Choices removed", "New defaults", "Deprecated"):
        if group := [each for each in rest if _title(each) == title]:
            names = list(dict.fromkeys(each.name for each in group))
            tally = f" {_tally(group)}, such as" if len(names) > _MAX_NAMES else ""
            lines.append(f"{title}:{tally} {_listed(names[:_MAX_NAMES])}.")
    if added := [each for each in rest if each.change == "added"]:
        lines.append(f"Added: {_tally(added)}.")
    return lines
