"""The commit and pull request behind a stop."""

import json
import random

import pytest

from support.git_upstream import GitUpstream
from support.releases import A, resolve
from support.workspace import Workspace, git
from vllm_fork.upstream.archives import ArchiveSource
from vllm_fork.upstream.lineage import pull_request_of


def causes(fork, tag, name="limit"):
    topics = fork(tag, "--dry-run", "--no-scan", "--json", code=3).json["topics"]
    return next(topic["causes"] for topic in topics if topic["name"] == name)


def named(fork, tag, name="limit"):
    return [(cause["commit"], cause["pr"]) for cause in causes(fork, tag, name)]


def start(fork, up, tag="v1.0", old="limit = 10"):
    fork("init", tag, "--upstream", up.path)
    fork.topic("limit", A, old, "limit = 20")


def test_it_is_the_commit_that_conflicts_and_not_the_last_to_touch_the_file(fork, up):
    up.release("v1.0")
    up.edit("Before (#1)", "return batch", "return list(batch)")
    culprit = up.edit("Lower the limit (#2)", "limit = 10", "limit = 5")
    up.edit("Lower it again (#3)", "limit = 5", "limit = 4")
    up.edit("After (#4)", "'up'", "'fine'")
    up.release("v2.0")
    start(fork, up)
    assert named(fork, "v2.0") == [(culprit, 2)]
    assert f"commit {culprit[:12]}; pull request 2" in fork("v2.0", code=3).out
    resolve(fork, "        limit = 20")
    fork("--continue")
    recorded = json.loads((fork.root / "ports/v2.0.json").read_text())["topics"][0]["causes"][0]
    assert (recorded["commit"], recorded["pr"]) == (culprit, 2)


@pytest.mark.parametrize("seed", range(4))
def test_of_conflicts_that_come_and_go_it_is_the_one_that_stays(fork, up, seed):
    up.release("v1.0")
    dice, value, culprit = random.Random(seed), 10, None
    for number in range(1, 13):
        if number < 12 and dice.random() < 0.3:
            up.commit(f"Noise (#{number})", {"notes.txt": f"{number}\n"})
            continue
        new = 10 if value != 10 and number < 12 and dice.random() < 0.6 else 100 + number
        commit = up.edit(f"Change (#{number})", f"limit = {value}\n", f"limit = {new}\n")
        culprit, value = (commit, number) if value == 10 else culprit, new
    start(fork, up)
    assert named(fork, "main") == [culprit]


def test_each_conflict_has_its_own_commit(fork, up):
    up.release("v1.0")
    first = up.edit("Limit (#1)", "limit = 10", "limit = 5")
    second = up.edit("Drop health (#2)", "def health():\n    return 'up'\n", "")
    fork("init", "v1.0", "--upstream", up.path)
    fork.edit(A, "'up'", "'well'")
    fork.topic("limit", A, "limit = 10", "limit = 20")
    assert named(fork, "main") == [(first, 1), (second, 2)]


def test_a_cause_outside_the_function_is_found(fork, up):
    up.release("v1.0")
    up.commit("Noise (#1)", {"x.txt": "1\n"})
    body = "def health():\n    return 'up'\n"
    up.commit("Move (#2)", {A: (up.path / A).read_text().replace(body, ""), "vllm/b.py": body})
    up.commit("Noise (#3)", {"x.txt": "3\n"})
    culprit = up.commit("A second home (#4)", {"vllm/c.py": body})
    up.commit("Noise (#5)", {"x.txt": "5\n"})
    fork("init", "v1.0", "--upstream", up.path)
    fork.topic("limit", A, "'up'", "'well'")
    assert named(fork, "main") == [(culprit, 4)]


def test_going_back_it_is_the_commit_that_the_older_release_lacks(fork, up):
    up.release("v1.0")
    up.edit("Before (#1)", "hello", "hi")
    culprit = up.edit("Lower the limit (#2)", "limit = 10", "limit = 5")
    up.edit("After (#3)", "'up'", "'fine'")
    up.release("v2.0")
    start(fork, up, "v2.0", "limit = 5")
    [cause] = causes(fork, "v1.0")
    assert (cause["commit"], cause["pr"], cause["history"]) == (culprit, 2, "v1.0 lacks that commit")


def test_a_cherry_pick_on_the_targets_branch_is_named(fork, up):
    up.release("v1.0")
    up.edit("Before (#1)", "hello", "hi")
    up.release("v2.0", ("Lower the limit (#7)", "limit = 10", "limit = 5"))
    up.edit("Lower the limit (#7)", "limit = 10", "limit = 5")
    start(fork, up)
    assert named(fork, "v2.0") == [(up.git("rev-parse", "v2.0^"), 7)]


def test_a_cherry_pick_under_the_topic_is_not_blamed_if_the_target_has_it_too(fork, up):
    pick = ("Lower the limit (#2)", "limit = 10", "limit = 5")
    up.release("v1.0", pick)
    up.edit("Before (#1)", "hello", "hi")
    up.edit(*pick)
    culprit = up.edit("Lower it again (#3)", "limit = 5", "limit = 4")
    start(fork, up, old="limit = 5")
    assert named(fork, "main") == [(culprit, 3)]


