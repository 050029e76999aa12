import os
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from support.releases import STOCK, A, changed
from support.workspace import files_under, git
from vllm_fork.git.objects import EXECUTABLE, FILE, Commit, Entry, Store
from vllm_fork.git.repo import Repo
from vllm_fork.series.topic import Series, Topic
from vllm_fork.ship.export.series import export_series
from vllm_fork.upstream.release import Pin

VERSION = "vllm/_version.py"


@pytest.fixture
def fork(fork):
    native = {"csrc/ops.cu": "int a;\n", "csrc/cpu/ops.cpp": "int b;\n"}
    fork.start(STOCK | native)
    fork.topic("limit", A, "limit = 10", "limit = 11")
    fork.write("vllm/new/__init__.py", "")
    fork.write("vllm/new/code.py", "X = 1\n")
    fork.write("tests/test_new.py", "def test_new(): pass\n")
    fork.topic("more", A, "limit = 11", "limit = 12")
    return fork


@pytest.fixture
def out(tmp_path):
    return tmp_path / "it's out"


def export(fork, out, form, code=0):
    return fork("export", "--series", "-o", out, "--as", form, "--json", code=code).json


def install(folder, files=STOCK, version="1.0"):
    files = files | {"vllm/__init__.py": "", VERSION: f"__version__ = version = '{version}'\n"}
    (folder / "vllm").mkdir(parents=True)
    for path, text in files.items():
        if path.startswith("vllm/"):
            (folder / path).write_text(text)
    return folder


