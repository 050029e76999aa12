"""How requirements/ differs between two releases."""

import re
from typing import Any

from vllm_fork.git.objects import Tree
from vllm_fork.system.files import decode_text

HEADLINE = ("torch", "triton", "flashinfer-python", "transformers")
_REQUIREMENT = re.compile(r"([A-Za-z0-9][\w.-]*)\s*([\[<>=!~;@].*)?")


def _requirements(tree: Tree, path: str) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    for line in decode_text(tree.read(path) or b"").replace("\\\n", " ").expandtabs(1).split("\n"):
        if match := _REQUIREMENT.fullmatch(line.partition("--hash")[0].partition(" #")[0].strip()):
            versions, _, marker = (match[2] or "").partition(";")
            bounds = "; ".join(filter(None, ["".join(versions.split()) or "any", " ".join(marker.split())]))
            found.setdefault(re.sub(r"[-_.]+", "-", match[1]).lower(), []).append(bounds)
    return {name: " or ".join(bounds) for name, bounds in found.items()}


def _all_requirements(tree: Tree) -> dict[str, dict[str, str]]:
    paths = (path for path in tree.files("requirements") if path.endswith((".txt", ".in")))
    return {path: _requirements(tree, path) for path in paths}


def dependency_changes(old: Tree, new: Tree) -> list[dict[str, Any]]:
    """One entry per package and change, with the files that show it. The headline packages come first."""
    if old.below("requirements") == new.below("requirements"):
        return []
    olds, news = _all_requirements(old), _all_requirements(new)
    in_both = set().union(*olds.values()) & set().union(*news.values())
    files: dict[tuple[str, str | None, str | None], list[str]] = {}
    for path in sorted(olds.keys() | news.keys()):
        before, after = olds.get(path, {}), news.get(path, {})
        names = before.keys() | after.keys()
        if path not in olds or path not in news:
            names -= in_both  # A new lock file does not make torch a new dependency.
        for name in sorted(names):
            if before.get(name) != after.get(name):
                files.setdefault((name, before.get(name), after.get(name)), []).append(path)
    changes = sorted(files, key=lambda change: ((*HEADLINE, change[0]).index(change[0]), change[0]))
    return [{"name": c[0], "old": c[1], "new": c[2], "files": files[c]} for c in changes]
