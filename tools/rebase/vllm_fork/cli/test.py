"""Run the topics' tests: each must fail an assertion on stock, and pass on the fork."""

import argparse
import math
from dataclasses import dataclass
from typing import Any

from vllm_fork.cli.screen import say, say_json, say_table
from vllm_fork.errors import Exit
from vllm_fork.git.objects import Tree
from vllm_fork.port.evidence import has_cuts_elsewhere, recording
from vllm_fork.port.stop import opened_even_at_stop, series_at_stop
from vllm_fork.progress import count, first_of, note
from vllm_fork.series.engine import Engine
from vllm_fork.series.fork import Fork
from vllm_fork.series.topic import Topic
from vllm_fork.testing.evidence import TopicResult, id_on_disk
from vllm_fork.testing.regressions import UpstreamComparison, compare_upstream_tests
from vllm_fork.testing.related import related_tests
from vllm_fork.testing.stock import run_on_stock
from vllm_fork.testing.topics import SECONDS_PER_TEST, TestRun, reason_of, run_topic_tests
from vllm_fork.upstream.release import Pin

_UPSTREAM_SECONDS_PER_TEST = 60
_UPSTREAM_MINUTES = 60
_MAX_LISTED = 10


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "topics",
        nargs="*",
        metavar="TOPIC",
        help="the topics to test (default: all; at a stop, the stopped one)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--no-cache", action="store_true", help="run the topics' tests on stock again too")
    parser.add_argument(
        "--upstream",
        action="store_true",
        help="also run upstream's tests for the files that the topics touch: nothing that passed may fail",
    )
    parser.add_argument(
        "--timeout",
        type=_positive,
        metavar="SECONDS",
        help=f"for one test (default: {SECONDS_PER_TEST}; {_UPSTREAM_SECONDS_PER_TEST} for upstream's)",
    )
    parser.add_argument(
        "--time-limit",
        type=_positive,
        default=_UPSTREAM_MINUTES,
        metavar="MINUTES",
        help="for all of upstream's tests (default: %(default)s)",
    )


@dataclass(frozen=True)
class Row:
    topic: Topic
    stock: TestRun | None
    fork: TestRun | None

    @property
    def problem(self) -> str | None:
        if not self.stock or not self.fork:
            return None if self.topic.trailer("Test") else "it has no Test: trailer"
        if self.fork.verdict != "passed":
            return "its tests do not pass on the fork"
        if self.stock.verdict == "passed":
            return "its tests pass on stock, so they do not show the fault, or this release does not need it"
        if self.stock.verdict == "broken":
            return "on stock its tests go wrong in some other way than a failed assertion"
        return None

    def cells(self) -> list[str]:
        if not self.stock or not self.fork:
            return [self.topic.name, "-", "-", "no Test: trailer" if self.problem else f"Test: {self._none}"]
        words = {"passed": "green", "failed": "red", "broken": "broken"}
        sides = (f"{words[run.verdict]} ({run.counts})" for run in (self.stock, self.fork))
        return [self.topic.name, *sides, "FAIL" if self.problem else "ok"]

    @property
    def _none(self) -> str:
        return " ".join(self.topic.trailers("Test"))

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.topic.name,
            "ok": self.problem is None,
            "problem": self.problem,
            "tests": list(self.topic.tests),
            "stock": self.stock and self.stock.to_json(),
            "fork": self.fork and self.fork.to_json(),
        }


def _rows(
    tag: str, stock: Tree, tree: Tree, topics: list[Topic], use_cache: bool, **options: Any
) -> list[Row]:
    tests = {topic.name: topic.tests for topic in topics if topic.tests}
    red = run_on_stock(tag, stock, tree, tests, use_cache=use_cache, **options)
    label = f"Testing {count(len(tests), 'topic')} on the fork"
    green = run_topic_tests(tag, tree, tests, label=label, **options)
    return [Row(topic, red.get(topic.name), green.get(topic.name)) for topic in topics]


def _results(rows: list[Row]) -> list[TopicResult]:
    return [
        TopicResult(row.topic.name, row.topic.tests, row.stock.brief, row.fork.brief)
        for row in rows
        if row.stock and row.fork
    ]


def _show_where_to_fix(engine: Engine, pin: Pin, rows: list[Row]) -> None:
    failed = [result.name for result in _results(rows) if result.failure]
    ported = [name for name in failed if has_cuts_elsewhere(engine, pin, name)]
    if not ported:
        return
    edits = " ".join(f"--edit {name}" for name in ported)
    say(f"If {pin.tag} is the cause, fix it for this release alone: `port.py {pin.tag} {edits}`.")
    say("A fix that you commit and `save` goes into the other releases' cuts too, where it may not work.")


