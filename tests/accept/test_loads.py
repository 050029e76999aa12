"""Decode loads: what is sent, what is timed, and targets."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.fake_server import command
from vllm_fork.accept.loads import Load, decode_throughput
from vllm_fork.accept.profile import read_settings
from vllm_fork.accept.replies import Reply

ONLY = ("--only", "decode-throughput")


def reply(sent_at, times, per_chunk=1, counts=True):
    totals = [per_chunk * (at + 1) for at in range(len(times))]
    return Reply(
        sent_at, times[-1], chunk_times=times, completion_tokens=totals[-1], chunk_totals=totals * counts
    )


def test_a_group_shares_exactly_its_prefix():
    load = Load(3, groups=2, shared=40, own=7, tokens=20, arrivals=4)
    groups = [[request for batch in load.batches(at, 0) for request in batch] for at in range(2)]
    for at, requests in enumerate(groups):
        assert {tuple(request.prompt[:40]) for request in requests} == {tuple(load.prefix(at))}
        assert len({tuple(request.prompt[40:]) for request in requests}) == 12
        assert {len(request.prompt) for request in requests} == {47}
        assert all(40 <= request.prompt[-1] < 128 for request in requests)
        lengths = {request.tokens for request in requests}
        assert len(lengths) > 3 and 47 + max(lengths) <= load.longest
    assert load.prefix(0) != load.prefix(1)
    assert load.batches(0, 0) == load.batches(0, 0) != load.batches(0, 1)


@given(st.lists(st.floats(0.01, 5), min_size=1, max_size=5), st.integers(1, 4), st.booleans())
def test_neither_prefill_nor_the_size_of_chunks_changes_the_figure(waits, per_chunk, counts):
    """Each request makes 10 tokens a second, after its own wait."""
    times = [[wait + at * per_chunk / 10 for at in range(80)] for wait in waits]
    replies = [reply(0, each, per_chunk, counts) for each in times]
    assert decode_throughput(Load(len(waits)), [replies]) == pytest.approx(10 * len(waits))


def test_a_later_arrival_stalls_the_others_and_is_left_out():
    steady = reply(0, [*range(1, 11), *range(40, 51)])
    first, second = reply(0, list(range(1, 11))), reply(10, list(range(40, 60)))
    assert decode_throughput(Load(1, groups=2, arrivals=2), [[steady], [first, second]]) == pytest.approx(2)


def test_requests_that_queue_give_no_figure():
    assert decode_throughput(Load(2), [[reply(0, list(range(1, 9))), reply(0, list(range(9, 17)))]]) is None


def test_requests_that_overlap_only_briefly_give_no_figure():
    early, late = reply(0, list(range(1, 41))), reply(0, list(range(35, 75)))
    assert decode_throughput(Load(2), [[early, late]]) is None


def test_the_gpu_profile_fits_its_own_context():
    settings = read_settings(Path(__file__).parents[2] / "benchmarks/gpu.toml")
    args = settings.shared.args
    assert max(load.longest for load in settings.loads) <= int(args[args.index("--max-model-len") + 1])


def test_targets_are_met_or_missed_and_the_report_opens_with_them(accept, run):
    loads = """loads = [
        { requests = 2, shared = 64, tokens = 8, rounds = 1, target = 1.5 },
        { groups = 2, requests = 2, shared = 32, tokens = 8, arrivals = 2, rounds = 1, target = 50 },
        { requests = 1, own = 4096 },
    ]"""
    accepted = accept(command("slow"), command("paced"), *ONLY, "--at-once", 2, profile=loads, boots=2)
    check = accepted["decode-throughput"]
    assert [(figure["why"], figure["met"]) for figure in check["figures"]] == [
        ("better", True),
        ("better", False),
    ]
    assert check["status"] == "fail" and check["figures"][0]["a"] <= 25
    assert "needs a context of 4,224 tokens" in check["summary"]
    opening = accepted.report.partition("| Check |")[0]
    assert "| 2 requests sharing 64 tokens |" in opening and "| 50: missed |" in opening
    assert "| A | 4,000 (4,000 to 4,000) |" in opening

    (file,) = accepted.folder.glob("run-*.json")
    stored = json.loads(file.read_text())
    assert [(visit["boot"], visit["arm"], visit["cold"]) for visit in stored["visits"]] == [
        (0, 0, True),
        (0, 1, True),
        (1, 1, True),
        (1, 0, True),
    ]
    stored["loads"][1]["target"] = 1.2
    file.write_text(json.dumps(stored))
    assert run("accept", "--merge", file, "-o", "out").code == 0
    assert "](decode.png)" in accepted.report
    stored["loads"][0]["tokens"] = 9
    Path("other.json").write_text(json.dumps(stored | {"id": "other"}))
    assert "differ in the load" in run("accept", "--merge", file, "other.json", "-o", "out").err


def test_a_failed_request_fails_the_check(accept, url):
    accepted = accept(url(), url("cuts-streams"), *ONLY, profile="loads = [{ requests = 2, tokens = 8 }]")
    assert accepted["decode-throughput"]["status"] == "fail"
