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

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.git.objects import Entry, Tree, object_id, to_bytes
from vllm_fork.progress import note
from vllm_fork.series.engine import STATE_FORMAT, Engine
from vllm_fork.series.worktree import Stages, blob_on_disk, require_clear_way, require_whole_checkout, show
from vllm_fork.system.files import encode_json, write_whole

JOURNAL = "journal.json"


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
            blob = object_id("blob", file.read_bytes()) if file.is_file() else None
            if blob != (None if data is None else object_id("blob", data)):
                changed[path] = blob, data
        return changed

    def make(self, engine: Engine) -> None:
        store = engine.store
        old, new = self.old_shown or store.tree_of(self.old_head), self.shown or store.tree_of(self.head)
        require_clear_way(engine, old, new)
        if old != new:
            require_whole_checkout(engine, old, new)
        files = {
            path: [before, None if data is None else store.write("blob", data)]
            for path, (before, data) in self.changed_files(engine.fork.root).items()
        }
        store.flush()
        _require_unmoved(engine, self, old, new)
        journal = {
            "format": STATE_FORMAT,
            "why": self.why,
            "old_head": self.old_head,
            "head": self.head,
            "branch": self.branch,
            "files": files,
            "state": self.state,
            "refs": self.refs,
            "trees": [old.oid, new.oid] if old != new or self.old_shown or self.shown else None,
            "stages": self.stages,
        }
        # Once the journal is written, every command must finish it. So find what would fail first.
        for path in files:
            _require_writable(engine.fork.root / path)
        _update_refs(engine, journal, only_try=True)
        write_whole(engine.state_file(JOURNAL), encode_json(journal))
        _finish(engine, journal)


def _require_unmoved(engine: Engine, switch: Switch, old: Tree, new: Tree) -> None:
    """Planning takes time, in which the user may have gone on working."""
    if (engine.repo.git_dir / "index.lock").exists():
        raise CannotRun(
            f"Another git command is running in {engine.label}.",
            f"Wait for it. If none is, delete {engine.repo.git_dir / 'index.lock'}.",
        )
    on_disk_changed = old != new and (
        engine.working_tree(untracked=False) != old if switch.old_shown else bool(engine.changed_files()[0])
    )
    if engine.head() != switch.old_head or on_disk_changed:
        raise CannotRun(
            f"Something changed {engine.label} meanwhile, so nothing was done.", "Run the command again."
        )


def _require_writable(file: Path) -> None:
    folder = next(parent for parent in file.parents if os.path.lexists(parent))
    if file.is_dir() or not folder.is_dir():
        obstacle = file if file.is_dir() else folder
        raise BadInput(f"{obstacle} is in the way of {file.name}.", "Move it, then run the command again.")
    if not os.access(folder, os.W_OK):
        raise CannotRun(f"{folder} cannot be written to.", "Allow that, then run the command again.")


def _update_refs(engine: Engine, journal: dict[str, Any], only_try: bool = False) -> None:
    refs = journal["refs"] | {journal["branch"] or "HEAD": journal["head"]}
    orders = "".join(f"update {ref}\0{oid}\0\0" if oid else f"delete {ref}\0\0" for ref, oid in refs.items())
    if only_try:
        orders = f"start\0{orders}prepare\0abort\0"
    options = ("-m", journal["why"], "--no-deref", "--create-reflog", "-z", "--stdin")
    engine.repo.run("update-ref", *options, stdin=to_bytes(orders))


def _finish(engine: Engine, journal: dict[str, Any]) -> None:
    """Every step here can be done twice."""
    repo, store, branch = engine.repo, engine.store, journal["branch"]
    if journal["trees"]:
        old, new = (Tree(store, oid) for oid in journal["trees"])
        stages: Any = {
            path: [e and Entry(*e) for e in entries] for path, entries in journal["stages"].items()
        }
        show(engine, old, new, stages)
    _update_refs(engine, journal)
    if branch:
        repo.run("symbolic-ref", "HEAD", branch)
    for path, (_, blob) in journal["files"].items():
        _put(engine.fork.root / path, store.read(blob) if blob else None)
    for name, value in journal["state"].items():
        _put(engine.state_file(name), value and encode_json({"format": STATE_FORMAT} | value))
    engine.state_file(JOURNAL).unlink()


def _put(file: Path, data: bytes | None) -> None:
    if data is not None:
        write_whole(file, data)
        return
    file.unlink(missing_ok=True)
    with suppress(OSError):
        file.parent.rmdir()
        file.parent.parent.rmdir()


def recover(engine: Engine) -> None:
    """Finish a switch that was cut off. Whatever was written since is kept aside first."""
    if not (journal := engine.state(JOURNAL)):
        return
    note(f"Finishing the interrupted {journal['why']}.")
    git_dir, root = engine.repo.git_dir, engine.fork.root
    for stale in (*git_dir.glob("*.lock"), *git_dir.glob("refs/**/*.lock")):
        stale.unlink()
    expected = {root / path: blobs for path, blobs in journal["files"].items()}
    for folder in {file.parent for file in expected}:
        for partial in folder.glob(".*.partial"):
            partial.unlink()
    if journal["trees"]:
        old, new = (Tree(engine.store, oid) for oid in journal["trees"])
        expected |= {
            engine.path / path: [e and e.oid for e in entries] for path, *entries in old.changes_to(new)
        }
    rescue = engine.state_file(f"rescued-{time.time_ns()}")
    for file, blobs in expected.items():
        if blob_on_disk(file) not in (None, object_id("blob", b""), *blobs):
            (rescue / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, rescue / file.relative_to(root), follow_symlinks=False)
            note(f"{file} changed since then. That version is kept in {rescue}.")
    if (head := engine.head()) not in (journal["old_head"], journal["head"]):
        journal["refs"][ref := f"refs/vllm-fork/rescued/{head[:12]}"] = head
        note(f"There are commits from since then. They are kept as {ref}.")
    _finish(engine, journal)
