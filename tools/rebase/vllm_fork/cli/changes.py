"""Show what a release changes for an operator. It needs no fork, and imports nothing of vLLM.

It compares flags, variables, config keys, defaults, choices, routes, request fields, metrics, models,
parsers, protocol versions and direct dependencies. What touches your deployment files comes first.
"""

import argparse

from vllm_fork.changes.report import Upgrade, compare_releases
from vllm_fork.changes.wording import sections
from vllm_fork.cli.screen import say, say_findings, say_json
from vllm_fork.findings import exit_code_for
from vllm_fork.progress import count
from vllm_fork.series.fork import Fork


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("old", metavar="OLD", help="the release that you run: v0.35.0 or 0.35.0")
    add("new", metavar="NEW", help="the release that you move to, or latest")
    add(
        "--deployment",
        action="append",
        default=[],
        metavar="PATH",
        help="a deployment file, folder or glob (default: those in fork.toml)",
    )
    add("--json", action="store_true", help="print one JSON object")


def _show(old: str, new: str, upgrade: Upgrade) -> None:
    say(f"{old} -> {new}: {count(len(upgrade.changes), 'change')}", "bold")
    if files := upgrade.deployment.files:
        touching = [change for change in upgrade.changes if change.touches]
        say(f"Read {count(len(files), 'deployment file')}: {count(len(touching), 'change')} there.")
        say_findings(upgrade.deployment.findings)
    for title, lines in sections(upgrade.changes).items():
        say()
        say(title, "bold")
        for line in lines:
            say(f"  {line.replace('`', '')}")


def run(args: argparse.Namespace) -> int:
    old, new, upgrade = compare_releases(
        Fork.find_if_any(args.directory), args.old, args.new, args.deployment
    )
    if args.json:
        say_json({"old": old, "new": new, **upgrade.to_json()})
    else:
        _show(old, new, upgrade)
    return exit_code_for(upgrade.deployment.findings)
