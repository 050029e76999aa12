"""A backport retires at the release that it came from. What people added to it goes too, and is named."""

from collections import Counter
from collections.abc import Iterator

from vllm_fork.code.changes import ChangeMap, outline_in
from vllm_fork.code.outline import Outline
from vllm_fork.findings import Finding
from vllm_fork.git.objects import Tree
from vllm_fork.merge.change import Change
from vllm_fork.merge.names import imports_in
from vllm_fork.port.history import History
from vllm_fork.port.ledger import Retirement
from vllm_fork.series.topic import Topic
from vllm_fork.upstream.release import Pin
from vllm_fork.upstream.versions import order_of

TRAILER = "Backport-From"
_MAX_QUOTED_LINES = 3
_Lines = Counter[tuple[str, str]]  # By scope and text.


def _includes(history: History, target: Pin, source: str) -> bool:
    if order_of(source) and order_of(target.tag):
        return not history.is_older(target, Pin(source))
    if not target.commit:
        return False
    commit = history.engine.fork.source.resolve(source).commit if order_of(source) else source
    asked = ("merge-base", "--is-ancestor", "--end-of-options", commit or source, history.base(target))
    return history.engine.repo.call(*asked).returncode == 0


def backport_retirement(history: History, topic: Topic, target: Pin) -> Retirement | None:
    source = topic.trailer(TRAILER)
    if not source or not _includes(history, target, source):
        return None
    cut_against = topic.trailer("Cut-against") or ""
    for pin in history.ledger.pins():
        if pin.tag == cut_against and _includes(history, pin, source):
            return None  # A person kept it past that release, so it is their topic now.
    return Retirement("backport", f"it is a backport from {source if order_of(source) else source[:12]}")


def _lines_of(outline: Outline | None) -> _Lines:
    """Imports count by the names that they bind, however they are written."""
    lines: _Lines = Counter()
    if outline is None:
        return lines
    in_imports: set[int] = set()
    for statement in filter(outline.is_import, outline.statements):
        in_imports.update(range(statement.start, statement.end))
        scope = outline.scope_at(statement.start).qualname
        lines.update((scope, f"import {each.bound}") for each in imports_in(outline, statement))
    for number, line in enumerate(outline.lines):
        if line.strip() and number not in in_imports:
            lines[outline.scope_at(number).qualname, line.strip()] += 1
    return lines


def _upstream_lines(change: Change, path: str, source: Tree, changes: ChangeMap) -> _Lines:
    """Of this file in the source, and of its functions that live elsewhere there."""
    outline = outline_in(source, changes.file_home(path) or path)
    lines = _lines_of(outline)
    # A name that upstream defines here may be imported here from its older home.
    if outline:
        lines.update(
            ("", f"import {scope.qualname}") for scope in outline.scopes if "." not in scope.qualname
        )
    before = outline_in(change.before, path)
    after = outline_in(change.after, path)
    for qualname in {scope for scope, _ in _lines_of(after) - _lines_of(before)}:
        if outline and outline.named(qualname):
            continue
        if home := changes.locate(path, qualname):
            moved = _lines_of(outline_in(source, home.path))
            lines.update({key: number for key, number in moved.items() if key[0] in (qualname, "")})
    return lines


def local_extras(history: History, topic: Topic, change: Change) -> Iterator[Finding]:
    """The lines that the topic adds and its source lacks, and those that it removes and its source has."""
    source_name = topic.trailer(TRAILER) or ""
    source = history.release(history.engine.fork.source.resolve(source_name))
    changes = ChangeMap(change.before, source)
    for path, _, entry in change.before.changes_to(change.after):
        if entry == source.get(path):
            continue
        before = _lines_of(outline_in(change.before, path))
        after = _lines_of(outline_in(change.after, path))
        upstream = _upstream_lines(change, path, source, changes)
        extras: dict[str, list[str]] = {}
        for scope, text in after - (before | upstream):
            extras.setdefault(scope, []).append(f"adds `{text}`")
        for scope, text in (before & _lines_of(outline_in(source, path))) - after:
            extras.setdefault(scope, []).append(f"removes `{text}`")
        for scope, lines in extras.items():
            quoted = ", ".join(lines[:_MAX_QUOTED_LINES])
            if len(lines) > _MAX_QUOTED_LINES:
                quoted += f", and {len(lines) - _MAX_QUOTED_LINES} more lines"
            message = (
                f"{topic.name} retires, and its own change to {scope or path} goes with it: it {quoted}."
            )
            fix = f"To keep that, make it a topic of its own, or port with `--keep {topic.name}`."
            yield Finding(
                "local-extras", "warning", path, 1, scope or path, message, fix=fix, topic=topic.name
            )


def extras_of_retired(history: History, name: str) -> list[Finding]:
    holder = history.ledger.holding(name, history.present.cuts[name].revision)[-1]
    return list(local_extras(history, history.topic(name), history.change(holder, name)))
