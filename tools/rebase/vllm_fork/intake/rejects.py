"""A patch that fits nowhere as a whole: the hunks that the fork takes, and the rest as a diff."""

from collections.abc import Iterator
from dataclasses import replace

from vllm_fork.git.diff import BadPatch, FilePatch
from vllm_fork.git.objects import Tree, to_bytes
from vllm_fork.intake.applier import Applier, MatchQuality


def _applied(part: FilePatch, tree: Tree, package: str) -> Tree | None:
    try:
        applied = Applier(tree, package).run([part])
    except BadPatch:
        return None
    return None if applied.fit == MatchQuality.DOUBTFUL else applied.after


def _hunk_by_hunk(file: FilePatch) -> list[FilePatch]:
    """Last first, so that each hunk still finds its line number."""
    is_plain_edit = file.old_name and file.new_name and not file.moves
    if not is_plain_edit or len(file.hunks) < 2:
        return [file]
    return [replace(file, hunks=[hunk], old_blob=None, new_blob=None) for hunk in reversed(file.hunks)]


def _as_diff(file: FilePatch) -> Iterator[bytes]:
    yield to_bytes(f"--- {file.old_name or '/dev/null'}\n+++ {file.new_name or '/dev/null'}\n")
    if not file.hunks:
        yield b"(The patch renames this file, or changes its mode or its binary content.)\n"
    for hunk in file.hunks:
        line = hunk.start + 1
        yield to_bytes(
            f"@@ -{line},{len(hunk.old)} +{line},{len(hunk.new)} @@ {hunk.heading}".rstrip() + "\n"
        )
        for sign, text in hunk.rows:
            yield sign + text.removesuffix(b"\n") + b"\n"


def applied_in_part(files: list[FilePatch], tree: Tree, package: str) -> tuple[Tree, bytes]:
    """The tree with what fits, and what is left."""
    rejects: list[bytes] = []
    for file in files:
        if whole := _applied(file, tree, package):
            tree = whole
            continue
        left: list[FilePatch] = []
        for part in _hunk_by_hunk(file):
            if with_part := _applied(part, tree, package):
                tree = with_part
            else:
                left.insert(0, part)
        if left:
            rejects += _as_diff(replace(file, hunks=[hunk for part in left for hunk in part.hunks]))
    return tree, b"".join(rejects)
