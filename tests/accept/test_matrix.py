"""The settings matrix: its table, its verdicts and its explanations, without vLLM."""

import datetime
import itertools
import json
import os
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vllm_fork.accept import matrix
from vllm_fork.accept.matrix import measurement
from vllm_fork.accept.matrix.explanations import causes
from vllm_fork.accept.matrix.readers import find_readers
from vllm_fork.errors import BadInput

TABLE = {"--kv": ["not given", "fp8", "fp4"], "--eager": [True, False], "VLLM_X": ["not given", 1]}
ACCEPTED = {"verdict": "accepted", "deprecated": []}


def refused(reason, verdict="refused", stage="config"):
    return {"verdict": verdict, "reason": reason, "stage": stage, "deprecated": []}


def measured(rule=lambda given: None, table=TABLE, **facts):
    """What `measure` gives for a release that answers by `rule`."""
    settings = matrix.parse(table, "test")
    outcomes = [rule(given) or ACCEPTED for given in ({}, *settings.combinations())]
    return {
        "format": 1,
        "vllm": "1.0",
        "platform": "cuda",
        "described_card": None,
        "stand_in": True,
        "model": None,
        "read_by_imports": [],
        "settings": [[s.label(value) for value in s.values] for s in settings.settings],
        "outcomes": outcomes,
        "profile": 0,
        "combinations": list(range(1, len(outcomes))),
        "variables": {"VLLM_X": "read"},
    } | facts


def judged(a, b):
    return matrix.judge(a, b, ("old", "new"))


def statuses(a, b):
    return [check["status"] for check in judged(a, b)]


def no_eager_fp8(given):
    return refused("no fp8") if given.get("--kv") == ("fp8",) and given.get("--eager") else None


def test_a_flag_that_neither_arm_knows_fails():
    typo = measured(
        lambda given: given.get("--kv") and refused("unrecognized arguments: --kv", stage="flags")
    )
    assert statuses(typo, typo)[0] == "fail"
    assert "does not know a flag" in judged(typo, typo)[0]["summary"]
    assert statuses(typo, measured())[0] == "pass"


def test_each_kind_of_value_is_typed_as_on_a_command_line():
    table = {
        "--kv": ["not given", "fp8"],
        "--eager": [True, False],
        "--spec": [{"method": "ngram", "on": True}],
        "--names": [["a", "b c"]],
        "-cc": {"mode": [0], "inner": {"on": [False]}, "sizes": [[1, 2]]},
        "VLLM_X": [True, 0.5, ""],
    }
    assert [[s.label(value) for value in s.values] for s in matrix.parse(table, "test").settings] == [
        ["--kv not given", "--kv fp8"],
        ["--eager", "--no-eager"],
        ["""--spec '{"method":"ngram","on":true}'"""],
        ["--names a 'b c'"],
        ["-cc.mode 0"],
        ["-cc.inner.on false"],
        ["-cc.sizes '[1,2]'"],
        ["VLLM_X=1", "VLLM_X=0.5", "VLLM_X=''"],
    ]


