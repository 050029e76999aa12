"""The upstream commit behind each stop: the topic merges on one side of it, and not on the other."""

import functools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

from vllm_fork.code.changes import ChangeMap, outline_in
from vllm_fork.errors import ForkError
from vllm_fork.git.alternates import UnionStore
from vllm_fork.git.objects import Tree
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.merge.result import Conflict
from vllm_fork.port.causes import Cause, cause_of
from vllm_fork.port.history import History
from vllm_fork.port.replay import Plan
from vllm_fork.port.routes import PinnedChange
from vllm_fork.port.steps import Step
from vllm_fork.progress import note
from vllm_fork.upstream.clones import CloneSource
from vllm_fork.upstream.lineage import first_parents, pull_request_of, way_back
from vllm_fork.upstream.mirror import Mirror
from vllm_fork.upstream.release import Pin


@dataclass(frozen=True)
class _BadCommit:
    commit: str
    pr: int | None
    lacking: bool  # The topic needs this commit, and the target does not have it.


def _paths(change: Change) -> set[str]:
    return {path for path, _, _ in change.before.changes_to(change.after)}


def _within(change: Change, paths: set[str]) -> Change:
    edits = {path: new for path, _, new in change.before.changes_to(change.after) if path in paths}
    return Change(change.before, change.before.edited(edits))


class _TopicReplay:
    """One topic, replayed on any commit as a port would do it: on the topics below that merge there."""

    def __init__(self, store: UnionStore, release: Tree, below: list[Change], topic: Change) -> None:
        self.store = store
        self.release = release
        self.below = below
        self.topic = topic
        self.conflicts_on = functools.cache(self._conflicts_on)

    def _conflicts_on(self, commit: str) -> list[Conflict]:
        tree = self.store.tree_of(commit)
        changes = ChangeMap(self.release, tree)
        for change in self.below:
            merge = carry(change, tree, changes)
            if not merge.conflicts:
                tree = merge.tree
        return carry(self.topic, tree, changes).conflicts

    def on_top_of(self, commit: str) -> "_TopicReplay":
        parent = self.store.commit(commit).parents[0]
        change = _within(Change(self.store.tree_of(parent), self.store.tree_of(commit)), _paths(self.topic))
        return _TopicReplay(self.store, self.release, [change, *self.below], self.topic)


class _CommitSearch:
    """For one conflict. It goes back from the target, since a conflict that went away again is not it."""

    def __init__(self, mirror: Mirror, trial: _TopicReplay, conflict: Conflict) -> None:
        self.mirror = mirror
        self.trial = trial
        self.conflict = conflict
        self.paths = sorted({conflict.source.path, conflict.marked_path})
        self._code_at = functools.cache(self._read_code)

    def conflicts(self, commit: str) -> bool:
        hunk_or_file = (self.conflict.lines.start, self.conflict.lines.stop), (0, 0)
        return any(
            each.source.path == self.conflict.source.path
            and (each.lines.start, each.lines.stop) in hunk_or_file
            for each in self.trial.conflicts_on(commit)
        )

    def bad_commit(self, new: str, old: str) -> _BadCommit | None:
        way = way_back(self.mirror, new, old)
        tried = set()
        touching = {
            commit
            for tip, stop in ((new, old), (old, new))
            for commit in first_parents(self.mirror, tip, stop, *self.paths)
        }
        while self.conflicts(new) and (turn := self._turn(way, touching)):
            bad, good = turn
            lacking = self.mirror.store.commit(bad).parents[:1] != (good,)
            commit = good if lacking else bad
            if not (lacking and self._is_cherry_pick(commit, way[: way.index(bad)])):
                return self._innermost(commit, lacking)
            # A cherry-pick on the old release's branch, which the target has too. Judge with it in place.
            if commit in tried:
                break
            tried.add(commit)
            self.trial = self.trial.on_top_of(commit)
        return None

    def _read_code(self, commit: str) -> list[list[str] | None]:
        tree = self.trial.store.tree_of(commit)
        name = self.conflict.source.qualname
        code: list[list[str] | None] = []
        for path in self.paths:
            outline = outline_in(tree, path)
            if not outline:
                code.append(None)
                continue
            scopes = outline.named(name)
            code.append([line for scope in scopes for line in outline.lines[scope.start : scope.end]])
        return code

    def _worth_a_replay(self, way: list[str], touching: set[str]) -> Iterator[int]:
        """Both sides of each change to the hunk's function, and the end of the way."""
        for at, pair in enumerate(pairwise(way)):
            if touching.intersection(pair) and self._code_at(pair[0]) != self._code_at(pair[1]):
                yield from (at, at + 1)
        yield len(way) - 1

    def _turn(self, way: list[str], touching: set[str]) -> tuple[str, str] | None:
        """Neighbours on the way: the topic conflicts on the first, and merges on the second."""
        bad = 0
        for good in self._worth_a_replay(way, touching):
            if not self.conflicts(way[good]):
                while good - bad > 1:  # The cause lies outside the function.
                    middle = (bad + good) // 2
                    if self.conflicts(way[middle]):
                        bad = middle
                    else:
                        good = middle
                return way[bad], way[good]
            bad = good
        return None

    def _is_cherry_pick(self, commit: str, others: list[str]) -> bool:
        picked = self.mirror.store.commit(commit)
        subject = picked.message.partition("\n")[0]
        for other in others:
            twin = self.mirror.store.commit(other)
            same_work = twin.author == picked.author and twin.message.partition("\n")[0] == subject
            same_request = (pull_request_of(twin.message) or 0) == pull_request_of(picked.message)
            if same_work or same_request or other in picked.message:
                return True
        return False

    def _innermost(self, commit: str, lacking: bool) -> _BadCommit:
        """A merge is the bad commit only if no commit that it brings in is."""
        merge = self.mirror.store.commit(commit)
        found = _BadCommit(commit, pull_request_of(merge.message), lacking)
        for side in merge.parents[1:]:
            if lacking:
                inner = self.bad_commit(merge.parents[0], side)
            else:
                inner = self.bad_commit(side, merge.parents[0])
            if inner and inner.lacking == lacking and inner.commit != commit:
                brought = self.mirror.repo.text("rev-list", side, f"^{merge.parents[0]}").split()
                if inner.commit in brought:
                    return replace(inner, pr=inner.pr or found.pr)
        return found


