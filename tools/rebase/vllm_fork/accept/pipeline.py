"""All that `accept` does: measure two arms or read earlier runs, and then write the report."""

import functools
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from vllm_fork.accept.checks.verdict import unique
from vllm_fork.accept.measurement import Measurement
from vllm_fork.accept.output import default_folder, ignore_runs, require_sound, write_output
from vllm_fork.accept.plan import AcceptOptions, plan_for
from vllm_fork.accept.records import CheckRecord, RunRecord
from vllm_fork.accept.replies import Json
from vllm_fork.accept.report import cautions
from vllm_fork.accept.runs import read_runs, run_path
from vllm_fork.errors import BadInput, CannotRun, Exit, ForkError
from vllm_fork.packages.toolbox import use_libraries
from vllm_fork.port.paths import ACCEPTANCE_PAGE, acceptance_folder
from vllm_fork.progress import count, note
from vllm_fork.series.fork import Fork


class MeasurementInterrupted(ForkError):
    exit_code = Exit.INTERRUPTED


@dataclass(frozen=True)
class AcceptResult:
    json: Json  # What checks.json holds.
    page: Path

    @property
    def checks(self) -> list[CheckRecord]:
        return list(self.json["checks"])


class Acceptance:
    """In a fork, the report goes to ports/accept/ and is linked from the record. No fork is needed."""

    def __init__(self, directory: Path | None, output: Path | None, with_plots: bool) -> None:
        self._find_fork = functools.partial(Fork.find, directory)
        self._output = output
        self._with_plots = with_plots
        self._fork: Fork | None = None
        try:
            self._fork = self._find_fork()
        except BadInput:
            if directory:
                raise

    def measure(self, arms: Sequence[str], options: AcceptOptions) -> AcceptResult:
        pin = self._fork.config.pin.tag if self._fork else None
        with ExitStack() as stack:
            measurement = Measurement(plan_for(arms, options, pin, self._find_fork, stack))
            folder = self._folder_for([measurement.run])
            file = run_path(folder, measurement.run)
            try:
                measurement.take(folder)
            except KeyboardInterrupt:
                merge = f"port.py accept --merge {shlex.join([str(file), '-o', str(folder)])}"
                hint = f"`{merge}` reports on what was measured."
                raise MeasurementInterrupted("Interrupted.", hint) from None
        # Read back, so that the report is the one that --merge would give.
        return self._report(folder, read_runs([file]))

    def merge(self, paths: Sequence[Path]) -> AcceptResult:
        runs = read_runs(paths)
        require_sound(runs)
        return self._report(self._folder_for(runs), runs)

    def _folder_for(self, runs: Sequence[RunRecord]) -> Path:
        fork = self._fork
        parent = acceptance_folder(fork.home, _pin_of(fork, runs)) if fork else Path("accept")
        folder = (self._output or default_folder(parent, runs)).resolve()
        if folder.exists() and not folder.is_dir():
            raise BadInput(f"{folder} is not a folder.", "Name another with -o DIR.")
        if fork and folder.is_relative_to(parent.parent.resolve()):
            ignore_runs(parent.parent)
        return folder

    def _report(self, folder: Path, runs: Sequence[RunRecord]) -> AcceptResult:
        result = write_output(folder, runs, self._with_plots)
        if self._fork:
            _link_from_record(self._fork, _pin_of(self._fork, runs), folder)
        if others := len(list(folder.glob("run-*.json"))) - len(runs):
            note(f"The report leaves out {count(others, 'other run')} in its folder; --merge joins them.")
        for caution in unique(cautions(runs)):
            note(caution)
        return AcceptResult(result, folder / ACCEPTANCE_PAGE)


def _pin_of(fork: Fork, runs: Sequence[RunRecord]) -> str:
    """A run from a host without the fork names none."""
    return runs[-1].get("pin") or fork.config.pin.tag


def _link_from_record(fork: Fork, tag: str, folder: Path) -> None:
    if not folder.is_relative_to(acceptance_folder(fork.home, tag).resolve()):
        return
    try:
        use_libraries()
    except CannotRun as failure:
        note(f"The record of {tag} does not link this report yet. {failure.message}")
        return
    from vllm_fork.port.record import link_acceptance

    link_acceptance(fork.home, tag)
