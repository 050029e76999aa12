"""The stretches of upstream's text that differ between two releases: where new callers can be."""

import re
import string
from collections import defaultdict
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from vllm_fork.code.census import Census
from vllm_fork.code.changes import ChangeMap
from vllm_fork.drift.model.world import PACKAGE
from vllm_fork.git.objects import Tree

_WORD_BYTES = (string.ascii_letters + string.digits + "_").encode()
_WORDS_ONLY = bytes(byte if byte in _WORD_BYTES else 32 for byte in range(256))
_FUNCTION, _CLASS = re.compile(rb"def (\w+)"), re.compile(rb"class (\w+)")


class FileDelta(NamedTuple):
    whole: bytes
    changed: bytes  # The stretches from one `def` to the next that the other release lacks.

    def has(self, function: str) -> bool:
        """Whether the file holds this function, and not a longer one that starts like it."""
        text = function.encode()
        at = self.whole.find(text)
        following = self.whole[at + len(text) : at + len(text) + 200].lstrip(b"\n")
        return at >= 0 and len(following) - len(following.lstrip()) <= len(text) - len(text.lstrip())


class Side(dict[str, FileDelta]):
    """The files that differ, as one release has them, by path."""

    @cached_property
    def _paths_by_word(self) -> dict[bytes, list[str]]:
        index: dict[bytes, list[str]] = defaultdict(list)
        for path, file in self.items():
            for word in set(file.changed.translate(_WORDS_ONLY).split()):
                index[word].append(path)
        return index

    @cached_property
    def census(self) -> Census:
        definers: dict[str, list[str]] = {}
        for path, file in self.items():
            for name in _FUNCTION.findall(file.changed) + _CLASS.findall(file.changed):
                definers.setdefault(name.decode(), []).append(path)
        return Census(definers, frozenset())

    def indexed(self) -> "Side":
        _ = self._paths_by_word, self.census
        return self

    def paths_with(self, word: str, pattern: str | None = None) -> list[str]:
        """The files whose changed text has the word, and matches the pattern."""
        paths = self._paths_by_word.get(word.encode(), [])
        return (
            [path for path in paths if re.search(pattern.encode(), self[path].changed)] if pattern else paths
        )


class Delta(ChangeMap):
    @cached_property
    def sides(self) -> tuple[Side, Side]:
        removed, added = Side(), Side()
        for path, _, _ in self.old.changes_to(self.new):
            if path.startswith(f"{PACKAGE}/") and path.endswith(".py"):
                before, after = self.old.read(path) or b"", self.new.read(path) or b""
                olds, news = before.split(b"def "), after.split(b"def ")
                shared = set(olds).intersection(news)
                for side, whole, pieces in ((removed, before, olds), (added, after, news)):
                    side[path] = FileDelta(
                        whole, b"def ".join([b"", *(p for p in pieces if p not in shared)])
                    )
        return removed, added

    @property
    def removed(self) -> Side:
        return self.sides[0]

    @property
    def added(self) -> Side:
        return self.sides[1]

    def census(self, tree: Tree, path: str) -> Census:
        """Code can only move out of and into changed text, so `locate` needs no census of the rest."""
        return (self.added if tree is self.new else self.removed).census

    @cached_property
    def _unchanged(self) -> list[bytes]:
        paths = (path for path in self.new.files(PACKAGE) if path.endswith(".py") and path not in self.added)
        return [self.new.read(path) or b"" for path in paths]

    def appears_in_unchanged(self, word: str, pattern: str) -> bool:
        """In the files that both releases share, all of which this reads."""
        wanted, search = word.encode(), re.compile(pattern.encode()).search
        return any(wanted in text and search(text) for text in self._unchanged)

    def appears_in_new(self, word: str, pattern: str) -> bool:
        if self.added.paths_with(word, pattern):
            return True
        near = (self.added[path].whole for path in self.removed.paths_with(word))
        everywhere = chain(near, (file.whole for file in self.added.values()))
        wanted, search = word.encode(), re.compile(pattern.encode()).search
        return any(wanted in text and search(text) for text in everywhere) or self.appears_in_unchanged(
            word, pattern
        )


def use_of(name: str) -> str:
    """A pattern for the word anywhere but in its own definition. It starts with a literal, to be quick."""
    return rf"{name}\b(?<!\w{name})(?<!def {name})"
