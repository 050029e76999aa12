"""One visit to one server: it sends what the checks ask for, and no failed request gets past it."""

import asyncio
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vllm_fork.accept.loads import Load
from vllm_fork.accept.metrics import Metrics
from vllm_fork.accept.replies import Json, Reply, read_reply, wrong_count
from vllm_fork.accept.traffic import SIZES
from vllm_fork.accept.wire import Address, Exchange, exchange_all

_NO_SUCH_PAGE = (301, 302, 307, 308, 400, 401, 403, 404, 405, 501)
_REFUSED = (400, 422, 501)
_REFUSAL = re.compile(
    r"(?i)not (yet |currently )?(support|enabled|available|configured|offer|accept|take|(a )?multimodal)"
    r"|unsupported|n't support|requires --|requires .*parser|at most 0|text.only|no longer allowed|disabled"
    r"|\bno (chat.template|tool.*parser|image|vision)"
)
_KEPT_ERRORS = 3


class Failed(Exception):
    """A request failed. The tally has it already."""


class NotOffered(Exception):
    """The server said in so many words that it does not offer what was asked for."""


@dataclass(frozen=True)
class RequestSpec:
    path: str
    body: Json
    optional: str | None = None  # A pattern for what the server may say that it does not offer.


@dataclass
class RequestCounts:
    requests: int = 0
    failed: int = 0
    errors: list[str] = field(default_factory=list)

    def fail(self, error: str) -> None:
        self.failed += 1
        if error not in self.errors and len(self.errors) < _KEPT_ERRORS:
            self.errors.append(error)


@dataclass(frozen=True)
class LogMark:
    """From this place in the log on, this traffic ran."""

    offset: int
    step: str
    width: int


def _streamed(stream: bool) -> Json:
    return {"stream": True, "stream_options": {"include_usage": True}} if stream else {}


def completion(prompt: str | list[int], tokens: int, *, stream: bool = True, **fields: Any) -> RequestSpec:
    body = {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True, **_streamed(stream), **fields}
    return RequestSpec("/v1/completions", body)


def chat(
    messages: list[Json], tokens: int, *, stream: bool = False, optional: str = "", **fields: Any
) -> RequestSpec:
    body = {"messages": messages, "max_tokens": tokens, "temperature": 0.0, **_streamed(stream), **fields}
    return RequestSpec("/v1/chat/completions", body, "|".join(filter(None, ["chat.template", optional])))


def _is_declined(ask: RequestSpec, reply: Reply) -> bool:
    said = reply.error or ""
    return bool(
        ask.optional
        and reply.status in _REFUSED
        and re.search(ask.optional, said, re.IGNORECASE)
        and _REFUSAL.search(said)
    )


class Client:
    def __init__(self, address: Address, timeout: float, log: Path | None = None) -> None:
        self.address = address
        self.timeout = timeout
        self.log = log
        self.traffic = SIZES["medium"]
        self.loads: Sequence[Load] = ()
        self.turn = asyncio.Lock()  # Arms that are up together share one.
        self.nonce = secrets.token_hex(8)  # Makes prompts that no cache has seen.
        self.step = ""
        self.tally = RequestCounts()
        self.marks: list[LogMark] = []
        self.is_gone = False
        # What the server turns out to be:
        self.model = ""
        self.max_length: int | None = None
        self.block_size: int | None = None
        self.cache_dtype: str | None = None
        self.gives_token_ids = False
        self.honours_ignore_eos = False
        self._missing_pages: set[str] = set()

    def read_log(self) -> bytes:
        return self.log.read_bytes() if self.log else b""

    async def send(self, asks: Sequence[RequestSpec], width: int | None = None) -> list[Reply]:
        """All at once, or `width` at a time."""
        width = width or len(asks)
        if self.log:
            self.marks.append(LogMark(self.log.stat().st_size, self.step, width * asks[0].body.get("n", 1)))
        return self._read(asks, await exchange_all(self.address, self._encode(asks), width, self.timeout))

    async def send_series(self, series: Sequence[Sequence[Sequence[RequestSpec]]]) -> list[list[Reply]]:
        """The series run side by side, and each sends a batch when its last one has ended.

        Everything is encoded before and parsed after, since that work would delay the others' time stamps.
        """
        if self.log:
            width = sum(len(batches[0]) for batches in series)
            self.marks.append(LogMark(self.log.stat().st_size, self.step, width))

        async def run(batches: list[list[bytes]]) -> list[Exchange]:
            exchanges: list[Exchange] = []
            for batch in batches:
                exchanges += await exchange_all(self.address, batch, len(batch), self.timeout)
                if any(exchange.is_fatal for exchange in exchanges):
                    break
            return exchanges

        encoded = [list(map(self._encode, batches)) for batches in series]
        replies = []
        for batches, exchanges in zip(series, await asyncio.gather(*map(run, encoded)), strict=True):
            asks = [ask for batch in batches for ask in batch]
            replies.append(self._read(asks[: len(exchanges)], exchanges))
        return replies

    def _encode(self, asks: Sequence[RequestSpec]) -> list[bytes]:
        return [self.address.request(ask.path, {"model": self.model, **ask.body}) for ask in asks]

    def _read(self, asks: Sequence[RequestSpec], exchanges: Sequence[Exchange]) -> list[Reply]:
        self.is_gone |= any(exchange.is_fatal for exchange in exchanges)
        self.tally.requests += len(asks)
        replies = [read_reply(exchange, ask.body) for exchange, ask in zip(exchanges, asks, strict=True)]
        failed_before = self.tally.failed
        declined = None
        for ask, reply in zip(asks, replies, strict=True):
            if _is_declined(ask, reply):
                declined = reply.error
            elif error := reply.error or wrong_count(reply, ask.body, self.honours_ignore_eos):
                self.tally.fail(f"{ask.path}: {error}")
        if self.tally.failed > failed_before:
            raise Failed
        if declined:
            raise NotOffered(declined)
        return replies

    async def one(self, ask: RequestSpec) -> Reply:
        return (await self.send([ask]))[0]

    async def get(self, path: str) -> Reply:
        """Not counted: the caller decides what an error means."""
        (exchange,) = await exchange_all(self.address, [self.address.request(path, None)], 1, self.timeout)
        return read_reply(exchange, None)

    async def page(self, path: str) -> str:
        """A page that a server need not have. Empty if it has none."""
        if path in self._missing_pages:
            return ""
        reply = await self.get(path)
        self.tally.requests += 1
        if not reply.error:
            return reply.body
        self._missing_pages.add(path)
        if reply.status not in _NO_SUCH_PAGE:
            self.tally.fail(f"{path}: {reply.error}")
        return ""

    async def metrics(self) -> Metrics:
        return Metrics(await self.page("/metrics"))
