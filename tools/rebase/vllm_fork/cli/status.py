"""Show the pin, the topics, and whether anything is unsaved or waits for you."""

import argparse
from typing import Any

from vllm_fork.cli.screen import say, say_json, say_table
from vllm_fork.errors import Exit
from vllm_fork.progress import count
from vllm_fork.series.checkout import standing
from vllm_fork.series.engine import STOP, Engine
from vllm_fork.series.fork import Fork
from vllm_fork.series.session import peek
from vllm_fork.series.stored import Stored
from vllm_fork.series.topic import Topic


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _entry(topic: Topic) -> dict[str, Any]:
    return {
        "name": topic.name,
        "subject": topic.subject,
        "commit": topic.commit or None,
        "upstream_status": topic.trailer("Upstream-Status"),
    }


def _status(fork: Fork, engine: Engine) -> dict[str, Any]:
    status = {
        "pin": fork.config.pin.tag,
        "topics": [],
        "unsaved": False,
        "engine": engine.exists,
        "behind": False,
        "port": None,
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
        }
    now = standing(engine)
    topics = engine.series(engine.synced_pin() if now.topics_changed else None).topics
    unsaved = now.new_commits or any(engine.changed_files())
    return status | {"topics": list(map(_entry, topics)), "unsaved": unsaved, "behind": now.topics_changed}


def _show(fork: Fork, engine: Engine, status: dict[str, Any]) -> None:
    say(f"On {status['pin']}, with {count(len(status['topics']), 'topic')}.", "bold")
    say_table([topic["name"], topic["subject"]] for topic in status["topics"])
    if port := status["port"]:
        from vllm_fork.cli.port_screen import show_cause, show_next_steps

        say(f"\nThe port to {port['new']} has stopped at {port['topic']['name']}.", "yellow")
        for cause in port["topic"]["causes"]:
            show_cause(cause)
        show_next_steps(fork, port["topic"]["name"], port["conflicts"])
    elif not status["engine"]:
        say("engine/ is not laid out. Run `port.py checkout`.", "yellow")
    elif status["behind"]:
        unsaved = " engine/ has unsaved work too." * status["unsaved"]
        say(f"topics/ or the pin has changed.{unsaved} Run `port.py checkout`.", "yellow")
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
