"""Check out the pinned release in engine/, with one commit per patch in topics/."""

import argparse

from vllm_fork.cli.screen import say, say_json
from vllm_fork.errors import Exit
from vllm_fork.progress import count
from vllm_fork.series.checkout import check_out
from vllm_fork.series.fork import Fork
from vllm_fork.series.session import opened_as_is, require_no_stop


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="set unsaved work aside under a ref, and go on")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    fork = Fork.find(args.directory)
    with opened_as_is(fork) as engine:
        require_no_stop(engine)
        kept = check_out(engine, args.force)
        series = engine.series()
    if args.json:
        say_json({"pin": series.pin.tag, "head": series.head, "set_aside": kept})
        return Exit.DONE
    if kept:
        say(f"Your unsaved work is kept as {kept}.", "yellow")
    say(f"{series.pin.tag} and {count(len(series.topics), 'topic')} are checked out in {engine.label}.")
    return Exit.DONE
