"""A topic's footprint: the symbols that it patches, bypasses, overrides, calls or uses."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from vllm_fork.code.changes import Location
from vllm_fork.code.outline import Outline, Statement
from vllm_fork.merge.change import Change
from vllm_fork.merge.hunks import Hunk
from vllm_fork.port.diffs import hunks_in
from vllm_fork.port.review.references import Reference, Resolver
from vllm_fork.port.review.symbols import constant_of, lines_in, lines_of, statement_at
from vllm_fork.series.tooling import is_tooling

Relation = Literal["patches", "bypasses", "overrides", "calls", "can skip", "may call", "uses"]
_EXIT = re.compile(r"(return|continue|break)\b")
_LOOP = re.compile(r"(?:async\s+)?(?:for|while)\b")
_CONSTRUCTORS = ("__init__", "__post_init__")
# An early exit usually stands in for the next few statements. Those after them it only happens to skip.
_BYPASSED_STATEMENTS = 3
_MAX_HOPS = 2


@dataclass(frozen=True)
class FootprintEntry:
    target: Location
    relation: Relation
    hunk: Hunk
    line: int  # In the file with the topic applied.
    through: tuple[Location, ...] = ()  # The functions that lead from the hunk to the target.


def without_tests(change: Change) -> Change:
    """Running a topic's tests says more about them than a review can."""
    files = change.before.changes_to(change.after)
    reverted = {path: old for path, old, _ in files if path.startswith("tests/") or is_tooling(path)}
    return Change(change.before, change.after.edited(reverted)) if reverted else change


def _patched(hunk: Hunk) -> Location | None:
    if not hunk.base.lines or hunk.only_declares:
        return None
    if hunk.scope.qualname or not hunk.base.python:
        return hunk.location
    line = hunk.edit.start
    if hunk.removed:
        statement = statement_at(hunk.base, line)
    else:  # Added lines belong to a statement only if they are inside it.
        statement = hunk.base.statement_across(line)
    if statement is None:
        return Location(hunk.path, "")
    if hunk.base.is_import(statement):
        return None
    return Location(hunk.path, constant_of(hunk.base, statement) or "")


def _end_of_loop(outline: Outline, exit: Statement) -> int:
    indent = exit.indent
    statement = outline.statement_before(exit.start)
    while statement:
        if statement.indent < indent:
            if _LOOP.match(outline.code_of(statement)):
                return outline.end_of_block(statement)
            indent = statement.indent
        statement = outline.statement_before(statement.start)
    return exit.end


def skippable(hunk: Hunk) -> list[Statement]:
    """The statements after the hunk that its early exit, or the condition that it changes, can skip."""
    outline = hunk.topic
    start = hunk.edit.new_end
    if hunk.scope.kind != "def" or not hunk.added:
        return []
    ends = [start]
    last = outline.statement_before(start)
    if last and re.match(r"(if|elif|while)\b", outline.code_of(last)):
        ends.append(outline.end_of_block(last))
    # An exit that takes the place of upstream's own skips nothing new.
    exits_before = sum(bool(_EXIT.match(line.strip())) for line in hunk.removed)
    exits = [each for each in hunk.new_statements if _EXIT.match(outline.code_of(each))]
    for exit in exits[: max(len(exits) - exits_before, 0)]:
        scope = outline.scope_at(exit.start)
        is_return = outline.code_of(exit).startswith("return")
        ends.append(scope.end if is_return else _end_of_loop(outline, exit))
    return outline.statements_in(start, max(ends))


