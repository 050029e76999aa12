#!/usr/bin/env python3
"""Context lookup through the real server. VLLM is the fork's `vllm serve` command, with its flags.

tokens  Tokens per step on lookup_prompts.toml, beside the drafter alone and stock's suffix decoding. Each
        answer is also compared with the one without speculation. Use real weights.
steps   The time of a step: the drafter alone, fused at the same width, and fused and wide. Use random
        weights (--load-format dummy), whose output repeats itself and so keeps the last arm wide.

All arms are up at once, so give VLLM `--kv-cache-memory-bytes` and a small `--gpu-memory-utilization`.
"""

import argparse
import json
import random
import shlex
import statistics
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tools/rebase"))

from servers import GREEDY, Json, Server, compare, servers

from vllm_fork.system import toml

PROMPTS = Path(__file__).with_name("lookup_prompts.toml")
DRAFTS, WIDTH = 3, 15
COPYING = ("code edit", "quoting", "tool calls")
STEPS, VERIFIED = "spec_decode_num_drafts", "spec_decode_num_verified_tokens"


def with_speculation(command: list[str], arms: dict[str, Json | None]) -> dict[str, list[str]]:
    return {
        name: [*command, "--speculative-config", json.dumps(config)] if config else command
        for name, config in arms.items()
    }


class Answer(NamedTuple):
    tokens: list[Json]
    steps: float


def answer(server: Server, turns: list[str]) -> Answer:
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
    body = GREEDY | {"messages": messages, "max_tokens": 224}
    before = server.total(STEPS)
    [choice] = json.loads(server.call("/v1/chat/completions", body))["choices"]
    return Answer(choice["logprobs"]["content"], server.total(STEPS) - before)


def tokens_per_step(answers: list[Answer]) -> float:
    # The first token comes from the prefill.
    return sum(len(each.tokens) - 1 for each in answers) / sum(each.steps for each in answers)


def measure_tokens(command: list[str], drafter: Json, logs: Path, split: str) -> None:
    prompts = toml.loads(PROMPTS.read_text(encoding="utf-8"))[split]
    arms: dict[str, Json | None] = {
        "plain": None,
        "drafter": drafter,
        "suffix": {"method": "suffix", "num_speculative_tokens": WIDTH},
        "lookup": drafter | {"lookup_tokens": WIDTH},
    }
    with servers(with_speculation(command, arms), logs) as started, ThreadPoolExecutor() as pool:
        results = pool.map(lambda server: [answer(server, p["turns"]) for p in prompts], started.values())
        answers = dict(zip(arms, results, strict=True))

        rows = defaultdict(list)
        for at, prompt in enumerate(prompts):
            rows[prompt["kind"]].append(at)
        rows["copying and editing"] = [at for kind in COPYING for at in rows[kind]]
        rows["mixed (all)"] = list(range(len(prompts)))
        print(
            "| Traffic | Prompts | Drafter | Suffix | Lookup | Over the drafter |\n|---|---|---|---|---|---|"
        )
        for label, members in rows.items():
            alone, suffix, fused = (
                tokens_per_step([answers[name][at] for at in members]) for name in list(arms)[1:]
            )
            figures = " | ".join(f"{figure:.2f}" for figure in (alone, suffix, fused, fused / alone))
            print(f"| {label} | {len(members)} | {figures} |")
        for name in list(arms)[1:]:
            verdicts = compare(*([each.tokens for each in answers[arm]] for arm in ("plain", name)))
            print(f"Greedy answers against no speculation, {name}: {verdicts}")


def time_step(server: Server, batch: int, tokens: int) -> tuple[float, float]:
    """Milliseconds for a step, and its drafts for each request."""
    prompts = [random.Random(at).choices(range(100, 1000), k=1024) for at in range(batch)]

    def run(length: int) -> tuple[float, float, float]:
        body = {"prompt": prompts, "temperature": 0, "max_tokens": length, "ignore_eos": True}
        steps, verified = server.total(STEPS), server.total(VERIFIED)
        started = time.perf_counter()
        server.call("/v1/completions", body)
        seconds = time.perf_counter() - started
        return seconds, server.total(STEPS) - steps, server.total(VERIFIED) - verified

    run(tokens // 8)  # This caches the prompts.
    # The difference of two runs leaves out what a request costs once.
    short, long = run(tokens // 8), run(tokens)
    seconds, steps, verified = (after - before for before, after in zip(short, long, strict=True))
    return 1000 * seconds * batch / steps, verified / steps


def measure_steps(command: list[str], drafter: Json, logs: Path, rounds: int) -> None:
    arms: dict[str, Json | None] = {
        "drafter": drafter,
        "same-width": drafter | {"lookup_tokens": DRAFTS},
        "wide": drafter | {"lookup_tokens": WIDTH},
    }
    with servers(with_speculation(command, arms), logs) as started:
        print("| Requests | Arm | Drafts verified | Step, ms | Over the drafter |\n|---|---|---|---|---|")
        for batch in (1, 16):
            timings = defaultdict(list)
            for _ in range(rounds):
                for name, server in started.items():
                    # So that each arm takes about as many steps.
                    tokens = {"drafter": 80, "same-width": 320, "wide": 960}[name]
                    timings[name].append(time_step(server, batch, tokens))
            medians = {name: [*map(statistics.median, zip(*t, strict=True))] for name, t in timings.items()}
            for name, (step, width) in medians.items():
                print(f"| {batch} | {name} | {width:.1f} | {step:.2f} | {step / medians['drafter'][0]:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["tokens", "steps"])
    parser.add_argument("vllm", metavar="VLLM", type=shlex.split, help="such as 'vllm serve MODEL ...'")
    parser.add_argument("drafter", help="the draft model")
    parser.add_argument("--split", choices=["report", "tune"], default="report")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--logs", type=Path, default=Path("build/lookup"), help="for the servers' logs")
    args = parser.parse_args()
    drafter = {"method": "draft_model", "model": args.drafter, "num_speculative_tokens": DRAFTS}
    if args.what == "tokens":
        measure_tokens(args.vllm, drafter, args.logs, args.split)
    else:
        measure_steps(args.vllm, drafter, args.logs, args.rounds)


if __name__ == "__main__":
    main()