class _Bisection:
    def __init__(self, history: History, source: CloneSource, target: Pin) -> None:
        self.history = history
        self.source = source
        self.mirror = source.mirror
        self.target = target
        self.store = UnionStore(history.engine.store, source.mirror.store)
        self._ends = functools.cache(self._fetch_ends)

    def _fetch_ends(self, start: Pin) -> tuple[str, str]:
        pins = (pin if pin.commit else self.source.resolve(pin.tag) for pin in (self.target, start))
        new, old = (self.source.fetch(pin).commit for pin in pins)
        note(f"Looking for the commits behind the stops, between {start.tag} and {self.target.tag}.")
        if self.mirror.is_partial:
            with suppress(ForkError):  # The files that matter may be there all the same.
                self.mirror.complete("--no-walk", *self._merge_bases(new, old))
                self.mirror.complete(f"{old}...{new}")
        return new, old

    def _merge_bases(self, new: str, old: str) -> list[str]:
        return self.mirror.repo.call("merge-base", "--all", new, old).stdout.decode().split() or [new]

    def _trial(self, name: str, leg: PinnedChange) -> _TopicReplay:
        def borrowed(change: Change) -> Change:
            return Change(self.store.borrow(change.before), self.store.borrow(change.after))

        history = self.history
        paths = _paths(leg.change)
        snapshot = history.ledger.latest(leg.pin) or history.present
        names = (each for each in takewhile(name.__ne__, snapshot.cuts) if snapshot.live(each))
        below = (_within(borrowed(history.change(snapshot, each)), paths) for each in names)
        relevant = [change for change in below if change.before != change.after]
        return _TopicReplay(
            self.store, self.store.borrow(history.release(leg.pin)), relevant, borrowed(leg.change)
        )

    def explain(self, step: Step, leg: PinnedChange, conflicts: list[Conflict]) -> None:
        trial = self._trial(step.topic.name, leg)
        changes = self.history.change_map(leg.pin, self.target)
        causes = [cause_of(conflict, leg.change.before, changes) for conflict in conflicts]
        for at, cause in enumerate(step.causes):
            if cause.change != "none" and cause in causes:
                search = _CommitSearch(self.mirror, trial, conflicts[causes.index(cause)])
                step.causes[at] = self._with_commit(cause, search, leg.pin)

    def _with_commit(self, cause: Cause, search: _CommitSearch, start: Pin) -> Cause:
        try:
            new, old = self._ends(start)
            found = search.bad_commit(new, old)
        except ForkError:
            return replace(cause, history="commit unknown: part of the history could not be fetched")
        if found:
            remark = f"{self.target.tag} lacks that commit" if found.lacking else None
            return replace(cause, commit=found.commit, pr=found.pr, history=remark)
        if way_back(self.mirror, new, old)[-1] != old:
            why = "the clone is shallow" if self.mirror.shallow else "the two releases have no common history"
            return replace(cause, history=f"commit unknown: {why}")
        return replace(cause, history="commit unknown: no single upstream commit causes this conflict")


def bisect_stops(history: History, plan: Plan) -> None:
    """Fills in the causes of every stop, resolved ones too."""
    source = history.engine.fork.source
    target = plan.series.pin
    if not isinstance(source, CloneSource):
        return  # An sdist has no history.
    bisection = _Bisection(history, source, target)
    for step in plan.steps:
        # A blocked topic's conflicts come from the topic that it waits for, not from upstream.
        if step.outcome == "blocked" or not step.merge or not step.merge.conflicts:
            continue
        if step.leg and step.leg.pin != target:
            bisection.explain(step, step.leg, step.merge.conflicts)
