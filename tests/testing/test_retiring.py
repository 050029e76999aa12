"""A port with --test retires a topic on evidence, and on nothing less."""

import json

import pytest

from support.fake_release import STOCK, TAG, publish_release

NEW = "v2.0.0"
PASSES = "import vllm\ndef test_three(): assert vllm.double(3) == 6\n"
TEST = "Test: tests/test_double.py"


@pytest.fixture
def fix(fork):
    """Starts a fork with a fix that the next release makes too, in other words."""
    publish_release(fork.index, NEW, STOCK | {"vllm/maths.py": "def double(x):\n    return x + x\n"})
    fork("init", TAG)

    def commit(tests):
        fork.write("tests/test_double.py", tests)
        fork.topic("double", "vllm/maths.py", "x + 2", "x * 2", TEST)
        return fork

    return commit


def test_passing_on_stock_retires_it_and_the_evidence_is_recorded_and_replayed(fix):
    fork = fix(PASSES)
    assert fork(NEW, "--dry-run", "--json", code=3).outcomes == {"double": "stopped"}
    assert fork(NEW, "--dry-run", "--test", "--keep", "double", "--json", code=3).outcomes == {
        "double": "stopped"
    }
    assert fork(NEW, "--test", "--json").outcomes == {"double": "retired"}
    (topic,) = json.loads((fork.root / f"ports/{NEW}.json").read_text())["topics"]
    assert topic["tests"]["stock"]["passed"] == ["tests/test_double.py::test_three"]
    assert fork(TAG, "--json").outcomes == {"double": "restored"}
    assert fork(NEW, "--json").outcomes == {"double": "retired"}


@pytest.mark.parametrize(
    "other", ["assert vllm.double('') is None", "import pytest; pytest.skip()", "import gone"]
)
def test_one_test_that_does_not_pass_keeps_it(fix, other):
    fork = fix(f"{PASSES}def test_other(): {other}\n")
    assert fork(NEW, "--test", "--json", code=3).outcomes == {"double": "stopped"}


def test_a_resolution_that_breaks_the_tests_is_a_finding_until_they_pass(fix):
    fork = fix(f"{PASSES}def test_fork_only(): assert hasattr(vllm.maths, 'OURS')\n")
    fork(NEW, "--test", code=3)
    fork.write("vllm/maths.py", "OURS = True\ndef double(x):\n    return x + 3 + 1\n")
    (finding,) = fork("--continue", "--json", code=1).json["findings"]
    assert (finding["rule"], finding["topic"]) == ("topic-tests", "double")
    fork(NEW, "--edit", "double", code=3)
    fork.edit("vllm/maths.py", " + 1", "")
    fork("--continue")
    record = fork.root / f"ports/{NEW}.json"
    assert json.loads(record.read_text())["findings"] == [finding]
    fork(NEW, "--test")
    assert json.loads(record.read_text())["findings"] == []
    assert json.loads(record.read_text())["topics"][0]["tests"]["fork"]["verdict"] == "passed"


def test_at_a_stop_the_stopped_topics_tests_run_on_the_resolution_so_far(fix):
    fork = fix("import vllm\ndef test_half(): assert vllm.double(3) == 6 and vllm.double(None) is None\n")
    fork(NEW, code=3)
    fork.write("vllm/maths.py", "def double(x):\n    return x and x + x\n")
    result = fork("test", "--json", code=None).json
    assert (result["pin"], result["topics"][0]["fork"]["verdict"]) == (NEW, "passed")
    fork.write("vllm/maths.py", "def double(x):\n    return 0\n")
    assert fork("test", "--json", code=1).json["topics"][0]["fork"]["verdict"] == "failed"
    assert fork("status", "--json").json["port"]["new"] == NEW
