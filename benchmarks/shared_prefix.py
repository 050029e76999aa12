#!/usr/bin/env python3
"""Decode attention over shared prefixes on one GPU: stock's path, the fork's, and the floor.

Run it with a Python that has the fork's vLLM. Both paths run the real metadata builder and attention
layer, in a CUDA graph. The floor is the longer of two times: reading each key once at the measured
bandwidth, and the arithmetic at the measured rate of a large matrix product.
"""

import argparse
import importlib
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

RIG = Path(__file__).resolve().parents[1] / "engine/tests/fork/kernels"
# Each timed graph runs this many layers, on caches of their own, so that no key stays in the L2 cache.
LAYERS = 12
CACHES = 3


class Load(NamedTuple):
    groups: int
    members: int
    shared: int
    own: int
    system: int = 0
    """Tokens that all the groups share, before their own."""

    def __str__(self) -> str:
        requests = self.groups * self.members
        if not self.shared:
            return f"{requests} with {self.own} each, nothing shared"
        text = f"{self.groups} x {self.members} share {self.shared}, {self.own} own"
        if self.system:
            text += f", after {self.system} for all"
        return text

    @property
    def context(self) -> int:
        return self.system + self.shared + self.own

    @property
    def distinct_keys(self) -> int:
        return self.system + self.groups * (self.shared + self.members * self.own)


LOADS = [
    Load(1, 64, 16384, 512),
    Load(1, 64, 2048, 512),
    Load(1, 16, 16384, 512),
    Load(1, 256, 8192, 512),
    Load(4, 16, 8192, 512),
    Load(4, 16, 8192, 512, system=4096),
    Load(16, 4, 4096, 512),
    Load(1, 4, 16384, 512),
    Load(1, 1, 0, 512),
    Load(16, 1, 0, 512),
    Load(256, 1, 0, 512),
]


def microseconds(call: Callable[[], object], repeats: int = 9) -> float:
    """The median time of `call` on the GPU."""
    cuda = importlib.import_module("torch").cuda
    times = []
    for _ in range(repeats + 1):
        start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        # The first call keeps the GPU busy while the timed one is launched.
        call()
        start.record()
        call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000)
    return float(statistics.median(times[1:]))


def measure_ceilings() -> tuple[float, float]:
    """Bytes, and floating-point operations, in a microsecond."""
    torch = importlib.import_module("torch")
    source = torch.randn(1 << 29, device="cuda", dtype=torch.bfloat16)
    target = torch.empty_like(source)
    matrix = source[: 8192 * 8192].view(8192, 8192)
    bandwidth = 2 * source.nbytes / microseconds(lambda: target.copy_(source))
    rate = 2 * 8192**3 / microseconds(lambda: matrix @ matrix, repeats=3)
    return bandwidth, rate


class Batch:
    def __init__(self, load: Load, layer: Any) -> None:
        self.rigs = importlib.import_module("attention_rig")
        self.load = load
        self.layer = layer
        num_pages = load.distinct_keys // layer.page_size + 2 * load.groups * load.members + 2
        pages = self.rigs.Pages(layer, num_pages)
        system = pages.extend([], load.system)
        prefixes = [pages.extend(system, load.system + load.shared) for _ in range(load.groups)]
        width = layer.num_drafts + 1
        self.rows = [
            self.rigs.Row(index, pages.extend(prefix, load.context), load.context - width, width)
            for index, prefix in enumerate(prefixes * load.members)
        ]
        self.caches = [self.rigs.random_cache(layer, num_pages) for _ in range(CACHES)]
        self.query = self.rigs.random_query(layer, len(self.rows) * width)

    def make_rig(self, shares: bool) -> Any:
        return self.rigs.Rig(self.layer, self.caches[0], len(self.rows), 40960, shares)

    def time_layer(self, shares: bool) -> float:
        torch = importlib.import_module("torch")
        rig = self.make_rig(shares)
        metadata = rig.build_for_capture(len(self.rows))
        output = rig.attend(metadata, self.query)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for layer in range(LAYERS):
                rig.attend(metadata, self.query, output, self.caches[layer % CACHES])
        rig.build(self.rows)
        return microseconds(graph.replay) / LAYERS

    def time_planning(self) -> float:
        """The host's time for a step whose batch has changed, in microseconds."""
        rig = self.make_rig(shares=True)
        metadata = rig.build(self.rows)
        times = []
        for turn in range(1, 10):
            rows = self.rows[turn:] + self.rows[:turn]
            batch = rig.describe(rows)
            started = time.perf_counter()
            rig.shared_prefixes.prepare({self.rigs.NAME: metadata}, batch)
            times.append(time.perf_counter() - started)
        return statistics.median(times) * 1e6

    def floor(self, bandwidth: float, rate: float) -> float:
        layer = self.layer
        key_bytes = 2 * layer.num_kv_heads * layer.head_size * self.caches[0].element_size()
        operations = 4 * len(self.query) * layer.num_heads * layer.head_size * self.load.context
        return float(max(self.load.distinct_keys * key_bytes / bandwidth, operations / rate))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rig", type=Path, default=RIG, help="the fork's tests/fork/kernels folder")
    parser.add_argument("--heads", type=int, nargs=3, default=[32, 8, 128], metavar=("Q", "KV", "SIZE"))
    parser.add_argument("--fp8", action="store_true", help="use an fp8 cache")
    parser.add_argument("--drafts", type=int, default=0, help="verify this many draft tokens a request")
    args = parser.parse_args()
    if not (args.rig / "attention_rig.py").exists():
        sys.exit(f"{args.rig} has no attention_rig.py. Run `port.py checkout` first, or pass --rig.")
    sys.path.insert(0, str(args.rig))
    rigs = importlib.import_module("attention_rig")
    if not rigs.ON_GPU:
        sys.exit("This benchmark needs a Hopper GPU.")
    layer = rigs.Layer(*args.heads, fp8=args.fp8, num_drafts=args.drafts)

    bandwidth, rate = measure_ceilings()
    gpu = importlib.import_module("torch").cuda.get_device_name()
    print(f"{gpu}: {bandwidth / 1e6:.1f} TB/s, {rate / 1e6:.0f} TFLOP/s. Times are in microseconds.\n")
    print("| Requests and tokens | Stock | Fork | Floor | Speed-up | Planning a new batch |")
    print("|---|---|---|---|---|---|")
    for load in LOADS:
        batch = Batch(load, layer)
        stock = batch.time_layer(shares=False)
        fork = batch.time_layer(shares=True)
        floor = batch.floor(bandwidth, rate)
        planning = f"{batch.time_planning():.0f}" if len(batch.rows) > 1 else "-"
        print(f"| {load} | {stock:.1f} | {fork:.1f} | {floor:.1f} | {stock / fork:.2f} | {planning} |")


if __name__ == "__main__":
    main()
