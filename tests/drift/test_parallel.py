"""A scan that is shared with a forked process gives what one process gives."""

import os
import sys
from pathlib import Path

import pytest

from support.drift_cases import Case
from vllm_fork.drift import parallel, processes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

CASES = {path.stem: Case.read(path) for path in sorted(Path(__file__).with_name("cases").glob("*.txt"))}
PLUGINS = [name for name, case in CASES.items() if case.plugin]


@pytest.mark.parametrize("name", PLUGINS)
def test_two_processes_give_the_same_findings_and_counts(name, store, tmp_path, monkeypatch):
    alone = CASES[name].scan_plugin(store, tmp_path)
    monkeypatch.setattr(parallel, "is_worthwhile", bool)
    assert CASES[name].scan_plugin(store, tmp_path) == alone


@pytest.mark.parametrize("name", PLUGINS)
def test_the_work_of_a_copy_that_dies_is_still_done(name, store, tmp_path, monkeypatch):
    alone = CASES[name].scan_plugin(store, tmp_path)
    monkeypatch.setattr(parallel, "is_worthwhile", bool)
    monkeypatch.setattr(processes, "_work_and_exit", lambda *_: os._exit(9))
    assert CASES[name].scan_plugin(store, tmp_path) == alone


def test_the_work_is_done_in_another_process():
    with processes.meanwhile(os.getppid) as wait:
        assert wait() == os.getpid()


def test_an_error_in_the_copy_gives_no_result():
    with processes.meanwhile(lambda: 1 / 0) as wait:
        assert wait() is None


def test_an_interrupted_scan_leaves_no_process():
    reader, writer = os.pipe()

    def report_and_hang():
        os.write(writer, str(os.getpid()).encode())
        os.read(os.pipe()[0], 1)

    with pytest.raises(KeyboardInterrupt), processes.meanwhile(report_and_hang):
        pid = int(os.read(reader, 20))
        raise KeyboardInterrupt
    os.close(reader)
    os.close(writer)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