def test_a_conflict_from_before_the_cherry_picks_twin_is_found(fork, up):
    pick = ("Add a floor (#2)", "        return batch", "        floor = 1\n        return batch")
    up.release("v1.0", pick)
    culprit = up.edit("Rewrite (#1)", "batch = queue[:limit]", "batch = take(queue, limit)")
    up.edit(*pick)
    fork("init", "v1.0", "--upstream", up.path)
    text = fork.read(A)
    fork.topic("limit", A, text[text.index("queue[:limit]") : text.index("floor = 1") + 9], "[]")
    assert named(fork, "main") == [(culprit, 1)]


def test_a_fix_only_on_the_old_releases_branch_is_named(fork, up):
    up.release("v1.0", ("Hotfix (#9)", "limit = 10", "limit = 5"))
    up.edit("Later (#10)", "hello", "hi")
    start(fork, up, old="limit = 5")
    assert named(fork, "main") == [(up.git("rev-parse", "v1.0^"), 9)]


def test_a_merged_commit_gets_the_merges_pull_request(fork, up):
    up.release("v1.0")
    up.git("checkout", "-q", "-b", "feature")
    culprit = up.edit("Lower the limit", "limit = 10", "limit = 5")
    up.edit("Tidy", "'up'", "'fine'")
    up.git("checkout", "-q", "main")
    up.edit("Meanwhile (#40)", "hello", "hi")
    up.git("merge", "-q", "--no-ff", "-m", "Merge pull request #41 from someone/feature", "feature")
    start(fork, up)
    assert named(fork, "main") == [(culprit, 41)]


def test_a_topic_is_replayed_on_the_topics_below_it(fork, up):
    up.release("v1.0")
    up.edit("Before (#1)", "'up'", "'fine'")
    culprit = up.edit("Copy (#2)", "self.running.extend(batch)", "self.running += batch")
    up.edit("After (#3)", "hello", "hi")
    fork("init", "v1.0", "--upstream", up.path)
    fork.topic("helper", A, "def greet", "def ceiling():\n    return 99\n\n\ndef greet")
    fork.edit(A, "return 99", "return 100")
    fork.topic("limit", A, "extend(batch)", "extend(batch[: ceiling()])")
    assert named(fork, "main") == [(culprit, 2)]


@pytest.mark.parametrize("option", ["--filter=blob:none", "--filter=tree:0"])
def test_a_partial_clone_has_the_history(fork, up, option):
    up.release("v1.0")
    culprit = up.edit("Lower the limit (#2)", "limit = 10", "limit = 5")
    up.edit("After (#3)", "hello", "hi")
    start(fork, up.clone("clone", option))
    assert named(fork, "main") == [(culprit, 2)]


def test_the_edge_of_a_shallow_clone_is_not_blamed(fork, up):
    up.release("v1.0")
    culprit = up.edit("Lower the limit (#2)", "limit = 10", "limit = 5")
    up.edit("After (#3)", "hello", "hi")
    up.release("v2.0")
    clone = up.clone("clone", "--depth=1", "--no-single-branch")
    start(fork, clone)
    assert named(fork, "v2.0") == [(None, None)]
    assert "commit unknown: the clone is shallow" in fork("v2.0", "--dry-run", code=3).out
    clone.git("fetch", "-q", "--unshallow")
    assert named(fork, "v2.0") == [(culprit, 2)]


@pytest.mark.parametrize(
    ("subject", "number"),
    [
        ("Fix #5 for good (#12)", 12),
        ("[Cherry-pick] Fix (#12) (#15)\n\nSee (#99)", 15),
        ('Revert "Fix (#12)" (#20)', 20),
        ('Revert "Fix (#12)"', None),
        ("Merge pull request #7 from a/b", 7),
        ("Fix issue #5", None),
    ],
)
def test_the_pull_request_is_read_from_the_subject(subject, number):
    assert pull_request_of(subject) == number


@pytest.mark.real
def test_on_a_history_made_of_real_releases(real_cache, tmp_path):
    """One commit per release, with one real file that changes in each."""
    source, path = ArchiveSource(), "vllm/v1/core/sched/scheduler.py"
    texts = [
        source.fetch(source.resolve(f"v0.{minor}.0")).tree.read(path).decode() for minor in (32, 33, 34, 35)
    ]
    up = GitUpstream(tmp_path / "up", {path: texts[0]})
    up.release("v0.32.0")
    commits = [
        up.commit(f"Release 0.{minor} (#{minor})", {path: texts[minor - 32]}) for minor in (33, 34, 35)
    ]
    up.release("v0.35.0")
    # A statement that 0.33 still has, and that is gone from 0.34 on.
    line = next(
        line
        for line in texts[0].splitlines(keepends=True)
        if " = " in line and line.count("(") == line.count(")") and "#" not in line
        if [text.count(line.strip()) for text in texts] == [1, 1, 0, 0]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        fork = Workspace(tmp_path / "fork", None)
        fork("init", "v0.32.0", "--upstream", up.path)
        fork.topic("limit", path, line, line.replace(" = ", " = forked = ", 1))
        assert named(fork, "latest") == [(commits[1], 34)]
    assert git(up.path, "log", "-1", "--format=%H", "--", path) == commits[2]
