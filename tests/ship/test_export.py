import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.git_upstream import GitUpstream
from support.releases import STOCK, A, changed
from support.workspace import files_under, git
from vllm_fork.git.objects import FILE, Commit, Entry, Store
from vllm_fork.git.repo import Repo
from vllm_fork.series.topic import Topic
from vllm_fork.ship.export.mail import mail_of, message_of, title_of


@pytest.fixture
def fork(fork):
    return fork.start(STOCK, changed(("'up'", "'ok'")))


def export(fork, name, *options):
    return fork("export", name, "--json", *options).json


def names(done):
    return [Path(patch).name for patch in done["patches"]]


def applied(fork, done, *options):
    """A repository with the stock release and the patches."""
    folder = fork.root.with_name(f"applied-{len(list(fork.root.parent.iterdir()))}")
    git(fork.root, "clone", "-q", "-b", done["onto"], fork.engine, folder)
    git(folder, "am", *options, *done["patches"])
    return folder


def test_the_topic_goes_alone_with_its_dependencies_first(fork):
    fork.write("tests/helper.py", "X = 1\n")
    fork.commit("support")
    fork.topic("unrelated", A, "limit = 10", "limit = 11")
    fork.topic("middle", A, "name.strip()", "name.lower()", "Depends-On: support")
    fork.topic("wanted", A, "batch = queue[:limit]", "batch = queue[-limit:]", "Depends-On: middle")
    before = fork.state()
    done = export(fork, "wanted", "-o", "out")
    assert names(done) == ["0001-support.patch", "0002-middle.patch", "0003-wanted.patch"]
    assert (done["undeclared"], fork.state()) == ({}, before)
    folder = applied(fork, done)
    expected = changed(("name.strip()", "name.lower()"), ("[:limit]", "[-limit:]"))[A]
    assert ((folder / A).read_text(), (folder / "tests/helper.py").read_text()) == (expected, "X = 1\n")
    assert git(folder, "log", "-1", "--format=%an%n%B") == "Tester\n[Bugfix] Fix wanted\n\nWhy.\n"


@pytest.mark.parametrize("options", [[], ["-k"], ["--keep-non-patch"], ["-3"]])
def test_the_title_and_message_survive_git_am(fork, options):
    title = "[Bugfix][KV Offload] Re: déjà vu " + "long " * 20 + "end"
    fork.edit(A, "'up'", "'down'")
    fork.git(
        "commit", "-qam", f"{title}\n\nAbove.\n---\ndiff -u it\n\nTopic: odd\nReviewed-by: A <a@b.invalid>"
    )
    folder = applied(fork, export(fork, "odd"), *options)
    expected = f"{title}\n\nAbove.\n ---\n diff -u it\n\nReviewed-by: A <a@b.invalid>\n"
    assert git(folder, "log", "-1", "--format=%B") == expected


@pytest.mark.parametrize(
    ("message", "title"),
    [
        ("[PATCH v2] [Perf] [CPU]Be quick", "[Perf][CPU] Be quick"),
        ("Stop a crash\n\nTest: tests/test_a.py", "[Bugfix] Stop a crash"),
        ("Add helpers", "[Misc] Add helpers"),
    ],
)
def test_titles_have_upstreams_form(message, title):
    assert title_of(Topic("name", "", message)) == title


LINES = st.sampled_from(
    ["", "---", "--- a", "diff --git a b", "Index: x", "From: x", "Subject: y", "é", "# no"]
)


def test_any_message_and_content_come_through_git_am(tmp_path):
    repo = Repo.create(tmp_path / "repo")
    store, author = Store(repo), "Zoë, Jr <z@example.invalid> 1700000000 +0100"
    base = store.write_commit(Commit(store.empty_tree().oid, (), author, "Base\n"))

    @settings(max_examples=25)
    @given(
        st.lists(LINES, max_size=5), st.lists(st.sampled_from([b"a", b"\n", b"\r\n", b"\0", b"\xe9", b"-- "]))
    )
    def check(lines, pieces):
        topic = Topic("name", author, "\n".join(["[Core] Title", "", *lines, "", "Topic: name"]))
        tree = store.empty_tree().edited({"a é.txt": Entry(FILE, store.write("blob", b"".join(pieces)))})
        commit = store.write_commit(Commit(tree.oid, (base,), author, message_of(topic, None)))
        store.flush()
        git(repo.path, "reset", "-q", "--hard", base)
        git(repo.path, "am", stdin=mail_of(repo, commit, title_of(topic), 1, 1))
        found = store.commit(git(repo.path, "rev-parse", "HEAD"))
        assert (found.tree, found.author) == (tree.oid, author)
        assert found.message.split() == " ".join(["[Core] Title", *lines]).split()

    check()


