"""Ruff with upstream's own settings, on the lines that a change writes and the faults that it brings."""

import json
import os
import posixpath
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from vllm_fork.code.edits import edits_between
from vllm_fork.errors import CannotRun
from vllm_fork.findings import Finding
from vllm_fork.git.objects import EXECUTABLE, FILE, Tree, is_safe_path
from vllm_fork.merge.change import Change
from vllm_fork.packages import toolbox
from vllm_fork.system.files import decode_text, write_whole

_SETTINGS = ("pyproject.toml", "ruff.toml", ".ruff.toml")
_PYTHON = (".py", ".pyi")


@dataclass(frozen=True)
class Lint:
    findings: list[Finding] = field(default_factory=list)
    not_run: str | None = None  # Why. Finishes "Ruff was not run:".


def _lines(data: bytes | None) -> list[str]:
    return decode_text(data or b"").split("\n")


def _write_files(tree: Tree, paths: list[str], folder: Path) -> None:
    """Ruff looks on disk for packages and for what is imported, so those are there as empty files."""
    contents = {path: data for path in paths if (data := tree.read(path)) is not None}
    words = set(re.findall(r"\w+", " ".join([*paths, *map(decode_text, contents.values()), "__init__"])))
    for path in filter(is_safe_path, tree.files()):
        if posixpath.basename(path) in _SETTINGS:
            contents[path] = tree.read(path) or b""
        elif path.endswith(".py") and words.issuperset(re.findall(r"\w+", path.removesuffix(".py"))):
            contents.setdefault(path, b"")
    for path, data in contents.items():
        write_whole(folder / path, data)


def _ruff(folder: Path, paths: list[str], *arguments: str) -> "subprocess.CompletedProcess[bytes]":
    return subprocess.run(
        [toolbox.executable("ruff"), *arguments, "--no-cache", "--force-exclude", "--", *paths],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if not name.startswith("RUFF_")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )


def _check(tree: Tree, paths: list[str], folder: Path) -> list[Finding]:
    if not (paths := [path for path in paths if tree.get(path)]):
        return []
    _write_files(tree, paths, folder)
    done = _ruff(folder, paths, "check", "--no-fix", "--exit-zero", "--output-format=json")
    if done.returncode:
        raise CannotRun(" ".join(done.stderr.decode(errors="replace").replace(f"{folder}/", "").split()), "")
    return [
        Finding(
            f"ruff-{each['code'] or 'syntax'}",
            "error",
            os.path.relpath(each["filename"], folder),
            each["location"]["row"],
            "",
            each["message"],
        )
        for each in json.loads(done.stdout)
    ]


def _written_lines(change: Change, path: str) -> set[int]:
    """The numbers, from 1, of the lines that the change adds or edits."""
    edits = edits_between(_lines(change.before.read(path)), _lines(change.after.read(path)))
    return {line + 1 for edit in edits for line in range(edit.new_start, edit.new_end)}


def _identity(finding: Finding) -> tuple[str, str, str]:
    """Without its line, which the change may have moved."""
    return finding.path, finding.rule, finding.message


def _check_findings(change: Change, own: dict[str, set[int]], scratch: Path) -> list[Finding]:
    """One on another line counts only if stock lacks it, such as an import that is now unused."""
    found = _check(change.after, list(own), scratch / "after")
    elsewhere = sorted({each.path for each in found if each.line not in own[each.path]})
    on_stock = set(map(_identity, _check(change.before, elsewhere, scratch / "before")))
    return [each for each in found if each.line in own[each.path] or _identity(each) not in on_stock]


def _format_findings(change: Change, own: dict[str, set[int]], folder: Path) -> list[Finding]:
    _ruff(folder, list(own), "format")  # What it cannot parse, `check` has reported.
    found = []
    for path in own:
        formatted = _lines((folder / path).read_bytes())
        for edit in edits_between(_lines(change.after.read(path)), formatted):
            last = max(edit.end, edit.start + 1)  # An insertion counts for the line after it.
            if lines := own[path].intersection(range(edit.start + 1, last + 1)):
                message = "`ruff format` would change this."
                found.append(Finding("ruff-format", "error", path, min(lines), "", message))
    return found


def _findings(change: Change, paths: list[str], scratch: Path) -> list[Finding]:
    own = {path: _written_lines(change, path) for path in paths}
    found = _check_findings(change, own, scratch)
    found += _format_findings(change, own, scratch / "after")
    return sorted(found, key=lambda each: (each.path, each.line))


def lint(change: Change) -> Lint:
    paths = [
        path
        for path, _, entry in change.before.changes_to(change.after)
        if entry and entry.mode in (FILE, EXECUTABLE) and path.endswith(_PYTHON)
        if "third_party" not in path.split("/")  # Upstream's hooks pass over those.
    ]
    if not paths:
        return Lint(not_run="no Python file changes")
    has_own_file = any(map(change.after.get, _SETTINGS[1:]))
    if not has_own_file and b"[tool.ruff" not in (change.after.read("pyproject.toml") or b""):
        return Lint(not_run="upstream has no settings for it")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return Lint(_findings(change, paths, Path(scratch).resolve()))
        except CannotRun as failure:
            return Lint(not_run=failure.message.rstrip("."))
