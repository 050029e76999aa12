import os
import signal
import subprocess
import sys

import psutil
import pytest

from vllm_fork.system.process import NOT_STARTED, supervised

# Starts a child that leaves the process group and ignores SIGTERM, and prints its id.
ESCAPING = ["sh", "-c", "setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 600' & wait"]


@pytest.mark.parametrize(
    ("argv", "returncode"),
    [
        (["sh", "-c", "exit 3"], 3),
        (["sh", "-c", "kill -TERM $$"], -signal.SIGTERM),
        (["sh", "-c", "kill -KILL $$"], -signal.SIGKILL),
        (["/no/such/program"], NOT_STARTED),
    ],
)
def test_the_keeper_ends_as_the_program_did(argv, returncode):
    with supervised(argv, os.environ, subprocess.DEVNULL) as process:
        assert process.wait() == returncode


@pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")
def test_nothing_outlives_the_block():
    with supervised(ESCAPING, os.environ, subprocess.PIPE) as process:
        child = psutil.Process(int(process.stdout.readline()))
    assert not child.is_running()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")
def test_nothing_outlives_a_killed_tool():
    script = (
        "import os; from vllm_fork.system.process import supervised\n"
        f"with supervised({ESCAPING!r}, os.environ, 1) as process: process.wait()"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE) as tool:
        child = psutil.Process(int(tool.stdout.readline()))
        tool.kill()
    child.wait(60)
    assert not child.is_running()
