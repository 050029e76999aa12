"""Where the function, class or file that a hunk was written for is in upstream's tree."""

from collections.abc import Callable
from dataclasses import dataclass

from vllm_fork.code.changes import ChangeMap, Location, outline_in
from vllm_fork.code.outline import Outline, Scope
from vllm_fork.git.objects import Tree
from vllm_fork.merge.place import Unsure
from vllm_fork.merge.region import Region, region_of


def _decorators(outline: Outline, scope: Scope) -> str:
    return "".join(line.strip() for line in outline.lines[scope.start : scope.header.start])


def _text(outline: Outline, scope: Scope) -> str:
    return "".join(line.strip() for line in outline.lines[scope.start : scope.end])


def _conditions(outline: Outline, scope: Scope) -> str:
    """The `if`, `else` and `try` lines between a definition and the scope that holds it."""
    if scope.parent is None or scope.indent == 0:
        return ""
    statements = outline.statements_in(scope.parent.header.end, scope.header.start)
    if not statements or statements[0].indent >= scope.indent:
        return ""
    headers = []
    indent = scope.indent
    in_clause = False
    for statement in reversed(statements):
        if statement.indent < indent or (in_clause and statement.indent == indent):
            headers.append(outline.wording(statement))
            indent = statement.indent
            in_clause = outline.is_clause(statement)
    return "\n".join(headers)


def _counterpart(base: Region, outline: Outline, qualname: str) -> Scope:
    """Among overloads, setters and conditional definitions, the one that the base scope became."""
    olds = base.outline.named(base.scope.qualname)
    news = outline.named(qualname)
    if len(olds) == 1 == len(news):
        return news[0]
    conditions = _conditions(base.outline, base.scope)
    olds = [scope for scope in olds if _conditions(base.outline, scope) == conditions]
    news = [scope for scope in news if _conditions(outline, scope) == conditions]
    if not news:
        raise Unsure("defines it under other conditions now")
    telling: list[Callable[[Outline, Scope], object]] = [_decorators, Outline.signature]
    # Where there are more of them now, the one with the old text may be the copy.
    if len(news) <= len(olds):
        telling.append(_text)
    for describe in telling:
        key = describe(base.outline, base.scope)
        matching = [scope for scope in news if describe(outline, scope) == key]
        if len(matching) == 1 == sum(describe(base.outline, scope) == key for scope in olds):
            return matching[0]
    if len(olds) == len(news):  # Nothing else tells them apart, so they go by their order.
        return news[olds.index(base.scope)]
    raise Unsure("changed how many definitions have this name")


@dataclass(frozen=True)
class ScopeFinder:
    onto: Tree
    changes: ChangeMap | None

    def of(self, base: Region) -> tuple[Location, Region]:
        source = Location(base.path, base.scope.qualname)
        if region := self._region_at(source, base):
            return source, region
        homes = self._candidates(source)
        if len(homes) > 1:
            raise Unsure(f"has it in several places now: {', '.join(map(str, homes))}")
        if homes and (region := self._region_at(homes[0], base)):
            return homes[0], region
        raise Unsure("removed it")

    def _region_at(self, place: Location, base: Region) -> Region | None:
        outline = outline_in(self.onto, place.path)
        if outline is None or not outline.named(place.qualname):
            return None
        return region_of(outline, _counterpart(base, outline, place.qualname), place.path)

    def _candidates(self, source: Location) -> list[Location]:
        if self.changes is None:
            return []
        homes = self.changes.candidates(*source)
        if homes or not source.qualname or self.changes.knows(source):
            return homes
        # A topic below added it, so it went wherever what holds it went.
        outer = Location(source.path, source.qualname.rpartition(".")[0])
        return [
            Location(home.path, f"{home.qualname}.{source.name}".lstrip("."))
            for home in self._candidates(outer)
        ]
