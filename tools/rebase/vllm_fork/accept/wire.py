"""HTTP for timing: while requests run, bytes are only stamped and kept. They are parsed afterwards."""

import asyncio
import functools
import ipaddress
import json
import re
import socket
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

_MAX_REPLY_BYTES = 32 << 20
# A server that sends only keep-alives is never silent, so a batch also has a deadline.
_DEADLINE_IN_SILENCES = 10


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    prefix: str = ""
    tls: bool = False
    key: str | None = field(default=None, repr=False)

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def _host_header(self) -> str:
        is_ipv6 = ":" in self.host
        host = f"[{self.host}]" if is_ipv6 else self.host.encode("idna").decode()
        default_port = 443 if self.tls else 80
        return host if self.port == default_port else f"{host}:{self.port}"

    def request(self, path: str, body: dict[str, Any] | None) -> bytes:
        method = "GET" if body is None else "POST"
        lines = [
            f"{method} {self.prefix}{path} HTTP/1.1",
            f"Host: {self._host_header}",
            "Connection: close",
            "Accept-Encoding: identity",
        ]
        if self.key:
            lines.append(f"Authorization: Bearer {self.key}")
        data = b""
        if body is not None:
            data = json.dumps(body).encode()
            lines += ["Content-Type: application/json", f"Content-Length: {len(data)}"]
        return "\r\n".join([*lines, "", ""]).encode() + data


class Exchange(asyncio.BufferedProtocol):
    """One request on a connection of its own."""

    def __init__(self, request: bytes) -> None:
        self.request = request
        self.received = bytearray()
        self.ends: list[int] = []  # The length of `received` after each read,
        self.times: list[float] = []  # and the time of that read.
        self.sent_at = 0.0
        self.error: str | None = None
        self.is_fatal = False  # The server is gone or stuck, so more requests would only waste time.
        self.over = asyncio.Event()
        self._buffer = memoryview(bytearray(16 << 10))  # asyncio's own is allocated anew for each read.
        self._length: int | None = None
        self._last_bytes: tuple[bytes, ...] | None = None

    def connection_made(self, transport: Any) -> None:
        self.sent_at = time.perf_counter()
        transport.write(self.request)

    def get_buffer(self, _: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, length: int) -> None:
        self.receive(self._buffer[:length])

    def receive(self, data: bytes | memoryview) -> None:
        self.times.append(time.perf_counter())
        self.received += data
        self.ends.append(len(self.received))
        if self._last_bytes is None:
            self._read_framing()
        if len(self.received) > _MAX_REPLY_BYTES:
            self.give_up(f"the reply is longer than {_MAX_REPLY_BYTES >> 20} MiB")
        elif self.received.endswith(self._last_bytes or ()) or len(self.received) == self._length:
            self.over.set()

    def _read_framing(self) -> None:
        """Not every server closes the connection when it is asked to."""
        if (end := self.received.find(b"\r\n\r\n")) < 0:
            return
        head = bytes(self.received[:end]).lower()
        if re.search(rb"\ntransfer-encoding:.*chunked", head):
            self._last_bytes = (b"\r\n0\r\n\r\n",)
        elif length := re.search(rb"\ncontent-length:\s*(\d{1,12})", head):
            self._length = end + 4 + int(length[1])
            self._last_bytes = ()
        else:
            self._last_bytes = (b"data: [DONE]\n\n", b"data: [DONE]\r\n\r\n")

    def connection_lost(self, error: Exception | None) -> None:
        if error and not self.over.is_set():
            self.error = f"the connection broke: {error}"
        self.over.set()

    def give_up(self, why: str) -> None:
        if not self.over.is_set():
            self.error = why
            self.is_fatal = True
            self.over.set()


@functools.cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


async def _connect(address: Address, exchange: Exchange, queue: asyncio.Lock) -> asyncio.BaseTransport:
    loop = asyncio.get_running_loop()
    tls = _tls() if address.tls else None
    if tls or not address.is_loopback:
        return (await loop.create_connection(lambda: exchange, address.host, address.port, ssl=tls))[0]
    # A full listen queue drops a connection, and the kernel would try again only after a second.
    async with queue:
        patience = 0.002
        while True:
            try:
                connected = socket.create_connection((address.host, address.port), timeout=patience)
                break
            except TimeoutError:
                patience = min(2 * patience, 0.05)
                await asyncio.sleep(0)
    return (await loop.create_connection(lambda: exchange, sock=connected))[0]


async def _carry(address: Address, exchange: Exchange, slots: asyncio.Semaphore, queue: asyncio.Lock) -> None:
    async with slots:
        try:
            transport = await _connect(address, exchange, queue)
        except OSError as error:
            exchange.give_up(f"no connection: {error.strerror or error}")
            return
        try:
            await exchange.over.wait()
        finally:
            transport.close()


async def exchange_all(
    address: Address, requests: Sequence[bytes], width: int, silence: float
) -> list[Exchange]:
    """`width` at a time. Requests may queue, so a hang is `silence` seconds with no byte for any of them."""
    exchanges = [Exchange(request) for request in requests]
    slots = asyncio.Semaphore(width)
    queue = asyncio.Lock()
    started = time.perf_counter()
    tasks = [asyncio.ensure_future(_carry(address, each, slots, queue)) for each in exchanges]
    deadline = started + silence * _DEADLINE_IN_SILENCES
    why = ""
    try:
        while not all(task.done() for task in tasks):
            heard = max((each.times[-1] for each in exchanges if each.times), default=started)
            if (left := min(heard + silence, deadline) - time.perf_counter()) <= 0:
                why = f"no end after {deadline - started:g} s"
                why = f"no answer for {silence:g} s" if heard + silence < deadline else why
                break
            await asyncio.wait(tasks, timeout=left)
    finally:
        for each, task in zip(exchanges, tasks, strict=True):
            each.give_up(why)
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return exchanges
