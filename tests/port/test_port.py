"""A port, its stops and its record."""

import json

import pytest

from support.releases import MODULE, STOCK, A, changed, resolve

GREET = MODULE[: MODULE.index("class")]


def test_each_outcome_is_reported_and_recorded(fork):
    new = changed(
        (GREET, ""),
        ("batch = queue[:limit]", "batch = list(queue[:limit])"),
        ("queue.clear()", "queue.drain()"),
        ("'up'", "'ready'"),
    )
    fork.start(
        STOCK, new | {"vllm/b.py": GREET, "requirements/cuda.txt": "numpy\nTorch == 2.14.0\ntriton>=3\n"}
    )
    fork.topic("same", "vllm/main.py", "'x'", "'y'")
    fork.topic("beside", A, "limit = 10", "limit = 16")
    fork.topic("follows", A, "name.strip()", "name.strip().lower()")
    fork.topic("absorbed", A, "queue.clear()", "queue.drain()")
    fork.write("vllm/extra.py", "EXTRA = 1\n")
    fork.topic("half", A, "'up'", "'ready'")
    result = fork("2.0", "--json", "--no-scan")
    expected = {
        "same": "unchanged",
        "beside": "adapted",
        "follows": "moved",
        "absorbed": "retired",
        "half": "shrunk",
    }
    assert result.outcomes == expected
    assert (result.json["old"], result.json["new"], result.json["head"]) == ("v1.0", "v2.0", fork.head)
    assert ".lower()" in fork.read("vllm/b.py")
    assert fork.git("rev-list", "--count", "v2.0..") == "4"
    assert fork.git("log", "-1", "--format=%(trailers:key=Cut-against,valueonly)").strip() == "v2.0"
    record = json.loads((fork.root / "ports/v2.0.json").read_text())
    assert (record["format"], record["proof"]["differing_files"]) == (1, 0)
    assert {topic["name"]: topic["outcome"] for topic in record["topics"]} == expected
    changes = [(each["name"], each["old"], each["new"]) for each in record["dependencies"]]
    assert changes == [("torch", "==2.13.0", "==2.14.0"), ("triton", None, ">=3")]
    assert "- `absorbed` retired: v2.0 has all of it" in (fork.root / "ports/v2.0.md").read_text()
    fork("check")
    clone = fork.clone("clone")
    clone("checkout")
    assert clone.head == fork.head


def test_a_port_to_the_pin_lays_out_verifies_and_changes_nothing(stopping):
    clone = stopping.clone("clone")
    assert "0 differing files" in clone("v1.0").out
    assert (clone.head, clone.files()) == (stopping.head, stopping.files())


def test_a_dry_run_shows_every_stop_with_its_knock_ons_and_moves_nothing(stopping):
    stopping.topic("on-top", A, "configured()", "configured(2)")
    stopping.topic("declared", "vllm/main.py", "'x'", "'y'", "Depends-On: on-top")
    stopping.topic("other", A, "'up'", "'alive'")
    before = stopping.state()
    result = stopping("latest", "--dry-run", "--json", code=3)
    waiting = {
        topic["name"]: topic.get("blocked_by", topic["outcome"]) for topic in result.json["topics"][1:]
    }
    assert waiting == {
        "clash": "stopped",
        "last": "unchanged",
        "on-top": "clash",
        "declared": "clash",
        "other": "stopped",
    }
    assert stopping.git("log", "--format=%s", result.json["head"]).split("\n")[:-1] == [
        "Fix last",
        "Fix first",
    ]
    screen = stopping("v3.0", "--dry-run", code=3).out
    assert screen.index("Stop at clash") < screen.index("It blocks on-top") < screen.index("Stop at other")
    assert stopping.state() == before


