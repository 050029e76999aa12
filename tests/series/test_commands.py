"""init, checkout, save, status and check, and what they refuse."""

import random
import shutil
import subprocess
import sys

import pytest

from support.workspace import PORT_PY

STOCK = {
    "vllm/a.py": "".join(f"{name} = 1\n\n" for name in "ABCDEFG"),
    "tests/test_a.py": "def test_a(): ...\n",
}


@pytest.fixture
def fork(fork):
    fork.start(STOCK).topic("one", "vllm/a.py", "A = 1", "A = 2")
    fork.topic("two", "vllm/a.py", "F = 1", "F = 2")
    return fork


def rules(fork):
    return sorted(finding["rule"] for finding in fork("check", "--json", code=1).json["findings"])


def test_status_loads_no_merge_and_reads_the_working_tree_once(fork):
    command = [sys.executable, "-X", "importtime", PORT_PY, "-v", "-C", fork.root, "status"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "vllm_fork.port.status" in log
    assert "vllm_fork.merge.carry" not in log
    assert log.count(" status --porcelain") == 1


def test_status_lists_the_commits_and_sees_each_kind_of_unsaved_work(fork):
    status = fork("status", "--json").json
    assert (status["pin"], status["unsaved"]) == ("v1.0", False)
    assert [topic["commit"] for topic in status["topics"]] == fork.git(
        "rev-list", "--reverse", "v1.0.."
    ).split()
    for step in (
        lambda: fork.write("new.py", "x\n"),
        lambda: fork.git("add", "-A"),
        lambda: fork.commit("three"),
    ):
        step()
        assert fork("status", "--json").json["unsaved"]
    fork("save")
    assert not fork("status", "--json").json["unsaved"]


def test_status_needs_no_engine_and_no_index(fork):
    clone = fork.clone("clone")
    shutil.rmtree(fork.index.folder)
    assert [topic["name"] for topic in clone("status", "--json").json["topics"]] == ["one", "two"]
    assert not clone.engine.exists()


def test_engine_outlives_the_cache(fork, tmp_path):
    shutil.rmtree(tmp_path / "cache")
    fork.git("fsck", "--strict")
    fork.topic("three", "vllm/a.py", "C = 1", "C = 2")


@pytest.mark.parametrize("committed", [False, True])
def test_checkout_never_discards_unsaved_work(fork, committed):
    saved = fork.head
    fork.edit("vllm/a.py", "C = 1", "C = 'precious'")
    if committed:
        fork.commit("three")
    before = fork.state()
    assert "save" in fork("checkout", code=2).err
    assert fork.state() == before
    kept = fork("checkout", "--force", "--json").json["set_aside"]
    assert fork.head == saved
    assert "precious" not in fork.read("vllm/a.py")
    assert "precious" in fork.git("show", f"{kept}:vllm/a.py")


def test_a_colleagues_topic_arrives_and_is_not_saved_over(fork):
    colleague = fork.clone("colleague")
    colleague("checkout")
    colleague.write("vllm/new.py", "theirs\n")
    colleague.commit("three")
    colleague("save")
    shutil.copytree(colleague.root / "topics", fork.root / "topics", dirs_exist_ok=True)
    assert fork("status", "--json").json["behind"]
    assert "checkout" in fork("save", code=2).err
    fork.write("vllm/new.py", "mine, untracked\n")
    assert "vllm/new.py is not in git" in fork("checkout", code=2).err
    (fork.engine / "vllm/new.py").unlink()
    fork("checkout")
    assert fork.head == colleague.head


@pytest.mark.parametrize(
    ("series", "values"),
    [("two.patch\none.patch\n", "2111121"), ("# one.patch\n\n two.patch # why\n", "1111121")],
)
def test_a_reordered_or_thinned_series_is_merged(fork, series, values):
    clone = fork.clone("clone")
    (clone.root / "topics/series").write_text(series)
    clone("checkout")
    assert "".join(line[-1] for line in clone.read("vllm/a.py").split("\n\n")[:-1]) == values


def test_comments_and_hand_written_text_survive_a_save(fork):
    series, page = fork.root / "topics/series", fork.root / "UPSTREAM.md"
    series.write_text(series.read_text().replace("two.patch", "# Parsers\ntwo.patch # ask first"))
    page.write_text(f"Ours.\n{page.read_text()}Also ours.\n")
    fork.topic("three", "vllm/a.py", "C = 1", "C = 2")
    assert series.read_text().endswith("one.patch\n# Parsers\ntwo.patch # ask first\nthree.patch\n")
    assert page.read_text().startswith("Ours.\n") and page.read_text().endswith("Also ours.\n")


def test_a_dropped_commit_takes_its_patch_along(fork):
    fork.git("reset", "-q", "--hard", "HEAD~")
    fork("save")
    assert set(fork.topics()) == {"series", "one.patch"}


def test_save_waits_for_a_rebase(fork):
    fork.git("-c", "sequence.editor=sed -i 1s/pick/edit/", "rebase", "-qi", "v1.0")
    assert "rebase is under way" in fork("save", code=2).err


def test_check_fails_on_a_stale_table(fork):
    fork("check")
    page = fork.root / "UPSTREAM.md"
    page.write_text(page.read_text().replace("Fix two", "Fix too"))
    assert rules(fork) == ["stale-table"]
    fork("save")
    fork("check")


@pytest.mark.parametrize(
    ("trailers", "complaint"),
    [
        ("Test: none [x]", "Upstream-Status"),
        ("Upstream-Status: Submitted\nTest: none [x]", "Upstream-Status"),
        ("Upstream-Status: Pending\nTest: none", "`Test:`"),
        ("Upstream-Status: Pending\nTest: tests/test_b.py", "there is no tests/test_b.py"),
        ("Upstream-Status: Pending\nTest: tests/test_a.py::test_b", "does not have"),
        ("Upstream-Status: Pending\nTest: none [x]\nDepends-On: one, nobody", "nobody"),
        ("Upstream-Status: Pending\nTest: none [x]\nSince: soon", "not a release"),
    ],
)
def test_check_asks_for_the_trailers(fork, trailers, complaint):
    fork.write("vllm/b.py", "B = 1\n")
    fork.git("add", "-A")
    fork.git("commit", "-qm", f"Three\n\nTopic: three\n{trailers}")
    fork("save")
    (finding,) = fork("check", "--json", code=1).json["findings"]
    assert complaint in finding["message"]


def test_a_subject_stays_text_in_the_table(fork):
    fork.git("commit", "-q", "--allow-empty", "-m", "a | b <script> [x](y) `c|d` \x1b[2J")
    fork("save")
    row = (fork.root / "UPSTREAM.md").read_text().splitlines()[-3]
    assert r"| a \| b &lt;script&gt; \[x\](y) `c\|d` \\x1b\[2J |" in row
    assert "\x1b" not in fork("status").out


@pytest.mark.parametrize(
    ("path", "old", "new", "complaint"),
    [
        ("fork.toml", "format = 1", "format = 2", "Update the tool"),
        ("fork.toml", "[pin]", "[pin", "not valid TOML"),
        ("fork.toml", "revision", "revison", "unknown key"),
        ("fork.toml", 'tag = "v1.0"', 'tag = "../x"', "pin.tag"),
        ("topics/series", "format: 1", "format: 2", "Update the tool"),
        ("topics/series", "one.patch", "../one.patch", "Line 3"),
        ("topics/series", "one.patch", "two.patch", "twice"),
        ("topics/series", "one.patch", "gone.patch", "missing"),
        ("topics/one.patch", "+A = 2", "+A = 3", "edited or damaged"),
        ("topics/one.patch", "/vllm/a.py", "/../a.py", "outside the tree"),
        ("topics/one.patch", "/vllm/a.py", "/.GIT/hooks/x", "outside the tree"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_laid_out(fork, path, old, new, complaint):
    clone = fork.clone("clone")
    file = clone.root / path
    file.write_text(file.read_text().replace(old, new))
    assert complaint in clone("checkout", code=2).err
    assert {each.name for each in clone.root.iterdir()} == {each.name for each in fork.root.iterdir()} - {
        "engine"
    }


def test_an_emptied_series_is_not_taken_for_an_empty_fork(fork):
    (fork.root / "topics/series").write_text("")
    assert "is empty" in fork("v1.0", code=2).err


def test_a_mangled_patch_never_ends_in_a_traceback(fork):
    fork.write("blob.bin", bytes(range(256)))
    fork.git("mv", "tests/test_a.py", "tests/test_b.py")
    fork.git("add", "-A")
    fork.amend("vllm/a.py", "D = 1", "D = 2")
    file, chance, codes = fork.root / "topics/two.patch", random.Random(7), set()
    whole = file.read_bytes()
    for _ in range(120):
        at = chance.randrange(len(whole))
        file.write_bytes(
            whole[:at] + chance.randbytes(chance.randrange(3)) + whole[at + chance.randrange(9) :]
        )
        result = fork("check", code=None)
        codes.add(result.code)
        assert result.code in (0, 1) or "hint:" in result.err
    assert codes <= {0, 1, 2} and 2 in codes


def test_init_refuses_a_fork_and_leaves_nothing_after_a_failure(fork, run, tmp_path):
    assert "already has fork.toml" in fork("init", "v1.0", code=2).err
    assert "v1.0" in run("-C", tmp_path / "new", "init", "v1.1").err
    assert run("-C", tmp_path / "new", "init", "v1.0", "--name", "no good").code == 2
    assert not (tmp_path / "new").exists()


def test_the_fork_around_the_working_directory_is_the_default(fork, run, monkeypatch):
    monkeypatch.chdir(fork.engine / "vllm")
    assert run("status", "--json").json["pin"] == "v1.0"


def test_elsewhere_the_fork_around_port_py_is_the_default(fork, tmp_path):
    shutil.copytree(PORT_PY.parent / "vllm_fork", fork.root / "tools/rebase/vllm_fork")
    launcher = shutil.copy(PORT_PY, fork.root / "tools/rebase")
    done = subprocess.run([sys.executable, launcher, "status"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith("On v1.0, with 2 topics.")


def test_bad_usage_names_the_next_step(fork):
    assert "Did you mean" in fork("statsu", code=2).err
    assert "--help" in fork(code=2).err
    assert "No port is in progress" in fork("--continue", "--json", code=2).json["error"]


@pytest.mark.parametrize(
    ("lines", "hint"),
    [
        ("require_tests = true", "Move it above the first table."),
        ("[wheels]\nrequire_tests = true", "Move it above the first table."),
        ('[deployment]\nvariant = "cu129"', "Move it under [upstream]."),
    ],
)
def test_a_key_in_the_wrong_table_is_told_its_place(fork, lines, hint):
    config = fork.root / "fork.toml"
    config.write_text(f"{config.read_text()}{lines}\n")
    assert hint in fork("status", code=2).err
