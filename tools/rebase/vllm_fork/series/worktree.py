"""Changing the files in engine/ from one tree to another, in a way that can be repeated after a crash."""

import functools
import os
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import SUBMODULE, Entry, Tree, object_id, to_bytes, to_text
from vllm_fork.series.engine import Engine

Stages = dict[str, tuple[Entry | None, Entry | None, Entry | None]]


def blob_on_disk(file: Path) -> str | None:
    if file.is_symlink():
        return object_id("blob", os.fsencode(os.readlink(file)))
    return object_id("blob", file.read_bytes()) if file.is_file() else None


def _entry(mode: str, oid: str) -> Entry | None:
    """`diff-tree` gives the mode 000000 to the side that lacks the file."""
    return Entry(mode, oid) if int(mode) else None


@functools.lru_cache(maxsize=1)
def _changes(old: Tree, new: Tree) -> list[tuple[str, Entry | None, Entry | None]]:
    """As `changes_to`. Two releases differ in hundreds of folders, which git compares faster."""
    if old == new:
        return []
    new.store.flush()
    options = ("-r", "-z", "--raw", "--no-abbrev", "--no-renames", "--ignore-submodules=none")
    fields = to_text(new.store.repo.run("diff-tree", *options, old.oid, new.oid)).split("\0")[:-1]
    changes = []
    for row, path in zip(fields[0::2], fields[1::2], strict=True):
        old_mode, new_mode, old_oid, new_oid, _ = row.removeprefix(":").split()
        changes.append((path, _entry(old_mode, old_oid), _entry(new_mode, new_oid)))
    return changes


def require_clear_way(engine: Engine, old: Tree, new: Tree) -> None:
    """Files that git does not track, ignored ones too, must not be written over."""
    for path, before, after in _changes(old, new):
        if before or not after:
            continue  # Only a new file can meet an untracked one.
        nearest = path
        while nearest and not os.path.lexists(f"{engine.path}/{nearest}"):
            nearest = os.path.dirname(nearest)
        file = engine.path / nearest
        is_folder = file.is_dir() and not file.is_symlink()
        only_a_parent_exists = nearest != path and (is_folder or not nearest)
        if only_a_parent_exists:
            continue
        already_written = nearest == path and blob_on_disk(file) == after.oid
        if already_written:
            continue
        obstacles = [file]
        if is_folder:
            obstacles = [each for each in file.rglob("*") if not each.is_dir()]
        for obstacle in obstacles:
            name = obstacle.relative_to(engine.path).as_posix()
            if not old.get(name) and "__pycache__" not in obstacle.parts:
                raise BadInput(
                    f"{obstacle} is not in git, and would be written over.",
                    "Move or delete it, then run the command again.",
                )


def require_whole_checkout(engine: Engine, old: Tree, new: Tree) -> None:
    """Git does not see an edit to a file that is marked as skipped, so it would be written over."""
    # `ls-files -v` tags skip-worktree with S, and assume-unchanged with a lower-case letter.
    rows = engine.repo.fields("ls-files", "-v", "-z")
    hidden = {row[2:]: row[0] for row in rows if row[0] == "S" or row[0].islower()}
    if not hidden:
        return
    if engine.repo.call("config", "--bool", "core.sparseCheckout").stdout.strip() == b"true":
        raise BadInput(
            f"There is a sparse checkout in {engine.label}, and this needs all of its files.",
            "Run `git sparse-checkout disable` there, then run the command again.",
        )
    for path in old.changed_paths(new):
        if path in hidden:
            flag = "skip-worktree" if hidden[path] in "Ss" else "assume-unchanged"
            raise BadInput(
                f"{path} is marked {flag} in {engine.label}, so an edit to it could be written over.",
                f"Run `git update-index --no-{flag} -- {shlex.quote(path)}` there, and try again.",
            )


def _remove(root: Path, path: str) -> None:
    file = root / path
    folders = list(file.parents)[: path.count("/")]
    # After a crash the new tree may be in place already. Then this path leads to something else.
    is_behind_link = any(folder.is_symlink() for folder in folders)
    is_folder_now = file.is_dir() and not file.is_symlink()
    if is_behind_link or is_folder_now:
        return
    with suppress(FileNotFoundError, NotADirectoryError):
        file.unlink()
    for folder in folders:
        with suppress(OSError):
            # A folder left with only bytecode would still import, as an empty package.
            if os.listdir(folder) == ["__pycache__"]:
                shutil.rmtree(folder / "__pycache__")
            folder.rmdir()


def update_worktree(engine: Engine, old: Tree, new: Tree, stages: Stages) -> None:
    """Only files that differ between the trees are touched. `stages` marks files as in conflict."""
    changes = _changes(old, new)
    engine.repo.run("read-tree", "--reset", new.oid)
    for path, _, after in changes:
        if after is None:
            _remove(engine.path, path)
    wanted = b"".join(
        to_bytes(path) + b"\0" for path, _, after in changes if after and after.mode != SUBMODULE
    )
    options = ("--force", "--index", "--ignore-skip-worktree-bits")
    engine.worktree.run("checkout-index", *options, "-z", "--stdin", stdin=wanted)
    # Mode 0 removes the merged entry, and stages 1 to 3 are base, ours and theirs.
    rows = []
    for path, entries in stages.items():
        rows.append(f"0 {'0' * 40}\t{path}\0")
        rows += [f"{e.mode} {e.oid} {stage}\t{path}\0" for stage, e in enumerate(entries, 1) if e]
    if rows:
        engine.repo.run("update-index", "-z", "--index-info", stdin=to_bytes("".join(rows)))
