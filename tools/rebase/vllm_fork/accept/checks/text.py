"""Greedy, seeded and chat text: each arm against itself, then against the other."""

import itertools
from collections.abc import Iterator

from vllm_fork.accept.checks.answers import (
    DIFFERENT,
    EMPTY,
    ROUNDING,
    SAME,
    SAMPLERS,
    WITH_IDS,
    WITH_LOGPROBS,
    AnswerMatch,
    answer_of,
    likeness,
)
from vllm_fork.accept.checks.verdict import FAIL, NO_CLAIM, PASS, UNPROVEN, CheckEvidence, Verdict, unique
from vllm_fork.accept.client import Client, chat, completion
from vllm_fork.accept.replies import Json, Reply
from vllm_fork.accept.traffic import GREEDY, VARIANTS

# Each is shorter than a cache block, so that its repeat is computed in the same way.
_PROMPTS = ("The capital of France is", "def fibonacci(n):", "Once upon a time,", "Two plus two is")
_QUESTIONS = ("Name three rivers.", "What is two plus two?")
_OPENINGS: dict[str, list[Json]] = {
    "alone": [],
    "after a system prompt and a turn": [
        {"role": "system", "content": "Answer briefly."},
        {"role": "user", "content": "Hello."},
        {"role": "assistant", "content": "Good morning."},
    ],
}
_CHAT_LOGPROBS: Json = WITH_LOGPROBS | {"logprobs": True, "top_logprobs": 5}
_SAMPLED = [name for name in VARIANTS if name != "greedy"]
_UNSTEADY = "unsteady"
_AT_ONCE = "samplers, from the first token"


async def _ask_twice(client: Client, label: str, prompt: str, fields: Json) -> Json:
    """Whole with logprobs, then streamed without: they may take different paths through the sampler."""
    tokens = client.traffic.text_tokens
    whole = await client.one(completion(prompt, tokens, stream=False, **WITH_LOGPROBS, **fields))
    streamed = await client.one(completion(prompt, tokens, **WITH_IDS, **fields))
    return {
        "label": label,
        "whole": answer_of(whole),
        "streamed": answer_of(streamed),
    }


async def measure_greedy(client: Client) -> list[Json]:
    return [await _ask_twice(client, repr(prompt), prompt, GREEDY) for prompt in _PROMPTS]


async def measure_seeded(client: Client) -> list[Json]:
    cases = enumerate(zip(_PROMPTS, _SAMPLED * 2, strict=False), 1)
    return [
        await _ask_twice(client, f"{prompt!r}, {variant}", prompt, VARIANTS[variant] | {"seed": seed})
        for seed, (prompt, variant) in cases
    ]


def _chat_answer(reply: Reply) -> Json:
    """Parsers trim whitespace, and split a cut answer, in other ways when they stream."""
    return answer_of(reply) | {"text": "".join((reply.reasoning + reply.text).split())}


async def measure_chat(client: Client) -> list[Json]:
    cases = []
    tokens = client.traffic.text_tokens
    for (place, opening), question in itertools.product(_OPENINGS.items(), _QUESTIONS):
        messages = [*opening, {"role": "user", "content": question}]
        whole = await client.one(chat(messages, tokens, **_CHAT_LOGPROBS))
        streamed = await client.one(chat(messages, tokens, stream=True, **WITH_IDS))
        cases.append(
            {
                "label": f"{question!r} {place}",
                "whole": _chat_answer(whole),
                "streamed": _chat_answer(streamed),
            }
        )
    return cases


def _is_filtered(case: Json) -> bool:
    return "top-" in case["label"]


def _repeats(boots: list[Json], seeded: bool) -> Iterator[tuple[str, AnswerMatch]]:
    for boot in boots:
        yield "whole against streamed", likeness(boot["whole"], boot["streamed"], seeded=seeded)
    for boot in boots[1:]:
        yield "from boot to boot", likeness(boots[0]["whole"], boot["whole"], seeded=seeded)


