import socket
from textwrap import dedent

import pytest

from support.fake_release import TAG
from vllm_fork.testing.driver import _refuse_other_hosts
from vllm_fork.testing.regressions import compare_upstream_tests
from vllm_fork.testing.related import related_tests


def compare(stock, fork, seconds=600, **options):
    related = related_tests(stock, [path for path, _, _ in stock.changes_to(fork)])
    return compare_upstream_tests(TAG, stock, fork, related, seconds_per_test=60, seconds=seconds, **options)


def test_tests_are_found_by_name_import_export_patch_and_folder(tree_with):
    related = {
        "tests/x/test_json_parser.py": "",
        "tests/test_export.py": "from vllm import (\n    other,  # (why)\n    JsonParser as P,\n)",
        "tests/test_import.py": "def test():\n    from vllm.parsers import json_parser",
        "tests/test_patch.py": "patch('vllm.parsers.json_parser.JsonParser.parse')",
        "tests/parsers/test_beside.py": "",
    }
    others = {
        "tests/test_longer.py": "import vllm.parsers.json_parser_two",
        "tests/test_package.py": "from vllm.parsers import other",
        "tests/test_utils.py": "",
    }
    touched = {"vllm/parsers/json_parser.py": "class JsonParser: ...", "vllm/lone/utils.py": ""}
    found = related_tests(tree_with(related | others | touched), [*touched, "vllm/new.py"])
    assert (sorted(found.files), found.untested) == (sorted(related), ["vllm/lone/utils.py"])
    assert found.files[0] == "tests/x/test_json_parser.py"


def test_what_passed_on_stock_must_pass_on_the_fork(tree_with, tmp_path):
    tests = f"""
        import pathlib, uuid, pytest
        from vllm.greeting import greet
        def test_same(): assert greet()
        def test_exact(): assert greet() == "hi"
        def test_needs_a_gpu(): raise RuntimeError("Found no NVIDIA driver")
        def test_now_skipped():
            if greet() != "hi": pytest.skip()
        @pytest.mark.parametrize("name", [uuid.uuid4().hex])
        def test_random_name(name): pass
        def test_unsteady():
            mark = pathlib.Path({str(tmp_path / "mark")!r})
            if greet() != "hi" and not mark.exists():
                mark.touch()
                assert False
    """
    stock = tree_with(
        {
            "tests/test_greeting.py": tests,
            "tests/test_greeting_deleted.py": "import vllm.greeting\ndef test_it(): pass",
            "tests/test_greeting_gpu.py": "import vllm.greeting, no_such_library",
        }
    )
    fork = tree_with(
        {"vllm/greeting.py": "def greet(): return 'hello'", "tests/test_greeting_deleted.py": None}, stock
    )
    found = compare(stock, fork)
    assert sorted(name.removeprefix("tests/test_greeting") for name in found.regressions) == [
        ".py::test_exact",
        ".py::test_now_skipped",
        "_deleted.py::test_it",
    ]
    assert (found.passed, found.could_not_run) == (2, 1)
    assert found.unstable == ["tests/test_greeting.py::test_unsteady"]
    assert found.uncollectable == ["tests/test_greeting_gpu.py"]
    assert (found.causes, found.file_causes) == ({"gpu": 1}, {"package": 1})

    harmless = compare(stock, tree_with({"vllm/greeting.py": "def greet(): return 'h' + 'i'"}, stock))
    assert (harmless.passed, harmless.regressions) == (6, {})


def test_stock_runs_only_what_the_fork_fails_and_nothing_runs_twice(tree_with, tmp_path):
    log = tmp_path / "log"
    note = f"def note(*words): print(*words, file=open({str(log)!r}, 'a'), flush=True)\n"
    tests = """
        import pytest
        from vllm.greeting import SIDE, note
        def test_passes(): note(SIDE, "passes")
        @pytest.mark.parametrize("case", range(6))
        def test_model(case):
            note(SIDE, "model")
            raise OSError("Cannot reach huggingface.co")
    """
    files = {
        "tests/__init__.py": "",
        "tests/conftest.py": "from vllm.greeting import SIDE, note\nnote(SIDE, 'imported')",
        "tests/test_greeting.py": tests,
        "tests/test_greeting_fine.py": dedent(tests).partition("@")[0],
    }
    stock = tree_with(files | {"vllm/greeting.py": note + "SIDE = 'stock'"})
    fork = tree_with({"vllm/greeting.py": note + "SIDE = 'fork'"}, stock)
    expected = ["fork imported", "fork passes", *["fork model"] * 4]
    expected += ["stock imported", *["stock model"] * 4, "fork passes"]
    for seconds in (600, 0):
        found = compare(stock, fork, seconds)
        assert (found.passed, found.causes, found.not_reached) == (2, {"model": 6}, [])
        assert log.read_text().splitlines() == expected
    compare(stock, fork, use_cache=False)
    assert log.read_text().splitlines() == expected * 2


