"""One scan: the two releases, the code under judgement, and what a rule says about it."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from vllm_fork.drift.delta import Delta
from vllm_fork.drift.fixes.edits import Repair
from vllm_fork.drift.model.classes import mro
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class, CodeScope, Function, ModuleScope
from vllm_fork.drift.model.values import Values
from vllm_fork.drift.model.world import World
from vllm_fork.drift.syntax.lines import lines_with
from vllm_fork.drift.syntax.nodes import Located
from vllm_fork.git.objects import Store, Tree

N = TypeVar("N", bound=Located)
T = TypeVar("T")
Severity = Literal["error", "warning"]


class StandIn(NamedTuple):
    """Upstream builds it under the original's name, keeps its instance, or it is merely alike."""

    original: Class
    how: Literal["named", "kept", "alike"]
    within: tuple[str, ...] = ()  # The modules in which it has that name. Empty for all of them.


@dataclass(eq=False)
class Move:
    old: World
    new: World
    delta: Delta

    checked: int = 0
    unresolved: int = 0
    # By attribute: the upstream classes and modules that downstream code sets it on.
    patched: dict[str, set[str]] = field(default_factory=dict)
    stand_ins: dict[Class, StandIn] = field(default_factory=dict)  # Those found so far, of either world.
    # For each long downstream line that a changed function had too: that function's path and name.
    copied_lines: dict[bytes, tuple[str, str]] | None = None
    _memo: dict[object, Any] = field(default_factory=dict)
    # Words that were looked for in all downstream code, while judging the present file.
    searched: set[str] = field(default_factory=set)

    @property
    def is_fork(self) -> bool:
        return self.new.stock is not None

    def reopen(self) -> None:
        """For a forked process, which must not share its parent's pipes to git."""
        old, new = (Tree(Store(world.tree.store.repo), world.tree.oid) for world in (self.old, self.new))
        self.old.tree = self.delta.old = old
        self.new.tree = self.delta.new = new

    def read_from_index(self) -> None:
        """If there is one. Not for a fork, whose trees are not the releases."""
        if self.delta.is_indexed:
            self.old.read_indexed = self.delta.corpora[0].view
            self.new.read_indexed = self.delta.corpora[1].view

    def once(self, key: object, compute: Callable[[], T]) -> T:
        """Whoever gets the answer again counts as having searched for the same words."""
        result: T
        if key in self._memo:
            result, words = self._memo[key]
            self.searched.update(words)
            return result
        before = self.searched
        self.searched = set()
        try:
            result = compute()
            self._memo[key] = result, tuple(self.searched)
        finally:
            before |= self.searched
            self.searched = before
        return result

    def is_patched(self, holder: CodeScope | None, name: str) -> bool:
        if holder is None or name not in self.patched:
            return False
        scopes = mro(holder) if isinstance(holder, Class) else [holder]
        return any(scope.symbol in self.patched[name] for scope in scopes)

    def downstream_with(self, word: str) -> list[ModuleScope]:
        self.searched.add(word)
        modules = self.new.downstream_files.values()
        return self.once(("with", word), lambda: [each for each in modules if word in each.source.text])

    def downstream_classes_near(self, word: str) -> Iterator[Class]:
        """The outermost classes of the files that hold the word."""
        for module in self.downstream_with(word):
            yield from (child for child in module.definitions() if isinstance(child, Class))

    def has_downstream_line(self, word: str, pattern: str) -> bool:
        """One that holds the word, and matches the pattern."""

        def search() -> bool:
            matches = re.compile(pattern).search
            texts = (module.source.text for module in self.downstream_with(word))
            return any(matches(line) for text in texts for line in lines_with(text, word))

        return self.once(("line", word, pattern), search)

    def is_named_in_new(self, word: str) -> bool:
        """Anywhere in the new release, which may take a search of all its text."""
        return self.once(("in new", word), lambda: self.delta.appears_in_new(word, rf"\b{word}\b"))

    def stand_in(self, cls: Class) -> StandIn | None:
        if cls not in self.stand_ins:
            world = cls.module.world
            if named := world.linked(cls, "named"):
                modules = tuple(link.within for link, _ in named)
                self.stand_ins[cls] = StandIn(named[0][1], "named", modules if all(modules) else ())
            elif kept := world.linked(cls, "kept"):
                self.stand_ins[cls] = StandIn(kept[0][1], "kept")
        return self.stand_ins.get(cls)

    def built_as(self, cls: Class) -> Class | None:
        """The class whose name, in upstream's code, now means this one."""
        stand_in = self.stand_in(cls)
        return stand_in.original if stand_in and stand_in.how == "named" else None


