"""Undo, two ports at once, and a port that is killed."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys

import pytest

from support.releases import STOCK, A, changed, resolve
from support.workspace import Workspace
from vllm_fork.series.session import locked

_WRITES = {"os.rename", "os.remove", "os.rmdir", "os.link"}
# Dying before one of these leaves the same files as dying after it.
_GIT_READS = {"cat-file", "rev-parse", "diff-tree", "ls-files", "ls-tree", "log", "grep"}


def writes(event, args):
    if event == "open":
        return not isinstance(args[0], int) and args[2] & (os.O_WRONLY | os.O_RDWR)
    if event == "subprocess.Popen":
        return _GIT_READS.isdisjoint(map(str, args[1]))
    return event in _WRITES


def killed_at(step, fork, *words, full_disk=False):
    """Runs the command in a child that dies before its nth write, or git's. False if it had fewer."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != 0
    steps = itertools.count()

    def audit(event, args):
        if writes(event, args) and next(steps) == step:
            if full_disk:
                raise OSError(errno.ENOSPC, "No space left on device")
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)
    try:
        fork(*words, code=None)
    finally:
        os._exit(next(steps) > step)


def copy_of(fork, name):
    root = fork.root.with_name(name)
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(fork.root, root, symlinks=True)
    return Workspace(root, fork.index)


def assert_wholly_old_or_new(fork, *words, **how):
    finished = copy_of(fork, "finished")
    code = finished(*words, code=None).code
    old, new, seen = fork.state(), finished.state(), set()
    assert old != new
    for step in itertools.count():
        victim = copy_of(fork, "victim")
        if not killed_at(step, victim, *words, **how):
            break
        victim("status")
        state = victim.state()
        assert state in (old, new), step
        seen.add(state == new)
        if state == old and step % 8 == 0:
            victim(*words, code=code)
            assert victim.state() == new
    assert seen == {False, True}


@pytest.fixture
def clean(fork):
    fork.start(STOCK | {"vllm/gone/x.py": "X = 1\n"}, changed(("'up'", "'ok'")) | {"vllm/new.py": "N = 1\n"})
    fork.topic("fix", A, "limit = 10", "limit = 16")
    return fork


def test_a_port_killed_at_any_step(clean):
    assert_wholly_old_or_new(clean, "v2.0", "--no-scan")


def test_a_disk_that_fills_at_any_step(clean):
    assert_wholly_old_or_new(clean, "v2.0", "--no-scan", full_disk=True)


def test_a_port_killed_on_its_way_to_a_stop_or_from_one(stopping):
    assert_wholly_old_or_new(stopping, "v2.0", "--no-scan")
    stopping("v2.0", "--no-scan", code=3)
    resolve(stopping, "        limit = configured(20)")
    assert_wholly_old_or_new(stopping, "--continue")


def test_work_done_after_a_kill_is_kept(clean):
    clean("v2.0", "--dry-run", "--no-scan")
    for step in itertools.count():
        victim = copy_of(clean, "victim")
        assert killed_at(step, victim, "v2.0", "--no-scan")
        if (victim.engine / ".git/vllm-fork/journal.json").exists():
            break
    victim.write(A, "precious\n")
    victim.write("vllm/main.py", "also precious\n")
    assert "is kept in" in victim("status").err
    assert victim.read("vllm/main.py") == "also precious\n"
    assert [file.read_text() for file in victim.engine.glob(f".git/vllm-fork/rescued-*/engine/{A}")] == [
        "precious\n"
    ]


def test_a_second_port_is_refused(clean):
    before = clean.state()
    with locked(clean.root):
        second = subprocess.run(clean.command("v2.0"), capture_output=True, text=True)
        clean("status")
    assert (second.returncode, "locked" in second.stderr) == (4, True)
    assert clean.state() == before


def test_undo_takes_the_last_port_back(stopping):
    before = stopping.state()
    assert "no port to undo" in stopping("undo", code=2).err
    stopping("v2.0", code=3)
    resolve(stopping, "        limit = configured(20)")
    stopping("--continue")
    stopping.git("gc", "-q", "--prune=now")
    stopping("undo")
    assert stopping.state() == before
    assert not stopping("status", "--json").json["unsaved"]
    assert not (stopping.root / "ports").exists()


@pytest.mark.parametrize(
    "work",
    [
        lambda fork: fork.edit(A, "limit = 16", "limit = 17"),
        lambda fork: fork.commit("newer"),
        lambda fork: fork.topic("newer", A, "limit = 16", "limit = 17"),
        lambda fork: (fork.root / "ports/v2.0.md").write_text("my notes"),
        lambda fork: fork.write("vllm/gone/x.py", "mine\n"),
    ],
)
def test_undo_never_destroys_newer_work(clean, work):
    clean("v2.0")
    work(clean)
    before = clean.state()
    clean("undo", code=2)
    assert clean.state() == before