class _Footprint:
    def __init__(self, before: Resolver, after: Resolver) -> None:
        self.before = before
        self.after = after

    def of_hunk(self, hunk: Hunk) -> Iterator[FootprintEntry]:
        if patched := _patched(hunk):
            yield FootprintEntry(patched, "patches", hunk, hunk.edit.new_start)
        if hunk.topic.python:
            yield from self._calls(hunk)
            yield from self._skipped_calls(hunk)
            yield from self._overrides(hunk)

    def _touches(self, hunk: Hunk, reference: Reference, relation: Relation) -> Iterator[FootprintEntry]:
        """To call a class is to call its constructor."""
        targets = [reference.target]
        if reference.is_call and self.after.kind(reference.target) == "class":
            targets += filter(None, (self.after.method(reference.target, name) for name in _CONSTRUCTORS))
        yield from (FootprintEntry(target, relation, hunk, reference.line) for target in targets)

    def _calls(self, hunk: Hunk) -> Iterator[FootprintEntry]:
        """A call that the hunk takes out, or only moves under a condition, is bypassed."""
        edit = hunk.edit
        old_lines = {line.strip() for line in hunk.removed}
        added = range(edit.new_start, edit.new_end)
        written = [line for line in added if hunk.topic.lines[line].strip() not in old_lines]
        if holder := hunk.topic.statement_across(edit.new_start):
            written.insert(0, holder.start)  # To change an argument is to take part in the call.
        references = list(self.after.references(hunk.path, written))
        for reference in references:
            if reference.line not in added and not reference.is_call:
                continue
            yield from self._touches(hunk, reference, self._relation(reference))
        still_called = {reference.target for reference in references}
        for reference in self.before.references(hunk.path, range(edit.start, edit.end)):
            if reference.is_call and reference.target not in still_called:
                relation: Relation = "bypasses" if reference.is_certain else "can skip"
                yield from self._touches(hunk, reference._replace(line=edit.new_start), relation)

    def _relation(self, reference: Reference) -> Relation:
        if not reference.is_certain:
            return "may call"
        # A function is named to be called: as a decorator, a property, a callback or a Triton kernel.
        if reference.is_call or self.after.kind(reference.target) == "def":
            return "calls"
        return "uses"

    def _skipped_calls(self, hunk: Hunk) -> Iterator[FootprintEntry]:
        statements = skippable(hunk)
        nearest = lines_in(statements[:_BYPASSED_STATEMENTS])
        for reference in self.after.references(hunk.path, lines_in(statements)):
            is_near = reference.line in nearest
            if self._relation(reference) == "calls" or (is_near and reference.is_call):
                at_hunk = reference._replace(line=hunk.edit.new_end - 1)
                yield from self._touches(hunk, at_hunk, "bypasses" if is_near else "can skip")

    def _overrides(self, hunk: Hunk) -> Iterator[FootprintEntry]:
        for scope in hunk.topic.scopes:
            is_new = hunk.edit.new_start <= scope.header.start < hunk.edit.new_end
            if is_new and scope.kind == "def" and scope.parent and scope.parent.kind == "class":
                base = self.after.inherited(Location(hunk.path, scope.parent.qualname), scope.name)
                if base and self.after.kind(base) == "def":
                    yield FootprintEntry(base, "overrides", hunk, scope.header.start)

    def below(self, touch: FootprintEntry) -> Iterator[FootprintEntry]:
        """What the touched function calls in turn. Past the first hop, only within its own file."""
        outline = self.before.outline(touch.target.path)
        if outline is None or self.before.kind(touch.target) != "def":
            return
        for reference in self.before.references(touch.target.path, lines_of(outline, touch.target.qualname)):
            is_in_reach = not touch.through or reference.target.path == touch.target.path
            if is_in_reach and reference.is_certain and self.before.kind(reference.target) == "def":
                yield replace(touch, target=reference.target, through=(*touch.through, touch.target))


def footprint(change: Change, before: Resolver, after: Resolver) -> list[FootprintEntry]:
    """The resolvers are those of the change's two trees."""
    finder = _Footprint(before, after)
    touches = [touch for hunk in hunks_in(change) for touch in finder.of_hunk(hunk)]
    frontier = [touch for touch in touches if touch.relation in ("bypasses", "overrides", "calls")]
    followed: set[Location] = set()
    for _ in range(_MAX_HOPS):
        deeper: list[FootprintEntry] = []
        for touch in frontier:
            if touch.target not in followed:
                followed.add(touch.target)
                deeper += finder.below(touch)
        touches += deeper
        frontier = deeper
    return touches
