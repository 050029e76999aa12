"""Topics that revert upstream's later changes, as a stale file does when it is copied over a newer one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from vllm_fork.code.changes import outline_in
from vllm_fork.code.outline import Outline
from vllm_fork.code.staleness import UndoneChange, could_be_stale, distance, undone_changes
from vllm_fork.findings import Finding
from vllm_fork.git.objects import Tree
from vllm_fork.merge.change import Change
from vllm_fork.progress import count
from vllm_fork.series.commits import change_of
from vllm_fork.series.engine import Engine
from vllm_fork.series.neighbours import Neighbour, Neighbours, closer
from vllm_fork.series.topic import Series, Topic
from vllm_fork.upstream.release import Pin

# Each release that is looked at may have to be downloaded.
_RELEASES_WITHOUT_A_CHANGE = 3
_MAX_NAMED = 6
_ON_PURPOSE = re.compile(r"(?i)\brevert")


@dataclass(frozen=True)
class Revert:
    path: str
    old: str
    new: str
    undone: list[UndoneChange]

    def __str__(self) -> str:
        unnamed = len(self.undone) - _MAX_NAMED
        more = f", and {unnamed} more" if unnamed > 0 else ""
        return (
            f"{count(len(self.undone), 'change')} that upstream made to {self.path} between {self.old} "
            f"and {self.new}: {', '.join(map(str, self.undone[:_MAX_NAMED]))}{more}"
        )

    def finding(self, topic: Topic) -> Finding:
        message = f"{topic.name} reverts {self}."
        first = self.undone[0]
        fix = (
            f"If its file is a copy from {self.old}, keep only its own change (`port.py import` does that). "
            'If this is meant, say "Revert" in its subject.'
        )
        symbol = first.symbol or self.path
        return Finding(
            "takes-back-upstream",
            "warning",
            self.path,
            first.line,
            symbol,
            message,
            fix=fix,
            topic=topic.name,
        )


def _edited_texts(change: Change, release: Tree) -> Iterator[tuple[str, Outline, Outline, Outline]]:
    """For each of upstream's text files that it edits: its path, upstream's, before and after."""
    for path, was, now in change.before.changes_to(change.after):
        if was and now and release.get(path):
            theirs, before, after = (
                outline_in(tree, path) for tree in (release, change.before, change.after)
            )
            if theirs and before and after and "\0" not in after.text:
                yield path, theirs, before, after


class RevertFinder:
    def __init__(self, engine: Engine) -> None:
        self._neighbours = Neighbours(engine)
        self.unchecked: list[Finding] = []

    def since(self, old: Neighbour, topic: Topic, change: Change, new: Neighbour) -> Iterator[Revert]:
        """Against a release that is at hand."""
        if _ON_PURPOSE.search(topic.subject):
            return
        for path, *texts in _edited_texts(change, new.tree):
            if (older := outline_in(old.tree, path)) and (undone := undone_changes(older, *texts)):
                yield Revert(path, old.tag, new.tag, undone)

    def before(self, pin: Pin, topic: Topic, change: Change, release: Tree) -> Iterator[Revert]:
        """Against the releases before the pin, which are fetched only if the change looks stale."""
        if _ON_PURPOSE.search(topic.subject):
            return
        for path, *texts in _edited_texts(change, release):
            if not could_be_stale(*texts):
                continue
            old = self._origin(pin, topic, path, texts[0], texts[-1])
            if old and (undone := undone_changes(outline_in(old.tree, path) or Outline(""), *texts)):
                yield Revert(path, old.tag, pin.tag, undone)

    def _origin(self, pin: Pin, topic: Topic, path: str, theirs: Outline, after: Outline) -> Neighbour | None:
        neighbours = self._neighbours
        neighbours.failure = None
        found, _ = closer(
            neighbours.walk(pin),
            lambda tree: distance(outline_in(tree, path), after),
            distance(theirs, after),
            level=_RELEASES_WITHOUT_A_CHANGE,
            worse=1,
        )
        if found is None and (failure := neighbours.failure):
            message = (
                f"It was not checked whether {topic.name} reverts changes from before {pin.tag}. "
                + failure.message
            )
            finding = Finding("take-back-not-checked", "warning", path, 1, path, message, fix=failure.hint)
            self.unchecked.append(replace(finding, topic=topic.name))
        return found


def reverts_in(engine: Engine, series: Series) -> list[Finding]:
    search = RevertFinder(engine)
    release = engine.store.tree_of(series.base)
    findings = [
        each.finding(topic)
        for topic in series.topics
        for each in search.before(series.pin, topic, change_of(engine.store, topic), release)
    ]
    return findings + search.unchecked
