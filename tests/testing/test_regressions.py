import socket

import pytest

from support.fake_release import TAG
from vllm_fork.testing.driver import _refuse_other_hosts
from vllm_fork.testing.regressions import compare_upstream_tests
from vllm_fork.testing.related import related_tests


def compare(stock, fork, seconds=600):
    related = related_tests(stock, [path for path, _, _ in stock.changes_to(fork)])
    return compare_upstream_tests(TAG, stock, fork, related, seconds_per_test=60, seconds=seconds)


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


def test_what_passed_on_stock_must_pass_on_the_fork(tree_with, tmp_path, capsys):
    tests = f"""
        import pathlib, uuid, pytest
        from vllm.greeting import greet
        def test_same(): assert greet()
        def test_exact(): assert greet() == "hi"
        def test_needs_a_gpu(): raise RuntimeError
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

    capsys.readouterr()
    harmless = compare(stock, tree_with({"vllm/greeting.py": "def greet(): return 'h' + 'i'"}, stock))
    assert (harmless.passed, harmless.regressions) == (6, {})
    assert "on stock" not in capsys.readouterr().err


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
