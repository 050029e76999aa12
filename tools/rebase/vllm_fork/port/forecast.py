"""Seeing past a stop: what the topics behind it will meet once it is resolved.

No one knows the resolution yet, so the files in conflict are left out, and the rest of the stopped topic
is kept. The same files are left out of the fork on the old release. A name that they define is then missing
on both sides, so the scan cannot blame upstream for it.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from vllm_fork.git.objects import PathClash, Tree
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.merge.result import Merge
from vllm_fork.port.causes import causes_of
from vllm_fork.port.history import History
from vllm_fork.port.replay import Plan, rests_on
from vllm_fork.port.routes import PinnedChange, route_of
from vllm_fork.port.steps import Step


class Forecast(NamedTuple):
    """The same part of the fork on both releases."""

    old: Tree
    new: Tree


def _reverted(tree: Tree, paths: Iterable[str], to: Tree) -> Tree:
    return tree.edited({path: to.get(path) for path in paths})


def _without_conflicts(merge: Merge, onto: Tree) -> Tree:
    return _reverted(merge.tree, merge.stages, to=onto)


class _Forecaster:
    def __init__(self, history: History, plan: Plan) -> None:
        self.history = history
        self.target = plan.series.pin
        self.waiting: list[Step] = []
        self.left_out: dict[str, set[str]] = {}

    def carry(self, step: Step, tree: Tree) -> Tree:
        """A blocked topic with a conflict of its own becomes a stop."""
        name = step.topic.name
        legs = route_of(self.history, name, self.target).legs
        for leg in legs:
            merge = self._replayed_merge(step, leg, tree) if len(legs) == 1 else None
            if merge is None:
                merge = carry(leg.change, tree, self.history.change_map(leg.pin, self.target))
            tree = _without_conflicts(merge, tree)
            self.left_out.setdefault(name, set()).update(each.source.path for each in merge.conflicts)
            if step.outcome == "blocked":
                self._look_for_own_conflicts(step, leg, merge)
        if step.needs_person:
            self.waiting.append(step)
        return tree

    def _replayed_merge(self, step: Step, leg: PinnedChange, tree: Tree) -> Merge | None:
        """The replay's merge holds on `tree` too, unless a waiting topic changes one of its files."""
        if step.merge is None or step.leg != leg or step.outcome == "blocked":
            return None
        onto = self.history.engine.store.tree_of(step.onto)
        edits = {path: entry for path, _, entry in onto.changes_to(step.merge.tree)}
        paths = {*edits, *leg.change.before.changed_paths(leg.change.after)}
        paths.update(placement.target.path for placement in step.placements)
        if any(tree.get(path) != onto.get(path) for path in paths):
            return None
        with suppress(PathClash):
            return replace(step.merge, tree=tree.edited(edits))
        return None

    def _look_for_own_conflicts(self, step: Step, leg: PinnedChange, merge: Merge) -> None:
        legs = [other.leg for other in self.waiting if other.leg]
        own = [each for each in merge.conflicts if not any(rests_on(each, below) for below in legs)]
        causes = causes_of(own, leg.change, self.history.change_map(leg.pin, self.target))
        step.causes = [cause for cause in causes if cause.change != "none"]
        if step.causes:
            step.outcome = "stopped"
            step.why = f"it also {step.why}, which comes first"
            step.leg = leg
            step.merge = merge
            step.blocked_by = None

    def old_side(self) -> Tree:
        history = self.history
        tree = history.release(history.series.pin)
        for topic in history.series.topics:
            before, after = (history.engine.store.tree_of(each) for each in (topic.parent, topic.commit))
            after = _reverted(after, self.left_out.get(topic.name, ()), to=before)
            if tree == before:
                tree = after
            else:
                tree = _without_conflicts(carry(Change(before, after), tree), tree)
        return tree


def look_past_stop(history: History, plan: Plan) -> Forecast:
    assert plan.stop
    forecaster = _Forecaster(history, plan)
    tree = history.engine.store.tree_of(plan.stop.onto)
    for step in plan.steps[plan.steps.index(plan.stop) :]:
        if not step.retirement:
            tree = forecaster.carry(step, tree)
    return Forecast(forecaster.old_side(), tree)
