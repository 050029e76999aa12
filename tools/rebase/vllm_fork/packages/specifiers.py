"""Version bounds."""

import operator
import re
from collections.abc import Callable

from vllm_fork.upstream.versions import Order, order_of

_COMPARISONS: dict[str, Callable[[Order, Order], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "~=": operator.ge,
    ">": operator.gt,
    "<": operator.lt,
}


def satisfies(version: str, specifiers: str) -> bool:
    """Whether a version meets bounds such as ">=3.10,<3.15". Wildcard clauses are not enforced."""
    if not (order := order_of(version)):
        return False
    clauses = re.findall(r"([<>=!~]=|[<>])\s*([^,\s]+)", specifiers)
    return all(_COMPARISONS[sign](order, bound) for sign, text in clauses if (bound := order_of(text)))
