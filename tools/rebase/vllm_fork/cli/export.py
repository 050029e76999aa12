"""Prepare one topic as an upstream pull request, or the series for someone else's build. Nothing is sent."""

import argparse
import os
from dataclasses import replace
from pathlib import Path
from typing import get_args

from vllm_fork.cli import export_series
from vllm_fork.cli.options import add_override
from vllm_fork.cli.screen import say, say_findings, say_json
from vllm_fork.errors import BadInput, Exit
from vllm_fork.git.objects import to_bytes
from vllm_fork.git.remotes import local_path
from vllm_fork.git.repo import Repo
from vllm_fork.progress import first_of, printable
from vllm_fork.series.fork import Fork
from vllm_fork.series.save import canonical
from vllm_fork.series.session import opened
from vllm_fork.series.topic import Series
from vllm_fork.ship.export.body import BODY, body_for
from vllm_fork.ship.export.commands import commands_for
from vllm_fork.ship.export.folder import require_folder, write_folder
from vllm_fork.ship.export.mail import signer_in, title_of
from vllm_fork.ship.export.series import Form
from vllm_fork.ship.export.topic import Export, prepare, workbench
from vllm_fork.system.files import write_whole
from vllm_fork.upstream.release import Release

_DEFAULT_FOLDER = "outgoing"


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


def _read(fork: Fork, name: str) -> Series:
    """The lock is held only for this, and not while the tests run."""
    with opened(fork) as engine:
        series = canonical(engine, engine.series())
        series.select([name])
        engine.store.flush()
        return series


def _onto(fork: Fork, args: argparse.Namespace) -> Release | None:
    if args.clone is None and args.onto is None:
        return None
    upstream = fork.config.upstream
    if args.clone is not None:
        upstream = replace(upstream, git=str(local_path(args.clone, Path.cwd()) or args.clone))
    source = upstream.source(fork.root)
    try:
        return source.fetch(source.resolve(args.onto or "HEAD"))
    except BadInput as fault:
        if upstream.git:
            raise
        raise BadInput(fault.message, f"For a ref of a clone, add --clone CLONE. {fault.hint}") from None


def _show(export: Export, folder: Path, commands: list[str], signed: bool) -> None:
    evidence = export.evidence
    lint = export.lint
    say(f"{title_of(export.topic)} (on {export.onto})", "bold")
    for name in (*export.patches, BODY):
        say(f"  {os.path.relpath(folder / name)}")
    for name, why in export.selection.undeclared.items():
        say(f"{name} is included, because {why}. Name it in `Depends-On:`.", "yellow")
    for name in export.selection.absent:
        say(f"{name} is left out: it is retired, or no topic.")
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
    for command in commands:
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
    fork = Fork.find(args.directory)
    series = _read(fork, args.topic)
    engine = Repo(fork.engine_path)
    folder = (args.output or fork.home / _DEFAULT_FOLDER / args.topic).resolve()
    require_folder(folder)
    homes = [Repo(path) for path in (fork.engine_path, fork.root) if (path / ".git").exists()]
    signer = signer_in(homes) if args.signoff else None
    onto = _onto(fork, args)
    with workbench(engine, *([onto.store.repo] if onto else [])) as store:
        export = prepare(
            store,
            series,
            args.topic,
            onto=onto,
            signer=signer,
            index=fork.config.wheel_index,
            test=not args.no_tests,
        )
        body = to_bytes(body_for(export))
    write_folder(folder, export.patches | {BODY: body}, args.force)
    if not args.output:
        write_whole(folder.parent / ".gitignore", b"*\n")
    commands = commands_for(fork, export, folder, onto.pin if onto else None)
    evidence = export.evidence
    if args.json:
        say_json(
            {
                "topic": args.topic,
                "title": title_of(export.topic),
                "onto": export.onto,
                "patches": [str(folder / name) for name in export.patches],
                "body": str(folder / BODY),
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
                "commands": commands,
            }
        )
    else:
        _show(export, folder, commands, bool(signer))
    if any(finding.severity == "error" for finding in export.findings):
        return Exit.FINDINGS
    return Exit.DONE