@pytest.mark.parametrize(
    ("table", "said"),
    [
        (["--kv"], "not a table"),
        ({"kv-cache-dtype": ["fp8"]}, "neither a flag nor a variable"),
        ({"--kv": "fp8"}, "needs a list"),
        ({"--no-eager": [False]}, "cannot be false"),
        ({"--kv": []}, "needs a list"),
        ({"--kv": [1, "1"]}, "lists --kv 1 twice"),
        ({"--a-b": [1], "--a_b": [2]}, "names --a-b twice"),
        ({"--kv": [datetime.date(2026, 1, 1)]}, "cannot be passed"),
        ({"VLLM_X": [[1]]}, "cannot be passed"),
        ({"VLLM_X": ["a\0"]}, "cannot be passed"),
        ({f"--f{n}": [0, 1] for n in range(13)}, "8,192 combinations, and the limit is 5,000"),
        ({f"--f{n}": [0] for n in range(65)}, "the limit is 64"),
        ({"--kv": json.loads("[" * 500 + "]" * 500)}, "nests more than 16"),
    ],
)
def test_a_bad_table_is_refused_with_a_hint(table, said):
    with pytest.raises(BadInput, match=f"^p.toml: .*{said}") as caught:
        matrix.parse(table, "p.toml")
    assert caught.value.hint


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.dates() | st.just("not given"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab."), inner, max_size=2),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from(["--a", "-b", "--c.d", "VLLM_E", "f", ""]), VALUES, max_size=3))
def test_any_table_gives_distinct_combinations_or_a_clear_error(table):
    try:
        settings = matrix.parse(table, "test")
    except BadInput as error:
        assert error.message.startswith("test: ")
    else:
        assert len(set(map(json.dumps, settings.combinations()))) == settings.size


@given(st.lists(st.integers(1, 3), max_size=4), st.data())
def test_causes_cover_what_they_explain_and_need_each_of_their_settings(sizes, data):
    everything = list(itertools.product(*map(range, sizes)))
    hit = data.draw(st.sets(st.sampled_from(everything)))
    allowed = hit | data.draw(st.sets(st.sampled_from(everything)))
    found = causes(sizes, hit, allowed)
    assert hit <= {c for cause in found for c in itertools.product(*cause)} <= allowed
    for cause, (at, size) in itertools.product(found, enumerate(sizes)):
        without = set(itertools.product(*cause[:at], range(size), *cause[at + 1 :]))
        assert len(cause[at]) == size or not without <= allowed


def test_a_new_refusal_fails_and_is_named_by_its_smallest_cause():
    check = judged(measured(), measured(no_eager_fp8))[0]
    assert (check["status"], check["summary"]) == (
        "fail",
        "new refuses 2 of 12 combinations that old accepts.",
    )
    assert check["details"][0] == "new refuses --kv fp8 with --eager (2, of which old accepts 2): no fp8"


def test_a_reason_that_another_hides_is_explained_without_the_other():
    def rule(given):
        return refused("no X") if "VLLM_X" in given else refused("no kv") if "--kv" in given else None

    assert judged(measured(), measured(rule))[0]["details"][:2] == [
        "new refuses VLLM_X=1 (6, of which old accepts 6): no X",
        "new refuses --kv fp8 or --kv fp4 (4, of which old accepts 4): no kv",
    ]


def test_what_the_baseline_refuses_too_passes():
    assert statuses(measured(no_eager_fp8), measured(no_eager_fp8)) == ["pass"] * 3
    gained = judged(measured(no_eager_fp8), measured())[0]
    assert gained["details"][0] == "new accepts 2 that old refuses: --kv fp8 with --eager"


def test_a_matrix_in_which_nothing_is_accepted_is_no_pass():
    nothing = measured(lambda given: given and refused("no"))
    assert statuses(nothing, nothing)[:2] == ["fail", "unproven"]


@pytest.mark.parametrize(
    ("model", "stage", "status"),
    [(None, "config", "fail"), ("absent/model", "flags", "fail"), ("absent/model", "config", "unproven")],
)
def test_a_refused_profile_fails_unless_the_stand_in_may_be_why(model, stage, status):
    arm = measured(lambda given: refused("no", stage=stage), model=model)
    assert statuses(arm, arm)[0] == status
    assert statuses(measured(model=model), arm)[0] == "fail"


def test_what_the_host_cannot_judge_is_unproven():
    unsure = measured(lambda given: no_eager_fp8(given) and refused("no driver", "undecided"))
    assert statuses(measured(), unsure)[0] == "unproven"
    assert statuses(unsure, measured(no_eager_fp8))[0] == "unproven"


@pytest.mark.parametrize("gap", [None, {"error": "no vllm"}, measured(format=2), measured(table={})])
def test_a_missing_or_unlike_measurement_is_unproven(gap):
    assert statuses(gap, measured()) == statuses(measured(), gap) == ["unproven"] * 3


def test_only_a_new_deprecation_of_the_profile_fails():
    warned = ACCEPTED | {"deprecated": ["going"]}
    always, sometimes = measured(lambda given: warned), measured(lambda given: "VLLM_X" in given and warned)
    assert statuses(measured(), always)[1] == "fail"
    assert statuses(always, always)[1] == "pass"
    check = judged(measured(), sometimes)[1]
    assert (check["status"], check["details"]) == ("pass", ["VLLM_X=1 (6, new in new): going"])


def test_an_unread_variable_fails_and_a_library_s_does_not():
    assert statuses(measured(), measured(variables={"NCCL_X": "foreign"}))[2] == "pass"
    check = judged(measured(), measured(variables={"VLLM_X": "unknown"}))[2]
    assert (check["status"], check["details"]) == ("fail", ["VLLM_X: new does not know it. old reads it."])


ENVS = """
removed = {"VLLM_GONE": "Use a flag."}
def helper(): return os.getenv("VLLM_HELPED")
rows = {
    "VLLM_USED": lambda: os.getenv("VLLM_USED", os.getenv("VLLM_ALIAS")),
    "VLLM_IDLE": lambda: os.getenv("VLLM_IDLE"),
    "VLLM_OTHER": lambda: helper(),
}
def public(): return os.environ["VLLM_PUBLIC"]
def factors(): return {"VLLM_IDLE"}
"""


def test_a_variable_is_read_by_code_and_not_by_a_mention(tmp_path):
    (package := tmp_path / "vllm").mkdir()
    (package / "envs.py").write_text(ENVS)
    (package / "empty.py").touch()
    (package / "core.py").write_text('envs.VLLM_USED  # VLLM_IDLE\nlog("Unset VLLM_GONE.")\nget("HF_HOME")\n')
    (package / "_C.abi3.so").write_bytes(b"\0VLLM_KERNEL\0")
    (plugin := tmp_path / "plugin.py").write_text('os.environ["VLLM_PLUGIN"]')
    expected = dict.fromkeys(["VLLM_USED", "VLLM_ALIAS", "VLLM_HELPED", "VLLM_KERNEL", "VLLM_PLUGIN"], "read")
    expected |= {"HF_HOME": "read", "VLLM_IDLE": "unused", "NCCL_DEBUG": "foreign"}
    expected |= {"VLLM_PUBLIC": "read", "VLLM_GONE": "unknown", "VLLM_USE": "unknown"}
    assert find_readers(expected, [package, plugin]) == expected


def measure(python, args=()):
    return matrix.measure(matrix.DEFAULT, python=python, variables={}, model=None, args=args, env={})


def test_an_arm_that_cannot_run_gives_an_error_without_its_key(tmp_path):
    assert "did not start" in measure([str(tmp_path / "absent")])["error"]
    assert "No module named 'vllm'" in measure([sys.executable, "-S"])["error"]
    echo = [sys.executable, "-c", "exit('bad: --api-key hunter2')"]
    assert measure(echo, ["--api-key", "hunter2"])["error"].endswith("bad: --api-key ***")


def test_an_arm_that_hangs_is_stopped_with_what_it_started(tmp_path, monkeypatch):
    monkeypatch.setattr(measurement, "START_SECONDS", 1)
    monkeypatch.setattr(measurement, "SECONDS_PER_COMBINATION", 0)
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as held:
        result = measure(["/bin/sh", "-c", '(echo up; /bin/sleep 600) > "$0" & wait', str(pipe)])
        assert result["error"] == "vLLM gave no answer in 1 s, and was stopped."
        assert held.read(3) == b"up\n"
        deadline = time.monotonic() + 20
        while held.read(1) is None:  # The pipe ends when its last writer does.
            assert time.monotonic() < deadline
            time.sleep(0.01)
