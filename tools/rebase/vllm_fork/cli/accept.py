"""Run the same checks on two arms, and write JSON and a report. A is the baseline, and B the candidate.

An arm is `stock`, `fork`, a tag, a wheel, a launch command in quotes, or the URL of a running server.
With --merge, the arguments are instead the files or folders of earlier runs.
"""

import argparse
import signal
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from vllm_fork.accept.arms import KEY_VARIABLE
from vllm_fork.accept.checks import NAMES
from vllm_fork.accept.checks.verdict import FAIL, NO_CLAIM, PASS, UNPROVEN
from vllm_fork.accept.pipeline import Acceptance, AcceptResult, MeasurementInterrupted
from vllm_fork.accept.plan import AcceptOptions
from vllm_fork.accept.profile import BOOTS
from vllm_fork.accept.records import CheckRecord
from vllm_fork.accept.report import outcome, unproven_by_reason
from vllm_fork.accept.traffic import SIZES
from vllm_fork.cli.screen import say, say_error, say_json
from vllm_fork.errors import BadInput, Exit

_COLOURS = {FAIL: "red", PASS: "green", NO_CLAIM: None}


def _listed(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s A B [options]\n       %(prog)s --merge RUN... [-o DIR]"
    parser.epilog = f"checks: {', '.join(NAMES)}"
    add = parser.add_argument
    add("arms", nargs="+", metavar="A B", help="the two arms")
    add("--profile", type=Path, metavar="FILE", help="launch settings, in TOML")
    add("--pick", type=_listed, action="extend", metavar="NAME,...", help="run only these of its profiles")
    add("--model", help="the model to serve, or to ask a URL for")
    add("--names", type=_listed, metavar="A,B", help="what the report calls the arms")
    add(
        "--boots",
        type=int,
        metavar="N",
        help=f"of each arm; fewer show only large differences (default: {BOOTS})",
    )
    add("--together", action="store_true", help="boot both arms at once, and load them in turn")
    add("--at-once", type=int, metavar="N", help="start N boots of each arm at once; implies --together")
    add("--only", type=_listed, action="extend", metavar="CHECK,...", help="run only these checks")
    add("--skip", type=_listed, action="extend", metavar="CHECK,...", help="leave these checks unproven")
    add("--size", choices=SIZES, help="how much traffic to send (default: by the servers' speed)")
    add("--timeout", type=float, metavar="SECONDS", help="the silence after which a request has failed")
    add(
        "--api-key-env",
        type=_listed,
        metavar="VAR[,VAR]",
        help=f"holds a URL's key (default: {KEY_VARIABLE})",
    )
    add("--logs", type=Path, metavar="DIR", help="keep the servers' logs here")
    add("--merge", action="store_true", help="measure nothing: judge earlier runs as one, and render them")
    add("--no-plots", action="store_true", help="leave the plots out, so that matplotlib is not needed")
    add("-o", "--output", type=Path, metavar="DIR", help="default: in ports/accept/, linked from the record")
    add("--json", action="store_true", help="print one JSON object")


def _options(args: argparse.Namespace) -> AcceptOptions:
    # A caller of the first release passes a namespace that lacks the later options.
    names = {each.name for each in fields(AcceptOptions)}
    return AcceptOptions(**{name: value for name, value in vars(args).items() if name in names})


def _require_no_measuring(options: AcceptOptions) -> None:
    for name, value in vars(options).items():
        if value and name != "api_key_env":
            option = "--" + name.replace("_", "-")
            raise BadInput(f"--merge measures nothing, so it takes no {option}.", "Leave that option out.")


def _show(checks: Sequence[CheckRecord], page: Path) -> None:
    width = max(len(check["name"]) for check in checks)
    for check in (check for check in checks if check["status"] != UNPROVEN):
        say(f"{check['status']:9} {check['name']:{width}}  {check['summary']}", _COLOURS[check["status"]])
        if check["status"] != FAIL:
            continue
        for detail in check.get("details", [])[:3]:
            say(f"{'':{width + 12}}{detail}", "dim")
    if reasons := unproven_by_reason(checks):
        say("\nStill unproven:")
    for why, names in reasons.items():
        say(f"  {', '.join(names)}: {why}", "yellow")
    say(f"\n{outcome(checks)}. The report is {page}")


def _exit_code(result: AcceptResult) -> Exit:
    statuses = {check["status"] for check in result.checks}
    if statuses == {UNPROVEN}:
        say_error("No check could run.", "The report says why. Fix that, and run them again.")
        return Exit.CANNOT_RUN
    return Exit.FINDINGS if FAIL in statuses else Exit.DONE


def run(args: argparse.Namespace) -> int:
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As nohup leaves it.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    acceptance = Acceptance(args.directory, args.output, with_plots=not args.no_plots)
    options = _options(args)
    if args.merge:
        _require_no_measuring(options)
        result = acceptance.merge([Path(text) for text in args.arms])
    else:
        try:
            result = acceptance.measure(args.arms, options)
        except MeasurementInterrupted as interruption:
            say_error(interruption.message, interruption.hint)
            return interruption.exit_code
    if args.json:
        say_json(result.json | {"report": str(result.page)})
    else:
        _show(result.checks, result.page)
    return _exit_code(result)
