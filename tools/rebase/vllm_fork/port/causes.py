"""What upstream did to the code that a hunk was written for. Only what the two releases show is said."""

import re
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from vllm_fork.code.changes import ChangeMap, Location, outline_in
from vllm_fork.code.edits import edits_between, kept_lines
from vllm_fork.code.outline import Outline, Scope
from vllm_fork.git.objects import Tree
from vllm_fork.merge.change import Change
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.result import Conflict, Placement
from vllm_fork.port.diffs import diff_of_hunk, hunks_in_file

_NEARBY_LINES = 3
_MAX_SHOWN_LINES = 6


@dataclass(frozen=True)
class Cause:
    symbol: str
    path: str
    change: str  # "changed", "new signature", "moved", "renamed", "removed", "added" or "none".
    detail: str  # Finishes a sentence that begins with "Upstream".
    to: str | None = None
    lines: list[tuple[int, int]] = field(default_factory=list)  # First and last, in the new release.
    commit: str | None = None
    pr: int | None = None
    history: str | None = None  # A remark on the commit, or why none is named.
    # Upstream's own lines are for the screen. They are never recorded.
    excerpt: list[str] = field(default_factory=list, compare=False)
    hunks: list[str] = field(default_factory=list, compare=False)  # The topic's, as lines of a diff.

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key not in ("excerpt", "hunks")}


def _kind_of_move(source: Location, home: Location) -> str:
    return "renamed" if source.is_beside(home) else "moved"


def cause_of_move(placement: Placement) -> Cause:
    source = placement.source
    target = placement.target
    kind = _kind_of_move(source, target)
    return Cause(source.qualname or source.path, source.path, kind, f"{kind} it to {target}", str(target))


def cause_of(conflict: Conflict, before: Tree, changes: ChangeMap) -> Cause:
    """`before` is the tree that the topic was cut on: the old release and the topics below."""
    path, qualname = conflict.source
    if conflict.new_use:
        return Cause(conflict.symbol, path, "changed", conflict.reason)
    old = outline_in(changes.old, path)
    new = outline_in(changes.new, path)
    if new and new.named(qualname) and not (old and old.named(qualname)) and before.get(path):
        return _own_version(conflict, before, changes.new)
    if old is None:
        if new and before.get(path):
            return Cause(
                conflict.symbol, path, "added", "has its own version of this file, without this code"
            )
        if new:
            return Cause(conflict.symbol, path, "added", "added a file of this name")
        return _not_upstream(conflict)
    while not old.named(qualname):  # A topic below added it, so look at what holds it.
        qualname = qualname.rpartition(".")[0]
    source = Location(path, qualname)
    homes = changes.candidates(path, qualname)
    if not homes:
        if not qualname:
            what = "the file"
        elif changes.file_home(path):
            what = "it"
        else:
            what = "its file"
        return Cause(conflict.symbol, path, "removed", f"removed {what}")
    if len(homes) > 1:
        places = ", ".join(map(str, homes))
        return Cause(conflict.symbol, path, "moved", f"has it in several places now: {places}", places)
    home = changes.successor(source) or homes[0]
    new = outline_in(changes.new, home.path)
    if not qualname and new and _assigns(old, conflict.symbol) and not _assigns(new, conflict.symbol):
        return Cause(conflict.symbol, path, "removed", "removed it from this file")
    return _cause_in(conflict, source, old, home, _lines_in_release(conflict, before, old), changes)


def causes_of(conflicts: list[Conflict], change: Change, changes: ChangeMap) -> list[Cause]:
    """Each cause once, with the hunks that it stops. Those that only follow from another come last."""
    causes: list[Cause] = []
    for conflict in conflicts:
        cause = cause_of(conflict, change.before, changes)
        if cause.change == "added" and not change.before.get(cause.path):
            cause = replace(cause, excerpt=_two_new_files(cause.path, change.after, changes.new))
        if cause not in causes:
            causes.append(cause)
        excerpt_lines = causes[causes.index(cause)].hunks
        excerpt_lines += [
            line for hunk in _hunks_in_conflict(conflict, change) for line in diff_of_hunk(hunk)
        ]
    return sorted(causes, key=lambda cause: cause.change == "none")


def _hunks_in_conflict(conflict: Conflict, change: Change) -> list[Hunk]:
    hunks = hunks_in_file(change, conflict.source.path)
    if conflict.lines.stop == 0:  # It is about the whole file.
        return hunks
    first = conflict.lines.start
    last = conflict.lines.stop
    return [hunk for hunk in hunks if hunk.edit.start <= last and first <= hunk.edit.end]


