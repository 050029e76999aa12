"""Cached answers against cold ones at every block residue, and reuse in a long conversation."""

import math
import random

from vllm_fork.accept.checks.answers import (
    DIFFERENT,
    NEAR_TIE,
    QUANTIZED_NEAR_TIE,
    ROUNDING,
    SAME,
    WITH_LOGPROBS,
    answer_of,
    likeness,
)
from vllm_fork.accept.checks.verdict import (
    FAIL,
    PASS,
    UNPROVEN,
    ArmResults,
    CheckEvidence,
    Unproven,
    Verdict,
    unique,
)
from vllm_fork.accept.client import Client, chat, completion
from vllm_fork.accept.metrics import Metrics
from vllm_fork.accept.replies import Json, Reply
from vllm_fork.accept.traffic import GREEDY, words

_TOKENS = 4
_USUAL_BLOCK = 16
_TURN_WORDS = 120
_ENOUGH_REUSE = 0.8
# More than five tokens can lie within a quantized cache's near-tie.
_QUANTIZED_LOGPROBS = 10
_PLAIN_DTYPES = (None, "auto", "float16", "bfloat16", "float32")


async def _hits(client: Client, before: Metrics, replies: list[Reply]) -> float | None:
    """Prompt tokens that came from the cache, if the server tells."""
    if any(reply.cached_tokens is not None for reply in replies):
        return sum(reply.cached_tokens or 0 for reply in replies)
    after = await client.metrics()
    asked = after.since(before, "prefix_cache_queries") or 0
    is_ours = asked <= sum(reply.prompt_tokens or 0 for reply in replies)  # Others may use the server too.
    return after.since(before, "prefix_cache_hits") if is_ours else None


async def _fresh_prompts(client: Client, lengths: range) -> list[str] | list[list[int]]:
    """Each begins differently, so its first use is cold on any server."""
    if not client.gives_token_ids:
        return [f"{n}x{client.nonce} {words(n - 1, n)}" for n in lengths]
    sample = await client.one(completion(words(24, 0), 1, return_token_ids=True, **GREEDY))
    return [random.Random(f"{client.nonce}{n}").choices(sample.prompt_ids[1:], k=n) for n in lengths]


