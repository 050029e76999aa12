"""Which files an edit can reach, so that the others keep their results from the last scan.

One file learns of another only through names. So an edit reaches the files that import the edited one, at
any remove, and that use a name which the changed code declares. What they make of it spreads in turn.
It also reaches a file whose verdict rests on a search of all the others, if that would meet the changed code.
"""

import difflib
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from vllm_fork.drift.folders import File
from vllm_fork.drift.index.declarations import CALLED_AS_OBJECT
from vllm_fork.drift.model.scopes import Class, CodeScope, Function, ModuleScope
from vllm_fork.drift.syntax.lines import lines_with
from vllm_fork.drift.syntax.source import SourceFile

_IMPORTED = re.compile(r"import (\([^)]*\)|.*)")
_ORIGIN = re.compile(r" *(?:from ([\w.]+) )?")
_WORD = re.compile(r"\w+")
_DOTTED = re.compile(r"[\w.]+")
_IDLE_LINE = re.compile(r"^\s*(#.*)?\n", re.M)
_STORED = re.compile(r"\.(\w+)(?:: .*)? ?= ")
_STATEMENT = re.compile(r"\n +(?=return\b|yield\b|for |[\w.]+(?:, [\w.]+)*(?: = |: ))")
_TARGETS = re.compile(r"for ([\w, ()]+) in |([\w.]+(?:, [\w.]+)*)(?: = |: )")
_ATTRIBUTE = re.compile(r"self\.(\w+)")
_HEADER_END = re.compile(r":(?: *#.*)?\n")
_READS_NOTHING = re.compile(r"\s*(?:from |import |class |def |(?:await )?[\w.]+\(|\w+,$)")
_MAX_FOLLOWED = 100  # Files. Following an edit any further takes about as long as judging them all.
_JUMP = re.compile(r"\s*(?:else|elif|try|except|finally|return|raise|continue|break)\b")


class _Piece(NamedTuple):
    """A function, a class's header or a binding."""

    place: str
    code: str
    declared: frozenset[str]
    function: str = ""  # Its name, if it is one.
    owner: str = ""  # The class that it is a member of.
    is_open: bool = True  # A type that it uses can pass through it to its users.


def _pieces(scope: CodeScope) -> Iterator[_Piece]:
    lines = scope.module.source.lines
    owner = scope.name if isinstance(scope, Class) else ""
    for child in scope.definitions():
        if isinstance(child, Function):
            declared = {child.name}
            if owner and child.name.startswith("__"):
                declared = {owner}
            elif owner and child.name in CALLED_AS_OBJECT:
                declared.add(owner)
            yield _Piece(child.qualname, child.text, frozenset(declared), child.name, owner)
            continue
        header = lines[child.first_line - 1 - len(child.node.decorator_list) : child.body[0].lineno - 1]
        code = "\n".join([*header, lines[child.first_line - 1]])
        yield _Piece(child.qualname, code, frozenset([child.name]))
        yield from _pieces(child)
    for name, bindings in scope.bindings.names.items():
        for binding in bindings:
            if binding.kind == "definition":
                continue
            first = getattr(binding.node, "lineno", 1)
            last = getattr(binding.node, "end_lineno", first)
            code = "\n".join([scope.qualname, name, *lines[first - 1 : last]])
            is_plain_import = binding.alias is not None and not binding.alias.asname
            yield _Piece(name, code, frozenset([name, owner or name]), "", owner, not is_plain_import)


def _module(path: str, text: str) -> ModuleScope:
    return ModuleScope(None, path, path, SourceFile(text), from_upstream=False)  # type: ignore[arg-type]


def _top_level(module: ModuleScope) -> str:
    """The code outside its functions and classes."""
    lines = list(module.source.lines)
    for child in reversed(module.definitions()):
        del lines[child.first_line - 1 : child.last_line]
    return _without_idle_lines("\n".join(lines))


def _without_idle_lines(code: str) -> str:
    return _IDLE_LINE.sub("", f"{code}\n")


def _changed_pieces(before: ModuleScope, after: ModuleScope) -> tuple[set[_Piece], set[_Piece]]:
    """Of each text, those that the other lacks."""
    olds = set(_pieces(before))
    news = set(_pieces(after))
    olds, news = (
        {piece._replace(code=_without_idle_lines(piece.code)) for piece in own}
        for own in (olds - news, news - olds)
    )
    return olds - news, news - olds


