"""Start a fork with engine/ checked out: an empty one, or one with the commits of a branch as its topics."""

import argparse
from pathlib import Path
from typing import Any

from vllm_fork.cli.import_ import arrivals_json, show_arrivals
from vllm_fork.cli.screen import say, say_json
from vllm_fork.errors import BadInput, Exit
from vllm_fork.intake.new_fork import new_fork


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "tag",
        nargs="?",
        metavar="TAG",
        help="the release: v0.33.0, 0.33.0 or latest; with --upstream, any revision",
    )
    add(
        "--upstream", metavar="URL_OR_PATH", help="take releases from this git repository, not from the index"
    )
    add("--from-branch", metavar="BRANCH", help="adopt this branch's own commits; TAG defaults to its base")
    add(
        "--repo",
        metavar="URL_OR_PATH",
        help="where BRANCH is (default: the --upstream clone, else the one here)",
    )
    add("--name", default="fork", help="the fork's name in version numbers (default: fork)")
    add("--package", default="vllm", help="upstream's name on the index (default: vllm)")
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    if args.repo is not None and args.from_branch is None:
        raise BadInput("--repo goes with --from-branch.", "To take releases from git, use --upstream.")
    root = (args.directory or Path.cwd()).resolve()
    started = new_fork(
        root,
        args.tag,
        name=args.name,
        package=args.package,
        git=args.upstream,
        branch_name=args.from_branch,
        branch_repo=args.repo,
    )
    tag = started.fork.config.pin.tag
    if args.json:
        facts: dict[str, Any] = {"pin": tag, "engine": str(started.fork.engine_path)}
        if started.base:
            facts["base"] = started.base
        say_json(facts | arrivals_json(started.arrivals))
    else:
        show_arrivals(started.arrivals)
        say(f"Started a fork of {tag} in {root}.")
        say("Make one commit per fix in engine/, then run `port.py save`.")
    return Exit.DONE
