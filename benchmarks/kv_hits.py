#!/usr/bin/env python3
"""How far a prefix hit moves a server's answers, beside how far another batch does.

Each prompt is sent three times: cold in a batch of 8, cached in a batch of 8, and cold again in a batch of 2.
The lengths cover every residue of a block of 128 tokens. Start the servers with `--block-size 128`.
"""

import argparse
import json
import random
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tools/rebase"))

from kv_serving import complete

from vllm_fork.accept.checks.answers import NEAR_TIE, WITH_LOGPROBS
from vllm_fork.accept.traffic import words

BLOCK = 128
BATCH = 8
TOKENS = 4


class Answer(NamedTuple):
    ids: list[int]
    best: list[dict[str, float]]  # The five best logprobs at each position.


class Trial(NamedTuple):
    length: int
    cold: Answer
    cached: Answer
    cold_again: Answer


def ask(url: str, prompt: str | list[int], salt: str) -> Any:
    reply = complete(url, prompt=prompt, max_tokens=TOKENS, temperature=0, cache_salt=salt, **WITH_LOGPROBS)
    return reply["choices"][0]


def answers(url: str, prompts: list[list[int]], salt: str, at_once: int) -> list[Answer]:
    with ThreadPoolExecutor(at_once) as pool:
        choices = pool.map(lambda prompt: ask(url, prompt, salt), prompts)
        return [Answer(choice["token_ids"], choice["logprobs"]["top_logprobs"]) for choice in choices]


def run_pass(url: str, seed: int) -> list[Trial]:
    # A request hits only on blocks that were cached with its own salt.
    salt = secrets.token_hex(8)
    other_salt = secrets.token_hex(8)
    vocabulary = ask(url, words(24, 0), salt)["prompt_token_ids"][1:]
    trials: list[Trial] = []
    for first in range(BLOCK + 1, 2 * BLOCK + 1, BATCH):
        lengths = range(first, first + BATCH)
        prompts = [random.Random(f"{seed} {length}").choices(vocabulary, k=length) for length in lengths]
        cold = answers(url, prompts, salt, BATCH)
        cached = answers(url, prompts, salt, BATCH)
        cold_again = answers(url, prompts, other_salt, 2)
        trials += map(Trial, lengths, cold, cached, cold_again)
    return trials


def gap_where_they_part(one: Answer, other: Answer) -> float:
    """How far one answer's token is behind the other's, on the side where that is farthest."""
    at = next(at for at in range(TOKENS) if one.ids[at] != other.ids[at])
    gaps = []
    for side, rival in (one, other), (other, one):
        best = side.best[at]
        gaps.append(max(best.values()) - best.get(f"token_id:{rival.ids[at]}", float("-inf")))
    return max(gaps)


def summary(pairs: list[tuple[Answer, Answer]]) -> str:
    identical = sum(one == other for one, other in pairs)
    gaps = [gap_where_they_part(one, other) for one, other in pairs if one.ids != other.ids]
    wide = sum(gap > NEAR_TIE for gap in gaps)
    return f"{len(pairs)} | {identical} | {len(gaps)} | {wide} | {max(gaps, default=0):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="such as http://127.0.0.1:8000")
    parser.add_argument("--passes", type=int, default=6, help="of 128 prompts each")
    parser.add_argument("--raw", type=Path, help="write every answer here, as JSON")
    args = parser.parse_args()
    trials = [trial for seed in range(args.passes) for trial in run_pass(args.url, seed)]
    if args.raw:
        args.raw.write_text(json.dumps(trials), encoding="utf-8")
    print(f"| Cold against | Prompts | Equal logprobs | Other tokens | Beyond {NEAR_TIE} | Widest gap |")
    print("|---|---|---|---|---|---|")
    print(f"| cached | {summary([(trial.cold, trial.cached) for trial in trials])} |")
    print(f"| cold, in another batch | {summary([(trial.cold, trial.cold_again) for trial in trials])} |")


if __name__ == "__main__":
    main()
