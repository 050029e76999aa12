"""A topic's change to one file, as hunks that each belong to a function, a class or the module."""

import functools
import re
from dataclasses import dataclass

from vllm_fork.code.changes import Location
from vllm_fork.code.edits import Edit, edits_between
from vllm_fork.code.outline import Outline, Scope, Statement
from vllm_fork.merge.region import Region, region_of

_C_LIKE = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".hip", ".rs")
_CALLED = re.compile(r"(\w+)\(")
_ASSIGNED = re.compile(r"(\w+)\s*[:=]")


def c_function_at(path: str, lines: list[str], line: int) -> str | None:
    """In C++, CUDA and Rust, the last function that begins at the margin above a line."""
    above = reversed(lines[:line]) if path.endswith(_C_LIKE) else ()
    names = (name for text in above if text[:1].isidentifier() for name in _CALLED.findall(text))
    return next((name for name in names if not name.startswith("__")), None)


@dataclass(frozen=True, eq=False)
class Hunk:
    path: str
    base: Outline  # The file before the topic.
    topic: Outline  # The file after it.
    edit: Edit

    @property
    def removed(self) -> list[str]:
        return self.base.lines[self.edit.start : self.edit.end]

    @property
    def added(self) -> list[str]:
        return self.topic.lines[self.edit.new_start : self.edit.new_end]

    @functools.cached_property
    def new_statements(self) -> list[Statement]:
        return self.topic.statements_in(self.edit.new_start, self.edit.new_end)

    @functools.cached_property
    def touched_statements(self) -> list[Statement]:
        """The new ones, and the one that the hunk begins within."""
        return self.topic.statements_touching(self.edit.new_start, self.edit.new_end)

    @functools.cached_property
    def topic_region(self) -> Region | None:
        """Its scope as the topic leaves it. None if the topic removes or renames that."""
        scopes = self.topic.named(self.scope.qualname)
        before = [scope for scope in scopes if scope.start <= self.edit.new_end]
        return region_of(self.topic, before[-1], self.path) if before else None

    @property
    def outermost(self) -> list[Statement]:
        return [each for each in self.new_statements if each.indent == self.new_statements[0].indent]

    @functools.cached_property
    def inserts_statements(self) -> bool:
        return (
            bool(self.new_statements)
            and not "".join(self.removed).strip()
            and self.topic.is_suite(self.edit.new_start, self.edit.new_end)
            and not self.base.statement_across(self.edit.start)
        )

    @property
    def only_imports(self) -> bool:
        return self.inserts_statements and all(map(self.topic.is_import, self.new_statements))

    @property
    def only_declares(self) -> bool:
        """Imports, and definitions outside functions: their place among their neighbours matters little."""
        return self.only_imports or (
            self.inserts_statements
            and self.scope.kind != "def"
            and all(self.topic.defined_name(each) or self.topic.is_decorator(each) for each in self.outermost)
        )

    @functools.cached_property
    def scope(self) -> Scope:
        """The scope of the base file that the hunk was written for."""
        scope = self._innermost_scope()
        # Re-indenting a definition is a change to what holds it.
        while scope.parent:
            indents = [each.indent for each in self.topic.named(scope.qualname)]
            if not indents or scope.indent in indents:
                break
            scope = scope.parent
        return scope

    def _innermost_scope(self) -> Scope:
        start = self.edit.start
        end = self.edit.end
        filled = [line for line in range(start, end) if self.base.lines[line].strip()]
        statements = self.new_statements
        if filled:
            scope = self.base.scope_at(filled[0])
            while scope.parent and filled[-1] >= scope.end:
                scope = scope.parent
            return scope
        scope = self.base.scope_at(end)
        decorates = bool(statements) and self.topic.is_decorator(statements[-1])
        if decorates or not statements or scope.start < start < scope.header.end:
            while scope.parent and scope.start >= start and not decorates:
                scope = scope.parent
            return scope
        before = self.base.statement_before(start)
        scope = self.base.scope_at(before.start) if before else self.base.module
        while scope.parent and statements[0].indent <= scope.indent:
            scope = scope.parent
        return scope

    @property
    def location(self) -> Location:
        return Location(self.path, self.scope.qualname)

    @property
    def symbol(self) -> str:
        """The function or class, else the constant, else the file."""
        if self.scope.qualname:
            return self.scope.qualname
        if not self.base.python:
            parts = region_of(self.base, self.scope, self.path).parts_around(self.edit.start)
            names = [part.binds[0] for part in parts if part.kind == "definition" and part.binds]
            if names:
                return names[-1]
            return c_function_at(self.path, self.base.lines, self.edit.start) or self.path
        statement = self.base.statement_before(self.edit.start + bool(self.removed))
        if statement and statement.end > self.edit.start:
            assigned = _ASSIGNED.match(self.base.code_of(statement))
            if name := self.base.defined_name(statement) or (assigned and assigned[1]):
                return name
        return self.path.removesuffix(".py").replace("/", ".")


def _slid_to_whole_statements(base: Outline, topic: Outline, edit: Edit, floor: int, ceiling: int) -> Edit:
    """A diff may cut an insertion or deletion anywhere among repeated lines; take the cut that was meant."""
    if edit.start == edit.end:
        side = topic
        start = edit.new_start
        end = edit.new_end
    elif edit.new_start == edit.new_end:
        side = base
        start = edit.start
        end = edit.end
    else:
        return edit
    up = down = 0
    while edit.start - up > floor and side.lines[start - up - 1] == side.lines[end - up - 1]:
        up += 1
    while edit.end + down < ceiling and side.lines[start + down] == side.lines[end + down]:
        down += 1
    for shift in range(down, -up - 1, -1):
        if side.is_suite(start + shift, end + shift):
            return Edit(*(number + shift for number in edit))
    return edit


def hunks_of(path: str, base: Outline, topic: Outline) -> list[Hunk]:
    edits = edits_between(base.lines, topic.lines)
    if not base.python:
        return [Hunk(path, base, topic, edit) for edit in edits]
    for at, edit in enumerate(edits):
        floor = edits[at - 1].end + 1 if at else 0
        ceiling = edits[at + 1].start - 1 if at + 1 < len(edits) else len(base.lines)
        edits[at] = _slid_to_whole_statements(base, topic, edit, floor, ceiling)
    return [Hunk(path, base, topic, edit) for edit in edits]
