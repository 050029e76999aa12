"""`export --series`: its options and its screen."""

import argparse
import os
import shlex

from vllm_fork.cli.screen import say, say_findings, say_json
from vllm_fork.errors import BadInput, Exit
from vllm_fork.git.repo import Repo
from vllm_fork.progress import count, first_of
from vllm_fork.series.fork import Fork
from vllm_fork.ship.export.folder import require_folder, write_folder
from vllm_fork.ship.export.series import CHECK, Form, export_series, read_series
from vllm_fork.ship.export.topic import workbench

# Importing vLLM would be slow, and would log to standard output.
_PRINT_PACKAGE = 'import importlib.util as u; print(*u.find_spec("vllm").submodule_search_locations)'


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


def _commands(form: Form, folder: str) -> list[str]:
    """Shell lines that apply the export. Each runs only if the one before it succeeded."""
    quoted = shlex.quote(folder)
    check = f"python3 {quoted}/{CHECK}"
    if form == "mail":
        return [f"{check} .", f"git am {quoted}/*.patch"]
    if form == "overlay":
        apply = f'cp -R {quoted}/vllm/. "$VLLM"'
    else:
        apply = f'(for p in $(cat {quoted}/series); do patch -p1 -F0 -d "$VLLM" < {quoted}/$p || exit; done)'
    return [check, f"VLLM=$(python3 -c '{_PRINT_PACKAGE}')", apply, f"{check} --applied"]


def run(args: argparse.Namespace) -> int:
    _require_options(args)
    form: Form = args.form or "mail"
    folder = args.output.resolve()
    require_folder(folder)
    fork = Fork.find(args.directory)
    series = read_series(fork, form, args.allow_unproven)
    with workbench(Repo(fork.engine_path)) as store:
        export = export_series(store, series, form)
    write_folder(folder, export.files, args.force, export.executables)

    commands = _commands(form, str(folder))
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
    if any(finding.severity == "error" for finding in export.findings):
        return Exit.FINDINGS
    return Exit.DONE
