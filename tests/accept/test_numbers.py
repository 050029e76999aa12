"""When a difference is a claim, and that a stream reads the same however it arrives."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vllm_fork.accept.checks.boot import judge_boot_time
from vllm_fork.accept.checks.comparison import MetricScale, compare
from vllm_fork.accept.checks.first_use import judge_request
from vllm_fork.accept.checks.speed import judge_tokens_per_step
from vllm_fork.accept.checks.verdict import ArmResults, CheckEvidence
from vllm_fork.accept.plots import first_use_bars
from vllm_fork.accept.replies import read_reply
from vllm_fork.accept.wire import Exchange

SPEED = MetricScale("tokens/s", more_is_better=True, tolerance=0.05)
BOOTS = st.lists(st.lists(st.floats(1, 1e5), min_size=1, max_size=4), min_size=1, max_size=4)


@pytest.mark.parametrize(
    ("a", "b", "status", "why"),
    [
        ([[500]], [[100]], "no-claim", "looks worse, but too few boots"),
        ([[500], [501]], [[900]], "no-claim", "too few boots"),
        ([[500], [501]], [[507], [508]], "no-claim", "inside the noise"),
        ([[500], [501], [502]], [[530], [531], [532]], "pass", "better"),
        ([[500], [501]], [[505], [530]], "no-claim", "inside the noise"),
        ([[400], [600]], [[350], [351]], "no-claim", "looks worse, but inside the noise"),
        ([[400], [600]], [[100], [250]], "fail", "worse"),
        ([[500] * 50, [520] * 50], [[560] * 50, [580] * 50], "no-claim", "inside the noise"),
        ([[500], [501], [502]], [[480], [481], [482]], "no-claim", "worse, within the tolerance"),
        ([[500], [501], [502]], [[470], [471], [472]], "fail", "worse"),
    ],
)
def test_claims(a, b, status, why):
    figure = compare("", a, b, SPEED)
    assert (figure["status"], figure["why"]) == (status, why)


@pytest.mark.parametrize(("seconds", "status"), [([60.0, 60.1] * 2, "no-claim"), ([57.0, 57.1] * 2, "pass")])
def test_a_boot_that_is_barely_quicker_is_no_claim(seconds, status):
    a, b = (
        ArmResults("", True, [{"steps": {"boot": {"data": {"ready": x, "first_answer": x}}}} for x in boots])
        for boots in ([60.8, 60.9] * 2, seconds)
    )
    assert judge_boot_time(CheckEvidence(a, b, {"boot": 0.15}, together=False)).status == status


@pytest.mark.parametrize(
    ("accepted", "status"), [([254, 255], "no-claim"), ([310, 311], "pass"), ([150, 151], "fail")]
)
def test_barely_more_tokens_per_step_are_no_claim(accepted, status):
    a, b = (
        ArmResults("", True, [{"steps": {"speed": {"data": {"drafts": 1000, "accepted": x}}}} for x in boots])
        for boots in ([251, 252] * 2, accepted * 2)
    )
    assert judge_tokens_per_step(CheckEvidence(a, b, {"throughput": 0.05}, together=False)).status == status


def test_the_plot_keeps_a_cold_stall_apart_from_warm_boots():
    def boot(cold, first):
        speeds = [first, 200, 200]
        request = {"tokens_per_second": speeds, "seconds": [100 / speed for speed in speeds]}
        return {"cold": cold, "steps": {"first-use": {"data": {"request": request}}}}

    a, b = ArmResults("a", True, [boot(True, 20), boot(False, 190)]), ArmResults("b", True, [boot(True, 199)])
    assert first_use_bars(
        judge_request(CheckEvidence(a, b, {"first_request": 0.05}, together=False)).figures
    ) == {
        "first, cold": ([20], [199]),
        "later, cold": ([200], [200]),
        "first, warm": ([190], []),
        "later, warm": ([200], []),
    }


@given(BOOTS, BOOTS)
def test_what_fails_one_way_round_passes_the_other(a, b):
    strict = MetricScale("", more_is_better=True, tolerance=0)
    found = {compare("", a, b, strict)["status"], compare("", b, a, strict)["status"]}
    assert found in ({"pass", "fail"}, {"no-claim"})
    assert compare("", a, a, strict)["status"] == "no-claim"


def stream(texts, chunked, end):
    """The response's head, then a piece for each event."""
    events = [{"choices": [{"text": text}]} for text in texts] + [{"choices": [{"finish_reason": "stop"}]}]
    lines = [f": ping{end}{end}data: {json.dumps(event, ensure_ascii=False)}" for event in events]
    pieces = [f"{line}{end}{end}".encode() for line in [*lines, "data: [DONE]"]]
    if not chunked:
        return [b"HTTP/1.0 200 OK\r\n\r\n", *pieces]
    framed = [b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""]]
    return [b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", *framed]


def received(pieces):
    exchange = Exchange(b"")
    for piece in filter(None, pieces):
        exchange.receive(piece)
    exchange.times = list(range(len(exchange.times)))
    return exchange


@given(st.lists(st.text(), min_size=1), st.booleans(), st.sampled_from(["\n", "\r\n"]), st.data())
def test_a_stream_reads_the_same_however_it_is_cut_and_never_when_cut_short(texts, chunked, end, data):
    pieces = stream(texts, chunked, end)
    assert read_reply(received(pieces), {"stream": True}).chunk_times == list(range(1, len(texts) + 1))
    whole = b"".join(pieces)
    cuts = sorted([0, *data.draw(st.lists(st.integers(0, len(whole)))), len(whole)])
    exchange = received(whole[start:stop] for start, stop in itertools.pairwise(cuts))
    reply = read_reply(exchange, {"stream": True})
    assert (reply.error, reply.text, exchange.over.is_set()) == (None, "".join(texts), True)
    short = whole[: data.draw(st.integers(0, whole.rindex(b"[DONE]") + 5))]
    assert read_reply(received([short]), {"stream": True}).error
