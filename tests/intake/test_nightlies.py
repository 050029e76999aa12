"""Overlays that were copied from a build between two releases."""

import random

import pytest

from support.patches import imported, put
from support.releases import A
from vllm_fork.intake.nightlies import nightly_match

STEPS = range(9)
OWN = "OWN_LINE = 1\n"


def module(changed):
    functions = []
    for step in STEPS:
        call = f"request.new_{step}()" if step in changed else f"request.old_{step}()"
        functions.append(f"def step_{step}(request):\n    request.check_{step}()\n    return {call}\n\n\n")
    return "".join(functions) + "LAST = 1\n"


def start(fork, pin, changed):
    fork.release("1.0", {A: module([])})
    fork.release("2.0", {A: module(STEPS)})
    fork("init", pin)
    put(f"o/{A}", module(changed) + OWN)


def test_upstreams_lines_are_a_topic_that_retires_at_their_release(fork):
    start(fork, "v1.0", range(3))
    assert "undoing" not in fork("import", "o", "--dry-run").out
    assert imported(fork, "o") == ["o-upstream", "o"]
    assert fork.git("show", "--numstat", "--format=") == f"1\t0\t{A}"
    assert fork.read(A) == module(range(3)) + OWN
    assert imported(fork, "o") == []
    fork("v2.0", "--no-scan")
    assert [topic["name"] for topic in fork("status", "--json").json["topics"]] == ["o"]


@pytest.mark.parametrize("pin, changed, stock", [("v2.0", 3, STEPS), ("v2.0", 6, STEPS), ("v1.0", 6, [])])
def test_otherwise_only_the_authors_lines_are_taken(fork, pin, changed, stock):
    start(fork, pin, range(changed))
    assert "nightly between v1.0 and v2.0" in fork("import", "o").out
    assert fork.read(A) == module(stock) + OWN


def test_one_revert_may_be_the_fix_so_it_is_kept(fork):
    start(fork, "v2.0", range(8))
    assert "If it was cut from a nightly" in fork("import", "o").out
    assert fork.read(A) == module(range(8)) + OWN


def test_the_nightly_is_rebuilt_wherever_the_author_added_lines():
    older, newer = (module(changed).splitlines(True) for changed in ([], STEPS))
    for seed in range(200):
        chance = random.Random(seed)
        nightly = module(chance.sample(STEPS, chance.randrange(9))).splitlines(True)
        file = list(nightly)
        for number in range(3):
            file.insert(chance.randrange(len(file) + 1), f"own_{number}()\n")
        found = nightly_match(older, newer, file, prefer_newer=seed % 2)
        assert (found.lines, found.own_lines) == (nightly, 3), seed
