"""Importing on top of earlier imports, and the names and messages that make that work."""

import pytest

from support.patches import FIXED, diff, imported, put, refused
from support.releases import MODULE, STOCK, A, changed

NEW = "vllm/case.py"
ADD = diff("", "A = 1\nB = 2\n", ("/dev/null", f"b/{NEW}"))
EDIT = diff("A = 1\nB = 2\n", "A = 1\nB = 3\n", (f"a/{NEW}", f"b/{NEW}"))


@pytest.fixture
def fork(fork):
    fork.release("1.0", STOCK)
    fork.release("2.0", changed(("queue[:limit]", "list(queue)[:limit]")))
    fork("init", "v1.0")
    return fork


def test_a_base_does_not_hide_the_forks_topics(fork):
    fork("import", put("1-add.patch", ADD))
    assert imported(fork, "--base", "v1.0", put("2-edit.patch", EDIT)) == ["edit"]


def test_a_folder_again_adds_only_what_is_new_even_after_a_port(fork):
    for name, patch in {
        "1-add": ADD,
        "2-edit": EDIT,
        "3-raise": diff(),
        "4-lower": diff(FIXED, MODULE),
    }.items():
        put(f"p/{name}.patch", patch)
    assert len(imported(fork, "p")) == 4
    assert imported(fork, "p", "--base", "v1.0") == []
    fork("v2.0", "--no-scan")
    put("p/5-greet.patch", diff(new=MODULE.replace("hello", "hi")))
    assert imported(fork, "p") == ["greet"]
    assert imported(fork, put("renamed.patch", ADD)) == []


def test_a_new_version_replaces_its_topic_in_place(fork):
    fork("import", put("p/1-raise-0.35.0.patch", diff()))
    fork.write("tests/test_raise.py", "")
    fork.git("add", "-A")
    fork.git("commit", "-q", "--amend", "--no-edit")
    fork.topic("later", A, "hello", "hi")
    put("q/7-raise-0.36.0.patch", diff(new=MODULE.replace("= 10", "= 30")))
    put("q/8-add.patch", ADD)
    assert "--replace" in refused(fork, "q")
    assert imported(fork, "q", "--replace") == ["raise", "add"]
    assert [topic["name"] for topic in fork("status", "--json").json["topics"]] == ["raise", "later", "add"]
    assert fork.read(A) == MODULE.replace("= 10", "= 30").replace("hello", "hi")
    assert (fork.engine / "tests/test_raise.py").exists()
    state = fork.state()
    assert imported(fork, "q", "--replace") == []
    assert fork.state() == state


def test_replacing_leaves_other_topics_alone_and_can_skip(fork):
    fork("import", put("raise-2.patch", diff()))
    assert imported(fork, put("raise.patch", ADD), "--replace") == ["raise"]
    assert fork.read(A) == FIXED
    put("raise-2.patch", diff(MODULE.replace("hello", "howdy"), MODULE))
    assert "by hand" in refused(fork, "raise-2.patch", "--replace")
    fork("import", "raise-2.patch", "--replace", "--skip-bad", code=1)
    assert fork.read(A) == FIXED


def test_an_overlay_again(fork):
    fork("import", put(f"o/{A}", FIXED).partition("/")[0])
    put(f"o/{A}", MODULE.replace("= 10", "= 30"))
    assert imported(fork, "o", "--replace") == ["o"]
    fork.topic("later", A, "= 30", "= 40")
    assert imported(fork, "o") == []


def test_each_file_may_have_a_base(fork):
    newer = changed(("queue[:limit]", "list(queue)[:limit]"))[A]
    put("p/1.patch", diff(newer, newer.replace("hello", "hi"), context=0))
    put("p/2.patch", ADD)
    topics = fork("import", "p", "--base", "1.patch=v2.0", "--base", "v1.0", "--json").json["topics"]
    assert [topic["how"] for topic in topics] == ["cut against v2.0", "cut against v1.0"]
    assert "none of the files" in refused(fork, "p", "--base", "typo.patch=v2.0")
    put(f"o/{A}", newer)
    assert imported(fork, "o") == []
    assert imported(fork, "o", "--base", "vllm/*.py=v1.0") == ["o"]


def test_trailers_come_from_the_patch_then_the_user_then_the_defaults(fork):
    put("p/1.patch", "Raise it\n\nUpstream-Status: Denied\n\n" + diff())
    put("p/2.patch", ADD)
    fork("import", "p", "--trailer", "Upstream-Status: Inappropriate [ours]", "--trailer", "Theme=Local")
    second, first, _ = fork.git("log", "--format=%B%x00").split("\0", 2)
    assert "Status: Denied" in first and "Inappropriate" not in first and "Theme: Local" in first
    assert "Status: Inappropriate [ours]" in second and "Test: none [" in second
    fork("check")
    for trailer in ("Topic: all", "no colon", "Theme: a\nb"):
        assert "not a trailer" in refused(fork, "p", "--trailer", trailer)


WRAPPED = "Count things, in a sentence that is wrapped\nover two lines. A second one follows.\n\n"
MAIL = "From: A <a@example.invalid>\nSubject: [PATCH] {}\n\n"
LONG = "[Bugfix] Stop the scheduler from starving preempted requests (#123)"


@pytest.mark.parametrize(
    "file, prose, name, subject",
    [
        ("my_fix-0.35.0", WRAPPED, "my-fix", "Count things, in a sentence that is wrapped over two lines"),
        ("03-vllm-v0.35-my-fix", "word " * 40 + "\n\n", "my-fix", "My fix"),
        ("0.35.0-my-fix", "", "my-fix", "My fix"),
        ("glm-4.5-qwen3-0.6b", "Short\n\n", "glm-4-5-qwen3-0-6b", "Short"),
        ("x", MAIL.format(LONG), "stop-the-scheduler-from-starving", LONG),
    ],
)
def test_subjects_are_short_and_names_outlast_a_release(fork, file, prose, name, subject):
    assert imported(fork, put(f"{file}.patch", prose + ADD)) == [name]
    assert fork.git("log", "-1", "--format=%s") == subject