def test_a_stop_is_resolved_and_recorded(stopping):
    files = stopping.files()
    screen = stopping("v2.0", code=3).out
    for fact in ("Stop at clash", "Scheduler.schedule", "line 9", "+        limit = 20", "--continue -m"):
        assert fact in screen
    assert stopping.git("status", "--porcelain") == f"UU {A}"
    assert stopping.files() == files
    assert "stopped at clash" in stopping("status").out
    for refused in ("save", "checkout", "undo", "v3.0"):
        assert "port is in progress" in stopping(refused, code=2).err
    assert "conflict markers" in stopping("--continue", code=3).err
    resolve(stopping, "        limit = configured(20)")
    stopping.write("vllm/forgotten.py", "x = 1\n")
    assert "git add" in stopping("--continue", code=3).err
    stopping.git("add", "vllm/forgotten.py")
    result = stopping("--continue", "-m", "keep | the new default", "--json")
    assert result.outcomes == {"first": "unchanged", "clash": "adapted", "last": "unchanged"}
    assert stopping.git("status", "--porcelain", "--branch") == "## fork"
    assert b"forgotten" in stopping.topics()["clash.patch"]
    topic = json.loads((stopping.root / "ports/v2.0.json").read_text())["topics"][1]
    assert topic["resolution"] == "keep | the new default"
    cause = {key: topic["causes"][0][key] for key in ("symbol", "path", "change", "commit", "pr")}
    assert cause == {
        "symbol": "Scheduler.schedule",
        "path": A,
        "change": "changed",
        "commit": None,
        "pr": None,
    }
    assert "limit = 20" not in (stopping.root / "ports/v2.0.json").read_text()


def test_a_resolution_that_the_user_committed_counts_too(stopping):
    stopping("v2.0", code=3)
    resolve(stopping, "        limit = configured(20)")
    stopping.git("commit", "-qam", "wip")
    stopping("--continue")
    assert stopping.git("log", "--format=%s", "v2.0..").split("\n") == ["Fix last", "Fix clash", "Fix first"]


@pytest.mark.parametrize(
    ("slip", "complaint"),
    [
        (lambda fork: resolve(fork, "||||||| v1.0"), "conflict markers"),
        (lambda fork: resolve(fork, "        limit = ("), "not valid Python"),
        (lambda fork: (fork.engine / A).unlink(), "still in conflict"),
        (lambda fork: fork.git("reset", "-q", "--hard"), "--retire"),
    ],
)
def test_a_slip_at_a_stop_is_not_taken_for_a_resolution(fork, slip, complaint):
    fork.start(STOCK, changed(("limit = 10", "limit = 20"))).write("vllm/new.py", "NEW = 1\n")
    fork.topic("clash", A, "limit = 10", "limit = 16")
    fork("v2.0", code=3)
    slip(fork)
    assert complaint in fork("--continue", code=3).err


def test_a_person_can_retire_the_stopped_topic(stopping):
    stopping("v2.0", code=3)
    assert stopping("--retire", "-m", "20 will do", "--json").outcomes["clash"] == "retired"
    assert "limit = 20" in stopping.read(A)
    assert "20 will do" in (stopping.root / "ports/v2.0.md").read_text()


def test_abort_puts_everything_back_and_keeps_the_typing(stopping):
    before = stopping.state()
    stopping("v2.0", code=3)
    resolve(stopping, "        limit = 'half done'")
    stopping("--abort")
    assert stopping.state() == before
    stopping("v2.0", code=3)
    stopping("--abort")
    assert "half done" in stopping.git("show", f"refs/vllm-fork/aborted@{{1}}:{A}")


def test_a_conflict_without_markers_needs_a_decision(fork):
    fork.start({"x.bin": b"\0a"}, {"x.bin": b"\0c"}).write("x.bin", b"\0b")
    fork.commit("binary")
    fork("save")
    fork("v2.0", code=3)
    assert "still in conflict" in fork("--continue", code=3).err
    fork.git("checkout", "--theirs", "x.bin")
    fork.git("add", "x.bin")
    fork("--continue")
    assert (fork.engine / "x.bin").read_bytes() == b"\0b"


CLASHING = GREET.replace("name.strip()", "name.lstrip()")


