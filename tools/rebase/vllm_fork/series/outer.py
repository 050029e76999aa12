"""The user's own git repository, which holds fork.toml, topics/ and ports/."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.git.repo import Repo
from vllm_fork.progress import first_of

MERGE_HINT = "Run `port.py merge`: it merges the series topic by topic. Do not resolve patches by hand."
_WRITTEN_BY_THE_TOOL = re.compile(
    r"fork\.toml|UPSTREAM\.md|topics/(series|[^/]+\.patch(~[^/]*)?)"
    r"|ports/((cuts|evidence)/.+|[^/]+\.json|(?!README)[^/]+\.md|versions\.txt)"
)


def has_markers(text: str) -> bool:
    return re.search(r"(?m)^(<{7}|>{7}) ", text) is not None


def is_fork_file(path: str) -> bool:
    """Whether the tool writes this file, which is named from the fork's root."""
    return _WRITTEN_BY_THE_TOOL.fullmatch(path) is not None


@dataclass(frozen=True)
class OuterRepo:
    repo: Repo
    prefix: str  # From the repository's top to the fork's root. It is empty, or ends in a slash.

    @classmethod
    def around(cls, root: Path) -> "OuterRepo | None":
        root = root.resolve()
        for top in (root, *root.parents):
            if (top / ".git").exists():
                return cls(Repo(top), "".join(f"{name}/" for name in root.relative_to(top).parts))
        return None

    def paths(self, *command: str) -> list[str]:
        """The paths that a git command prints with -z, if they are in the fork, from its root."""
        output = self.repo.call(*command, "-z", as_user=True).stdout
        names = (row.rpartition("\t")[2] for row in os.fsdecode(output).split("\0")[:-1])
        inside = (name.removeprefix(self.prefix) for name in names if name.startswith(self.prefix))
        return list(dict.fromkeys(inside))

    def unmerged(self) -> list[str]:
        return self.paths("ls-files", "--unmerged")


def require_no_conflict(root: Path) -> None:
    outer = OuterRepo.around(root)
    if outer and (paths := list(filter(is_fork_file, outer.unmerged()))):
        raise BadInput(f"Git has a merge conflict in {first_of(paths)}.", MERGE_HINT)
