"""When a difference between two arms' numbers is a claim."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from vllm_fork.accept.checks.verdict import FAIL, NO_CLAIM, PASS, Evidence, Verdict
from vllm_fork.accept.replies import Json

Boots = Sequence[Sequence[float]]  # The rounds of each boot.
_AGREEING_PAIRS = 0.9
_ONE_IN_A_THOUSAND = 3.1  # Standard deviations.
# For a figure with no rounds to back it: two boots of each arm lie apart by chance one time in three.
LEAST_SHARE_WITHOUT_ROUNDS = 0.03


@dataclass(frozen=True)
class Scale:
    unit: str
    more_is_better: bool
    tolerance: float
    resolution: float = 0.0  # A smaller difference than this says more about the client than the server.
    least_share: float = 0.0  # The same, as a share of the larger value.


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.1f}" if abs(value) >= 100 else f"{value:.3g}"


def _rounds_agree(a: Boots, b: Boots, difference: float) -> bool:
    """Two or three boots can lie close by chance. This is Mann and Whitney's test, eased for few rounds."""
    xs, ys = ([value for rounds in side for value in rounds] for side in (a, b))
    pairs = len(xs) * len(ys)
    by_chance = 0.5 + _ONE_IN_A_THOUSAND * math.sqrt((len(xs) + len(ys) + 1) / (12 * pairs))
    return sum((y - x) * difference > 0 for x in xs for y in ys) >= min(_AGREEING_PAIRS, by_chance) * pairs


def _status(a: Boots, b: Boots, scale: Scale) -> tuple[str, str]:
    of_a, of_b = [median(rounds) for rounds in a], [median(rounds) for rounds in b]
    difference = median(of_b) - median(of_a)
    is_better = (difference > 0) == scale.more_is_better
    is_large = abs(difference) > scale.tolerance * median(of_a)
    if min(len(a), len(b)) < 2:
        looks_worse = is_large and not is_better and abs(difference) > scale.resolution
        return NO_CLAIM, "looks worse, but too few boots" if looks_worse else "too few boots"
    if abs(difference) <= max(max(of_a) - min(of_a), max(of_b) - min(of_b)):
        return NO_CLAIM, "inside the spread"
    noise = max(scale.resolution, scale.least_share * max(median(of_a), median(of_b)))
    if abs(difference) <= noise or not _rounds_agree(a, b, difference):
        return NO_CLAIM, "inside the noise"
    if is_better:
        return PASS, "better"
    if is_large:
        return FAIL, "worse"
    return NO_CLAIM, "worse, within the tolerance"


def compare(label: str, a: Boots, b: Boots, scale: Scale) -> Json:
    """An arm's value is the median of its boots, and a boot's the median of its rounds."""
    status, why = _status(a, b, scale)
    boots = [[median(rounds) for rounds in side] for side in (a, b)]
    old, new = map(median, boots)
    return {
        "label": label,
        "unit": scale.unit,
        "a": old,
        "b": new,
        "a_boots": boots[0],
        "b_boots": boots[1],
        "ratio": new / old if old else None,
        "status": status,
        "why": why,
    }


def with_range(boots: Sequence[float], show: Callable[[float], str] = number) -> str:
    return show(median(boots)) + (f" ({show(min(boots))} to {show(max(boots))})" if boots[1:] else "")


def _ratio(figure: Json) -> str:
    return "" if figure["ratio"] is None else f"{figure['ratio']:.3f}"


def verdict_on(evidence: Evidence, figures: list[Json], scale: Scale) -> Verdict:
    """One worse row fails. Otherwise one better row passes."""
    a, b = evidence.a.name, evidence.b.name
    table = [[scale.unit, a, b, f"{b} / {a}", "Verdict"]] + [
        [f["label"], with_range(f["a_boots"]), with_range(f["b_boots"]), _ratio(f), f["why"]] for f in figures
    ]
    status = next((s for s in (FAIL, PASS) if any(f["status"] == s for f in figures)), NO_CLAIM)
    deciding = [figure for figure in figures if figure["status"] == status]
    ratios = sorted({_ratio(figure) for figure in deciding} - {""}, key=float)
    span = " to ".join(dict.fromkeys(ratios[:1] + ratios[-1:]))
    whys = "; ".join(dict.fromkeys(figure["why"] for figure in deciding))
    where = f" in {len(deciding)} of {len(figures)} rows" if figures[1:] else ""
    summary = f"No claim: {whys}" if status == NO_CLAIM else f"{b} is {whys}{where}"
    details = [f"It fails if {b} is worse by more than the spread and {scale.tolerance:.0%}."]
    details += [
        f"{side.name} was not restarted, so its spread is from visit to visit."
        for side in evidence.sides
        if not side.is_launched
    ]
    return Verdict(status, summary + (f" ({b} / {a}: {span})." if span else "."), details, [table], figures)
