"""The commits that lead from one of upstream's commits to another, and their pull requests."""

import re

from vllm_fork.upstream.mirror import Mirror

_MAX_COMMITS = 50_000
_MERGED = re.compile(r"Merge (?:pull request|PR) #(\d{1,9})\b")
_SQUASHED = re.compile(r"\(#(\d{1,9})\)")


def pull_request_of(message: str) -> int | None:
    """A revert quotes the subject that it reverts, whose number is not its own."""
    subject = re.sub(r'(?<=Revert )".*"', "", message.partition("\n")[0])
    numbers = _MERGED.findall(subject) or _SQUASHED.findall(subject)
    return int(numbers[-1]) if numbers else None


def first_parents(mirror: Mirror, tip: str, stop: str, *paths: str) -> list[str]:
    """From `tip` down to what `stop` has too, newest first. With paths, only commits that change one."""
    options = ("--first-parent", f"--max-count={_MAX_COMMITS}")
    return mirror.repo.text("rev-list", *options, tip, f"^{stop}", "--", *paths).split()


def parent_of(mirror: Mirror, commit: str) -> str | None:
    """The first parent, unless the history ends here."""
    parents = mirror.store.commit(commit).parents
    return parents[0] if parents and commit not in mirror.shallow else None


def way_back(mirror: Mirror, new: str, old: str) -> list[str]:
    """From `new` down to where the two part, then up to `old`. Neighbours are parent and child.

    Where the history has a gap, the way ends before it reaches `old`.
    """
    descent = first_parents(mirror, new, old)
    fork = new
    if descent:
        parent = parent_of(mirror, descent[-1])
        if not parent:
            return descent
        fork = parent
    ascent = first_parents(mirror, old, fork)[::-1]
    if ascent and parent_of(mirror, ascent[0]) == fork:
        return [*descent, fork, *ascent]
    return [*descent, fork]
