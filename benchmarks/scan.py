#!/usr/bin/env python3
"""Times scans of vllm-ascend against ty run on both releases: a first one, one with the releases indexed, and
one after an edit. The releases themselves are cached. Exits 1 if a target is missed.
"""

import argparse
import ast
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
TOOL = ROOT if (ROOT / "port.py").exists() else ROOT / "tools/rebase"
sys.path.insert(0, str(TOOL))

from vllm_fork.packages.toolbox import use_libraries  # noqa: E402

use_libraries()

from vllm_fork.packages.index import Index  # noqa: E402
from vllm_fork.packages.settings import IndexSettings  # noqa: E402
from vllm_fork.packages.uv import run_uv  # noqa: E402
from vllm_fork.system.cache import cache_dir  # noqa: E402
from vllm_fork.upstream.archives import ArchiveSource  # noqa: E402
from vllm_fork.upstream.release import Release  # noqa: E402

OLD, NEW = "v0.30.0", "v0.31.0"
PLUGIN, PLUGIN_TAG, TY = "vllm-ascend", "v0.30.0rc2", "ty==1.5.0"
EDITED = "worker/model_runner_v1.py"  # Its largest file.


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def megabytes_under(pid: int) -> float:
    """What a process and its descendants hold now, with shared pages counted once. Only Linux tells."""
    try:
        own = re.findall(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    return sum(map(int, own)) * 1024 / 1e6 + sum(megabytes_under(int(child)) for child in children)


def measure(command: Sequence[str | Path], cache: Path, watch: bool = False) -> Cost:
    """Memory is the largest process's. `watch` adds up all of them instead, which slows the run."""
    # As in an installed copy, the tool's own code is compiled once.
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "PYTHONDONTWRITEBYTECODE": ""}
    started = time.monotonic()
    together = 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment, cwd=cache) as process:
        while not (ended := os.wait4(process.pid, os.WNOHANG if watch else 0))[0]:
            together = max(together, megabytes_under(process.pid))
            time.sleep(0.1)
        _, status, usage = ended
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        sys.exit(f"{command[0]} exited {process.returncode}")
    largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Cost(time.monotonic() - started, usage.ru_utime + usage.ru_stime, max(largest, together))


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def fetch_plugin(scratch: Path) -> Path:
    index = Index(IndexSettings.read(None))
    offer = next(
        each for each in index.offers(PLUGIN, PLUGIN_TAG) if each.is_of(PLUGIN_TAG) and not each.is_wheel
    )
    shutil.unpack_archive(index.download(offer, scratch, 512 << 20)[0], scratch / "plugin")
    return next((scratch / "plugin").glob("*/vllm_ascend"))


def unpack(release: Release, folder: Path) -> Path:
    for path in release.tree.files("vllm"):
        if path.endswith((".py", ".pyi")):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(release.tree.read(path) or b"")
    return folder


def copies(plugin: Path, count: int, folder: Path) -> Path:
    """Each under a name of its own, so that none is resolved through another."""
    for number in range(count):
        name = f"{plugin.name}_{number}"
        for file in plugin.rglob("*.py"):
            target = folder / name / file.relative_to(plugin)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(file.read_bytes().replace(plugin.name.encode(), name.encode()))
    return folder


def edit(file: Path, number: int) -> None:
    """Puts a statement at the top of the file's last function, so that every round is a new edit."""
    text = file.read_text()
    last = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)][-1]
    lines = text.split("\n")
    lines.insert(last.body[0].lineno - 1, f"{' ' * last.body[0].col_offset}edited = {number}")
    file.write_text("\n".join(lines))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-growth", action="store_true", help="skip the scan of ten copies, the slow part")
    parser.add_argument("--rounds", type=int, default=3, help="turns of ty and each scan (default: 3)")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    source = ArchiveSource()
    releases = [source.fetch(source.resolve(tag)) for tag in (OLD, NEW)]
    costs: dict[str, list[Cost]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        plugin = fetch_plugin(scratch)
        run_uv(["pip", "install", "--python", sys.executable, "--target", scratch / "ty", TY])

        def scan(folder: Path, cache_name: str, *flags: str, watch: bool = False) -> Cost:
            cache = scratch / cache_name
            if not cache.exists():
                (cache / "vllm-fork").mkdir(parents=True)
                for kept in ("releases", "tags", "tools"):
                    if cache_dir(kept).is_dir():
                        (cache / "vllm-fork" / kept).symlink_to(cache_dir(kept))
            argv: list[str | Path] = [sys.executable, TOOL / "port.py", "scan", folder, *flags]
            return measure([*argv, "--old", OLD, "--new", NEW, "--json"], cache, watch)

        ty: list[str | Path] = [scratch / "ty/bin/ty", "check", "--output-format=concise", plugin]
        ty += ["--extra-search-path", plugin.parent, "--extra-search-path"]
        stocks = [unpack(release, scratch / release.tag) for release in releases]
        for number in range(args.rounds):  # In turn, so that a slow spell of the machine hits all.
            one, two = (measure([*ty, stock], scratch) for stock in stocks)
            both = Cost(one.wall + two.wall, one.cpu + two.cpu, max(one.megabytes, two.megabytes))
            costs["ty on both"].append(both)
            costs["first scan"].append(scan(plugin, f"cache-{number}"))
            costs["indexed"].append(scan(plugin, f"cache-{number}", "--no-cache"))
            edit(plugin / EDITED, number)
            costs["after an edit"].append(scan(plugin, f"cache-{number}"))
        rows = {label: median(each) for label, each in costs.items()}
        megabytes = scan(plugin, "watched", watch=True).megabytes
        rows["first scan"] = rows["first scan"]._replace(megabytes=megabytes)
        if not args.no_growth:
            rows["ten copies"] = scan(copies(plugin, 10, scratch / "many"), "other", watch=True)
    return report(rows)


def report(rows: dict[str, Cost]) -> int:
    peer = rows["ty on both"]
    first = rows["first scan"]
    targets = {}
    for label, limit in (("first scan", 1), ("indexed", 0.5)):
        wall = rows[label].wall / peer.wall
        cpu = rows[label].cpu / peer.cpu
        targets[f"{label} / ty: {wall:.2f} wall, under {limit} ({cpu:.2f} CPU)"] = wall < limit
    targets["after an edit, under 2 s"] = rows["after an edit"].wall < 2
    targets["under 600 MB"] = first.megabytes < 600
    if "ten copies" in rows:
        growth = rows["ten copies"].wall / first.wall
        targets[f"ten copies / one: {growth:.1f} wall, at most 10"] = growth <= 10
    print(f"{'':15}{'wall s':>8}{'CPU s':>8}{'MB':>8}")
    for label, cost in rows.items():
        print(f"{label:15}{cost.wall:8.1f}{cost.cpu:8.1f}{cost.megabytes:8.0f}")
    for label, met in targets.items():
        print(f"{'met' if met else 'MISSED':7}{label}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