def _changes_of(piece: _Piece, others: set[_Piece]) -> tuple[set[str], set[str]]:
    """The names that may have another type, and those that only stand for other code.

    `others` are the changed pieces of the file's other version.
    """
    if not piece.function:
        return set(piece.declared), set()
    # What a class has, and whether its methods call up, matters to subclasses that name neither.
    whole_class = {piece.owner or piece.function}
    stored = set(_STORED.findall(piece.code))
    twins = [other.code for other in others if other.place == piece.place]
    if len(twins) != 1 or _header_of(piece.code) != _header_of(twins[0]):
        return stored | piece.declared, whole_class
    diff = difflib.unified_diff(piece.code.split("\n"), twins[0].split("\n"), n=0, lineterm="")
    lines = [line[1:] for line in islice(diff, 2, None) if not line.startswith("@@")]
    words = [set(_WORD.findall(line)) - {"self"} for line in lines]
    if not all(words) or any(map(_JUMP.match, lines)):
        words.append(set(_WORD.findall(piece.code)))  # The flow is another, for any of its values.
    gained_or_lost = stored ^ set(_STORED.findall(twins[0]))
    retyped = gained_or_lost | _results_of(piece, set().union(*words))
    calls_up = any(f".{piece.function}" in line for line in lines)
    sets_members = any("setattr(" in line for line in lines)
    if gained_or_lost or calls_up or sets_members:
        return retyped, whole_class | piece.declared
    return retyped, set(piece.declared)


def _header_of(function: str) -> str:
    """With its decorators, and whether it is a generator."""
    return _HEADER_END.split(function, maxsplit=1)[0] + str("yield" in function)


def _imports(text: str) -> Iterator[tuple[str, str]]:
    """What follows `from`, if anything, and what follows `import`."""
    for imported in _IMPORTED.finditer(text):
        line_start = text.rfind("\n", 0, imported.start()) + 1
        if origin := _ORIGIN.fullmatch(text, line_start, imported.start()):
            yield origin[1] or "", imported[1]


def _importers(files: Iterable[File]) -> dict[str, set[str]]:
    """By path."""
    paths_by_name = defaultdict(list)
    for file in files:
        for name in file.module_names:
            paths_by_name[name].append(file.path)
    packages = {name.partition(".")[0] for name in paths_by_name}
    importers = defaultdict(set)
    for file in files:
        if file.module_names:
            for origin, listed in _imports(file.text):
                origin = _absolute(origin, file)
                if origin and origin.partition(".")[0] not in packages:
                    continue
                inner = [f"{origin}.{name}".strip(".") for name in _DOTTED.findall(listed)]
                for name in (origin, *inner):
                    for path in paths_by_name.get(name, ()):
                        importers[path].add(file.path)
    return importers


def _absolute(origin: str, file: File) -> str:
    name = origin.lstrip(".")
    level = len(origin) - len(name)
    if not level:
        return name
    package = file.module_names[0].split(".")
    kept = len(package) - level + file.path.endswith("__init__.py")
    return ".".join([*package[: max(kept, 0)], name]).strip(".")


def _closure(path: str, edges: Mapping[str, set[str]]) -> set[str]:
    found = {path}
    queue = [path]
    while queue:
        more = edges.get(queue.pop(), set()) - found
        found |= more
        queue += more
    return found


def _mentions(text: str, words: Iterable[str]) -> bool:
    return any(word in text and re.search(rf"{word}\b(?<!\w{word})", text) for word in words)


def import_of(word: str) -> str:
    """What a search of import statements alone records as its word."""
    return f"import {word};"


def _searchers(code: str, searched: Mapping[str, set[str]]) -> set[str]:
    """The files whose search of all the others may have met this code."""
    imported = (word for statement in _imports(code) for word in _WORD.findall(" ".join(statement)))
    code += "".join(map(import_of, imported))
    met = {word for word in set().union(*searched.values()) if word in code}
    return {path for path, words in searched.items() if not met.isdisjoint(words)}


