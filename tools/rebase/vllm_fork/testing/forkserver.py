"""A process that has imported a tree's vLLM, and forks once for each pytest run.

The import costs several times what most test files do. A process for each file keeps one file's mocks and
crashes from the next. The other end is `driver.serve`.
"""

import json
import os
import select
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from vllm_fork.system.process import supervised

DRIVER = Path(__file__).with_name("driver.py")
_MESSAGE_BYTES = 64


class ForkedProcess:
    """As much of `subprocess.Popen` as the runner needs. The server sends the child's id, then its status."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._pid: int | None = None
        self.returncode: int | None = None
        self.has_lost_server = False

    def _receive(self, timeout: float) -> None:
        while self.returncode is None and select.select([self._channel], [], [], timeout)[0]:
            message = b""
            with suppress(ConnectionError):
                message = self._channel.recv(_MESSAGE_BYTES)
            if not message:
                self.has_lost_server = True
                self.returncode = 1
            elif self._pid is None:
                self._pid = int(message)
            else:
                self.returncode = int(message)

    def poll(self) -> int | None:
        self._receive(0)
        return self.returncode

    def wait(self, timeout: float) -> int:
        self._receive(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("pytest", timeout)
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None and self._pid is not None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, number)


class ForkServer:
    """It starts at the first `fork`, and again if it has died. It ends at `close`."""

    def __init__(
        self, python: Path, tree: Path, scratch: Path, variables: Mapping[str, str], modules: Sequence[str]
    ) -> None:
        self._python = python
        self._tree = tree
        self._scratch = scratch
        self._variables = variables
        self._modules = modules
        self._stack = ExitStack()
        self._running: tuple[psutil.Process, socket.socket] | None = None

    def close(self) -> None:
        self._running = None
        self._stack.close()

    def _start(self, log: IO[bytes]) -> tuple[psutil.Process, socket.socket]:
        channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._stack.enter_context(channel)
        job = self._scratch / "server.json"
        fields = {"tree": str(self._tree), "scratch": str(self._scratch), "survey": True}
        job.write_text(json.dumps(fields | {"channel": theirs.fileno(), "modules": self._modules}))
        argv = [self._python, DRIVER, job]
        with theirs:
            server = supervised(argv, self._variables, log, cwd=self._tree, pass_fds=[theirs.fileno()])
            keeper = self._stack.enter_context(server)
        return psutil.Process(keeper.pid), channel

    @contextmanager
    def fork(self, job: Path, pipe: int, log: IO[bytes]) -> Iterator[ForkedProcess]:
        """Runs `job` in a child. The child and all that it started end with the block."""
        if self._running is None:
            self._running = self._start(log)
        keeper, channel = self._running
        with suppress(ConnectionError):  # The child's status will say so.
            socket.send_fds(channel, [os.fsencode(job)], [pipe, log.fileno()])
        child = ForkedProcess(channel)
        yield child
        _kill_all_but_the_server(keeper)
        with suppress(subprocess.TimeoutExpired):
            child.wait(5)
        if child.returncode is None or child.has_lost_server:
            self.close()


def _kill_all_but_the_server(keeper: psutil.Process) -> None:
    """The keeper adopts orphans, so all are its descendants. The server is the oldest."""
    with suppress(psutil.NoSuchProcess):
        descendants = keeper.children(recursive=True)
        descendants.sort(key=lambda process: (process.create_time(), process.pid))
        for process in descendants[1:]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
