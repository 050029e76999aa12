"""`export --series`: its options and its screen."""

import argparse
import os

from vllm_fork.cli.screen import say, say_findings, say_json
from vllm_fork.errors import BadInput
from vllm_fork.findings import exit_code_for
from vllm_fork.progress import count, first_of
from vllm_fork.series.fork import Fork
from vllm_fork.ship.export.series import (
    CHECK,
    Form,
    commands_to_apply,
    write_series,
)


def _require_options(args: argparse.Namespace) -> None:
    for_one_topic = {
        "TOPIC": args.topic,
        "--onto": args.onto,
        "--clone": args.clone,
        "--signoff": args.signoff,
    }
    for name, value in for_one_topic.items():
        if value:
            raise BadInput(f"{name} is for a pull request, and --series for a build.", "Leave one out.")
    if args.output is None:
        raise BadInput("--series needs a folder to write to.", "Name one with -o DIR.")


def run(args: argparse.Namespace) -> int:
    _require_options(args)
    form: Form = args.form or "mail"
    folder = args.output.resolve()
    series, export = write_series(Fork.find(args.directory), form, folder, args.force, args.allow_unproven)
    commands = commands_to_apply(form, folder)
    if args.json:
        say_json(
            {
                "form": form,
                "pin": series.pin.tag,
                "folder": str(folder),
                "patches": export.patches,
                "files": sorted(export.files),
                "check": str(folder / CHECK),
                "left_out": export.left_out,
                "findings": [finding.to_json() for finding in export.findings],
                "commands": commands,
            }
        )
    else:
        say(f"Wrote {count(len(series.topics), 'topic')} on {series.pin.tag} to {os.path.relpath(folder)}.")
        say_findings(export.findings)
        if export.left_out:
            say(f"Left out: {first_of(export.left_out)}.")
        say("To apply it, in vLLM's source tree:" if form == "mail" else "To apply it, with vLLM's Python:")
        say("  " + " &&\n  ".join(commands))
    return exit_code_for(export.findings)
