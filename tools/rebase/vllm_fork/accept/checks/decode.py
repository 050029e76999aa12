"""Decode throughput under the profile's loads, and their targets."""

from collections.abc import Sequence

from vllm_fork.accept.checks.comparison import DECODE_CHANCE, MetricScale, compare, verdict_on
from vllm_fork.accept.checks.verdict import FAIL, PASS, UNPROVEN, CheckEvidence, Unproven, Verdict
from vllm_fork.accept.client import Client, RequestSpec, completion
from vllm_fork.accept.loads import Load, LoadRequest, decode_throughput
from vllm_fork.accept.records import VisitRecord, data_of
from vllm_fork.accept.replies import Json
from vllm_fork.accept.traffic import GREEDY

NAME = "decode-throughput"
_COUNT_EACH_CHUNK = {"include_usage": True, "continuous_usage_stats": True}
_CHUNKS_A_STEP = 64  # With many more, the API server's one core would be timed instead of the engine.
_NEVER_WHOLE = "its requests seldom decoded all at once. Raise its tokens, --max-num-seqs or the KV pool"


def _ask(load: Load, request: LoadRequest) -> RequestSpec:
    fields: Json = GREEDY | {"stream_options": _COUNT_EACH_CHUNK}
    if (interval := load.groups * load.requests // _CHUNKS_A_STEP) > 1:
        fields["stream_interval"] = interval
    return completion(request.prompt, request.tokens, **fields)


async def _round(client: Client, load: Load, number: int) -> float | None:
    groups = []
    for at in range(load.groups):
        groups.append([[_ask(load, request) for request in batch] for batch in load.batches(at, number)])
    if load.shared:
        # Requests that arrive together would each compute the prefix, since none has cached it yet.
        await client.send([completion(load.prefix(at), 1, **GREEDY) for at in range(load.groups)])
    return decode_throughput(load, await client.send_series(groups))


async def measure(client: Client) -> Json:
    """For each load, its rounds' tokens/s, or why it has none. The arms take turns, a round at a time."""
    found: Json = {}
    for load in client.loads:
        if client.max_length and load.longest > client.max_length:
            why = (
                f"it needs a context of {load.longest:,} tokens, and the server allows {client.max_length:,}"
            )
            found[load.label] = {"rounds": [], "why": why}
            continue
        rounds = []
        for number in range(load.rounds):
            async with client.turn:
                if speed := await _round(client, load, number):
                    rounds.append(round(speed, 3))
        found[load.label] = {"rounds": rounds} if rounds else {"rounds": [], "why": _NEVER_WHOLE}
    return found


def _boots(evidence: CheckEvidence, load: Load) -> list[list[list[float]]]:
    def rounds(visit: VisitRecord) -> list[float]:
        by_load = data_of(visit, "decode") or {}
        return list(by_load.get(load.label, {}).get("rounds", ()))

    return [[rounds(visit) for visit in side.visits] for side in evidence.where(rounds).sides]


def _why_unmeasured(evidence: CheckEvidence, load: Load) -> str:
    for side in evidence.sides:
        for boot in side.data("decode"):
            if why := boot.get(load.label, {}).get("why"):
                return f"{load.label} was not measured on {side.name}: {why}."
    return f"{load.label} was not measured on both arms."


def _hold_to_targets(verdict: Verdict, loads: Sequence[Load]) -> None:
    targets = {load.label: load.target for load in loads if load.target}
    if not targets:
        return
    header, *rows = verdict.tables[0]
    header.append("Target")
    for figure, row in zip(verdict.figures, rows, strict=True):
        if target := targets.get(figure["label"]):
            figure |= {"target": target, "met": figure["ratio"] >= target}
            row.append(f"{target:g}: {'met' if figure['met'] else 'missed'}")
        else:
            row.append("")
    outcomes = [figure["met"] for figure in verdict.figures if "met" in figure]
    verdict.summary = f"Targets met: {sum(outcomes)} of {len(targets)}. {verdict.summary}"
    verdict.details.append("A target is compared with the measured ratio, and a missed one fails.")
    if not all(outcomes):
        verdict.status = FAIL
    elif verdict.status != FAIL:
        verdict.status = PASS if len(outcomes) == len(targets) else UNPROVEN


def judge(evidence: CheckEvidence) -> Verdict:
    if not evidence.loads:
        raise Unproven("The profile has no `[[loads]]`.")
    scale = MetricScale("decode tokens/s", True, evidence.tolerance["throughput"], chance=DECODE_CHANCE)
    figures = []
    unmeasured = []
    for load in evidence.loads:
        a, b = _boots(evidence, load)
        if a and b:
            figures.append(compare(load.label, a, b, scale))
        else:
            unmeasured.append(_why_unmeasured(evidence, load))
    if not figures:
        raise Unproven(" ".join(unmeasured))
    verdict = verdict_on(evidence, figures, scale)
    _hold_to_targets(verdict, evidence.loads)
    verdict.summary = " ".join([verdict.summary, *unmeasured])
    verdict.details.append(
        "Time in which any request waits for its first token is left out, with its tokens."
    )
    return verdict
