"""Undo the last port. It refuses if anything has been changed since."""

import argparse

from vllm_fork.cli.screen import say, say_json
from vllm_fork.errors import Exit
from vllm_fork.port.undo import undo
from vllm_fork.series.fork import Fork
from vllm_fork.series.session import opened


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    with opened(Fork.find(args.directory)) as engine:
        left, restored = undo(engine)
    if args.json:
        say_json({"old": left, "new": restored})
    else:
        say(f"Reverted the port to {left}. The fork is on {restored}.")
        say("Its commits are kept as refs/vllm-fork/undone.", "dim")
    return Exit.DONE
