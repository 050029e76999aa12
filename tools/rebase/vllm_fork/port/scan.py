"""A scan of the fork's own lines, and the trees that it compares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from vllm_fork.drift import jobs, pipeline
from vllm_fork.drift.folders import Exclusions
from vllm_fork.drift.jobs import ForkMove, Job
from vllm_fork.drift.report import ScanReport
from vllm_fork.drift.request import ScanRequest
from vllm_fork.drift.targets import ScanTarget
from vllm_fork.errors import BadInput
from vllm_fork.git.objects import Tree
from vllm_fork.port.evidence import record_scan
from vllm_fork.port.preview import carried
from vllm_fork.port.record import previous_pin
from vllm_fork.progress import note
from vllm_fork.series.fork import Fork
from vllm_fork.series.session import opened
from vllm_fork.upstream.release import Pin


def scan_own_lines(request: ScanRequest) -> ScanReport:
    if request.upstream:
        hint = "Leave out --upstream, or name a PATH."
        raise BadInput("A fork's upstream is the one in its fork.toml.", hint)
    fork = Fork.find_if_any(request.directory)
    if fork is None:
        hint = "For a plugin, run `port.py scan PATH --old v0.30.0 --new v0.31.0`. Name a fork with -C DIR."
        raise BadInput("This folder is not in a fork, and has no settings for a scan.", hint)
    if not request.directory and not Path.cwd().is_relative_to(fork.root):
        note(f"Scanning the lines of the fork in {fork.root}. To scan other code, give its PATH.")
    left_out = Exclusions(request.exclude, [Path.cwd()])
    job = fork_job(fork, request.old, request.new, left_out, to_fix=request.mends)
    report = pipeline.run(request, job, request.baseline, request.keep_old)
    is_whole_last_port = not (request.old or request.new or request.exclude)
    if is_whole_last_port and report.old != report.new:
        record_scan(fork, report.old, report.result.findings)
    return report


def _pin(fork: Fork, wanted: str | None) -> Pin:
    pin = fork.config.pin
    if wanted is None or pin.tag in (wanted, f"v{wanted}"):
        return pin
    return fork.source.resolve(wanted)


@contextmanager
def fork_job(
    fork: Fork, old: str | None, new: Sequence[str], left_out: Exclusions, to_fix: bool
) -> Iterator[Job]:
    """With neither release named, it is the move of the last port."""
    pin = fork.config.pin
    came_from = None if old or new else previous_pin(fork)
    old_pin = came_from or _pin(fork, old)
    new_pins = [_pin(fork, wanted) for wanted in new] or [pin]
    if to_fix and new_pins != [pin]:
        hint = f"Run `port.py {new_pins[-1].tag}` first, and then `port.py scan --fix`."
        raise BadInput(f"The fork is on {pin.tag}, and can only be fixed for that release.", hint)
    if new_pins == [old_pin]:
        note("No release changes, so only the fork's imports are checked. Name another with --old or --new.")
    with opened(fork) as engine:

        def stock(each: Pin) -> ScanTarget:
            return ScanTarget(each.tag, engine.store.tree_of(engine.fetch(each)))

        def fork_on(each: Pin) -> Tree:
            return engine.working_tree() if each == pin else carried(fork, engine, fork.source.fetch(each))

        old_fork = fork_on(old_pin) if came_from or old_pin == pin else None
        moves = [ForkMove(stock(old_pin), stock(each), old_fork, fork_on(each)) for each in new_pins]
        yield jobs.of_fork(moves, fork.engine_path, left_out)
