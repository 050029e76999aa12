#!/usr/bin/env python3
"""Prefill time and decode throughput of two running servers, for 8 requests of 32k tokens.

Give the first a bfloat16 cache and the second int4_page_mean, each with room for all 8 requests.
The prompts are then cached, and decoding is timed as the difference between a long answer and a short one.
"""

import argparse
import json
import random
import statistics
import sys
import time
from typing import Any
from urllib.request import Request, urlopen

REQUESTS, TOKENS = 8, 32768
SHORT, LONG, ROUNDS = 8, 72, 3
DECODE_TARGET, PREFILL_TARGET = 1.4, 1.15


def complete(url: str, **fields: object) -> Any:
    body = json.dumps({"ignore_eos": True, **fields}).encode()
    with urlopen(Request(f"{url}/v1/completions", body, {"Content-Type": "application/json"})) as reply:
        return json.load(reply)


def seconds(url: str, prompts: list[list[int]], tokens: int) -> float:
    start = time.perf_counter()
    reply = complete(url, prompt=prompts, max_tokens=tokens, temperature=0)
    if reply["usage"]["completion_tokens"] != len(prompts) * tokens:
        sys.exit(f"{url} cut its answers short. Give it a --max-model-len over {TOKENS + LONG}.")
    return time.perf_counter() - start


def measure(url: str) -> tuple[float, float]:
    """Seconds for one cold prompt, and tokens a second for all."""
    # The one token more leaves a cached prompt nothing else to compute, at any block size.
    prompts = [random.choices(range(1000, 30000), k=TOKENS + 1) for _ in range(REQUESTS)]
    prefill = statistics.median(seconds(url, [prompt], 1) for prompt in prompts)
    short, long = (
        statistics.median(seconds(url, prompts, tokens) for _ in range(ROUNDS)) for tokens in (SHORT, LONG)
    )
    throughput = REQUESTS * (LONG - SHORT) / (long - short)
    print(f"{url}: prefill {prefill:.3f} s, decode {throughput:.0f} tokens/s", flush=True)
    return prefill, throughput


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bfloat16", help="a URL, such as http://127.0.0.1:8000")
    parser.add_argument("int4_page_mean", help="a URL")
    args = parser.parse_args()
    peer_prefill, peer_throughput = measure(args.bfloat16)
    prefill, throughput = measure(args.int4_page_mean)
    print(f"prefill time {prefill / peer_prefill:.3f} of bfloat16's, at most {PREFILL_TARGET}")
    print(f"decode throughput {throughput / peer_throughput:.3f} of bfloat16's, at least {DECODE_TARGET}")
    return int(prefill > PREFILL_TARGET * peer_prefill or throughput < DECODE_TARGET * peer_throughput)


if __name__ == "__main__":
    sys.exit(main())
