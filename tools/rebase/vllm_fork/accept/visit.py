"""One boot of one arm, or of both together: wait for the servers, then take each step's measurements."""

import asyncio
import itertools
import json
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from typing import Any, cast

from vllm_fork.accept.checks import CheckStep, kernels
from vllm_fork.accept.client import Client, Failed, NotOffered, RequestCounts, completion
from vllm_fork.accept.records import StepRecord, VisitRecord
from vllm_fork.accept.replies import Json, Reply
from vllm_fork.accept.server import Server
from vllm_fork.accept.traffic import GREEDY, Traffic, short_prompt
from vllm_fork.progress import note
from vllm_fork.system.process import shell_status

_POLL_SECONDS = 0.02
_PROBE_TOKENS = 8
_KEY_HINT = ". Put its key in VLLM_API_KEY, or name another variable with --api-key-env."


@dataclass
class Visit:
    label: str
    client: Client
    server: Server | None
    record: VisitRecord  # Part of the run, and filled as we go, so that an interrupted run keeps it.
    wanted_model: str | None = None

    @property
    def is_up(self) -> bool:
        return bool(self.client.model) and not self.client.is_gone

    async def take(self, name: str, measure: Callable[[Client], Awaitable[Any]]) -> Any:
        client = self.client
        outcome: Json = {}
        client.step = name
        client.tally = RequestCounts()
        try:
            outcome["data"] = await measure(client)
        except NotOffered as refusal:
            outcome["not_offered"] = str(refusal)
        except Failed:
            note(f"{self.label}: {name}: {client.tally.errors[0]}")
            if self.server:
                self.record.setdefault("log", self.server.last_words())
        finally:
            self.record["steps"][name] = cast(StepRecord, asdict(client.tally) | outcome)
        return outcome.get("data")

    async def _wait(self, server: Server, timeout: float) -> Reply | None:
        while (code := server.keeper.poll()) is None:
            if (left := server.launched_at + timeout - time.perf_counter()) <= 0:
                break
            with suppress(asyncio.TimeoutError):
                reply = await asyncio.wait_for(self.client.get("/v1/models"), left)
                if reply.status in (200, 401, 403, 404):
                    return reply
            await asyncio.sleep(_POLL_SECONDS)
        why = f"it was not ready after {timeout:g} s"
        if code is not None:
            why = f"it exited with code {shell_status(code)}"
        self.record["boot_error"] = why
        self.record["log"] = server.last_words()
        note(f"{self.label}: {why}")
        return None

    def _choose_model(self, listing: Reply) -> None:
        client = self.client
        client.tally.requests += 1
        try:
            models = {str(model["id"]): model for model in json.loads(listing.body)["data"]}
            client.model = self.wanted_model or next(iter(models))
            length = models.get(client.model, {}).get("max_model_len")
            client.max_length = length if isinstance(length, int) and length > 0 else None
        except (ValueError, LookupError, TypeError, StopIteration, RecursionError):
            hint = _KEY_HINT if listing.status in (401, 403) else ""
            client.tally.fail(f"/v1/models: {listing.error or 'it lists no model'}{hint}")
            raise Failed from None

    async def boot(self, timeout: float) -> None:
        server = self.server
        if server:
            listing = await self._wait(server, timeout)
        else:
            listing = await self.client.get("/v1/models")
        if not listing:
            return

        async def first_answer(client: Client) -> Json:
            self._choose_model(listing)
            reply = await client.one(completion(short_prompt(0), 1, return_token_ids=True, **GREEDY))
            client.gives_token_ids = bool(reply.token_ids and reply.prompt_ids)
            if not server:
                return {}
            self.record["cold"] = server.is_cold
            server.mark_warm()
            ready = listing.ended_at - server.launched_at
            answered = reply.ended_at - server.launched_at
            note(f"{self.label}: ready after {ready:.1f} s, first answer after {answered:.1f} s")
            return {"ready": round(ready, 3), "first_answer": round(answered, 3)}

        await self.take("boot", first_answer)


def _pace(reply: Reply) -> float:
    """Tokens/s from the first token on, since the wait for it would outweigh so few."""
    times = reply.chunk_times
    if times and times[-1] > times[0]:
        return (len(times) - 1) / (times[-1] - times[0])
    return reply.tokens / (reply.ended_at - reply.sent_at)


async def _read_facts(client: Client) -> Json:
    """Only greedy requests, which leave the sampler cold."""
    metrics = await client.metrics()
    version = await client.page("/version")
    client.block_size = metrics.cache_number("block_size")
    client.cache_dtype = metrics.cache_setting("cache_dtype")
    client.honours_ignore_eos = client.gives_token_ids
    logged = re.search(rb"KV cache size: ([\d,]+) tokens", client.read_log())
    in_blocks = (metrics.cache_number("num_gpu_blocks") or 0) * (client.block_size or 0)
    pool = metrics.cache_number("kv_cache_size_tokens") or (logged and int(logged[1].replace(b",", b"")))
    replies = await client.send([completion(short_prompt(0), _PROBE_TOKENS, **GREEDY)] * 3, width=1)
    named = re.search(r'"version": *"([^"]{1,80})"', version)
    return {
        "model": client.model,
        "version": named and named[1],
        "block_size": client.block_size,
        "kv_pool": pool or in_blocks or None,
        "prefix_caching": {"True": True, "False": False}.get(
            metrics.cache_setting("enable_prefix_caching") or ""
        ),
        "tokens_per_second": round(max(map(_pace, replies)), 1),
    }


async def _take_in_turn(visit: Visit, step: CheckStep) -> None:
    async with nullcontext() if step.takes_turns else visit.client.turn:
        await visit.take(step.name, step.measure)


async def make_visits(
    visits: Sequence[Visit],
    steps: Sequence[CheckStep],
    boot_timeout: float,
    traffic_for: Callable[[float], Traffic],
    save: Callable[[], None] = lambda: None,
) -> None:
    """The servers boot at once. Then the arms of each boot are loaded in turn, a boot after another."""
    await asyncio.gather(*(visit.boot(boot_timeout) for visit in visits))
    for _, of_one_boot in itertools.groupby(visits, lambda visit: visit.record.get("boot")):
        await _take_steps(list(of_one_boot), steps, traffic_for, save)


async def _take_steps(
    visits: Sequence[Visit],
    steps: Sequence[CheckStep],
    traffic_for: Callable[[float], Traffic],
    save: Callable[[], None],
) -> None:
    found = [await visit.take("facts", _read_facts) for visit in visits if visit.is_up]
    if not (visits := [visit for visit in visits if visit.is_up]):
        return
    traffic = traffic_for(min((facts["tokens_per_second"] for facts in found if facts), default=0))
    for visit in visits:
        visit.client.traffic = traffic
        visit.client.turn = visits[0].client.turn
    try:
        for step in steps:
            save()
            able = [visit for visit in visits if visit.is_up and (visit.server or not step.needs_launch)]
            started = time.perf_counter()
            await asyncio.gather(*(_take_in_turn(visit, step) for visit in able))
            if able:
                note(f"  {step.name}: {time.perf_counter() - started:.1f} s")
    finally:
        for visit in visits:
            if visit.server:
                visit.record["compiles"] = kernels.compiles_in_log(visit.client)
        save()
