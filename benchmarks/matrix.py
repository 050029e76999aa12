#!/usr/bin/env python3
"""Times the default settings matrix on a stock release, against one process per combination.

The peer is sampled. Exits 1 if the matrix takes over a minute, or if a verdict depends on the order or
differs from the peer's.
"""

import argparse
import os
import random
import statistics
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TOOL = ROOT if (ROOT / "port.py").exists() else ROOT / "tools/rebase"
sys.path.insert(0, str(TOOL))

from vllm_fork.accept import matrix  # noqa: E402
from vllm_fork.accept.matrix.table import MatrixSetting, Value  # noqa: E402
from vllm_fork.testing.environment import environment_for  # noqa: E402

TARGET_SECONDS = 60


def measure(tag: str, settings: matrix.Matrix, profile: dict[str, Value]) -> dict[str, Any]:
    environment = environment_for(tag)
    variables = {**os.environ, **environment.variables(environment.wheel_root)}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    args: list[str] = []
    env = {}
    for name, value in profile.items():
        if not isinstance(value, tuple):
            args.append(MatrixSetting(name, ()).label(value))
        elif name.startswith("-"):
            args += [name, *value]
        else:
            env[name] = value[0]
    python = [str(environment.python)]
    measured = matrix.measure(settings, python=python, variables=variables, model=None, args=args, env=env)
    if "error" in measured:
        sys.exit(measured["error"])
    return measured


def outcomes(settings: matrix.Matrix, measured: dict[str, Any]) -> dict[frozenset[Any], Any]:
    pairs = zip(settings.combinations(), measured["combinations"], strict=True)
    return {frozenset(given.items()): measured["outcomes"][number] for given, number in pairs}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tag", default="v0.35.0")
    parser.add_argument("--samples", type=int, default=5, help="combinations that get a process of their own")
    options = parser.parse_args()
    chance, settings = random.Random(0), matrix.DEFAULT

    alone = []
    for given in chance.sample(list(settings.combinations()), max(options.samples, 1)):
        alone.append((frozenset(given.items()), measure(options.tag, matrix.Matrix(()), given)))
    together = measure(options.tag, settings, {})
    mixed = [MatrixSetting(s.name, tuple(chance.sample(s.values, len(s.values)))) for s in settings.settings]
    shuffled = matrix.Matrix(tuple(chance.sample(mixed, len(mixed))))
    again = measure(options.tag, shuffled, {})

    found = outcomes(settings, together)
    same_alone = sum(found[key] == one["outcomes"][one["profile"]] for key, one in alone)
    same_shuffled = sum(found[key] == outcome for key, outcome in outcomes(shuffled, again).items())
    peer = statistics.median(one["seconds"] for _, one in alone)
    print(*matrix.judge(together, together, ("stock", "stock"))[0]["details"][:-1], sep="\n")
    for name, run in (("in order", together), ("shuffled", again)):
        print(f"{settings.size} combinations {name}: {run['seconds']} s, {run['cpu_seconds']} CPU-s")
    ratio = peer * settings.size / together["seconds"]
    print(f"One process each: {peer:.1f} s a combination, {ratio:.0f} times as long in all")
    print(f"Same outcome: {same_shuffled} of {settings.size} shuffled, {same_alone} of {len(alone)} alone")
    return int(
        together["seconds"] > TARGET_SECONDS or same_alone < len(alone) or same_shuffled < settings.size
    )


if __name__ == "__main__":
    sys.exit(main())
