"""What a server sent, read as an OpenAI reply. Whatever a client could not use is an error."""

import bisect
import http.client
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from vllm_fork.accept.wire import Exchange

Json = dict[str, Any]
_MALFORMED = (ValueError, TypeError, AttributeError, OverflowError, RecursionError)


class _Unusable(Exception):
    pass


@dataclass
class Reply:
    """Of several choices, only the first one's content is kept."""

    sent_at: float
    ended_at: float
    status: int = 0
    error: str | None = None
    body: str = ""  # Unless it was a stream.
    text: str = ""
    reasoning: str = ""
    calls: dict[int, dict[str, str]] = field(default_factory=dict)
    token_ids: list[int] = field(default_factory=list)
    prompt_ids: list[int] = field(default_factory=list)
    top_logprobs: list[dict[str, float]] = field(default_factory=list)
    finishes: dict[int, str] = field(default_factory=dict)
    chunk_times: list[float] = field(default_factory=list)
    progress: list[Json] = field(default_factory=list)
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    chunk_totals: list[int] = field(default_factory=list)  # Tokens so far, from each chunk that has a usage.

    @property
    def tokens(self) -> int:
        return len(self.chunk_times) if self.completion_tokens is None else self.completion_tokens


class _Received(io.BytesIO):
    """Stands in for the socket, so that http.client does the parsing."""

    def makefile(self, _: str) -> "_Received":
        return self

    def close(self) -> None:
        pass


def _events(
    response: http.client.HTTPResponse, raw: _Received, exchange: Exchange
) -> Iterator[tuple[float, bytes]]:
    """The data of each server-sent event, and when it arrived."""
    read = response.read1 if response.chunked else response.readline
    rest = b""
    while piece := read():
        *lines, rest = (rest + piece).split(b"\n")
        arrived = exchange.times[bisect.bisect_left(exchange.ends, raw.tell())]
        for line in lines:
            if line.startswith(b"data:"):
                yield arrived, line[5:].strip()
            elif line.replace(b" ", b"").strip() == b"event:error":
                raise _Unusable("the stream holds an error event")
    if rest.startswith(b"data:"):
        yield exchange.times[-1], rest[5:].strip()


def _message_in(body: str) -> str:
    try:
        value = json.loads(body)
        value = value.get("error", value)
        body = str(value.get("message", body) if isinstance(value, dict) else value)
    except (ValueError, AttributeError, RecursionError):
        pass
    return " ".join(body.split())[:300]


def _number(value: Any) -> int | None:
    return None if value is None else int(value)


def _tops(logprobs: Json) -> Iterator[Json]:
    """The best tokens at each position, from a completion's layout or from a chat's."""
    yield from (top or {} for top in logprobs.get("top_logprobs") or ())
    for position in logprobs.get("content") or ():
        yield {each.get("token"): each.get("logprob") for each in position.get("top_logprobs") or ()}


def _add_choice(reply: Reply, choice: Json) -> None:
    part = choice.get("delta") or choice.get("message") or {}
    reply.text += choice.get("text") or part.get("content") or ""
    reply.reasoning += part.get("reasoning") or part.get("reasoning_content") or ""
    reply.token_ids += map(int, choice.get("token_ids") or ())
    reply.prompt_ids += map(int, choice.get("prompt_token_ids") or ())
    for top in _tops(choice.get("logprobs") or {}):
        reply.top_logprobs.append({token: round(float(value), 7) for token, value in top.items()})
    for position, call in enumerate(part.get("tool_calls") or ()):
        index = int(call.get("index", position))
        whole = reply.calls.setdefault(index, {"id": "", "name": "", "arguments": ""})
        whole["id"] = whole["id"] or str(call.get("id") or "")
        for key in ("name", "arguments"):
            whole[key] += (call.get("function") or {}).get(key) or ""


