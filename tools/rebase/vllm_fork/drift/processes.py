"""Work that a forked copy of this process does meanwhile. The copy starts with all that is parsed so far."""

import os
import pickle
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, NoReturn, TypeVar

T = TypeVar("T")


def is_available() -> bool:
    """Forking without exec is only safe on Linux, and with one thread."""
    return sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1 and threading.active_count() == 1


@contextmanager
def meanwhile(work: Callable[[], T]) -> Iterator[Callable[[], T | None]]:
    """Gives a function that waits for the result.

    That is None if the copy failed for any reason, and the caller then does the work, and meets any error.
    """
    child = 0

    def wait() -> T | None:
        nonlocal child
        if not child:
            return None
        status = os.waitpid(child, 0)[1]
        child = 0
        file.seek(0)
        return None if status else pickle.load(file)

    with ExitStack() as stack:
        with suppress(OSError):
            file = stack.enter_context(tempfile.TemporaryFile())
            child = os.fork() or _work_and_exit(work, file)
        try:
            yield wait
        finally:
            if child:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _work_and_exit(work: Callable[[], object], file: IO[bytes]) -> NoReturn:
    """Never returns or raises: the stack above, with its locks and its clean-up, is the parent's."""
    try:
        pickle.dump(work(), file, pickle.HIGHEST_PROTOCOL)
        file.flush()
        os._exit(0)
    finally:
        os._exit(1)