def follow(done, folder):
    """Runs the printed commands, with `folder` as site-packages and as the working directory."""
    variables = {"PYTHONPATH": str(folder), "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    variables |= {"GIT_COMMITTER_NAME": "Tester", "GIT_COMMITTER_EMAIL": "tester@example.invalid"}
    script = " && ".join(done["commands"])
    return subprocess.run(["sh", "-c", script], cwd=folder, env=os.environ | variables, capture_output=True)


@pytest.mark.parametrize("form", ["site-packages", "overlay"])
def test_the_printed_commands_turn_the_stock_package_into_the_forks(fork, out, tmp_path, form):
    before = fork.state()
    done = export(fork, out, form)
    assert (done["left_out"], done["findings"], fork.state()) == (["tests/test_new.py"], [], before)
    site = install(tmp_path / "site", version="1.0+cpu")
    assert follow(done, site).returncode == 0
    assert files_under(site / "vllm", ["_version.py"]) == files_under(fork.engine / "vllm")
    assert b"not as in stock v1.0:\n  vllm/a.py" in follow(done, site).stderr


@pytest.mark.parametrize("form", ["mail", "site-packages", "overlay"])
@pytest.mark.parametrize(
    ("files", "version", "message"),
    [
        (STOCK, "2.0", b"is for vLLM v1.0"),
        (STOCK, "1.0.dev3+gabc", b"has 1.0.dev3"),
        (changed(("'up'", "'ok'")), "1.0", b"vllm/a.py"),
    ],
)
def test_another_release_is_refused_and_left_alone(fork, out, tmp_path, form, files, version, message):
    site = install(tmp_path / "site", files, version)
    before = files_under(site)
    result = follow(export(fork, out, form), site)
    assert (result.returncode, files_under(site)) == (1, before)
    assert message in result.stderr


def test_mail_gives_the_same_commits_to_git_am_and_to_import(fork, out, tmp_path):
    fork.edit(A, "'up'", "'down'")
    fork.git("commit", "-qam", "[Core][V1] Tagged\n\nTopic: tagged\nUpstream-Status: Pending")
    fork("save")
    done = export(fork, out, "mail")
    assert (out / "series").read_text() == "0001-limit.patch\n0002-more.patch\n0003-tagged.patch\n"
    git(tmp_path, "clone", "-q", "-b", "v1.0", fork.engine, "clone")
    assert follow(done, tmp_path / "clone").returncode == 0
    log = ("log", "--format=%T %an %at %B")
    assert git(tmp_path / "clone", *log) == fork.git(*log)

    other = type(fork)(tmp_path / "other", fork.index)
    other("init", "v1.0")
    other("import", out)
    log = ("log", "--format=%T %an %at %s %(trailers:key=Topic)")
    assert other.git(*log) == fork.git(*log)


@pytest.mark.parametrize(
    ("form", "path", "content", "rule", "code"),
    [
        ("overlay", "csrc/ops.cu", "int c;\n", "compiled-source", 1),
        ("site-packages", "csrc/cpu/ops.cpp", "int c;\n", "compiled-source", 0),
        ("site-packages", "requirements/cuda.txt", "scipy\n", "requirements", 0),
        ("site-packages", "vllm/table.bin", b"\0\1", "binary-file", 1),
        ("overlay", "vllm/main.py", None, "deleted-file", 1),
    ],
)
def test_what_cannot_go_is_named_and_the_rest_applies(fork, out, tmp_path, form, path, content, rule, code):
    if content is None:
        fork.git("rm", "-q", path)
    else:
        fork.write(path, content)
    fork.commit("odd")
    done = export(fork, out, form, code)
    assert [(each["rule"], each["path"], each["topic"]) for each in done["findings"]] == [(rule, path, "odd")]
    assert follow(done, install(tmp_path / "site")).returncode == 0
    assert export(fork, out, "mail")["findings"] == []


def test_exporting_again_drops_old_files_and_keeps_edits(fork, out):
    export(fork, out, "overlay")
    fork.git("reset", "-q", "--hard", "HEAD~")
    export(fork, out, "overlay")
    assert os.listdir(out / "vllm") == ["a.py"]
    (out / A).write_text("mine")
    assert "has been edited" in fork("export", "--series", "-o", out, "--as", "overlay", code=2).err
    assert (out / A).read_text() == "mine"


@pytest.mark.parametrize("words", ["", "--series", "limit --series -o x", "limit --as overlay"])
def test_options_that_do_not_go_together(fork, words):
    fork("export", *words.split(), code=2)


PIECES = st.sampled_from([b"a", b"\n", b"\r\n", b"\xe9", b"-- ", b"--- a/b.py\n", b"\\"])
CONTENT = st.tuples(st.sampled_from([FILE, EXECUTABLE]), st.lists(PIECES, max_size=6).map(b"".join))
SPACED = "vllm/E=8,N=[1, 2].json"
PATHS = st.sampled_from(["vllm/b.py", "vllm/sub/é.py", "vllm/vllm/b.py", SPACED, "b.py"])
EDITS = st.dictionaries(PATHS, st.none() | CONTENT, max_size=3)


def test_any_series_comes_through_patch(tmp_path_factory):
    store = Store(Repo.create(tmp_path_factory.mktemp("objects"), bare=True))
    author = "A <a@example.invalid> 1700000000 +0000"

    def package(tree):
        below = tree.below("vllm")
        return {path: (entry.mode, below.read(path)) for path, entry in below.files().items()}

    @settings(max_examples=40)
    @example([{}, {SPACED: (FILE, b"")}, {SPACED: (EXECUTABLE, b"")}, {SPACED: None}])
    @example([{}, {SPACED: (FILE, b"a")}, {SPACED: (EXECUTABLE, b"a")}, {SPACED: (FILE, b"b")}])
    @given(st.lists(EDITS, min_size=2, max_size=4))
    def check(steps):
        tree = store.empty_tree().edited({"vllm/__init__.py": Entry(FILE, store.write("blob", b""))})
        commits = []
        for edits in steps:
            entries = {p: new and Entry(new[0], store.write("blob", new[1])) for p, new in edits.items()}
            tree = tree.edited(entries)
            commits.append(store.write_commit(Commit(tree.oid, tuple(commits[-1:]), author, "Fix\n")))
        pairs = enumerate(zip(commits[1:], commits, strict=False))
        topics = tuple(Topic(f"t{number}", author, "Fix\n", *pair) for number, pair in pairs)
        export = export_series(store, Series(Pin("v1.0"), commits[0], topics), "site-packages")

        site = tmp_path_factory.mktemp("site")
        for path, (mode, data) in package(store.tree_of(commits[0])).items():
            (site / path).parent.mkdir(exist_ok=True)
            (site / path).write_bytes(data)
            (site / path).chmod(int(mode[-3:], 8))
        for name in export.patches:
            subprocess.run(["patch", "-tp1", "-F0", "-d", site], input=export.files[name], check=True)
        found = {p: (f"{(site / p).stat().st_mode:o}", data) for p, data in files_under(site).items()}
        assert found == package(tree)

    check()


def test_importing_an_overlay_leaves_the_exports_check_out(fork, out):
    export(fork, out, "overlay")
    fork.git("reset", "--hard", "v1.0")
    fork("save")
    fork("import", out)
    imported = fork.git("diff", "--name-only", "v1.0").split()
    assert "vllm/new/code.py" in imported
    assert [path for path in imported if "check" in path] == []


@pytest.mark.parametrize("place", [".", "topics", "engine", "engine/vllm/new"])
def test_the_forks_own_folders_are_refused(fork, place):
    before = fork.state()
    assert "the fork's own files" in export(fork, fork.root / place, "overlay", code=2)["error"]
    assert fork.state() == before


@pytest.mark.parametrize(("form", "stray"), [("mail", "0009-mine.patch"), ("overlay", "vllm/deep/mine.py")])
def test_a_file_that_would_be_applied_along_is_refused(fork, out, form, stray):
    export(fork, out, form)
    (out / "Dockerfile").write_text("")
    export(fork, out, form)
    (out / stray).parent.mkdir(exist_ok=True)
    (out / stray).write_text("")
    assert stray in export(fork, out, form, code=2)["error"]
