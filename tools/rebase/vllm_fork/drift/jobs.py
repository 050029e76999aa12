"""What `scan` is asked to judge: a plugin's files against some releases, or a fork's lines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from vllm_fork.drift.fixes import planner, saving
from vllm_fork.drift.fixes.planner import Results, Texts
from vllm_fork.drift.folders import Exclusions, File
from vllm_fork.drift.judge import ScanResult
from vllm_fork.drift.scanner import scan_files, scan_fork
from vllm_fork.drift.targets import ScanTarget
from vllm_fork.findings import Finding
from vllm_fork.git.objects import FILE, Entry, Tree, to_bytes
from vllm_fork.system.files import decode_text


@dataclass(frozen=True)
class Job:
    old: str
    folder: Path  # What the findings' paths are relative to.
    scan: Callable[[Texts], Results]  # By new release, with these files changed.
    text_of: Callable[[str], str]


@dataclass(frozen=True)
class Mended:
    fixed: list[Finding]
    changes: list[saving.FileChange]
    results: Results  # With the changes made.
    text_of: Callable[[str], str]  # Likewise.


def of_files(
    old: ScanTarget, news: Sequence[ScanTarget], files: list[File], folder: Path, incremental: bool
) -> Job:
    def scan(texts: Texts) -> Results:
        now = [file._replace(text=texts.get(file.path, file.text)) for file in files]
        return {
            new.name: scan_files(
                old.tree, new.tree, now, old_tag=old.name, new_tag=new.name, incremental=incremental
            )
            for new in news
        }

    return Job(old.name, folder, scan, {file.path: file.text for file in files}.__getitem__)


class ForkMove(NamedTuple):
    old: ScanTarget
    new: ScanTarget
    old_fork: Tree | None
    new_fork: Tree


def of_fork(moves: Sequence[ForkMove], folder: Path, left_out: Exclusions) -> Job:
    from vllm_fork.series.imports import broken_imports  # A plugin's scan starts sooner without the merge.

    def scan_one(move: ForkMove, texts: Texts) -> ScanResult:
        old, new, old_fork, new_fork = move
        blobs = {path: new_fork.store.write("blob", to_bytes(text)) for path, text in texts.items()}
        edited = new_fork.edited({path: Entry(FILE, blob) for path, blob in blobs.items()})
        result = scan_fork(old.tree, new.tree, old_fork, edited, old_tag=old.name, new_tag=new.name)
        lines = {(each.path, each.line) for each in result.findings}
        broken = [each for each in broken_imports(new.tree, edited) if (each.path, each.line) not in lines]
        kept = [
            each for each in (*result.findings, *broken) if not left_out.covers(folder / each.path, folder)
        ]
        return replace(result, findings=kept)

    def scan(texts: Texts) -> Results:
        return {move.new.name: scan_one(move, texts) for move in moves}

    return Job(
        moves[0].old.name, folder, scan, lambda path: decode_text(moves[-1].new_fork.read(path) or b"")
    )


def mend(job: Job, results: Results, keep_old: bool) -> Mended:
    """Writes nothing. With several releases, only a form that keeps the old one can suit them all."""
    plan = planner.plan(job.text_of, results, job.scan, keep_old=keep_old or len(results) > 1)
    changes = []
    for path, text in sorted(plan.texts.items()):
        changes.append(saving.change_of(job.folder / path, job.text_of(path), text))
    return Mended(plan.fixed, changes, plan.results, lambda path: plan.texts.get(path) or job.text_of(path))
