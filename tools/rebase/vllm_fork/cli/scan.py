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
from pathlib import Path

from vllm_fork.cli.scan_output import FORMATS, explain
from vllm_fork.cli.screen import one_line
from vllm_fork.drift import pipeline, project
from vllm_fork.drift.report import ScanReport
from vllm_fork.drift.request import ScanRequest
from vllm_fork.errors import BadInput, Exit
from vllm_fork.progress import count, note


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
    request = _request(args)
    if request.diff and args.format not in ("text", "json"):
        raise BadInput(f"--format {args.format} has no place for a patch.", "Leave it out, or use --json.")
    if plugin := project.of_request(request):
        report = pipeline.scan_project(request, plugin)
    else:
        from vllm_fork.port.scan import scan_own_lines  # A plugin's scan needs none of the port.

        report = scan_own_lines(request)
    _show(request, report, args.format)
    return Exit.FINDINGS if report.has_errors else Exit.DONE


def _request(args: argparse.Namespace) -> ScanRequest:
    return ScanRequest(
        paths=args.paths,
        directory=args.directory,
        old=args.old,
        new=args.new or [],
        upstream=args.upstream,
        exclude=args.exclude,
        baseline=args.baseline,
        write_baseline=args.write_baseline,
        fix=args.fix,
        diff=args.diff,
        keep_old=args.keep_old,
        incremental=not args.no_cache,
    )


def _show(request: ScanRequest, report: ScanReport, form: str) -> None:
    extent = f"{count(len(report.fixed or []), 'finding')} in {count(len(report.edited), 'file')}"
    if request.diff:
        note(f"--fix would mend {extent}.")
    if request.fix:
        note(f"Fixed {extent}.")
    if report.saved_patch:
        for location in report.edited:
            note(f"  {one_line(os.path.relpath(location))}")
        revert = ["patch", "-R", "-p1", "-d", str(report.patch_root), "-i", str(report.saved_patch)]
        note(f"To revert: {shlex.join(revert)}")
    if request.write_baseline:
        note(f"{request.write_baseline} now accepts {count(report.accepted, 'finding')}.")
    if request.diff and form == "text":
        sys.stdout.flush()
        sys.stdout.buffer.write(report.patch or b"")
        note(report.summary)
    else:
        FORMATS[form](report)
