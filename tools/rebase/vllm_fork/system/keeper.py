"""Runs a program, and ends all of its processes when it exits or when our standard input closes.

The kernel closes that pipe however the tool ends, SIGKILL included. `process.supervised` runs this file as
a script, without site-packages: keeper.py SCRATCH_FOLDER ARGV...
"""

import ctypes
import os
import resource
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

_GRACE_SECONDS = 3
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def _has_exited(pid: int) -> bool:
    """Without reaping it, so that its id, which is also its group's, stays ours."""
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _end(program: "subprocess.Popen[bytes]") -> int:
    with suppress(OSError):
        os.killpg(program.pid, signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    while not _has_exited(program.pid) and time.monotonic() < deadline:
        time.sleep(0.02)
    with suppress(OSError):
        os.killpg(program.pid, signal.SIGKILL)
    returncode = program.wait()
    # As a subreaper we inherit every orphan, also one that left the group.
    while orphans := _children():
        for pid in orphans:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
    return returncode


def keep(scratch: str, argv: list[str]) -> int:
    """The program's return code, negative if a signal ended it."""
    signalled: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signalled.append(received))
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        program = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            close_fds=False,  # We hold only those that are meant for the program.
            start_new_session=True,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", flush=True)
        return 127
    # A Python program that hangs answers this one with its stack.
    signal.signal(signal.SIGABRT, lambda received, _: os.kill(program.pid, received))
    is_abandoned = False
    try:
        while not (is_abandoned or signalled or _has_exited(program.pid)):
            readable, _, _ = select.select([sys.stdin], [], [], 0.05)
            is_abandoned = bool(readable)
    finally:
        returncode = _end(program)
    if is_abandoned and scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    return returncode


def _exit_as(returncode: int) -> None:
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core would overwrite the program's.
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-returncode, signal.SIG_DFL)
        os.kill(os.getpid(), -returncode)
    sys.exit(returncode)


if __name__ == "__main__":
    _exit_as(keep(sys.argv[1], sys.argv[2:]))
