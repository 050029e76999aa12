"""Throughput, time to first token, gaps between tokens, and tokens per step."""

import itertools
from statistics import median

from vllm_fork.accept.checks.comparison import (
    LEAST_SHARE_WITHOUT_ROUNDS,
    THROUGHPUT_CHANCE,
    TOO_SHORT,
    MetricScale,
    all_loads,
    compare,
    verdict_on,
    with_range,
)
from vllm_fork.accept.checks.verdict import ArmResults, CheckEvidence, Unproven, Verdict
from vllm_fork.accept.client import Client, completion
from vllm_fork.accept.replies import Json
from vllm_fork.accept.traffic import VARIANTS, short_prompt

REFERENCE = "temperature"
_SHORTEST_ROUND = 0.01  # Seconds. Below this a round times the client.
_SPECULATING = 1.2  # Tokens per chunk.


async def timed_round(client: Client, variant: str, width: int, tokens: int) -> Json:
    replies = await client.send(
        [completion(short_prompt(at), tokens, **VARIANTS[variant]) for at in range(width)]
    )
    seconds = max(reply.ended_at for reply in replies) - min(reply.sent_at for reply in replies)
    gaps = sorted(y - x for reply in replies for x, y in itertools.pairwise(reply.chunk_times))
    waits = [(reply.chunk_times or [reply.ended_at])[0] - reply.sent_at for reply in replies]
    made = sum(reply.tokens for reply in replies)
    return {
        "seconds": round(seconds, 6),
        "tokens_per_second": round(made / seconds, 3),
        "tokens_per_chunk": round(made / max(1, sum(len(reply.chunk_times) for reply in replies)), 3),
        "first_token_ms": round(1000 * median(waits), 3),
        "gap_ms": round(1000 * median(gaps), 3) if gaps else None,
        "gap_p99_ms": round(1000 * gaps[int(0.99 * (len(gaps) - 1))], 3) if gaps else None,
    }


async def measure(client: Client) -> Json:
    """Short rounds that take turns between variants and arms, so that drift hits them all alike."""
    traffic = client.traffic
    names = list(VARIANTS)
    loads: dict[tuple[str, int], list[Json]] = {(v, w): [] for w in (1, traffic.batch) for v in names}
    async with client.turn:
        for variant, width in loads:
            await timed_round(client, variant, width, 2)  # First use is another check's business.
        before = await client.metrics()
    for number, width in itertools.product(range(traffic.rounds), (1, traffic.batch)):
        first = number % len(names)
        for variant in names[first:] + names[:first]:
            async with client.turn:
                loads[variant, width].append(await timed_round(client, variant, width, traffic.tokens))
    async with client.turn:
        after = await client.metrics()
    return {
        "loads": [
            {"variant": variant, "width": width} | {key: [each[key] for each in rounds] for key in rounds[0]}
            for (variant, width), rounds in loads.items()
        ],
        "has_metrics": after.total("generation_tokens") is not None,
        "drafts": after.since(before, "spec_decode_num_drafts"),
        "accepted": after.since(before, "spec_decode_num_accepted_tokens"),
    }


def _rounds(side: ArmResults, key: str) -> dict[tuple[str, int], list[list[float]]]:
    found: dict[tuple[str, int], list[list[float]]] = {}
    for load in (load for boot in side.needed("speed") for load in boot["loads"]):
        if rounds := [value for value in load[key] if value is not None]:
            found.setdefault((load["variant"], load["width"]), []).append(rounds)
    return found


def _rows(evidence: CheckEvidence, key: str, scale: MetricScale) -> list[Json]:
    a, b = (_rounds(side, key) for side in evidence.sides)
    durations = [_rounds(side, "seconds") for side in evidence.sides]
    figures = []
    for variant, width in (load for load in a if load in b):
        figure = compare(f"{variant}, {width} at once", a[variant, width], b[variant, width], scale)
        if max(median(map(median, side[variant, width])) for side in durations) < _SHORTEST_ROUND:
            figure |= {"status": "no-claim", "why": TOO_SHORT}
        figures.append(figure | {"variant": variant, "width": width})
    if not figures:
        raise Unproven("The replies came in one piece, so they have no gaps.")
    return figures


def _judge(evidence: CheckEvidence, key: str, scale: MetricScale) -> Verdict:
    evidence = evidence.paired("speed")
    return verdict_on(evidence, _rows(evidence, key, scale), scale)


def _shares(side: ArmResults, variant: str, width: int) -> list[float]:
    """For each boot, the median over rounds of the variant's speed by that of the reference next to it."""
    speeds = _rounds(side, "tokens_per_second")
    boots = zip(speeds[variant, width], speeds[REFERENCE, width], strict=True)
    return [median(x / y for x, y in zip(own, reference, strict=True)) for own, reference in boots]


def judge_throughput(evidence: CheckEvidence) -> Verdict:
    evidence = evidence.paired("speed")
    scale = MetricScale("tokens/s", True, evidence.tolerance["throughput"], chance=THROUGHPUT_CHANCE)
    rows = _rows(evidence, "tokens_per_second", scale)
    if timed := [row for row in rows if row["why"] != TOO_SHORT]:
        rows.append(all_loads(timed, scale) | {"variant": None, "width": None})
    verdict = verdict_on(evidence, rows, scale)
    table = [["Against temperature only, round by round", evidence.a.name, evidence.b.name]]
    for figure in (each for each in verdict.figures if each["variant"] not in (REFERENCE, None)):
        a, b = (_shares(side, figure["variant"], figure["width"]) for side in evidence.sides)
        figure["against_temperature"] = {"a": median(a), "b": median(b), "a_boots": a, "b_boots": b}
        table.append([figure["label"], *(with_range(boots, "{:.3f}".format) for boots in (a, b))])
    verdict.tables.append(table)
    return verdict


def judge_first_token(evidence: CheckEvidence) -> Verdict:
    return _judge(evidence, "first_token_ms", MetricScale("ms", False, evidence.tolerance["latency"], 2))


def judge_gaps(evidence: CheckEvidence) -> Verdict:
    return _judge(evidence, "gap_ms", MetricScale("ms", False, evidence.tolerance["latency"], 0.2))


def judge_longest_gaps(evidence: CheckEvidence) -> Verdict:
    return _judge(evidence, "gap_p99_ms", MetricScale("ms", False, evidence.tolerance["latency"], 5))


def _tokens_per_step(boot: Json) -> float | None:
    """None where nothing shows speculation."""
    if boot["drafts"] is not None and boot["accepted"] is not None:
        return float(1 + boot["accepted"] / boot["drafts"]) if boot["drafts"] else 1.0
    alone = median(x for load in boot["loads"] if load["width"] == 1 for x in load["tokens_per_chunk"])
    # Without metrics, chunks of several tokens are the only sign.
    if not boot["has_metrics"] and alone >= _SPECULATING:
        return float(alone)
    return None


def judge_tokens_per_step(evidence: CheckEvidence) -> Verdict:
    evidence = evidence.paired("speed")
    a, b = ([_tokens_per_step(boot) for boot in side.needed("speed")] for side in evidence.sides)
    if not any(a + b):
        raise Unproven("Neither arm shows speculation.")
    scale = MetricScale(
        "tokens", True, evidence.tolerance["throughput"], least_share=LEAST_SHARE_WITHOUT_ROUNDS
    )
    figure = compare("per step that drafts", [[x or 1.0] for x in a], [[x or 1.0] for x in b], scale)
    verdict = verdict_on(evidence, [figure], scale)
    verdict.details.append("From the counters of drafts in /metrics; without that page, from chunk sizes.")
    return verdict
