import json
import subprocess
import sys

import pytest

from support.fake_release import TAG
from support.workspace import PORT_PY as PORT
from vllm_fork.git.repo import Repo

DOUBLE = {
    "vllm/maths.py": "def double(x):\n    return x * 2\n",
    "tests/test_double.py": "import vllm\ndef test_three(): assert vllm.double(3) == 6\n",
}


class Fork:
    def __init__(self, root):
        self.root = root
        assert self.run("init", TAG).returncode == 0

    def run(self, *words):
        return subprocess.run([sys.executable, PORT, "-C", self.root, *words], capture_output=True, text=True)

    def write(self, files):
        for path, text in files.items():
            (self.root / "engine" / path).write_text(text)

    def commit(self, name, test, files):
        self.write(files)
        repo = Repo(self.root / "engine")
        repo.run("add", "-A")
        message = f"{name}\n\nTopic: {name}\n" + (f"Test: {test}\n" if test else "")
        repo.run("commit", "--author=A <a@invalid>", "-m", message)


@pytest.fixture
def fork(index, tmp_path):
    fork = Fork(tmp_path / "fork")
    fork.commit("support", "none [shared helpers]", {"tests/helpers.py": ""})
    fork.commit("double", "tests/test_double.py", DOUBLE)
    return fork


def test_red_then_green(fork):
    done = fork.run("test")
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [
        "  topic    stock           fork",
        "  support  -               -                 Test: none [shared helpers]",
        "  double   red (1 failed)  green (1 passed)  ok",
        "",
        "Red on stock and green on the fork: 1 of 1 topic with tests.",
    ]
    assert fork.run("test", "duble").returncode == 2


def test_each_way_to_fall_short(fork):
    fork.commit("needless", "tests/test_maths.py", {"a": ""})
    fork.commit(
        "imports",
        "tests/test_new.py",
        {"vllm/new.py": "", "tests/test_new.py": "def test(): import vllm.new"},
    )
    fork.commit("untested", None, {"b": ""})
    fork.write({"vllm/maths.py": "def double(x):\n    return 4\n"})
    done = fork.run("test", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], report["uncommitted"]) == (1, False, ["vllm/maths.py"])
    assert "uncommitted changes" in done.stderr
    found = {
        t["name"]: (t["ok"], *(t[side] and t[side]["verdict"] for side in ("stock", "fork")))
        for t in report["topics"]
    }
    assert found == {
        "support": (True, None, None),
        "double": (False, "failed", "failed"),
        "needless": (False, "passed", "passed"),
        "imports": (False, "broken", "passed"),
        "untested": (False, None, None),
    }


def test_a_topic_that_breaks_an_upstream_test_fails_the_run(fork):
    fork.write({"vllm/maths.py": "def double(x):\n    return 6\n"})
    done = fork.run("test", "double", "--upstream")
    assert done.returncode == 1
    assert "1 of 1 topic with tests" in done.stdout
    assert "Passes on stock only: tests/test_maths.py::test_two\n  assert 6 == 4" in done.stdout


def test_models_must_be_a_hub_cache(fork):
    done = fork.run("test", "--upstream", "--models", str(fork.root))
    assert (done.returncode, "~/.cache/huggingface/hub" in done.stderr) == (2, True)


def test_the_fork_is_not_locked_while_tests_run(fork):
    takes_the_lock = f"import fcntl, os; handle = os.open({str(fork.root)!r}, os.O_RDONLY)\n"
    takes_the_lock += "fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
    fork.write({"tests/test_double.py": takes_the_lock + DOUBLE["tests/test_double.py"]})
    done = fork.run("test")
    assert done.returncode == 0, done.stdout
