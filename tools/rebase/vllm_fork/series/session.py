"""Opening a fork: one command at a time, and only after what an earlier one left is finished."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.git.repo import inherited_locks
from vllm_fork.progress import note
from vllm_fork.series.checkout import check_out, create_engine, sync_state
from vllm_fork.series.engine import MERGE_STOP, STOP, Engine
from vllm_fork.series.fixups import require_no_fixup
from vllm_fork.series.fork import Fork
from vllm_fork.series.outer import require_no_conflict
from vllm_fork.series.switch import JOURNAL, recover

# Long enough for the git children of a killed command to end, and too short to queue behind a port.
_LOCK_PATIENCE_S = 0.3


@contextmanager
def locked(folder: Path, patience: float = _LOCK_PATIENCE_S) -> Iterator[None]:
    """The lock is on the folder itself and is the system's, so none is ever left behind."""
    handle = os.open(folder, os.O_RDONLY)
    deadline = time.monotonic() + patience
    try:
        while True:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise CannotRun(
                        "This fork is locked: another command is working on it.",
                        "Wait for that one to end, then run this one again.",
                    ) from None
                time.sleep(0.02)
        inherited_locks.add(handle)
        yield
    finally:
        inherited_locks.discard(handle)
        fcntl.flock(handle, fcntl.LOCK_UN)  # A reader of objects may still hold the handle.
        os.close(handle)


@contextmanager
def opened_as_is(fork: Fork) -> Iterator[Engine]:
    """engine/ exists, but may be at a stop, or ahead of or behind topics/."""
    with locked(fork.root):
        engine = Engine(fork)
        _require_no_merge(engine)
        if engine.exists:
            recover(engine)
        elif fork.layout.is_users_clone:
            raise BadInput(f"{fork.root} is not a git repository.", "Work in a clone of the fork.")
        else:
            create_engine(fork, engine.path)
        yield engine


@contextmanager
def opened(fork: Fork) -> Iterator[Engine]:
    """engine/ holds everything that topics/ holds, and perhaps more."""
    with opened_as_is(fork) as engine:
        require_no_stop(engine)
        now = sync_state(engine)
        if now.topics_changed and now.new_commits:
            raise diverged()
        if now.topics_changed:
            note("topics/ or the pin changed, so engine/ is brought up to date.")
            check_out(engine)
        yield engine


def peek(fork: Fork) -> Engine:
    """For looking only. It takes no lock, unless an interrupted command must be finished first."""
    engine = Engine(fork)
    _require_no_merge(engine)
    if engine.exists and engine.state_file(JOURNAL).exists():
        with locked(fork.root):
            recover(engine)
    return engine


def is_merge_stopped(engine_path: Path) -> bool:
    return (engine_path / ".git/vllm-fork" / MERGE_STOP).exists()


def _require_no_merge(engine: Engine) -> None:
    if not engine.fork.layout.has_patches:
        return
    if is_merge_stopped(engine.path):
        raise BadInput(
            "A merge has stopped at a conflict in engine/.",
            "Resolve it and run `port.py merge` again, or give up with `port.py merge --abort`.",
        )
    require_no_conflict(engine.fork.root)


def require_no_stop(engine: Engine) -> None:
    if engine.state_file(STOP).exists():
        raise BadInput(
            "A port is in progress.",
            "See it with `port.py status`. Then run `port.py --continue` or `port.py --abort`.",
        )


def require_saved(engine: Engine) -> None:
    engine.require_committed()
    if not engine.fork.layout.has_patches:
        require_no_fixup(engine.series())
    if sync_state(engine).new_commits:
        raise BadInput("engine/ has commits that topics/ lacks.", "Run `port.py save` first.")


def diverged() -> BadInput:
    return BadInput(
        "Both topics/ and engine/ changed since they last agreed.",
        "Run `port.py checkout --force`: it takes topics/ and sets your commits aside, to cherry-pick. "
        "Or write over topics/ with `port.py save --force`.",
    )
