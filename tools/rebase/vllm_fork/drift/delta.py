"""The stretches of upstream's text that differ between two releases: where new callers can be."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import msgspec

from vllm_fork.code import lexer
from vllm_fork.code.census import Census
from vllm_fork.code.changes import ChangeMap
from vllm_fork.drift.index import declarations, storage
from vllm_fork.drift.index.corpus import Corpus
from vllm_fork.drift.index.declarations import ChangedNames
from vllm_fork.drift.model.world import PACKAGE
from vllm_fork.git.objects import Tree

_FUNCTION = re.compile(rb"def (\w+)")
_CLASS = re.compile(rb"class (\w+)")
_TELLING_LINE_LENGTH = 30
_FunctionLines = tuple[str, str, bytes]  # A path, a function's name, and its telling lines.


def telling_lines(text: bytes) -> list[bytes]:
    """Those that are long enough to show that code was copied."""
    return [line for line in map(bytes.strip, text.split(b"\n")) if len(line) >= _TELLING_LINE_LENGTH]


def words_of(text: bytes) -> set[bytes]:
    return set(lexer.words(text))


class FileDelta:
    """A file as one release has it. Both texts stay in the index until they are asked for."""

    def __init__(self, whole: bytes | storage.Text, changed: bytes | storage.Text) -> None:
        self._whole = whole
        self._changed = changed

    @property
    def whole(self) -> bytes:
        return bytes(self._whole)

    @property
    def changed(self) -> bytes:
        """The stretches from one `def` to the next that the other release lacks."""
        return bytes(self._changed)

    def matches(self, pattern: str) -> bool:
        """In its changed text."""
        return bool(re.search(pattern.encode(), self.changed))

    def has(self, function: str) -> bool:
        """Whether the file holds this function, and not a longer one that starts like it."""
        whole = self.whole
        text = function.encode()
        at = whole.find(text)
        if at < 0:
            return False
        following = whole[at + len(text) : at + len(text) + 200].lstrip(b"\n")
        return _indent(following) <= _indent(text)


def _indent(text: bytes) -> int:
    return len(text) - len(text.lstrip())


class DeltaSide(dict[str, FileDelta]):
    """The files that differ, as one release has them, by path."""

    @cached_property
    def files_by_word(self) -> dict[bytes, str]:
        """Each file's number is one character, which makes the table small and quick to load."""
        numbers: dict[bytes, list[str]] = defaultdict(list)
        for number, file in enumerate(self.values()):
            mark = chr(number)
            for word in words_of(file.changed):
                numbers[word].append(mark)
        return {word: "".join(marks) for word, marks in numbers.items()}

    @cached_property
    def _paths(self) -> list[str]:
        return list(self)

    @cached_property
    def census(self) -> Census:
        definers: dict[str, list[str]] = {}
        for path, file in self.items():
            changed = file.changed
            for name in _FUNCTION.findall(changed) + _CLASS.findall(changed):
                definers.setdefault(name.decode(), []).append(path)
        return Census(definers, frozenset())

    def indexed(self) -> "DeltaSide":
        _ = self.files_by_word, self.census
        return self

    def paths_with(self, word: str, pattern: str | None = None) -> list[str]:
        """The files whose changed text has the word, and matches the pattern."""
        return list(self._paths_with(word, pattern))

    def has(self, word: str, pattern: str) -> bool:
        return any(self._paths_with(word, pattern))

    def _paths_with(self, word: str, pattern: str | None) -> Iterator[str]:
        for mark in self.files_by_word.get(word.encode(errors="replace"), ""):
            path = self._paths[ord(mark)]
            if pattern is None or self[path].matches(pattern):
                yield path


class _StoredSide(msgspec.Struct):
    changed: dict[str, tuple[int, int]]  # By path, its start and end in the text.
    files_by_word: dict[bytes, str]


