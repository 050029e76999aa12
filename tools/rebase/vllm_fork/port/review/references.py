"""The definitions that lines of Python refer to.

It follows imports, `self`, base classes, annotations and constructor calls, on outlines. The scan's type
inference knows more, but takes seconds, and a review runs in every port. A missed reference costs a line of
the review, never a wrong merge.
"""

import ast
import functools
import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from vllm_fork.code.census import Census
from vllm_fork.code.changes import Location, outline_in
from vllm_fork.code.outline import Outline, Scope
from vllm_fork.git.objects import Tree
from vllm_fork.port.review.symbols import kind_of, statement_at

_DOTTED = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*"
_REFERENCE = re.compile(rf"(?<![\w.])(?<!def )(?<!class )((?:super\(\)\.)?{_DOTTED})(?!\w|=[^=])(\(?)")
_METHOD_OF_RESULT = re.compile(r"(?<!super\()[)\]]\.(\w+)\(")
_DECLARATION = re.compile(rf"(?<![\w.])((?:self\.)?\w+)(?:: ({_DOTTED})| = ({_DOTTED})\()")
_BASES = re.compile(r"class\s+\w+\s*(?:\[[^]]*\])?\((.*)\)", re.DOTALL)
_BUILT_IN_METHODS = frozenset(name for kind in (str, bytes, list, dict, set, deque) for name in dir(kind))
_MAX_NAMESAKES = 2
_MAX_DEPTH = 12  # Of re-exports, base classes and attribute types, which may all form cycles.
# Stands for a name that is imported from outside the tree, such as torch.
_FOREIGN = Location("", "")


class Reference(NamedTuple):
    target: Location
    is_call: bool
    is_certain: bool = True  # If not, the receiver's type is unknown, and only the method's name matches.
    line: int = 0


class _ImportedName(NamedTuple):
    level: int
    module: str
    name: str | None


