"""A fork's own lines, and the place that each stood in before the move."""

from collections import Counter
from functools import cached_property

from vllm_fork.code.edits import edits_between
from vllm_fork.drift.model.scopes import CodeScope, ModuleScope
from vllm_fork.drift.model.world import World
from vllm_fork.drift.move import Move, OwnLines, Unit
from vllm_fork.git.objects import EXECUTABLE, FILE, Tree
from vllm_fork.series.tooling import is_tooling
from vllm_fork.system.files import decode_text


def added_lines(stock: Tree, fork: Tree, path: str) -> dict[int, str]:
    theirs, ours = (decode_text(tree.read(path) or b"").split("\n") for tree in (stock, fork))
    spans = (range(edit.new_start, edit.new_end) for edit in edits_between(theirs, ours))
    return {at + 1: _code_of(ours[at]) for span in spans for at in span if ours[at].strip()}


def _code_of(line: str) -> str:
    """A line stays the same line when it is indented anew or its comment changes."""
    return line.partition("  # ")[0].strip()


def changed_files(stock: Tree, fork: Tree) -> list[str]:
    files = (path for path, _, entry in stock.changes_to(fork) if entry and entry.mode in (FILE, EXECUTABLE))
    return [path for path in files if not is_tooling(path)]


class LineHistory:
    """The fork's lines before the move. With `as_written`, every present line counts as one of them."""

    def __init__(self, move: Move, as_written: bool) -> None:
        self.move = move
        self.as_written = as_written

    @cached_property
    def _places(self) -> dict[str, dict[str, list[int]]]:
        """By a line's text, then by path."""
        world = self.move.old
        places = dict[str, dict[str, list[int]]]()
        assert world.stock
        for path in (path for path in changed_files(world.stock, world.tree) if path.endswith(".py")):
            for line, text in added_lines(world.stock, world.tree, path).items():
                places.setdefault(text, {}).setdefault(path, []).append(line)
        return places

    def unit(self, new: ModuleScope, own: dict[int, str]) -> Unit:
        """The file, read once against each release."""
        old = self.move.old.module_at(new.path)
        if old and old.source is new.source:
            return Unit(self.move, old, new, OwnLines(own, own) if new.upstream else None)
        carried = {line for line, text in own.items() if self.as_written or text in self._places}
        shadow = ModuleScope(self.move.old, new.name, new.path, new.source, new.upstream)
        shadow.twin = old
        unit = Unit(self.move, shadow, new, OwnLines(own, carried))
        for inner in list(unit.walk())[1:]:
            self._pair(inner, own)
        return unit

    def _pair(self, unit: Unit, own: dict[int, str]) -> None:
        """The twin is the scope that held the same lines, or else its namesake."""
        scope = unit.new
        world = self.move.old
        namesake = _find(world, scope.module.path, scope.qualname) or _find_by_parent(unit)
        votes: Counter[CodeScope] = Counter()
        matches: dict[CodeScope, dict[int, int]] = {}
        lines = range(getattr(scope, "first_line", 0), getattr(scope, "last_line", 0) + 1)
        for line in (line for line in lines if line in own and scope.module.innermost(line) is scope):
            for old_scope, old_line in self._old_scopes(scope.module.path, own[line]):
                if type(old_scope) is type(scope):
                    votes[old_scope] += len(own[line])
                    matches.setdefault(old_scope, {}).setdefault(line, old_line)
        best = max(votes, key=lambda other: (votes[other], other is namesake), default=None)
        twin = best if best and (not namesake or 2 * votes[namesake] < votes[best]) else namesake
        if twin and type(twin) is type(scope):
            unit.old.twin = twin
            unit.old.twin_lines = matches.get(twin, {})
            outer = unit.old.parent
            if outer and not outer.twin and type(outer) is type(twin.parent):
                outer.twin = twin.parent

    def _old_scopes(self, path: str, text: str) -> list[tuple[CodeScope, int]]:
        """A line that stood in many places says nothing about where this one stood."""
        by_path = self._places.get(text, {})
        places = [(path, line) for line in by_path.get(path, [])]
        if not places and len(by_path) <= 3:
            places = [(other, line) for other, lines in by_path.items() for line in lines]
        modules = ((self.move.old.module_at(other), line) for other, line in places[:8])
        return [(module.innermost(line), line) for module, line in modules if module]


def _find(world: World, path: str, qualname: str) -> CodeScope | None:
    module = world.module_at(path)
    return module.find(qualname) if module else None


def _find_by_parent(unit: Unit) -> CodeScope | None:
    outer = unit.old.parent.twin if unit.old.parent else None
    return outer.find(unit.new.name) if outer else None
