"""The first sampled request after a boot, and the first sampled batch, against later ones like them."""

from collections.abc import Iterator
from statistics import median

from vllm_fork.accept.checks.comparison import number
from vllm_fork.accept.checks.speed import timed_round
from vllm_fork.accept.checks.verdict import FAIL, NO_CLAIM, PASS, CheckEvidence, Verdict, unique
from vllm_fork.accept.client import Client
from vllm_fork.accept.replies import Json

_VARIANT = "top-p 0.95"
_SHORTEST_STALL = 0.05  # Seconds.
# One boot in fifteen looks stalled by chance. So a failure takes this many boots, or a first use this slow.
_ENOUGH_BOOTS = 4
_PLAIN_STALL = 0.5


async def measure(client: Client) -> Json:
    """It must be the first step, since any sampled request would warm the server."""
    traffic = client.traffic
    found = {}
    loads = (("request", 1, 8, max(3, traffic.rounds)), ("batch", traffic.batch, traffic.tokens, 3))
    for name, width, greedy_tokens, later in loads:
        # Any first load wakes the GPU, starts threads and grows the heaps, our own included.
        await timed_round(client, "greedy", width, greedy_tokens)
        rounds = [await timed_round(client, _VARIANT, width, traffic.tokens) for _ in range(1 + later)]
        found[name] = {key: [each[key] for each in rounds] for key in ("seconds", "tokens_per_second")}
    return found


def _stalled(boot: Json, tolerance: float) -> bool:
    first, *later = boot["seconds"]
    noise = max(max(later) - min(later), _SHORTEST_STALL)
    return bool(first > max(later) + noise and median(later) / first < 1 - tolerance)


def _figures(evidence: CheckEvidence, name: str) -> Iterator[Json]:
    for arm, side in zip("ab", evidence.sides, strict=True):
        for warmth, boots in side.by_warmth("first-use").items():
            for boot in boots:
                first, *later = boot[name]["tokens_per_second"]
                yield {
                    "arm": arm,
                    "label": f"{side.name}, {warmth} boot",
                    "warmth": warmth,
                    "first": first,
                    "later": median(later),
                    "ratio": first / median(later),
                    "stalled": _stalled(boot[name], evidence.tolerance["first_request"]),
                }


def _judge(evidence: CheckEvidence, name: str) -> Verdict:
    evidence.b.require_launch()
    evidence.b.needed("first-use")
    least = 1 - evidence.tolerance["first_request"]
    figures = list(_figures(evidence, name))
    table = [[f"tokens/s, {_VARIANT}", "First", "Later", "First / later"]]
    table += [[f["label"], number(f["first"]), number(f["later"]), f"{f['ratio']:.3f}"] for f in figures]
    # Warm caches hide most of a stall, so warm boots must not outvote cold ones.
    groups = {
        label: [f for f in figures if f["label"] == label] for label in unique(f["label"] for f in figures)
    }
    ratios = {label: median(figure["ratio"] for figure in group) for label, group in groups.items()}
    own = {label: [f["stalled"] for f in group] for label, group in groups.items() if group[0]["arm"] == "b"}
    status = NO_CLAIM
    stalled = [label for label, stalls in own.items() if all(stalls)]
    if any(len(own[label]) >= _ENOUGH_BOOTS or ratios[label] < _PLAIN_STALL for label in stalled):
        status = FAIL
    elif all(ratios[label] >= least and not any(stalls) for label, stalls in own.items()):
        status = PASS
    shares = "; ".join(f"{label}: {ratio:.2f}" for label, ratio in ratios.items())
    rule = f"It passes from {least:.2f}, and fails if all cold or all warm boots miss that beyond the noise."
    return Verdict(status, f"First {name} / later ones, in tokens/s. {shares}.", [rule], [table], figures)


def judge_request(evidence: CheckEvidence) -> Verdict:
    return _judge(evidence, "request")


def judge_batch(evidence: CheckEvidence) -> Verdict:
    return _judge(evidence, "batch")
