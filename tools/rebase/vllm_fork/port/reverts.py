"""The topics that this port carried or a person resolved, checked for reverting upstream's changes."""

from collections.abc import Iterator
from dataclasses import replace

from vllm_fork.code.changes import outline_in
from vllm_fork.code.staleness import changed_lines
from vllm_fork.findings import Finding
from vllm_fork.merge.change import Change
from vllm_fork.port.history import History
from vllm_fork.port.replay import Plan
from vllm_fork.port.routes import PinnedChange
from vllm_fork.port.steps import Step
from vllm_fork.series.commits import change_of
from vllm_fork.series.neighbours import Neighbour
from vllm_fork.series.reverts import Revert, RevertFinder
from vllm_fork.upstream.release import Pin


def _still_reverted(found: Revert, ported: Change) -> Revert:
    """The target may lack the change, or a person may have put it back."""
    removed: set[str] = set()
    added: set[str] = set()
    for path in ported.before.changed_paths(ported.after):
        if (before := outline_in(ported.before, path)) and (after := outline_in(ported.after, path)):
            removed_here, added_here = changed_lines(before, after)
            removed |= removed_here
            added |= added_here
    still = [each for each in found.undone if each.lines & removed or each.old_lines & added]
    return replace(found, undone=still)


def _of_step(
    search: RevertFinder, history: History, step: Step, leg: PinnedChange, ported: Change, target: Pin
) -> Iterator[Revert]:
    release = history.release(leg.pin)
    if not step.recorded:
        for found in search.before(leg.pin, step.topic, leg.change, release):
            yield _still_reverted(found, ported)
    if step.resolution is not None and history.is_older(leg.pin, target):
        old = Neighbour(leg.pin.tag, release)
        new = Neighbour(target.tag, history.release(target))
        yield from search.since(old, step.topic, ported, new)


def reverts_in_port(history: History, plan: Plan) -> list[Finding]:
    search = RevertFinder(history.engine)
    store = history.engine.store
    ported = {topic.name: topic for topic in plan.series.topics}
    findings = [
        each.finding(step.topic)
        for step in plan.steps
        if step.leg and (topic := ported.get(step.topic.name))
        for each in _of_step(search, history, step, step.leg, change_of(store, topic), plan.series.pin)
        if each.undone
    ]
    return findings + search.unchecked
