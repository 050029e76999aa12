"""The first sampled request after a boot, and the first sampled batch, against later ones like them."""

from statistics import median

from vllm_fork.accept.checks.comparing import number
from vllm_fork.accept.checks.speed import timed_round
from vllm_fork.accept.checks.verdict import FAIL, NO_CLAIM, PASS, Evidence, Verdict
from vllm_fork.accept.client import Client
from vllm_fork.accept.replies import Json

_VARIANT = "top-p 0.95"
_SHORTEST_STALL = 0.05  # Seconds.


async def measure(client: Client) -> Json:
    """It must be the first step, since any sampled request would warm the server."""
    traffic, found = client.traffic, {}
    for name, width, later in (("request", 1, max(3, traffic.rounds)), ("batch", traffic.batch, 3)):
        rounds = [await timed_round(client, _VARIANT, width, traffic.tokens) for _ in range(1 + later)]
        found[name] = {key: [each[key] for each in rounds] for key in ("seconds", "tokens_per_second")}
    return found


def _stalled(boot: Json, tolerance: float) -> bool:
    first, *later = boot["seconds"]
    noise = max(max(later) - min(later), _SHORTEST_STALL)
    return bool(first > max(later) + noise and median(later) / first < 1 - tolerance)


def _judge(evidence: Evidence, name: str) -> Verdict:
    evidence.b.require_launch()
    evidence.b.needed("first-use")
    tolerance = evidence.tolerance["first_request"]
    figures: list[Json] = []
    for arm, side in zip("ab", evidence.sides, strict=True):
        for at, boot in enumerate(side.data("first-use"), 1):
            first, *later = boot[name]["tokens_per_second"]
            figure = {"arm": arm, "label": f"{side.name}, boot {at}", "first": first, "later": median(later)}
            figures.append(
                figure | {"ratio": first / median(later), "stalled": _stalled(boot[name], tolerance)}
            )
    table = [[f"tokens/s, {_VARIANT}", "First", "Later", "First / later"]]
    table += [[f["label"], number(f["first"]), number(f["later"]), f"{f['ratio']:.3f}"] for f in figures]
    own = [figure for figure in figures if figure["arm"] == "b"]
    ratio, stalls = median(figure["ratio"] for figure in own), [figure["stalled"] for figure in own]
    status = FAIL if all(stalls) else PASS if ratio >= 1 - tolerance and not any(stalls) else NO_CLAIM
    summary = f"{evidence.b.name}'s first {name} runs at {ratio:.2f} of later ones"
    if baseline := [figure["ratio"] for figure in figures if figure["arm"] == "a"]:
        summary += f", {evidence.a.name}'s at {median(baseline):.2f}"
    rule = (
        f"It passes from {1 - tolerance:.2f}, and fails if every boot is below that by more than the noise."
    )
    return Verdict(status, f"{summary}.", [rule], [table], figures)


def judge_request(evidence: Evidence) -> Verdict:
    return _judge(evidence, "request")


def judge_batch(evidence: Evidence) -> Verdict:
    return _judge(evidence, "batch")
