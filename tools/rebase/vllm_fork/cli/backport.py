"""Bring a later release's change back to the pin, with the helpers that it needs, as a new topic."""

import argparse
from typing import Any

from vllm_fork.backport.pipeline import BackportReport, BackportRequest, backport
from vllm_fork.cli.screen import say, say_findings, say_json, say_table
from vllm_fork.findings import exit_code_for
from vllm_fork.progress import count
from vllm_fork.series.fork import Fork
from vllm_fork.series.session import opened


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="TAG", help="a later release; with a git upstream, also a commit")
    add(
        "picks",
        nargs="*",
        metavar="PATH[::SYMBOL]",
        help="a file or folder, or a function, class or constant",
    )
    add("--name", help="the topic's name")
    add("-m", "--message", metavar="SUBJECT", help="the topic's subject")
    add("--link", metavar="URL", help="upstream's pull request, for Upstream-Status")
    add("--test", action="append", default=[], metavar="ID", help="a pytest id, for the Test trailer")
    add("--dry-run", action="store_true", help="say what would be taken, and change nothing")
    add("--json", action="store_true", help="print one JSON object")


def _to_json(report: BackportReport) -> dict[str, Any]:
    return {
        "topic": report.topic.name,
        "source": report.source,
        "pin": report.pin,
        "head": report.topic.commit,
        "taken": list(map(str, report.taken)),
        "brought": list(map(str, report.brought)),
        "differing": list(map(str, report.differing)),
        "files": report.files,
        "findings": [finding.to_json() for finding in report.findings],
    }


def _show(report: BackportReport, dry_run: bool) -> None:
    rows = [["taken", str(place)] for place in report.taken]
    say_table(rows + [["needed", str(place)] for place in report.brought])
    if report.differing:
        say(
            f"These differ in {report.source} too, and were left. Name any that belong to the change:",
            "yellow",
        )
        say_table([str(place)] for place in report.differing)
    say_findings(report.findings)
    summary = f"{count(len(report.files), 'file')}, {count(len(report.findings), 'finding')}"
    if dry_run:
        say(f"This was a dry run of {report.topic.name}: {summary}.")
    else:
        say(f"Saved {report.topic.name} on {report.pin}: {summary}. It retires at {report.source}.")


def run(args: argparse.Namespace) -> int:
    request = BackportRequest(
        args.source, args.picks, args.name, args.message, args.link, args.test, args.dry_run
    )
    with opened(Fork.find(args.directory)) as engine:
        report = backport(engine, request)
    if args.json:
        say_json(_to_json(report))
    else:
        _show(report, args.dry_run)
    return exit_code_for(report.findings)