def _own_version(conflict: Conflict, before: Tree, new_release: Tree) -> Cause:
    """A topic below added this code, and upstream now has it too: so the two versions are compared."""
    path, qualname = conflict.source
    ours = outline_in(before, path)
    theirs = outline_in(new_release, path)
    assert ours and theirs
    detail = "has its own version of this code, which differs from the one that the topic was written on"
    if "\0" in ours.text + theirs.text or not ours.named(qualname):
        return Cause(conflict.symbol, path, "added", detail)
    was = ours.named(qualname)[-1]
    now = theirs.named(qualname)[-1]
    lines, excerpt = _upstream_edits(ours, was, theirs, now, conflict.lines, or_all=True)
    return Cause(conflict.symbol, path, "added", detail, None, lines, excerpt=excerpt)


def _two_new_files(path: str, with_topic: Tree, new_release: Tree) -> list[str]:
    """How upstream's new file differs from the topic's."""
    ours = outline_in(with_topic, path)
    theirs = outline_in(new_release, path)
    if not (ours and theirs) or "\0" in ours.text + theirs.text:
        return []
    return _upstream_edits(ours, ours.module, theirs, theirs.module, range(len(ours.lines)), or_all=True)[1]


def _assigns(outline: Outline, name: str) -> bool:
    return bool(re.search(rf"(?m)^{re.escape(name)}\s*[:=]", outline.text))


def _not_upstream(conflict: Conflict) -> Cause:
    detail = "did not change it: the hunk conflicts with the fork's own lines"
    return Cause(conflict.symbol, conflict.source.path, "none", detail)


def _lines_in_release(conflict: Conflict, before: Tree, old: Outline) -> range:
    cut_on = outline_in(before, conflict.source.path)
    kept = kept_lines(cut_on.lines if cut_on else [], old.lines)
    start = max((new for line, new in kept.items() if line < conflict.lines.start), default=-1) + 1
    return range(
        start, min((new for line, new in kept.items() if line >= conflict.lines.stop), default=start)
    )


def _cause_in(
    conflict: Conflict, source: Location, old: Outline, home: Location, near: range, changes: ChangeMap
) -> Cause:
    new = outline_in(changes.new, home.path) or Outline("")
    olds = old.named(source.qualname)
    news = new.named(home.qualname)
    was = next((scope for scope in olds if scope.start <= near.start <= scope.end), olds[-1])
    now = news[min(olds.index(was), len(news) - 1)]
    lines, excerpt = _upstream_edits(old, was, new, now, near, or_all=home == source)
    detail = conflict.reason
    change = "changed"
    if was.kind == "def" and old.signature(was).partition("(")[2] != new.signature(now).partition("(")[2]:
        change = "new signature"
        detail = f"gave it a new signature, `{new.signature(now)}`, and {detail}"
    if "\0" in old.text + new.text:
        lines = []
        excerpt = []
    if home != source:
        if home == changes.successor(source):
            change = "moved"
            what = "its body" if source.qualname else "it"
            detail = f"moved {what} to {home}, and left a wrapper behind"
        else:
            change = _kind_of_move(source, home)
            detail = f"{change} it to {home}, and {detail}"
    elif changes.old.get(source.path) == changes.new.get(source.path):
        return _not_upstream(conflict)
    to = None if home == source else str(home)
    return Cause(conflict.symbol, source.path, change, detail, to, lines, excerpt=excerpt)


def _signed(sign: str, lines: list[str]) -> list[str]:
    excerpt_lines = [f"{sign}{line.rstrip()}" for line in lines[:_MAX_SHOWN_LINES]]
    if len(lines) > len(excerpt_lines):
        excerpt_lines.append(f"  and {len(lines) - len(excerpt_lines)} more")
    return excerpt_lines


def _upstream_edits(
    old: Outline, was: Scope, new: Outline, now: Scope, near: range, or_all: bool
) -> tuple[list[tuple[int, int]], list[str]]:
    """Upstream's edits beside the hunk or, if there are none and `or_all` is set, all in the scope."""
    olds = old.lines[was.start : was.end]
    news = new.lines[now.start : now.end]
    edits = edits_between(olds, news)
    first = near.start - was.start - _NEARBY_LINES
    last = near.stop - was.start + _NEARBY_LINES
    chosen = [edit for edit in edits if edit.start <= last and first <= edit.end]
    if not chosen and or_all:
        chosen = edits
    lines = []
    excerpt = []
    for edit in chosen:
        lines.append((now.start + edit.new_start + 1, now.start + max(edit.new_end, edit.new_start + 1)))
        excerpt += [f"@@ line {lines[-1][0]}", *_signed("-", olds[edit.start : edit.end])]
        excerpt += _signed("+", news[edit.new_start : edit.new_end])
    return lines, excerpt