class Delta(ChangeMap):
    @cached_property
    def corpora(self) -> tuple[Corpus, Corpus]:
        return Corpus(self.old), Corpus(self.new)

    @cached_property
    def _paths(self) -> list[str]:
        paths = (path for path, _, _ in self.old.changes_to(self.new))
        return [path for path in paths if path.startswith(f"{PACKAGE}/") and path.endswith(".py")]

    @cached_property
    def sides(self) -> tuple[DeltaSide, DeltaSide]:
        (removed, added), text = storage.kept_with_text(self._file("sides"), list[_StoredSide], self._compare)
        old, new = self.corpora
        return _side(removed, text, old), _side(added, text, new)

    def _compare(self) -> tuple[list[_StoredSide], bytearray]:
        old, new = self.corpora
        removed = DeltaSide()
        added = DeltaSide()
        for path in self._paths:
            olds = old.view(path).split(b"def ")
            news = new.view(path).split(b"def ")
            shared = set(olds).intersection(news)
            for side, pieces in ((removed, olds), (added, news)):
                own = [piece for piece in pieces if piece not in shared]
                side[path] = FileDelta(b"", b"def ".join([b"", *own]))
        text = bytearray()
        return [_stored(removed, text), _stored(added, text)], text

    @cached_property
    def names(self) -> ChangedNames:
        return storage.kept(
            self._file("names"), ChangedNames, lambda: declarations.compare(*self.corpora, self._paths)
        )

    @cached_property
    def line_homes(self) -> dict[bytes, tuple[str, str]]:
        """For each telling line of an old function that changed: that function's path and name."""
        homes: dict[bytes, tuple[str, str]] = {}
        for path, name, lines in self._changed_functions():
            homes.update(dict.fromkeys(lines.split(b"\n"), (path, name)))
        return homes

    def _changed_functions(self) -> list[_FunctionLines]:
        def make() -> list[_FunctionLines]:
            functions = []
            for path, delta in self.removed.items():
                for piece in delta.changed.split(b"def "):
                    name = piece[: piece.find(b"(")][:100].decode(errors="replace")
                    functions.append((path, name, b"\n".join(telling_lines(piece))))
            return functions

        return storage.kept(self._file("lines"), list[_FunctionLines], make)

    def index_changed_text(self) -> None:
        """Leaves `sides` and `line_homes` in the cache, for other processes."""
        _ = self.sides, self._changed_functions()

    @property
    def is_indexed(self) -> bool:
        return all(self._file(part).exists() for part in ("sides", "lines", "names"))

    def _file(self, part: str) -> Path:
        return storage.index_file(part, self.old.oid, self.new.oid)

    @property
    def removed(self) -> DeltaSide:
        return self.sides[0]

    @property
    def added(self) -> DeltaSide:
        return self.sides[1]

    def census(self, tree: Tree, path: str) -> Census:
        """Code can only move out of and into changed text, so `locate` needs no census of the rest."""
        return (self.added if tree is self.new else self.removed).census

    def _new_paths_with(self, word: str, pattern: str) -> Iterator[str]:
        corpus = self.corpora[1]
        search = re.compile(pattern.encode()).search
        return (path for path in corpus.paths_with(word) if search(corpus.view(path)))

    def appears_in_unchanged(self, word: str, pattern: str) -> bool:
        """In the files that both releases share."""
        return any(path not in self.added for path in self._new_paths_with(word, pattern))

    def appears_in_new(self, word: str, pattern: str) -> bool:
        return self.added.has(word, pattern) or any(self._new_paths_with(word, pattern))


def _stored(side: DeltaSide, text: bytearray) -> _StoredSide:
    """Appends to `text`."""
    changed = {}
    for path, file in side.items():
        start = len(text)
        text += file.changed
        changed[path] = start, len(text)
    return _StoredSide(changed, side.files_by_word)


def _side(stored: _StoredSide, text: storage.Text, corpus: Corpus) -> DeltaSide:
    side = DeltaSide()
    for path, (start, end) in stored.changed.items():
        side[path] = FileDelta(corpus.excerpt(path), text[start:end])
    side.files_by_word = stored.files_by_word
    return side


def use_of(name: str) -> str:
    """A pattern for the word anywhere but in its own definition. It starts with a literal, to be quick."""
    return rf"{name}\b(?<!\w{name})(?<!def {name})"
