"""Patches and overlays that were cut against another release than the pin."""

import shutil

import pytest

from support.git_upstream import GitUpstream
from support.patches import FIXED, diff, imported, put, refused
from support.releases import MODULE, STOCK, A, changed

BODY = "".join(f"    step_{number} = prepare(request, {number})\n" for number in range(9))
NEAR = ("queue[:limit]", "list(queue)[:limit]")
TITLE = ("name.strip()", "name.strip().title()")


def start(fork, tag, *releases):
    for number, files in enumerate(releases, 1):
        fork.release(f"{number}.0", files)
    fork("init", tag)


def function(name, body=BODY):
    return f"def {name}(request):\n{body}\n\n"


def fixed(text):
    return text.replace("request, 5)", "request, 55)", 1)


@pytest.mark.parametrize("pin", ["v1.0", "v5.0"])
def test_the_release_is_found_and_the_patches_are_carried(fork, pin):
    far = changed(NEAR)
    start(fork, pin, far, far, STOCK, far, far)
    put("p/1.patch", diff())
    put("p/2.patch", diff(FIXED, FIXED.replace("= 20", "= 30")))
    topics = fork("import", "p", "--json").json["topics"]
    assert [topic["how"] for topic in topics] == ["cut against v3.0"] * 2
    assert fork.read(A) == changed(NEAR, ("= 10", "= 30"))[A]


def test_a_patch_follows_its_file(fork):
    start(fork, "v2.0", STOCK, {"vllm/core/b.py": MODULE})
    fork("import", put("x.patch", diff()))
    assert fork.read("vllm/core/b.py") == FIXED


@pytest.mark.parametrize("from_git", [False, True])
def test_a_hunk_never_goes_into_a_look_alike(fork, tmp_path, from_git):
    old = function("chat") + function("completion")
    new = function("chat", BODY.replace("request, 3)", "request, 33)")) + function("completion")
    start(fork, "v2.0", {A: old}, {A: new})
    theirs = GitUpstream(tmp_path / "theirs", {A: old})
    (theirs.path / A).write_text(fixed(old))
    fork("import", put("x.patch", theirs.git("diff") + "\n" if from_git else diff(old, fixed(old))))
    assert fork.read(A) == fixed(new)


def test_nor_when_its_function_is_gone(fork):
    old = function("other", "    pass\n") + function("chat") + function("completion")
    start(fork, "v2.0", {A: old}, {A: function("completion")})
    assert "conflicts with v2.0 at chat" in refused(fork, put("x.patch", diff(old, fixed(old))))


@pytest.mark.parametrize("edited", ["request, 3)", "request, 33)"])
def test_nor_when_a_twin_has_taken_its_line(fork, edited):
    old = function("chat")
    new = old.replace("request, 3)", edited)
    start(fork, "v2.0", {A: old}, {A: function("batch") + new})
    put("x.patch", diff(old, fixed(old)))
    assert "several places" in refused(fork, "x.patch")
    fork("import", "x.patch", "--base", "v1.0")
    assert fork.read(A) == function("batch") + fixed(new)


def test_nor_when_its_release_is_unknown(fork):
    old = function("chat") + function("completion")
    start(fork, "v1.0", {A: old.replace("request, 3)", "request, 33)", 1)})
    assert "look-alike" in refused(fork, put("x.patch", diff(old, fixed(old))))


def test_twins_are_told_apart_by_line_on_the_pin_itself(fork):
    text = function("chat") + function("completion")
    start(fork, "v1.0", {A: text})
    fork("import", put("x.patch", diff(text, function("chat") + fixed(function("completion")))))
    assert fork.read(A) == function("chat") + fixed(function("completion"))


def test_a_backport_that_the_pin_has_is_skipped(fork):
    start(fork, "v2.0", STOCK, changed(NEAR, ("= 10", "= 20")))
    assert imported(fork, put("x.patch", diff())) == []


