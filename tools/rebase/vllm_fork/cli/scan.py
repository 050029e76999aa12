"""Find what a move between two releases breaks at run time, and fix what is mechanical. Nothing is run.

With PATHs, scans that downstream code, which needs no fork. --old and --new each take a release, the path
of a checkout, or with --upstream any git ref. In a fork, a missing one is the pin. Defaults come from
[tool.vllm-fork.scan] in the nearest pyproject.toml.

With no PATH, scans the fork's own lines: for the last port, for a port from the pin to --new, or as if
they had been written for --old.
"""

import argparse
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from vllm_fork.cli.scan_output import FORMATS, Scan, explain
from vllm_fork.cli.screen import one_line
from vllm_fork.drift import baseline, jobs, project, targets
from vllm_fork.drift.fixes import saving
from vllm_fork.drift.folders import Exclusions, base_of, read_folders
from vllm_fork.drift.jobs import Job
from vllm_fork.drift.judge import combined
from vllm_fork.drift.project import ProjectSettings
from vllm_fork.errors import BadInput, Exit
from vllm_fork.progress import count, note
from vllm_fork.series.fork import Fork


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="a folder or a file of downstream code")
    add("--old", metavar="TAG", help="the release that the code was written for")
    add("--new", metavar="TAG", action="append", help="a release that it must run on; may be repeated")
    add("--upstream", metavar="URL_OR_PATH", help="a git repository of vLLM, whose refs can then be named")
    add("--exclude", metavar="GLOB", action="append", default=[], help="leave these files or folders out")
    add("--fix", action="store_true", help="write the safe fixes, and report what is left")
    add("--diff", action="store_true", help="print the safe fixes as a patch, and write nothing")
    add("--keep-old", action="store_true", help="with --fix or --diff: forms that work on --old too")
    add("--format", choices=FORMATS, default="text", help="how to print the findings (default: text)")
    add("--json", dest="format", action="store_const", const="json", help="the same as --format json")
    add("--baseline", type=Path, metavar="FILE", help="leave out the findings that FILE accepts")
    add("--write-baseline", type=Path, metavar="FILE", help="accept every present finding, in FILE")
    add("--no-cache", action="store_true", help="judge every file again, also those that no edit has reached")
    add("--explain", nargs="?", const="", metavar="RULE", help="explain a rule, or list them all")


def run(args: argparse.Namespace) -> int:
    if args.explain is not None:
        explain(args.explain, as_json=args.format == "json")
        return Exit.DONE
    _check_usage(args)
    found = (
        None if args.directory and not args.paths else project.find(args.paths[0] if args.paths else Path())
    )
    root, settings = found or (Path.cwd(), ProjectSettings())
    known = args.baseline or (root / settings.baseline if settings.baseline else None)
    accepted = baseline.read(known) if known and not args.write_baseline else None

    with _job(args, root, settings) if args.paths or found else _fork_job(args) as job:
        results = job.scan({})
        scan = Scan(job.old, list(results)[-1], combined(results), job.folder, results=results)
        if args.fix or args.diff:
            scan = _mend(args, job, scan, keep_old=args.keep_old or settings.keep_old)
        findings = scan.result.findings
        if args.write_baseline:
            baseline.write(args.write_baseline, findings)
            note(f"{args.write_baseline} now accepts {count(len(findings), 'finding')}.")
            accepted = baseline.read(args.write_baseline)
        fresh = findings if accepted is None else baseline.beyond(accepted, findings)
        scan = scan._replace(result=replace(scan.result, findings=fresh), accepted=len(findings) - len(fresh))
        if args.diff and args.format == "text":
            sys.stdout.flush()
            sys.stdout.buffer.write(scan.patch or b"")
            note(scan.summary)
        else:
            FORMATS[args.format](scan._replace(text_of=scan.text_of or job.text_of))
    is_whole_last_port = not (args.paths or found or args.old or args.new or args.exclude)
    if is_whole_last_port and scan.old != scan.new:
        from vllm_fork.port.evidence import record_scan

        record_scan(Fork.find(args.directory), scan.old, fresh)
    return Exit.FINDINGS if any(finding.severity == "error" for finding in fresh) else Exit.DONE


def _check_usage(args: argparse.Namespace) -> None:
    if args.fix and args.diff:
        raise BadInput("--fix writes the fixes, and --diff only shows them.", "Give one of the two.")
    if args.keep_old and not args.fix and not args.diff:
        raise BadInput("--keep-old chooses the form of the fixes.", "Add --fix or --diff.")
    if args.diff and args.format not in ("text", "json"):
        raise BadInput(f"--format {args.format} has no place for a patch.", "Leave it out, or use --json.")
    if args.write_baseline:
        baseline.check_target(args.write_baseline)


def _mend(args: argparse.Namespace, job: Job, scan: Scan, keep_old: bool) -> Scan:
    mended = jobs.mend(job, scan.results or {}, keep_old)
    extent = f"{count(len(mended.fixed), 'finding')} in {count(len(mended.changes), 'file')}"
    if args.diff:
        note(f"--fix would mend {extent}.")
        return scan._replace(fixed=mended.fixed, patch=saving.patch_of(mended.changes, scan.patch_root))
    note(f"Fixed {extent}.")
    if mended.changes:
        kept = saving.save(mended.changes, scan.patch_root)
        for change in mended.changes:
            note(f"  {one_line(os.path.relpath(change.location))}")
        note(f"To revert: patch -R -p1 -d {shlex.quote(str(scan.patch_root))} -i {shlex.quote(str(kept))}")
    return scan._replace(
        result=combined(mended.results), results=mended.results, fixed=mended.fixed, text_of=mended.text_of
    )


@contextmanager
def _job(args: argparse.Namespace, root: Path, settings: ProjectSettings) -> Iterator[Job]:
    """A path in pyproject.toml starts at its folder, and one on the command line here."""
    here = Path.cwd()
    paths = args.paths or [root / path for path in settings.paths] or [root]
    files = read_folders(paths, Exclusions([*settings.exclude, *args.exclude], [root, here]))
    fork = Fork.find(args.directory) if args.directory else Fork.around(here)
    with targets.opened(fork, args.upstream or settings.upstream, here if args.upstream else root) as named:
        old = named.find(args.old or settings.old, "--old", here if args.old else root)
        wanted = args.new or settings.targets or [None]
        news = [named.find(each, "--new", here if args.new else root) for each in wanted]
        if not files:
            note("There is no Python, shell, YAML, .env or Dockerfile here to scan.")
        yield jobs.of_files(old, news, files, base_of(paths), incremental=not args.no_cache)


def _fork_job(args: argparse.Namespace) -> AbstractContextManager[Job]:
    from vllm_fork.port.scan import fork_job  # A plugin's scan needs none of the port.

    if args.upstream:
        raise BadInput(
            "A fork's upstream is the one in its fork.toml.", "Leave out --upstream, or name a PATH."
        )
    fork = Fork.find(args.directory)
    left_out = Exclusions(args.exclude, [Path.cwd()])
    return fork_job(fork, args.old, args.new or [], left_out, to_fix=args.fix or args.diff)
