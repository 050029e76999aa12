"""What the first release stored opens whole. `store.py` shows what is in the archive, which never changes."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from support.workspace import Workspace, git
from vllm_fork.accept.profile import read_settings


@pytest.fixture
def stored(index, tmp_path):
    """Opens a stored fork by name. The archive also fills the index with its releases."""
    archive = Path(__file__).with_name("stored.tar.gz")
    subprocess.run(["tar", "-xzf", archive, "--no-same-owner", "-C", tmp_path], check=True)
    return lambda name: Workspace(tmp_path / name, index)


def names(fork):
    return [topic["name"] for topic in fork("status", "--json").json["topics"]]


def test_topics_give_the_same_commits_and_are_saved_as_the_same_bytes(stored):
    fork = stored("fork")
    head, topics = fork.head, fork.topics()
    assert fork("status", "--json").json["unsaved"] is False
    shutil.rmtree(fork.engine)
    assert fork("checkout", "--json").json["head"] == head
    assert fork("check", "--json").json["findings"] == []
    assert fork("save", "--json").json["changed"] == []
    assert fork.topics() == topics


def test_cuts_lead_back_and_forth_and_the_record_keeps_its_resolution(stored):
    fork = stored("fork")
    topics = fork.topics()
    assert "one above upstream's" in fork("review", "limit").out
    assert fork("v1.0", "--json").outcomes["colour"] == "restored"
    assert "size = 11" in fork.read("vllm/limits.py")
    assert fork.read("vllm/ours.py") == "OURS = 2\n"
    fork("v2.0")
    assert fork.topics() == topics
    assert "one above upstream's" in (fork.root / "ports/v2.0.md").read_text()


@pytest.mark.parametrize(("word", "pin", "size"), [("--continue", "v3.0", 31), ("--abort", "v2.0", 21)])
def test_a_port_in_progress_ends_either_way(stored, word, pin, size):
    fork = stored("stopped")
    assert fork("status", "--json").json["port"]["conflicts"] == ["vllm/limits.py"]
    assert "has stopped at limit" in fork("status").out
    fork.write("vllm/limits.py", "def limit():\n    size = 31\n    return size\n")
    fork(word)
    assert (fork("status", "--json").json["pin"], names(fork)) == (pin, ["limit", "ours"])
    assert f"size = {size}" in fork.read("vllm/limits.py")


def test_a_port_that_found_an_error_closes_the_gate_and_can_be_undone(stored, tmp_path):
    fork = stored("broken")
    assert "helper" in fork("publish", tmp_path / "out", code=1).err
    assert fork("undo", "--json").json == {"old": "v3.0", "new": "v2.0"}


def test_a_published_fork_is_updated_and_keeps_its_tag(stored):
    fork, published = stored("fork"), stored("published")
    tagged = git(published.root, "rev-parse", "v2.0+fork.1")
    fork.amend("vllm/ours.py", "2", "3")
    assert fork("publish", published.root, "--json").json["tag"] == "v2.0+fork.1.2"
    assert git(published.root, "rev-parse", "v2.0+fork.1") == tagged


def test_a_published_fork_ports_by_itself(stored):
    published = stored("published")
    published("check")
    published("v1.0")
    assert names(published) == ["fork-tooling", "limit", "colour", "ours"]


def test_a_baseline_still_accepts_its_finding(stored):
    words = ["scan", "plugin", "--old", "v2.0", "--new", "v3.0", "--json"]
    fork = stored("fork")
    assert len(fork(*words, code=1).json["findings"]) == 1
    assert fork(*words, "--baseline", "baseline.json").json["accepted"] == 1


def test_a_profile_is_read_and_a_run_gives_its_verdicts_again(stored, run, tmp_path):
    assert read_settings(tmp_path / "profile.toml").note == "Stored."
    then = json.loads((tmp_path / "run/checks.json").read_text())["checks"]
    now = run("accept", "--merge", "run", "--no-plots", "-o", "merged", "--json").json["checks"]
    old, new = ({check["name"]: check["status"] for check in checks} for checks in (then, now))
    assert (old["kv-pool"], old["greedy-text"]) == ("fail", "pass")
    assert old.items() <= new.items()
