"""A tree on disk with the wheel's kernels linked in. The folder is kept, and updated by difference."""

import glob
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vllm_fork.git.objects import EXECUTABLE, SUBMODULE, SYMLINK, Entry, Tree, is_safe_path
from vllm_fork.system.cache import cache_dir, filling
from vllm_fork.system.files import discard, link_or_copy, write_whole
from vllm_fork.testing.environment import Environment

_FROM_WHEEL = Entry("wheel", "")


@contextmanager
def checked_out(environment: Environment, tree: Tree, purpose: str = "tests") -> Iterator[Path]:
    """A folder that holds exactly `tree` and the wheel-only files, locked while it is open."""
    folder = cache_dir("trees", environment.folder.name, purpose)
    with filling(folder):
        folder.mkdir(exist_ok=True)
        _update(folder, environment, tree)
        yield folder.resolve()


def _wanted(environment: Environment, tree: Tree) -> dict[str, Entry]:
    files = {path: e for path, e in tree.files().items() if e.mode != SUBMODULE and is_safe_path(path)}
    folders = {path.rpartition("/")[0] for path in files}
    added = [
        path
        for path in environment.wheel_only
        if path not in folders and not any(name in files for name in (path, *map(str, Path(path).parents)))
    ]
    return files | dict.fromkeys(added, _FROM_WHEEL)


def _state(entry: Entry, status: os.stat_result) -> list[Any]:
    return [*entry, status.st_mode, status.st_size, status.st_mtime_ns]


def _remove(path: Path) -> None:
    """With its bytecode, which Python would trust if the new file had the same size and second."""
    for compiled in path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc"):
        compiled.unlink()
    discard(path)


def _sweep(folder: Path, prefix: str, wanted: dict[str, Entry], states: dict[str, Any]) -> dict[str, Any]:
    """Remove whatever is not as wanted, such as what a test left behind. Returns the states of the rest."""
    kept = {}
    for found in list(os.scandir(folder)):
        path = prefix + found.name
        if not found.is_dir(follow_symlinks=False):
            if path in wanted and states.get(path) == _state(wanted[path], found.stat(follow_symlinks=False)):
                kept[path] = states[path]
            else:
                _remove(Path(found))
        elif found.name != "__pycache__":
            below = _sweep(Path(found), f"{path}/", wanted, states)
            kept.update(below)
            if not below:  # Even an empty folder can be imported.
                discard(Path(found))
    return kept


def _update(folder: Path, environment: Environment, tree: Tree) -> None:
    manifest = folder.with_name(f"{folder.name}.json")
    try:
        before = dict(json.loads(manifest.read_bytes()))
    except (OSError, ValueError, TypeError):
        before = {}
    wanted = _wanted(environment, tree)
    states = _sweep(folder, "", wanted, before)
    for path, entry in wanted.items():
        if path in states:
            continue
        target = folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if path in before:
            _remove(target)
        if entry is _FROM_WHEEL:
            link_or_copy(environment.wheel_root / path, target)
        elif entry.mode == SYMLINK:
            target.symlink_to(os.fsdecode(tree.store.read(entry.oid)))
        else:
            target.write_bytes(tree.store.read(entry.oid))
            target.chmod(0o755 if entry.mode == EXECUTABLE else 0o644)
        states[path] = _state(entry, target.lstat())
    if states != before:
        write_whole(manifest, json.dumps(states).encode())
