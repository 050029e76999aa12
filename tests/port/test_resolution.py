"""What `--continue` refuses, and that following each hint keeps the person's work."""

import re

import pytest

from support.releases import STOCK, A, changed, resolve

RESOLVED = "        limit = 21"


@pytest.fixture
def stopped(fork):
    fork.start(STOCK, changed(("limit = 10", "limit = 20")))
    fork.topic("below", A, "queue.clear()", "queue.drain()")
    fork.write("vllm/new.py", "X = 1\n")
    fork.write("vllm/new.json", "{}\n")
    fork.write("tests/bad_input.py", "def (\n")
    fork.topic("clash", A, "limit = 10", "limit = 11")
    fork("v2.0", code=3)
    resolve(fork, RESOLVED)
    return fork


def follow_hint(fork):
    hint = re.search(r"`git ([^`]+)`", fork("--continue", "-m", "why", code=3).err)
    fork.git(*hint[1].split())


def assert_finishes_whole(fork):
    fork("--continue")
    patch = fork.topics()["clash.patch"].decode()
    assert f"+{RESOLVED}\n" in patch
    assert "+X = 1" in patch


@pytest.mark.parametrize("paths", [[], ["vllm/new.py"]])
def test_work_in_a_stash_is_not_dropped(stopped, paths):
    stopped.git("add", "-A")
    stopped.git("stash", "push", "--", *paths)
    follow_hint(stopped)
    assert_finishes_whole(stopped)


def test_an_amended_commit_is_found_again_even_from_another_branch(stopped):
    stopped.git("commit", "-qa", "--amend", "--no-edit")
    stopped.git("checkout", "-q", "fork")
    follow_hint(stopped)
    follow_hint(stopped)
    assert_finishes_whole(stopped)


def test_leftover_markers_and_invalid_files_are_refused(stopped):
    for marker in ("=======", "    =======\r", ">>>>>>>", "  <<<<<<< v2.0"):
        stopped.write(A, (text := stopped.read(A)) + f'"""\n{marker}\n"""\n')
        assert f"conflict markers in {A}" in stopped("--continue", code=3).err
        stopped.write(A, text)
    for path, language in (("vllm/new.py", "Python"), ("vllm/new.json", "JSON")):
        stopped.write(path, (text := stopped.read(path)) + "(\n")
        assert f"{path} is not valid {language}" in stopped("--continue", code=3).err
        stopped.write(path, text)
    assert_finishes_whole(stopped)


def test_check_tells_a_leftover_separator_from_an_underline(fork):
    fork.start(STOCK)
    fork.topic("heading", A, "def health():", 'def health():\n    """\nReturns\n=======\n    """')
    fork("check")
    fork.topic("leftover", "requirements/cuda.txt", "numpy", "=======\nnumpy")
    assert "conflict markers in requirements/cuda.txt" in fork("check", code=1).out


@pytest.mark.parametrize("also_edit", [False, True])
def test_a_renamed_topic_keeps_its_cuts(stopped, also_edit):
    stopped("--continue")
    if also_edit:
        stopped.write("vllm/new.py", "X = 2\n")
    stopped.git("commit", "-qa", "--amend", "-m", "Other words\n\nTopic: renamed")
    stopped("save")
    stopped("v1.0")
    assert "limit = 11" in stopped.read(A)
    assert stopped.read("vllm/new.py") == ("X = 2\n" if also_edit else "X = 1\n")
    stopped("v2.0")
    assert sorted(stopped.topics()) == ["below.patch", "renamed.patch", "series"]
