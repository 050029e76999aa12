"""Show what the cache holds. With --prune, drop what no fork on this machine needs."""

import argparse
from collections import Counter

import msgspec

from vllm_fork.cache.prune import CacheReport, survey
from vllm_fork.cli.screen import say, say_json, say_table
from vllm_fork.errors import Exit
from vllm_fork.progress import size

_STATES = {"needed": "", "unused": "unused", "busy": "kept: a process is using it", "pruned": "pruned"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prune", action="store_true", help="delete the entries that are listed as unused")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    report = survey(args.directory, args.prune)
    if args.json:
        say_json(msgspec.to_builtins(report))
    else:
        _show(report)
    return Exit.DONE


def _show(report: CacheReport) -> None:
    say(f"{report.path} holds {size(report.bytes)}.", "bold")
    sizes: Counter[tuple[str, str, str]] = Counter()
    for row in report.entries:
        sizes[row.kind, row.release or "", row.state] += row.bytes
    say_table([kind, release, size(total), _STATES[state]] for (kind, release, state), total in sizes.items())
    say(f"Forks that use it: {', '.join(report.forks) or 'none'}.")

    dropped = [row for row in report.entries if row.state in ("unused", "pruned")]
    if not dropped:
        say("There is nothing to prune.")
        return
    if dropped[0].state == "pruned":
        say(f"Freed {size(report.freed)}.", "green")
    else:
        say(f"`port.py cache --prune` would free {size(report.freed)}.")
    shared = sum(row.bytes for row in dropped) - report.freed
    if shared > report.freed / 10:
        say(
            f"Another {size(shared)} is shared with other environments or with uv's cache, "
            "which `uv cache clean` empties."
        )
