"""Each verb's exact screen and JSON on a small made-up fork. The records lie beside this file.

To record them again: VLLM_FORK_RECORD=1 pytest tests/transcripts
"""

import re
import shutil
import threading
from pathlib import Path

import pytest

from support import buildable, fake_release
from support.fake_server import make_server
from support.team import Team
from support.transcript import Transcript
from vllm_fork.cli.main import VERBS

HERE = Path(__file__).parent
LIMITS = "vllm/limits.py"
ENVS = 'environment_variables = {{"{}": lambda: None}}\n'


def limits(size=10, parameters="size"):
    clamp = f"def clamp({parameters}):\n    return min(size, 99)\n"
    return f"{clamp}\n\ndef limit():\n    size = {size}\n    return size\n"


@pytest.fixture
def shell(fork, tmp_path, monkeypatch, request):
    """A terminal in the fork's folder. The test ends with `shell.check()`."""
    fork.root.mkdir()
    monkeypatch.chdir(fork.root)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_DATE", "2026-01-01T00:00:00Z")
    transcript = Transcript({tmp_path: "/TMP"})
    record = HERE / f"{request.node.name.removeprefix('test_')}.txt"
    transcript.check = lambda: transcript.compare_with(record)
    return transcript


@pytest.fixture
def started(fork, shell):
    """On v2.0 `limit` conflicts, `colour` retires, and `caller` merges but calls with too few arguments."""
    old = {LIMITS: limits(), "vllm/colour.py": "COLOUR = 'red'\n", "vllm/envs.py": ENVS.format("VLLM_OLD")}
    new = {
        LIMITS: limits(20, "size, unit"),
        "vllm/colour.py": "COLOUR = 'blue'\n",
        "vllm/envs.py": ENVS.format("VLLM_NEW"),
    }
    fork.start(old, new)
    fork.topic("limit", LIMITS, "size = 10", "size = 11")
    fork.topic("colour", "vllm/colour.py", "red", "blue")
    fork.write("vllm/ours.py", "from vllm.limits import clamp\n\n\ndef ours():\n    return clamp(5)\n")
    fork.commit("caller")
    fork("save")
    return fork


def test_backport(fork, shell, monkeypatch):
    monkeypatch.setenv("GIT_AUTHOR_NAME", "Tester")
    monkeypatch.setenv("GIT_AUTHOR_EMAIL", "tester@example.invalid")
    later = "import math\n\nMOST = 99\n\n\n" + limits().replace("min(size, 99)", "min(math.ceil(size), MOST)")
    fork.start({LIMITS: limits()}, {LIMITS: later})
    shell(f"backport v2.0 {LIMITS}::clamb")
    shell.both(f"backport v2.0 {LIMITS}::clamp --dry-run")
    shell(f"backport v2.0 {LIMITS}::clamp")
    shell.file(Path("topics/backport-clamp.patch"))
    fork.amend(LIMITS, "MOST = 99", "MOST = 50")
    shell.remark("The backport is edited by hand.")
    shell("v2.0 --dry-run --no-scan")
    shell.check()


def test_merge(started, shell):
    team = Team(started).start()

    def theirs():
        team.edit("limit", LIMITS, "size = 11", "size = 13")
        team.arrange("limit", "caller")

    team.diverge(lambda: team.edit("limit", LIMITS, "size = 11", "size = 12"), theirs)
    team.conflicts("merge", "theirs")
    shell.remark("Both branches edited limit, and theirs dropped colour. `git merge` reports a conflict.")
    shell("status")
    shell("merge --json")
    shell("merge --abort")
    shell("merge")
    shell.file(Path("engine", LIMITS))
    started.write(LIMITS, limits(14))
    shell.both("merge")
    shell.check()


