"""Undoing the last port, as long as nothing has been built on it."""

from collections.abc import Mapping

import msgspec

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import FILE, Commit, Entry, object_id
from vllm_fork.port.record import is_page_as_generated, record_path
from vllm_fork.series.engine import STATE_FORMAT, SYNCED, TOOL_AUTHOR, UNDO, Engine, SyncRecord
from vllm_fork.series.switch import Switch
from vllm_fork.series.worktree import blob_on_disk
from vllm_fork.system.files import encode_json, write_whole

_REF = "refs/vllm-fork/undo"


class UndoState(msgspec.Struct):
    """undo.json: what the last port replaced, and what it left."""

    old: str
    new: str
    kept: str  # A commit of the old files, on top of the old branch.
    head: str
    files: dict[str, str | None]  # The blob that the port left in each file that it changed.
    synced: SyncRecord | None


def make_undoable(engine: Engine, switch: Switch, old_head: str, old_tag: str, new_tag: str) -> None:
    """Keep the old branch and the old files in one commit, which the switch itself puts under a ref."""
    store = engine.store
    root = engine.fork.root
    changed = switch.changed_files(root)
    old_files = {
        path: Entry(FILE, store.write("blob", (root / path).read_bytes()))
        for path, (blob, _) in changed.items()
        if blob
    }
    kept = Commit(
        store.empty_tree().edited(old_files).oid, (old_head,), TOOL_AUTHOR, f"The fork at {old_tag}\n"
    )
    commit = store.write_commit(kept)
    new_blobs = {
        path: None if data is None else object_id("blob", data) for path, (_, data) in changed.items()
    }
    state = UndoState(old_tag, new_tag, commit, switch.head, new_blobs, engine.synced())
    switch.refs[_REF] = commit
    switch.state[UNDO] = msgspec.to_builtins(state)


def write_keeping_undo(engine: Engine, files: Mapping[str, bytes]) -> None:
    """Write generated files, by path from the root. They are no one's work, so `undo` stays possible."""
    state = engine.record(UNDO, UndoState)
    for path, data in files.items():
        file = engine.fork.root / path
        # If a person changed the file, the old blob stays on record, and `undo` goes on refusing.
        if state and path in state.files and blob_on_disk(file) == state.files[path]:
            state.files[path] = object_id("blob", data)
        write_whole(file, data)
    if state and files:
        write_whole(
            engine.state_file(UNDO), encode_json({"format": STATE_FORMAT} | msgspec.to_builtins(state))
        )


def undo(engine: Engine) -> tuple[str, str]:
    """Returns the release that was left, and the one that the fork is on again."""
    state = engine.record(UNDO, UndoState)
    if state is None:
        raise BadInput(
            "There is no port to undo in this checkout.", "To go to any release, run `port.py TAG`."
        )
    branch = engine.require_branch()
    engine.require_committed()
    newer = [path for path, blob in state.files.items() if blob_on_disk(engine.fork.root / path) != blob]
    page = engine.fork.relative(record_path(state.new, ".md"))
    if newer == [page] and is_page_as_generated(engine.fork.home, state.new):
        newer = []  # It only gained a link from `accept`, whose report stays.
    if engine.head() != state.head:
        newer.append(engine.label)
    if newer:
        raise BadInput(
            f"Undo would destroy newer work: {newer[0]} changed after the port.",
            f"Commit and save it, then carry it back with `port.py {state.old}`.",
        )
    kept = engine.store.commit(state.kept)
    old_files = engine.store.tree_of(state.kept)
    switch = Switch(
        "undo",
        state.head,
        kept.parents[0],
        branch,
        {path: old_files.read(path) for path in state.files},
    )
    switch.state = {UNDO: None, SYNCED: msgspec.to_builtins(state.synced)}
    # The port may hold resolutions that a person typed.
    switch.refs = {_REF: None, "refs/vllm-fork/undone": state.head}
    switch.make(engine)
    return state.new, state.old
