"""Merges that were clean, and deserve a look all the same."""

from collections.abc import Iterator

from vllm_fork.code.changes import ChangeMap, Location, outline_in
from vllm_fork.code.outline import is_python
from vllm_fork.findings import Finding
from vllm_fork.merge.hunks import hunks_of
from vllm_fork.merge.result import Placement
from vllm_fork.port.backports import extras_of_retired
from vllm_fork.port.history import History
from vllm_fork.port.replay import Plan
from vllm_fork.port.routes import PinnedChange
from vllm_fork.port.steps import Step


def _in_untouched_files(
    leg: PinnedChange, placements: list[Placement], changes: ChangeMap
) -> Iterator[Placement]:
    """A file that upstream left alone is taken whole. Its callers may have changed all the same."""
    for each in placements:
        path = each.source.path
        home = each.target.path
        if each.source.qualname or not is_python(path) or not changes.defines_something_unused(home):
            continue
        before = outline_in(leg.change.before, path)
        after = outline_in(leg.change.after, path)
        if before is None or after is None:
            continue
        for hunk in hunks_of(path, before, after):
            source, target = (Location(file, hunk.scope.qualname) for file in (path, home))
            yield Placement(source, target, "same", hunk.edit.new_start + 1, hunk.scope.kind == "def")


def _warnings(history: History, plan: Plan, step: Step) -> Iterator[Finding]:
    assert step.leg
    changes = history.change_map(step.leg.pin, plan.series.pin)
    for each in [*step.placements, *_in_untouched_files(step.leg, step.placements, changes)]:
        (path, symbol) = each.target
        name = step.topic.name
        if each.is_function and changes.lost_its_callers(each.source, each.target):
            message = f"{name} patches {symbol}, which upstream no longer calls."
            fix = "Find what upstream calls in its place, and move the fix there."
            yield Finding(
                "uncalled-function", "warning", path, each.line, symbol, message, fix=fix, topic=name
            )
        if each.block_change:
            message = f"{name} changes lines in {symbol or path}, and upstream {each.block_change}."
            fix = "Check that the topic's lines still run when they should."
            yield Finding("changed-block", "warning", path, each.line, symbol, message, fix=fix, topic=name)
        if each.how == "beside-addition":
            message = f"{name} and upstream both added lines at this place in {symbol or path}."
            fix = "Check that both are needed, and in this order."
            yield Finding("both-added", "warning", path, each.line, symbol, message, fix=fix, topic=name)


def risky_merges(history: History, plan: Plan) -> list[Finding]:
    merged = (step for step in plan.steps if step.leg and not step.needs_person and not step.retirement)
    findings = (
        finding
        for step in merged
        if step.leg and step.leg.pin != plan.series.pin
        for finding in _warnings(history, plan, step)
    )
    risks = list({(each.rule, each.topic, each.path, each.symbol): each for each in findings}.values())
    for step in plan.steps:
        if step.retirement and step.retirement.by == "backport":
            risks += extras_of_retired(history, step.topic.name)
    return risks
