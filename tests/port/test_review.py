"""What a person is shown of a port: at a stop, in a dry run, in the record and by `review`."""

import json
import shutil

import pytest

from support.releases import STOCK, A, changed, resolve
from support.workspace import git, source

UPSTREAM = changed(("limit = 10", "limit = 20"), ("'up'", "'ok'"), ("hello ", "hi "))


@pytest.fixture
def stopped(fork):
    fork.start(STOCK, UPSTREAM)
    fork.edit(A, "'up'", "'ok'")
    fork.topic("clash", A, "limit = 10", "limit = configured()")
    fork.topic("caller", "vllm/main.py", "'x'", "'y'", "Theme: Speed", "Test: tests/test_main.py")
    fork.topic("quiet", A, "queue.clear()", "queue.drain()")
    fork.screen = fork("v2.0", "--no-scan", code=3).out
    return fork


def test_a_stop_opens_with_the_cause_and_the_hunk_and_can_be_reviewed(stopped):
    lines = stopped.screen.splitlines()
    assert lines.pop(3).startswith("    Upstream changed")
    assert lines[:12] == [
        "v1.0 -> v2.0: 2 unchanged, 1 stopped",
        "Stop at clash: Fix clash",
        "  vllm/a.py: Scheduler.schedule",
        "      @@ line 9",
        "      -        limit = 10",
        "      +        limit = 20",
        "    The topic's hunk:",
        "      @@ line 7",
        "       class Scheduler:",
        "           def schedule(self, queue):",
        "      -        limit = 10",
        "      +        limit = configured()",
    ]
    before = stopped.state()
    screen = stopped("review", "caller").out
    assert "v1.0 -> v2.0, in progress" in screen
    assert "1. greet in vllm/a.py" in screen
    assert "conflict markers" in stopped("test", code=3).err
    assert stopped.state() == before


def test_the_review_of_a_finished_port(stopped):
    resolve(stopped, "        limit = configured(20)")
    port = stopped("--continue", "-m", "keep the new default", "--json").json
    why = "The topic calls it. Upstream changed it (+1 -1)."
    assert port["topics"][1]["review"] == [{"symbol": "greet", "path": A, "why": why}]
    assert [topic.get("follow_up") for topic in port["topics"]] == [["test"], ["measure"], None]

    page = (stopped.root / "ports/v2.0.md").read_text()
    assert page.partition("## For operators")[0].partition("## Needs a look\n\n")[2] == source("""
        - Resolved by hand: `clash`.
        - Partly in upstream now: `clash`.
        - Under `clash`, upstream changed `Scheduler.schedule`, `health`.
        - Under `caller`, upstream changed `greet`.
        - Measure again, since stock may have caught up: `caller`.
        - Affected by this move, and without a test: `clash`.

    """)
    assert "limit = 20" not in page

    # A colleague's clone, with a record from before there were reviews.
    clone = stopped.clone("clone")
    record = json.loads((clone.root / "ports/v2.0.json").read_text())
    for topic in record["topics"]:
        for key in ("review", "review_score", "follow_up"):
            topic.pop(key, None)
    (clone.root / "ports/v2.0.json").write_text(json.dumps(record))
    screen = clone("review").out
    assert screen == stopped("review").out
    for fact in (
        '+    greeting = "hi " + cleaned',
        "+greet('y')",
        "Resolved: keep the new default",
        "-<<<<<<< v2.0",
        "+        limit = configured(20)",
        "Upstream absorbed 1 hunk: health",
        "upstream changed nothing under them: quiet.",
    ):
        assert fact in screen

    # Later work does not change what the port did.
    clone.topic("later", A, "self.running = []", "self.running = list()")
    found = clone("review", "clash", "later", "--json").json
    assert (found["not_ported"], found["topics"][0]["absorbed"]) == (
        ["later"],
        [{"symbol": "health", "path": A}],
    )
    assert "Did you mean clash" in clone("review", "clahs", code=2).err

    # Coming back replays the cut, and the review still knows who made it.
    clone("v1.0", "--no-scan")
    clone("v2.0", "--no-scan")
    assert "Resolved: keep the new default" in clone("review", "clash").out
    shutil.rmtree(clone.root / "ports/cuts")
    assert "1. greet in vllm/a.py" in clone("review", "caller").out


def test_there_is_nothing_to_review_before_the_first_port(fork):
    assert "nothing to review" in fork.start(STOCK)("review", code=2).err


def test_cuts_and_json_stay_out_of_a_moves_diff(fork):
    fork.start(STOCK, UPSTREAM | {"requirements/lock.txt": "torch==2.13.0\n"})
    fork.topic("quiet", A, "queue.clear()", "queue.drain()")
    assert fork("v2.0", "--no-scan", "--json").json["dependencies"] == []
    git(fork.root, "init", "-q")
    git(fork.root, "add", "ports")
    rows = [row.split("\t") for row in git(fork.root, "diff", "--cached", "--numstat").split("\n")]
    assert [path for added, _, path in rows if added != "-"] == [
        "ports/.gitattributes",
        "ports/.ignore",
        "ports/v2.0.md",
    ]


def test_a_stop_on_a_retired_backport_shows_how_upstreams_version_differs(fork):
    draft = "def pick(config):\n    return config.get('k', 16)\n"
    fork.start(STOCK, STOCK | {"vllm/new.py": "def pick(config):\n    return config['k']\n"})
    fork.write("vllm/new.py", draft)
    fork.commit("backport")
    fork.topic("fewer", "vllm/new.py", "16", "8")
    assert "+    return config['k']" in fork("v2.0", "--no-scan", code=3).out
    screen = fork("--retire", code=3).out
    assert "has its own version of this code" in screen
    assert "-    return config.get('k', 16)\n      +    return config['k']" in screen


def test_a_dry_run_sees_past_a_stop_and_blames_upstream_only_for_its_own_changes(fork):
    helpers = {"vllm/helpers.py": "def kept(x):\n    return x\n\n\ndef dropped(x):\n    return -x\n"}
    fork.start(STOCK | helpers, UPSTREAM | {"vllm/helpers.py": "def kept(x):\n    return x\n"})
    # One of the fork's own parameters is in the file that conflicts, and one is not.
    fork.edit(A, "def health()", "def health(loud=False)")
    fork.edit("vllm/helpers.py", "kept(x)", "kept(x, quiet=False)")
    fork.topic("base", A, "limit = 10", "limit = 16")
    calls = "a.health(loud=True)\nhelpers.kept(1, quiet=True)\nhelpers.dropped(1)\n"
    fork.write("vllm/user.py", f"from vllm import a, helpers\n\n{calls}")
    fork.commit("user", "Depends-On: base")
    fork.topic("own-conflict", A, '"hello "', '"hey "', "Depends-On: base")
    result = fork("v2.0", "--dry-run", "--json", code=3)
    assert result.outcomes == {"base": "stopped", "user": "blocked", "own-conflict": "stopped"}
    _, user, own_conflict = result.json["topics"]
    assert [cause["symbol"] for cause in own_conflict["causes"]] == ["greet"]
    assert {entry["symbol"] for entry in user["review"]} == {"dropped", "health"}
    assert [(each["path"], each["line"]) for each in result.json["findings"]] == [("vllm/user.py", 5)]
