"""Results belong to the tree that they were taken on, and decide whether that tree may go out."""

import json
import shutil

import pytest

from support.fake_release import STOCK, TAG, publish_release
from support.workspace import Workspace, git

NEW = "v3.0.0"
MATHS = "vllm/maths.py"
TEST = "import vllm\ndef test_three(): assert vllm.double(3) == 6\n"


@pytest.fixture
def fixed(fork):
    """One topic, red on stock and green on the fork. It merges cleanly onto NEW, and is wrong there."""
    wrapped = "from vllm import maths\ndef double(x):\n    return maths.double(x) + 100\n"
    publish_release(fork.index, NEW, STOCK | {"vllm/__init__.py": wrapped})
    fork("init", TAG)
    fork.write("tests/test_double.py", TEST)
    fork.topic("double", MATHS, "x + 2", "x * 2", "Test: tests/test_double.py")
    return fork


def state(fork):
    return fork("status", "--json").json["tests"]


def page(fork):
    return (fork.root / f"ports/{NEW}.md").read_text()


def test_a_result_follows_its_tree_through_edits_saves_and_clones(fixed, tmp_path):
    assert state(fixed) == "none"
    fixed("test")
    assert state(fixed) == "passed"

    for harmless in ("notes.txt", "vllm/__pycache__/maths.pyc"):
        fixed.write(harmless, "")
    assert state(fixed) == "passed"
    for read in ("vllm/new.py", "tests/helper.py", "conftest.py"):
        fixed.write(read, "")
        assert state(fixed) == "stale"
        (fixed.engine / read).unlink()

    fixed.edit(MATHS, "x * 2", "x * 3")
    assert state(fixed) == "stale"
    fixed("test", code=1)
    assert state(fixed) == "failed"
    fixed.edit(MATHS, "x * 3", "x * 2")
    assert state(fixed) == "passed"

    fixed.edit(MATHS, "x * 2", "2 * x")
    fixed("test")
    fixed.git("commit", "-qa", "--amend", "--no-edit")
    fixed("save")
    colleague = fixed.clone("colleague")
    colleague("checkout")
    assert state(colleague) == "passed"
    fixed("publish", tmp_path / "out")
    assert state(Workspace(tmp_path / "out", fixed.index)) == "passed"

    # The trailer is not in the tree, but it says which tests count.
    message = fixed.git("log", "-1", "--format=%B")
    fixed.git("commit", "-q", "--amend", "-m", message.replace("Topic: double", "Topic: twice"))
    assert state(fixed) == "passed"
    fixed.git("commit", "-q", "--amend", "-m", message.replace("test_double.py", "test_maths.py"))
    assert state(fixed) == "stale"


def test_some_topics_do_not_speak_for_all_and_a_failure_stays_until_it_passes(fixed):
    fixed.write(
        "tests/test_greet.py", "from vllm.greeting import greet\ndef test(): assert greet() == 'yo'\n"
    )
    fixed.topic("greet", "vllm/greeting.py", "hi", "hello", "Test: tests/test_greet.py")
    fixed("test", "double")
    assert state(fixed) == "none"
    fixed("test", "greet", code=1)
    fixed("test", "double")
    assert state(fixed) == "failed"


def test_the_gate(fixed, tmp_path):
    out, config = tmp_path / "out", fixed.root / "fork.toml"
    assert "warning: This tree is untested" in fixed("publish", out).err
    config.write_text("require_tests = true\n" + config.read_text())
    assert "require_tests" in fixed("publish", out, code=1).err
    fixed("test")
    assert "warning" not in fixed("publish", out).err

    fixed.amend(MATHS, "x * 2", "x * 3")
    fixed.write("notes.txt", "A stray file does not make it another tree.")
    fixed("test", code=1)
    published = git(out, "for-each-ref")
    for words in (["publish", out], ["publish", out, "--force"], ["wheel"]):
        assert "The tests of double do not pass" in fixed(*words, code=1).err
    assert git(out, "for-each-ref") == published
    assert not (fixed.root / "dist").exists()
    assert "warning: The tests failed" in fixed("publish", out, "--allow-unproven").err


def test_a_scan_error_closes_the_gate_until_a_scan_is_clean(fork, tmp_path):
    helper = "def helper():\n    return 1\n"
    fork.release("7.0", {"vllm/a.py": helper})
    fork.release("8.0", {"vllm/a.py": "X = 1\n"})
    fork("init", "v7.0")
    fork.write("vllm/ours.py", "from vllm.a import helper\n")
    fork.commit("ours")
    fork("save")
    assert fork("v8.0", code=1).out.splitlines()[-1] == "Not ready: 1 error to fix."
    assert "helper" in fork("publish", tmp_path / "out", code=1).err
    shutil.rmtree(fork.engine)
    fork("v8.0", "--no-scan")
    fork("publish", tmp_path / "out", code=1)
    fork("scan", "--write-baseline", tmp_path / "accepted.json")
    fork("publish", tmp_path / "out")


