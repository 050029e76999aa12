"""A real vLLM server on loopback."""

import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

LOOPBACK_ONLY = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
FLAGS = ["--host", "127.0.0.1", "--dtype", "float32", "--enforce-eager", "--max-model-len", "512"]
PATIENCE_S = 1200


def get(port, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/{path}", timeout=60) as response:
        return response.read().decode()


@contextmanager
def server(command, log, **variables):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    variables = {**os.environ, **LOOPBACK_ONLY, **variables}
    with (
        log.open("w") as file,
        subprocess.Popen(
            [*command, *FLAGS, "--port", port],
            env=variables,
            stdout=file,
            stderr=file,
            start_new_session=True,
        ) as process,
    ):
        try:
            deadline = time.monotonic() + PATIENCE_S
            while True:
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-6000:]
                with suppress(OSError):
                    get(port, "health")
                    break
                time.sleep(1)
            yield port
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(120)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
