"""The steps of a visit, in order, and the checks that are judged from each."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from vllm_fork.accept.checks import (
    boot,
    decode,
    first_use,
    image,
    kernels,
    prefix_cache,
    prompt_progress,
    speed,
    text,
    tools,
)
from vllm_fork.accept.checks.verdict import CheckEvidence, Verdict
from vllm_fork.accept.client import Client

Judge = Callable[[CheckEvidence], Verdict]


@dataclass(frozen=True)
class CheckStep:
    name: str
    measure: Callable[[Client], Awaitable[Any]]
    checks: dict[str, Judge]
    needs_launch: bool = False
    takes_turns: bool = False  # It holds `client.turn` itself, a round at a time.


STEPS = (
    CheckStep(
        "first-use",
        first_use.measure,
        {"first-request": first_use.judge_request, "first-batch": first_use.judge_batch},
        needs_launch=True,
    ),
    CheckStep("greedy-text", text.measure_greedy, {"greedy-text": text.judge_greedy}),
    CheckStep("seeded-text", text.measure_seeded, {"seeded-text": text.judge_seeded}),
    CheckStep("chat-text", text.measure_chat, {"chat-text": text.judge_chat}),
    CheckStep("burst", boot.measure_burst, {"burst": boot.judge_burst}),
    CheckStep(
        "speed",
        speed.measure,
        {
            "throughput": speed.judge_throughput,
            "time-to-first-token": speed.judge_first_token,
            "token-gaps": speed.judge_gaps,
            "token-gaps-p99": speed.judge_longest_gaps,
            "tokens-per-step": speed.judge_tokens_per_step,
        },
        takes_turns=True,
    ),
    CheckStep("decode", decode.measure, {decode.NAME: decode.judge}, takes_turns=True),
    CheckStep("prefix-cache", prefix_cache.measure_residues, {"prefix-cache": prefix_cache.judge_residues}),
    CheckStep(
        "conversation",
        prefix_cache.measure_conversation,
        {"conversation-reuse": prefix_cache.judge_conversation},
    ),
    CheckStep("prompt-progress", prompt_progress.measure, {"prompt-progress": prompt_progress.judge}),
    CheckStep("kernels", kernels.measure, {"kernel-compiles": kernels.judge}, needs_launch=True),
    CheckStep(
        "tool-calls",
        tools.measure,
        {"tool-calls": tools.judge_without_thinking, "tool-calls-thinking": tools.judge_with_thinking},
    ),
    CheckStep("image", image.measure, {"image": image.judge}),
)
MATRIX = "matrix"
# Each serving check, with the step that it is judged from. Every visit begins with `boot` and `facts`.
JUDGES: dict[str, tuple[str, Judge]] = {
    "boot": ("boot", boot.judge_boot),
    "boot-time": ("boot", boot.judge_boot_time),
    "kv-pool": ("facts", boot.judge_kv_pool),
    **{name: (step.name, judge) for step in STEPS for name, judge in step.checks.items()},
}
NAMES = (*JUDGES, MATRIX)
