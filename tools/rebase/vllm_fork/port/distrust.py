"""Merges that were clean, and deserve a look all the same."""

from collections.abc import Iterator

from vllm_fork.findings import Finding
from vllm_fork.port.history import History
from vllm_fork.port.replay import Plan
from vllm_fork.port.steps import Step


def _doubts(history: History, plan: Plan, step: Step) -> Iterator[Finding]:
    assert step.leg
    changes = history.change_map(step.leg.pin, plan.series.pin)
    for each in step.placements:
        (path, symbol), name = each.target, step.topic.name
        if each.is_function and changes.lost_its_callers(each.source, each.target):
            message = f"{name} patches {symbol}, which upstream no longer calls."
            fix = "Find what upstream calls in its place, and move the fix there."
            yield Finding(
                "uncalled-function", "warning", path, each.line, symbol, message, fix=fix, topic=name
            )
        if each.how == "beside-addition":
            message = f"{name} and upstream both added lines at this place in {symbol or path}."
            fix = "Check that both are needed, and in this order."
            yield Finding("both-added", "warning", path, each.line, symbol, message, fix=fix, topic=name)


def distrust(history: History, plan: Plan) -> list[Finding]:
    merged = (step for step in plan.steps if step.leg and not step.needs_person and not step.retirement)
    findings = (
        finding
        for step in merged
        if step.leg and step.leg.pin != plan.series.pin
        for finding in _doubts(history, plan, step)
    )
    return list({(each.rule, each.topic, each.path, each.symbol): each for each in findings}.values())