def _add_event(reply: Reply, data: bytes, arrived: float) -> None:
    event = json.loads(data)
    if event.get("error") or event.get("object") == "error":
        raise _Unusable(f"the reply holds an error: {_message_in(data.decode(errors='replace'))}")
    if report := event.get("prompt_progress"):
        reply.progress.append({**report, "is_late": bool(reply.text or reply.finishes)})
    if usage := event.get("usage"):
        reply.prompt_tokens = _number(usage.get("prompt_tokens"))
        reply.completion_tokens = _number(usage.get("completion_tokens"))
        reply.cached_tokens = _number((usage.get("prompt_tokens_details") or {}).get("cached_tokens"))
    for choice in event.get("choices") or ():
        index = int(choice.get("index") or 0)
        finish = choice.get("finish_reason")
        if finish in ("error", "abort"):
            raise _Unusable(f"the reply's finish reason is {finish}")
        if finish:
            reply.finishes[index] = str(finish)
        if index == 0:
            _add_choice(reply, choice)
            # A token may decode to nothing, but a closing chunk with no text is no token.
            if not finish or choice.get("text") or not reply.chunk_times:
                reply.chunk_times.append(arrived)
                if usage and reply.completion_tokens is not None:
                    reply.chunk_totals.append(reply.completion_tokens)


def _add(reply: Reply, data: bytes, arrived: float) -> None:
    try:
        _add_event(reply, data, arrived)
    except _MALFORMED:
        raise _Unusable(f"the reply is malformed: {data[:200].decode(errors='replace')!r}") from None


def _read(reply: Reply, exchange: Exchange, asked: Json | None) -> None:
    raw = _Received(exchange.received)
    response = http.client.HTTPResponse(raw)  # type: ignore[arg-type]
    response.begin()
    reply.status = response.status
    if asked and asked.get("stream") and reply.status == 200:
        is_done = False
        for arrived, data in _events(response, raw, exchange):
            if not (is_done := data == b"[DONE]"):
                _add(reply, data, arrived)
        if not is_done:
            raise _Unusable("the stream ended before [DONE]")
    else:
        data = response.read()
        reply.body = data.decode(errors="replace")
        if reply.status != 200:
            raise _Unusable(f"HTTP {reply.status}: {_message_in(reply.body)}")
        if asked:
            _add(reply, data, reply.ended_at)
    if asked and len(reply.finishes) != asked.get("n", 1):
        raise _Unusable(f"{len(reply.finishes)} of {asked.get('n', 1)} choices have a finish reason")


def read_reply(exchange: Exchange, asked: Json | None) -> Reply:
    """`asked` is the request's body, or None for a GET."""
    reply = Reply(exchange.sent_at, exchange.times[-1] if exchange.times else exchange.sent_at)
    try:
        if exchange.error:
            raise _Unusable(exchange.error)
        _read(reply, exchange, asked)
    except _Unusable as error:
        reply.error = str(error)
    except http.client.RemoteDisconnected:
        reply.error = "the connection was closed with no reply"
    except http.client.IncompleteRead:
        reply.error = "the reply was cut short"
    except http.client.HTTPException:
        reply.error = "the reply is not HTTP"
    except _MALFORMED as error:
        reply.error = f"the reply is malformed: {str(error)[:200]}"
    return reply


def wrong_count(reply: Reply, asked: Json, honours_ignore_eos: bool) -> str | None:
    counted = reply.completion_tokens
    wanted = asked["max_tokens"] * asked.get("n", 1)
    if counted is None:
        return None
    is_fixed = set(reply.finishes.values()) == {"length"} or (honours_ignore_eos and asked.get("ignore_eos"))
    if counted > wanted or (is_fixed and counted < wanted) or (asked.get("ignore_eos") and not counted):
        return f"{counted} tokens came, and {wanted} were asked for"
    if reply.token_ids and len(reply.finishes) == 1 and len(reply.token_ids) != counted:
        return f"{len(reply.token_ids)} token ids came, and usage counts {counted}"
    return None
