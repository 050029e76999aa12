"""The git operation that is under way in the outer repository, as the commits that it joins."""

import re
from dataclasses import dataclass

from vllm_fork.errors import BadInput
from vllm_fork.git.repo import Repo
from vllm_fork.system.files import read_text

_NEXT_COMMANDS = {"merge": "git commit", "repair": "git commit"}


@dataclass(frozen=True)
class Operation:
    verb: str  # "merge", "rebase", "cherry-pick" or "revert". A "repair" follows one that git has finished.
    bases: tuple[str, ...]  # Several after criss-cross merges, and none between unrelated histories.
    ours: str
    theirs: str

    @property
    def commits(self) -> list[str]:
        return [*self.bases, self.ours, self.theirs]

    @property
    def next_command(self) -> str:
        return _NEXT_COMMANDS.get(self.verb, f"git {self.verb} --continue")


def merge_of(repo: Repo, ours: str, theirs: str, verb: str = "merge") -> Operation:
    bases = repo.call("merge-base", "--all", ours, theirs).stdout.decode().split()
    return Operation(verb, tuple(bases), ours, theirs)


def parents_of(repo: Repo, commit: str) -> list[str]:
    return repo.text("rev-parse", f"{commit}^@").split()


def _state(repo: Repo, name: str) -> str:
    file = repo.git_dir / name
    return read_text(file) if file.is_file() else ""


def _picked_parent(repo: Repo, commit: str) -> str:
    parents = parents_of(repo, commit)
    if not parents:
        hint = "If the clone is shallow, run `git fetch --unshallow`, and then `port.py merge` again."
        raise BadInput(f"The commit {commit[:12]} has no parent here.", hint)
    return parents[0]


def under_way(repo: Repo, head: str) -> Operation | None:
    is_rebase = any((repo.git_dir / name).is_dir() for name in ("rebase-merge", "rebase-apply"))
    if merged := _state(repo, "MERGE_HEAD").split():
        if len(merged) > 1:
            hint = "Run `git merge --abort`, and merge one branch at a time."
            raise BadInput("This merge joins more than two branches.", hint)
        return merge_of(repo, head, merged[0], "rebase" if is_rebase else "merge")
    if reverted := repo.commit_of("REVERT_HEAD"):
        return Operation("revert", (reverted,), head, _picked_parent(repo, reverted))
    if picked := repo.commit_of("CHERRY_PICK_HEAD"):
        return Operation("cherry-pick", (_picked_parent(repo, picked),), head, picked)
    # A rebase that stopped to let a commit be edited has nothing left to merge, and leaves `amend`.
    if is_rebase and not _state(repo, "rebase-merge/amend") and (picked := repo.commit_of("REBASE_HEAD")):
        return Operation("rebase", (_picked_parent(repo, picked),), head, picked)
    if squashed := re.search(r"(?m)^commit ([0-9a-f]{40})$", _state(repo, "SQUASH_MSG")):
        return merge_of(repo, head, squashed[1])
    return None
