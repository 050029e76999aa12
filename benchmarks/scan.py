#!/usr/bin/env python3
"""Times a scan of vllm-ascend against ty run on both releases, then a second scan, then growth.

The releases are cached, and nothing else is. Exits 1 if a target is missed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
TOOL = ROOT if (ROOT / "port.py").exists() else ROOT / "tools/rebase"
sys.path.insert(0, str(TOOL))

from vllm_fork.files import cache_dir  # noqa: E402
from vllm_fork.upstream.archives import ArchiveSource  # noqa: E402
from vllm_fork.upstream.index import Index  # noqa: E402
from vllm_fork.upstream.release import Release  # noqa: E402
from vllm_fork.upstream.settings import Settings  # noqa: E402
from vllm_fork.upstream.toolbox import run_uv  # noqa: E402

OLD, NEW = "v0.30.0", "v0.31.0"
PLUGIN, PLUGIN_TAG, TY = "vllm-ascend", "v0.30.0rc2", "ty==1.5.0"


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def measure(command: Sequence[str | Path], cache: Path) -> Cost:
    started, environment = time.monotonic(), os.environ | {"XDG_CACHE_HOME": str(cache)}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment, cwd=cache) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        sys.exit(f"{command[0]} exited {process.returncode}")
    megabytes = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return Cost(time.monotonic() - started, usage.ru_utime + usage.ru_stime, megabytes)


def fetch_plugin(scratch: Path) -> Path:
    index = Index(Settings.read(None))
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-growth", action="store_true", help="skip the scan of ten copies, the slow part")
    growth = not parser.parse_args().no_growth
    source = ArchiveSource()
    releases = [source.fetch(source.resolve(tag)) for tag in (OLD, NEW)]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        plugin = fetch_plugin(scratch)
        run_uv(["pip", "install", "--python", sys.executable, "--target", scratch / "ty", TY])

        def scan(folder: Path, cache_name: str) -> Cost:
            cache = scratch / cache_name
            if not cache.exists():
                (cache / "vllm-fork").mkdir(parents=True)
                (cache / "vllm-fork/releases").symlink_to(cache_dir("releases"))
            return measure(
                [sys.executable, TOOL / "port.py", "scan", folder, "--old", OLD, "--new", NEW, "--json"],
                cache,
            )

        ty: list[str | Path] = [scratch / "ty/bin/ty", "check", "--output-format=concise", plugin]
        ty += ["--extra-search-path", plugin.parent, "--extra-search-path"]
        one, two = (measure([*ty, unpack(release, scratch / release.tag)], scratch) for release in releases)
        peer = Cost(one.wall + two.wall, one.cpu + two.cpu, max(one.megabytes, two.megabytes))
        first, second = scan(plugin, "cache"), scan(plugin, "cache")
        with (plugin / "platform.py").open("a") as file:
            file.write("# An edit.\n")
        rows = {
            "ty on both": peer,
            "first scan": first,
            "second scan": second,
            "after an edit": scan(plugin, "cache"),
        }
        targets = {
            f"first scan / ty: {first.wall / peer.wall:.2f} wall, under 1": first.wall < peer.wall,
            f"first scan / ty: {first.cpu / peer.cpu:.2f} CPU, under 1": first.cpu < peer.cpu,
            "under 1 GB": first.megabytes < 1000,
            "second scan under 5 s": second.wall < 5,
        }
        if growth:
            many = rows["ten copies"] = scan(copies(plugin, 10, scratch / "many"), "other-cache")
            targets[f"ten copies / one: {many.wall / first.wall:.1f} wall, at most 10"] = (
                many.wall <= 10 * first.wall
            )
    print(f"{'':15}{'wall s':>8}{'CPU s':>8}{'MB':>8}")
    for label, cost in rows.items():
        print(f"{label:15}{cost.wall:8.1f}{cost.cpu:8.1f}{cost.megabytes:8.0f}")
    for label, met in targets.items():
        print(f"{'met' if met else 'MISSED':7}{label}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
