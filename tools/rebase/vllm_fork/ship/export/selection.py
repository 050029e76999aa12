"""The topics that must go with one: those it declares, and those it turns out to rest on."""

import ast
import functools
import posixpath
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from vllm_fork.git.objects import Store, Tree
from vllm_fork.merge.carry import carry
from vllm_fork.series.commits import change_of
from vllm_fork.series.topic import Series, Topic

# A file, and a name that it binds at its top level. With no name, the file itself.
Need = tuple[str, str | None]


@dataclass(frozen=True)
class Selection:
    topics: list[Topic]  # In series order.
    undeclared: dict[str, str]  # By topic, why it came along. Finishes "It is included because".
    absent: list[str]  # Declared, but not in the series: retired, as a rule.


@functools.lru_cache(maxsize=64)
def parsed(source: bytes | None) -> ast.Module:
    """Empty for a file that is missing or is not Python."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source or b"")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.expr) or isinstance(node, ast.Tuple):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def _has(tree: Tree, need: Need) -> bool:
    path, name = need
    return tree.get(path) is not None and (name is None or name in _bound(parsed(tree.read(path))))


def _files_of(module: str) -> list[str]:
    return [f"{module.replace('.', '/')}{end}" for end in (".py", "/__init__.py")]


def _used(path: str, source: bytes | None) -> set[Need]:
    """What a file imports, and the names that it reads."""
    used: set[Need] = set()
    for node in ast.walk(parsed(source)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            used.add((path, node.id))
        elif isinstance(node, ast.Import):
            used.update((file, None) for alias in node.names for file in _files_of(alias.name))
        elif isinstance(node, ast.ImportFrom):
            package = path.split("/")[: -node.level] if node.level else []
            module = ".".join(filter(None, [*package, node.module]))
            for name in (alias.name for alias in node.names):
                used.update((file, each) for file in _files_of(module) for each in (name, None))
                used.update((file, None) for file in _files_of(f"{module}.{name}"))
    return used


def imported_files(path: str, source: bytes | None) -> set[str]:
    """The files that a test's imports may mean. pytest lets it import those beside it by their bare names."""
    files = {file for file, _ in _used(path, source) if file != path}
    return files | {posixpath.join(posixpath.dirname(path), file) for file in files}


class _Selector:
    def __init__(self, store: Store, series: Series) -> None:
        self.store = store
        self.stock = store.tree_of(series.base)
        self.topics = {topic.name: topic for topic in series.topics}
        self.paths = functools.cache(self._paths)
        self.providers = functools.cache(self._providers)

    def _paths(self, name: str) -> set[str]:
        change = change_of(self.store, self.topics[name])
        return {path for path, _, _ in change.before.changes_to(change.after)}

    def _earlier(self, name: str) -> list[str]:
        return list(self.topics)[: list(self.topics).index(name)]

    def _needs(self, name: str) -> set[Need]:
        change = change_of(self.store, self.topics[name])
        needs: set[Need] = {(test.partition("::")[0], None) for test in self.topics[name].tests}
        for path in (path for path in self.paths(name) if path.endswith(".py")):
            old = change.before.read(path) or b""
            new = change.after.read(path) or b""
            known = _used(path, old)
            for file, word in _used(path, new):
                # A name counts if this topic adds a mention of it, whoever else mentions it too.
                is_mentioned_more = word and new.count(word.encode()) > old.count(word.encode())
                if is_mentioned_more or (file, word) not in known:
                    needs.add((file, word))
        return needs

    def _providers(self, name: str) -> dict[str, str]:
        """The earlier topics that add a file or a name which this one uses, and why."""
        needs = sorted(self._needs(name), key=str)
        found: dict[str, str] = {}
        for other in self._earlier(name):
            change = change_of(self.store, self.topics[other])
            for need in (need for need in needs if need[0] in self.paths(other)):
                if _has(change.after, need) and not _has(change.before, need):
                    what = f"{need[1]} from {need[0]}" if need[1] else need[0]
                    found.setdefault(other, f"{name} uses {what}, which it adds")
        return found

    def closure(self, names: Iterable[str]) -> list[str]:
        found = list(names)
        for name in found:
            for needed in [*self.topics[name].depends_on, *self.providers(name)]:
                # An empty topic, as one that held only harness is, brings none of its own needs.
                if needed in self.topics and needed not in found and self.paths(needed):
                    found.append(needed)
        return [name for name in self.topics if name in found]

    def misfit(self, names: list[str]) -> tuple[str, str] | None:
        """The first topic that stock and these topics do not take whole, and the file."""
        tree = self.stock
        for name in names:
            merge = carry(change_of(self.store, self.topics[name]), tree)
            # On its own release, a hunk is already there only if it reverts another topic's lines.
            void = [each.source.path for each in merge.placements if each.how == "absorbed"]
            if paths := [each.source.path for each in merge.conflicts] + void:
                return name, paths[0]
            tree = merge.tree
        return None

    def underneath(self, wanted: str) -> dict[str, str]:
        """The fewest further topics with which everything applies, and why."""
        extra: dict[str, str] = {}
        while misfit := self.misfit(chosen := self.closure([wanted, *extra])):
            name, path = misfit
            left = [each for each in self._earlier(name) if each not in chosen and self.paths(each)]
            assert left  # With all that precedes it, a topic lies on the very tree it was made on.
            nearby = [each for each in left if path in self.paths(each)]
            extra |= dict.fromkeys(nearby or left, f"{name} depends on its lines in {path}")
        for name in list(extra):
            if not self.misfit(self.closure([wanted, *(each for each in extra if each != name)])):
                del extra[name]
        return extra


def select(store: Store, series: Series, wanted: str) -> Selection:
    series.select([wanted])
    selector = _Selector(store, series)
    reasons = selector.underneath(wanted)
    topics = [selector.topics[name] for name in selector.closure([wanted, *reasons])]
    declared = dict.fromkeys(name for topic in topics for name in topic.depends_on)
    for topic in topics:
        reasons = selector.providers(topic.name) | reasons
    return Selection(
        topics,
        {name: why for name, why in reasons.items() if name not in declared and name != wanted},
        [name for name in declared if name not in selector.topics],
    )
