"""All of a release's Python in one file, so that reading or searching it needs no git."""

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
        stored, self._text = storage.kept_with_text(
            storage.index_file(tree.oid), _Stored, lambda: _read(tree)
        )
        self.paths = stored.paths
        self.classes = stored.classes
        self._starts = stored.starts
        self._numbers = {path: number for number, path in enumerate(stored.paths)}

    @property
    def text(self) -> bytes:
        """Tens of megabytes. Each file follows a line break."""
        return bytes(self._text[0 : self._starts[-1]])

    def excerpt(self, path: str) -> storage.Text:
        """Empty for a file that the release lacks."""
        number = self._numbers.get(path)
        if number is None:
            return memoryview(b"")
        return self._text[self._starts[number] + 1 : self._starts[number + 1]]

    def view(self, path: str) -> bytes:
        return bytes(self.excerpt(path))

    def paths_with(self, text: str) -> Iterator[str]:
        wanted = text.encode(errors="replace")
        return (path for path in self.paths if wanted in self.view(path))

    @lazy
    def hierarchy(self) -> Hierarchy:
        return Hierarchy((header.name, header.bases) for header in self.classes)

    def class_above(self, offset: int) -> str:
        """`offset` is one in `text`."""
        at = bisect.bisect(self.classes, offset, key=lambda header: header.offset)
        return self.classes[at - 1].name if at else ""


def _read(tree: Tree) -> tuple[_Stored, bytearray]:
    paths = []
    starts = [0]
    classes = []
    text = bytearray()
    for path, entry in tree.files(PACKAGE).items():
        if path.endswith(".py"):
            # Every file starts with a line break, so that a pattern can anchor on one.
            text += b"\n"
            text += tree.store.read(entry.oid)
            for match in _CLASS.finditer(text, starts[-1]):
                bases = _WORD.findall((match[2] or b"").decode(errors="replace"))
                classes.append(ClassHeader(match[1].decode(), bases, path, match.start()))
            paths.append(path)
            starts.append(len(text))
    return _Stored(paths, starts, classes), text
