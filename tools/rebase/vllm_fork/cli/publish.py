"""Write the standalone fork to DIR: a git repository with the engine at its top and one commit per topic.

Run it again to bring DIR up to date. Every published state keeps a tag. Nothing is pushed.
"""

import argparse
import shlex
from pathlib import Path

from vllm_fork.cli.options import add_override
from vllm_fork.cli.screen import say, say_json
from vllm_fork.errors import Exit
from vllm_fork.progress import count
from vllm_fork.series.fork import Fork
from vllm_fork.series.layout import TOOLING_TOPIC
from vllm_fork.series.session import opened
from vllm_fork.ship.publication import publish


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a new or empty folder, or one that was published to")
    add("--force", action="store_true", help="move commits that were made in DIR to another branch")
    add_override(parser)
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    with opened(Fork.find(args.directory)) as engine:
        done = publish(engine, args.folder, args.force, args.allow_unproven)
    series = done.series
    branch = done.branch.removeprefix("refs/heads/")
    if args.json:
        say_json(
            {
                "state": done.state,
                "pin": series.pin.tag,
                "head": series.head,
                "branch": branch,
                "tag": done.tag,
                "set_aside": done.set_aside,
                "topics": [{"name": topic.name} for topic in series.topics],
            }
        )
    elif done.state == "unchanged":
        say(f"{args.folder} is up to date, at {done.tag}.")
    else:
        if done.set_aside:
            say(f"The commits that were made there are kept on the branch {done.set_aside}.", "yellow")
        topics = count(sum(topic.name != TOOLING_TOPIC for topic in series.topics), "topic")
        say(f"{args.folder} holds {series.pin.tag}, the tool and {topics}, tagged {done.tag}.", "green")
        push = ["git", "-C", str(args.folder), "push", "--force-with-lease", "--tags", "origin", branch]
        say(f"To share it: {shlex.join(push)}")
    return Exit.DONE
