"""The stretches of upstream's text that differ between two releases: where new callers can be."""

from functools import cached_property
from typing import NamedTuple

from vllm_fork.drift.model.world import PACKAGE
from vllm_fork.objects import Tree


class FileDelta(NamedTuple):
    whole: bytes
    pieces: list[bytes]  # Each runs from one `def` to the next, and the other release lacks it.
    joined: bytes

    def has(self, function: str) -> bool:
        """Whether the file holds this function, and not a longer one that starts like it."""
        text = function.encode()
        at = self.whole.find(text)
        following = self.whole[at + len(text) : at + len(text) + 200].lstrip(b"\n")
        return at >= 0 and len(following) - len(following.lstrip()) <= len(text) - len(text.lstrip())


class Delta:
    def __init__(self, old: Tree, new: Tree) -> None:
        self._old, self._new = old, new

    @cached_property
    def _sides(self) -> tuple[dict[str, FileDelta], dict[str, FileDelta]]:
        removed: dict[str, FileDelta] = {}
        added: dict[str, FileDelta] = {}
        for path, _, _ in self._old.changes_to(self._new):
            if path.startswith(f"{PACKAGE}/") and path.endswith(".py"):
                before, after = self._old.read(path) or b"", self._new.read(path) or b""
                olds, news = before.split(b"def "), after.split(b"def ")
                shared = set(olds).intersection(news)
                for side, whole, pieces in ((removed, before, olds), (added, after, news)):
                    pieces = [piece for piece in pieces if piece not in shared]
                    side[path] = FileDelta(whole, pieces, b"def ".join(pieces))
        return removed, added

    @property
    def removed(self) -> dict[str, FileDelta]:
        return self._sides[0]

    @property
    def added(self) -> dict[str, FileDelta]:
        return self._sides[1]


def paths_with(side: dict[str, FileDelta], needle: str) -> list[str]:
    wanted = needle.encode()
    return [path for path, file in side.items() if wanted in file.joined]
