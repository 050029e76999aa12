"""Student's t-test on boots. The standard library has no t distribution, and a GPU host may have no SciPy."""

import math
from collections.abc import Sequence
from statistics import fmean, variance


def t_tails(t: float, degrees: int) -> float:
    """The chance of a t this far from zero, on either side (Abramowitz and Stegun, 26.7.3 and 26.7.4)."""
    angle = math.atan(abs(t) / math.sqrt(degrees))
    is_odd = degrees % 2 == 1
    term = math.cos(angle) if is_odd else 1.0
    series = 0.0
    for power in range(degrees % 2, degrees - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    inside = math.sin(angle) * series
    if is_odd:
        inside = 2 / math.pi * (angle + inside)
    return max(0.0, 1 - inside)


def _p_value(difference: float, squared_error: float, degrees: int) -> float:
    if not squared_error:
        return 0.0 if difference else 1.0
    return t_tails(difference / math.sqrt(squared_error), degrees)


def paired_p_value(a: Sequence[float], b: Sequence[float]) -> float:
    differences = [y - x for x, y in zip(a, b, strict=True)]
    return _p_value(fmean(differences), variance(differences) / len(a), len(a) - 1)


def unpaired_p_value(a: Sequence[float], b: Sequence[float]) -> float:
    """Welch's test, with its degrees of freedom rounded down."""
    of_a = variance(a) / len(a)
    of_b = variance(b) / len(b)
    degrees = 1
    if weights := of_a**2 / (len(a) - 1) + of_b**2 / (len(b) - 1):
        degrees = max(1, int((of_a + of_b) ** 2 / weights))
    return _p_value(fmean(b) - fmean(a), of_a + of_b, degrees)
