"""A scan from its request to its report: judge, mend, and leave out what the baseline accepts."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from vllm_fork.drift import baseline, jobs, targets
from vllm_fork.drift.fixes import saving
from vllm_fork.drift.folders import Exclusions, base_of, read_folders
from vllm_fork.drift.jobs import Job
from vllm_fork.drift.judge import combined
from vllm_fork.drift.project import Project
from vllm_fork.drift.report import ScanReport
from vllm_fork.drift.request import ScanRequest
from vllm_fork.progress import note
from vllm_fork.series.fork import Fork


def scan_project(request: ScanRequest, project: Project) -> ScanReport:
    settings = project.settings
    known = request.baseline
    if known is None and settings.baseline:
        known = project.root / settings.baseline
    return run(request, _project_job(request, project), known, request.keep_old or settings.keep_old)


def run(
    request: ScanRequest, opening: AbstractContextManager[Job], known: Path | None, keep_old: bool
) -> ScanReport:
    """`known` is the baseline. Its faults are found before the scan, which takes a while."""
    loaded = None
    if request.write_baseline:
        baseline.check_target(request.write_baseline)
    elif known:
        loaded = baseline.load(known)

    with opening as job:
        results = job.scan({})
        newest = list(results)[-1]
        report = ScanReport(
            job.old, newest, combined(results), job.folder, results=results, text_of=job.text_of
        )
        if request.mends:
            report = _mended(report, job, keep_old, write=request.fix)
        report = _with_texts(report)

    findings = report.result.findings
    if request.write_baseline:
        baseline.write(request.write_baseline, findings, report.folder)
        loaded = baseline.load(request.write_baseline)
    if loaded is None:
        return report
    fresh = baseline.beyond(loaded.accepted_in(report.folder), findings)
    return report._replace(result=replace(report.result, findings=fresh), accepted=len(findings) - len(fresh))


def _mended(report: ScanReport, job: Job, keep_old: bool, write: bool) -> ScanReport:
    mended = jobs.mend(job, report.results or {}, keep_old)
    report = report._replace(fixed=mended.fixed, edited=tuple(change.location for change in mended.changes))
    if not write:
        return report._replace(patch=saving.patch_of(mended.changes, report.patch_root))
    if mended.changes:
        report = report._replace(saved_patch=saving.save(mended.changes, report.patch_root))
    return report._replace(result=combined(mended.results), results=mended.results, text_of=mended.text_of)


def _with_texts(report: ScanReport) -> ScanReport:
    """A fork's files can only be read while its job is open."""
    assert report.text_of
    paths = {finding.path for finding in report.result.findings}
    texts = {path: report.text_of(path) for path in paths}
    return report._replace(text_of=texts.__getitem__)


@contextmanager
def _project_job(request: ScanRequest, project: Project) -> Iterator[Job]:
    """A path in pyproject.toml starts at its folder, and one on the command line here."""
    here = Path.cwd()
    root, settings = project
    paths = request.paths or [root / path for path in settings.paths] or [root]
    files = read_folders(paths, Exclusions([*settings.exclude, *request.exclude], [root, here]))
    fork = Fork.find(request.directory) if request.directory else Fork.around(here)
    upstream = request.upstream or settings.upstream
    with targets.opened(fork, upstream, here if request.upstream else root) as named:
        old = named.find(request.old or settings.old, "--old", here if request.old else root)
        wanted: Sequence[str | None] = request.new or settings.targets or (None,)
        news = [named.find(each, "--new", here if request.new else root) for each in wanted]
        if not files:
            note("There is no Python, shell, YAML, .env or Dockerfile here to scan.")
        yield jobs.of_files(old, news, files, base_of(paths), request.incremental)
