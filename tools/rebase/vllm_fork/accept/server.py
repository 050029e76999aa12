"""A server that we start: its port, caches and log, and the keeper that ends it."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from vllm_fork.accept.arms import HOST, Arm, api_keys
from vllm_fork.accept.profile import Profile
from vllm_fork.accept.wire import Address
from vllm_fork.system.cache import mark_used
from vllm_fork.system.files import write_whole
from vllm_fork.system.process import supervised

_CACHES = {"TRITON_CACHE_DIR": "triton", "TORCHINDUCTOR_CACHE_DIR": "inductor", "VLLM_CACHE_ROOT": "vllm"}
_ALWAYS = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": HOST, "PYTHONUNBUFFERED": "1"}


@dataclass(frozen=True)
class Server:
    address: Address
    log: Path
    launched_at: float
    keeper: "subprocess.Popen[bytes]"
    warm_mark: Path  # Lies among the caches once this code and profile have booted with them.
    is_cold: bool = False  # There was no such mark at the launch.

    def mark_warm(self) -> None:
        write_whole(self.warm_mark, b"")

    def last_words(self) -> list[str]:
        """The log's end, after the first errors in it, which are usually the cause."""
        lines = [line[:300] for line in self.log.read_bytes().decode(errors="replace").splitlines() if line]
        return [line for line in lines[:-12] if "Error: " in line][:4] + lines[-12:]


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def placeholders(arm: Arm, profile: Profile, port: int, scratch: Path) -> Callable[[str], str]:
    """What fills them in. Not `format`, since flags hold JSON."""
    known = {"port": port, "host": HOST, "model": profile.model or "", "scratch": scratch, "cache": arm.cache}
    return lambda text: re.sub(r"\{(\w+)\}", lambda found: str(known.get(found[1], found[0])), text)


@contextmanager
def started(arm: Arm, profile: Profile, port: int, keep_log: Path | None) -> Iterator[Server]:
    scratch = Path(tempfile.mkdtemp(prefix="accept-"))
    fill = placeholders(arm, profile, port, scratch)
    caches = scratch if profile.cold_kernel_cache else arm.cache
    env = {**(arm.variables or os.environ), **{name: str(caches / to) for name, to in _CACHES.items()}}
    env |= {name: fill(text) for name, text in (profile.env | arm.env).items()} | _ALWAYS
    argv = list(map(fill, arm.command(profile)))
    address = Address(HOST, port, key=next(iter(api_keys(argv, env)), None))
    log = keep_log or scratch / "log"
    warm_mark = caches / f"booted-{profile.digest}-{arm.code}"
    try:
        mark_used(caches)
        launched_at = time.perf_counter()
        with log.open("wb") as output, supervised(argv, env, output, scratch=scratch) as keeper:
            yield Server(address, log, launched_at, keeper, warm_mark, not warm_mark.exists())
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
