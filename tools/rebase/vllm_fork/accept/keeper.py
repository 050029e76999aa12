"""Runs a server, and ends all of its processes when our standard input closes.

The kernel closes that pipe however `accept` ends, SIGKILL included. This file is run as a script:
keeper.py SCRATCH_FOLDER COMMAND...
"""

import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

_GRACE_SECONDS = 3
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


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


def _end(server: "subprocess.Popen[bytes]") -> int:
    with suppress(OSError):
        os.killpg(server.pid, signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    while not _has_exited(server.pid) and time.monotonic() < deadline:
        time.sleep(0.02)
    with suppress(OSError):
        os.killpg(server.pid, signal.SIGKILL)
    code = server.wait()
    # As a subreaper we inherit every orphan, also one that left the group.
    while orphans := _children():
        for pid in orphans:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
    return code if code >= 0 else 128 - code


def main(scratch: str, command: list[str]) -> int:
    signalled: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signalled.append(received))
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        server = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", flush=True)
        return 127
    is_abandoned = False
    try:
        while not (is_abandoned or signalled or _has_exited(server.pid)):
            is_abandoned = bool(select.select([sys.stdin], [], [], 0.05)[0])
    finally:
        code = _end(server)
    if is_abandoned:
        shutil.rmtree(scratch, ignore_errors=True)
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
