"""Several vLLM servers at once, and a comparison of their greedy answers."""

import json
import os
import re
import sys
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from vllm_fork.accept.checks.answers import NEAR_TIE
from vllm_fork.accept.server import free_ports
from vllm_fork.system.process import supervised

LOCAL = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
GREEDY = {"temperature": 0, "logprobs": True, "top_logprobs": 5}
Json = dict[str, Any]


class Server(NamedTuple):
    port: int
    log: Path

    def call(self, path: str, body: Json | None = None) -> str:
        data = json.dumps(body).encode() if body else None
        url = f"http://127.0.0.1:{self.port}{path}"
        request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=300) as response:
            return str(response.read().decode())

    def is_ready(self) -> bool:
        with suppress(OSError):
            self.call("/health")
            return True
        return False

    def total(self, name: str) -> float:
        pattern = rf"^vllm:{name}_total\S* (\S+)"
        return sum(map(float, re.findall(pattern, self.call("/metrics"), re.MULTILINE)))

    def num_compiles(self) -> int:
        return self.log.read_text(errors="replace").count("compilation during inference")


@contextmanager
def servers(arms: dict[str, list[str]], logs: Path) -> Iterator[dict[str, Server]]:
    logs.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        started, keepers = {}, {}
        for (name, command), port in zip(arms.items(), free_ports(len(arms)), strict=True):
            flags = ["--host", "127.0.0.1", "--port", str(port)]
            started[name] = Server(port, logs / f"{name}.log")
            log = stack.enter_context(started[name].log.open("wb"))
            keepers[name] = stack.enter_context(supervised(command + flags, os.environ | LOCAL, log))
        for name, server in started.items():
            while not server.is_ready():
                if keepers[name].poll() is not None:
                    sys.exit(f"The server for '{name}' did not start. See {server.log}.")
                time.sleep(0.5)
        yield started
        for name, server in started.items():
            print(f"Kernels compiled while serving, {name}: {server.num_compiles()}")


def _agreement(baseline: list[Json], other: list[Json]) -> str:
    for expected, found in zip(baseline, other, strict=False):
        if expected["token"] != found["token"]:
            best = {each["token"]: each["logprob"] for each in expected["top_logprobs"]}
            gap = expected["logprob"] - best.get(found["token"], float("-inf"))
            return "part at a near-tie" if gap <= NEAR_TIE else "DIFFER"
    return "are equal" if len(baseline) == len(other) else "DIFFER"


def compare(baseline: list[list[Json]], other: list[list[Json]]) -> str:
    """Each answer is the `logprobs.content` of a chat completion."""
    counts = Counter(map(_agreement, baseline, other))
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
