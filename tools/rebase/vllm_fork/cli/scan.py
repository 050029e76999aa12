"""Find what a move between two releases breaks at run time. No code is imported or run.

With PATHs, scans that downstream code, which needs no fork when both tags are given. In a fork, a missing
tag is the pin.

With no PATH, scans the fork's own lines: for the last port, for a port from the pin to --new, or as if
they had been written for --old.
"""

import argparse
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vllm_fork.cli.scan_output import FORMATS, Scan, explain
from vllm_fork.drift import baseline
from vllm_fork.drift.folders import base_of, read_folders
from vllm_fork.drift.scanner import ScanResult, scan_files, scan_fork
from vllm_fork.errors import BadInput, Exit
from vllm_fork.port.preview import carried
from vllm_fork.port.record import previous_pin
from vllm_fork.progress import count, note
from vllm_fork.series.fork import Fork
from vllm_fork.series.session import opened
from vllm_fork.upstream.archives import ArchiveSource
from vllm_fork.upstream.release import Pin, Source


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="a folder or a file of downstream code")
    add("--old", metavar="TAG", help="the release that the code was written for")
    add("--new", metavar="TAG", help="the release that it must run on")
    add("--format", choices=FORMATS, default="text", help="how to print the findings (default: text)")
    add("--json", dest="format", action="store_const", const="json", help="the same as --format json")
    add("--baseline", type=Path, metavar="FILE", help="leave out the findings that FILE accepts")
    add("--write-baseline", type=Path, metavar="FILE", help="accept every present finding, in FILE")
    add("--no-cache", action="store_true", help="scan PATHs again even if nothing has changed")
    add("--explain", nargs="?", const="", metavar="RULE", help="explain a rule, or list them all")


def run(args: argparse.Namespace) -> int:
    if args.explain is not None:
        explain(args.explain, as_json=args.format == "json")
        return Exit.DONE
    if args.write_baseline and args.write_baseline.is_dir():
        raise BadInput(f"{args.write_baseline} is a folder.", "Give --write-baseline the name of a file.")
    accepted = baseline.read(args.baseline) if args.baseline else None
    scan = _scan_paths(args) if args.paths else _scan_fork(args)
    findings = scan.result.findings
    if args.write_baseline:
        baseline.write(args.write_baseline, findings)
        note(f"{args.write_baseline} now accepts {count(len(findings), 'finding')}.")
        accepted = baseline.read(args.write_baseline)
    fresh = findings if accepted is None else baseline.beyond(accepted, findings)
    scan = scan._replace(result=replace(scan.result, findings=fresh), accepted=len(findings) - len(fresh))
    if not (args.paths or args.old or args.new) and scan.old != scan.new:
        from vllm_fork.port.evidence import record_scan

        record_scan(Fork.find(args.directory), scan.old, fresh)
    FORMATS[args.format](scan)
    return Exit.FINDINGS if any(finding.severity == "error" for finding in fresh) else Exit.DONE


def _pin(source: Source, fork: Fork | None, wanted: str | None) -> Pin:
    pin = fork.config.pin if fork else None
    if pin and (wanted is None or pin.tag in (wanted, f"v{wanted}")):
        return pin
    if wanted is None:
        hint = "Run `port.py scan PATH --old v0.30.0 --new v0.31.0`."
        raise BadInput("Outside a fork, a scan needs both --old and --new.", hint)
    return source.resolve(wanted)


def _scan_paths(args: argparse.Namespace) -> Scan:
    files = read_folders(args.paths)
    fork = Fork.find(args.directory) if args.directory else None
    with suppress(BadInput):
        fork = fork or Fork.find(None)
    source = fork.source if fork else ArchiveSource()
    pins = [_pin(source, fork, wanted) for wanted in (args.old, args.new)]
    old, new = map(source.fetch, pins)
    if not files:
        note("There is no Python, shell, YAML, .env or Dockerfile here to scan.")
    result = scan_files(
        old.tree, new.tree, files, old_tag=old.tag, new_tag=new.tag, incremental=not args.no_cache
    )
    return Scan(old.tag, new.tag, result, base_of(args.paths))


def _scan_fork(args: argparse.Namespace) -> Scan:
    fork = Fork.find(args.directory)
    source, pin = fork.source, fork.config.pin
    old_pin, new_pin = (_pin(source, fork, wanted) for wanted in (args.old, args.new))
    came_from = None if args.old or args.new else previous_pin(fork)
    old_pin = came_from or old_pin
    if old_pin == new_pin:
        note("No release changes, so nothing can drift. Name another one with --old or --new.")
        return Scan(old_pin.tag, new_pin.tag, ScanResult(), fork.engine_path)
    with opened(fork) as engine:
        old, new = (engine.store.tree_of(engine.fetch(each)) for each in (old_pin, new_pin))
        new_fork = engine.working_tree() if new_pin == pin else carried(fork, engine, source.fetch(new_pin))
        old_fork = engine.working_tree() if old_pin == pin else None
        if came_from:
            old_fork = carried(fork, engine, source.fetch(came_from))
        result = scan_fork(old, new, old_fork, new_fork, old_tag=old_pin.tag, new_tag=new_pin.tag)
    return Scan(old_pin.tag, new_pin.tag, result, fork.engine_path)
