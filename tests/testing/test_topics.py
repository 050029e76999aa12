import os
import time
from pathlib import Path

from support.fake_release import TAG
from vllm_fork.git.objects import Store
from vllm_fork.git.repo import Repo
from vllm_fork.testing.topics import run_topic_tests, stock_with_tests

FIXED = {"vllm/maths.py": "def double(x):\n    return x * 2\n"}
KINDS = """
    import pytest

    @pytest.fixture
    def asserting():
        assert False

    @pytest.fixture
    def bad_teardown():
        yield
        raise OSError

    def test_passes(): pass
    def test_passes_too(): pass
    def test_asserts(): assert 1 == 2
    def test_fails(): pytest.fail("no")
    def test_raises(): raise KeyError("lost")
    def test_fixture(asserting): pass
    def test_teardown(bad_teardown): pass
    def test_skips(): pytest.skip("no GPU")
    def test_times_out(): pytest.fail("Timeout (>1.0s) from pytest-timeout.")
    @pytest.mark.xfail
    def test_xfails(): assert False

    def test_does_not_raise():
        with pytest.raises(ValueError): pass

    class TestCases:
        @pytest.mark.parametrize("word", ["a::b c", "bad"])
        def test_case(self, word): assert word != "bad"
"""


def verdicts(tree, tests, **options):
    runs = run_topic_tests(TAG, tree, tests, **options)
    return {topic: run.verdict for topic, run in runs.items()}, runs


def test_only_a_failed_assertion_is_red(tree_with):
    expected = {
        "passed": ["test_passes", "TestCases::test_case[a::b c]"],
        "failed": [
            "test_asserts",
            "test_fails",
            "test_does_not_raise",
            "TestCases",
            "test_passes+test_asserts",
        ],
        "broken": [
            *("test_raises", "test_fixture", "test_teardown", "test_skips", "test_xfails", "test_times_out"),
            *("test_asserts+test_raises", "test_passes+test_missing", "test_pass"),
        ],
    }
    wanted = {topic: verdict for verdict, topics in expected.items() for topic in topics}
    tests = {topic: [f"tests/test_kinds.py::{name}" for name in topic.split("+")] for topic in wanted}
    found, runs = verdicts(tree_with({"tests/test_kinds.py": KINDS}), tests)
    assert found == wanted
    both = runs["test_passes+test_asserts"]
    assert (both.passed, both.failed) == tuple((name,) for name in tests["test_passes+test_asserts"])
    assert "assert 1 == 2" in both.output
    assert "KeyError" not in both.output
    assert runs["test_raises"].summary == "1 error: KeyError: 'lost'"


def test_one_topics_trouble_does_not_spoil_another(tree_with):
    good = "def test_it(): pass"
    files = {
        "tests/a_conftest/conftest.py": "import nothing_by_this_name",
        "tests/a_conftest/test_a.py": good,
        "tests/test_b_import.py": "import vllm.not_here",
        "tests/test_c_dies_on_import.py": "import os; os._exit(1)",
        "tests/test_d_crash.py": "import os\ndef test_it(): os.abort()",
        "tests/test_e_exit.py": "import pytest\ndef test_it(): pytest.exit('bye')",
        "tests/test_f_empty.py": "",
        "tests/test_g_skipped.py": "import pytest; pytest.importorskip('nothing_by_this_name')",
    }
    bad = {path: [path] for path in files if "/test_" in path}
    bad |= {
        text: [text] for text in ("--collect-only", "-x", "@tests/conftest.py", "../outside.py", "/tmp", "")
    }
    fine = {
        "tests/test_z.py": good,
        "tests/z/odd name.py": good,
        "tests/folder/test_in.py": good,
        "-p.py": good,
    }
    tests = {"z": ["./tests/test_z.py", "tests/z/odd name.py", "tests/folder/", "-p.py"], "none": []}
    found, runs = verdicts(tree_with(files | fine), bad | tests)
    assert found == dict.fromkeys([*bad, "none"], "broken") | {"z": "passed"}
    assert len(runs["z"].passed) == 4
    assert "No module named 'vllm.not_here'" in runs["tests/test_b_import.py"].summary
    assert "nothing_by_this_name" in runs["tests/a_conftest/test_a.py"].summary
    assert "Aborted" in runs["tests/test_d_crash.py"].summary


def test_a_hang_is_ended_with_what_it_started(tree_with, tmp_path):
    hangs = f"""
        import pathlib, subprocess
        def test_hangs():
            child = subprocess.Popen(["sleep", "1000"])
            pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(child.pid))
            child.wait()
        def test_after(): pass
    """
    tests = {name: [f"tests/test_it.py::test_{name}"] for name in ("hangs", "after")}
    found, runs = verdicts(tree_with({"tests/test_it.py": hangs}), tests, seconds_per_test=3)
    assert found == {"hangs": "broken", "after": "passed"}
    assert "in test_hangs" in runs["hangs"].output
    command, deadline = Path("/proc", (tmp_path / "pid").read_text(), "cmdline"), time.monotonic() + 60
    while command.exists() and command.read_bytes():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_red_on_stock_and_green_on_the_fork_in_subprocesses_too(stock, tree_with, monkeypatch, tmp_path):
    test = """
        import subprocess, sys
        from vllm.kernels.built import BUILT
        def test_child():
            command = [sys.executable, "-c", "import vllm; print(vllm.double(3))"]
            assert int(subprocess.check_output(command, cwd="/")) == 6
        def test_upstreams_conftest_is_not_loaded(request):
            assert "tests.conftest" not in sys.modules
    """
    (tmp_path / "vllm.py").write_text("def double(x): return 6")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTEST_ADDOPTS", "--collect-only")
    fork = tree_with(FIXED | {"tests/fork/test_double.py": test, "tests/fork/pytest.ini": "[pytest]"})
    tests = {"double": ["tests/fork/test_double.py"], "upstream": ["tests/test_maths.py"]}
    assert verdicts(stock_with_tests(stock, fork), tests)[0] == {"double": "failed", "upstream": "passed"}
    assert verdicts(fork, tests)[0] == {"double": "passed", "upstream": "passed"}


def test_a_vllm_from_elsewhere_proves_nothing(tree_with):
    files = {
        "tests/own/pytest.ini": "[pytest]",
        "tests/own/vllm/__init__.py": "",
        "tests/own/test_it.py": "import vllm\ndef test_it(): pass",
    }
    found, runs = verdicts(tree_with(files), {"it": ["tests/own/test_it.py"]})
    assert found == {"it": "broken"}
    assert "not from the tree under test" in runs["it"].output
    found, runs = verdicts(tree_with({"vllm/__init__.py": None}), {"it": ["tests/test_maths.py"]})
    assert "not from the tree under test" in runs["it"].output
    assert os.environ["XDG_CACHE_HOME"] not in runs["it"].output


def test_stock_with_tests_across_two_stores(stock, tree_with, tmp_path):
    tests = {"tests/test_new.py": "new", "tests/test_maths.py": None}
    elsewhere = Store(Repo.create(tmp_path / "fork")).empty_tree()
    kept = {path: stock.read(path).decode() for path in stock.files() if "greeting" not in path}
    mixed = stock_with_tests(stock, tree_with(kept | FIXED | tests | {"vllm/new.py": ""}, elsewhere))
    assert mixed.oid == tree_with(tests).oid
    assert mixed.read("vllm/greeting.py") == stock.read("vllm/greeting.py")
