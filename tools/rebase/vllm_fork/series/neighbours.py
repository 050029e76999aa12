"""The releases around a pin, fetched one at a time and only when they are asked for."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from vllm_fork.errors import ForkError
from vllm_fork.git.alternates import UnionStore
from vllm_fork.git.objects import Tree
from vllm_fork.series.engine import Engine
from vllm_fork.upstream.release import Pin
from vllm_fork.upstream.versions import in_order, order_of


@dataclass(frozen=True)
class Neighbour:
    tag: str
    tree: Tree


class Neighbours:
    """Their trees, and the engine's, are in `store`. Nothing is copied into engine/."""

    def __init__(self, engine: Engine) -> None:
        self.store = UnionStore(engine.store)
        self.failure: ForkError | None = None  # Why a walk ended early.
        self._source = engine.fork.source
        self.named = functools.cache(self._named)
        self._sides = functools.cache(self._read_sides)

    def _named(self, tag: str) -> Neighbour:
        release = self._source.fetch(self._source.resolve(tag))
        return Neighbour(release.tag, self.store.borrow(release.tree))

    def _read_sides(self, pin: Pin) -> tuple[list[str], list[str]] | ForkError:
        from vllm_fork.upstream.clones import CloneSource

        try:
            tags = in_order(self._source.releases())
        except ForkError as failure:
            return failure
        if order := order_of(pin.tag):
            tags = [tag for tag in tags if order_of(tag) != order]
            older = {tag for tag in tags if (order_of(tag) or order) < order}
        elif pin.commit and isinstance(self._source, CloneSource):
            older = self._source.tags_before(pin.commit)
        else:
            older = set()
        return [tag for tag in reversed(tags) if tag in older], [tag for tag in tags if tag not in older]

    def walk(self, pin: Pin, newer: bool = False) -> Iterator[Neighbour]:
        """Nearest first. It ends at a release that cannot be fetched, and `failure` says why."""
        sides = self._sides(pin)
        if isinstance(sides, ForkError):
            self.failure = sides
            return
        older_tags, newer_tags = sides
        tags = newer_tags if newer else older_tags
        for tag in tags:
            try:
                yield self.named(tag)
            except ForkError as failure:
                self.failure = failure
                return


def closer(
    releases: Iterator[Neighbour], distance: Callable[[Tree], float], to_beat: float, level: int, worse: int
) -> tuple[Neighbour | None, float]:
    """The first of the closest releases, if it beats `to_beat`, and its distance.

    The search gives up after `level` releases in a row that are no closer, or `worse` that are farther.
    """
    best = None
    no_closer = farther = 0
    while to_beat > 0 and no_closer < level and farther < worse:
        release = next(releases, None)
        if release is None:
            break
        found = distance(release.tree)
        if found < to_beat:
            best = release
            to_beat = found
            no_closer = farther = 0
        else:
            no_closer += 1
            if found > to_beat:
                farther += 1
    return best, to_beat