def _show_topics(rows: list[Row]) -> None:
    if not rows:
        say("The fork has no topics.")
        return
    for row in rows:
        for side, run, wanted in (("stock", row.stock, "failed"), ("the fork", row.fork, "passed")):
            if run and run.verdict not in (wanted, "passed"):
                say(f"=== {row.topic.name} on {side} ===", "bold")
                say(TestRun({n: r for n, r in run.results.items() if r.outcome != "passed"}).output)
    say_table([["topic", "stock", "fork", ""], *(row.cells() for row in rows)])
    say()
    for row in rows:
        if row.problem:
            say(f"{row.topic.name}: {row.problem}.", "red")
    tested = [row for row in rows if row.fork]
    good = sum(row.problem is None for row in tested)
    colour = "red" if any(row.problem for row in rows) else "green"
    say(f"Red on stock and green on the fork: {good} of {count(len(tested), 'topic')} with tests.", colour)


def _show_list(title: str, names: list[str]) -> None:
    if names:
        say(f"{title} ({len(names)}):", "yellow")
        for name in names[:_MAX_LISTED]:
            say(f"  {name}")
        if len(names) > _MAX_LISTED:
            say(f"  and {len(names) - _MAX_LISTED} more; --json lists all")


def _show_comparison(found: UpstreamComparison) -> None:
    say(f"\nUpstream's tests, from {count(len(found.related.files), 'file')}:", "bold")
    say_table(
        [
            ["pass on both", f"{found.passed:,}"],
            ["pass on stock only", f"{len(found.regressions):,}"],
            [
                "cannot run here",
                f"{found.could_not_run:,}, and {count(len(found.uncollectable), 'whole file')}",
            ],
        ]
    )
    if not found.passed and not found.regressions:
        say("No test could be compared, so this shows nothing.", "yellow")
    _show_list("Touched files with no upstream test", found.related.untested)
    _show_list("Unstable: the result changed at a second try", found.unstable)
    _show_list("Files not reached within --time-limit; a second run gets further", found.not_reached)
    for name, result in found.regressions.items():
        say(f"Passes on stock only: {name}\n  {reason_of(result)}", "red")


def run(args: argparse.Namespace) -> int:
    fork = Fork.find(args.directory)
    with opened_even_at_stop(fork) as (engine, stop):
        series = series_at_stop(engine, stop) if stop else engine.series()
        names = [stop.topic] if stop and not args.topics else args.topics
        topics, tree = series.select(names), engine.working_tree()
        tested_tree = id_on_disk(engine, tree)
    store = engine.store
    stock, tag = store.tree_of(series.base), series.pin.tag
    uncommitted = [path for path, _, _ in store.tree_of(series.head).changes_to(tree)]
    if uncommitted:
        note(f"Testing with uncommitted changes to {first_of(uncommitted)}.")
    index = fork.config.upstream.index
    wheel_pin = fork.config.wheel_pin
    seconds = args.timeout or SECONDS_PER_TEST
    rows = _rows(
        tag,
        stock,
        tree,
        topics,
        not args.no_cache,
        index=index,
        wheel_pin=wheel_pin,
        seconds_per_test=seconds,
    )
    with recording(fork, tag, tested_tree) as evidence:
        evidence.add_results(_results(rows))
    if not args.json:
        _show_topics(rows)
        if not stop:
            _show_where_to_fix(engine, series.pin, rows)
    comparison = None
    if args.upstream:
        changes = (store.tree_of(topic.parent).changes_to(store.tree_of(topic.commit)) for topic in topics)
        touched = {*uncommitted, *(path for of_topic in changes for path, _, _ in of_topic)}
        comparison = compare_upstream_tests(
            tag,
            stock,
            tree,
            related_tests(stock, touched),
            seconds_per_test=args.timeout or _UPSTREAM_SECONDS_PER_TEST,
            seconds=args.time_limit * 60,
            index=index,
            wheel_pin=wheel_pin,
        )
        with recording(fork, tag, tested_tree) as evidence:
            is_whole = not names and not comparison.not_reached
            evidence.add_regressions(comparison.regressions, replace=is_whole)
    ok = not any(row.problem for row in rows) and not (comparison and comparison.regressions)
    if args.json:
        say_json(
            {
                "pin": tag,
                "ok": ok,
                "tree": tested_tree,
                "uncommitted": uncommitted,
                "topics": [row.to_json() for row in rows],
                "upstream": comparison and comparison.to_json(),
            }
        )
    elif comparison:
        _show_comparison(comparison)
    return Exit.DONE if ok else Exit.FINDINGS
