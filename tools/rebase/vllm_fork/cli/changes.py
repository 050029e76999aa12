"""Show what a release changes for an operator. It needs no fork, and imports nothing of vLLM.

It compares flags, variables, config keys, defaults, choices, routes, request fields, metrics, models,
parsers, protocol versions and direct dependencies. What touches your deployment files comes first.
"""

import argparse
from pathlib import Path

from vllm_fork.changes.report import Upgrade, upgrade_report
from vllm_fork.changes.wording import sections
from vllm_fork.cli.screen import say, say_findings, say_json
from vllm_fork.errors import BadInput, Exit
from vllm_fork.progress import count
from vllm_fork.series.fork import Fork, find_home
from vllm_fork.upstream.archives import ArchiveSource
from vllm_fork.upstream.release import Release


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


def _fork(directory: Path | None) -> Fork | None:
    if directory:
        return Fork.find(directory)
    try:
        home = find_home(None)
    except BadInput:
        return None
    return Fork(home)  # A wrong fork.toml is an error: its deployment files would go unchecked.


def _releases(fork: Fork | None, wanted: list[str]) -> list[Release]:
    source = fork.source if fork else ArchiveSource()
    pinned = {fork.config.pin.tag: fork.config.pin} if fork else {}
    return [source.fetch(pinned.get(tag) or source.resolve(tag)) for tag in wanted]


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
    fork = _fork(args.directory)
    old, new = _releases(fork, [args.old, args.new])
    root = Path.cwd()
    files = args.deployment
    if fork and not files:
        root = fork.root
        files = fork.config.deployment
    upgrade = upgrade_report((old.tree, new.tree), (old.tag, new.tag), root, files)
    if args.json:
        say_json({"old": old.tag, "new": new.tag, **upgrade.to_json()})
    else:
        _show(old.tag, new.tag, upgrade)
    return Exit.FINDINGS if upgrade.deployment.is_broken else Exit.DONE
