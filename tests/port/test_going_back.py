"""Any release that the fork has been on can be reached again, unattended."""

import json
import random

import pytest

from support.releases import STOCK, A, changed, resolve


@pytest.fixture
def ported(stopping):
    """On v3.0, by way of a resolved stop, a retirement, and a topic that v1.0 does not need."""
    stopping.topic("absorbed", A, "'up'", "'ok'")
    stopping.visited = {"v1.0": stopping.topics()}
    stopping("v2.0", code=3)
    resolve(stopping, "        limit = configured(20)")
    stopping("--continue", "-m", "keep the new default")
    stopping.topic("late", "vllm/main.py", "'x'", "'y'", "Since: v2.0")
    stopping.visited["v2.0"] = stopping.topics()
    stopping("v3.0")
    stopping.visited["v3.0"] = stopping.topics()
    return stopping


def test_a_fresh_clone_goes_back(ported):
    clone = ported.clone("clone")
    outcomes = clone("v1.0", "--json").outcomes
    assert outcomes == {
        "first": "unchanged",
        "clash": "adapted",
        "last": "unchanged",
        "absorbed": "restored",
        "late": "retired",
    }
    assert clone.topics() == ported.visited["v1.0"]


def test_any_walk_gives_byte_identical_topics_and_keeps_the_first_record(ported):
    for tag in random.Random(3).choices(list(ported.visited), k=12):
        ported(tag, "--no-scan")
        assert ported.topics() == ported.visited[tag]
    assert "keep the new default" in (ported.root / "ports/v2.0.md").read_text()
    assert len(json.loads((ported.root / "ports/cuts/index.json").read_text())["snapshots"]) == 3


def edit_topic(fork, name, old, new):
    commit = fork.git("log", "--format=%H", f"--grep=Topic: {name}")
    fork.edit(A, old, new)
    fork.git("commit", "-qa", f"--fixup={commit}")
    fork.git("-c", "sequence.editor=true", "rebase", "-qi", "--autosquash", f"{commit}~")
    fork("save")


def test_later_edits_reach_every_old_cut(ported):
    edit_topic(ported, "clash", "        return batch\n", "        return batch or None\n")
    ported("v2.0")
    edit_topic(ported, "clash", '"hello "', '"hi "')
    for tag, limit in (("v1.0", "configured()"), ("v3.0", "configured(20)")):
        ported(tag)
        assert all(text in ported.read(A) for text in (f"limit = {limit}", "batch or None", '"hi "'))


def test_an_edit_that_does_not_fit_an_old_cut_stops(ported):
    edit_topic(ported, "clash", "configured(20)", "max(1, configured(20))")
    assert "does not fit the recorded cut" in ported("v1.0", code=3).out
    resolve(ported, "        limit = max(1, configured())")
    ported("--continue")
    ported("v2.0")
    assert "max(1, configured(20))" in ported.read(A)


def test_fitting_a_topic_to_one_release_leaves_the_others_alone(ported):
    ported("v3.0", "--edit", "clash", code=3)
    ported.edit(A, "configured(20)", "configured(default=20)")
    ported("--continue", "-m", "keyword only now")
    fitted = ported.topics()
    ported("v2.0")
    assert ported.topics() == ported.visited["v2.0"]
    ported("v3.0")
    assert ported.topics() == fitted


def test_a_break_that_merges_cleanly_is_found_and_fitted_in_the_same_record(fork):
    fork.start(STOCK, changed(("def health():", "def health(deep):")))
    fork.topic("probe", A, "        queue.clear()\n", "        queue.clear()\n        health()\n")
    (finding,) = fork("v2.0", "--json", code=1).json["findings"]
    assert (finding["rule"], finding["path"]) == ("call-signature", A)
    fork("v2.0", "--edit", "probe", code=3)
    fork.edit(A, "health()", "health(deep=False)")
    fork("--continue", "-m", "pass the new argument")
    record = json.loads((fork.root / "ports/v2.0.json").read_text())
    assert (record["old"], record["findings"], record["afterwards"][0]["findings_before"]) == (
        "v1.0",
        [],
        [finding],
    )
    assert "`probe` adapted: pass the new argument" in (fork.root / "ports/v2.0.md").read_text()
    fork("v1.0")
    assert "deep" not in fork.read(A)


def test_a_fitting_does_not_travel_with_an_edit_made_before_it(ported):
    edit_topic(ported, "clash", '"hello "', '"hi "')
    ported("v3.0", "--edit", "clash", code=3)
    ported.edit(A, "return batch", "return only_on_v3(batch)")
    ported("--continue")
    ported("v2.0")
    assert ('"hi "' in ported.read(A), "only_on_v3" in ported.read(A)) == (True, False)


def test_a_dropped_topic_stays_dropped_and_a_new_one_is_ported(ported):
    ported.git("reset", "-q", "--hard", "HEAD~2")
    ported.topic("new", A, '"hello "', '"hi "')
    assert set(ported("v2.0", "--json").outcomes) == {"first", "clash", "absorbed", "new"}
    assert "drain" not in ported.read(A)


def test_a_retirement_does_not_swallow_a_later_edit(ported):
    ported("v2.0")
    edit_topic(ported, "absorbed", "        return batch\n", "        return batch or None\n")
    assert ported("v3.0", "--json").outcomes["absorbed"] == "shrunk"


def test_a_new_release_starts_from_the_nearest_cut(ported):
    ported.release("4.0", changed(("limit = 10", "limit = 20"), ("'up'", "'better'")))
    ported.release("0.5", STOCK)
    ported("v1.0")
    assert ported("v4.0", "--json").outcomes["absorbed"] == "retired"
    assert "configured(20)" in ported.read(A)
    assert ported("v0.5", "--json").outcomes["absorbed"] == "restored"


@pytest.mark.parametrize("damage", ["{", '{"format": 9}', '{"format": 1, "snapshots": [1]}'])
@pytest.mark.parametrize("path", ["ports/cuts/index.json", "ports/v2.0.json"])
def test_a_damaged_record_is_named_and_nothing_changes(ported, path, damage):
    (ported.root / path).write_text(damage)
    before = ported.state()
    assert path in ported("v2.0", "--no-scan", code=2).err
    assert ported.state() == before