def test_deletions_renames_modes_and_binaries_apply(fork):
    fork.git("rm", "-q", "vllm/main.py")
    fork.git("mv", A, "vllm/b.py")
    fork.write("vllm/blob.bin", bytes(range(256)))
    (fork.engine / "requirements/cuda.txt").chmod(0o755)
    fork.commit("odd")
    folder = applied(fork, export(fork, "odd"))
    assert git(folder, "rev-parse", "HEAD^{tree}") == fork.git("rev-parse", "HEAD^{tree}")


@pytest.mark.parametrize("new", ["limit = 12", "limit = 10"])
def test_a_topic_that_it_rests_on_comes_along_and_no_other(fork, new):
    fork.topic("same-file", A, "name.strip()", "name.lower()")
    fork.topic("below", A, "limit = 10", "limit = 11")
    fork.edit(A, "'up'", "'down'")
    fork.topic("wanted", A, "limit = 11", new)
    assert f"below is included, because wanted depends on its lines in {A}" in fork("export", "wanted").out
    done = export(fork, "wanted")
    assert names(done) == ["0001-below.patch", "0002-wanted.patch"]
    assert (applied(fork, done) / A).read_text() == changed(("limit = 10", new), ("'up'", "'down'"))[A]


@pytest.mark.parametrize(
    ("line", "needed"),
    [
        ("return os.sep", ["imports"]),
        ("from vllm.extra import X", ["module"]),
        ("from . import extra", ["module"]),
        ("from vllm.main import added", ["function"]),
        ("from vllm.main import greet", []),
    ],
)
def test_a_topic_whose_names_it_uses_comes_along(fork, line, needed):
    fork.topic("imports", A, "def greet", "import os\n\n\ndef greet")
    fork.topic("function", "vllm/main.py", "greet('x')", "def added(): ...")
    fork.write("vllm/extra.py", "X = 1\n")
    fork.commit("module")
    fork.topic("wanted", A, "return 'up'", line)
    done = export(fork, "wanted")
    assert (list(done["undeclared"]), len(done["patches"])) == (needed, len(needed) + 1)


def test_a_retired_dependency_is_skipped(fork):
    fork.topic("absorbed", A, "'up'", "'ok'")
    fork.topic("wanted", A, "limit = 10", "limit = 11", "Depends-On: absorbed")
    fork("v2.0")
    done = export(fork, "wanted")
    assert (names(done), done["left_out"]) == (["0001-wanted.patch"], ["absorbed"])
    assert (applied(fork, done) / A).read_text() == fork.read(A)


def test_onto_a_clone_with_the_printed_commands(fork, tmp_path):
    fork.topic("absorbed", A, "'up'", "'ok'")
    fork.edit(A, "limit = 10", "limit = 11")
    fork.git("commit", "-qam", "[Core] `port.py x` $(touch hit) 'a'\n\nTopic: wanted\nDepends-On: absorbed")
    server = GitUpstream(tmp_path / "server", STOCK)
    server.git("mv", A, "vllm/moved.py")
    server.edit("Move it", "'up'", "'ok'", "vllm/moved.py")
    clone = server.clone("my clone")
    before = files_under(clone.path, [])
    shown = fork("export", "wanted", "--onto", "origin/main", "--clone", "my clone", "-o", "my out").out
    assert files_under(clone.path, []) == before
    assert server.git("branch", "--list", "wanted") == ""
    clone.git("config", "user.name", "Sender")
    clone.git("config", "user.email", "sender@example.invalid")
    script = 'gh() { printf %s "$4"; }\nset -e\n' + shown.rpartition("upstream:\n")[2]
    done = subprocess.run(["sh", "-c", script], cwd=clone.path, capture_output=True, text=True, check=True)
    assert done.stdout.endswith("\n[Core] `port.py x` $(touch hit) 'a'")
    assert server.git("rev-parse", "wanted~") == server.head
    assert server.git("show", "wanted:vllm/moved.py") + "\n" == changed(("'up'", "'ok'"), ("10", "11"))[A]


def test_the_printed_commands_branch_from_main_and_not_from_the_release(fork, tmp_path):
    server = GitUpstream(tmp_path / "server", STOCK)
    server.git("switch", "-qc", "release")
    server.commit("Only for the release", {"vllm/side.py": ""})
    server.git("tag", "v1.0")
    server.git("switch", "-q", "main")
    server.commit("Main moves on", {"vllm/later.py": ""})
    ours = type(fork)(tmp_path / "ours", fork.index)
    ours("init", "v1.0", "--upstream", server.path)
    ours.topic("wanted", A, "'up'", "'ok'")
    clone = server.clone("clone")
    clone.git("config", "user.name", "Sender")
    clone.git("config", "user.email", "sender@example.invalid")
    script = " && ".join(export(ours, "wanted")["commands"][:-1])
    subprocess.run(["sh", "-c", script], cwd=clone.path, capture_output=True, check=True)
    assert server.git("log", "--format=%s", "main..wanted") == "[Bugfix] Fix wanted"


