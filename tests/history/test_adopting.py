"""`init --from-branch`."""

import pytest

from support.git_upstream import GitUpstream
from support.releases import STOCK, A
from support.workspace import files_under


def own_commits(up, start):
    up.git("checkout", "-q", "-b", "ours", start)
    up.edit("[Bugfix] Raise the limit\n\nWhy.\n\n---\n# Not a comment", "limit = 10", "limit = 20")
    up.commit("Add a plugin", {"vllm/plugin.py": "ON = True\n"})


def names(result):
    return [topic["name"] for topic in result.json["topics"]]


def tree(repo, name="HEAD"):
    return repo.git("rev-parse", f"{name}^{{tree}}")


@pytest.mark.parametrize("tag", [["v1.0"], []])
def test_commits_become_topics_with_their_authors_and_messages(fork, up, tag):
    up.release("v1.0")
    up.edit("Later (#2)", "hello", "hi")
    own_commits(up, "v1.0")
    up.git("tag", "v1.0+corp.1")
    before = files_under(up.path, skip=())
    result = fork("init", *tag, "--from-branch", "ours", "--upstream", up.path, "--json")
    assert (result.json["pin"], names(result)) == ("v1.0", ["raise-the-limit", "add-a-plugin"])
    assert tree(fork) == tree(up) and files_under(up.path, skip=()) == before
    shown = "log", "-2", "--format=%an %ae %ad %s"
    assert fork.git(*shown) == up.git(*shown)
    assert "---\n# Not a comment" in fork.git("log", "-1", "--format=%B", "HEAD^")
    assert not fork("status", "--json").json["unsaved"]


def test_a_branch_off_main_is_pinned_to_its_merge_base_or_carried_to_the_tag(fork, up):
    base = up.edit("Before (#1)", "'up'", "'fine'")
    up.release("v1.0")
    up.edit("Later (#2)", "hello", "hi")
    own_commits(up, base)
    other = type(fork)(fork.root.with_name("other"), fork.index)
    assert (
        fork("init", "--from-branch", "ours", "--upstream", up.path, "--json").json["pin"][:12] == base[:12]
    )
    assert tree(fork) == tree(up)
    assert len(names(other("init", "v1.0", "--from-branch", "ours", "--upstream", up.path, "--json"))) == 2
    assert other.read("VERSION") == "v1.0\n" and other.read(A) == fork.read(A)


def test_a_forks_own_main_is_not_taken_for_upstreams(fork, up):
    up.release("v1.0")
    up.git("reset", "-q", "--hard", "v1.0")
    up.edit("Raise the limit", "limit = 10", "limit = 20")
    clone = up.clone("clone")
    clone.commit("Add a plugin", {"vllm/plugin.py": "ON = True\n"})
    result = fork("init", "--from-branch", "main", "--upstream", clone.path, "--json")
    assert names(result) == ["raise-the-limit", "add-a-plugin"]


def test_a_forks_main_under_a_feature_branch_is_not_lost(fork, up):
    up.release("v1.0")
    up.git("reset", "-q", "--hard", "v1.0")
    up.edit("Raise the limit", "limit = 10", "limit = 20")
    up.git("checkout", "-q", "-b", "ours")
    up.commit("Add a plugin", {"vllm/plugin.py": "ON = True\n"})
    fork("init", "v1.0", "--from-branch", "ours", "--upstream", up.path)
    assert tree(fork) == tree(up)


@pytest.mark.parametrize("conflicting", [False, True])
def test_merges_of_upstream_and_of_features_are_flattened(fork, up, conflicting):
    up.git("tag", "v1.0")
    up.edit("Upstream (#2)", *(("limit = 10", "limit = 5") if conflicting else ("hello", "hi")))
    up.release("v2.0")
    own_commits(up, "v1.0")
    up.git("checkout", "-q", "-b", "feature", "ours^")
    up.commit("Add a flag", {"vllm/flag.py": "FLAG = 1\n"})
    up.git("checkout", "-q", "ours")
    up.git("merge", "-q", "--no-ff", "-m", "Merge the flag", "feature")
    up.git("merge", "-q", "--no-commit", "-X", "ours", "v2.0")
    up.commit("Merge v2.0", {"vllm/fitted.py": "FITTED = 1\n"})
    up.edit("Say well", "'up'", "'well'")
    result = fork("init", "--from-branch", "ours", "--upstream", up.path, "--json")
    assert result.json["pin"] == "v2.0"
    assert names(result) == ["raise-the-limit", "add-a-plugin", "add-a-flag", "merge-v2-0", "say-well"]
    assert tree(fork) == tree(up)
    assert fork.git("show", "--format=", "--name-only", "HEAD^") == "vllm/fitted.py"


@pytest.mark.parametrize("tagged", [True, False])
def test_the_branch_is_in_a_clone_while_releases_come_from_archives(fork, up, tagged, monkeypatch):
    fork.release("1.0", STOCK | {"PKG-INFO": "generated\n"})
    up.commit("Only in git", {".github/ci.yml": "on: push\n"})
    if tagged:
        up.release("v1.0")
        monkeypatch.chdir(up.path / "vllm")
    own_commits(up, "v1.0" if tagged else "main")
    result = fork("init", *([] if tagged else ["v1.0", "--repo", up.path]), "--from-branch", "ours", "--json")
    assert names(result)[-2:] == ["raise-the-limit", "add-a-plugin"]
    assert "limit = 20" in fork.read(A) and fork.read("PKG-INFO") == "generated\n"
    assert "git =" not in (fork.root / "fork.toml").read_text()


def test_the_branch_is_in_a_partial_clone_of_another_repository(fork, up):
    up.release("v1.0")
    theirs = up.clone("theirs")
    theirs.git("config", "uploadpack.allowFilter", "true")
    own_commits(theirs, "v1.0")
    theirs.git("checkout", "-q", "main")
    clone = theirs.clone("clone", "--filter=blob:none")
    fork("init", "--from-branch", "ours", "--repo", clone.path, "--upstream", up.path)
    assert tree(fork) == tree(theirs, "ours")


def test_what_cannot_be_adopted_makes_nothing(fork, up, tmp_path):
    up.release("v1.0")
    up.edit("Lower the limit (#2)", "limit = 10", "limit = 5")
    up.release("v2.0")
    own_commits(up, "v1.0")
    stranger = GitUpstream(tmp_path / "stranger", {"other.txt": "other\n"})
    for words, said in [
        (["v2.0", "--from-branch", "ours"], "Raise the limit) does not fit v2.0"),
        (["--from-branch", "theirs"], "no branch 'theirs'"),
        (["--from-branch", "main", "--repo", stranger.path], "cannot be determined"),
        (["v1.0", "--from-branch", "main", "--repo", stranger.path], "No commit of main is upstream's"),
        ([], "needs a TAG"),
    ]:
        assert said in fork("init", *words, "--upstream", up.path, code=2).err
        assert not fork.root.exists()
