"""Whether the arms boot, how fast, with how large a KV pool; and whether they serve a burst."""

from vllm_fork.accept.checks.comparison import LEAST_SHARE_WITHOUT_ROUNDS, MetricScale, compare, verdict_on
from vllm_fork.accept.checks.verdict import FAIL, NO_CLAIM, PASS, CheckEvidence, Unproven, Verdict, unique
from vllm_fork.accept.client import Client, completion
from vllm_fork.accept.replies import Json
from vllm_fork.accept.traffic import VARIANTS, short_prompt

_BURST = 128
_BURST_WIDTH = 64


def judge_boot(evidence: CheckEvidence) -> Verdict:
    failed = [(side, visit) for side in evidence.sides for visit in side.visits if "boot_error" in visit]
    if failed:
        summary = " ".join(unique(f"{side.name} did not boot: {v['boot_error']}." for side, v in failed))
        logs = {side.name: visit["log"] for side, visit in failed}
        return Verdict(FAIL, summary, [f"{name}: {line}" for name, log in logs.items() for line in log])
    evidence.b.require_launch()
    counts = [f"{side.name} {len(side.needed('boot'))}" for side in evidence.sides if side.is_launched]
    return Verdict(PASS, f"Every boot answered: {', '.join(counts)}.")


def _boots_of(evidence: CheckEvidence, warmth: str) -> list[list[Json]]:
    chosen = evidence.paired("boot").where(lambda visit: bool(visit.get("cold")) == (warmth == "cold"))
    return [side.data("boot") for side in chosen.sides]


def judge_boot_time(evidence: CheckEvidence) -> Verdict:
    for side in evidence.sides:
        side.require_launch()
        side.needed("boot")
    tolerance = evidence.tolerance["boot"]
    scale = MetricScale("seconds", False, tolerance, resolution=0.5, least_share=LEAST_SHARE_WITHOUT_ROUNDS)
    figures = []
    for warmth in ("cold", "warm"):
        a, b = _boots_of(evidence, warmth)
        if not a or not b:
            continue
        for key, label in (("ready", "to ready"), ("first_answer", "to first answer")):
            figures.append(compare(f"{label}, {warmth}", [[x[key]] for x in a], [[x[key]] for x in b], scale))
    if not figures:
        raise Unproven("One arm booted only with cold caches, and the other only with warm ones.")
    verdict = verdict_on(evidence, figures, scale)
    verdict.details.append(
        "From the launch. A cold boot is the first of its code and profile with its caches."
    )
    return verdict


def judge_kv_pool(evidence: CheckEvidence) -> Verdict:
    for side in evidence.sides:
        if not side.facts("kv_pool"):
            raise Unproven(f"{side.name} does not report the size of its KV pool.")
    a, b = (side.facts("kv_pool") for side in evidence.sides)
    scale = MetricScale("tokens", True, evidence.tolerance["kv_pool"])
    verdict = verdict_on(evidence, [compare("KV pool", [[x] for x in a], [[x] for x in b], scale)], scale)
    if len({*a, *b}) == 1:
        return Verdict(PASS, f"Both pools hold {a[0]:,} tokens.", figures=verdict.figures)
    if evidence.together and all(side.is_launched for side in evidence.sides):
        why = "servers that boot together disturb each other's measure of free memory"
        rows = [row[:-1] for row in verdict.tables[0]]
        return Verdict(NO_CLAIM, f"No claim: {why}.", tables=[rows])
    return verdict


async def measure_burst(client: Client) -> Json:
    variants = list(VARIANTS.values())
    tokens = max(2, client.traffic.tokens // 4)
    asks = [
        completion(short_prompt(at), tokens, stream=at % 3 > 0, **variants[at % len(variants)])
        for at in range(_BURST)
    ]
    replies = await client.send(asks, _BURST_WIDTH)
    seconds = max(reply.ended_at for reply in replies) - min(reply.sent_at for reply in replies)
    return {"served": len(replies), "width": _BURST_WIDTH, "seconds": round(seconds, 3)}


def judge_burst(evidence: CheckEvidence) -> Verdict:
    """A request that was not served has failed the check before it gets here."""
    slowest = {side.name: max(each["seconds"] for each in side.needed("burst")) for side in evidence.sides}
    burst = evidence.b.data("burst")[0]
    details = [f"{name}: at most {seconds:.2f} s." for name, seconds in slowest.items()]
    return Verdict(PASS, f"Both served all {burst['served']} requests, {burst['width']} at a time.", details)
