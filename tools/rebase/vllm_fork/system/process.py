"""A supervised process: a server, a build or a test run that never outlives the command that started it."""

import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

NOT_STARTED = 127  # As from a shell.
_KEEPER = Path(__file__).with_name("keeper.py")


@contextmanager
def supervised(
    argv: Sequence[str | Path],
    environment: Mapping[str, str],
    output: IO[bytes] | int,
    *,
    cwd: Path | None = None,
    pass_fds: Sequence[int] = (),
    scratch: Path | None = None,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Runs `argv`. It and all that it started end with the block, or with this process, even on SIGKILL.

    What is yielded is the keeper, which stands in for the program: it ends with the same status, or with
    `NOT_STARTED`. `scratch` is a folder that the keeper removes when it has to end the program.
    """
    keeper = subprocess.Popen(
        [sys.executable, "-I", "-S", _KEEPER, scratch or "", *argv],
        cwd=cwd,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        pass_fds=pass_fds,
        start_new_session=True,
    )
    try:
        yield keeper
    finally:
        keeper.communicate()  # Closes the keeper's input, and waits until everything is gone.


def shell_status(returncode: int) -> int:
    """As a shell reports it: 128 plus the number of the signal that ended the process."""
    if returncode < 0:
        return 128 - returncode
    return returncode
