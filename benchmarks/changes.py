#!/usr/bin/env python3
"""Compares `changes` with what each pair of releases shows when it is imported, and times it.

Every release is imported with one Python; put what an older one lacks there on PYTHONPATH.
 Exits 1 if a target is missed.
"""

import argparse
import itertools
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TOOL = ROOT if (ROOT / "port.py").exists() else ROOT / "tools/rebase"
sys.path.insert(0, str(TOOL))

from vllm_fork.packages.toolbox import use_libraries  # noqa: E402

use_libraries()

from vllm_fork.system.cache import cache_dir  # noqa: E402
from vllm_fork.system.files import write_whole  # noqa: E402
from vllm_fork.upstream.archives import ArchiveSource  # noqa: E402

TAGS = [f"v0.{minor}.0" for minor in range(31, 37)]
MIN_RECALL = 0.95
MAX_SECONDS = 10
Facts = dict[tuple[str, str], dict[str, Any]]
Difference = tuple[str, str, str]  # Kind, name and change.


def probe(tag: str, python: Path, folder: Path) -> Facts:
    result = folder / f"{tag}.json"
    if not result.exists():
        source = ArchiveSource()
        tree = source.fetch(source.resolve(tag)).tree
        for path in tree.files("vllm"):
            write_whole(folder / tag / path, tree.read(path) or b"")
        environment = {name: value for name, value in os.environ.items() if not name.startswith("VLLM_")}
        paths = [str(folder / tag), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment |= {"PYTHONPATH": os.pathsep.join(paths), "HF_HUB_OFFLINE": "1"}
        environment |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
        command = [python, Path(__file__).with_name("changes_probe.py"), result]
        subprocess.run(command, env=environment, cwd=folder, check=True)
    facts: Facts = {}
    for kind, name, row in json.loads(result.read_text()):
        facts.setdefault((kind, name), row)
    return facts


def expected(old: Facts, new: Facts) -> set[Difference]:
    found = {(*key, "removed") for key in old.keys() - new.keys()}
    found |= {(*key, "added") for key in new.keys() - old.keys()}
    for key in old.keys() & new.keys():
        before, after = old[key], new[key]
        if "default" in before and "default" in after and before["default"] != after["default"]:
            found.add((*key, "default"))
        if before.get("choices") != after.get("choices"):
            found.add((*key, "choices"))
    return found


def reported(changes: list[dict[str, Any]]) -> set[Difference]:
    """Named as the probe names them."""
    found = set()
    for change in changes:
        name = change["name"].removesuffix("_total") if change["kind"] == "metric" else change["name"]
        for scope in change.get("where", [""]):
            found.add((change["kind"], f"{scope} {name}".strip(), change["change"]))
    return found


def contradicted(claims: set[Difference], old: Facts, new: Facts) -> set[Difference]:
    """The probe sees less than the tool does, so a claim is wrong only where the probe knows better."""
    wrong = set()
    for kind, name, change in claims - expected(old, new):
        before, after = old.get((kind, name)), new.get((kind, name))
        if change == "added":
            is_known = before is not None
        elif change == "removed":
            is_known = after is not None
        else:
            is_known = change in (before or {}) and change in (after or {})
        if is_known:
            wrong.add((kind, name, change))
    return wrong


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_changes(old: str, new: str) -> tuple[list[dict[str, Any]], float, float]:
    wall, cpu = time.monotonic(), cpu_seconds()
    command = [sys.executable, str(TOOL / "port.py"), "changes", old, new, "--json"]
    changes = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)["changes"]
    return changes, time.monotonic() - wall, cpu_seconds() - cpu


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="the Python of an environment that can import vLLM")
    parser.add_argument("folder", type=Path, help="keeps the releases' files and what the probe found")
    parser.add_argument("--tags", nargs="+", default=TAGS)
    parser.add_argument("--verbose", action="store_true", help="list each miss and each wrong claim")
    args = parser.parse_args()
    facts = {tag: probe(tag, args.python, args.folder.absolute()) for tag in args.tags}

    shutil.rmtree(cache_dir("inventories"), ignore_errors=True)
    _, wall, cpu = run_changes(args.tags[-2], args.tags[-1])
    print(f"First run on the last two releases: {wall:.1f} s, {cpu:.1f} CPU-s")
    is_met = wall < MAX_SECONDS
    for old, new in itertools.combinations(args.tags, 2):
        changes, wall, cpu = run_changes(old, new)
        truth, claims = expected(facts[old], facts[new]), reported(changes)
        wrong = contradicted(claims, facts[old], facts[new])
        recall = len(truth & claims) / len(truth)
        is_met &= recall >= MIN_RECALL
        found = f"{len(truth & claims)} of {len(truth)} ({recall:.1%})"
        print(f"{old} {new}: {found}, {len(wrong)} contradicted, {cpu:.1f} CPU-s")
        if args.verbose:
            print(*(f"  missed: {each}\n" for each in sorted(truth - claims)), sep="", end="")
            print(*(f"  wrong: {each}\n" for each in sorted(wrong)), sep="", end="")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