def _judge_prompt(evidence: CheckEvidence, a: list[Json], b: list[Json], step: str) -> tuple[str, list[str]]:
    """How one prompt came out, given its answers from every boot."""
    names = (evidence.a.name, evidence.b.name)
    seeded = step == "seeded-text"
    own = [list(_repeats(boots, seeded)) for boots in (a, b)]
    across = [likeness(x["whole"], y["whole"], seeded=seeded) for x in a for y in b]
    found = [(f"{name}, {how}", it) for name, side in zip(names, own, strict=True) for how, it in side]
    found += [(" against ".join(names), it) for it in across]
    lines = unique(f"{a[0]['label']}: {how}: {it.why}" for how, it in found if it.why)
    of_a, of_b = ({DIFFERENT if it.kind == SAMPLERS else it.kind for _, it in side} for side in own)
    # Logprobs can show that a greedy answer is wrong in itself, whatever the baseline does.
    is_wrong = DIFFERENT in of_b and step == "greedy-text" and all(boot["whole"]["top"] for boot in b)
    if DIFFERENT in of_a and not is_wrong:
        # An unsteady baseline proves nothing, unless the candidate always gives one of its answers.
        if of_b == {SAME} and any(it.kind == SAME for it in across):
            return SAME, lines
        return _UNSTEADY, lines
    kinds = of_b | {it.kind for it in across}
    kind = next(kind for kind in (DIFFERENT, SAMPLERS, ROUNDING, EMPTY, SAME) if kind in kinds)
    if kind == SAMPLERS and not _is_filtered(b[0]):
        return DIFFERENT, lines
    if kind == SAMPLERS and all(it.parts_at == 0 for it in across):
        return _AT_ONCE, lines
    return kind, lines


def _judge(evidence: CheckEvidence, step: str) -> Verdict:
    a, b = (list(zip(*side.needed(step), strict=True)) for side in evidence.sides)
    judged = [_judge_prompt(evidence, list(x), list(y), step) for x, y in zip(a, b, strict=True)]
    kinds = [kind for kind, _ in judged]
    details = [line for _, lines in judged for line in lines[:5]]
    total = len(kinds)
    same = kinds.count(SAME)
    near = kinds.count(ROUNDING)
    if wrong := kinds.count(DIFFERENT):
        return Verdict(FAIL, f"{wrong} of {total} answers differ, and rounding does not explain it.", details)
    if 0 < kinds.count(_AT_ONCE) == sum(_is_filtered(boots[0]) for boots in b):
        return Verdict(
            FAIL, "The samplers differ: every filtered answer diverges at its first token.", details
        )
    if _UNSTEADY in kinds:
        return Verdict(UNPROVEN, f"{evidence.a.name} does not repeat its own answers.", details)
    if parted := kinds.count(SAMPLERS) + kinds.count(_AT_ONCE):
        summary = (
            f"{same} of {total} answers are equal. In {parted} the logprobs are equal and a token is not, so "
            "the samplers differ, as they do if they keep other tokens at the edge of top-k or top-p."
        )
        return Verdict(NO_CLAIM, summary, details)
    if 2 * same < total:
        too_many = f"{near} of {total} answers diverge by rounding, too many to tell."
        return Verdict(UNPROVEN, too_many if near else "The answers are empty.", details)
    summary = f"{same} of {total} answers are equal on both arms, whole and streamed"
    if near:
        summary += f"; {near} diverge by rounding"
    return Verdict(PASS, f"{summary}.", details)


def judge_greedy(evidence: CheckEvidence) -> Verdict:
    return _judge(evidence, "greedy-text")


def judge_seeded(evidence: CheckEvidence) -> Verdict:
    return _judge(evidence, "seeded-text")


def judge_chat(evidence: CheckEvidence) -> Verdict:
    return _judge(evidence, "chat-text")
