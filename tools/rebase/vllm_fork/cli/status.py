"""Show the pin, the topics, and whether anything is unsaved or waits for you."""

import argparse
from collections.abc import Sequence
from typing import Any

from vllm_fork.cli.screen import say, say_json, say_table
from vllm_fork.errors import Exit
from vllm_fork.progress import count, first_of
from vllm_fork.series.checkout import BRANCH, dropped_topics, sync_state
from vllm_fork.series.engine import STOP, Engine
from vllm_fork.series.fork import Fork
from vllm_fork.series.session import peek
from vllm_fork.series.stored import Stored
from vllm_fork.series.topic import Topic
from vllm_fork.testing.evidence import EvidenceStore, id_on_disk


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _entry(topic: Topic) -> dict[str, Any]:
    return {
        "name": topic.name,
        "subject": topic.subject,
        "commit": topic.commit or None,
        "upstream_status": topic.trailer("Upstream-Status"),
    }


def _evidence(engine: Engine, tag: str, topics: Sequence[Topic]) -> dict[str, Any]:
    found = EvidenceStore(engine, tag).assess(id_on_disk(engine), topics)
    return {"tests": found.tests, "evidence": found.to_json()}


def _status(fork: Fork, engine: Engine) -> dict[str, Any]:
    status = {
        "pin": fork.config.pin.tag,
        "topics": [],
        "unsaved": False,
        "engine": engine.exists,
        "behind": False,
        "port": None,
        "branch": None,
        "git_operation": None,
        "dropped": [],
        "tests": "none",
        "evidence": None,
    }
    if not engine.exists:
        patches = Stored(fork.home).patches().items()
        return status | {"topics": [_entry(Topic(name, each.author, each.message)) for name, each in patches]}
    if engine.state_file(STOP).exists():
        from vllm_fork.port.stop import Stop

        stop = Stop.require(engine)
        topics = engine.series(stop.origin.pin, stop.origin.head).topics
        port = {"new": stop.target.tag, "topic": stop.report, "conflicts": stop.conflicts}
        return status | {
            "pin": stop.origin.pin.tag,
            "topics": list(map(_entry, topics)),
            "unsaved": True,
            "port": port,
            **_evidence(engine, stop.target.tag, topics),
        }
    now = sync_state(engine)
    series = engine.series(engine.synced_pin() if now.topics_changed else None)
    branch = engine.branch()
    return status | {
        "topics": list(map(_entry, series.topics)),
        "unsaved": now.new_commits or any(engine.changed_files()),
        "behind": now.topics_changed,
        "branch": branch and branch.removeprefix("refs/heads/"),
        "git_operation": engine.git_operation(),
        "dropped": dropped_topics(engine, series) if now.new_commits else [],
        **_evidence(engine, series.pin.tag, series.topics),
    }


def _show_branch(engine: Engine, status: dict[str, Any]) -> None:
    if not status["branch"]:
        say(f"No branch is checked out in {engine.label}.", "yellow")
    elif not engine.fork.standalone and f"refs/heads/{status['branch']}" != BRANCH:
        say(f"The branch {status['branch']} is checked out in {engine.label}.", "yellow")


def _show_evidence(evidence: dict[str, Any]) -> None:
    if evidence["tests"] == "passed":
        say("The topics' tests passed on this tree.", "green")
    elif evidence["tests"] == "failed":
        say("The tests failed on this tree:", "red")
        say_table([failure] for failure in evidence["test_failures"])
    elif evidence["topics"]:
        say(f"The tests of {first_of(evidence['untested'])} have not run on this tree.", "yellow")
    elif evidence["tests"] == "stale":
        say("The test results are stale: this tree has changed since. Run `port.py test`.", "yellow")
    elif evidence["untested"]:
        say("The topics' tests have not run. Run `port.py test`.", "yellow")
    if evidence["scan_errors"]:
        say("The last port or scan found errors in this tree:", "red")
        say_table([error] for error in evidence["scan_errors"])


def _show(fork: Fork, engine: Engine, status: dict[str, Any]) -> None:
    say(f"On {status['pin']}, with {count(len(status['topics']), 'topic')}.", "bold")
    say_table([topic["name"], topic["subject"]] for topic in status["topics"])
    if status["engine"] and not status["port"] and not status["git_operation"]:
        _show_evidence(status["evidence"])
        _show_branch(engine, status)
    if port := status["port"]:
        from vllm_fork.cli.port_screen import show_cause, show_next_steps

        say(f"\nThe port to {port['new']} has stopped at {port['topic']['name']}.", "yellow")
        for cause in port["topic"]["causes"]:
            show_cause(cause)
        show_next_steps(fork, port["topic"]["name"], port["conflicts"])
    elif not status["engine"]:
        say("engine/ is not laid out. Run `port.py checkout`.", "yellow")
    elif status["git_operation"]:
        say(f"A git {status['git_operation']} is under way in {engine.label}. Finish or abort it.", "yellow")
    elif status["behind"]:
        unsaved = " engine/ has unsaved work too." if status["unsaved"] else ""
        say(f"topics/ or the pin has changed.{unsaved} Run `port.py checkout`.", "yellow")
    elif status["dropped"]:
        say(
            f"engine/ lacks {', '.join(status['dropped'])}, which `port.py save` would delete from topics/.",
            "yellow",
        )
    elif status["unsaved"]:
        say(f"There is unsaved work in {engine.label}. Commit it, and run `port.py save`.", "yellow")
    else:
        say("Everything is saved.", "green")


def run(args: argparse.Namespace) -> int:
    fork = Fork.find(args.directory)
    engine = peek(fork)
    status = _status(fork, engine)
    if args.json:
        say_json(status)
    else:
        _show(fork, engine, status)
    return Exit.DONE
