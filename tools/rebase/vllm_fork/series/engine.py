"""engine/: an ordinary git repository that holds the pinned release and one commit per topic."""

import functools
import shutil
import tempfile
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import Commit, Store, Tree
from vllm_fork.git.repo import Repo
from vllm_fork.progress import first_of
from vllm_fork.series.fork import Fork
from vllm_fork.series.topic import Series, Topic, unique_names
from vllm_fork.series.topics_folder import MAX_TOPICS
from vllm_fork.system.records import read_record
from vllm_fork.upstream.release import Pin

STATE_FORMAT = 1
SYNCED = "synced.json"
STOP = "port.json"
UNDO = "undo.json"
MERGE_STOP = "merge.json"
IMPORT_STOP = "import.json"
TOOL_AUTHOR = "vllm-fork <> 0 +0000"
_GIT_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or am",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


T = TypeVar("T")


class SyncRecord(msgspec.Struct):
    """synced.json: the moment when engine/ and topics/ last agreed."""

    format: int
    pin: Pin
    head: str
    digest: str  # Of the pin and the patches.


def synced_state(series: Series, digest: str) -> dict[str, Any]:
    return dict(msgspec.to_builtins(SyncRecord(STATE_FORMAT, series.pin, series.head, digest)))


class Engine:
    def __init__(self, fork: Fork, path: Path | None = None) -> None:
        self.fork = fork
        self.path = path or fork.engine_path
        self.repo = Repo(self.path)
        self.store = Store(self.repo)

    @functools.cached_property
    def worktree(self) -> Repo:
        """For git commands that read or write the files on disk.

        The user's git made a standalone clone, and may have converted its line ends. engine/ converts none.
        """
        if self.fork.layout.is_users_clone:
            return Repo(self.path, self.repo.line_end_settings())
        return self.repo

    @property
    def exists(self) -> bool:
        return (self.path / ".git").exists()

    @property
    def label(self) -> str:
        return self.fork.layout.label

    def state_file(self, name: str) -> Path:
        return self.repo.git_dir / "vllm-fork" / name

    def record(self, name: str, kind: type[T], hint: str = "") -> T | None:
        """One of the state files in the git directory."""
        file = self.state_file(name)
        return read_record(
            file, kind, STATE_FORMAT, hint or f"Delete {file}; commits are kept in `git reflog`."
        )

    def state(self, name: str) -> dict[str, Any] | None:
        return self.record(name, dict[str, Any])

    def synced(self) -> SyncRecord | None:
        return self.record(SYNCED, SyncRecord)

    def synced_pin(self) -> Pin | None:
        synced = self.synced()
        return synced.pin if synced else None

    def head(self) -> str:
        if commit := self.repo.commit_of("HEAD"):
            return commit
        raise BadInput(
            f"{self.path} has no commit checked out.", "Move it aside, and run `port.py checkout`."
        )

    def branch(self) -> str | None:
        done = self.repo.call("symbolic-ref", "-q", "HEAD")
        return done.stdout.decode(errors="surrogateescape").strip() or None

    def git_operation(self) -> str | None:
        for name, verb in _GIT_OPERATIONS.items():
            if (self.repo.git_dir / name).exists():
                return verb
        return None

    def require_branch(self) -> str:
        """The branch that is checked out, once git is not in the middle of something."""
        if operation := self.git_operation():
            raise BadInput(f"A git {operation} is under way in {self.label}.", "Finish or abort it first.")
        if branch := self.branch():
            return branch
        raise BadInput(f"No branch is checked out in {self.label}.", "Check out the fork's branch there.")

    def changed_files(self) -> tuple[list[str], list[str]]:
        """Tracked files with uncommitted changes, and untracked files."""
        rows = self.worktree.fields("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames")
        tracked = [row[3:] for row in rows if row[0] != "?"]
        untracked = [row[3:] for row in rows if row[0] == "?"]
        return tracked, untracked

    def require_committed(self) -> None:
        if changed := self.changed_files()[0]:
            raise BadInput(
                f"There are uncommitted changes in {self.label}: {first_of(changed)}.",
                "Commit them there and run `port.py save`, or stash them.",
            )

    def working_tree(self, untracked: bool = True) -> Tree:
        """The files as they are on disk. The index is left alone."""
        self.store.flush()
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": shutil.copy2(self.repo.git_dir / "index", f"{scratch}/index")}
            self.worktree.run("add", "--all" if untracked else "--update", env=index)
            return Tree(self.store, self.repo.text("write-tree", env=index))

    def snapshot(self, why: str) -> str:
        """A commit that keeps HEAD and everything uncommitted."""
        commit = Commit(self.working_tree().oid, (self.head(),), TOOL_AUTHOR, f"{why}\n")
        return self.store.write_commit(commit)

    def fetch(self, pin: Pin) -> str:
        """Bring a release into this repository, and return its commit."""
        if pin.commit and self.repo.commit_of(pin.commit):
            return pin.commit
        release = self.fork.source.fetch(pin)
        self.fork.source.copy(release, self.repo)
        return release.commit

    def series(self, pin: Pin | None = None, head: str | None = None) -> Series:
        """The commits above the release. A merge counts as one topic, on its first parent."""
        pin = pin or self.fork.config.pin
        commits: list[tuple[str, Commit]] = []
        oid = head or self.head()
        while oid != pin.commit and (commit := self.store.commit(oid)).parents:
            commits.append((oid, commit))
            oid = commit.parents[0]
            # A shallow clone ends in a parent that it lacks.
            if len(commits) > MAX_TOPICS or self.store.find(oid) is None:
                break
        if self.fork.layout.is_users_clone and self.store.find(oid) is None:
            raise BadInput("This clone lacks some of the fork's commits.", "Run `git fetch --unshallow`.")
        if len(commits) > MAX_TOPICS:
            raise BadInput(
                f"The branch in {self.label} has more than {MAX_TOPICS:,} commits above {pin.tag}, "
                "or is not built on it.",
                "Squash some, or run `port.py checkout`.",
            )
        if not self._is_release(oid, pin):
            raise BadInput(
                f"The branch in {self.label} is not built on {pin.tag}, the pin in fork.toml.",
                "Run `port.py checkout`. To change the pin, restore fork.toml and run `port.py TAG`.",
            )
        commits.reverse()
        names = unique_names([commit.message for _, commit in commits])
        topics = (
            Topic(n, c.author, c.message, oid, c.parents[0])
            for n, (oid, c) in zip(names, commits, strict=True)
        )
        return Series(pin, oid, tuple(topics))

    def saved_series(self) -> Series | None:
        """The commits as they were when engine/ and topics/ last agreed."""
        synced = self.synced()
        if not synced or self.store.find(synced.head) is None:
            return None
        return self.series(synced.pin, synced.head)

    def _is_release(self, oid: str, pin: Pin) -> bool:
        if pin.commit or self.store.find(oid) is None:
            return oid == pin.commit
        commit = self.store.commit(oid)
        # An archive's commit names its hash. Amending it changes the committer, and so the id.
        return bool(pin.sha256 and pin.sha256 in commit.message and self.store.write_commit(commit) == oid)
