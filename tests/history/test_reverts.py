"""Topics that take back upstream's later changes."""

import shutil

import pytest

from support.releases import MODULE, STOCK, A, changed

GUARD = ("        limit = 10\n", "        limit = 10\n        assert queue is not None\n")
TITLE = ("name.strip()", "name.strip().title()")
LATER = {"vllm/later.py": "X = 1\n"}
STALE = MODULE.replace("'up'", "'well'")


def taken(result, rule="takes-back-upstream"):
    return [each for each in result.json["findings"] if each["rule"] == rule]


def start(fork, tag, *releases):
    for number, files in enumerate(releases, 1):
        fork.release(f"{number}.0", files)
    fork("init", tag)


def lay_over(fork, text=STALE):
    fork.write(A, text)
    fork.commit("stale")
    fork("save")


def cached(tmp_path):
    return sorted(path.name.partition("-")[0] for path in tmp_path.glob("cache/*/releases/vllm/*.git"))


def test_a_stale_file_is_reported_by_check_and_by_ports(fork):
    newer = changed(GUARD, TITLE)
    start(fork, "v4.0", STOCK, changed(GUARD), newer, newer, newer | LATER)
    lay_over(fork)
    for words in (["check"], ["v5.0", "--dry-run"], ["v5.0"]):
        [finding] = taken(fork(*words, "--json"))
        assert (finding["path"], finding["topic"], finding["symbol"]) == (A, "stale", "greet")
        assert (
            "between v1.0 and v4.0: greet (line 2, +1 -1), Scheduler.schedule (line 10" in finding["message"]
        )
    assert not taken(fork("v4.0", "--json")), "A recorded cut has been looked at before."
    assert not taken(fork("v4.0", "--dry-run", "--no-scan", "--json"))


def test_a_stop_resolved_by_keeping_the_old_file_is_reported(fork):
    fork.start(STOCK, changed(TITLE, ("'up'", "'fine'"))).topic("well", A, "'up'", "'well'")
    fork("v2.0", code=3)
    fork.git("checkout", "--theirs", A)
    [finding] = taken(fork("--continue", "--json"))
    assert "1 change that upstream made to vllm/a.py between v1.0 and v2.0: greet" in finding["message"]


def test_a_proper_resolution_is_not(fork):
    fork.start(STOCK, changed(TITLE, ("'up'", "'fine'"))).topic("well", A, "'up'", "'well'")
    fork("v2.0", code=3)
    fork.write(A, STALE.replace(*TITLE))
    assert not taken(fork("--continue", "--json"))


def test_a_change_that_the_target_lacks_is_not_taken_back_there(fork):
    start(fork, "v3.0", STOCK, STOCK | LATER, changed(GUARD))
    lay_over(fork)
    assert not taken(fork("v1.0", "--json"))


@pytest.mark.parametrize(
    "edits",
    [
        [("limit = 10", "limit = 20")],
        [("limit = 10", "limit = os.cpu_count()"), ("def greet", "import os\n\n\ndef greet")],
        [("limit = 10", "limit = max(10, len(queue))"), ("'up'", "'up'.upper()")],
    ],
)
def test_ordinary_topics_fetch_nothing_extra(fork, tmp_path, edits):
    start(fork, "v2.0", STOCK, changed(GUARD), changed(GUARD) | LATER)
    for edit in edits:
        fork.edit(A, *edit)
    lay_over(fork, fork.read(A))
    assert not taken(fork("check", "--json")) and not taken(fork("v3.0", "--json", code=None))
    assert cached(tmp_path) == ["v2.0", "v3.0"]


def test_rewording_upstreams_new_line_or_deleting_an_old_one_takes_nothing_back(fork):
    start(fork, "v2.0", STOCK, changed(GUARD))
    fork.edit(A, "assert queue is not None", "assert queue")
    lay_over(fork, fork.read(A).replace("        queue.clear()\n", ""))
    assert not taken(fork("check", "--json"))


def test_a_revert_that_says_so_is_not_silent(fork):
    start(fork, "v2.0", STOCK, changed(GUARD))
    lay_over(fork, MODULE)
    assert taken(fork("check", "--json"))
    fork.git("commit", "-q", "--amend", "-m", "Revert the guard\n\nTopic: stale")
    fork("save")
    assert not taken(fork("check", "--json", code=1))


@pytest.mark.parametrize("lost", ["simple", "files"])
def test_a_release_that_cannot_be_fetched_is_said_and_stops_nothing(fork, lost):
    start(fork, "v2.0", STOCK, changed(GUARD))
    lay_over(fork)
    shutil.rmtree(fork.index.folder / lost)
    [finding] = taken(fork("check", "--json"), "take-back-not-checked")
    assert "It was not checked whether stale" in finding["message"]


def test_under_a_bare_commit_the_releases_before_it_are_compared(fork, up):
    up.release("v1.0")
    up.edit("Guard (#1)", *GUARD)
    fork("init", "main", "--upstream", up.path)
    lay_over(fork)
    assert f"between v1.0 and {up.head[:12]}" in taken(fork("check", "--json"))[0]["message"]
