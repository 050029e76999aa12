"""The t-test, pairing, and the error rates of the verdicts."""

import runpy
from pathlib import Path

import pytest

from vllm_fork.accept.checks import decode
from vllm_fork.accept.checks.verdict import ArmResults, CheckEvidence
from vllm_fork.accept.loads import Load
from vllm_fork.accept.t_test import t_tails

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/verdicts.py"))
H200 = SIMULATION["NOISES"]["host-bound H200"]


@pytest.mark.parametrize(
    ("t", "degrees", "tails"),
    [(12.706, 1, 0.05), (9.925, 2, 0.01), (12.924, 3, 0.001), (4.604, 4, 0.01), (-2.262, 9, 0.05), (0, 6, 1)],
)
def test_the_t_distribution_agrees_with_the_printed_tables(t, degrees, tails):
    assert t_tails(t, degrees) == pytest.approx(tails, rel=0.001)


def judged(a, b, together=True, rows=1):
    """The first row has these boots. None is a boot that measured nothing."""
    loads = tuple(Load(requests) for requests in range(1, rows + 1))

    def visit(boot, speed):
        data = {load.label: {"rounds": [100]} for load in loads} | {loads[0].label: {"rounds": [speed]}}
        return {"boot": boot, "steps": {"decode": {"data": data}} if speed else {}}

    sides = [ArmResults("", True, [visit(*each) for each in enumerate(speeds)]) for speeds in (a, b)]
    return decode.judge(CheckEvidence(*sides, {"throughput": 0.05}, together, loads))


def test_pairs_cancel_what_the_machine_did_to_both():
    a, b = [100, 140, 80, 120], [90, 126.5, 72, 107.5]
    assert (judged(a, b).status, judged(a, b, together=False).status) == ("fail", "no-claim")


def test_a_boot_without_its_partner_shifts_no_pair():
    (figure,) = judged([None, 100, 140, 80, 120], [500, 90, 126, 72, None]).figures
    assert (figure["a_boots"], figure["b_boots"]) == ([100, 140, 80], [90, 126, 72])


def test_more_rows_need_more_evidence():
    a, b = [100] * 4, [88.5, 90, 90, 91.5]
    assert (judged(a, b).status, judged(a, b, rows=8).status) == ("fail", "no-claim")


def test_equal_arms_rarely_get_a_verdict():
    """So few runs cannot tell 1% from 2%. The benchmark does."""
    assert SIMULATION["false_verdicts"](H200, together=True, runs=200) <= 0.02


def test_a_loss_of_a_tenth_is_caught():
    assert SIMULATION["losses_caught"](H200, together=True, runs=60) >= 0.8
