"""The fewest settings that explain a set of combinations. A combination is one value's index per setting."""

import itertools
from collections.abc import Collection, Sequence

from vllm_fork.progress import at_most

Combination = tuple[int, ...]
Cause = tuple[frozenset[int], ...]  # For each setting, the values that it may have.


def causes(
    sizes: Sequence[int], hit: Collection[Combination], allowed: Collection[Combination]
) -> list[Cause]:
    """Together they cover `hit`, and nothing outside `allowed`. No cause can do with one setting fewer.

    `allowed` is wider than `hit` because vLLM gives only its first reason to refuse, which hides the others.
    """

    def holds(cause: Cause) -> bool:
        return all(combination in allowed for combination in itertools.product(*cause))

    def with_values(cause: Cause, at: int, values: Collection[int]) -> Cause:
        return (*cause[:at], frozenset(values), *cause[at + 1 :])

    found: list[Cause] = []
    left = set(hit)
    while left:
        cause: Cause = tuple(frozenset(values) for values in zip(*left, strict=True))
        if not holds(cause):
            cause = tuple(frozenset([value]) for value in min(left))
        for at, size in enumerate(sizes):
            if holds(wider := with_values(cause, at, range(size))):
                cause = wider
        for at, size in enumerate(sizes):
            for value in set(range(size)) - cause[at]:
                beside = with_values(cause, at, [value])
                if holds(beside) and not left.isdisjoint(itertools.product(*beside)):
                    cause = with_values(cause, at, cause[at] | {value})
        found.append(cause)
        left.difference_update(itertools.product(*cause))
    return found


def in_words(labels: Sequence[Sequence[str]], found: Sequence[Cause], most: int = 4) -> str:
    def one(cause: Cause) -> str:
        parts = [
            " or ".join(names[value] for value in sorted(values))
            for names, values in zip(labels, cause, strict=True)
            if len(values) < len(names)
        ]
        if len(parts) > 1:
            parts = [f"({part})" if " or " in part else part for part in parts]
        return " with ".join(parts) or "every combination"

    return "; ".join(at_most([one(each) for each in found], most))
