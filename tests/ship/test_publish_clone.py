"""A plain clone of the published fork is a full home for it."""

import os
import subprocess
import sys

import pytest

from support import buildable
from support.git_upstream import GitUpstream
from support.releases import STOCK, A, changed, resolve
from support.workspace import Result, Workspace, git

TOOL = "tools/rebase"


class Clone(Workspace):
    def __init__(self, fork, *options):
        super().__init__(fork.root.with_name("clone"), fork.index)
        self.engine, published = self.root, fork.root.with_name("published")
        fork("publish", published)
        git(published.parent, "clone", "-q", *options, published.as_uri(), self.root)

    def own(self, *words, code=0):
        """Through the clone's own copy of the tool."""
        variables = {name: text for name, text in os.environ.items() if not name.startswith("PYTHON")}
        command = [sys.executable, f"{TOOL}/port.py", *words]
        done = subprocess.run(command, cwd=self.root, env=variables, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return Result(done.returncode, done.stdout, done.stderr)

    @property
    def names(self):
        return [topic["name"] for topic in self("status", "--json").json["topics"]]


@pytest.fixture
def clone(fork):
    """On v2.0, which retired `early` and needed `clash` resolved. `clash` stops again on v3.0."""
    fixed = ("return greeting", "return greeting.title()")
    fork.start(STOCK, changed(fixed, ("= 10", "= 20")), changed(fixed, ("= 10", "= 30")))
    fork.topic("early", A, *fixed)
    fork.topic("clash", A, "limit = 10", "limit = abs(10)")
    fork("v2.0", code=3)
    resolve(fork, "        limit = abs(20)")
    fork("--continue")
    return Clone(fork)


def test_a_new_commit_is_a_topic_and_going_back_is_unattended(clone):
    assert clone.own("status", "--json").json["unsaved"] is False
    clone.own("check")
    clone.edit(A, "queue.clear()", "queue.drain()")
    clone.commit("mine")
    before = clone.state()
    outcomes = clone.own("v1.0", "--json").outcomes
    assert outcomes == {
        "fork-tooling": "unchanged",
        "early": "restored",
        "clash": "adapted",
        "mine": "unchanged",
    }
    assert clone.names == list(outcomes)
    assert all(text in clone.read(A) for text in ("abs(10)", "title()", "drain()"))
    assert "`mine`" in clone.read("UPSTREAM.md")
    assert clone.git("status", "--porcelain") == ""
    assert not list(clone.root.glob(f"{TOOL}/ports/cuts/*/fork-tooling*"))
    clone.own("check")
    clone.own("undo")
    assert (clone.state()[2:], clone.read(A)) == (before[2:], before[1][A].decode())


def test_saving_brings_the_table_up_to_date(clone):
    clone.edit(A, "queue.clear()", "queue.drain()")
    clone.commit("mine")
    assert "stale" in clone("check", code=1).out
    clone.write("vllm/main.py", "unfinished")
    assert "uncommitted" in clone("save", code=2).err
    clone.git("checkout", "vllm/main.py")
    saved = clone("save", "--json").json
    assert (saved["head"], saved["changed"]) == (clone.head, [".github/README.md", "UPSTREAM.md"])
    clone("check")


def test_the_tool_is_there_at_a_stop_wherever_its_commit_was(clone):
    tooling, clash = clone.git("rev-parse", "HEAD~", "HEAD").split()
    clone.git("reset", "-q", "--hard", "v2.0")
    clone.git("cherry-pick", clash, tooling)
    assert clone.own("v3.0", "--json", code=3).outcomes["clash"] == "stopped"
    assert "stopped at clash" in clone.own("status").out
    clone.own("--abort")
    assert clone.names == ["clash", "fork-tooling"]
    clone("v3.0", code=3)
    resolve(clone, "        limit = abs(30)")
    clone.write(f"{TOOL}/README.md", "")
    assert "cannot be part of clash" in clone("--continue", code=3).err
    clone.git("checkout", f"{TOOL}/README.md")
    clone.own("--continue")
    assert clone.names == ["fork-tooling", "clash"]
    assert clone("v2.0", "--json").outcomes["clash"] == "adapted"


def test_changes_to_our_own_files_join_the_tooling_commit(clone):
    clone.edit(f"{TOOL}/fork.toml", "revision = 1", "revision = 2")
    clone.git("commit", "-qam", "Raise the revision")
    clone.edit(A, "queue.clear()", "queue.drain()")
    clone.write("UPSTREAM.md", f"Read this.\n\n{clone.read('UPSTREAM.md')}")
    clone.commit("mixed")
    clone("v1.0")
    clone("v2.0")
    assert clone.names == ["fork-tooling", "clash", "mixed"]
    assert clone.git("diff", "--name-only", "HEAD~2") == A
    assert "revision = 2" in clone.read(f"{TOOL}/fork.toml")
    assert clone.read("UPSTREAM.md").startswith("Read this.")


def test_the_scan_and_lint_judge_topics_and_not_the_tooling(fork):
    clone = Clone(fork.start(STOCK, changed(("def health", "def ping"))))
    for path in (f"{TOOL}/sample.py", "vllm/mine.py"):
        clone.write(path, "from vllm.a import health\n")
    clone.write(f"{TOOL}/sample.md", "<<<<<<< an example\n")
    clone.commit("mine")
    clone("save")
    clone("check")
    for words in (["scan", "--new", "v2.0"], ["v2.0", "--dry-run"]):
        assert [each["path"] for each in clone(*words, "--json", code=1).json["findings"]] == ["vllm/mine.py"]


def test_a_clone_exports_and_publishes(clone, tmp_path):
    (patch,) = clone("export", "clash", "--json").json["patches"]
    assert patch == str(clone.root / TOOL / "outgoing/clash/0001-clash.patch")
    assert clone.git("status", "--porcelain") == ""
    assert clone("publish", tmp_path / "again", "--json").json["head"] == clone.head


def test_a_clone_builds_a_wheel(fork, tmp_path):
    buildable.publish(fork.index)
    fork("init", "v1.0")
    fork.topic("greet", "vllm/greeting.py", "'hi'", "'hello'")
    Clone(fork).own("wheel", "-o", str(tmp_path / "dist"))
    (wheel,) = tmp_path.glob("dist/vllm-1.0+fork.1-*.whl")
    files = buildable.contents(wheel)
    assert files["vllm/greeting.py"] == b"TEXT = 'hello'\n"
    assert not any("vllm_fork/" in path for path in files)


def test_a_clone_imports_a_patch(clone, fork):
    fork.topic("later", A, "queue.clear()", "queue.drain()")
    clone("import", *fork("export", "later", "--json").json["patches"])
    assert clone.read(A) == fork.read(A)
    assert clone.git("log", "-1", "--format=%s") == "[Bugfix] Fix later"
    assert clone.names[:-1] == ["fork-tooling", "clash"]
    assert clone.git("status", "--porcelain") == ""


def test_a_fork_of_a_git_upstream_keeps_its_history(fork, tmp_path):
    up = GitUpstream(tmp_path / "up", STOCK)
    up.release("v1.0")
    up.edit("Say ok", "'up'", "'ok'")
    release = up.release("v2.0")
    fork("init", "v1.0", "--upstream", up.path)
    fork.topic("mine", A, "limit = 10", "limit = 11")
    clone = Clone(fork)
    assert clone.git("log", "--format=%s", "HEAD~2") == "Release v1.0\nBegin"
    clone.own("v2.0")
    assert (clone.names, clone.git("rev-parse", "HEAD~2")) == (["fork-tooling", "mine"], release)
    fork("v2.0")
    assert fork("publish", tmp_path / "published", "--json").json["tag"] == "v2.0+fork.1"


def test_a_shallow_clone_is_told_what_to_fetch(fork):
    clone = Clone(fork.start(STOCK), "--depth=1")
    assert "git fetch --unshallow" in clone("status", code=2).err
    clone.git("fetch", "-q", "--unshallow")
    assert clone.names == ["fork-tooling"]


def test_records_do_not_name_a_folder_that_is_not_there(clone):
    clone("v1.0")
    for tag in ("v2.0", "v1.0"):  # One was published, and one was written here.
        record = clone.read(f"{TOOL}/ports/{tag}.md")
        assert f"{tag} plus the topics equals the branch" in record
        assert "topics/" not in record
