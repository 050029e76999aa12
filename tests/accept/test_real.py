"""Stock against this fork, as real vLLM servers whose model is a script."""

import shlex
import shutil

import pytest

from support import scripted_vllm
from support.workspace import PORT_PY, git
from vllm_fork.series.fork import Fork
from vllm_fork.ship.snapshot import take_snapshot
from vllm_fork.testing.environment import environment_for
from vllm_fork.testing.worktree import checked_out

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("real_cache")]

PROFILE = """
args = '''--enforce-eager --block-size 32 --max-num-batched-tokens 128 --reasoning-parser qwen3
  --enable-auto-tool-choice --tool-call-parser hermes'''
[traffic]
size = "medium"
rounds = 2
tokens = 4
# A script cannot obey a grammar, nor score a prompt.
without = ["structured", "prompt-logprobs"]
"""


def copy_of_this_fork(folder):
    home = Fork.find(PORT_PY.parents[2])
    if home.standalone:
        git(folder.parent, "clone", "-q", home.root, folder)
    else:
        shutil.copytree(home.root / "topics", folder / "topics")
        shutil.copy(home.root / "fork.toml", folder)
    return Fork.find(folder)


def test_stock_against_the_fork(run, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    snapshot = take_snapshot(copy_of_this_fork(tmp_path / "fork"))
    environment = environment_for(snapshot.series.pin.tag)
    (tmp_path / "p.toml").write_text(PROFILE)
    with checked_out(environment, snapshot.tree, "accept-test") as tree:
        launch = [str(environment.python), scripted_vllm.__file__, "{scratch}", "serve"]
        arms = [
            shlex.join([f"PYTHONPATH={root}:{tree}/tests/fork", *launch])
            for root in (environment.wheel_root, tree)
        ]
        options = ["--names", "stock,fork", "--profile", tmp_path / "p.toml", "--boots", 1, "--together"]
        options += ["--skip", "first-request,first-batch", "--no-plots", "--logs", tmp_path]
        result = run("accept", *arms, *options, "-o", tmp_path / "out", "--json")
    shutil.rmtree(tmp_path / "fork")
    checks = {check["name"]: check for check in result.json["checks"]}
    assert result.code == 0, [check for check in checks.values() if check["status"] == "fail"]
    assert {name for name, check in checks.items() if check["status"] == "pass"} == {
        *("boot", "kv-pool", "burst", "greedy-text", "seeded-text", "prefix-cache", "conversation-reuse"),
        *("chat-text", "prompt-progress", "tool-calls", "tool-calls-thinking", "requests"),
    }
    assert "all 32 residues" in checks["prefix-cache"]["summary"]
    assert "stock sends none" in checks["prompt-progress"]["summary"]
    assert "does not offer it" in checks["image"]["summary"]
    assert "JIT monitor" in checks["kernel-compiles"]["summary"]
