"""Turn patches, folders of patches, or folders of whole files into topics."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vllm_fork.cli.screen import say, say_findings, say_json, say_table
from vllm_fork.errors import Exit
from vllm_fork.intake.importer import Arrival, faults_of, import_paths
from vllm_fork.intake.overlays import Overlaid
from vllm_fork.progress import count
from vllm_fork.series.fork import Fork
from vllm_fork.series.session import opened


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="a patch, a mailbox, a series file or a folder")
    add("--base", metavar="TAG", help="the release that they were cut against (default: find it)")
    add("--overlay", action="store_true", help="take every PATH as whole files, not as patches")
    add("--dry-run", action="store_true", help="say what would be imported, and change nothing")
    add("--json", action="store_true", help="print one JSON object")


def _entry(arrival: Arrival) -> dict[str, Any]:
    files = [each.to_json() for each in arrival.files]
    return {"from": arrival.origin, "how": arrival.how} | ({"files": files} if files else {})


def arrivals_json(arrivals: Sequence[Arrival]) -> dict[str, Any]:
    return {
        "topics": [{"name": each.name} | _entry(each) for each in arrivals if each.name],
        "skipped": [_entry(each) for each in arrivals if not each.name],
    }


def show_arrivals(arrivals: Sequence[Arrival]) -> None:
    say_table(
        [each.name or "(skipped)", each.origin, each.how if each.name else "the fork has all of it"]
        for each in arrivals
    )


def _show_file(file: Overlaid, pin: str) -> None:
    if file.base is None:
        say(f"{file.path} is a new file.")
        return
    say(
        f"{file.path} was cut from {file.base}"
        + ("." if file.has_own_change else ", and has no change of its own.")
    )
    if file.undone:
        say(f"  The overlay had been undoing {file.undone}.", "yellow")
    if file.is_newer:
        say(
            f"  Upstream's changes after {pin} are left out. To keep them, import with --base {pin}.",
            "yellow",
        )


def run(args: argparse.Namespace) -> int:
    fork = Fork.find(args.directory)
    with opened(fork) as engine:
        before = engine.store.tree_of(engine.head())
        arrivals = import_paths(engine, args.paths, args.base, args.overlay, args.dry_run)
        findings = faults_of(arrivals, before)
        head, pin = engine.head(), fork.config.pin.tag
    exit_code = Exit.FINDINGS if findings else Exit.DONE
    if args.json:
        listed = [finding.to_json() for finding in findings]
        say_json({"pin": pin, "head": head} | arrivals_json(arrivals) | {"findings": listed})
        return exit_code
    for file in (file for each in arrivals for file in each.files):
        _show_file(file, pin)
    show_arrivals(arrivals)
    say_findings(findings)
    topics = count(sum(bool(each.name) for each in arrivals), "topic")
    if args.dry_run:
        say(f"This was a dry run: {topics} would be imported.")
    else:
        say(f"Imported {topics} on {pin}. `port.py check` names the trailers that are still missing.")
    return exit_code