@functools.lru_cache(maxsize=1024)
def _imports_in(source: str) -> dict[str, _ImportedName]:
    try:
        nodes = ast.parse(source).body
    except (SyntaxError, ValueError):
        return {}
    imports = {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                imports[alias.asname or alias.name] = _ImportedName(node.level, node.module or "", alias.name)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                imports[alias.asname or module] = _ImportedName(0, module, None)
    return imports


@functools.lru_cache(maxsize=128)
def _import_statements(outline: Outline) -> dict[str, list[str]]:
    """By each word in them. Parsing one is slow, so that waits until its name is asked for."""
    statements: dict[str, list[str]] = {}
    for each in outline.statements:
        if "import" in outline.code[each.start] and outline.is_import(each):
            source = outline.code_of(each)
            for word in re.findall(r"\w+", source):
                statements.setdefault(word, []).append(source)
    return statements


def _import_of(outline: Outline, name: str) -> _ImportedName | None:
    """Imports inside functions count for the whole file."""
    for source in _import_statements(outline).get(name, []):
        if found := _imports_in(source).get(name):
            return found
    return None


@functools.lru_cache(maxsize=128)
def _declarations(outline: Outline, qualname: str) -> dict[str, list[str]]:
    """For each variable of a scope, what it is annotated with or made by: `x: Class`, `x = Class(...)`."""
    declared: dict[str, list[str]] = {}
    for scope in outline.named(qualname):
        for variable, annotation, callee in _DECLARATION.findall(
            "\n".join(outline.code[scope.start : scope.end])
        ):
            declared.setdefault(variable, []).append(annotation or callee)
    return declared


def _enclosing_class(scope: Scope | None) -> Scope | None:
    while scope and scope.kind != "class":
        scope = scope.parent
    return scope


class Resolver:
    """For one tree. A module is a Location with no qualname."""

    def __init__(self, tree: Tree, census_for: Callable[[str], Census]) -> None:
        self.tree = tree
        self._census_for = census_for
        self.outline = functools.cache(lambda path: outline_in(tree, path))
        self._member = functools.cache(self._find_member)
        self._name = functools.cache(self._find_name)
        self._targets = functools.cache(lambda *key: list(self._find_targets(*key)))

    def references(self, path: str, lines: Iterable[int]) -> Iterator[Reference]:
        outline = self.outline(path)
        if outline is None or not outline.python:
            return
        for line in lines:
            statement = statement_at(outline, line)
            if statement is None or outline.is_import(statement):
                continue
            scope = outline.scope_at(line)
            for dotted, bracket in _REFERENCE.findall(outline.code[line]):
                for each in self._targets(path, scope, dotted, bool(bracket)):
                    yield each._replace(line=line)
            for name in _METHOD_OF_RESULT.findall(outline.code[line]):
                for target in self._namesakes(path, name):
                    yield Reference(target, is_call=True, is_certain=False, line=line)

    def kind(self, place: Location) -> str | None:
        return kind_of(self.outline(place.path), place.qualname)

    def method(self, owner: Location, name: str) -> Location | None:
        """Of a class or its bases."""
        found = self._member(owner, name, 0)
        return found if found and self.kind(found) == "def" else None

    def inherited(self, owner: Location, name: str, depth: int = 0) -> Location | None:
        """What `super().name` is in this class."""
        members = (self._member(base, name, depth + 1) for base in self._bases(owner, depth))
        return next(filter(None, members), None)

    def _find_targets(self, path: str, scope: Scope, dotted: str, is_call: bool) -> Iterator[Reference]:
        first, *attributes = dotted.split(".")
        owner = _enclosing_class(scope)
        place = None
        if first == "super()":
            if owner:
                place = self.inherited(Location(path, owner.qualname), attributes.pop(0))
        elif first in ("self", "cls"):
            if owner and attributes:
                place = Location(path, owner.qualname)
        else:
            place = self._name(Location(path, scope.qualname), first, 0)
            if place is None and attributes:
                place = self._declared_type(Location(path, scope.qualname), first, 0)
        # Follow the attributes for as long as they name modules and classes. What is left is on a value.
        while place and place != _FOREIGN and attributes and self.kind(place) in ("module", "class"):
            place = self._member(place, attributes.pop(0), 0)
        if place == _FOREIGN:
            return
        if place and place.qualname:
            yield Reference(place, is_call and not attributes)
        is_settled = place and not attributes and not self._is_abstract(place)
        if is_call and "." in dotted and not is_settled:
            for each in self._namesakes(path, dotted.rpartition(".")[2]):
                yield Reference(each, is_call=True, is_certain=False)

    def _is_abstract(self, place: Location) -> bool:
        outline = self.outline(place.path)
        if outline is None or not (scopes := outline.named(place.qualname)):
            return False
        return "abstractmethod" in "".join(outline.code[scopes[-1].start : scopes[-1].header.start])

    def _namesakes(self, path: str, name: str) -> list[Location]:
        """The methods of this name, if the release has so few that the call probably means one."""
        files = [] if name in _BUILT_IN_METHODS else self._census_for(path).definers.get(name, [])
        if len(files) > _MAX_NAMESAKES:
            return []
        return [
            Location(file, scope.qualname)
            for file in dict.fromkeys(files)
            if (outline := self.outline(file))
            for scope in outline.scopes
            if scope.name == name and scope.parent and scope.parent.kind == "class"
        ]

    def _module(self, stem: str) -> Location | None:
        files = (f"{stem}.py", f"{stem}/__init__.py")
        return next((Location(file, "") for file in files if self.tree.get(file)), None)

    def _imported(self, path: str, imported: _ImportedName, depth: int) -> Location:
        folders = path.split("/")[: -imported.level] if imported.level else []
        stem = "/".join(filter(None, [*folders, *imported.module.split(".")]))
        module = self._module(stem)
        if imported.name is None:
            return module or _FOREIGN
        member = self._member(module, imported.name, depth + 1) if module else None
        return member or self._module(f"{stem}/{imported.name}") or _FOREIGN

    def _find_name(self, scope: Location, name: str, depth: int) -> Location | None:
        """A bare name in a scope: a nested function, or something of the module."""
        outline = self.outline(scope.path)
        qualname = scope.qualname
        if outline is None:
            return None
        while qualname:
            if kind_of(outline, qualname) == "def" and outline.named(f"{qualname}.{name}"):
                return Location(scope.path, f"{qualname}.{name}")
            qualname = qualname.rpartition(".")[0]
        return self._global(scope.path, outline, name, depth)

    def _global(self, path: str, outline: Outline, name: str, depth: int) -> Location | None:
        if outline.named(name):
            return Location(path, name)
        if imported := _import_of(outline, name):
            return self._imported(path, imported, depth)
        return Location(path, name) if kind_of(outline, name) else None

    def _find_member(self, owner: Location, name: str, depth: int) -> Location | None:
        """A module's or class's member. For an attribute that holds an object, that is the object's class."""
        outline = self.outline(owner.path)
        if outline is None or depth > _MAX_DEPTH:
            return None
        if not owner.qualname:
            is_package = posixpath.basename(owner.path) == "__init__.py"
            submodule = self._module(f"{posixpath.dirname(owner.path)}/{name}") if is_package else None
            return submodule or self._global(owner.path, outline, name, depth)
        if outline.named(f"{owner.qualname}.{name}"):
            return Location(owner.path, f"{owner.qualname}.{name}")
        return self._declared_type(owner, f"self.{name}", depth) or self.inherited(owner, name, depth)

    def _class_named(self, path: str, dotted: str, depth: int) -> Location | None:
        first, *attributes = dotted.split(".")
        place = self._name(Location(path, ""), first, depth + 1)
        for attribute in attributes:
            if place is None:
                return None
            place = self._member(place, attribute, depth + 1)
        return place if place and self.kind(place) == "class" else None

    def _declared_type(self, scope: Location, variable: str, depth: int) -> Location | None:
        outline = self.outline(scope.path)
        if outline is None:
            return None
        names = _declarations(outline, scope.qualname).get(variable, [])
        return next(filter(None, (self._class_named(scope.path, name, depth) for name in names)), None)

    def _bases(self, owner: Location, depth: int) -> list[Location]:
        outline = self.outline(owner.path)
        if outline is None or not (scopes := outline.named(owner.qualname)):
            return []
        header = _BASES.match(outline.code_of(scopes[-1].header))
        names = re.findall(_DOTTED, re.sub(r"\[[^]]*\]|\w+=[\w.]+", "", header[1])) if header else []
        bases = (self._class_named(owner.path, name, depth) for name in names)
        return [base for base in bases if base and base != owner]
