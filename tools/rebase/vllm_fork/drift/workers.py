"""Shares a large scan among processes, which inherit all that has been parsed by then."""

import os
import pickle
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import BinaryIO, TypeVar

from vllm_fork.objects import Store, Tree

T = TypeVar("T")
R = TypeVar("R")
_MAX_WORKERS = 4
_MIN_BYTES_EACH = 1 << 20


class _ForkSafeStore(Store):
    """Each process starts its own git."""

    _pid = 0

    def find(self, oid: str) -> bytes | None:
        if self._pid != os.getpid():
            self._inherited, self._reader, self._pid = self._reader, None, os.getpid()
        return super().find(oid)


def shareable(tree: Tree) -> Tree:
    tree.store.flush()
    return Tree(_ForkSafeStore(tree.store.repo), tree.oid)


def worker_count(size: int) -> int:
    """For this many bytes of code. A process with threads cannot fork safely."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, _MAX_WORKERS, size // _MIN_BYTES_EACH)) if threading.active_count() == 1 else 1


def _start(work: Callable[[T], R], share: T) -> tuple[int, BinaryIO] | None:
    reading, writing = os.pipe()
    try:
        pid = os.fork()
    except OSError:
        pid = -1
    if not pid:
        try:
            os.close(reading)
            with open(writing, "wb") as pipe:
                pickle.dump(work(share), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    if pid < 0:
        os.close(reading)
        return None
    return pid, os.fdopen(reading, "rb")


def in_parallel(work: Callable[[T], R], shares: Sequence[T]) -> list[R]:
    """The first share is done here. So is any whose process failed, which brings its error to light."""
    children = [_start(work, share) for share in shares[1:]]
    try:
        results = [work(shares[0])]
        for child, share in zip(children, shares[1:], strict=True):
            try:
                results.append(pickle.loads(child[1].read() if child else b""))
            except (EOFError, pickle.UnpicklingError):
                results.append(work(share))
        return results
    finally:
        for pid, pipe in filter(None, children):
            pipe.close()
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
