"""Turn patches, folders of patches, or folders of whole files into topics."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from vllm_fork.cli.screen import say, say_findings, say_json, say_table
from vllm_fork.errors import BadInput, Exit
from vllm_fork.intake.importer import ImportResult, continue_import, run_import
from vllm_fork.intake.options import ImportOptions
from vllm_fork.intake.overlays import Nightly, OverlayReport
from vllm_fork.intake.pending import PendingTopic
from vllm_fork.intake.stop import REJECTS, abort
from vllm_fork.progress import count
from vllm_fork.series.fork import Fork
from vllm_fork.series.session import opened


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="a patch, a mailbox, a series file or a folder")
    add(
        "--base",
        action="append",
        default=[],
        metavar="[FILE=]TAG",
        help="the release that all, or one file, were cut against; may be repeated (default: find it)",
    )
    add("--overlay", action="store_true", help="take every PATH as whole files, not as patches")
    add("--ignore-whitespace", action="store_true", help="take a hunk whose lines differ only in white space")
    add("--replace", action="store_true", help="update the topics that an earlier import of these files made")
    add(
        "--trailer",
        action="append",
        default=[],
        metavar="'KEY: VALUE'",
        help="give it to each topic that lacks one; may be repeated",
    )
    choice = parser.add_mutually_exclusive_group().add_argument
    choice("--skip-bad", action="store_true", help="leave out what does not fit, and import the rest")
    choice("--stop", action="store_true", help="stop at what does not fit, to finish it by hand in engine/")
    choice("--continue", dest="resume", action="store_true", help="go on after a stop")
    choice("--abort", action="store_true", help="end a stopped import; the topics before the stop stay")
    add("--dry-run", action="store_true", help="say what would be imported, and change nothing")
    add("--json", action="store_true", help="print one JSON object")


def _entry(arrival: PendingTopic) -> dict[str, Any]:
    entry: dict[str, Any] = {"from": arrival.origin, "how": arrival.how}
    if arrival.files:
        entry["files"] = [each.to_json() for each in arrival.files]
    return entry


def arrivals_json(arrivals: Sequence[PendingTopic]) -> dict[str, Any]:
    return {
        "topics": [{"name": each.name} | _entry(each) for each in arrivals if each.name],
        "skipped": [_entry(each) for each in arrivals if not each.name],
    }


def _remark(arrival: PendingTopic) -> str:
    return arrival.how if arrival.name else arrival.why_skipped


def show_arrivals(arrivals: Sequence[PendingTopic]) -> None:
    say_table([each.name or "(skipped)", each.origin, _remark(each)] for each in arrivals)


def _show_nightly(file: OverlayReport, nightly: Nightly, pin: str) -> None:
    changes = f"{nightly.has} of upstream's changes from {nightly.older} to {nightly.newer}"
    if not nightly.is_certain:
        advice = "If it was cut from a nightly, the topic holds more than your own lines."
    elif file.base == pin == nightly.older:
        advice = "They are not yours, so they get a topic of their own."
    else:
        advice = f"To take the whole difference as yours, import with --base {file.base}."
    say(f"  It has {changes}, and lacks {nightly.lacks}. {advice}", "yellow")


def _show_file(file: OverlayReport, pin: str) -> None:
    if file.base is None:
        say(f"{file.path} is a new file.")
        return
    origin = file.base
    if file.nightly and file.nightly.is_certain:
        origin = f"a nightly between {file.nightly.older} and {file.nightly.newer}"
    ending = "." if file.has_own_change else ", and has no change of its own."
    say(f"{file.path} was cut from {origin}{ending}")
    if file.nightly:
        _show_nightly(file, file.nightly, pin)
    if file.undone:
        say(f"  The overlay had been undoing {file.undone}.", "yellow")
    if file.is_newer:
        say(
            f"  Upstream's changes after {pin} are left out. To keep them, import with --base {pin}.",
            "yellow",
        )


def show_next_steps_of_import(conflicts: list[str], engine_label: str) -> None:
    if REJECTS in conflicts:
        task = f"What fits is in {engine_label}. Make the changes in {REJECTS} there by hand, and delete it."
    elif conflicts:
        task = f"Resolve the conflicts in {engine_label}: {', '.join(conflicts)}."
    else:
        task = f"Its hunks fit one by one. Check them with `git diff HEAD` in {engine_label}."
    say(task)
    say("Then run `port.py import --continue`. `port.py import --abort` gives up.")


def _show(result: ImportResult, pin: str, engine_label: str, dry_run: bool) -> None:
    for arrival in result.arrivals:
        for file in arrival.files:
            _show_file(file, pin)
    show_arrivals(result.arrivals)
    say_findings(result.findings)
    for refusal in result.refusals:
        say(f"Left out: {refusal.why}", "yellow")
    topics = count(sum(bool(each.name) for each in result.arrivals), "topic")
    if dry_run:
        if result.stop:
            say(f"It would stop at {result.stop.label}. {result.stop.why}", "yellow")
        say(f"This was a dry run: {topics} would be imported.")
        return
    say(f"Imported {topics} on {pin}.")
    if result.stop:
        say(f"Stopped: {result.stop.why}", "yellow")
        show_next_steps_of_import(result.stop.conflicts, engine_label)


def _json(result: ImportResult) -> dict[str, Any]:
    stop = result.stop
    return arrivals_json(result.arrivals) | {
        "findings": [finding.to_json() for finding in result.findings],
        "refused": [{"from": each.origin, "why": each.why} for each in result.refusals],
        "stop": stop and {"from": stop.label, "why": stop.why, "conflicts": stop.conflicts},
    }


def _options(args: argparse.Namespace) -> ImportOptions:
    options = ImportOptions(args.base, args.overlay, args.ignore_whitespace, args.replace, args.trailer)
    if args.resume or args.abort:
        if args.paths or args.dry_run or options != ImportOptions():
            raise BadInput("--continue and --abort take no paths or options.", "Run it again without them.")
    elif not args.paths:
        raise BadInput("Nothing is named to import.", "Run `port.py import PATH`.")
    if args.skip_bad:
        return msgspec.structs.replace(options, on_misfit="skip")
    if args.stop:
        return msgspec.structs.replace(options, on_misfit="stop")
    return options


def run(args: argparse.Namespace) -> int:
    options = _options(args)
    fork = Fork.find(args.directory)
    pin = fork.config.pin.tag
    with opened(fork) as engine:
        if args.abort:
            abort(engine)
            result = ImportResult()
        elif args.resume:
            result = continue_import(engine)
        else:
            result = run_import(engine, args.paths, options, args.dry_run)
        head = engine.head()
    if args.json:
        say_json({"pin": pin, "head": head} | _json(result))
    elif args.abort:
        say("The import is aborted. The topics before the stop stay.")
    else:
        _show(result, pin, engine.label, args.dry_run)
    if result.stop:
        return Exit.STOPPED
    return Exit.FINDINGS if result.refusals or result.findings else Exit.DONE
