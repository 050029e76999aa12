"""Decode loads: requests that share a prompt or have a long one, and their throughput without prefill."""

import bisect
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vllm_fork.accept.replies import Reply
from vllm_fork.progress import count

_TOKEN_IDS = range(100, 1000)  # Every vocabulary has these.
# These are ASCII characters. After a prompt that ends in half a character, stock decodes all of the prompt
# again for each token that gives no text, as those of random weights may. The front end is then the limit.
_LAST_TOKEN_IDS = range(40, 90)
# A shorter span is mostly the server's catching up after it has read the prompts.
_LEAST_TIMED_SHARE = 0.2


@dataclass(frozen=True)
class LoadRequest:
    prompt: list[int]
    tokens: int


def _length(tokens: int) -> str:
    return f"{tokens // 1024}k" if tokens % 1024 == 0 else f"{tokens:,}"


@dataclass(frozen=True)
class Load:
    requests: int  # In each group.
    groups: int = 1
    shared: int = 0  # Prompt tokens that a group has in common.
    own: int = 64  # Prompt tokens after those.
    tokens: int = 128  # To generate.
    arrivals: int = 1  # How often each group comes. Above 1, lengths are random.
    rounds: int = 3
    name: str = ""
    target: float | None = None  # The least ratio of the candidate's throughput to the baseline's.

    @property
    def label(self) -> str:
        if self.name:
            return self.name
        who = count(self.requests, "request")
        if self.groups > 1:
            who = f"{self.groups} groups of {self.requests}"
        if self.shared:
            label = f"{who} sharing {_length(self.shared)} tokens"
            if self.groups > 1:
                label += " each"
        elif self.own >= 1024:
            label = f"{who} of {_length(self.own)} tokens, nothing shared"
        else:
            label = f"{who}, nothing shared"
        return f"{label}, arriving and leaving" if self.arrivals > 1 else label

    @property
    def most_tokens(self) -> int:
        return self.tokens * 3 // 2 if self.arrivals > 1 else self.tokens

    @property
    def longest(self) -> int:
        """The context that the server must allow."""
        return self.shared + self.own + self.most_tokens

    def prefix(self, group: int) -> list[int]:
        return random.Random(f"{self.label} {group}").choices(_TOKEN_IDS, k=self.shared)

    def batches(self, group: int, round_number: int) -> list[list[LoadRequest]]:
        """A group's requests at each arrival. They are the same for both arms, and in every run."""
        draws = random.Random(f"{self.label} {group} {round_number}")
        prefix = self.prefix(group)
        batches = []
        for _ in range(self.arrivals):
            lengths = [self.tokens] * self.requests
            if self.arrivals > 1:
                stay = draws.randint(self.tokens // 2, self.most_tokens)
                lengths = [draws.randint(stay // 2, stay) for _ in lengths]
            batches.append([LoadRequest(prefix + self._own_tokens(draws), n) for n in lengths])
        return batches

    def _own_tokens(self, draws: random.Random) -> list[int]:
        tokens = draws.choices(_TOKEN_IDS, k=self.own)
        if tokens:
            tokens[-1] = draws.choice(_LAST_TOKEN_IDS)
        return tokens


def _decode_spans(replies: Sequence[Reply], since: float, until: float) -> Iterator[tuple[float, float]]:
    """The spans of time in which no request was waiting for its first token."""
    waits = sorted((reply.sent_at, reply.chunk_times[0]) for reply in replies)
    clear_from = since
    for sent_at, first_token_at in [*waits, (until, until)]:
        if clear_from < min(sent_at, until):
            yield clear_from, min(sent_at, until)
        clear_from = max(clear_from, first_token_at)


def _tokens_by(reply: Reply, moment: float) -> float:
    """Interpolated between chunks, since a chunk can hold several tokens."""
    times = reply.chunk_times
    totals: Sequence[float] = reply.chunk_totals
    if len(totals) != len(times):  # The server counts only at the end.
        totals = [reply.tokens * (at + 1) / len(times) for at in range(len(times))]
    after = bisect.bisect_right(times, moment)
    if after == 0:
        return totals[0]  # The first token is prefill's work.
    if after == len(times):
        return totals[-1]
    share = (moment - times[after - 1]) / (times[after] - times[after - 1])
    return totals[after - 1] + share * (totals[after] - totals[after - 1])


def decode_throughput(load: Load, groups: Sequence[Sequence[Reply]]) -> float | None:
    """Tokens/s while the load is whole and nothing prefills. None if that was hardly ever so."""
    replies = [reply for group in groups for reply in group]
    since = max(reply.chunk_times[0] for group in groups for reply in group[: load.requests])
    if load.arrivals > 1:
        until = min(max(reply.ended_at for reply in group) for group in groups)
    else:
        until = min(reply.ended_at for reply in replies)
    seconds = tokens = 0.0
    for start, end in _decode_spans(replies, since, until):
        seconds += end - start
        tokens += sum(_tokens_by(reply, end) - _tokens_by(reply, start) for reply in replies)
    tokens_an_arrival = sum(reply.tokens for reply in replies) / load.arrivals
    if tokens < _LEAST_TIMED_SHARE * tokens_an_arrival:
        return None
    return tokens / seconds
