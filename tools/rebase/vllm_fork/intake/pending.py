"""Changes on their way to being topics, and the series with them on top."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from vllm_fork.errors import BadInput
from vllm_fork.git.alternates import copied
from vllm_fork.git.objects import Tree
from vllm_fork.intake.overlays import OverlayReport
from vllm_fork.series.commits import restacked
from vllm_fork.series.engine import Engine
from vllm_fork.series.topic import Series, Topic, unique_names, with_trailer
from vllm_fork.series.topics_folder import MAX_TOPICS


@dataclass
class PendingTopic:
    """A change on its way to being a topic."""

    origin: str
    author: str
    message: str
    tree: Tree  # The fork with it.
    how: str = ""
    files: list[OverlayReport] = field(default_factory=list)
    name: str | None = None  # None if it changes nothing.
    why_skipped: str = "the fork has all of it"


def stacked(engine: Engine, series: Series, arrivals: Sequence[PendingTopic]) -> Series:
    """The series with the arrivals that change something on top, each of which gets its name."""
    trees = [engine.store.tree_of(topic.commit) for topic in series.topics]
    tree = engine.store.tree_of(series.head)
    fresh = []
    for arrival in arrivals:
        if arrival.tree.oid != tree.oid:
            tree = copied(arrival.tree, tree)
            trees.append(tree)
            fresh.append(arrival)
    if len(trees) > MAX_TOPICS:
        raise BadInput(f"That would make more than {MAX_TOPICS:,} topics.", "Squash some first.")
    held = [with_trailer(topic.message, "Topic", topic.name) for topic in series.topics]
    names = unique_names(held + [arrival.message for arrival in fresh])[len(held) :]
    topics = list(series.topics)
    for arrival, name in zip(fresh, names, strict=True):
        arrival.name = name
        topics.append(Topic(name, arrival.author, arrival.message))
    return restacked(engine.store, series.pin, series.base, zip(topics, trees, strict=True))