def test_the_cheap_order_hides_no_regression(tree_with):
    tests = """
        from vllm.greeting import greet
        state = {}
        def test_first(): state["word"] = greet()
        def test_leans_on_the_first(): assert state["word"] == "hi"
    """
    cases = """
        import pytest
        from vllm.greeting import greet
        @pytest.mark.parametrize("case", range(7))
        def test_late_case(case): assert case == 0 or (case == 6 and greet() == "hi")
    """
    fatal = """
        import os, signal
        from vllm.greeting import greet
        def test_kills_its_parent():
            if greet() != "hi": os.kill(os.getppid(), signal.SIGKILL); signal.pause()
        def test_after_it(): pass
    """
    names = ["tests/test_greeting.py", "tests/test_greeting_cases.py", "tests/test_greeting_bad.py"]
    stock = tree_with(dict(zip(names, [tests, cases, fatal], strict=True)))
    found = compare(stock, tree_with({"vllm/greeting.py": "def greet(): return 'hello'"}, stock))
    assert {name.partition("::")[2]: result.outcome for name, result in found.regressions.items()} == {
        "test_leans_on_the_first": "failed",
        "test_late_case[6]": "failed",
        "test_kills_its_parent": "crashed",
    }
    assert found.passed == 3


def test_a_file_gets_the_models_and_no_process_of_the_file_before(tree_with, tmp_path):
    (tmp_path / "models--a--b").mkdir()
    first = f"""
        import pathlib, subprocess, vllm.greeting
        def test_it():
            left = subprocess.Popen(["sleep", "60"], start_new_session=True)
            pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(left.pid))
    """
    second = f"""
        import os, pathlib, vllm.greeting
        def test_models(): assert "models--a--b" in os.listdir(os.environ["HF_HUB_CACHE"])
        def test_it():
            status = pathlib.Path("/proc", pathlib.Path({str(tmp_path / "pid")!r}).read_text(), "status")
            assert not status.exists() or "zombie" in status.read_text()
    """
    stock = tree_with({"tests/test_greeting_1.py": first, "tests/test_greeting_2.py": second})
    found = compare(stock, tree_with({"vllm/greeting.py": ""}, stock), models=tmp_path)
    assert (found.passed, found.could_not_run) == (3, 0)


def test_no_engine_is_started_and_no_process_is_spawned(tree_with):
    tests = """
        import multiprocessing, subprocess, pytest, vllm.greeting
        from vllm.v1.engine.core import run_engine_core
        def run(target):
            process = multiprocessing.get_context("spawn").Process(target=target)
            process.start()
            process.join()
            assert process.exitcode == 0
        def test_engine(): run(run_engine_core)
        def test_server(): subprocess.run(["/no/such/vllm", "serve", "model"])
        def test_other_process(): run(lambda: None)  # Only a forked one can run a lambda.
        @pytest.mark.parametrize("words", ["bench serve model", "serve --help"])
        def test_other_command(words): subprocess.run(["echo", "vllm", *words.split()], check=True)
    """
    engine = {"vllm/v1/engine/core.py": "def run_engine_core(): pass"}
    stock = tree_with(engine | {"tests/test_greeting.py": tests})
    found = compare(stock, tree_with({"vllm/greeting.py": ""}, stock))
    assert (found.passed, found.causes) == (3, {"gpu": 2})


def test_a_download_that_cannot_work_is_not_waited_for(tree_with):
    tests = """
        import time, vllm.greeting
        from vllm.transformers_utils.repo_utils import with_retry
        def test_download(): with_retry()
        def test_other_waits():
            started = time.monotonic()
            time.sleep(0.01)
            assert time.monotonic() - started >= 0.01
    """
    downloads = {"vllm/transformers_utils/repo_utils.py": "import time\ndef with_retry(): time.sleep(3600)"}
    stock = tree_with(downloads | {"tests/test_greeting.py": tests})
    assert compare(stock, tree_with({"vllm/greeting.py": ""}, stock)).passed == 2


def test_files_that_time_did_not_allow_are_named(stock, tree_with):
    found = compare(stock, tree_with({"vllm/maths.py": ""}), seconds=0)
    assert (found.passed, found.regressions, found.not_reached) == (0, {}, ["tests/test_maths.py"])


def test_upstreams_tests_have_loopback_and_nothing_else(tree_with):
    with socket.create_server(("127.0.0.2", 0)) as outside:
        test = f"""
            import os, socket, pytest, vllm.greeting
            def test_loopback():
                with socket.create_server(("127.0.0.1", 0)) as server:
                    socket.create_connection(server.getsockname()).close()
            def test_this_machines_server():
                with pytest.raises(OSError):
                    socket.create_connection({outside.getsockname()!r})
        """
        stock = tree_with({"tests/test_greeting.py": test})
        found = compare(stock, tree_with({"vllm/greeting.py": ""}, stock))
    assert (found.passed, found.could_not_run) == (2, 0)


def test_the_guard_for_systems_without_namespaces():
    _refuse_other_hosts("socket.connect", (None, ("127.0.0.1", 80)))
    _refuse_other_hosts("socket.connect", (None, "/a/unix/socket"))
    _refuse_other_hosts("socket.getaddrinfo", (None, 80))
    for event, arguments in (("getaddrinfo", (b"a.invalid", 80)), ("connect", (None, ("a.invalid", 80)))):
        with pytest.raises(OSError, match="no network"):
            _refuse_other_hosts(f"socket.{event}", arguments)