async def measure_residues(client: Client) -> Json:
    block = client.traffic.block_size or client.block_size
    # Speculation gives the last cached block up, so there are two where that is cheap.
    start = block or _USUAL_BLOCK
    if block and block <= 64:
        start = 2 * block
    stop = min(start + (block or 2 * _USUAL_BLOCK), (client.max_length or 1 << 30) - _TOKENS)
    prompts = await _fresh_prompts(client, range(start + 1, stop + 1))
    fields = WITH_LOGPROBS | GREEDY
    near_tie = NEAR_TIE
    if client.cache_dtype not in _PLAIN_DTYPES:
        fields["logprobs"] = _QUANTIZED_LOGPROBS
        near_tie = QUANTIZED_NEAR_TIE
    asks = [completion(prompt, _TOKENS, stream=False, **fields) for prompt in prompts]
    width = max(1, (block or 0) // _USUAL_BLOCK)
    cold = []
    cached = []
    hits = []
    for group in (asks[first : first + width] for first in range(0, len(asks), width)):
        cold += await client.send(group)
        before = await client.metrics()
        cached += await client.send(group)
        hits.append((await _hits(client, before, cached[-len(group) :]), len(group)))
    pairs = zip(cold, cached, strict=True)
    found = [likeness(answer_of(x), answer_of(y), near_tie=near_tie) for x, y in pairs]
    return {
        "near_tie": near_tie,
        "block_size": block or math.gcd(*(reply.cached_tokens or 0 for reply in cached)) or None,
        "lengths": [reply.prompt_tokens for reply in cached],
        "kinds": [each.kind for each in found],
        "differences": [
            f"{r.prompt_tokens} tokens: {x.why}" for r, x in zip(cold, found, strict=True) if x.why
        ],
        "hits": None if any(hit is None for hit, _ in hits) else sum(hit or 0 for hit, _ in hits),
        "misses": sum((hit or 0) < size * (block or 1) for hit, size in hits),
        "early_hits": sum(reply.cached_tokens or 0 for reply in cold),
    }


def _doubt(boot: Json) -> str | None:
    """Why equal answers would prove nothing."""
    block = boot["block_size"]
    kinds = boot["kinds"]
    if boot["hits"] is None:
        return "it does not tell whether its cache was hit"
    if not boot["hits"] or boot["misses"]:
        return "its cache was not hit by every repeat"
    if boot.get("early_hits"):
        return "it reports cache hits for prompts that were new"
    if not block:
        return "its block size is unknown; set traffic.block_size"
    if (covered := len({length % block for length in boot["lengths"] if length})) < block:
        return f"the prompts reached only {covered} of its {block} residues"
    return "too many answers are empty or part at near-ties" if 2 * kinds.count(SAME) < len(kinds) else None


def judge_residues(evidence: CheckEvidence) -> Verdict:
    name = evidence.b.name
    boots = evidence.b.needed("prefix-cache")
    details = [
        f"{side.name}, cold against cached, {line}"
        for side in evidence.sides
        for line in unique(x for boot in side.data("prefix-cache") for x in boot["differences"])[:6]
    ]
    near_tie = boots[0].get("near_tie", NEAR_TIE)
    if near_tie != NEAR_TIE:
        details.append(f"{name}'s cache is quantized, so a near-tie is up to {near_tie} in logprob.")
    kinds = [kind for boot in boots for kind in boot["kinds"]]
    if wrong := kinds.count(DIFFERENT):
        return Verdict(
            FAIL, f"{wrong} of {name}'s {len(kinds)} cached answers differ from cold ones.", details
        )
    if doubt := next(filter(None, map(_doubt, boots)), None):
        return Verdict(UNPROVEN, f"No repeat on {name} was wrong, but {doubt}.", details)
    near = f"; {kinds.count(ROUNDING)} of {len(kinds)} part at a near-tie" if ROUNDING in kinds else ""
    summary = f"{name}'s cached answers equal cold ones at all {boots[0]['block_size']} residues{near}."
    return Verdict(PASS, summary, details)


async def measure_conversation(client: Client) -> Json:
    block = client.traffic.block_size or client.block_size or _USUAL_BLOCK
    limit = client.max_length or 2048
    length = min(max(_TURN_WORDS, block), limit // 16)
    before = await client.metrics()
    messages = []
    replies: list[Reply] = []
    for turn in range(client.traffic.turns):
        messages.append({"role": "user", "content": f"{client.nonce} {words(length, turn)}"})
        replies.append(await client.one(chat(list(messages), _TOKENS, stream=turn % 2 == 1)))
        messages.append({"role": "assistant", "content": replies[-1].text.strip() or "Go on."})
        if (replies[-1].prompt_tokens or 0) + 1.5 * (replies[0].prompt_tokens or 0) + _TOKENS > limit:
            break
    lengths = [reply.prompt_tokens or 0 for reply in replies]
    return {
        "lengths": lengths,
        "reusable": sum(each // block * block for each in lengths[:-1]),
        "hits": await _hits(client, before, replies),
    }


def _reuse(side: ArmResults) -> float | None:
    """The share, in the worst boot, of what earlier turns left in whole blocks."""
    boots = [boot for boot in side.data("conversation") if boot["hits"] is not None and boot["reusable"]]
    return min((min(1.0, boot["hits"] / boot["reusable"]) for boot in boots), default=None)


def judge_conversation(evidence: CheckEvidence) -> Verdict:
    a, b = evidence.sides
    lengths = b.needed("conversation")[0]["lengths"]
    baseline = _reuse(a)
    share = _reuse(b)
    if share is None:
        raise Unproven(f"{b.name} served {len(lengths)} turns, but does not tell how much it reused.")
    summary = (
        f"{b.name} reused {share:.0%} of the earlier turns ({len(lengths)} turns, {lengths[-1]:,} tokens)"
    )
    if baseline is not None:
        summary += f", {a.name} {baseline:.0%}"
    summary += "."
    if share >= _ENOUGH_REUSE:
        return Verdict(PASS, summary)
    if share and not b.facts("block_size") and (baseline or 0) < _ENOUGH_REUSE:
        return Verdict(UNPROVEN, f"{summary} Large blocks could explain that, and their size is unknown.")
    if share or any(b.facts("prefix_caching")) or (baseline or 0) > 0:
        return Verdict(FAIL, summary, [f"It passes from {_ENOUGH_REUSE:.0%}."])
    return Verdict(UNPROVEN, f"Nothing shows that {b.name} has prefix caching on.")
