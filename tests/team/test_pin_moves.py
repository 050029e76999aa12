"""A hotfix on the old release, while a move to the next is open."""

import json

import pytest

from support.releases import A, resolve


def port(fork, tag="v2.0", line="limit = 21", why="one more"):
    fork(tag, "--no-scan", code=3)
    resolve(fork, f"        {line}")
    fork("--continue", "-m", why)


def went_to(fork, tag):
    fork(tag, "--no-scan")
    return fork.read(A)


@pytest.mark.parametrize("command", ["merge", "rebase"])
@pytest.mark.slow
def test_the_hotfix_reaches_both_releases(team, fork, command):
    def hotfix():
        team.edit("greet", A, "hi", "hey")
        fork.topic("clear", A, "queue.clear()", "del queue[:]")

    team.diverge(lambda: port(fork), hotfix)
    assert team.conflicts(command, "theirs")
    assert fork("merge", "--json").json["pin"] == "v2.0"
    clone = team.finish(command, "--continue")
    on_new = clone.read(A)
    assert all(text in on_new for text in ("hey", "limit = 21", "del queue"))
    assert team.names() == ["greet", "limit", "clear"]
    went_to(clone, "v1.0")
    assert (
        clone.topics()["clear.patch"].decode().strip()
        == team.git("show", "theirs:topics/clear.patch").strip()
    )
    assert went_to(clone, "v2.0") == on_new


def test_a_resolved_hotfix_is_never_resolved_again(team, fork):
    team.merge(lambda: team.edit("limit", A, "11", "12"), lambda: port(fork), code=3)
    resolve(fork, "        limit = 22")
    fork("merge")
    clone = team.finish()
    assert "limit = 12" in went_to(clone, "v1.0")
    assert "limit = 22" in went_to(clone, "v2.0")


def test_a_hotfix_to_a_retired_topic_brings_back_what_upstream_lacks(team, fork):
    team.merge(lambda: port(fork), lambda: team.edit("health", A, "queue.clear()", "del queue[:]"))
    patch = team.finish().topics()["health.patch"]
    assert b"del queue" in patch and b"'ok'" not in patch


@pytest.mark.slow
def test_a_hotfix_that_the_new_release_has_retires_and_comes_back(team, fork):
    team.arrange("greet", "limit")
    team.commit()
    team.merge(lambda: port(fork), lambda: fork.topic("well", A, "'up'", "'ok'"))
    clone = team.finish()
    assert team.names() == ["greet", "limit"]
    assert "'ok'" in went_to(clone, "v1.0")


@pytest.mark.slow
def test_a_drop_reaches_a_topic_that_was_only_fitted(team, fork):
    team.merge(lambda: port(fork), lambda: team.arrange("greet", "health"))
    clone = team.finish()
    assert "limit = 20" in clone.read(A)
    assert "limit = 10" in went_to(clone, "v1.0")


@pytest.mark.slow
def test_an_edit_on_each_release_reaches_the_other(team, fork):
    def move():
        port(fork)
        team.edit("greet", A, "strip()", "lstrip()")

    team.merge(move, lambda: team.edit("greet", A, "queue.clear()", "del queue[:]"))
    text = went_to(team.finish(), "v1.0")
    assert "lstrip" in text and "del queue" in text


@pytest.mark.slow
def test_a_fix_is_picked_back_to_the_old_release(team, fork):
    team.git("branch", "stable")
    port(fork)
    team.commit()
    team.edit("greet", A, "hi", "hey")
    team.commit()
    team.switch("stable")
    assert team.conflicts("cherry-pick", "main")
    assert fork("merge", "--json").json["pin"] == "v1.0"
    text = team.finish("cherry-pick", "--continue").read(A)
    assert "hey" in text and "limit = 11" in text


@pytest.mark.slow
def test_two_ports_to_one_release_keep_both_records(team, fork):
    team.merge(lambda: port(fork), lambda: port(fork, line="limit = 22", why="two more"), code=3)
    resolve(fork, "        limit = 23")
    fork("merge")
    clone = team.finish()
    record = json.loads(clone.files()["ports/v2.0.json"])
    assert [each["topics"][1]["resolution"] for each in (record, *record["earlier"])] == [
        "one more",
        "two more",
    ]
    assert "limit = 11" in went_to(clone, "v1.0")


@pytest.mark.slow
def test_of_two_new_pins_the_later_wins_and_the_other_stays_in_reach(team, fork):
    assert team.merge(lambda: port(fork), lambda: port(fork, "v3.0", "limit = 31"))["pin"] == "v3.0"
    clone = team.finish()
    assert team.names() == ["greet", "limit", "health"]
    assert "limit = 21" in went_to(clone, "v2.0")


@pytest.mark.slow
def test_a_fit_to_the_pin_stays_out_of_other_releases(team, fork):
    port(fork)
    team.commit()
    team.merge(
        lambda: team.edit("greet", A, "hi", "hey", "--this-release", "greet"),
        lambda: team.edit("limit", A, "21", "22", "--this-release", "limit"),
    )
    clone = team.finish()
    assert "hey" in clone.read(A) and "limit = 22" in clone.read(A)
    text = went_to(clone, "v1.0")
    assert '"hi "' in text and "limit = 11" in text
