"""Run the topics' tests: each must fail an assertion on stock, and pass on the fork."""

import argparse
import math
from pathlib import Path

from vllm_fork.cli.screen import say, say_json, say_table
from vllm_fork.errors import Exit
from vllm_fork.port.trial import TopicRuns, Trial
from vllm_fork.progress import count
from vllm_fork.series.fork import Fork
from vllm_fork.testing.causes import DESCRIPTIONS
from vllm_fork.testing.regressions import UpstreamComparison
from vllm_fork.testing.topics import SECONDS_PER_TEST, TestRun, reason_of
from vllm_fork.upstream.release import Pin

_UPSTREAM_SECONDS_PER_TEST = 60
_UPSTREAM_MINUTES = 60
_MAX_LISTED = 10
_COLOUR_OF = {"passed": "green", "failed": "red", "broken": "broken"}


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")


def _hub_cache(text: str) -> Path:
    folder = Path(text).expanduser().resolve()
    if not any(folder.glob("models--*")):
        raise argparse.ArgumentTypeError(
            f"{text!r} has no models--* folder; give a Hugging Face cache, such as ~/.cache/huggingface/hub"
        )
    return folder


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "topics",
        nargs="*",
        metavar="TOPIC",
        help="the topics to test (default: all; at a stop, the stopped one)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--no-cache", action="store_true", help="run again the tests whose results are cached"
    )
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
    parser.add_argument(
        "--models",
        type=_hub_cache,
        metavar="DIR",
        help="a Hugging Face cache that upstream's tests may read (default: an empty one)",
    )


def _cells(row: TopicRuns) -> list[str]:
    name = row.topic.name
    if row.stock and row.fork:
        sides = [f"{_COLOUR_OF[run.verdict]} ({run.counts})" for run in (row.stock, row.fork)]
        return [name, *sides, "FAIL" if row.problem else "ok"]
    if row.problem:
        return [name, "-", "-", "no Test: trailer"]
    return [name, "-", "-", f"Test: {' '.join(row.topic.trailers('Test'))}"]


def _show_where_to_fix(pin: Pin, ported: list[str]) -> None:
    if not ported:
        return
    edits = " ".join(f"--edit {name}" for name in ported)
    say(f"If {pin.tag} is the cause, fix it for this release alone: `port.py {pin.tag} {edits}`.")
    say("A fix that you commit and `save` goes into the other releases' cuts too, where it may not work.")


def _show_topics(rows: list[TopicRuns]) -> None:
    if not rows:
        say("The fork has no topics.")
        return
    for row in rows:
        for side, run, wanted in (("stock", row.stock, "failed"), ("the fork", row.fork, "passed")):
            if run and run.verdict not in (wanted, "passed"):
                say(f"=== {row.topic.name} on {side} ===", "bold")
                say(TestRun({n: r for n, r in run.results.items() if r.outcome != "passed"}).output)
    say_table([["topic", "stock", "fork", ""], *(_cells(row) for row in rows)])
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
            ["pass on the fork", f"{found.passed:,}"],
            ["pass on stock only", f"{len(found.regressions):,}"],
            [
                "cannot run here",
                f"{found.could_not_run:,}, and {count(len(found.uncollectable), 'whole file')}",
            ],
        ]
    )
    for cause, description in DESCRIPTIONS.items():
        if found.causes[cause] or found.file_causes[cause]:
            files = count(found.file_causes[cause], "whole file")
            say(f"    {count(found.causes[cause], 'test')} and {files} {description}")
    if not found.passed and not found.regressions:
        say("No test could be compared, so this shows nothing.", "yellow")
    _show_list("Touched files with no upstream test", found.related.untested)
    _show_list("Unstable: the result changed at a second try", found.unstable)
    _show_list("Files not reached within --time-limit; a second run gets further", found.not_reached)
    for name, result in found.regressions.items():
        say(f"Passes on stock only: {name}\n  {reason_of(result)}", "red")


def run(args: argparse.Namespace) -> int:
    trial = Trial(Fork.find(args.directory), args.topics)
    rows = trial.run_topics(args.timeout or SECONDS_PER_TEST, use_cache=not args.no_cache)
    if not args.json:
        _show_topics(rows)
        _show_where_to_fix(trial.pin, trial.may_need_a_fit(rows))
    comparison = None
    if args.upstream:
        timeout = args.timeout or _UPSTREAM_SECONDS_PER_TEST
        comparison = trial.run_upstream(timeout, args.time_limit * 60, args.models, not args.no_cache)
    ok = not any(row.problem for row in rows) and not (comparison and comparison.regressions)
    if args.json:
        say_json(
            {
                "pin": trial.pin.tag,
                "ok": ok,
                "tree": trial.tree_id,
                "uncommitted": trial.uncommitted,
                "topics": [row.to_json() for row in rows],
                "upstream": comparison and comparison.to_json(),
            }
        )
    elif comparison:
        _show_comparison(comparison)
    return Exit.DONE if ok else Exit.FINDINGS
