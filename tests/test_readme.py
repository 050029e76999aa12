"""The README's commands work from top to bottom in a fresh clone, and print what it shows."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support.live_server import get, server
from support.workspace import git
from vllm_fork.series.fork import Fork

HOME = Path(__file__).resolve().parents[1]


def commands():
    """Each command's argv, and the lines that the README shows below it."""
    text = (HOME / "README.md").read_text()
    for kind, block in re.findall(r"^```(bash|console)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        lines = block.splitlines()
        if kind == "console":
            yield shlex.split(lines[0].removeprefix("$ ")), [line for line in lines[1:] if line != "..."]
        else:
            yield from ((shlex.split(line, comments=True), []) for line in lines)


@pytest.fixture
def clone(real_cache, tmp_path):
    """The files as they are now, committed or not."""
    if Fork(HOME).standalone:
        pytest.skip("a published fork has another README")
    folder = tmp_path / "clone"
    for name in git(HOME, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (HOME / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(HOME / name, folder / name)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "The project")
    yield folder
    shutil.rmtree(folder)


@pytest.mark.real
def test_from_top_to_bottom(clone, monkeypatch, tmp_path):
    """`tests/run` is what runs this. Serving compiles the CPU kernels, so it needs the slow switch."""
    monkeypatch.chdir(clone)
    steps = [step for step in commands() if step[0] != ["tests/run"]]
    assert steps[0][0] == ["tools/rebase/port.py", "v0.33.0"] and steps[0][1]
    for argv, shown in steps:
        if argv[1] != "serve":
            done = subprocess.run(argv, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            assert [line for line in done.stdout.splitlines() if line in shown] == shown
        elif os.environ.get("VLLM_FORK_SLOW_TESTS") == "1":
            with server(argv, tmp_path / "log") as port:
                assert argv[2] in get(port, "v1/models")
        if argv[1] == "undo":
            assert git(clone, "status", "--porcelain") == ""
