"""How much traffic a run sends, and the words and sampling settings that it is made of."""

import random
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Traffic:
    size: str
    tokens: int  # Of each timed request.
    rounds: int
    batch: int
    text_tokens: int
    chat_tokens: int
    turns: int
    block_size: int | None = None
    without: tuple[str, ...] = ()


SIZES = {
    "full": Traffic("full", tokens=96, rounds=5, batch=64, text_tokens=16, chat_tokens=128, turns=8),
    "medium": Traffic("medium", tokens=16, rounds=4, batch=64, text_tokens=16, chat_tokens=256, turns=6),
    "light": Traffic("light", tokens=8, rounds=2, batch=8, text_tokens=8, chat_tokens=48, turns=4),
}
_SLOWEST = {"full": 200, "medium": 40, "light": 0}  # Tokens/s of one request.

# Each names top_k and top_p, since a model's generation_config.json would otherwise fill them in.
PLAIN = {"temperature": 1.0, "top_k": -1, "top_p": 1.0}
VARIANTS: dict[str, dict[str, Any]] = {
    "greedy": PLAIN | {"temperature": 0.0},
    "temperature": PLAIN | {"temperature": 0.8},
    "top-k 20, top-p 0.95": {"temperature": 0.8, "top_k": 20, "top_p": 0.95},
    "top-p 0.95": PLAIN | {"temperature": 0.8, "top_p": 0.95},
}
GREEDY = VARIANTS["greedy"]

_PASSAGE = (
    "the river runs past the old mill and under a stone bridge where two roads meet and the people of "
    "the town come down each morning to buy bread and fish before the boats go out to sea"
)


def size_for(tokens_per_second: float) -> str:
    return next(size for size, slowest in _SLOWEST.items() if tokens_per_second >= slowest)


def words(count: int, seed: object) -> str:
    """Common words, so that each is one token in most vocabularies."""
    return " ".join(random.Random(str(seed)).choices(_PASSAGE.split(), k=count))


def short_prompt(number: int) -> str:
    """Shorter than a cache block, so that a repeat costs the same as the first time."""
    return f"Story {number}: once upon a time"
