"""The one place where a fork changes: its files, its branch and its working tree, as one step.

Writing the journal is that step. Before it the fork is wholly old. After it, whichever command
runs next finishes the rest, so the fork is wholly new.
"""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.git.objects import Tree, object_id, to_bytes
from vllm_fork.progress import detail, note
from vllm_fork.series.engine import STATE_FORMAT, Engine
from vllm_fork.series.worktree import (
    Stages,
    blob_on_disk,
    require_clear_way,
    require_whole_checkout,
    update_worktree,
)
from vllm_fork.system.files import encode_json, write_whole

JOURNAL = "journal.json"


class Journal(msgspec.Struct):
    """journal.json: all that it takes to finish a switch. The contents are in git, by their ids."""

    format: int
    why: str
    old_head: str
    head: str
    branch: str | None
    files: dict[str, tuple[str | None, str | None]]  # Each one's old and new blob.
    state: dict[str, dict[str, Any] | None]
    refs: dict[str, str | None]
    trees: tuple[str, str] | None  # The old and the new working tree, if there is anything to check out.
    stages: Stages


@dataclass
class Switch:
    why: str
    old_head: str
    head: str
    branch: str | None  # None detaches HEAD.
    files: dict[str, bytes | None] = field(default_factory=dict)  # From the fork's root. None deletes.
    state: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    refs: dict[str, str | None] = field(default_factory=dict)
    old_shown: Tree | None = None  # What is on disk now, where that is not `old_head`.
    shown: Tree | None = None  # What is to be on disk, where that is not `head`.
    stages: Stages = field(default_factory=dict)

    def changed_files(self, root: Path) -> dict[str, tuple[str | None, bytes | None]]:
        """The files that really change: each one's present blob, and its new content."""
        changed = {}
        for path, data in self.files.items():
            file = root / path
            old_blob = object_id("blob", file.read_bytes()) if file.is_file() else None
            new_blob = None if data is None else object_id("blob", data)
            if old_blob != new_blob:
                changed[path] = old_blob, data
        return changed

    def make(self, engine: Engine) -> None:
        detail(f"switch: {self.why}")
        store = engine.store
        old = self.old_shown or store.tree_of(self.old_head)
        new = self.shown or store.tree_of(self.head)
        require_clear_way(engine, old, new)
        if old != new:
            require_whole_checkout(engine, old, new)
        files = {}
        for path, (old_blob, data) in self.changed_files(engine.fork.root).items():
            new_blob = None if data is None else store.write("blob", data)
            files[path] = old_blob, new_blob
        store.flush()
        _require_unmoved(engine, self, old, new)
        # At a stop the index has to be reset too, even if the files stay the same.
        needs_checkout = old != new or self.old_shown or self.shown
        journal = Journal(
            format=STATE_FORMAT,
            why=self.why,
            old_head=self.old_head,
            head=self.head,
            branch=self.branch,
            files=files,
            state=self.state,
            refs=self.refs,
            trees=(old.oid, new.oid) if needs_checkout else None,
            stages=self.stages,
        )
        # Once the journal is written, every command must finish it. So find what would fail first.
        for path in files:
            _require_writable(engine.fork.root / path)
        _update_refs(engine, journal, only_try=True)
        write_whole(engine.state_file(JOURNAL), encode_json(msgspec.to_builtins(journal)))
        _finish(engine, journal)


def _require_unmoved(engine: Engine, switch: Switch, old: Tree, new: Tree) -> None:
    """Planning takes time, in which the user may have gone on working."""
    if (engine.repo.git_dir / "index.lock").exists():
        raise CannotRun(
            f"Another git command is running in {engine.label}.",
            f"Wait for it. If none is, delete {engine.repo.git_dir / 'index.lock'}.",
        )
    if old == new:
        would_lose_edits = False
    elif switch.old_shown:  # The uncommitted changes are known and kept, so only newer ones count.
        would_lose_edits = engine.working_tree(untracked=False) != old
    else:
        would_lose_edits = bool(engine.changed_files()[0])
    if engine.head() != switch.old_head or would_lose_edits:
        raise CannotRun(
            f"Something changed {engine.label} meanwhile, so nothing was done.", "Run the command again."
        )