@pytest.mark.parametrize(
    ("upstream", "change", "fact"),
    [
        (changed((GREET, "")), "removed", "removed it"),
        (
            changed(("def greet(", "def greet(name):\n    return _raw(name)\n\n\ndef _raw(")),
            "moved",
            "a.py::_raw",
        ),
        (
            changed((GREET, CLASHING.replace("(name)", "(name, *, loud)"))),
            "new signature",
            "def greet(name, *, loud)",
        ),
        (changed((GREET, CLASHING.replace("greet(", "welcome("))), "renamed", "vllm/a.py::welcome"),
        (changed((GREET, "")) | {"vllm/b.py": CLASHING}, "moved", "vllm/b.py::greet"),
    ],
)
def test_a_stop_says_what_upstream_did(fork, upstream, change, fact):
    fork.start(STOCK, upstream).topic("fix", A, "name.strip()", "name.strip().lower()")
    (cause,) = fork("v2.0", "--json", code=3).json["topics"][0]["causes"]
    assert (cause["symbol"], cause["change"]) == ("greet", change)
    assert fact in fork("status").out
    assert "<<<<<<< v2.0" in fork.read(fork("status", "--json").json["port"]["conflicts"][0])


def test_a_patched_function_that_lost_its_callers_is_reported(fork):
    fork.start(STOCK, STOCK | {"vllm/main.py": "from vllm.a import greet\n\nprint('x')  # was greet\n"})
    fork.topic("fix", A, "name.strip()", "name.strip().lower()")
    fork.topic("never-called", A, "'up'", "'ok'")
    (finding,) = fork("v2.0", "--json", "--no-scan").json["findings"]
    assert (finding["rule"], finding["severity"], finding["symbol"]) == (
        "uncalled-function",
        "warning",
        "greet",
    )


def test_unsaved_work_and_untracked_files_are_in_no_danger(fork):
    fork.start(STOCK, STOCK | {"new.csv": "theirs\n", ".gitignore": "*.csv\n"}).edit(A, "'up'", "'ok'")
    assert "uncommitted" in fork("v2.0", code=2).err
    fork.commit("fix")
    assert "save" in fork("v2.0", code=2).err
    fork("save")
    fork.write("new.csv", "mine\n")
    assert "new.csv" in fork("v2.0", code=2).err
    (fork.engine / "new.csv").rename(fork.engine / "notes.txt")
    fork("v2.0")
    assert fork.read("notes.txt") == "mine\n"


def test_keep_rejects_a_retirement_and_comments_in_fork_toml_stay(fork):
    fork.start(STOCK, changed(("'up'", "'ok'"))).topic("fix", A, "'up'", "'ok'")
    config = fork.root / "fork.toml"
    config.write_text(config.read_text().replace('"v1.0"', '"v1.0"  # ask ops'))
    assert "Did you mean fix" in fork("v2.0", "--keep", "fixx", code=2).err
    assert fork("v2.0", "--keep", "fix", "--json").outcomes != {"fix": "retired"}
    fork("v2.0")
    assert "fix.patch" in fork.topics()
    assert '"v2.0"  # ask ops' in config.read_text()


@pytest.mark.parametrize(
    ("file", "old", "new", "place", "command"),
    [
        ("engine/.git/vllm-fork/synced.json", '"digest"', '"digets"', "`digest`", "status"),
        ("engine/.git/vllm-fork/undo.json", '"kept": ', '"kept": 1, "x": ', "$.kept", "undo"),
        ("ports/cuts/index.json", '"revision": 1', '"revision": "1"', ".revision", "check"),
        ("ports/v2.0.json", '"outcome": "unchanged"', '"outcome": null', "$.topics[0].outcome", "review"),
    ],
)
def test_damage_to_a_stored_record_is_named_with_its_place(fork, file, old, new, place, command):
    fork.start(STOCK, changed(("'up'", "'ok'")))
    fork.topic("first", A, "name.strip()", "name.strip().lower()")
    fork("v2.0", "--no-scan")
    path = fork.root / file
    path.write_text(path.read_text().replace(old, new))
    error = fork(command, code=2).err
    assert f"{path.name} is damaged" in error
    assert place in error
