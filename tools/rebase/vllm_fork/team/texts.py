"""Merging text that is not code, by its lines."""

import tempfile
from pathlib import Path
from typing import NamedTuple, TypeVar

from vllm_fork.git.objects import to_bytes, to_text
from vllm_fork.git.repo import GitFailed, Repo
from vllm_fork.merge.draft import Labels

_Value = TypeVar("_Value")
# `git merge-file` exits with the number of conflicts, up to this.
_MAX_CONFLICTS = 127


class MergedText(NamedTuple):
    text: str
    is_clean: bool


def newer(base: _Value, preferred: _Value, other: _Value) -> _Value:
    """The one that changed."""
    return other if preferred == base else preferred


def both_changed(base: object, ours: object, theirs: object) -> bool:
    return base != ours and base != theirs and ours != theirs


def merged_text(
    repo: Repo, base: str, ours: str, theirs: str, labels: Labels | None = None, keep_both: bool = False
) -> MergedText:
    if not both_changed(base, ours, theirs):
        return MergedText(newer(base, ours, theirs), True)
    options = [word for label in labels or Labels() for word in ("-L", label)]
    options.append("--union" if keep_both else "--diff3")
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, name) for name in ("ours", "base", "theirs")]
        for file, text in zip(files, (ours, base, theirs), strict=True):
            file.write_bytes(to_bytes(text))
        done = repo.call("merge-file", "--stdout", *options, *files)
    if not 0 <= done.returncode <= _MAX_CONFLICTS:
        raise GitFailed("merge-file", done.stderr)
    return MergedText(to_text(done.stdout), done.returncode == 0)


def between_markers(ours: list[str], theirs: list[str], labels: Labels) -> list[str]:
    lines = [f"<<<<<<< {labels.upstream}", *ours, "=======", *theirs, f">>>>>>> {labels.topic}"]
    return [line if line.endswith("\n") else f"{line}\n" for line in lines]
