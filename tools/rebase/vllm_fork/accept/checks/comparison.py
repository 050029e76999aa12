"""When a difference between two arms' numbers is a claim.

The boot is the unit: its rounds share a process and a moment, so they give one value. Arms that were up
together are compared pair by pair, which cancels what the machine did to both. Values are compared as
logarithms, since noise and gains are both proportional.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from vllm_fork.accept.checks.verdict import FAIL, NO_CLAIM, PASS, CheckEvidence, Verdict
from vllm_fork.accept.replies import Json
from vllm_fork.accept.t_test import paired_p_value, unpaired_p_value

Boots = Sequence[Sequence[float]]  # The rounds of each boot.
# The chance of a claim between equal arms that each check may take. Over a run they add up to under 1%.
THROUGHPUT_CHANCE = 0.005
DECODE_CHANCE = 0.002
_OTHER_CHANCE = 0.0002
# The row of all loads has the least noise, and most losses show in it, so it gets most of its check's chance.
ALL_LOADS = "all loads"
_ALL_LOADS_SHARE = 0.8
# Two or three boots tell so little about the noise that the test would let any loss pass.
_PLAIN_FACTOR = 1.5
LEAST_SHARE_WITHOUT_ROUNDS = 0.03
TOO_SHORT = "too short to time"
_SMALLEST = 1e-6  # A gap of zero has no logarithm.


@dataclass(frozen=True)
class MetricScale:
    unit: str
    more_is_better: bool
    tolerance: float
    resolution: float = 0.0  # A smaller difference than this says more about the client than the server.
    least_share: float = 0.0  # The same, as a share of the larger value.
    chance: float = _OTHER_CHANCE  # Of a false claim, in all the rows of a check.


def number(value: float) -> str:
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    if abs(value) >= 100:
        return f"{value:.1f}"
    return f"{value:.3g}"


def _logarithms(values: Sequence[float]) -> list[float]:
    return [math.log(max(value, _SMALLEST)) for value in values]


def _is_beyond_noise(a: list[float], b: list[float], paired: bool, chance: float) -> bool:
    if paired:
        differences = [y - x for x, y in zip(a, b, strict=True)]
        p_value = paired_p_value(a, b)
    else:
        differences = [min(b) - max(a), max(b) - min(a)]
        p_value = unpaired_p_value(a, b)
    plain = math.log(_PLAIN_FACTOR)
    return p_value < chance or min(differences) > plain or max(differences) < -plain


def _judged(figure: Json, scale: MetricScale, paired: bool, chance: float) -> Json:
    a = _logarithms(figure["a_boots"])
    b = _logarithms(figure["b_boots"])
    paired = paired and len(a) == len(b)
    ratio = math.exp(fmean(b) - fmean(a))
    is_better = (ratio > 1) == scale.more_is_better
    is_large = abs(ratio - 1) > scale.tolerance
    least = max(scale.resolution, scale.least_share * max(figure["a"], figure["b"]))
    is_resolved = abs(figure["b"] - figure["a"]) > least
    has_spread = len(a) > 1 and len(b) > 1
    status = NO_CLAIM
    if figure.get("why") == TOO_SHORT:
        why = TOO_SHORT
    elif not (is_resolved and has_spread and _is_beyond_noise(a, b, paired, chance)):
        why = "inside the noise" if has_spread else "too few boots"
        if is_large and is_resolved and not is_better:
            why = f"looks worse, but {why}"
    elif is_better:
        status = PASS
        why = "better"
    elif is_large:
        status = FAIL
        why = "worse"
    else:
        why = "worse, within the tolerance"
    return figure | {"ratio": ratio if figure["a"] else None, "paired": paired, "status": status, "why": why}


def compare(label: str, a: Boots, b: Boots, scale: MetricScale) -> Json:
    """One row, judged alone and unpaired. `verdict_on` judges it again, among the others.

    A boot's value is the median of its rounds, and an arm's the median of its boots.
    """
    a_boots = [median(rounds) for rounds in a]
    b_boots = [median(rounds) for rounds in b]
    figure = {"label": label, "unit": scale.unit, "a": median(a_boots), "b": median(b_boots)}
    return _judged(figure | {"a_boots": a_boots, "b_boots": b_boots}, scale, False, scale.chance)


def all_loads(figures: Sequence[Json], scale: MetricScale) -> Json:
    """The row of each boot's geometric mean over the other rows."""
    sides = []
    for key in ("a_boots", "b_boots"):
        boots = zip(*(figure[key] for figure in figures), strict=True)
        sides.append([[math.exp(fmean(_logarithms(rows)))] for rows in boots])
    return compare(ALL_LOADS, sides[0], sides[1], scale)


def judge_rows(evidence: CheckEvidence, figures: Sequence[Json], scale: MetricScale) -> list[Json]:
    """The rows and the profiles divide the check's chance between them (Bonferroni)."""
    chance = scale.chance / evidence.profiles
    singles = sum(figure["label"] != ALL_LOADS for figure in figures)
    for_all = chance * _ALL_LOADS_SHARE if singles < len(figures) else 0.0
    for_each = (chance - for_all) / singles
    return [
        _judged(figure, scale, evidence.together, for_all if figure["label"] == ALL_LOADS else for_each)
        for figure in figures
    ]


def with_range(boots: Sequence[float], show: Callable[[float], str] = number) -> str:
    if len(boots) == 1:
        return show(boots[0])
    return f"{show(median(boots))} ({show(min(boots))} to {show(max(boots))})"


def _ratio(figure: Json) -> str:
    return "" if figure["ratio"] is None else f"{figure['ratio']:.3f}"


def _summary(status: str, figures: Sequence[Json], a: str, b: str) -> str:
    """Of the rows that decide the status."""
    deciding = [figure for figure in figures if figure["status"] == status]
    whys = "; ".join(dict.fromkeys(figure["why"] for figure in deciding))
    if status == NO_CLAIM:
        summary = f"No claim: {whys}"
    elif len(figures) > 1:
        summary = f"{b} is {whys} in {len(deciding)} of {len(figures)} rows"
    else:
        summary = f"{b} is {whys}"
    ratios = sorted({_ratio(figure) for figure in deciding} - {""}, key=float)
    if len(ratios) > 1:
        summary += f" ({b} / {a}: {ratios[0]} to {ratios[-1]})"
    elif ratios:
        summary += f" ({b} / {a}: {ratios[0]})"
    return f"{summary}."


def verdict_on(evidence: CheckEvidence, figures: list[Json], scale: MetricScale) -> Verdict:
    """One worse row fails. Otherwise one better row passes. Boots come from `evidence.paired`."""
    figures = judge_rows(evidence, figures, scale)
    a = evidence.a.name
    b = evidence.b.name
    table = [[scale.unit, a, b, f"{b} / {a}", "Verdict"]] + [
        [f["label"], with_range(f["a_boots"]), with_range(f["b_boots"]), _ratio(f), f["why"]] for f in figures
    ]
    statuses = {figure["status"] for figure in figures}
    status = next((each for each in (FAIL, PASS) if each in statuses), NO_CLAIM)
    details = [f"It fails if {b} is worse beyond the noise, and by more than {scale.tolerance:.0%}."]
    details += [
        f"{side.name} was not restarted, so its noise is that from visit to visit."
        for side in evidence.sides
        if not side.is_launched
    ]
    return Verdict(status, _summary(status, figures, a, b), details, [table], figures)