def test_topics(fork, shell, tmp_path):
    fork.release("1.0", {LIMITS: limits()})
    shell("init v1.0")
    shell(f"-C {tmp_path / 'other'} init v1.0 --json")
    fork.edit(LIMITS, "size = 10", "size = 11")
    fork.commit("limit")
    shell.remark("A topic is committed in engine/.")
    shell.both("status")
    shell.both("check")
    shell("checkout")
    shell.both("save")
    shell.both("checkout")
    shell("status")
    shell("check")
    (tmp_path / "cap.patch").write_text(
        f"--- a/{LIMITS}\n+++ b/{LIMITS}\n@@ -1,3 +1,3 @@\n def clamp(size):\n"
        "-    return min(size, 99)\n+    return min(size, 50)\n \n"
    )
    shell("import ../cap.patch --dry-run --json")
    shell("import ../cap.patch")
    shell("import ../cap.patch --base cap.patch=v1.0 --ignore-whitespace --trailer Theme=Limits")
    (tmp_path / "cap.patch").write_text((tmp_path / "cap.patch").read_text().replace("50", "60"))
    shell("import ../cap.patch")
    shell("import ../cap.patch --skip-bad")
    shell("import ../cap.patch --stop")
    shell("import --continue")
    shell("import --abort")
    shell("import ../cap.patch --replace")
    shell.both("stauts")
    shutil.rmtree(tmp_path / "cache")  # Sizes differ between file systems.
    shell.both("cache")
    shell.check()


def test_port(started, shell):
    shell.both("v2.0 --dry-run")
    shell("v2.0")
    shell("status")
    shell("--continue")
    shell("--abort")
    shell("v2.0 --json")
    started.write(LIMITS, limits(21, "size, unit"))
    shell.remark("The conflict is resolved.")
    shell("--continue -m 'one above upstream'")
    shell.file(Path("ports/v2.0.md"))
    shell.both("review")
    shell("status")
    shell("publish ../published")
    shell("undo")
    shell("undo --json")
    shell.check()


def test_reports(started, shell, tmp_path):
    (tmp_path / "plugin").mkdir()
    (tmp_path / "plugin/plugin.py").write_text("from vllm.limits import clamp\n\nclamp(1)\n")
    shell.both("scan ../plugin --old v1.0 --new v2.0")
    shell.both("changes v1.0 v2.0")
    shell.both("export limit --no-tests")
    shell.both("export --series -o ../patches --as site-packages")
    shell("export --series -o ../overlay --as overlay")
    shell("export --series -o ../mail")
    shell.both("publish ../published")
    shell.check()


def test_tests(fork, shell):
    fake_release.publish_release(fork.index)
    fake_release.publish_test_requirements(fork.index)
    fork("init", fake_release.TAG)
    fork.write("tests/test_double.py", "import vllm\ndef test_three(): assert vllm.double(3) == 6\n")
    fork.topic("double", "vllm/maths.py", "x + 2", "x * 2", "Test: tests/test_double.py")
    shell.both("test")
    shell.both("status")
    fork.edit("vllm/maths.py", "x * 2", "x * 3")
    shell.remark("The topic is edited.")
    shell("status")
    shell.check()


def test_builds(fork, shell, tmp_path, monkeypatch):
    programs = buildable.Programs(tmp_path / "programs", monkeypatch)
    programs.add("buildah", "")
    buildable.publish(fork.index)
    fork("init", "v1.0")
    fork.topic("greeting", "vllm/greeting.py", "hi", "hello")
    shell.both("wheel")
    shell.both("image --builder buildah")
    shell("serve")  # With a model it would replace this process.
    shell.check()


def test_accept(fork, shell):
    fork.start({})
    servers = [make_server(traits, None) for traits in ((), ("small-pool",))]
    urls = [f"http://127.0.0.1:{server.server_port}" for server in servers]
    shell.folders |= {urls[0]: "URL_A", urls[1]: "URL_B"}
    for server in servers:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        options = "--only kv-pool --boots 2 --size light --no-plots -o out"
        shell(f"accept {' '.join(urls)} {options}")
    finally:
        for server in servers:
            server.shutdown()
            server.server_close()
    (run,) = Path("out").glob("run-*.json")
    shell.folders[run.name] = "RUN.json"
    shell("accept --merge out --no-plots -o out --json")
    shell.check()


def test_every_verb_is_on_record():
    recorded = "".join(file.read_text() for file in HERE.glob("*.txt"))
    assert set(VERBS) <= set(re.findall(r"(?m)^\$ vllm-fork (\w+)", recorded))
