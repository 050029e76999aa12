"""The output folder: the runs, the checks, the report and its plots."""

import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path

from vllm_fork.accept.judgement import judge_runs
from vllm_fork.accept.plots import CAPTIONS, draw_plots
from vllm_fork.accept.records import CheckRecord, RunRecord
from vllm_fork.accept.replies import Json
from vllm_fork.accept.report import hardware, report_page
from vllm_fork.accept.runs import DAMAGE, FORMAT, run_path, write_run
from vllm_fork.errors import BadInput, ForkError
from vllm_fork.port.paths import ACCEPTANCE_PAGE
from vllm_fork.progress import note
from vllm_fork.system.files import encode_json, read_text, write_whole


def _runs_behind(folder: Path) -> set[str]:
    """A clone has the reports without their runs, so the names are also read from checks.json."""
    names = {file.name for file in folder.glob("run-*.json")}
    try:
        return names | set(json.loads(read_text(folder / "checks.json"))["runs"])
    except (ForkError, *DAMAGE):
        if (folder / ACCEPTANCE_PAGE).exists():
            names.add(ACCEPTANCE_PAGE)  # A report of unknown runs. No run has this name, so it is kept.
        return names


def default_folder(parent: Path, runs: Sequence[RunRecord]) -> Path:
    """Named for the arms and the hardware, and numbered so as not to replace the report of other runs."""
    words = [*(arm["name"] for arm in runs[0]["arms"]), hardware(runs)]
    name = re.sub(r"[^a-z0-9.]+", "-", " ".join(words).lower()).strip("-.")
    ours = {run_path(parent, run).name for run in runs}
    numbered = (parent / f"{name}-{number}" for number in itertools.count(2))
    folders = itertools.chain([parent / name], numbered)
    return next(folder for folder in folders if _runs_behind(folder) <= ours)


def ignore_runs(parent: Path) -> None:
    """Raw runs are large, and the report and checks.json hold what a reader needs."""
    if not (file := parent / ".gitignore").exists():
        write_whole(file, b"# The raw measurements of `accept`.\nrun-*.json\n")


def require_sound(runs: Sequence[RunRecord]) -> None:
    try:
        report_page(runs, judge_runs(runs), {})
    except DAMAGE as error:
        raise BadInput(f"A run is damaged ({error!r}).", "Restore it, or leave it out.") from None


def _plots(runs: Sequence[RunRecord], checks: Sequence[CheckRecord]) -> dict[str, bytes] | None:
    try:
        return draw_plots(checks, [arm["name"] for arm in runs[0]["arms"]])
    except (ForkError, ImportError) as error:
        note(f"The report gets no plots, since matplotlib cannot be installed: {str(error).splitlines()[0]}")
        return None


def write_output(folder: Path, runs: Sequence[RunRecord], with_plots: bool) -> Json:
    """Returns what checks.json holds."""
    checks = judge_runs(runs)
    for run in runs:
        write_run(folder, run)
    result = {
        "format": FORMAT,
        "arms": [arm["name"] for arm in runs[0]["arms"]],
        "runs": [run_path(folder, run).name for run in runs],
        "checks": checks,
    }
    write_whole(folder / "checks.json", encode_json(result))
    plots = _plots(runs, checks) if with_plots else {}
    for name in CAPTIONS:
        if plots and name in plots:
            write_whole(folder / name, plots[name])
        else:
            (folder / name).unlink(missing_ok=True)
    page = report_page(runs, checks, None if plots is None else {name: CAPTIONS[name] for name in plots})
    write_whole(folder / ACCEPTANCE_PAGE, page.encode(errors="replace"))
    return result
