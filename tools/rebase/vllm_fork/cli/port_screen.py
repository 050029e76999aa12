"""A port's report, on the screen."""

import os
from collections.abc import Sequence
from typing import Any

from vllm_fork.changes.wording import overview
from vllm_fork.cli.screen import paint, say, say_findings, say_table
from vllm_fork.port.record import record_path
from vllm_fork.port.record_page import tally, where_in_upstream
from vllm_fork.port.report import Report
from vllm_fork.port.schema import decode_port, decode_topics
from vllm_fork.port.steps import Step
from vllm_fork.port.summary import follow_ups, upstream_changes, verdict
from vllm_fork.progress import count, printable
from vllm_fork.series.fork import Fork

_MAX_EXCERPT_LINES = 18
_MAX_LINE_LENGTH = 160
_DIFF_COLOURS = {"-": "red", "+": "green"}


def show_diff(lines: Sequence[str], max_lines: int | None, indent: int = 6) -> None:
    margin = " " * indent
    shown = lines[:max_lines]
    for line in shown:
        # Not through `say`, which would rewrite any `port.py` in the code.
        text = printable(f"{margin}{line[:_MAX_LINE_LENGTH]}".rstrip())
        print(paint(text, _DIFF_COLOURS.get(line[:1], "dim")))
    if len(lines) > len(shown):
        say(f"{margin}({count(len(lines) - len(shown), 'more line')})", "dim")


def show_cause(cause: dict[str, Any], excerpt: Sequence[str] = (), hunks: Sequence[str] = ()) -> None:
    path = cause["path"]
    symbol = cause["symbol"]
    say(f"  {path}" if symbol == path else f"  {path}: {symbol}")
    say(f"    Upstream {cause['detail']}{where_in_upstream(cause)}.")
    show_diff(excerpt, _MAX_EXCERPT_LINES)
    if hunks:
        say("    The topic's hunk:")
        show_diff(hunks, _MAX_EXCERPT_LINES)


def show_next_steps(fork: Fork, topic: str, conflicts: list[str]) -> None:
    say()
    if conflicts:
        say("Resolve the conflicts (a file that upstream removed goes with `git rm`):")
    else:
        say(f"Edit {topic} in {fork.engine_path}")
    for path in conflicts:
        say(f"  {os.path.relpath(fork.engine_path / path)}")
    say(f"`port.py review {topic}` shows all that upstream changed under it. `port.py test` runs its tests.")
    say('Then go on with `port.py --continue -m "why"`.')
    say(f'If this release does not need {topic}: `port.py --retire -m "why"`. To give up: `port.py --abort`.')


def _show_stop(step: Step, steps: list[Step]) -> None:
    say(f"Stop at {step.topic.name}: {step.topic.subject}", "bold")
    if step.why:
        say(f"  {step.why[0].upper()}{step.why[1:]}.")
    for cause in step.causes:
        show_cause(cause.to_json(), cause.excerpt, cause.hunks)
    for other in steps:
        if other.blocked_by == step.topic.name:
            say(f"  It blocks {other.topic.name}, which {other.why}.")


def _note_on(step: Step) -> str:
    if step.outcome in ("stopped", "moved") and step.causes:
        first = step.causes[0]
        summary = f"{first.symbol}: {first.change}"
        if first.to:
            summary += f" to {first.to}"
        if len(step.causes) > 1:
            summary += f", and {len(step.causes) - 1} more"
        return summary
    return step.resolution or step.why


def _show_review(report: Report) -> None:
    topics = decode_topics([step.to_json() for step in report.plan.steps])
    lines = upstream_changes(topics) + follow_ups(topics)
    if not lines:
        return
    say()
    say("Needs a look:", "bold")
    for line in lines:
        say(f"  {line}")
    if report.state == "done" and any(step.review for step in report.plan.steps):
        say("  `port.py review` shows those changes beside the topics' hunks.")


def _show_upgrade(report: Report) -> None:
    lines = overview(report.upgrade.changes)
    if lines and report.old != report.new:
        say()
        say("For operators:", "bold")
        for line in lines:
            say(f"  {line}")
        say(f"  `port.py changes {report.old.tag} {report.new.tag}` lists them all.")
    say_findings(report.upgrade.deployment.findings)


def _show_ending(fork: Fork, report: Report) -> None:
    tag = report.new.tag
    if report.state == "dry-run":
        say(f"This was a dry run: nothing changed. To port, run `port.py {tag}`.")
        return
    assert report.proof
    place = f"{os.path.relpath(fork.engine_path)}/" if fork.layout.engine else "The branch"
    say(f"{place} holds {tag} and {count(len(report.plan.series.topics), 'topic')}.", "green")
    say(f"The release plus the patches equals the branch: {report.proof['differing_files']} differing files.")
    if report.state == "done":
        record = os.path.relpath(fork.home / record_path(tag, ".md"))
        commit = "Commit what changed. " if fork.layout.has_patches else ""
        say(f"The record is {record}. {commit}To revert it: `port.py undo`.")
    _show_verdict(report)


def _show_verdict(report: Report) -> None:
    line = verdict(decode_port(report.to_json()))
    if report.evidence and report.evidence["untested"]:
        line += " Run `port.py test` (it builds a 9 GB environment once)."
    say(line, "green" if line.startswith("Proven") else "yellow")


def show_report(fork: Fork, report: Report) -> None:
    steps = report.plan.steps
    stop = report.plan.stop
    move = f"{report.old.tag} -> {report.new.tag}"
    if report.old == report.new:
        move = f"Already on {report.new.tag}"
    say(f"{move}: {tally([step.outcome for step in steps])}", "bold")
    if report.state == "stopped" and stop and stop.merge:
        _show_stop(stop, steps)
        if ahead := [step.topic.name for step in steps if step.outcome == "stopped" and step is not stop]:
            say(f"\nStops still to come: {', '.join(ahead)}.")
        show_next_steps(fork, stop.topic.name, list(stop.merge.stages))
        return
    say_table([step.outcome, step.topic.name, _note_on(step)] for step in steps)
    for step in steps:
        if step.outcome == "stopped":
            say()
            _show_stop(step, steps)
    _show_review(report)
    _show_upgrade(report)
    say()
    say_findings(report.findings)
    fixable = sum(bool(finding.fixable) for finding in report.findings)
    if fixable and report.state == "done":
        say(f"`port.py scan --fix` has an edit for {fixable} of these, and `port.py scan --diff` shows it.")
    if report.scan:
        checked = count(report.scan["checked"], "reference")
        total = count(len(report.findings) + len(report.upgrade.deployment.findings), "finding")
        say(f"The scan checked {checked}. In all, {total}.")
    if report.state == "done" and any(each.severity == "error" for each in report.findings):
        say(f"To fit a topic to this release alone, run `port.py {report.new.tag} --edit TOPIC`.")
    _show_ending(fork, report)