def test_the_record_shows_the_saved_trees_results_and_undo_still_works(fixed):
    assert fixed(NEW).out.splitlines()[-1].startswith("Not proven: the topics' tests have not run")
    assert f"`port.py {NEW} --edit double`" in fixed("test", code=1).out.replace("vllm-fork ", "port.py ")
    assert "**Not ready: 1 error to fix.**" in page(fixed)
    record = json.loads((fixed.root / f"ports/{NEW}.json").read_text())
    assert record["topics"][0]["tests"]["fork"]["verdict"] == "failed"
    fixed("undo")

    fixed(NEW)
    assert state(fixed) == "failed"
    fixed.amend(MATHS, "x * 2", "x * 2 - 100")
    assert "the tests are stale" in page(fixed)
    assert "1 failed" not in page(fixed).partition("## Topics")[2]
    (fixed.root / f"ports/{NEW}.md").write_text(page(fixed) + "My notes.\n")
    kept = fixed("test").err.partition("git show ")[2].partition("`")[0]
    assert fixed.git("show", kept).endswith("My notes.")
    assert "**Proven" in page(fixed)
    assert fixed(NEW).out.splitlines()[-1] == "Proven: the topics' tests pass on this tree."


@pytest.mark.parametrize("saved_first", [False, True])
def test_a_fix_for_this_release_leaves_the_way_back_whole(fixed, saved_first):
    fixed(NEW, "--test", code=1)
    if not saved_first:
        fixed.amend("vllm/greeting.py", "hi", "hello")  # For every release.
    fixed.edit(MATHS, "x * 2", "x * 2 - 100")
    fixed.git("commit", "-qa", "--fixup=HEAD")
    if saved_first:
        assert "save --this-release double" in fixed("save").err
    fixed("save", "--this-release", "double")
    fitted = fixed.topics()
    fixed(TAG)
    assert fixed.read(MATHS) == "def double(x):\n    return x * 2\n"
    assert ("hello" in fixed.read("vllm/greeting.py")) == (not saved_first)
    fixed(NEW)
    assert fixed.topics() == fitted


def test_a_test_that_is_broken_on_stock_is_a_finding(fixed):
    fixed.write("vllm/ours.py", "")
    fixed.write("tests/test_double.py", "def test(): import vllm.ours\n")
    fixed.git("add", "-A")
    fixed.amend(MATHS, "x * 2", "2 * x")
    (finding,) = fixed(NEW, "--test", "--json", code=1).json["findings"]
    assert finding["message"].startswith(f"The tests of double are broken on stock {NEW}")


def test_stock_runs_again_only_when_something_that_its_tests_can_read_changed(fixed, tmp_path):
    log = tmp_path / "runs"
    logged = f"def test_log(): open({str(log)!r}, 'a').write(str(vllm.double(3)))\n# See test_named.\n"
    fixed.write("tests/test_double.py", TEST + logged)

    def runs_on_stock(*words):
        log.write_text("")
        fixed("test", *words)
        return "5" in log.read_text()

    assert runs_on_stock()
    fixed.write("vllm/greeting.py", "")
    fixed.write("tests/test_other.py", "")
    assert not runs_on_stock()
    for path in ("tests/helper.py", "tests/test_named.py"):
        fixed.write(path, "")
        assert runs_on_stock()
    assert runs_on_stock("--no-cache")


@pytest.mark.parametrize("text", ["<<<<<<< ours\n", "", '{"format": 1, "trees": [{"tree": 7}]}'])
def test_damaged_evidence_proves_nothing_and_keeps_the_tree_from_going_out(fixed, tmp_path, text):
    file = fixed.root / f"ports/evidence/{TAG}.json"
    file.parent.mkdir(parents=True)
    file.write_text(text)
    result = fixed("status", "--json")
    assert result.json["tests"] == "none"
    assert str(file) in result.err and "Restore it with git" in result.err
    export = ("export", "--series", "--as", "overlay", "-o", tmp_path / "out")
    assert "may have recorded a failure" in fixed(*export, code=1).err
    fixed(*export, "--allow-unproven")


def test_testing_replaces_damaged_evidence_but_not_that_of_a_later_tool(fixed):
    fixed("save")
    file = fixed.root / f"ports/evidence/{TAG}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text('{"format": 2, "results": {}}')
    assert "Update the tool" in fixed("status", code=2).err
    file.write_text("<<<<<<< ours\n")
    fixed("test")
    result = fixed("status", "--json")
    assert (result.json["tests"], result.err) == ("passed", "")
