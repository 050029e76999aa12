"""From what the user asked for to a plan: checked, and with the arms built."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_fork.accept.arms import parse_arms
from vllm_fork.accept.checks import MATRIX, NAMES
from vllm_fork.accept.measurement import MeasurementPlan
from vllm_fork.accept.profile import BOOTS, LaunchSettings, read_settings
from vllm_fork.errors import BadInput
from vllm_fork.packages.toolbox import use_libraries
from vllm_fork.series.fork import Fork

_MOST_BOOTS = 100
_LONGEST_TIMEOUT_S = 86400


@dataclass(frozen=True)
class AcceptOptions:
    """The options for measuring, named as on the command line. None is an option that was not given."""

    profile: Path | None = None
    pick: Sequence[str] | None = None
    model: str | None = None
    names: Sequence[str] | None = None
    boots: int | None = None
    together: bool = False
    at_once: int | None = None
    only: Sequence[str] | None = None
    skip: Sequence[str] | None = None
    size: str | None = None
    timeout: float | None = None
    logs: Path | None = None
    api_key_env: Sequence[str] | None = None


def _settings(options: AcceptOptions) -> LaunchSettings:
    """The profile's, with the options on top."""
    settings = read_settings(options.profile) if options.profile else LaunchSettings()
    if options.pick:
        settings = settings.picking(options.pick)
    if options.timeout is not None:
        if not 0 < options.timeout <= _LONGEST_TIMEOUT_S:
            raise BadInput("--timeout must be above 0, and at most a day.", "Give seconds, such as 60.")
        settings = replace(settings, request_timeout=options.timeout)
    if options.size:
        settings = replace(settings, traffic=settings.traffic | {"size": options.size})
    if options.model:
        settings = settings.with_model(options.model)
    return settings


def _checks(options: AcceptOptions, settings: LaunchSettings) -> list[str]:
    wanted = options.only or NAMES
    skipped = options.skip or ()
    for name in (*wanted, *skipped, *settings.require):
        if name not in NAMES:
            raise BadInput(f"There is no check {name!r}.", f"The checks are: {', '.join(NAMES)}.")
    chosen = [name for name in NAMES if name in wanted and name not in skipped]
    if not chosen:
        raise BadInput("No check is left to run.", "Give fewer to --skip.")
    return chosen


def _boots(options: AcceptOptions) -> tuple[int, int]:
    """How many each arm gets, and how many of them start at once."""
    boots = BOOTS if options.boots is None else options.boots
    if not 1 <= boots <= _MOST_BOOTS:
        raise BadInput(f"--boots must be from 1 to {_MOST_BOOTS}.", "Two or more show the noise.")
    at_once = 1 if options.at_once is None else options.at_once
    if not 1 <= at_once <= boots:
        raise BadInput(f"--at-once must be from 1 to the number of boots, {boots}.", "Or raise --boots.")
    return boots, at_once


def plan_for(
    typed_arms: Sequence[str],
    options: AcceptOptions,
    pin: str | None,
    find_fork: Callable[[], Fork],
    stack: ExitStack,
) -> MeasurementPlan:
    """`find_fork` is called only for an arm that needs a fork. `stack` holds the arms' checkouts."""
    if len(typed_arms) != 2:
        raise BadInput("accept takes two arms.", "Run `port.py accept stock fork`. Put a command in quotes.")
    settings = _settings(options)
    boots, at_once = _boots(options)
    checks = _checks(options, settings)
    arms = parse_arms(typed_arms, options.names or (), options.api_key_env or ())
    has_running_server = any(arm.address for arm in arms)
    if settings.named and has_running_server:
        raise BadInput(
            "A profile cannot be applied to a running server.", "Leave [profiles] out of the file."
        )
    if at_once > 1 and has_running_server:
        raise BadInput("A running server cannot be started several times.", "Leave --at-once out.")
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)
    if any(arm.is_build for arm in arms):
        use_libraries()
        from vllm_fork.accept.builds import Builds

        arms = Builds(find_fork, stack).prepare(arms, settings.profiles, serves=checks != [MATRIX])
    return MeasurementPlan(arms, settings, checks, boots, options.together, pin, options.logs, at_once)
