"""A report on the cache, and the removal of what is not needed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
import psutil

from vllm_fork.cache.inventory import KINDS, CacheEntry, DiskUsage, entries
from vllm_fork.cache.needs import Needs
from vllm_fork.system.cache import cache_dir, filling, is_locked
from vllm_fork.system.files import discard, waiting_lock

State = Literal["needed", "unused", "busy", "pruned"]


class CacheRow(msgspec.Struct):
    path: str  # From the top of the cache.
    kind: str
    release: str | None
    bytes: int
    state: State


class CacheReport(msgspec.Struct):
    path: str
    forks: list[str]
    entries: list[CacheRow]
    bytes: int  # Of what is in the cache after the command.
    freed: int  # What pruning gave back to the disk, or would.


def survey(directory: Path | None, prune: bool) -> CacheReport:
    needs = Needs.of_known_forks(directory)
    states = _states(entries(), needs)
    kept = DiskUsage()
    unused = DiskUsage()
    rows = []
    for entry, state in states.items():
        usage = unused if state == "unused" else kept
        size = usage.measure([entry.path])
        if prune and state == "unused":
            _remove(entry)
            state = "pruned"
        rows.append(
            CacheRow(str(entry.path.relative_to(cache_dir())), entry.kind.name, entry.release, size, state)
        )
    if prune:
        _remove_spare_locks()
    total = sum(row.bytes for row in rows if row.state != "pruned")
    return CacheReport(str(cache_dir()), list(map(str, needs.forks)), rows, total, unused.unshared)


def _states(found: list[CacheEntry], needs: Needs) -> dict[CacheEntry, State]:
    states: dict[CacheEntry, State] = dict.fromkeys(found, "needed")
    unneeded = [entry for entry in found if not needs.includes(entry)]
    if not unneeded:
        return states
    in_use = _paths_in_use()
    for entry in unneeded:
        is_running = entry.path.resolve() in in_use
        states[entry] = "busy" if is_running or _is_being_written(entry) else "unused"
    return states


def _is_being_written(entry: CacheEntry) -> bool:
    path = entry.path
    if entry.is_leftover:
        # .NAME-RANDOM is made under NAME's lock.
        return is_locked(path.with_name(path.name[1:].rpartition("-")[0] or path.name))
    parts = [lock.with_suffix("") for lock in path.glob("*.lock")]
    return any(map(is_locked, [path, *parts]))


def _paths_in_use() -> set[Path]:
    """What the processes that we can see run from, with all the folders above."""
    cache_name = f"/{cache_dir().name}/"
    named = {text for process in psutil.process_iter() for text in _paths_of(process)}
    in_use: set[Path] = set()
    for text in named:
        if text.startswith("/"):
            path = Path(text)
            if cache_name in text:
                # Not the last part: an environment's python is a link that leads out of the cache.
                path = Path(os.path.realpath(path.parent), path.name)
            in_use.update([path, *path.parents])
    return in_use


def _paths_of(process: psutil.Process) -> Iterator[str]:
    with suppress(psutil.Error, OSError):
        yield from process.cmdline()
        yield process.cwd()
        # vLLM renames its workers, which leaves only their libraries to tell. macOS does not list those.
        if psutil.LINUX:
            yield from (mapped.path for mapped in process.memory_maps())


def _remove(entry: CacheEntry) -> None:
    path = entry.path
    if entry.is_leftover or not path.is_dir():
        discard(path)
        return
    with filling(path), suppress(FileNotFoundError):  # Another prune may have been quicker.
        # Renamed first: half a folder could pass for a whole one, since a seal lists only some files.
        discard(path.rename(path.with_name(f".{path.name}-pruned")))


def _remove_spare_locks() -> None:
    for kind in KINDS:
        for lock in cache_dir().glob(f"{kind.pattern}.lock"):
            folder = lock.with_suffix("")
            if not folder.exists() and not is_locked(folder):
                with waiting_lock(lock):
                    lock.unlink()
