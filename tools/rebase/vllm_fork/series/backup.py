"""What `save` deletes, or writes over after a person changed it, is named and kept under a ref."""

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import FILE, Commit, Entry
from vllm_fork.progress import note
from vllm_fork.series.commits import patches_of
from vllm_fork.series.engine import TOOL_AUTHOR, Engine
from vllm_fork.series.patch import as_saved_by_us
from vllm_fork.series.switch import Switch
from vllm_fork.series.topic import Series
from vllm_fork.series.topics_folder import SERIES
from vllm_fork.series.upstream_page import UPSTREAM_MD, is_up_to_date, present_page, updated_page


def backup_ref(engine: Engine, paths: list[str], parent: str) -> dict[str, str | None]:
    """A ref to a commit of these files as they are on disk. They are named from the fork's root."""
    store = engine.store
    root = engine.fork.root
    files = {path: Entry(FILE, store.write("blob", (root / path).read_bytes())) for path in paths}
    tree = store.empty_tree().edited(files)
    commit = store.write_commit(Commit(tree.oid, (parent,), TOOL_AUTHOR, "Files before they were replaced\n"))
    return {f"refs/vllm-fork/replaced/{commit[:12]}": commit}


def say_kept(engine: Engine, ref: str, path: str) -> None:
    note(f"What was there is kept. To see it, run `git show {ref}:{path}` in {engine.label}.")


def _page_was_edited(engine: Engine, saved: Series) -> bool:
    """Whether the generated part has a line that was not generated."""
    page = present_page(engine.fork.root)
    try:
        if is_up_to_date(page, saved):
            return False
    except BadInput:
        return True
    return not set(page.splitlines()) <= set(updated_page(page, saved).splitlines())


def losses_of(engine: Engine, switch: Switch) -> list[tuple[str, str]]:
    """Each file that `save` would delete, or write over after someone changed it, with the verb for that."""
    changed = {path: data for path, (blob, data) in switch.changed_files(engine.fork.root).items() if blob}
    saved = engine.saved_series()
    # A patch that is still as `save` wrote it holds no one's work.
    touched = []
    if saved:
        touched = [topic for topic in saved.topics if f"topics/{topic.name}.patch" in changed]
    as_saved = {
        f"topics/{name}.patch": each.render() for name, each in patches_of(engine.store, touched).items()
    }
    losses = []
    for path, data in changed.items():
        if data is None:
            losses.append(("Deleted", path))
        elif path == UPSTREAM_MD:
            if saved and _page_was_edited(engine, saved):
                losses.append(("Wrote over text between the markers in", path))
        elif path.startswith("topics/") and path != SERIES:
            on_disk = as_saved_by_us((engine.fork.root / path).read_bytes())
            if on_disk != as_saved.get(path):
                losses.append(("Wrote over", path))
    return losses


def make_with_backup(engine: Engine, switch: Switch) -> None:
    losses = losses_of(engine, switch)
    if not losses:
        switch.make(engine)
        return
    paths = [path for _, path in losses]
    if (engine.fork.root / SERIES).is_file():
        paths.append(SERIES)
    saved = engine.saved_series()
    kept = backup_ref(engine, paths, saved.head if saved else switch.old_head)
    switch.refs |= kept
    switch.make(engine)
    for verb, path in losses:
        note(f"{verb} {path}.")
    say_kept(engine, next(iter(kept)), paths[0])
