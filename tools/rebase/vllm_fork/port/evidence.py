"""The topics' tests during a port: on stock, to retire topics, and then on the ported fork."""

from typing import Any

from vllm_fork.findings import Finding
from vllm_fork.git.objects import Tree
from vllm_fork.merge.carry import Change, carry
from vllm_fork.port.history import History
from vllm_fork.port.replay import Plan
from vllm_fork.port.report import TEST_RULE
from vllm_fork.port.routes import known_retirement, route_of
from vllm_fork.progress import count, note
from vllm_fork.testing.topics import TestRun, run_topic_tests
from vllm_fork.upstream.release import Pin


def _only_tests(change: Change) -> Change:
    files = change.before.changes_to(change.after)
    return Change(
        change.before, change.before.edited({p: new for p, _, new in files if p.startswith("tests/")})
    )


def _run(history: History, tag: str, tree: Tree, tests: dict[str, tuple[str, ...]]) -> dict[str, TestRun]:
    return run_topic_tests(tag, tree, tests, index=history.engine.fork.config.upstream.index)


def _evidence(run: TestRun) -> dict[str, Any]:
    return {
        "verdict": run.verdict,
        "summary": run.summary,
        "passed": list(run.passed),
        "failed": list(run.failed),
    }


def run_on_stock(history: History, target: Pin, keep: list[str]) -> dict[str, dict[str, Any]]:
    """A topic whose tests cannot be carried is left out: upstream's own file passing would prove nothing."""
    tree, tests = history.release(target), {}
    for name in history.present.cuts:
        topic = history.topic(name)
        if name not in keep and known_retirement(history, topic, target):
            continue
        carried = tree
        for leg in route_of(history, name, target).legs:
            merge = carry(_only_tests(leg.change), carried, history.change_map(leg.pin, target))
            if merge.conflicts:
                break
            carried = merge.tree
        else:
            tree = carried
            if topic.tests:
                tests[name] = topic.tests
    if not tests:
        return {}
    note(f"Running the tests of {count(len(tests), 'topic')} on stock {target.tag}.")
    return {name: _evidence(run) for name, run in _run(history, target.tag, tree, tests).items()}


def run_on_fork(history: History, plan: Plan, on_stock: dict[str, dict[str, Any]]) -> list[Finding]:
    """Adds both arms' results to each step, and reports the topics that are not green."""
    tag, tests = plan.series.pin.tag, {topic.name: topic.tests for topic in plan.series.topics if topic.tests}
    if tests:
        note(f"Running the tests of {count(len(tests), 'topic')} on the fork at {tag}.")
    runs = _run(history, tag, history.engine.store.tree_of(plan.series.head), tests) if tests else {}
    findings = []
    for step in plan.steps:
        name = step.topic.name
        if stock := on_stock.get(name):
            # Only a retirement rests on which tests ran.
            step.tests["stock"] = (
                stock if step.retirement else {key: stock[key] for key in ("verdict", "summary")}
            )
        if run := runs.get(name):
            step.tests["fork"] = {"verdict": run.verdict, "summary": run.summary}
            if run.verdict != "passed":
                path, message = (
                    tests[name][0].partition("::")[0],
                    f"The tests of {name} fail on {tag}: {run.summary}.",
                )
                fix = f"See why with `port.py test {name}`. Fit it with `port.py {tag} --edit {name}`."
                findings.append(Finding(TEST_RULE, "error", path, 1, name, message, fix=fix, topic=name))
    return findings
