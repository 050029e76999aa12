import shutil
import subprocess
import sys

import pytest

from support.releases import STOCK, A, changed
from support.workspace import PORT_PY, files_under, git
from vllm_fork.ship import publication as publishing

FRONT = ".github/README.md"
HOME = PORT_PY.parent if (PORT_PY.parent / "pyproject.toml").exists() else PORT_PY.parents[2]


@pytest.fixture
def fork(fork):
    fork.start(STOCK, changed(("'up'", "'ok'")))
    fork.topic("first", A, "name.strip()", "name.strip().lower()")
    fork.topic("last", A, "queue.clear()", "queue.drain()")
    return fork


@pytest.fixture
def out(tmp_path):
    return tmp_path / "the published fork"


def topics_in(folder):
    return git(folder, "log", "--reverse", "--format=%(trailers:key=Topic,valueonly)").split()


def everything(folder):
    return files_under(folder, [".git"]), git(folder, "for-each-ref"), git(folder, "status", "-sb")


def test_the_release_then_the_tool_then_one_commit_per_topic(fork, out):
    before = fork.state()
    done = fork("publish", out, "--json").json
    assert (done["state"], done["branch"], done["tag"]) == ("created", "main", "v1.0+fork.1")
    assert topics_in(out) == ["fork-tooling", "first", "last"]
    assert git(out, "rev-parse", "HEAD~3") == git(out, "rev-parse", "v1.0") == fork.git("rev-parse", "v1.0")
    files = files_under(out, [".git"])
    ours = {path for path in files if path.startswith("tools/rebase/")} | {"UPSTREAM.md", FRONT}
    assert {path: files[path] for path in files.keys() - ours} == files_under(fork.engine, [".git"])
    assert set(git(out, "diff", "--name-only", "v1.0", "HEAD~2").split("\n")) == ours
    assert files["tools/rebase/port.py"] == PORT_PY.read_bytes()
    assert files_under(out / "tools/rebase/docker") == files_under(HOME / "docker")
    assert not any("__pycache__" in path for path in files)
    assert (
        git(out, "status", "--porcelain", "--ignored") == git(out, "fsck", "--strict", "--no-dangling") == ""
    )
    assert fork.state() == before


def test_the_front_page_says_that_it_is_a_fork_and_what_differs(fork, out):
    fork.topic("limit", A, "limit = 10", "limit = 11", "Changes-Default: The limit is 11.")
    fork("publish", out)
    page = (out / FRONT).read_text()
    assert page.startswith("# A fork of vLLM") and "**v1.0**" in page and "with 3 topics" in page
    assert "- `first`: Fix first" in page and "- `limit`: The limit is 11." in page
    assert all((out / ".github" / link).exists() for link in ("../UPSTREAM.md", "../tools/rebase/README.md"))
    type(fork)(out, fork.index)("v2.0")
    assert "**v2.0**" in (out / FRONT).read_text()
    assert git(out, "status", "--porcelain") == ""


def test_a_front_page_that_a_topic_writes_is_kept(fork, out):
    fork.write(FRONT, "# Ours\n")
    fork.commit("page")
    fork("publish", out)
    assert ((out / FRONT).read_text(), topics_in(out)) == ("# Ours\n", ["fork-tooling", "first", "last"])
    type(fork)(out, fork.index)("check")


def test_the_same_fork_gives_the_same_commits_and_then_nothing_changes(fork, out, tmp_path):
    head = fork("publish", out, "--json").json["head"]
    assert fork.clone("colleague")("publish", tmp_path / "theirs", "--json").json["head"] == head
    before = everything(out), git(out, "reflog")
    assert "is up to date" in fork("publish", out).out
    assert (everything(out), git(out, "reflog")) == before


def test_every_earlier_state_keeps_its_tag(fork, out):
    first = fork("publish", out, "--json").json
    fork.amend(A, "drain()", "flush()")
    second = fork("publish", out, "--json").json
    fork("v2.0")
    third = fork("publish", out, "--json").json
    assert {each["tag"]: each["head"] for each in (first, second, third)} == {
        tag: git(out, "rev-parse", tag) for tag in ("v1.0+fork.1", "v1.0+fork.1.2", "v2.0+fork.1")
    }
    assert git(out, "rev-parse", "main", "main~3").split() == [third["head"], git(out, "rev-parse", "v2.0")]
    assert (out / A).read_text() == fork.read(A)
    assert (out / "tools/rebase/ports/v2.0.md").read_text() == (fork.root / "ports/v2.0.md").read_text()
    assert git(out, "status", "--porcelain") == ""


