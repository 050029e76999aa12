"""How requirements/ differs between two releases."""

from typing import Any

from vllm_fork.changes.dependencies import HEADLINE, requirements
from vllm_fork.git.objects import Tree

__all__ = ["HEADLINE", "dependency_changes"]


def _all_requirements(tree: Tree) -> dict[str, dict[str, str]]:
    paths = (path for path in tree.files("requirements") if path.endswith((".txt", ".in")))
    return {path: requirements(tree, path) for path in paths}


def dependency_changes(old: Tree, new: Tree) -> list[dict[str, Any]]:
    """One entry per package and change, with the files that show it. The headline packages come first."""
    if old.below("requirements") == new.below("requirements"):
        return []
    olds = _all_requirements(old)
    news = _all_requirements(new)
    in_both = set().union(*olds.values()) & set().union(*news.values())
    files: dict[tuple[str, str | None, str | None], list[str]] = {}
    for path in sorted(olds.keys() | news.keys()):
        before = olds.get(path, {})
        after = news.get(path, {})
        names = before.keys() | after.keys()
        if path not in olds or path not in news:
            names -= in_both  # A new lock file does not make torch a new dependency.
        for name in sorted(names):
            if before.get(name) != after.get(name):
                files.setdefault((name, before.get(name), after.get(name)), []).append(path)
    changes = sorted(files, key=lambda change: ((*HEADLINE, change[0]).index(change[0]), change[0]))
    return [{"name": c[0], "old": c[1], "new": c[2], "files": files[c]} for c in changes]
