"""Finish a conflicted git merge, rebase or cherry-pick of the fork: merge the series topic by topic."""

import argparse
import os
from pathlib import Path
from typing import Any

from vllm_fork.cli.screen import say, say_json, say_table
from vllm_fork.errors import Exit
from vllm_fork.progress import count, first_of
from vllm_fork.series.fork import find_home
from vllm_fork.team.pipeline import Choice, MergeReport, merge
from vllm_fork.team.stop import MergeStop

_CHOICES = {
    "continue": "go on after resolving a stop; plain `merge` does that too",
    "keep": "at a stop, keep the topic that one side dropped",
    "drop": "at a stop, go on without the topic",
    "abort": "give up the stop, and put engine/ back",
}


def configure(parser: argparse.ArgumentParser) -> None:
    choices = parser.add_mutually_exclusive_group()
    for choice, summary in _CHOICES.items():
        choices.add_argument(f"--{choice}", dest="choice", action="store_const", const=choice, help=summary)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _to_json(report: MergeReport) -> dict[str, Any]:
    stop = report.stop
    series = report.series
    return {
        "state": report.state,
        "operation": report.operation.verb if report.operation else None,
        "pin": series.pin.tag if series else None,
        "head": series.head if series else None,
        "topics": [{"name": step.name, "outcome": step.outcome, "why": step.why} for step in report.steps],
        "stop": {"topic": stop.topic, "why": stop.why, "conflicts": stop.conflicts} if stop else None,
        "unmerged": report.unmerged,
        "set_aside": list(report.kept),
    }


def _show_stop(home: Path, stop: MergeStop) -> None:
    say(f"Stop at {stop.topic}: {stop.why}.", "bold")
    for clash in stop.clashes:
        file = os.path.relpath(home / "engine" / clash.path)
        say(f"  {file}" if clash.symbol == clash.path else f"  {file}: {clash.symbol}")
    say()
    say("Resolve the markers, then run `port.py merge` again.")
    if stop.kept:
        say(f"To keep {stop.topic} whole: `port.py merge --keep`.")
    say(f"To go on without {stop.topic}: `port.py merge --drop`. To give up: `port.py merge --abort`.")


def _show_result(report: MergeReport) -> None:
    assert report.series and report.operation
    say_table([step.outcome, step.name, step.why] for step in report.steps if step.outcome != "unchanged")
    topics = count(len(report.series.topics), "topic")
    say(
        f"The merged series has {topics} on {report.series.pin.tag}. It is staged, and is in engine/.",
        "green",
    )
    if report.unmerged:
        say(f"Git still has a conflict in {first_of(report.unmerged)}, which is yours to resolve.", "yellow")
    say(f"Run `port.py check`, then `{report.operation.next_command}`.")


def finish_merge(directory: Path | None, choice: Choice | None, as_json: bool) -> int:
    home = find_home(directory)
    report = merge(home, choice)
    if as_json:
        say_json(_to_json(report))
        return Exit.STOPPED if report.stop else Exit.DONE
    for ref, what in report.kept.items():
        say(f"{what} is kept as {ref}.", "yellow")
    if report.stop:
        _show_stop(home, report.stop)
        return Exit.STOPPED
    if report.state == "aborted":
        say("Gave up the stop. Git's own merge, rebase or cherry-pick is yours to abort.")
    else:
        _show_result(report)
    return Exit.DONE


def run(args: argparse.Namespace) -> int:
    return finish_merge(args.directory, args.choice, args.json)
