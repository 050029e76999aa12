"""engine/ to topics/ and back gives the same commits, whatever they hold and whoever runs it."""

import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vllm_fork.series.patch import Patch, tidy_author, tidy_message

LONG = "".join(f"upstream line {number}\n" for number in range(40))
IMAGE = random.Random(1).randbytes(4000) + b"\0"
STOCK = {
    "vllm/a.py": "A = 1\n",
    "long.txt": LONG,
    "other.txt": LONG.replace("upstream", "another"),
    "image.bin": IMAGE,
    "run.sh": "true\n",
    "dos.txt": b"one\r\ntwo\r\n",
    ".gitignore": "*.csv\n",
    ".gitattributes": "*.txt text eol=crlf\n*.py -diff\n",
    "shipped.csv": "1,2\n",
}
ODD_NAMES = ["a b.txt", 'quo"te', "tab\there", "new\nline", "ünï/çödé.py", "-rf", "b/ a/x", "[x]*", "end "]


def assert_same_in_a_clone(fork):
    clone = fork.clone(f"clone-{fork.head}")
    clone("checkout")
    assert clone.head == fork.head
    assert clone.state()[1] == fork.state()[1]
    (clone.root / "topics/series").unlink()
    clone("save")
    assert clone.topics() == fork.topics()


def make_every_kind_of_change(fork):
    for name in [*ODD_NAMES, os.fsdecode(b"latin-\xe9")]:
        fork.write(name, b"no newline at the end")
    fork.write("empty", b"")
    fork.write("new.bin", b"\0\1\2")
    fork.write("image.bin", IMAGE[:2000] + b"patched" + IMAGE[2000:])
    fork.write("dos.txt", b"one\r\n2\r\n")
    (fork.engine / "run.sh").chmod(0o755)
    (fork.engine / "link").symlink_to("vllm/a.py")
    fork.commit("additions")
    fork.git("mv", "long.txt", "moved here.txt")
    fork.git("mv", 'quo"te', "ünï/re named")
    fork.write("moved here.txt", LONG + "ours\n")
    fork.git("rm", "-q", "other.txt", "new.bin", "run.sh", "link")
    fork.write("run.sh/now-a-folder", "x\n")
    fork.write("link", "now a file\n")
    fork.commit("moves")
    fork.commit("nothing")


def test_every_kind_of_change_survives(fork):
    make_every_kind_of_change(fork.start(STOCK))
    trees = fork.git("log", "--format=%T")
    fork("save")
    assert fork.git("log", "--format=%T") == trees
    assert fork.read("shipped.csv") == "1,2\n"
    assert_same_in_a_clone(fork)


def test_patches_hold_next_to_nothing_of_upstream(fork):
    make_every_kind_of_change(fork.start(STOCK))
    fork("save")
    patches = b"".join(fork.topics().values())
    assert patches.count(b"upstream line") == 2  # One of context, and one in the hunk's heading.
    assert b"another line" not in patches
    assert len(patches) < len(IMAGE) + 2000


def test_the_users_git_config_changes_nothing(fork, tmp_path, monkeypatch):
    make_every_kind_of_change(fork.start(STOCK))
    fork("save")
    hooks = tmp_path / "hooks"
    hooks.mkdir()
    for hook in ("reference-transaction", "post-checkout"):
        (hooks / hook).write_text("#!/bin/sh\nexit 1\n")
        (hooks / hook).chmod(0o755)
    (tmp_path / "home/.gitconfig").write_text(
        f"[core]\nautocrlf=true\nquotePath=false\nabbrev=5\nhooksPath={hooks}\nsymlinks=false\n"
        "[diff]\nnoprefix=true\ncontext=9\nrenames=false\nalgorithm=histogram\nsuppressBlankEmpty=true\n"
        "[commit]\ngpgSign=true\n[init]\ndefaultBranch=trunk\n[user]\nuseConfigOnly=true\n"
    )
    monkeypatch.setenv("GIT_DIFF_OPTS", "-u7")
    assert_same_in_a_clone(fork)


def test_a_message_keeps_what_git_am_would_lose(fork):
    fork.start(STOCK).write("vllm/a.py", "A = 2\n")
    message = (
        "[Bugfix] Re: ünï\nsecond subject line\n\nFrom here on\n---\n>--- quoted\n# not a comment\n"
        "diff --git a/x b/x\n\nTopic: kept\nUpstream-Status: Pending\n"
    )
    fork.git("commit", "-qa", "--cleanup=verbatim", "-m", message, "--date=2020-02-03T04:05:06-0330")
    fork("save")
    assert fork.git("log", "-1", "--format=%B") == message + "Cut-against: v1.0\n"
    assert fork.git("log", "-1", "--format=%an %aI") == "Tester 2020-02-03T04:05:06-03:30"
    assert_same_in_a_clone(fork)


def test_any_commit_is_saved_under_a_name_of_its_own(fork):
    fork.start(STOCK)
    for message in ("[Core] Go faster!", "go faster", "x\n\nTopic: ../../Evil Name", "x\n\nTopic: go-faster"):
        fork.git("commit", "-q", "--allow-empty", "-m", message)
    fork("save")
    names = [topic["name"] for topic in fork("status", "--json").json["topics"]]
    assert names == ["go-faster-2", "go-faster-3", "evil-name", "go-faster"]
    assert_same_in_a_clone(fork)


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\n\n" + data + b"\n\n",
        lambda data: data.rstrip(b"\n"),
        lambda data: data.replace(b" \n", b"\n"),
        lambda data: data.decode().encode("utf-16"),
    ],
)
def test_files_as_editors_save_them_read_the_same(fork, resave):
    fork.start({"vllm/a.py": "A = 1\n\nB = 2\n"}).topic("one", "vllm/a.py", "B = 2", "B = 3")
    clone = fork.clone("clone")
    for path in ("fork.toml", "UPSTREAM.md", "topics/series", "topics/one.patch"):
        (clone.root / path).write_bytes(resave((clone.root / path).read_bytes()))
    clone("check")
    assert clone.head == fork.head


LINES = st.sampled_from(
    ["", " ", "---", ">---", "From x", "diff --git a b", "# x", "Topic: t", " é\t", "a\rb"]
)


@settings(max_examples=300)
@given(st.lists(LINES | st.text(max_size=8), max_size=8), st.text(max_size=8), st.integers(-9, 2**40))
def test_any_message_and_author_survive_a_patch_file(lines, name, seconds):
    patch = Patch(tidy_author(f"{name} <a@b> {seconds} +0545"), tidy_message("\n".join(lines)), b"")
    assert Patch.parse(patch.render()) == patch
