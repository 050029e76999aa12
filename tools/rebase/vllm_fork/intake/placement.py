"""One patch or overlay on a tree of the fork, and the topic that holds it already, if one does."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.git.diff import BadPatch
from vllm_fork.git.objects import PathClash, Tree
from vllm_fork.intake.bases import NOTHING_DONE, ImportContext, Placer
from vllm_fork.intake.items import ImportItem
from vllm_fork.intake.messages import parse_trailers, with_default_trailers
from vllm_fork.intake.options import ImportOptions
from vllm_fork.intake.overlays import OverlayReading
from vllm_fork.intake.pending import PendingTopic
from vllm_fork.series.commits import change_of
from vllm_fork.series.engine import Engine
from vllm_fork.series.neighbours import Neighbour, Neighbours
from vllm_fork.series.topic import Series, Topic


class ItemPlacer:
    """Puts items on trees of the fork. It changes nothing on disk."""

    def __init__(self, engine: Engine, series: Series, options: ImportOptions) -> None:
        neighbours = Neighbours(engine)
        release = Neighbour(series.pin.tag, neighbours.store.tree_of(series.base))
        self.store = neighbours.store
        self.options = options
        self.ground = ImportContext(
            neighbours, series.pin, release, engine.fork.config.upstream.package, None
        )
        self.trailers = parse_trailers(options.trailers)
        self._placer = Placer(self.ground, options.ignore_whitespace)
        self._readings: dict[str, OverlayReading] = {}
        self._unclaimed = list(series.topics)
        for base in options.bases:  # A wrong tag is the command's fault, and not one patch's.
            self.ground.with_base(base.rpartition("=")[2])

    def _ground_for(self, file: Path) -> ImportContext:
        return self.ground.with_base(self.options.base_for(file))

    def remember(self, item: ImportItem) -> None:
        if item.patch:
            self._placer.remember(self._ground_for(item.path), item.patch)

    def message_for(self, message: str, before: Tree, after: Tree) -> str:
        return with_default_trailers(message, self.trailers, before, after)

    def arrivals(self, item: ImportItem, onto: Tree) -> list[PendingTopic]:
        """One, or two for an overlay from a nightly."""
        try:
            if item.overlay:
                return self._of_overlay(item, onto)
            tree, how = self._placer.try_on(self._ground_for(item.path), item.label, item.patch, onto)
        except BadPatch as fault:
            raise BadInput(f"{item.label} {fault}.", f"{NOTHING_DONE} Fix it, or pass --skip-bad.") from None
        except PathClash as clash:
            message = f"{item.label} needs {clash} as a file and as a folder."
            raise BadInput(message, f"{NOTHING_DONE} Rename one of them.") from None
        return [PendingTopic(item.label, item.author, self.message_for(item.message, onto, tree), tree, how)]

    def _of_overlay(self, item: ImportItem, onto: Tree) -> list[PendingTopic]:
        if item.key not in self._readings:
            self._readings[item.key] = OverlayReading(self.ground, item.overlay, self._ground_for)
        reading = self._readings[item.key]
        arrivals = []
        if later := reading.later_release():
            onto = reading.with_upstreams_changes(onto)
            message = (
                f"Take in upstream's changes that the overlay {item.name} has\n\n"
                f"Topic: {item.name}-upstream\nUpstream-Status: Backport [{later}]\n"
            )
            message = self.message_for(message, onto, onto)
            arrivals.append(
                PendingTopic(item.label, item.author, message, onto, f"upstream's, from before {later}")
            )
        tree, files = reading.with_own_changes(onto)
        message = self.message_for(item.message, onto, tree)
        return [*arrivals, PendingTopic(item.label, item.author, message, tree, files=files)]

    def namesakes(self, item: ImportItem) -> list[Topic]:
        """The topics that an earlier import of this item may have made."""
        return [topic for topic in self._unclaimed if re.fullmatch(rf"{item.name}(-\d+)?", topic.name)]

    def claim(self, topic: Topic) -> None:
        self._unclaimed.remove(topic)

    def holder(self, item: ImportItem, topics: Iterable[Topic] | None = None) -> Topic | None:
        """The topic that makes just this item's change, whatever later topics have done to those lines."""
        if topics is None:
            topics = self._unclaimed
        for topic in topics:
            held = change_of(self.store, topic)
            touched = {path.rpartition("/")[2] for path, _, _ in held.before.changes_to(held.after)}
            if touched.isdisjoint(item.file_names):
                continue
            with suppress(BadInput):
                changes = held.before.changes_to(self.arrivals(item, held.before)[-1].tree)
                if changes and all(held.after.get(path) == entry for path, _, entry in changes):
                    return topic
        return None
