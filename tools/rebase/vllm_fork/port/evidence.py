"""The topics' tests during a port, and how their results reach the record, then or later."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from vllm_fork.errors import BadInput
from vllm_fork.findings import Finding
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.port.history import History
from vllm_fork.port.ledger import Ledger
from vllm_fork.port.record import keep_edited_page, record_path, record_with_evidence
from vllm_fork.port.replay import Plan
from vllm_fork.port.report import TEST_RULE
from vllm_fork.port.routes import known_retirement, route_of
from vllm_fork.port.undo import write_keeping_undo
from vllm_fork.progress import count, note
from vllm_fork.series.checkout import sync_state
from vllm_fork.series.engine import STOP, Engine
from vllm_fork.series.fork import Fork
from vllm_fork.series.save import save
from vllm_fork.series.session import locked
from vllm_fork.series.switch import JOURNAL
from vllm_fork.series.topic import Series
from vllm_fork.system.files import read_text
from vllm_fork.testing import stock
from vllm_fork.testing.evidence import Evidence, EvidenceStore, TopicResult, id_on_disk, tree_id
from vllm_fork.testing.topics import TestRun, run_topic_tests
from vllm_fork.upstream.release import Pin

_LOCK_PATIENCE_S = 600


def _only_tests(change: Change) -> Change:
    files = change.before.changes_to(change.after)
    return Change(
        change.before, change.before.edited({p: new for p, _, new in files if p.startswith("tests/")})
    )


def _evidence(run: TestRun) -> dict[str, Any]:
    return {
        "verdict": run.verdict,
        "summary": run.summary,
        "passed": list(run.passed),
        "failed": list(run.failed),
    }


def run_on_stock(history: History, target: Pin, keep: list[str]) -> dict[str, dict[str, Any]]:
    """A topic whose tests cannot be carried is left out: upstream's own file passing would prove nothing."""
    tree = history.release(target)
    tests = {}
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
    index = history.engine.fork.config.wheel_index
    runs = stock.run_on_stock(target.tag, history.release(target), tree, tests, index=index)
    return {name: _evidence(run) for name, run in runs.items()}


def findings_of(results: Iterable[TopicResult], tag: str) -> list[Finding]:
    findings = []
    for result in results:
        name = result.name
        path = result.tests[0].partition("::")[0]
        if result.fork.verdict != "passed":
            message = f"The tests of {name} fail on {tag}: {result.fork.summary}."
        elif result.stock.verdict == "broken":
            message = f"The tests of {name} are broken on stock {tag}: {result.stock.summary}."
        else:
            continue
        fix = f"See why with `port.py test {name}`. Fit it with `port.py {tag} --edit {name}`."
        findings.append(Finding(TEST_RULE, "error", path, 1, name, message, fix=fix, topic=name))
    return findings


def results_of_port(history: History, plan: Plan, on_stock: dict[str, dict[str, Any]]) -> list[TopicResult]:
    """Runs the ported tests on both sides, as `test` would, and adds the results to the steps.

    `on_stock` is from before the replay. It justifies retirements, but a resolution may have changed a test.
    """
    series = plan.series
    store = history.engine.store
    tag = series.pin.tag
    tree = store.tree_of(series.head)
    tests = {topic.name: topic.tests for topic in series.topics if topic.tests}
    if tests:
        note(f"Running the tests of {count(len(tests), 'topic')} on the fork at {tag}.")
    index = history.engine.fork.config.wheel_index
    red = stock.run_on_stock(tag, store.tree_of(series.base), tree, tests, index=index)
    green = run_topic_tests(tag, tree, tests, index=index)
    results = {
        name: TopicResult(name, ids, red[name].brief, green[name].brief) for name, ids in tests.items()
    }
    for step in plan.steps:
        name = step.topic.name
        if name in results:
            step.tests = msgspec.to_builtins({"stock": results[name].stock, "fork": results[name].fork})
        elif name in on_stock:
            step.tests["stock"] = on_stock[name]
    return list(results.values())


def run_on_fork(history: History, plan: Plan, on_stock: dict[str, dict[str, Any]]) -> list[Finding]:
    return findings_of(results_of_port(history, plan, on_stock), plan.series.pin.tag)


def _unwritten_files(engine: Engine, series: Series) -> dict[str, bytes]:
    """The saved series' evidence and the pin's record, where they differ from the files under the home."""
    home = engine.fork.home
    tag = series.pin.tag
    tree = tree_id(engine, engine.store.tree_of(series.head))
    store = EvidenceStore(engine, tag)
    found = store.assess(tree, series.topics)
    files = store.files(tree)
    try:
        files |= record_with_evidence(home, tag, found, findings_of(found.topics, tag))
    except BadInput as damage:
        note(f"The record was not updated: {damage.message}")
    on_disk = {path: read_text(home / path).encode() for path in files if (home / path).exists()}
    return {path: data for path, data in files.items() if data != on_disk.get(path)}


def update_record(engine: Engine) -> list[str]:
    """Bring ports/ up to date with what is known of the saved series. Returns the files that changed."""
    if (
        engine.fork.layout.tooling_topic
        or engine.state_file(STOP).exists()
        or sync_state(engine).topics_changed
    ):
        return []
    series = engine.saved_series()
    files = _unwritten_files(engine, series) if series else {}
    if series and record_path(series.pin.tag, ".md") in files:
        keep_edited_page(engine, series.pin.tag)
    write_keeping_undo(engine, files)
    return list(files)


def save_record(engine: Engine) -> list[str]:
    """After `save`. A standalone fork's ports/ is in a commit, and only `save` and ports rewrite those."""
    if not engine.fork.layout.tooling_topic:
        return update_record(engine)
    files = _unwritten_files(engine, engine.series())
    if not files or engine.changed_files()[0]:
        return []
    return save(engine, more_files=files)[1]


@contextmanager
def recording(fork: Fork, tag: str, tree: str) -> Iterator[Evidence]:
    """The evidence of a tree, to add to. It waits for the fork's lock: a result may have taken an hour."""
    with locked(fork.root, patience=_LOCK_PATIENCE_S):
        engine = Engine(fork)
        store = EvidenceStore(engine, tag)
        evidence = store.of(tree)
        yield evidence
        store.keep(evidence)
        if not engine.state_file(JOURNAL).exists():
            update_record(engine)


def record_scan(fork: Fork, old_tag: str, findings: list[Finding]) -> None:
    """A scan of the move that led to the pin replaces the port's own."""
    with recording(fork, fork.config.pin.tag, id_on_disk(Engine(fork))) as evidence:
        evidence.add_scan(old_tag, [each.message for each in findings if each.severity == "error"])


def has_cuts_elsewhere(engine: Engine, pin: Pin, name: str) -> bool:
    snapshots = Ledger(engine.fork.home).snapshots
    return any(snapshot.pin != pin and snapshot.live(name) for snapshot in snapshots)


def failed_after_port(engine: Engine) -> list[str]:
    """The saved topics whose tests fail here, and that have cuts which an edit would reach."""
    series = engine.saved_series()
    if series is None:
        return []
    tree = tree_id(engine, engine.store.tree_of(series.head))
    results = EvidenceStore(engine, series.pin.tag).assess(tree, series.topics).topics
    return [
        each.name for each in results if each.failure and has_cuts_elsewhere(engine, series.pin, each.name)
    ]
