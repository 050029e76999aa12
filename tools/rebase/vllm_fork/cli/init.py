"""Start an empty fork of a release, with engine/ checked out."""

import argparse
from pathlib import Path

from vllm_fork.cli.screen import say, say_json
from vllm_fork.errors import Exit
from vllm_fork.series.fork import Upstream
from vllm_fork.series.starting import start_fork


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tag", metavar="TAG", help="the release: v0.33.0, 0.33.0 or latest")
    parser.add_argument("--name", default="fork", help="the fork's name in version numbers (default: fork)")
    parser.add_argument("--package", default="vllm", help="upstream's name on the index (default: vllm)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    root = (args.directory or Path.cwd()).resolve()
    fork = start_fork(root, args.tag, Upstream(args.package), args.name)
    if args.json:
        say_json({"pin": fork.config.pin.tag, "engine": str(fork.engine_path)})
    else:
        say(f"Started a fork of {fork.config.pin.tag} in {root}.")
        say("Make one commit per fix in engine/, then run `port.py save`.")
    return Exit.DONE
