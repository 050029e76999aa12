"""All of a release's Python as one text, so that searching it for a word takes milliseconds."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from vllm_fork.drift.index import storage
from vllm_fork.drift.model.world import PACKAGE
from vllm_fork.drift.syntax.lazy import lazy
from vllm_fork.git.objects import Tree

_CLASS = re.compile(rb"\nclass (\w+)(?:\[[^\]]*\])?(?:\(([^:]*)\))?")
_WORD = re.compile(r"\w+")


class ClassHeader(msgspec.Struct, array_like=True):
    name: str
    bases: list[str]  # Every word between the brackets.
    path: str
    offset: int


class _Stored(msgspec.Struct):
    paths: list[str]
    starts: list[int]  # Of each file, and then the end of the last.
    classes: list[ClassHeader]
    text: memoryview


class Hierarchy:
    """By name alone, from each class's name and the words between its brackets."""

    def __init__(self, headers: Iterable[tuple[str, list[str]]]) -> None:
        self._children = defaultdict(list)
        for name, bases in headers:
            for base in bases:
                self._children[base].append(name)

    def with_subclasses(self, names: set[str]) -> set[str]:
        found = set(names)
        queue = list(names)
        while queue:
            for child in self._children.get(queue.pop(), ()):
                if child not in found:
                    found.add(child)
                    queue.append(child)
        return found


class Corpus:
    def __init__(self, tree: Tree) -> None:
        file = storage.index_file(tree.oid)
        stored = storage.load(file, _Stored)
        if stored is None:
            stored = _read(tree)
            storage.save(file, stored)
            stored = storage.load(file, _Stored) or stored
        self.paths = stored.paths
        self.classes = stored.classes
        self._starts = stored.starts
        self.text = stored.text
        self._numbers = {path: number for number, path in enumerate(stored.paths)}

    def view(self, path: str) -> memoryview:
        """Empty for a file that the release lacks."""
        number = self._numbers.get(path)
        if number is None:
            return memoryview(b"")
        return self.text[self._starts[number] + 1 : self._starts[number + 1]]

    def search(self, pattern: str) -> Iterator[tuple[str, re.Match[bytes]]]:
        """Each match and its file. Start the pattern with a literal, or this is a hundred times slower."""
        for match in re.finditer(pattern.encode(), self.text):
            yield self._path_at(match.start()), match

    def paths_with(self, pattern: str) -> list[str]:
        return list(dict.fromkeys(path for path, _ in self.search(pattern)))

    def line_around(self, match: re.Match[bytes]) -> bytes:
        before = bytes(self.text[max(match.start() - 200, 0) : match.start()])
        after = bytes(self.text[match.start() : match.end() + 200])
        return before.rpartition(b"\n")[2] + after.partition(b"\n")[0]

    @lazy
    def hierarchy(self) -> Hierarchy:
        return Hierarchy((header.name, header.bases) for header in self.classes)

    def class_above(self, match: re.Match[bytes]) -> str:
        at = bisect.bisect(self.classes, match.start(), key=lambda header: header.offset)
        return self.classes[at - 1].name if at else ""

    def _path_at(self, offset: int) -> str:
        return self.paths[bisect.bisect_right(self._starts, offset) - 1]


def _read(tree: Tree) -> _Stored:
    paths = []
    starts = [0]
    classes = []
    text = bytearray()
    for path, entry in tree.files(PACKAGE).items():
        if path.endswith(".py"):
            # Every file starts with a line break, so that a pattern can anchor on one.
            text += b"\n" + tree.store.read(entry.oid)
            for match in _CLASS.finditer(text, starts[-1]):
                bases = _WORD.findall((match[2] or b"").decode(errors="replace"))
                classes.append(ClassHeader(match[1].decode(), bases, path, match.start()))
            paths.append(path)
            starts.append(len(text))
    return _Stored(paths, starts, classes, memoryview(text))