def test_a_clone_without_tags_is_updated_and_keeps_its_earlier_pin(fork, out, tmp_path):
    old = fork("publish", out, "--json").json["head"]
    git(tmp_path, "clone", "-q", "--no-tags", out, "clone")
    (tmp_path / "clone/notes.txt").write_text("mine")
    fork("v2.0")
    assert fork("publish", tmp_path / "clone", "--json").json["state"] == "updated"
    assert git(tmp_path / "clone", "tag", "--points-at", old).startswith("v1.0+")
    assert (tmp_path / "clone/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("how", [["-m", "Mine"], ["--amend", "--no-edit"], ["--amend", "-m", "Reworded"]])
def test_commits_made_there_are_never_lost(fork, out, how):
    fork("publish", out)
    if "Reworded" not in how:
        (out / A).write_text("mine\n")
    git(out, "commit", "-qa", *how)
    mine, before = git(out, "rev-parse", "HEAD"), everything(out)
    assert "commits that were made there" in fork("publish", out, code=2).err
    assert everything(out) == before
    done = fork("publish", out, "--force", "--json").json
    assert git(out, "rev-parse", done["set_aside"], "HEAD").split() == [mine, done["head"]]


@pytest.mark.parametrize("path", [A, "tools/rebase/ports/v2.0.md"])
def test_edits_and_untracked_files_there_are_never_lost(fork, out, path):
    fork("publish", out)
    fork("v2.0")
    (out / path).parent.mkdir(exist_ok=True)
    (out / path).write_text("mine\n")
    before = everything(out)
    assert path in fork("publish", out, "--force", code=2).err
    assert everything(out) == before


def test_another_branch_there_is_left_alone(fork, out):
    fork("publish", out)
    git(out, "switch", "-qc", "mine")
    fork("v2.0")
    before = everything(out)
    assert "not checked out" in fork("publish", out, "--force", code=2).err
    assert everything(out) == before


def test_a_fork_of_another_name_is_replaced_only_by_force(fork, out):
    old = fork("publish", out, "--json").json["head"]
    config = fork.root / "fork.toml"
    config.write_text(config.read_text().replace('name = "fork"', 'name = "corp"'))
    assert "holds the fork named fork" in fork("publish", out, code=2).err
    assert fork("publish", out, "--force", "--json").json["tag"] == "v1.0+corp.1"
    assert git(out, "rev-parse", "v1.0+fork.1") == old


@pytest.mark.parametrize("kind", ["file", "folder", "repository", "bare", "the fork", "the engine"])
def test_a_foreign_place_is_refused(fork, out, tmp_path, kind):
    if kind == "file":
        out.write_text("mine")
    elif kind == "bare":
        git(tmp_path, "init", "-q", "--bare", out)
    elif kind.startswith("the"):
        out = fork.root if kind == "the fork" else fork.engine / "inner"
    else:
        out.mkdir()
        (out / "notes.txt").write_text("mine")
        if kind == "repository":
            git(out, "init", "-q")
            git(out, "commit", "-q", "--allow-empty", "-m", "Mine")
            (out / "notes.txt").unlink()
    before = files_under(tmp_path)
    assert str(out) in fork("publish", out, "--force", code=2).err
    assert files_under(tmp_path) == before


def test_a_clone_of_an_empty_repository_keeps_its_remote(fork, out, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "-b", "trunk", "server.git")
    git(tmp_path, "clone", "-q", "server.git", out)
    for _ in range(2):
        push = fork("publish", out).out.rpartition("To share it: ")[2]
        subprocess.run(push, shell=True, check=True, capture_output=True)
        assert git(tmp_path / "server.git", "rev-parse", "trunk") == git(out, "rev-parse", "HEAD")
        fork("v2.0")


@pytest.mark.parametrize("exists", [False, True])
def test_an_interruption_leaves_nothing_half_made(fork, tmp_path, monkeypatch, exists):
    def interrupt(*_):
        raise KeyboardInterrupt

    out = tmp_path / "parent/out"
    (out if exists else out.parent).mkdir(parents=True)
    monkeypatch.setattr(publishing, "_tags", interrupt)
    fork("publish", out, code=130)
    assert list(out.parent.rglob("*")) == [out] * exists


def test_a_topic_in_the_tools_place_is_refused(fork, out):
    fork.write("tools/rebase/mine.py", "")
    fork.commit("in-the-way")
    assert "in-the-way adds tools/rebase/mine.py" in fork("publish", out, code=2).err
    assert not out.exists()


def test_a_config_as_people_save_it_keeps_its_comments(fork, out, run):
    config = fork.root / "fork.toml"
    config.write_bytes(b"\xef\xbb\xbf# ours\r\nstandalone = false\r\n" + config.read_bytes())
    fork("publish", out)
    assert (out / "tools/rebase/fork.toml").read_text().startswith("standalone = true\n# ours\nformat")
    assert run("-C", out, "check").code == 0


@pytest.mark.skipif(PORT_PY.parent == HOME, reason="needs the project's own layout")
def test_the_whole_project_moves_under_tools_rebase_and_its_tests_run_there(fork, out):
    for name in ("tools", "tests", "docs", "docker", "benchmarks", "requirements"):
        shutil.copytree(HOME / name, fork.root / name)
    shutil.copy(HOME / "pyproject.toml", fork.root)
    git(fork.root, "init", "-q")
    (fork.root / ".git/info/exclude").write_text("*.key\n")
    (fork.root / "docker/private.key").write_text("")
    page = fork.root / "UPSTREAM.md"
    links = "See [how](docs/export.md) and [the code](vllm/a.py).\n[docs/topics.md](docs/topics.md)"
    page.write_text(f"{links}\n{page.read_text()}")
    fork("publish", out)
    home = out / "tools/rebase"
    top = {".git", ".github", "UPSTREAM.md", "requirements", "tools", "vllm"}
    assert {each.name for each in out.iterdir()} == top
    assert files_under(home / "docker") == files_under(HOME / "docker")
    assert "[how](tools/rebase/docs/export.md) and [the code](vllm/a.py)" in (out / "UPSTREAM.md").read_text()
    assert "[tools/rebase/docs/topics.md](tools/rebase/docs/topics.md)" in (out / "UPSTREAM.md").read_text()
    assert (home / "docs/topics.md").is_file()
    tests = ["tests/test_layers.py", "tests/ship/test_publish.py", "-k", "one_commit_per_topic or point_down"]
    done = subprocess.run([sys.executable, "-m", "pytest", *tests], cwd=home, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout
    assert git(out, "status", "--porcelain") == ""
