"""Run files: raw measurements, which can be joined and judged later, on any machine."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vllm_fork.accept.loads import Load
from vllm_fork.accept.records import RunRecord, data_of, decode_run
from vllm_fork.errors import BadInput
from vllm_fork.system.files import parse_versioned_json, read_text, write_whole

FORMAT = 1
DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)
_HINT = "Name the run-*.json files that `port.py accept` wrote, or their folders."


def run_path(folder: Path, run: RunRecord) -> Path:
    return folder / f"run-{run['id']}.json"


def loads_of(run: RunRecord) -> list[Load]:
    return [Load(**load) for load in run.get("loads", ())]


def _one_per_line(key: str, rows: Sequence[object]) -> str:
    lines = ",\n".join(f"  {json.dumps(row, separators=(',', ':'))}" for row in rows)
    return f' "{key}": [\n{lines}\n ]'


def write_run(folder: Path, run: RunRecord) -> None:
    """A line for each visit: compact, and still fit for diff and grep."""
    head = json.dumps({key: value for key, value in run.items() if key not in ("visits", "matrix")}, indent=1)
    parts = [
        head.removesuffix("\n}"),
        _one_per_line("visits", run["visits"]),
        _one_per_line("matrix", run["matrix"]),
    ]
    write_whole(run_path(folder, run), (",\n".join(parts) + "\n}\n").encode())


def _conditions(run: RunRecord) -> Iterator[tuple[str, Any]]:
    """What must be equal in runs that are joined."""
    for letter, arm in zip("AB", run["arms"], strict=True):
        yield f"arm {letter}", f"{arm['name']}: {arm['typed']}"
        yield f"the code of arm {letter}", arm["code"]
    if not run["visits"]:
        return
    host = run["host"]
    yield "the hardware", ", ".join(host["cards"]) or f"{host['cores']} cores of {host['cpu']}"
    for load in loads_of(run):
        yield f"the load '{load.label}'", replace(load, target=None)
    for profile in run["profiles"]:
        yield f"--together, for the profile {profile['name']}", run["together"]
        yield f"the profile {profile['name']}", profile["digest"]
        if profile["traffic"]:
            yield f"the traffic of the profile {profile['name']}", profile["traffic"]
    for visit in run["visits"]:
        if facts := data_of(visit, "facts"):
            what = f"what arm {'AB'[visit['arm']]} serves in the profile {visit['profile']}"
            yield what, f"{facts['model']} on {facts['version']}"


def _extent(run: RunRecord) -> tuple[bool, int]:
    """Of two copies of one run, the one that got further is kept."""
    return run["finished"], sum(1 + len(visit["steps"]) for visit in run["visits"])


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        found = sorted(path.glob("run-*.json")) if path.is_dir() else [path]
        if not found:
            raise BadInput(f"{path} holds no run.", _HINT)
        yield from found


def read_runs(paths: Sequence[Path]) -> list[RunRecord]:
    """Oldest first, and each once. Runs that did not measure the same thing are refused."""
    runs: dict[str, RunRecord] = {}
    seen: dict[str, tuple[Any, Path]] = {}
    for file in _files(paths):
        stored = parse_versioned_json(read_text(file), str(file), FORMAT, _HINT)
        try:
            run = decode_run(stored)
            if not re.fullmatch(r"[\w-]{1,60}", run["id"]):  # It becomes part of a file name.
                raise ValueError("$.id is not a name")
            conditions = dict(_conditions(run))
        except DAMAGE as error:
            raise BadInput(f"{file} is not a run, or is damaged: {error}.", _HINT) from None
        runs[run["id"]] = max(run, runs.get(run["id"], run), key=_extent)
        for what, value in conditions.items():
            earlier, other = seen.setdefault(what, (value, file))
            if earlier != value:
                raise BadInput(
                    f"{other} and {file} differ in {what}: {earlier} against {value}.",
                    "Give each its own report, with --merge and -o.",
                )
    return [runs[name] for name in sorted(runs)]
