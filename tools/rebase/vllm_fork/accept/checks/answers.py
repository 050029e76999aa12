"""Whether two answers to one prompt are the same, differ by rounding, or really differ."""

from dataclasses import dataclass

from vllm_fork.accept.replies import Json, Reply

SAME = "same"
ROUNDING = "rounding"
DIFFERENT = "different"
EMPTY = "empty"
SAMPLERS = "samplers"  # One seed and equal logprobs gave another token.
WITH_IDS: Json = {"return_token_ids": True}
WITH_LOGPROBS: Json = WITH_IDS | {"logprobs": 5, "return_tokens_as_token_ids": True}
# In logprob. Two steps of bfloat16 for logits from 16 to 32.
NEAR_TIE = 0.26
# Twice that, since a quantized cache can turn a last bit into a whole level. See docs/benchmarks.md.
QUANTIZED_NEAR_TIE = 0.51
_EXACT = 2e-6
# A shift this small turns about one seeded draw in 10,000, so it excuses none.
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class AnswerMatch:
    kind: str
    why: str = ""
    parts_at: int | None = None


def answer_of(reply: Reply) -> Json:
    top = [{key.removeprefix("token_id:"): x for key, x in each.items()} for each in reply.top_logprobs]
    return {"text": reply.text, "ids": reply.token_ids, "top": top}


def _shortfall(top: dict[str, float], token: int) -> float | None:
    """How far a token is behind the best one. None if it is not among the best."""
    if str(token) in top:
        return max(top.values()) - top[str(token)]
    # If all the listed tokens tie, one that is not listed may tie with them.
    if len(top) > 1 and max(top.values()) - min(top.values()) <= _EXACT:
        return 0.0
    return None


def _near_tie(tops: list[dict[str, float]], tokens: list[int], near_tie: float) -> AnswerMatch:
    behind = [_shortfall(top, token) for top in tops for token in tokens]
    if None in behind:
        return AnswerMatch(DIFFERENT, "one side's token is not among the other's best")
    gap = max(each or 0.0 for each in behind)
    if gap <= near_tie:
        return AnswerMatch(ROUNDING, f"a near-tie, {gap:.2g} apart in logprob")
    return AnswerMatch(DIFFERENT, f"no near-tie, {gap:.2g} apart in logprob")


def _same_draw(tops: list[dict[str, float]]) -> AnswerMatch:
    """With one seed, only a change in the probabilities excuses another token."""
    if len(tops) < 2:
        return AnswerMatch(DIFFERENT, "the seed does not repeat")
    shifts = [abs(value - tops[1][token]) for token, value in tops[0].items() if token in tops[1]]
    if shifts and max(shifts) <= _NEGLIGIBLE:
        return AnswerMatch(SAMPLERS, "the logprobs are equal, so the samplers differ")
    if shifts and max(shifts) <= NEAR_TIE:
        return AnswerMatch(ROUNDING, f"the logprobs differ by rounding, at most {max(shifts):.2g}")
    return AnswerMatch(DIFFERENT, "the probabilities differ")


def likeness(one: Json, other: Json, *, seeded: bool = False, near_tie: float = NEAR_TIE) -> AnswerMatch:
    """By token ids where both have them, since a token may decode to nothing."""
    texts = f"{one['text'][:80]!r} against {other['text'][:80]!r}"
    have_ids = one["ids"] and other["ids"]
    if not have_ids or one["ids"] == other["ids"]:
        if one["text"] != other["text"]:
            return AnswerMatch(DIFFERENT, texts)
        return AnswerMatch(SAME if one["text"].strip() or have_ids else EMPTY)
    pairs = enumerate(zip(one["ids"], other["ids"], strict=False))
    if (at := next((at for at, (x, y) in pairs if x != y), None)) is None:
        return AnswerMatch(DIFFERENT, f"one is cut short: {texts}")
    tokens = [one["ids"][at], other["ids"][at]]
    tops = [answer["top"][at] for answer in (one, other) if answer["top"][at:] and answer["top"][at]]
    found = AnswerMatch(DIFFERENT, "there are no logprobs")
    if tops:
        found = _same_draw(tops) if seeded else _near_tie(tops, tokens, near_tie)
    why = f"token {at + 1} is {tokens[0]} against {tokens[1]}: {found.why} ({texts})"
    return AnswerMatch(found.kind, why, at)
