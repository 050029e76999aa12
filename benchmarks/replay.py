#!/usr/bin/env python3
"""A port against `git rebase` on the same commits, on real releases.

Each topic adds a statement to a function picked at random (seeded) from the old release. Both tools
start from the same state with both releases at hand, and end with the new tree checked out.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOL = ROOT if (ROOT / "port.py").exists() else ROOT / "tools/rebase"
sys.path.insert(0, str(TOOL))

from vllm_fork.packages.toolbox import use_libraries  # noqa: E402

use_libraries()

from vllm_fork.code.changes import outline_in  # noqa: E402
from vllm_fork.git.objects import FILE, Entry, Tree, to_bytes  # noqa: E402
from vllm_fork.series.commits import restacked  # noqa: E402
from vllm_fork.series.fork import Fork  # noqa: E402
from vllm_fork.series.save import save  # noqa: E402
from vllm_fork.series.session import opened  # noqa: E402
from vllm_fork.series.topic import Topic  # noqa: E402

GIT = ["git", "-c", "user.name=benchmark", "-c", "user.email=", "-c", "gc.auto=0", "-c", "core.hooksPath="]
# To run to the end unattended, git takes a side on a conflict, and skips a topic whose file it loses.
REBASE = """"$@" rebase -qXours --onto target "$0" ||
    until "$@" rebase --skip; do "$@" rev-parse -q --verify REBASE_HEAD || exit; done"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float


def port_py(fork: Path, *words: str) -> list[str]:
    return [sys.executable, str(TOOL / "port.py"), "-C", str(fork), *words]


def measure(command: list[str]) -> Cost:
    """Wall time, processor time with that of its children, and the peak memory of the largest process."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def add_topics(root: Path, size: int) -> None:
    chance = random.Random(0)
    with opened(Fork(root)) as engine:
        series = engine.series()
        tree, topics = engine.store.tree_of(series.base), list[tuple[Topic, Tree]]()
        paths = [path for path in tree.files("vllm") if path.endswith(".py")]
        while len(topics) < size:
            outline = outline_in(tree, path := chance.choice(paths))
            assert outline
            functions = [each for each in outline.scopes if each.kind == "def" and each.end > each.header.end]
            if not functions:
                continue
            function, name = chance.choice(functions), f"topic-{len(topics)}"
            body = outline.statements_in(function.header.end, function.end)
            anchor = chance.choice([each for each in body if each.indent == body[0].indent])
            if outline.is_decorator(anchor):
                continue
            lines = list(outline.lines)
            lines.insert(outline.end_of_block(anchor), f"{' ' * anchor.indent}_topic = {name!r}\n")
            tree = tree.edited({path: Entry(FILE, engine.store.write("blob", to_bytes("".join(lines))))})
            topics.append((Topic(name, "benchmark <> 0 +0000", f"Add {name}\n"), tree))
        save(engine, restacked(engine.store, series.pin, series.base, topics))


def drop_stops(root: Path, new: str) -> None:
    """Topics that need a person cannot be timed, so both tools do without them."""
    report = json.loads(subprocess.run(port_py(root, new, "--dry-run", "--json"), capture_output=True).stdout)
    stops = {
        f"{each['name']}.patch" for each in report["topics"] if each["outcome"] in ("stopped", "blocked")
    }
    series = root / "topics/series"
    series.write_text("".join(f"{line}\n" for line in series.read_text().splitlines() if line not in stops))
    for verb in ("checkout", "save"):
        measure(port_py(root, verb))
    with opened(Fork(root)) as engine:
        engine.repo.run("tag", "target", engine.fetch(engine.fork.source.resolve(new)))


def fresh_copy(fork: Path) -> Path:
    copy = fork.with_name("copy")
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(fork, copy, symlinks=True)
    measure([*GIT, "-C", str(copy / "engine"), "update-index", "--refresh"])
    return copy


def compare(scratch: Path, size: int, old: str, new: str, runs: int) -> None:
    fork = scratch / f"fork-{size}"
    measure(port_py(fork, "init", old))
    subprocess.run([sys.executable, __file__, "--fill", str(fork), str(size), "--new", new], check=True)
    commands: dict[str, Callable[[Path], list[str]]] = {
        "git rebase": lambda copy: ["sh", "-c", REBASE, old, *GIT, "-C", f"{copy}/engine"],
        "port": lambda copy: port_py(copy, new, "--no-scan"),
        "port and scan": lambda copy: port_py(copy, new),
        "status": lambda copy: port_py(copy, "status"),
    }
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            costs[name].append(measure(command(fresh_copy(fork))))
    seconds = {name: statistics.median(cost.seconds for cost in each) for name, each in costs.items()}
    kept = len((fork / "topics/series").read_text().split(".patch")) - 1
    print(f"{kept} topics ({size - kept} more would stop), {old} to {new}, median of {runs}")
    for name, each in costs.items():
        ratio = seconds[name] / seconds["git rebase"]
        cpu = statistics.median(cost.cpu_seconds for cost in each)
        peak = max(cost.megabytes for cost in each)
        print(
            f"  {name:14}{seconds[name]:7.2f} s {ratio:6.2f} x git {cpu:7.2f} CPU s {peak:6.0f} MB",
            flush=True,
        )
    shutil.rmtree(fork)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[30, 150, 300, 1500])
    parser.add_argument("--old", default="v0.32.0")
    parser.add_argument("--new", default="v0.33.0")
    parser.add_argument("--runs", type=int, default=3)
    # A child inherits its parent's peak memory, so the series is made in a process of its own.
    parser.add_argument("--fill", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.fill:
        add_topics(args.fill, args.sizes[0])
        drop_stops(args.fill, args.new)
        return
    with tempfile.TemporaryDirectory() as scratch:
        for size in args.sizes:
            compare(Path(scratch), size, args.old, args.new, args.runs)


if __name__ == "__main__":
    main()
