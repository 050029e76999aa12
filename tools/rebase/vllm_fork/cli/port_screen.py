"""A port's report, on the screen."""

import os
from collections.abc import Sequence
from typing import Any

from vllm_fork.cli.screen import say, say_findings, say_table
from vllm_fork.port.record import record_path
from vllm_fork.port.record_page import tally, where_in_upstream
from vllm_fork.port.report import Report
from vllm_fork.port.steps import Step
from vllm_fork.progress import count
from vllm_fork.series.fork import Fork

_MAX_EXCERPT_LINES = 18


def show_cause(cause: dict[str, Any], excerpt: Sequence[str] = ()) -> None:
    say(f"  {cause['path']}" + f": {cause['symbol']}" * (cause["symbol"] != cause["path"]))
    say(f"    Upstream {cause['detail']}{where_in_upstream(cause)}.")
    for line in excerpt[:_MAX_EXCERPT_LINES]:
        say(f"      {line[:160]}", {"-": "red", "+": "green"}.get(line[0], "dim"))
    if len(excerpt) > _MAX_EXCERPT_LINES:
        say(f"      ({count(len(excerpt) - _MAX_EXCERPT_LINES, 'more line')})", "dim")


def show_next_steps(fork: Fork, topic: str, conflicts: list[str]) -> None:
    say()
    say(
        "Resolve the conflicts (a file that upstream removed goes with `git rm`):"
        if conflicts
        else f"Edit {topic} in {fork.engine_path}"
    )
    for path in conflicts:
        say(f"  {os.path.relpath(fork.engine_path / path)}")
    say('Then go on with `port.py --continue -m "why"`.')
    say(f'If this release does not need {topic}: `port.py --retire -m "why"`. To give up: `port.py --abort`.')


def _show_stop(step: Step, steps: list[Step]) -> None:
    say()
    say(f"Stop at {step.topic.name}: {step.topic.subject}", "bold")
    if step.why:
        say(f"  {step.why[0].upper()}{step.why[1:]}.")
    for cause in step.causes:
        show_cause(cause.to_json(), cause.excerpt)
    for other in steps:
        if other.blocked_by == step.topic.name:
            say(f"  It blocks {other.topic.name}, which {other.why}.")


def _note_on(step: Step) -> str:
    if step.outcome in ("stopped", "moved") and step.causes:
        first = step.causes[0]
        more = f", and {len(step.causes) - 1} more" if len(step.causes) > 1 else ""
        return f"{first.symbol}: {first.change}{f' to {first.to}' if first.to else ''}{more}"
    return step.resolution or step.why


def _show_ending(fork: Fork, report: Report) -> None:
    tag = report.new.tag
    if report.state == "dry-run":
        say(f"This was a dry run: nothing changed. To port, run `port.py {tag}`.")
        return
    assert report.proof
    place = "The branch" if fork.standalone else f"{os.path.relpath(fork.engine_path)}/"
    say(f"{place} holds {tag} and {count(len(report.plan.series.topics), 'topic')}.", "green")
    say(f"The release plus the patches equals the branch: {report.proof['differing_files']} differing files.")
    if report.state == "done":
        record = os.path.relpath(fork.home / record_path(tag, ".md"))
        commit = "" if fork.standalone else "Commit what changed. "
        say(f"The record is {record}. {commit}To take it back: `port.py undo`.")
    if not report.tested and any(topic.tests for topic in report.plan.series.topics):
        say(
            "The topics' tests were not run. `port.py test` runs them (it builds a 9 GB environment once).",
            "yellow",
        )


def show_report(fork: Fork, report: Report) -> None:
    steps, stop = report.plan.steps, report.plan.stop
    move = (
        f"Already on {report.new.tag}"
        if report.old == report.new
        else f"{report.old.tag} -> {report.new.tag}"
    )
    say(f"{move}: {tally([step.outcome for step in steps])}", "bold")
    say_table([step.outcome, step.topic.name, _note_on(step)] for step in steps)
    stops = [step for step in steps if step.outcome == "stopped"]
    for step in stops if report.state == "dry-run" else stops[:1]:
        _show_stop(step, steps)
    if report.state == "stopped" and stop and stop.merge:
        show_next_steps(fork, stop.topic.name, list(stop.merge.stages))
        return
    say()
    say_findings(report.findings)
    if report.scan:
        checked = count(report.scan["checked"], "reference")
        say(f"The scan checked {checked}. In all, {count(len(report.findings), 'finding')}.")
    if report.state == "done" and any(each.severity == "error" for each in report.findings):
        say(f"To fit a topic to this release alone, run `port.py {report.new.tag} --edit TOPIC`.")
    _show_ending(fork, report)
