"""Run the same checks on two arms, and write JSON and a report. A is the baseline, and B the candidate.

An arm is `stock`, `fork`, a tag, a wheel, a launch command in quotes, or the URL of a running server.
With --merge, the arguments are instead the files or folders of earlier runs.
"""

import argparse
import shlex
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from vllm_fork.accept.arms import KEY_VARIABLE, parse_arms
from vllm_fork.accept.checks import MATRIX, NAMES
from vllm_fork.accept.checks.verdict import FAIL, NO_CLAIM, PASS, UNPROVEN, unique
from vllm_fork.accept.measurement import Measurement, MeasurementPlan
from vllm_fork.accept.output import default_folder, ignore_runs, require_sound, write_output
from vllm_fork.accept.profile import BOOTS, LaunchSettings, read_settings
from vllm_fork.accept.replies import Json
from vllm_fork.accept.report import cautions, outcome, unproven_by_reason
from vllm_fork.accept.runs import read_runs, run_path
from vllm_fork.accept.traffic import SIZES
from vllm_fork.cli.screen import say, say_error, say_json
from vllm_fork.errors import BadInput, CannotRun, Exit
from vllm_fork.packages.toolbox import use_libraries
from vllm_fork.port.paths import ACCEPTANCE_PAGE, acceptance_folder
from vllm_fork.progress import count, note
from vllm_fork.series.fork import Fork

_MOST_BOOTS = 100
_COLOURS = {FAIL: "red", PASS: "green", NO_CLAIM: None}
_FOR_MEASURING = (
    "profile",
    "pick",
    "model",
    "names",
    "boots",
    "together",
    "at_once",
    "only",
    "skip",
    "size",
    "timeout",
    "logs",
)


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


def _fork_if_any(args: argparse.Namespace) -> Fork | None:
    try:
        return Fork.find(args.directory)
    except BadInput:
        if args.directory:
            raise
        return None


def _settings(args: argparse.Namespace) -> LaunchSettings:
    settings = read_settings(args.profile) if args.profile else LaunchSettings()
    settings = settings.picking(args.pick) if args.pick else settings
    if args.timeout is not None and not 0 < args.timeout <= 86400:
        raise BadInput("--timeout must be above 0, and at most a day.", "Give seconds, such as 60.")
    settings = replace(
        settings,
        request_timeout=args.timeout or settings.request_timeout,
        traffic=settings.traffic | ({"size": args.size} if args.size else {}),
    )
    return settings.with_model(args.model) if args.model else settings


def _checks(args: argparse.Namespace, settings: LaunchSettings) -> list[str]:
    if unknown := [n for n in (*(args.only or ()), *(args.skip or ()), *settings.require) if n not in NAMES]:
        raise BadInput(f"There is no check {unknown[0]!r}.", f"The checks are: {', '.join(NAMES)}.")
    if not (
        chosen := [name for name in NAMES if name in (args.only or NAMES) and name not in (args.skip or ())]
    ):
        raise BadInput("No check is left to run.", "Give fewer to --skip.")
    return chosen


def _plan(args: argparse.Namespace, fork: Fork | None, stack: ExitStack) -> MeasurementPlan:
    if len(args.arms) != 2:
        raise BadInput("accept takes two arms.", "Run `port.py accept stock fork`. Put a command in quotes.")
    boots = BOOTS if args.boots is None else args.boots
    settings = _settings(args)
    if not 1 <= boots <= _MOST_BOOTS:
        raise BadInput(f"--boots must be from 1 to {_MOST_BOOTS}.", "Two or more show the noise.")
    at_once = 1 if args.at_once is None else args.at_once
    if not 1 <= at_once <= boots:
        raise BadInput(f"--at-once must be from 1 to the number of boots, {boots}.", "Or raise --boots.")
    checks = _checks(args, settings)
    arms = parse_arms(args.arms, args.names or (), args.api_key_env or ())
    if settings.named and any(arm.address for arm in arms):
        raise BadInput("A running server cannot take on a profile.", "Leave [profiles] out of the file.")
    if at_once > 1 and any(arm.address for arm in arms):
        raise BadInput("A running server cannot be started several times.", "Leave --at-once out.")
    if args.logs:
        args.logs.mkdir(parents=True, exist_ok=True)
    if any(arm.is_build for arm in arms):
        use_libraries()
        from vllm_fork.accept.builds import Builds

        builds = Builds(lambda: Fork.find(args.directory), stack)
        arms = builds.prepare(arms, settings.profiles, serves=checks != [MATRIX])
    pin = fork.config.pin.tag if fork else None
    return MeasurementPlan(arms, settings, checks, boots, args.together, pin, args.logs, at_once)


def _earlier_runs(args: argparse.Namespace) -> list[Json]:
    if given := [name for name in _FOR_MEASURING if getattr(args, name)]:
        option = "--" + given[0].replace("_", "-")
        raise BadInput(f"--merge measures nothing, so it takes no {option}.", "Leave that option out.")
    runs = read_runs([Path(text) for text in args.arms])
    require_sound(runs)
    return runs


def _pin(fork: Fork, runs: Sequence[Json]) -> str:
    return str(runs[-1].get("pin") or fork.config.pin.tag)


def _link_from_record(fork: Fork, tag: str) -> None:
    try:
        use_libraries()
    except CannotRun as failure:
        note(f"The record of {tag} does not link this report yet. {failure.message}")
        return
    from vllm_fork.port.record import link_acceptance

    link_acceptance(fork.home, tag)


def _folder(args: argparse.Namespace, fork: Fork | None, runs: Sequence[Json]) -> Path:
    parent = acceptance_folder(fork.home, _pin(fork, runs)) if fork else Path("accept")
    folder = Path(args.output or default_folder(parent, runs)).resolve()
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is not a folder.", "Name another with -o DIR.")
    if fork and folder.is_relative_to(parent.parent.resolve()):
        ignore_runs(parent.parent)
    return folder


def _show(checks: Sequence[Json], page: Path) -> None:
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


def run(args: argparse.Namespace) -> int:
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As nohup leaves it.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    fork = _fork_if_any(args)
    if args.merge:
        runs = _earlier_runs(args)
        folder = _folder(args, fork, runs)
    else:
        with ExitStack() as stack:
            measurement = Measurement(_plan(args, fork, stack))
            folder = _folder(args, fork, [measurement.run])
            try:
                measurement.take(folder)
            except KeyboardInterrupt:
                words = shlex.join([str(run_path(folder, measurement.run)), "-o", str(folder)])
                say_error("Interrupted.", f"`port.py accept --merge {words}` reports on what was measured.")
                return Exit.INTERRUPTED
        runs = read_runs([run_path(folder, measurement.run)])
    result = write_output(folder, runs, with_plots=not args.no_plots)
    if fork and folder.is_relative_to(acceptance_folder(fork.home, _pin(fork, runs)).resolve()):
        _link_from_record(fork, _pin(fork, runs))
    if others := len(list(folder.glob("run-*.json"))) - len(runs):
        note(f"The report leaves out {count(others, 'other run')} in its folder; --merge joins them.")
    for caution in unique(cautions(runs)):
        note(caution)
    if args.json:
        say_json(result | {"report": str(folder / ACCEPTANCE_PAGE)})
    else:
        _show(result["checks"], folder / ACCEPTANCE_PAGE)
    statuses = {check["status"] for check in result["checks"]}
    if statuses == {UNPROVEN}:
        say_error("No check could run.", "The report says why. Fix that, and run them again.")
        return Exit.CANNOT_RUN
    return Exit.FINDINGS if FAIL in statuses else Exit.DONE
