"""An import that waits for a person. The patches before it are saved, and this one is in engine/."""

import msgspec

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import Tree
from vllm_fork.intake.options import ImportOptions
from vllm_fork.progress import first_of, note
from vllm_fork.series.engine import IMPORT_STOP, STATE_FORMAT, Engine
from vllm_fork.series.lint import count_markers
from vllm_fork.system.files import encode_json, write_whole

REJECTS = "import.rej"


class ImportStop(msgspec.Struct, frozen=True):
    pin: str
    label: str
    author: str
    message: str
    why: str
    conflicts: list[str]  # Paths in engine/.
    paths: list[str]  # What the import was given.
    options: ImportOptions
    remaining: list[str]  # The keys of the items after this one.
    untracked: list[str]  # These were in engine/ before, and are no part of the topic.
    format: int = STATE_FORMAT


def load_stop(engine: Engine) -> ImportStop | None:
    return engine.record(IMPORT_STOP, ImportStop, "Delete it.")


def require_stop(engine: Engine) -> ImportStop:
    if stop := load_stop(engine):
        return stop
    raise BadInput("No import is in progress.", "Start one with `port.py import PATH`.")


def require_no_stop(engine: Engine) -> None:
    if stop := load_stop(engine):
        raise BadInput(
            f"An import has stopped at {stop.label}.",
            "Run `port.py import --continue` or `port.py import --abort`.",
        )


def require_room(engine: Engine, head: Tree, checkout: Tree) -> None:
    """A stop writes over none of the user's untracked files."""
    added = [path for path, old, _ in head.changes_to(checkout) if old is None]
    if taken := [path for path in [*added, REJECTS] if (engine.path / path).exists()]:
        raise BadInput(f"The import would write over {first_of(taken)} in {engine.label}.", "Move it aside.")


def begin_stop(engine: Engine, stop: ImportStop, checkout: Tree, rejects: bytes) -> None:
    engine.store.flush()
    write_whole(engine.state_file(IMPORT_STOP), encode_json(msgspec.to_builtins(stop)))
    engine.worktree.run("update-index", "-q", "--refresh")
    engine.worktree.run("read-tree", "-m", "-u", "HEAD", checkout.oid)
    if rejects:
        write_whole(engine.path / REJECTS, rejects)


def end_stop(engine: Engine) -> None:
    engine.state_file(IMPORT_STOP).unlink()


def _on_disk(engine: Engine, stop: ImportStop) -> Tree:
    head = engine.store.tree_of(engine.head())
    not_ours = {*stop.untracked, REJECTS}
    changes = head.changes_to(engine.working_tree())
    return head.edited({path: entry for path, _, entry in changes if path not in not_ours})


def resolution(engine: Engine, stop: ImportStop) -> Tree:
    """The fork as the person left it."""
    again = "Then run `port.py import --continue`."
    if stop.pin != engine.fork.config.pin.tag:
        raise BadInput(f"The pin is no longer {stop.pin}.", "Run `port.py import --abort`, and import again.")
    if (engine.path / REJECTS).exists():
        raise BadInput(
            f"{REJECTS} is still in {engine.label}.", f"Make its changes by hand, and delete it. {again}"
        )
    head = engine.store.tree_of(engine.head())
    tree = _on_disk(engine, stop)
    for path, _, _ in head.changes_to(tree):
        if count_markers(tree.read(path)) > count_markers(head.read(path)):
            raise BadInput(f"{path} still has conflict markers.", f"Resolve them. {again}")
    return tree


def abort(engine: Engine) -> ImportStop:
    """The topics before the stop stay. What is uncommitted is kept under a ref."""
    stop = require_stop(engine)
    engine.require_branch()
    tree = _on_disk(engine, stop)
    if tree.oid != engine.store.tree_of(engine.head()).oid:
        kept = engine.snapshot(f"The import of {stop.label}, when it was aborted")
        engine.store.flush()
        ref = f"refs/vllm-fork/replaced/{kept[:12]}"
        engine.repo.run("update-ref", ref, kept)
        # With the new files in the index, the reset removes them too.
        engine.worktree.run("read-tree", tree.oid)
        engine.worktree.run("reset", "-q", "--hard")
        note(f"The uncommitted changes in {engine.label} are kept in {ref}.")
    (engine.path / REJECTS).unlink(missing_ok=True)
    end_stop(engine)
    return stop