def _require_writable(file: Path) -> None:
    folder = next(parent for parent in file.parents if os.path.lexists(parent))
    hint = "Move it, then run the command again."
    if file.is_dir():
        raise BadInput(f"{file} is in the way of {file.name}.", hint)
    if not folder.is_dir():
        raise BadInput(f"{folder} is in the way of {file.name}.", hint)
    if not os.access(folder, os.W_OK):
        raise CannotRun(f"{folder} cannot be written to.", "Allow that, then run the command again.")


def _update_refs(engine: Engine, journal: Journal, only_try: bool = False) -> None:
    refs = journal.refs | {journal.branch or "HEAD": journal.head}
    commands = ""
    for ref, oid in refs.items():
        if oid:
            commands += f"update {ref}\0{oid}\0\0"
        else:
            commands += f"delete {ref}\0\0"
    if only_try:  # `prepare` takes every lock and checks every name, and `abort` then changes nothing.
        commands = f"start\0{commands}prepare\0abort\0"
    options = ("-m", journal.why, "--no-deref", "--create-reflog", "-z", "--stdin")
    engine.repo.run("update-ref", *options, stdin=to_bytes(commands))


def _finish(engine: Engine, journal: Journal) -> None:
    """Every step here can be done twice."""
    store = engine.store
    if journal.trees:
        old, new = (Tree(store, oid) for oid in journal.trees)
        update_worktree(engine, old, new, journal.stages)
    _update_refs(engine, journal)
    if journal.branch:
        engine.repo.run("symbolic-ref", "HEAD", journal.branch)
    for path, (_, blob) in journal.files.items():
        _put(engine.fork.root / path, store.read(blob) if blob else None)
    for name, value in journal.state.items():
        data = encode_json({"format": STATE_FORMAT} | value) if value else None
        _put(engine.state_file(name), data)
    engine.state_file(JOURNAL).unlink()


def _put(file: Path, data: bytes | None) -> None:
    if data is not None:
        write_whole(file, data)
        return
    file.unlink(missing_ok=True)
    with suppress(OSError):  # Only empty folders go.
        file.parent.rmdir()
        file.parent.parent.rmdir()


def _expected_blobs(engine: Engine, journal: Journal) -> dict[Path, list[str | None]]:
    """For each file that the switch changes, its blob before and after."""
    expected = {engine.fork.root / path: list(blobs) for path, blobs in journal.files.items()}
    if journal.trees:
        old, new = (Tree(engine.store, oid) for oid in journal.trees)
        for path, *entries in old.changes_to(new):
            expected[engine.path / path] = [entry.oid if entry else None for entry in entries]
    return expected


def _remove_leftovers(engine: Engine, journal: Journal) -> None:
    """The killed command's lock files and half-written files. We hold the fork's lock, so it has ended."""
    git_dir = engine.repo.git_dir
    for lock in (*git_dir.glob("*.lock"), *git_dir.glob("refs/**/*.lock")):
        lock.unlink()
    for folder in {(engine.fork.root / path).parent for path in journal.files}:
        for partial in folder.glob(".*.partial"):
            partial.unlink()


def _rescue_edited_files(engine: Engine, journal: Journal) -> None:
    rescue = engine.state_file(f"rescued-{time.time_ns()}")
    # A crash in the middle of a checkout leaves a file missing or empty.
    half_written = (None, object_id("blob", b""))
    for file, blobs in _expected_blobs(engine, journal).items():
        if blob_on_disk(file) in (*half_written, *blobs):
            continue
        copy = rescue / file.relative_to(engine.fork.root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, copy, follow_symlinks=False)
        note(f"{file} changed since then. That version is kept in {rescue}.")


def recover(engine: Engine) -> None:
    """Finish a switch that was cut off. Whatever was written since is kept aside first."""
    journal = engine.record(JOURNAL, Journal)
    if not journal:
        return
    note(f"Finishing the interrupted {journal.why}.")
    _remove_leftovers(engine, journal)
    _rescue_edited_files(engine, journal)
    head = engine.head()
    if head not in (journal.old_head, journal.head):
        ref = f"refs/vllm-fork/rescued/{head[:12]}"
        journal.refs[ref] = head
        note(f"There are commits from since then. They are kept as {ref}.")
    _finish(engine, journal)