def test_an_overlay_keeps_only_its_own_change_and_says_what_it_undid(fork):
    core = {"vllm/v1/core.py": function("run")}
    newest = changed(TITLE, ("'up'", "'fine'")) | {"vllm/v1/core.py": function("run") + "LATE = 1\n"}
    start(fork, "v4.0", STOCK, changed(TITLE) | core, newest, newest | {"x.txt": "x\n"})
    put("ours/vllm/a.py", "\ufeff" + FIXED.replace("\n", "\r\n"))
    put("ours/vllm/v1/core.py", fixed(function("run")))
    put("ours/vllm/v1/own.py", "OWN = 1\n")
    put("ours/vllm/main.py", STOCK["vllm/main.py"])
    put("ours/vllm/__pycache__/a.pyc", b"\0")
    said = fork("import", "ours", "--dry-run").out
    assert "between v1.0 and v4.0: greet (line 2, +1 -1), health (line 20, +1 -1)" in said
    [topic] = fork("import", "ours", "--json").json["topics"]
    assert {
        file["path"]: (file["base"], file["own_change"], len(file["undone"])) for file in topic["files"]
    } == {
        A: ("v1.0", True, 2),
        "vllm/v1/core.py": ("v2.0", True, 1),
        "vllm/v1/own.py": (None, True, 0),
        "vllm/main.py": ("v4.0", False, 0),
    }
    assert fork.read(A) == newest[A].replace("= 10", "= 20")
    assert fork.read("vllm/v1/core.py") == fixed(newest["vllm/v1/core.py"])
    assert fork.git("diff", "--name-only", "v4.0").split() == [A, "vllm/v1/core.py", "vllm/v1/own.py"]


@pytest.mark.parametrize("name", ["core/b.py", "b.py", "lib/python3.12/site-packages/vllm/core/b.py"])
def test_an_overlay_may_be_laid_out_in_any_way(fork, name):
    start(fork, "v1.0", {"vllm/core/b.py": MODULE, "vllm/other/b.py": BODY})
    put(f"ours/{name}", FIXED)
    fork("import", "ours")
    assert fork.read("vllm/core/b.py") == FIXED


def test_an_overlays_own_package_does_not_replace_upstreams_namesakes(fork):
    start(fork, "v1.0", STOCK)
    put("ours/vllm/a.py", FIXED)
    put("ours/plugin/main.py", "OWN = 1\n")
    fork("import", "ours")
    assert fork.git("diff", "--name-only", "v1.0").split() == ["plugin/main.py", A]


@pytest.mark.parametrize(
    ("old", "new"), [("\n", "\r"), (":\n", ":  \n"), ("\n\n", "\n  \n"), ("'up'\n", "'up'")]
)
def test_what_an_editor_did_to_an_overlay_is_no_change_of_its_own(fork, old, new):
    start(fork, "v1.0", STOCK)
    assert "is empty" in refused(fork, put("ours/vllm/a.py", "").partition("/")[0])
    put("ours/vllm/a.py", FIXED.replace(old, new))
    fork("import", "ours")
    assert (fork.engine / A).read_bytes() == FIXED.encode()


def test_an_overlay_from_a_newer_release_brings_none_of_it(fork):
    start(fork, "v1.0", STOCK, changed(TITLE))
    assert "--base v1.0" in fork("import", put("a.py", FIXED.replace(*TITLE))).out
    assert fork.read(A) == FIXED


def test_an_overlay_that_cannot_be_placed_is_refused(fork, tmp_path):
    start(fork, "v2.0", STOCK, changed(TITLE, ("= 10", "= 5")))
    put("ours/vllm/a.py", FIXED)
    shutil.move(fork.index.folder / "files", tmp_path / "away")
    assert "cannot be determined" in refused(fork, "ours")
    shutil.move(tmp_path / "away", fork.index.folder / "files")
    assert "conflicts with v2.0 at Scheduler.schedule" in refused(fork, "ours")
    assert "does not say where it goes" in refused(fork, put("mine.py", "X = 1\n"))
    (tmp_path / "ours/vllm/secret.py").symlink_to(tmp_path / "mine.py")
    assert "leads out of" in refused(fork, "ours")
