#!/usr/bin/env python3
"""The sampling step of two vLLM trees on one GPU: from bfloat16 logits to tokens.

Run it with a Python that has vLLM's dependencies. Both trees are loaded at once and timed in turn.
A step is timed from the call until the tokens are ready, so it includes launching the kernels.
"""

import argparse
import importlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

SETTINGS: dict[str, dict[str, float]] = {
    "temperature": {},
    "top-k 20, top-p 0.95": {"top_k": 20, "top_p": 0.95},
    "top-p 0.95": {"top_p": 0.95},
    "top-k 5000, top-p 0.95": {"top_k": 5000, "top_p": 0.95},
}
# A trained model's logits fall off like Zipf's law. Random weights give flat ones.
SHAPES = ("peaked", "flat")
TARGETS = {1: 3.0, 64: 2.0}
TARGETED = ("top-k 20, top-p 0.95", "top-p 0.95")
INPUTS, STEPS, ROUNDS = 8, 100, 3
CHECKED_ROWS = 64


def make_logits(torch: Any, shape: str, batch: int, vocab: int) -> Any:
    noise = torch.randn(batch, vocab, device="cuda")
    if shape == "flat":
        return (noise * 1e-3).bfloat16()
    rank = torch.rand(batch, vocab, device="cuda").argsort(dim=1) + 1
    return (20 - 1.5 * rank.log() + 0.3 * noise).bfloat16()


def make_steps(setting: str, shape: str, batch: int, vocab: int) -> list[Callable[[], object]]:
    """The same step on several inputs, so that none stays in the GPU's cache."""
    torch, vllm = importlib.import_module("torch"), importlib.import_module("vllm")
    states = importlib.import_module("vllm.v1.worker.gpu.states")
    samplers = importlib.import_module("vllm.v1.worker.gpu.sample.sampler")
    device = torch.device("cuda")
    requests = states.RequestState(batch, 64, 64, 0, vocab, device)
    config = SimpleNamespace(reasoning_config=None, speculative_config=None)
    sampler = samplers.Sampler(config, batch, vocab, device, requests)
    for slot in range(batch):
        sampler.add_request(slot, vllm.SamplingParams(temperature=0.7, seed=slot, **SETTINGS[setting]))
    sampler.apply_staged_writes()
    slots, on_host = torch.arange(batch, device=device), torch.arange(batch).numpy()
    zeros = torch.zeros_like(slots, dtype=torch.int32)

    def step_on(logits: Any) -> Callable[[], object]:
        return lambda: sampler.sample(logits, slots, slots, on_host, slots, zeros, zeros, on_host)

    torch.manual_seed(0)
    return [step_on(make_logits(torch, shape, batch, vocab)) for _ in range(INPUTS)]


def median_microseconds(calls: list[Callable[[], object]], wait: Callable[[], None], count: int) -> float:
    times = []
    for call in itertools.islice(itertools.cycle(calls), count):
        wait()
        started = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e6


def time_case(case: list[Any]) -> list[float]:
    """A step, and its kernels alone, replayed from a CUDA graph."""
    cuda = importlib.import_module("torch").cuda
    steps = make_steps(*case)
    median_microseconds(steps, cuda.synchronize, INPUTS)
    whole = median_microseconds(steps, cuda.synchronize, STEPS)
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        for step in steps:
            step()
    return [whole, median_microseconds([graph.replay], cuda.synchronize, 9) / INPUTS]


def count_wrong_rows(shape: str, setting: str, vocab: int) -> int:
    """Of CHECKED_ROWS, those whose kept logits are not a float64 reference's, give or take 1e-5 of p."""
    torch = importlib.import_module("torch")
    filters = importlib.import_module("vllm.v1.sample.ops.topk_topp_sampler")
    torch.manual_seed(0)
    logits = make_logits(torch, shape, CHECKED_ROWS, vocab).float() / 0.7
    k, p = int(SETTINGS[setting].get("top_k", vocab)), SETTINGS[setting].get("top_p", 1.0)
    best = logits.double().sort(dim=1, descending=True).values[:, :k]
    before = best.softmax(dim=1).cumsum(dim=1) - best.softmax(dim=1)
    each = torch.ones(CHECKED_ROWS, device="cuda")
    kept = filters.apply_top_k_top_p(logits, (each * k).int(), each * p).sort(dim=1, descending=True).values
    count = kept.isfinite().sum(dim=1)
    right = (count >= (before < p - 1e-5).sum(dim=1)) & (count <= (before < p + 1e-5).sum(dim=1))
    right &= ((kept[:, :k] == best) | ~kept[:, :k].isfinite()).all(dim=1)
    return int((~right).sum())


def work() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # vLLM logs to stdout.
    importlib.import_module("vllm.v1.worker.gpu.sample.sampler")
    print(json.dumps(importlib.import_module("torch").cuda.get_device_name()), file=answers)
    for line in sys.stdin:
        job, *case = json.loads(line)
        print(json.dumps(time_case(case) if job == "time" else count_wrong_rows(*case)), file=answers)


class Tree:
    def __init__(self, folder: Path) -> None:
        if not (folder / "vllm/__init__.py").exists():
            sys.exit(f"{folder} holds no vllm package. Name the folder that does.")
        self.folder = folder
        self.process = subprocess.Popen(
            [sys.executable, __file__, "--work"],
            env={**os.environ, "PYTHONPATH": str(folder.resolve())},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )

    def answer(self, case: object = None) -> Any:
        assert self.process.stdin and self.process.stdout
        if case is not None:
            print(json.dumps(case), file=self.process.stdin)
        return json.loads(self.process.stdout.readline() or sys.exit(f"{self.folder} failed; see above."))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stock", type=Path, help="a folder that holds the built `vllm` package")
    parser.add_argument("fork", type=Path)
    parser.add_argument("--batches", type=int, nargs="+", default=list(TARGETS))
    parser.add_argument("--vocab", type=int, default=151936)
    args = parser.parse_args()
    trees = [Tree(args.stock), Tree(args.fork)]
    card, _ = (tree.answer() for tree in trees)
    print(f"{card}; microseconds as stock / fork = ratio; medians of {ROUNDS} rounds of {STEPS} steps")
    missed = False
    for setting, batch, shape in itertools.product(SETTINGS, args.batches, SHAPES):
        case = ["time", setting, shape, batch, args.vocab]
        rounds = [[tree.answer(case) for tree in trees] for _ in range(ROUNDS)]
        step, kernels = (
            [statistics.median(each[side][figure] for each in rounds) for side in (0, 1)] for figure in (0, 1)
        )
        short = setting in TARGETED and step[0] / step[1] < TARGETS.get(batch, 0)
        missed |= short
        said = [f"{stock:5.0f} / {fork:4.0f} = {stock / fork:4.1f}" for stock, fork in (step, kernels)]
        print(f"{setting:22} {batch:4} {shape:6}  step {said[0]}  kernels {said[1]}{'  MISSED' * short}")
    for setting, shape in itertools.product(TARGETED, SHAPES):
        stock, fork = (tree.answer(["check", shape, setting, args.vocab]) for tree in trees)
        missed |= fork > 0
        print(f"{setting:27} {shape:6}  wrong kept sets of {CHECKED_ROWS}: stock {stock}, fork {fork}")
    for tree in trees:
        tree.process.communicate()
    return int(missed)


if __name__ == "__main__":
    if sys.argv[1:] == ["--work"]:
        work()
    else:
        sys.exit(main())
