"""Prepare one topic as an upstream pull request, or the series for someone else's build. Nothing is sent."""

import argparse
import os
from pathlib import Path
from typing import Any, get_args

from vllm_fork.cli import export_series
from vllm_fork.cli.options import add_override
from vllm_fork.cli.screen import say, say_findings, say_json
from vllm_fork.errors import BadInput
from vllm_fork.findings import exit_code_for
from vllm_fork.progress import first_of, printable
from vllm_fork.series.fork import Fork
from vllm_fork.ship.export.body import BODY
from vllm_fork.ship.export.mail import title_of
from vllm_fork.ship.export.pull_request import ExportOptions, PullRequest, write_pull_request
from vllm_fork.ship.export.series import Form


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("topic", nargs="?", metavar="TOPIC", help="the topic to send upstream")
    add("--series", action="store_true", help="write the whole series instead; needs -o")
    add("--as", dest="form", choices=get_args(Form), help="the form of the series (default: mail)")
    add("-o", "--output", type=Path, metavar="DIR", help="where to write (default: outgoing/TOPIC)")
    add("--onto", metavar="REF", help="cut the patches against this ref or release (default: the pin)")
    add("--clone", metavar="CLONE", help="the clone of upstream that has REF, as a folder or a URL")
    add("--signoff", action="store_true", help="add Signed-off-by, with your own git identity")
    add("--no-tests", action="store_true", help="do not run the topic's tests for the body")
    add("--force", action="store_true", help="write over files in DIR that have been edited")
    add_override(parser)
    add("--json", action="store_true", help="print one JSON object")


def _to_json(written: PullRequest) -> dict[str, Any]:
    export = written.export
    evidence = export.evidence
    return {
        "topic": export.topic.name,
        "title": title_of(export.topic),
        "onto": export.onto,
        "patches": [str(written.folder / name) for name in export.patches],
        "body": str(written.folder / BODY),
        "undeclared": export.selection.undeclared,
        "left_out": export.selection.absent + export.upstream_has,
        "tests": {
            "stock": evidence.red and evidence.red.to_json(),
            "patched": evidence.green and evidence.green.to_json(),
            "not_run": evidence.not_run,
        },
        "ruff_not_run": export.lint.not_run,
        "harness": export.harness,
        "hooks": {"passed": export.hooks.passed, "not_run": export.hooks.not_run},
        "findings": [finding.to_json() for finding in export.findings],
        "commands": written.commands,
    }


def _show(written: PullRequest, signed: bool) -> None:
    export = written.export
    evidence = export.evidence
    lint = export.lint
    say(f"{title_of(export.topic)} (on {export.onto})", "bold")
    for name in (*export.patches, BODY):
        say(f"  {os.path.relpath(written.folder / name)}")
    for name, why in export.selection.undeclared.items():
        say(f"{name} is included, because {why}. Name it in `Depends-On:`.", "yellow")
    for name in export.selection.absent:
        say(f"{name} is left out: it is retired, or is not a topic.")
    for name in export.upstream_has:
        say(f"{name} is left out: {export.onto} has all of it.")
    if export.harness:
        say(f"The fork's own tests are left out: {first_of(export.harness)}.")
    if evidence.red and evidence.green:
        say(f"Tests on stock {evidence.tag}: {evidence.red.counts}. Patched: {evidence.green.counts}.")
    else:
        say(f"The tests were not run: {evidence.not_run}.", "yellow")
    if lint.not_run:
        say(f"Ruff was not run: {lint.not_run}.", "yellow")
    elif not lint.findings:
        say("Ruff passes with upstream's settings.")
    if export.hooks.passed:
        say(f"Upstream's offline hooks that pass: {len(export.hooks.passed)}.")
    for hook, why in export.hooks.not_run.items():
        say(f"The hook {hook} gave no verdict: {why}.", "yellow")
    say_findings(export.findings)
    say()
    if not signed:
        say("Upstream wants your sign-off: add --signoff once you have read the patches.")
    say(f"Nothing was sent. Fill in the two marked lines of {BODY}. Then, in your clone of upstream:")
    for command in written.commands:
        print(f"  {printable(command)}")


def run(args: argparse.Namespace) -> int:
    # A caller of the first release passes a namespace that lacks these options.
    if getattr(args, "series", False):
        return export_series.run(args)
    if getattr(args, "form", None):
        raise BadInput("--as is for the whole series.", "Add --series, and name no topic.")
    if not args.topic:
        raise BadInput(
            "No topic is named.", "Run `port.py export TOPIC`, or `port.py export --series -o DIR`."
        )
    options = ExportOptions(args.output, args.onto, args.clone, args.signoff, not args.no_tests, args.force)
    written = write_pull_request(Fork.find(args.directory), args.topic, options)
    if args.json:
        say_json(_to_json(written))
    else:
        _show(written, args.signoff)
    return exit_code_for(written.export.findings)
