"""The stretches of upstream's text that differ between two releases: where new callers can be."""

import re
import string
from functools import cached_property
from typing import NamedTuple

from vllm_fork.code.census import Census
from vllm_fork.code.changes import ChangeMap
from vllm_fork.drift.model.world import PACKAGE
from vllm_fork.objects import Tree

_WORD_BYTES = (string.ascii_letters + string.digits + "_").encode()
_WORDS_ONLY = bytes(byte if byte in _WORD_BYTES else 32 for byte in range(256))
_DEFINITION = re.compile(rb"(?:def|class) (\w+)")


class FileDelta(NamedTuple):
    whole: bytes
    changed: bytes  # The stretches from one `def` to the next that the other release lacks.
    words: bytes  # Each word of those once, between spaces. Far quicker to search.

    def has(self, function: str) -> bool:
        """Whether the file holds this function, and not a longer one that starts like it."""
        text = function.encode()
        at = self.whole.find(text)
        following = self.whole[at + len(text) : at + len(text) + 200].lstrip(b"\n")
        return at >= 0 and len(following) - len(following.lstrip()) <= len(text) - len(text.lstrip())


class Delta(ChangeMap):
    @cached_property
    def _sides(self) -> tuple[dict[str, FileDelta], dict[str, FileDelta]]:
        removed: dict[str, FileDelta] = {}
        added: dict[str, FileDelta] = {}
        for path, _, _ in self.old.changes_to(self.new):
            if path.startswith(f"{PACKAGE}/") and path.endswith(".py"):
                before, after = self.old.read(path) or b"", self.new.read(path) or b""
                olds, news = before.split(b"def "), after.split(b"def ")
                shared = set(olds).intersection(news)
                for side, whole, pieces in ((removed, before, olds), (added, after, news)):
                    changed = b"def ".join([b"", *(piece for piece in pieces if piece not in shared)])
                    words = b" ".join([b"", *set(changed.translate(_WORDS_ONLY).split()), b""])
                    side[path] = FileDelta(whole, changed, words)
        return removed, added

    @property
    def removed(self) -> dict[str, FileDelta]:
        return self._sides[0]

    @property
    def added(self) -> dict[str, FileDelta]:
        return self._sides[1]

    @cached_property
    def _new_definitions(self) -> Census:
        definers: dict[str, list[str]] = {}
        for path, file in self.added.items():
            for name in set(_DEFINITION.findall(file.changed)):
                definers.setdefault(name.decode(), []).append(path)
        return Census(definers, frozenset())

    def census(self, tree: Tree, path: str) -> Census:
        """Code can only have moved into changed text, so `locate` needs no census of the rest."""
        return self._new_definitions if tree is self.new else super().census(tree, path)

    @cached_property
    def _unchanged(self) -> list[bytes]:
        paths = (path for path in self.new.files(PACKAGE) if path.endswith(".py") and path not in self.added)
        return [self.new.read(path) or b"" for path in paths]

    def appears_in_unchanged(self, word: str, pattern: str) -> bool:
        """In the files that both releases share, all of which this reads."""
        wanted, search = word.encode(), re.compile(pattern.encode()).search
        return any(wanted in text and search(text) for text in self._unchanged)

    def appears_in_new(self, word: str, pattern: str) -> bool:
        search = re.compile(pattern.encode()).search
        return any(search(file.whole) for file in self.added.values()) or self.appears_in_unchanged(
            word, pattern
        )


def use_of(name: str) -> str:
    """A pattern for the word anywhere but in its own definition. It starts with a literal, to be quick."""
    return rf"{name}\b(?<!\w{name})(?<!def {name})"


def paths_with(side: dict[str, FileDelta], word: str, pattern: str | None = None) -> list[str]:
    """The files whose changed text has the word, and matches the pattern."""
    wanted, search = f" {word} ".encode(), re.compile((pattern or "").encode()).search
    return [path for path, file in side.items() if wanted in file.words and search(file.changed)]
