"""The machine that measures."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from vllm_fork.accept.records import HostRecord


def _gpus() -> list[list[str]]:
    """The name and driver of each GPU that servers will see."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip()
    if visible in ("", "-1"):
        return []
    if visible != "all":
        query.append(f"--id={visible}")
    try:
        done = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.rsplit(", ", 1) for line in done.stdout.splitlines() if ", " in line]


def host_facts() -> HostRecord:
    cpu = platform.machine()
    gpus = _gpus()
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            cpu = named[1]
    return {
        "cards": [name for name, _ in gpus],
        "driver": gpus[0][1] if gpus else None,
        "cpu": cpu,
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
