"""Show the pin, the topics, and whether anything is unsaved or waits for you."""

import argparse

import msgspec

from vllm_fork.cli.screen import say, say_json, say_table
from vllm_fork.errors import Exit
from vllm_fork.port.status import ForkStatus, status_of
from vllm_fork.progress import count, first_of
from vllm_fork.series.fork import Fork
from vllm_fork.series.layout import Layout
from vllm_fork.testing.evidence import Assessment


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _show_branch(layout: Layout, branch: str | None) -> None:
    if not branch:
        say(f"No branch is checked out in {layout.label}.", "yellow")
    elif layout.branch not in (None, f"refs/heads/{branch}"):
        say(f"The branch {branch} is checked out in {layout.label}.", "yellow")


def _show_evidence(evidence: Assessment) -> None:
    if evidence.tests == "passed":
        say("The topics' tests passed on this tree.", "green")
    elif evidence.tests == "failed":
        say("The tests failed on this tree:", "red")
        say_table([failure] for failure in evidence.test_failures)
    elif evidence.topics:
        say(f"The tests of {first_of(evidence.untested)} have not run on this tree.", "yellow")
    elif evidence.tests == "stale":
        say("The test results are stale: this tree has changed since. Run `port.py test`.", "yellow")
    elif evidence.untested:
        say("The topics' tests have not run. Run `port.py test`.", "yellow")
    if evidence.scan_errors:
        say("The last port or scan found errors in this tree:", "red")
        say_table([error] for error in evidence.scan_errors)


def _show(fork: Fork, status: ForkStatus) -> None:
    say(f"On {status.pin}, with {count(len(status.topics), 'topic')}.", "bold")
    say_table([topic.name, topic.subject] for topic in status.topics)
    is_waiting = status.port or status.stopped_import or status.git_operation
    if status.evidence and not is_waiting:
        _show_evidence(status.evidence)
        _show_branch(fork.layout, status.branch)
    if port := status.port:
        from vllm_fork.cli.port_screen import show_cause, show_next_steps

        say(f"\nThe port to {port.new} has stopped at {port.topic['name']}.", "yellow")
        for cause in port.topic["causes"]:
            show_cause(cause)
        show_next_steps(fork, port.topic["name"], port.conflicts)
    elif stop := status.stopped_import:
        from vllm_fork.cli.import_ import show_next_steps_of_import

        say(f"\nThe import has stopped at {stop.source}.", "yellow")
        show_next_steps_of_import(stop.conflicts, fork.layout.label)
    elif not status.engine:
        say("engine/ is not checked out. Run `port.py checkout`.", "yellow")
    elif status.git_operation:
        say(
            f"A git {status.git_operation} is under way in {fork.layout.label}. Finish or abort it.",
            "yellow",
        )
    elif status.behind:
        unsaved = " engine/ has unsaved work too." if status.unsaved else ""
        say(f"topics/ or the pin has changed.{unsaved} Run `port.py checkout`.", "yellow")
    elif status.dropped:
        say(
            f"engine/ lacks {', '.join(status.dropped)}, which `port.py save` would delete from topics/.",
            "yellow",
        )
    elif status.unsaved:
        say(f"There is unsaved work in {fork.layout.label}. Commit it, and run `port.py save`.", "yellow")
    else:
        say("Everything is saved.", "green")


def run(args: argparse.Namespace) -> int:
    fork = Fork.find(args.directory)
    status = status_of(fork)
    if args.json:
        say_json(msgspec.to_builtins(status))
    else:
        _show(fork, status)
    return Exit.DONE
