#!/usr/bin/env python3
"""One attention layer's time with each KV cache dtype, in Qwen3-8B's shape at 32k tokens.

Run it on a Hopper GPU, with the fork installed. The other dtypes run upstream's kernels, unchanged.
A time covers the whole layer: writing the step's keys and values, attention, and merging the splits.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends.utils import get_supported_kv_cache_layouts
from vllm.v1.kv_cache_interface import KVCacheTensor, create_kv_cache_views
from vllm.v1.worker.workspace import current_workspace_manager, init_workspace_manager

OURS, BF16, FP8, INT4 = "int4_page_mean", "bfloat16", "fp8", "int4_per_token_head"
HEADS, KV_HEADS, HEAD_SIZE = 32, 8, 128
REQUESTS, TOKENS, CHUNK = 8, 32768, 8192
# Enough that nothing is left in the L2 cache when a layer's turn comes again.
LAYERS = 8
# Name: requests, and query tokens for each.
DECODES = {"decode 8": (8, 1), "decode 1": (1, 1), "verify 8": (8, 4), "verify 1": (1, 4)}
DEVICE = torch.device("cuda:0")


def microseconds(work: Callable[[], object], rounds: int) -> float:
    work()
    times = []
    for _ in range(rounds):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end))
    return float(statistics.median(times))


class Arm:
    """Real attention layers on one cache dtype, with shuffled pages."""

    def __init__(self, model: str, dtype: str) -> None:
        self.config = EngineArgs(
            model=model,
            skip_tokenizer_init=True,
            kv_cache_dtype=dtype,
            max_model_len=TOKENS,
            max_num_seqs=REQUESTS,
            max_num_batched_tokens=CHUNK,
            speculative_config={"method": "ngram", "num_speculative_tokens": 3},
            attention_config={"flash_attn_version": 3},
            compilation_config={"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"},
        ).create_engine_config()
        self.names = [f"layers.{index}.attn" for index in range(LAYERS)]
        cache = self.config.cache_config
        with set_current_vllm_config(self.config):
            shape = (HEADS, HEAD_SIZE, HEAD_SIZE**-0.5, KV_HEADS)
            self.layers = [Attention(*shape, cache_config=cache, prefix=n).to(DEVICE) for n in self.names]
            backend = self.layers[0].get_attn_backend()
            cache.block_size = backend.get_preferred_block_size(cache.block_size)
            self.spec = backend.customize_spec(self.layers[0].get_kv_cache_config(self.config).spec)
            self.builder = backend.get_builder_cls()(self.spec, self.names, self.config, DEVICE)

        pages = REQUESTS * TOKENS // self.spec.block_size
        self.table = torch.randperm(pages, dtype=torch.int32, device=DEVICE).view(REQUESTS, -1)
        layer_bytes = pages * self.spec.page_size_bytes
        memory = torch.zeros(LAYERS * layer_bytes, dtype=torch.int8, device=DEVICE)
        tensor = KVCacheTensor(len(memory), self.names, layer_bytes, self.spec.page_size_bytes)
        layout = get_supported_kv_cache_layouts([backend])[0]
        views = create_kv_cache_views(memory, self.spec, pages, layout, tensor)
        for layer, view in zip(self.layers, views, strict=True):
            layer.bind_kv_cache(view)

    @property
    def bytes_per_token(self) -> int:
        return int(self.spec.page_size_bytes // self.spec.block_size)

    def step(self, requests: int, tokens: int, end: int, layers: list[Any]) -> Callable[[], None]:
        """Each request's last `tokens` before position `end`."""
        starts = torch.arange(requests + 1, dtype=torch.int32) * tokens
        lengths = torch.full((requests,), end, dtype=torch.int32)
        positions, size = torch.arange(end - tokens, end, device=DEVICE), self.spec.block_size
        slots = (self.table[:requests, positions // size] * size + positions % size).flatten()
        batch = CommonAttentionMetadata(
            query_start_loc=starts.to(DEVICE),
            query_start_loc_cpu=starts,
            seq_lens=lengths.to(DEVICE),
            seq_lens_cpu_upper_bound=lengths,
            num_reqs=requests,
            num_actual_tokens=len(slots),
            max_query_len=tokens,
            max_seq_len=end,
            block_table_tensor=self.table[:requests],
            slot_mapping=slots,
        )
        with set_current_vllm_config(self.config):
            metadata = dict.fromkeys(self.names, self.builder.build(0, batch))
        inputs = [torch.randn(len(slots), n * HEAD_SIZE, device=DEVICE) for n in (HEADS, KV_HEADS, KV_HEADS)]

        def run() -> None:
            with set_forward_context(metadata, self.config, slot_mapping=dict.fromkeys(self.names, slots)):
                for layer in layers:
                    layer(*inputs)

        return run

    def prefill(self) -> float:
        """Time one prompt, then copy its pages to every request and layer."""
        ends = range(CHUNK, TOKENS + 1, CHUNK)
        # Several in a row, so that the host runs ahead of the GPU as it does in a model.
        layers = self.layers[:1] * 3
        time = sum(microseconds(self.step(1, CHUNK, end, layers), rounds=3) for end in ends) / len(layers)
        prompt = self.layers[0].kv_cache[self.table[0]]
        for layer in self.layers:
            for pages in self.table:
                layer.kv_cache[pages] = prompt
        return time

    def decode(self, requests: int, tokens: int) -> float:
        run = self.step(requests, tokens, TOKENS, self.layers * 4)
        run()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            run()
        return microseconds(graph.replay, rounds=9) / (4 * LAYERS)


def ceilings() -> tuple[float, float]:
    """The GPU's bytes and operations in a microsecond."""
    large, square = torch.randn(2**30, device=DEVICE), torch.randn(8192, 8192, device=DEVICE)
    copy = microseconds(partial(torch.empty_like(large).copy_, large), rounds=5)
    return 2 * large.nbytes / copy, 2 * 8192**3 / microseconds(lambda: square @ square, rounds=5)


def report_capacity(arm: Arm, layers: int) -> bool:
    """For a cache that holds just these requests, where the workspace weighs most."""
    workspace = sum(each.nbytes for each in current_workspace_manager()._current_workspaces)
    tokens = layers * REQUESTS * TOKENS
    ratio = tokens * 4 * KV_HEADS * HEAD_SIZE / (tokens * arm.bytes_per_token + workspace)
    print(f"{ratio:.2f} times bfloat16's tokens with its {workspace >> 20} MiB workspace, at least 3.5")
    return bool(ratio >= 3.5)


def report_targets(times: dict[str, dict[str, float]]) -> bool:
    ours = times[OURS]
    limits = [
        ("decode 8, of bfloat16's time", ours["decode 8"] / times[BF16]["decode 8"], 1 / 2),
        ("decode 8, of stock int4's", ours["decode 8"] / times[INT4]["decode 8"], 1 / 8),
        ("decode 8, of fp8's", ours["decode 8"] / times[FP8]["decode 8"], 1),
        ("decode 1, of bfloat16's", ours["decode 1"] / times[BF16]["decode 1"], 1),
        ("verify 8, of decode 8", ours["verify 8"] / ours["decode 8"], 1.5),
        ("verify 1, of decode 1", ours["verify 1"] / ours["decode 1"], 1.5),
        ("prefill, of bfloat16's", ours["prefill"] / times[BF16]["prefill"], 1.15),
    ]
    for name, ratio, limit in limits:
        print(f"{name:30} {ratio:6.3f}, at most {limit:.3f}{'  MISSED' if ratio > limit else ''}")
    return all(ratio <= limit for _, ratio, limit in limits)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="Qwen/Qwen3-8B", help="only its config is read")
    args = parser.parse_args()
    torch.set_default_dtype(torch.bfloat16)
    init_workspace_manager(DEVICE)
    bandwidth, operations = ceilings()
    print(f"{torch.cuda.get_device_name()}: {bandwidth / 1e6:.2f} TB/s, {operations / 1e6:.0f} TFLOP/s")
    print(f"Microseconds a layer (floor). Prefill's is {2 * TOKENS**2 * HEADS * HEAD_SIZE / operations:.0f}.")
    times = {}
    for dtype in (OURS, BF16, FP8, INT4):
        arm = Arm(args.model, dtype)
        row = times[dtype] = {"prefill": arm.prefill()}
        line = f"{dtype:20} {arm.bytes_per_token // KV_HEADS} bytes, prefill {row['prefill']:.0f}"
        for name, (requests, tokens) in DECODES.items():
            row[name] = arm.decode(requests, tokens)
            line += f", {name} {row[name]:.1f} ({requests * TOKENS * arm.bytes_per_token / bandwidth:.1f})"
        print(line, flush=True)
        if dtype == OURS:
            has_capacity = report_capacity(arm, arm.config.model_config.hf_config.num_hidden_layers)
    return 0 if report_targets(times) and has_capacity else 1


if __name__ == "__main__":
    sys.exit(main())
