"""Which files an edit can reach, so that the others keep their results from the last scan.

One file learns of another only through names. So an edit reaches the files that import the edited one, at
any remove, and that use a name which the changed code declares. What they make of it spreads in turn.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from vllm_fork.drift.folders import File
from vllm_fork.drift.index.declarations import CALLED_AS_OBJECT
from vllm_fork.drift.model.scopes import Class, CodeScope, Function, ModuleScope
from vllm_fork.drift.syntax.source import SourceFile

_IMPORTED = re.compile(r"import (\([^)]*\)|.*)")
_ORIGIN = re.compile(r" *(?:from ([\w.]+) )?")
_WORD = re.compile(r"\w+")
_DOTTED = re.compile(r"[\w.]+")
_IDLE_LINE = re.compile(r"^\s*(#.*)?\n", re.M)
_STORED = re.compile(r"\.(\w+)(?:: .*)? ?= ")
_FUNCTION = re.compile(r"def (\w+)\(")
_STATEMENT = re.compile(r"\n +(?=return\b|yield\b|for |[\w.]+(?:, [\w.]+)*(?: = |: ))")
_TARGETS = re.compile(r"for ([\w, ()]+) in |([\w.]+(?:, [\w.]+)*)(?: = |: )")
_ATTRIBUTE = re.compile(r"self\.(\w+)")
Piece = tuple[str, frozenset[str]]  # Some code, and the names that it declares.


def _pieces(scope: CodeScope) -> Iterator[tuple[Piece, bool]]:
    """Each piece of a file, and whether a type that it uses can pass through it to its users."""
    source = scope.module.source
    owner = [scope.name] if isinstance(scope, Class) else []
    for child in scope.definitions():
        if isinstance(child, Function):
            stored = _STORED.findall(child.text)
            is_special = child.name.startswith("__") or child.name in CALLED_AS_OBJECT
            declared = frozenset([child.name, *stored, *(owner if is_special else [])])
            yield (f"{scope.qualname}\n{child.text}", declared), True
            continue
        header = source.lines[
            child.first_line - 1 - len(child.node.decorator_list) : child.body[0].lineno - 1
        ]
        yield ("\n".join([*header, source.lines[child.first_line - 1]]), frozenset([child.name])), True
        yield from _pieces(child)
    for name, bindings in scope.bindings.names.items():
        for binding in bindings:
            if binding.kind == "definition":
                continue
            first = getattr(binding.node, "lineno", 1)
            last = getattr(binding.node, "end_lineno", first)
            text = "\n".join([scope.qualname, name, *source.lines[first - 1 : last]])
            is_plain_import = binding.alias is not None and not binding.alias.asname
            yield (text, frozenset([name, *owner])), not is_plain_import


def _module(path: str, text: str) -> ModuleScope:
    return ModuleScope(None, path, path, SourceFile(text), from_upstream=False)  # type: ignore[arg-type]


def _changed_pieces(path: str, before: str, after: str) -> set[Piece]:
    olds, news = (
        {(_IDLE_LINE.sub("", f"{code}\n"), names) for (code, names), _ in _pieces(_module(path, text))}
        for text in (before, after)
    )
    return olds ^ news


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
    texts = {file.path: file.text for file in files}
    edited = [file for file in files if file.text != earlier[file.path]]
    found = {file.path for file in edited}
    queue: list[tuple[str, set[str]]] = []
    for file in edited:
        pieces = _changed_pieces(file.path, earlier[file.path], file.text) if file.module_names else set()
        if pieces:
            queue.append((file.path, {name for _, names in pieces for name in names}))
        changed = "\n".join(code for code, _ in pieces)
        found.update(path for path, words in searched.items() if any(word in changed for word in words))
    if not queue:
        return found

    users = _importers(files)
    for user, used in links:
        users.setdefault(used, set()).add(user)
    spread: dict[str, set[str]] = defaultdict(set)
    pieces_of: dict[str, list[tuple[Piece, bool]]] = {}
    while queue:
        origin, names = queue.pop()
        for path in _closure(origin, users):
            words = {name for name in names - spread[path] if _mentions(texts[path], [name])}
            if not words:
                continue
            spread[path] |= words
            found.add(path)
            if path not in pieces_of:
                pieces_of[path] = list(_pieces(_module(path, texts[path])))
            passed_on = _passed_on(pieces_of[path], words) - spread[path]
            if passed_on:
                queue.append((path, passed_on))
    return found


def _passed_on(pieces: list[tuple[Piece, bool]], words: set[str]) -> set[str]:
    """The names whose type may come from these words."""
    names: set[str] = set()
    for (code, declared), is_open in pieces:
        if is_open and _mentions(code, words):
            function = _FUNCTION.search(code)
            names |= _results_of(function[1], code, words) if function else declared
    return names


def _results_of(name: str, code: str, words: set[str]) -> set[str]:
    """The attributes that a function sets from the words, and its own name if it returns them untyped."""
    names = set()
    tainted = set(words)
    for statement in _STATEMENT.split(code):
        if tainted.isdisjoint(_WORD.findall(statement)):
            continue
        if targets := _TARGETS.match(statement.lstrip()):
            written = targets[1] or targets[2]
            tainted.update(set(_WORD.findall(written)) - {"self"})
            names.update(_ATTRIBUTE.findall(written))
        elif statement.lstrip().startswith(("return", "yield")) and ") -> " not in code:
            names.add(name)
    return names
