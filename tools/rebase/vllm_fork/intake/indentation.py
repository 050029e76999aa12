"""How to indent the lines that a hunk adds, when its context is indented otherwise than the file.

Either the file was indented anew, and the added lines must follow, or only the context was damaged, and they
are right as written. In Python and YAML the wrong choice changes the meaning, so a doubt is a refusal.
"""

from dataclasses import replace

from vllm_fork.code.outline import is_python
from vllm_fork.git.diff import DiffHunk
from vllm_fork.git.objects import to_text
from vllm_fork.intake.matcher import SearchableFile
from vllm_fork.merge.names import compiles

_SPACES_PER_TAB = 4


def _indent(line: bytes) -> bytes:
    return line[: len(line) - len(line.lstrip(b" \t"))]


def _moved(line: bytes, levels: dict[bytes, bytes]) -> bytes:
    """The line, as far in or out from the nearest level of the context as it was in the patch."""
    indent = _indent(line)
    if not line.strip():
        return line
    if indent in levels:
        return levels[indent] + line[len(indent) :]

    def width(text: bytes) -> int:
        return len(text.expandtabs(_SPACES_PER_TAB))

    nearest = min(levels, key=lambda level: abs(width(level) - width(indent)))
    spaces = width(levels[nearest]) + width(indent) - width(nearest)
    return b" " * spaces + line[len(indent) :]


def _following_the_file(hunk: DiffHunk, pairs: set[tuple[bytes, bytes]]) -> DiffHunk | None:
    """None if one level of the patch stands for two of the file, or the reverse."""
    levels = dict(pairs)
    if len(set(levels.values())) < len(pairs):
        return None
    rows = [(sign, _moved(line, levels) if sign == b"+" else line) for sign, line in hunk.rows]
    return replace(hunk, rows=rows)


def fitted(path: str, text: SearchableFile, hunk: DiffHunk, start: int) -> DiffHunk | None:
    """The hunk with its added lines indented for this place. None if that cannot be told."""
    if not is_python(path) and not path.endswith((".yaml", ".yml")):
        return hunk
    old_rows = [(sign, line) for sign, line in hunk.rows if sign != b"+"]
    pairs = set()
    removed_lines_agree = []
    for (sign, line), present in zip(old_rows, text.lines[start:], strict=False):
        if not line.strip():
            continue
        pairs.add((_indent(line), _indent(present)))
        if sign == b"-":
            removed_lines_agree.append(_indent(line) == _indent(present))
    if all(in_patch == in_file for in_patch, in_file in pairs):
        return hunk
    following = _following_the_file(hunk, pairs)
    # The removed lines were written as the added ones were, so they show which is the case.
    if removed_lines_agree:
        return hunk if all(removed_lines_agree) else following
    if following == hunk:
        return hunk
    if not is_python(path):
        return None
    candidates = filter(None, [hunk, following])
    valid = [each for each in candidates if compiles(to_text(text.patched([each], [start]) or b""))]
    return valid[0] if len(valid) == 1 else None