@pytest.mark.parametrize("folder", ["tests/fork", "tests/ours"])
def test_the_harness_stays_behind_and_upstreams_kind_of_test_goes(fork, folder):
    fork.write(f"{folder}/conftest.py", "")
    fork.write("tests/rig.py", "X = 1\n")
    fork.git("add", "-A")
    fork.git("commit", "-qm", "Support\n\nTopic: support\nUpstream-Status: Inappropriate [ours]")
    ours = [f"{folder}/test_a.py", "tests/test_rigged.py"]
    fork.write(ours[0], "def test_a(server): ...\n")
    fork.write(ours[1], "from rig import X\n")
    fork.topic("alone", A, "'up'", "'ok'", f"Test: {folder}", "Depends-On: support")
    fork.write(f"{folder}/test_b.py", "import test_a\n")
    fork.write("tests/test_b.py", "def test_b(): ...\n")
    tests = f"Test: {folder}/test_b.py::test_b tests/test_b.py"
    fork.topic("wanted", A, "limit = 10", "limit = 11", tests, "Depends-On: support")

    done = export(fork, "wanted")
    assert (names(done), done["left_out"], done["findings"]) == (["0001-wanted.patch"], [], [])
    assert git(applied(fork, done), "diff", "--name-only", "v1.0").split() == ["tests/test_b.py", A]
    assert "pytest tests/test_b.py\n" in Path(done["body"]).read_text()
    done = export(fork, "alone")
    assert (done["harness"], [each["rule"] for each in done["findings"]]) == (ours, ["no-upstream-test"])
    assert "but the fork's test harness" in fork("export", "support", code=1).err


def test_a_needed_topic_that_upstream_would_not_take_is_named(fork):
    fork.write("vllm/switches.py", "ON = True\n")
    fork.git("add", "-A")
    fork.git("commit", "-qm", "Switches\n\nTopic: switches\nUpstream-Status: Inappropriate [ours]")
    fork.topic("wanted", A, "return 'up'", "from vllm.switches import ON")
    done = export(fork, "wanted")
    assert names(done) == ["0001-switches.patch", "0002-wanted.patch"]
    assert "hold switches, which is Inappropriate [ours]" in done["findings"][0]["message"]


def test_onto_a_release_that_has_it_or_clashes_with_it(fork):
    fork.topic("wanted", A, "'up'", "'ok'")
    assert "changes nothing on v2.0" in fork("export", "wanted", "--onto", "v2.0", code=1).err
    fork.amend(A, "'ok'", "'fine'")
    assert f"At health in {A}" in fork("export", "wanted", "--onto", "v2.0", code=3).err
    assert "--clone" in fork("export", "wanted", "--onto", "main", code=2).err
    assert "Did you mean wanted?" in fork("export", "wantd", code=2).err
    assert not (fork.root / "outgoing").exists()


def test_a_sign_off_is_the_callers_own_and_only_on_request(fork, monkeypatch):
    for name in ("GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "GIT_CONFIG_GLOBAL", "EMAIL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    fork.topic("wanted", A, "'up'", "'ok'")
    assert "user.email" in fork("export", "wanted", "--signoff", code=2).err
    (Path.home() / ".gitconfig").write_text("[user]\nname = Sender\nemail = sender@example.invalid\n")
    assert "Signed-off-by" not in Path(export(fork, "wanted")["patches"][0]).read_text()
    message = git(applied(fork, export(fork, "wanted", "--signoff")), "log", "-1", "--format=%B")
    assert message.endswith("Why.\n\nSigned-off-by: Sender <sender@example.invalid>\n")


def test_exporting_again_replaces_only_its_own_untouched_files(fork, tmp_path):
    fork.topic("below", A, "'up'", "'ok'")
    fork.topic("wanted", A, "limit = 10", "limit = 11", "Depends-On: below")
    out = tmp_path / "out"
    out.mkdir()
    (out / "0001-mine.patch").write_text("mine")
    export(fork, "wanted", "-o", out)
    export(fork, "below", "-o", out)
    assert sorted(each.name for each in out.glob("*.patch")) == ["0001-below.patch", "0001-mine.patch"]
    (out / "pull-request.md").write_text("My disclosure.")
    before = files_under(out)
    refusal = json.loads(fork("export", "wanted", "-o", out, "--json", code=2).out)
    assert ("pull-request.md has been edited" in refusal["error"], files_under(out)) == (True, before)
    export(fork, "wanted", "-o", out, "--force")
    assert "Fix wanted" in (out / "pull-request.md").read_text()
    assert "not a folder" in fork("export", "wanted", "-o", out / "0001-mine.patch", code=2).err