class _Wave(NamedTuple):
    origin: str  # A path.
    names: set[str]
    is_typed: bool  # Else it passes through bindings and subclasses, but through no function.


class _Ripple:
    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = texts
        self._module = functools.cache(lambda path: _module(path, texts[path]))
        self._pieces = functools.cache(lambda path: list(_pieces(self._module(path))))
        self._top_level = functools.cache(lambda path: _top_level(self._module(path)))
        self._seen: dict[tuple[str, bool], set[str]] = defaultdict(set)
        self.waves: list[_Wave] = []
        self.paths: set[str] = set()
        self.reshaped: set[str] = set()  # The paths in which a class has other members.
        self.affected: set[str] = set()  # The code that changed, or that reads something which did.

    def start_at(self, path: str, earlier: str) -> None:
        before = _module(path, earlier)
        olds, news = _changed_pieces(before, self._module(path))
        for own, others in ((olds, news), (news, olds)):
            for piece in own:
                retyped, rewritten = _changes_of(piece, others)
                self.waves += [_Wave(path, retyped, is_typed=True), _Wave(path, rewritten, is_typed=False)]
                self.affected.add(piece.code)
                if piece.owner in retyped | rewritten:
                    self.reshaped.add(path)
        top_levels = {_top_level(before), self._top_level(path)}
        if len(top_levels) > 1:
            self.affected |= top_levels

    def pass_through(self, path: str, wave: _Wave) -> None:
        seen = self._seen[path, wave.is_typed]
        unseen = wave.names - seen
        seen |= unseen
        words = {name for name in unseen if _mentions(self._texts[path], [name])}
        if not words:
            return
        self.paths.add(path)
        using = [piece for piece in self._pieces(path) if piece.is_open and _mentions(piece.code, words)]
        codes = [self._top_level(path), *(piece.code for piece in using)]
        self.affected.update(code for code in codes if _may_branch_on(code, words))
        passing = (piece for piece in using if wave.is_typed or not piece.function)
        if passed_on := {name for piece in passing for name in _results_of(piece, words)}:
            self.waves.append(_Wave(path, passed_on, wave.is_typed))


def _may_branch_on(code: str, words: set[str]) -> bool:
    lines = (line for word in words for line in lines_with(code, word))
    return "if " in code and not all(map(_READS_NOTHING.match, lines))


def reached(
    files: list[File],
    earlier: Mapping[str, str],
    links: Iterable[tuple[str, str]],
    searched: Mapping[str, set[str]],
) -> set[str]:
    """`earlier` has each file's text at the last scan.

    `links` pairs a file with one that it depends on with no import, as a mixin does on its host. `searched`
    has, for each file, the words that judging it looked for in all files.
    """
    ripple = _Ripple({file.path: file.text for file in files})
    for file in files:
        if file.text != earlier[file.path]:
            ripple.paths.add(file.path)
            if file.module_names:
                ripple.start_at(file.path, earlier[file.path])
    users = _importers(files) if ripple.waves else {}
    for user, used in links:
        users.setdefault(used, set()).add(user)
        if used in ripple.reshaped:
            ripple.paths.add(user)  # A subclass may supply what its base lacks.
    while ripple.waves:
        if len(ripple.paths) > _MAX_FOLLOWED:
            return {file.path for file in files}
        wave = ripple.waves.pop()
        for path in _closure(wave.origin, users):
            ripple.pass_through(path, wave)
    return ripple.paths | _searchers("\n".join(ripple.affected), searched)


def _results_of(piece: _Piece, words: set[str]) -> set[str]:
    """The names whose type may come from the words.

    For a function, the attributes that it sets from them, and its own name if it returns them untyped.
    """
    if not piece.function:
        return set(piece.declared)
    names = set()
    tainted = set(words)
    for statement in _STATEMENT.split(piece.code):
        if tainted.isdisjoint(_WORD.findall(statement)):
            continue
        if targets := _TARGETS.match(statement.lstrip()):
            written = targets[1] or targets[2]
            tainted.update(set(_WORD.findall(written)) - {"self"})
            names.update(_ATTRIBUTE.findall(written))
        elif statement.lstrip().startswith(("return", "yield")) and ") -> " not in piece.code:
            names |= piece.declared
    return names