class OwnLines(NamedTuple):
    """Which lines of a fork's file are the fork's, and which of those it had before the move."""

    now: Collection[int]
    carried: Collection[int]


@dataclass(eq=False)
class Unit:
    """A module, a class body or a function of downstream code, as each release sees it."""

    move: Move
    old: CodeScope
    new: CodeScope
    lines: OwnLines | None = None  # None: all of them.
    in_focus: Callable[[ast.AST], bool] | None = None  # None: every node is.
    _focused: dict[type, list[Any]] = field(default_factory=dict, init=False)

    def of(self, kind: type[N]) -> list[N]:
        """The nodes to judge."""
        nodes = self.new.nodes.of(kind)
        if self.in_focus:
            if kind not in self._focused:
                self._focused[kind] = list(filter(self.in_focus, nodes))
            return self._focused[kind]
        return nodes if self.lines is None else [node for node in nodes if self.own_line(node)]

    def owns(self, line: int) -> bool:
        return self.lines is None or line in self.lines.now

    def own_line(self, node: Located) -> int | None:
        """The line to report. A statement with a body, or an attribute, is judged by one line alone."""
        first = node.lineno
        last = node.end_lineno or node.lineno
        if isinstance(node, ast.Attribute):
            first = last
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.For | ast.AsyncFor):
            last = first
        return next((line for line in range(first, last + 1) if self.owns(line)), None)

    def is_carried(self, node: Located) -> bool:
        """False where a person has written or adapted the line for the new release."""
        lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        return self.lines is None or all(n in self.lines.carried for n in lines if n in self.lines.now)

    def infer(self, node: ast.expr) -> tuple[Values, Values]:
        return infer(self.old, node), infer(self.new, node)

    def children(self) -> Iterator[Unit]:
        if isinstance(self.new, Function) and not self.new.definition.may_nest:
            return
        for old, new in zip(self.old.definitions(), self.new.definitions(), strict=True):
            if self.lines is None or any(map(self.owns, range(new.first_line, new.last_line + 1))):
                yield Unit(self.move, old, new, self.lines, self.in_focus)

    def walk(self) -> Iterator[Unit]:
        yield self
        for child in self.children():
            yield from child.walk()

    def forget(self) -> None:
        """Lets go of the syntax trees of every function in it."""
        if isinstance(self.old, Function) and isinstance(self.new, Function):
            self.old.forget()
            self.new.forget()
        else:
            for child in self.children():
                child.forget()

    @property
    def classes(self) -> tuple[Class, Class] | None:
        """For a class that downstream code defines: the class in each release."""
        old = self.old.twin or self.old
        own = isinstance(self.new, Class) and self.owns(self.new.first_line)
        return (old, self.new) if own and isinstance(old, Class) and isinstance(self.new, Class) else None

    @property
    def functions(self) -> tuple[Function, Function] | None:
        """For a function that downstream code defines."""
        if not isinstance(self.old, Function) or not isinstance(self.new, Function):
            return None
        return (self.old, self.new) if self.lines is None or self.owns(self.new.node.lineno) else None


@dataclass(frozen=True)
class Hit:
    """A rule's claim, before guards and ignore comments have had their say."""

    unit: Unit
    node: Located
    symbol: str
    message: str
    old: str | None = None
    new: str | None = None
    fix: str | None = None
    severity: Severity = "error"
    raises: str | None = None  # The exception, which a handler around the line may expect.
    repair: Repair | None = None
