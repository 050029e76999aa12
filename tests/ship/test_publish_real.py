"""This project's own fork, on real releases: published, cloned and ported back; and its topics exported."""

import os
import shutil
import subprocess
import sys

import pytest

from support.workspace import PORT_PY, call, git
from vllm_fork.port.ledger import Ledger
from vllm_fork.series.fork import Fork
from vllm_fork.upstream.versions import in_order

pytestmark = pytest.mark.real


@pytest.fixture
def own(real_cache, tmp_path):
    """A copy, so that the checkout's own engine is neither locked nor read."""
    home, copy = Fork.find(PORT_PY.parents[2]), tmp_path / "own"
    if home.standalone:
        git(tmp_path, "clone", "-q", home.root, copy)
    else:
        for name in ("topics", "ports"):
            shutil.copytree(home.root / name, copy / name)
        shutil.copy(home.root / "fork.toml", copy)
    yield Fork.find(copy)
    shutil.rmtree(tmp_path)


def test_a_clone_of_the_published_fork_goes_back_a_release_unattended(own, tmp_path):
    assert call("-C", own.root, "publish", tmp_path / "published").code == 0
    git(tmp_path, "clone", "-q", "published", "clone")
    clone = tmp_path / "clone"
    top = ["vllm", "csrc", "tests", "benchmarks", "docker", "tools/rebase", "requirements", "CMakeLists.txt"]
    assert all((clone / name).exists() for name in [*top, "setup.py", "UPSTREAM.md"])
    tags = in_order({snapshot.pin.tag for snapshot in Ledger(own.home).snapshots} - {own.config.pin.tag})
    for words in (["check"], [tags[-1], "--no-scan"]):
        command = [sys.executable, "tools/rebase/port.py", *words]
        done = subprocess.run(command, cwd=clone, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert git(clone, "rev-list", "--max-parents=0", "HEAD") == git(clone, "rev-parse", tags[-1])
    assert git(clone, "status", "--porcelain") == ""


def test_an_exported_topic_passes_ruff_and_applies_to_stock(own, tmp_path):
    assert call("-C", own.root, "checkout").code == 0
    status = call("-C", own.root, "status", "--json").json
    stock = tmp_path / "stock"
    git(tmp_path, "clone", "-q", "-b", status["pin"], own.engine_path, stock)
    # Upstream's hooks take seconds for each topic.
    names = ["test-support", "config-equals-form"]
    if os.environ.get("VLLM_FORK_SLOW_TESTS") == "1":
        names = [topic["name"] for topic in status["topics"] if topic["name"] != "fork-tooling"]
    for name in names:
        result = call("-C", own.root, "export", name, "--no-tests", "--json")
        if name.endswith("-support") or name == "soak":
            assert result.code == 1 and "but the fork's test harness" in result.json["error"]
            continue
        assert result.code == 0, result.out
        done = result.json
        assert done["ruff_not_run"] in (None, "no Python file changes")
        git(stock, "reset", "-q", "--hard", status["pin"])
        git(stock, "am", *done["patches"])
        assert git(stock, "log", "-1", "--format=%s") == done["title"]
        assert "Cut-against" not in git(stock, "log", "--format=%B")
