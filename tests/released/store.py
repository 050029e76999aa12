"""Writes stored.tar.gz: what a user of the first release has on disk. It is run once, by that release:

PYTHONPATH=OLD/tools/rebase:OLD/tests python tests/released/store.py
"""

import shutil
import tarfile
import tempfile
import threading
from pathlib import Path

import pytest

from support.fake_server import make_server
from support.machine import isolate
from support.workspace import Workspace, call, git

LIMITS = "def limit():\n    size = {}\n    return size\n"
COLOUR = "def colour():\n    return {!r}\n"
HELPER = "def helper():\n    return 1\n"
PROFILE = """format = 1
note = "Stored."
[tolerance]
boot = "20%"
[traffic]
size = "light"
tokens = 3
batch = 2
"""


def store_forks(top, index):
    fork = Workspace(top / "fork", index).start(
        {"vllm/limits.py": LIMITS.format(10), "vllm/colour.py": COLOUR.format("red"), "vllm/old.py": HELPER},
        {"vllm/limits.py": LIMITS.format(20), "vllm/colour.py": COLOUR.format("blue"), "vllm/old.py": HELPER},
        {"vllm/limits.py": LIMITS.format(30), "vllm/colour.py": COLOUR.format("blue"), "vllm/old.py": ""},
    )
    fork.topic("limit", "vllm/limits.py", "10", "11")
    fork.topic("colour", "vllm/colour.py", "red", "blue")
    fork.write("vllm/ours.py", "OURS = 1\n")
    fork.commit("ours")
    fork("save")
    fork("v2.0", code=3)
    fork.write("vllm/limits.py", LIMITS.format(21))
    fork("--continue", "-m", "one above upstream's")
    fork.amend("vllm/ours.py", "1", "2")

    # With a tool of its own, the published fork does not get a copy of the whole real one.
    (fork.root / "tools/rebase/vllm_fork").mkdir(parents=True)
    (fork.root / "tools/rebase/vllm_fork/__init__.py").touch()
    fork("publish", top / "published")

    stopped = fork.clone("stopped")
    stopped("v3.0", code=3)

    broken = fork.clone("broken")
    broken("checkout")
    broken.amend("vllm/ours.py", "OURS = 2", "from vllm.old import helper")
    broken("v3.0", code=3)
    broken.write("vllm/limits.py", LIMITS.format(31))
    broken("--continue", code=1)


def store_baseline(top):
    (top / "plugin").mkdir()
    (top / "plugin/plugin.py").write_text("from vllm.old import helper\n")
    call(
        "-C", "fork", "scan", "plugin", "--old", "v2.0", "--new", "v3.0", "--write-baseline", "baseline.json"
    )


def store_run(top):
    (top / "profile.toml").write_text(PROFILE)
    servers = [make_server(traits, None) for traits in ((), ("small-pool",))]
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    urls = [f"http://127.0.0.1:{server.server_port}" for server in servers]
    only = "kv-pool,greedy-text"
    call(
        "accept", *urls, "--profile", "profile.toml", "--boots", 2, "--only", only, "--no-plots", "-o", "run"
    )


def anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("stored.tar.gz")
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        top = Path(scratch)
        store_forks(top, isolate(patch, top))
        store_baseline(top)
        store_run(top)
        for repository in top.glob("**/.git"):
            shutil.rmtree(repository / "hooks", ignore_errors=True)
            shutil.rmtree(repository / "logs")
            git(repository.parent, "repack", "-adkq")
        with tarfile.open(archive, "w:gz") as tar:
            for path in sorted(set(top.iterdir()) - {top / "home", top / "cache"}):
                tar.add(path, path.name, filter=anonymous)
