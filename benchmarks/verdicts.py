#!/usr/bin/env python3
"""How often `accept` gives a verdict on equal arms, and how often it catches a loss, by seeded simulation.

Made-up measurements go through the checks' own judges. It exits 1 if equal arms get a verdict in 1% of runs.
"""

import argparse
import random
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tools/rebase"))

from vllm_fork.accept.checks import JUDGES
from vllm_fork.accept.checks.verdict import FAIL, PASS, ArmResults, CheckEvidence
from vllm_fork.accept.loads import Load
from vllm_fork.accept.profile import BOOTS, TOLERANCES
from vllm_fork.accept.records import StepRecord
from vllm_fork.accept.traffic import SIZES, VARIANTS

COMPARED = (
    "throughput",
    "time-to-first-token",
    "token-gaps",
    "token-gaps-p99",
    "boot-time",
    "decode-throughput",
)
FIRST_USE = ("first-request", "first-batch")  # They judge the candidate alone, so only a failure is false.
LOADS = tuple(Load(requests) for requests in range(1, 8))
TRAFFIC = SIZES["full"]


@dataclass(frozen=True)
class Noise:
    """Standard deviations of the logarithm of throughput."""

    machine: float  # From boot to boot, and the same for servers that are up together.
    server: float  # From boot to boot, and each server's own.
    round: float


NOISES = {
    # Fitted to the runs behind ports/accept/v0.35.0/stock-fork-nvidia-h200. docs/accept.md has the figures.
    "host-bound H200": Noise(machine=0.15, server=0.01, round=0.095),
    "steady": Noise(machine=0.01, server=0.005, round=0.01),
    "unsteady servers": Noise(machine=0.0, server=0.10, round=0.05),
}


def _steps(draws: random.Random, noise: Noise, speed: float) -> dict[str, Any]:
    def rounds(level: float, count: int = TRAFFIC.rounds, wider: float = 1) -> list[float]:
        return [level * draws.lognormvariate(0, wider * noise.round) for _ in range(count)]

    def timed(count: int) -> dict[str, list[float]]:
        speeds = rounds(200 * speed, count)
        return {"tokens_per_second": speeds, "seconds": [TRAFFIC.tokens / each for each in speeds]}

    loads = [
        timed(TRAFFIC.rounds)
        | {"variant": variant, "width": width}
        | {"first_token_ms": rounds(50 / speed, wider=1.2), "gap_ms": rounds(5 / speed)}
        | {"gap_p99_ms": rounds(20 / speed, wider=2)}
        for width in (1, TRAFFIC.batch)
        for variant in VARIANTS
    ]
    (ready,) = rounds(70 / speed, 1, wider=0.25)
    return {
        "boot": {"ready": ready, "first_answer": ready + 0.1},
        "speed": {"loads": loads},
        "decode": {load.label: {"rounds": rounds(1000 * speed, load.rounds)} for load in LOADS},
        "first-use": {"request": timed(1 + TRAFFIC.rounds), "batch": timed(4)},
    }


def simulated(draws: random.Random, noise: Noise, together: bool, boots: int, loss: float) -> CheckEvidence:
    a, b = ArmResults("A", True, []), ArmResults("B", True, [])
    for boot in range(boots):
        machine = draws.lognormvariate(0, noise.machine)
        for arm, (side, speed) in enumerate([(a, 1.0), (b, 1 - loss)]):
            if not together:
                machine = draws.lognormvariate(0, noise.machine)
            steps = _steps(draws, noise, speed * machine * draws.lognormvariate(0, noise.server))
            results = {name: StepRecord(requests=0, failed=0, errors=[], data=x) for name, x in steps.items()}
            side.visits.append({"arm": arm, "profile": "", "boot": boot, "cold": boot == 0, "steps": results})
    return CheckEvidence(a, b, TOLERANCES, together, LOADS)


def _status(evidence: CheckEvidence, check: str) -> str:
    return JUDGES[check][1](evidence).status


def false_verdicts(noise: Noise, together: bool, runs: int, boots: int = BOOTS) -> float:
    """The share of runs on equal arms in which any check says better or worse."""
    draws, found = random.Random(f"equal {noise} {together}"), 0
    for _ in range(runs):
        evidence = simulated(draws, noise, together, boots, loss=0)
        has_claim = any(_status(evidence, check) in (PASS, FAIL) for check in COMPARED)
        found += has_claim or any(_status(evidence, check) == FAIL for check in FIRST_USE)
    return found / runs


def losses_caught(noise: Noise, together: bool, runs: int, boots: int = BOOTS, loss: float = 0.1) -> float:
    """The share of runs in which `throughput` fails."""
    draws = random.Random(f"loss {noise} {together}")
    found = [_status(simulated(draws, noise, together, boots, loss), "throughput") for _ in range(runs)]
    return found.count(FAIL) / runs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000, help="on equal arms; a tenth as many have a loss")
    parser.add_argument("--boots", type=int, default=BOOTS)
    args = parser.parse_args()
    worst = 0.0
    print("| Noise | Arms | False verdicts | 10% loss caught |\n|---|---|---|---|")
    for name, noise in NOISES.items():
        for together in (True, False):
            false = false_verdicts(noise, together, args.runs, args.boots)
            caught = losses_caught(noise, together, max(1, args.runs // 10), args.boots)
            print(
                f"| {name} | {'together' if together else 'in turn'} | {false:.2%} | {caught:.0%} |",
                flush=True,
            )
            worst = max(worst, false)
    return int(worst >= 0.01)


if __name__ == "__main__":
    sys.exit(main())
