"""Each sampler feature that clients use, as the fields of a request."""

from typing import Any

from vllm_fork.accept.traffic import GREEDY, PLAIN

_WARM = PLAIN | {"temperature": 0.7}
_SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}

# These alone decide which sampling kernel runs, so they are also sent in batches of one kind.
FILTERS: dict[str, dict[str, Any]] = {
    "greedy": GREEDY,
    "temperature": _WARM,
    "top-k": _WARM | {"top_k": 20},
    "top-k-large": _WARM | {"top_k": 2000},
    "top-p": _WARM | {"top_p": 0.9},
    "top-k-top-p": _WARM | {"top_k": 50, "top_p": 0.9},
}
FEATURES: dict[str, dict[str, Any]] = FILTERS | {
    "unscaled": PLAIN,
    "top-k-large-top-p": _WARM | {"top_k": 2000, "top_p": 0.9},
    "min-p": _WARM | {"min_p": 0.05},
    "seed": _WARM | {"seed": 7},
    "seed-top-p": _WARM | {"seed": 7, "top_k": 20, "top_p": 0.95},
    "penalties": _WARM | {"presence_penalty": 0.5, "frequency_penalty": 0.5, "repetition_penalty": 1.1},
    "logit-bias": _WARM | {"logit_bias": {"100": 2.0, "101": -100.0}},
    "bad-words": _WARM | {"bad_words": ["the", "once more"]},
    "allowed-token-ids": _WARM | {"allowed_token_ids": list(range(100, 140))},
    "min-tokens": _WARM | {"min_tokens": 2, "ignore_eos": False},
    "logprobs": GREEDY | {"logprobs": 1},
    "logprobs-top-p": _WARM | {"logprobs": 5, "top_p": 0.9},
    "logprobs-20": _WARM | {"logprobs": 20},
    "prompt-logprobs": GREEDY | {"prompt_logprobs": 2, "stream": False},
    "n": _WARM | {"n": 3, "top_p": 0.9},
    "structured": _WARM | {"structured_outputs": {"json": _SCHEMA}, "ignore_eos": False},
}
