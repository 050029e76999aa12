"""A plugin's own settings for the scan: `[tool.vllm-fork.scan]` in its pyproject.toml."""

import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from vllm_fork.drift.request import ScanRequest
from vllm_fork.errors import BadInput
from vllm_fork.system import toml
from vllm_fork.system.files import read_text

_MAX_BYTES = 4 << 20
_HINT = "docs/scan.md lists the keys of [tool.vllm-fork.scan]."


class ProjectSettings(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    paths: list[str] = []
    old: str | None = None
    new: str | list[str] = []
    upstream: str | None = None
    exclude: list[str] = []
    baseline: str | None = None
    keep_old: bool = False

    @property
    def targets(self) -> list[str]:
        return [self.new] if isinstance(self.new, str) else self.new


class Project(NamedTuple):
    root: Path  # Where the paths in its settings start.
    settings: ProjectSettings


def of_request(request: ScanRequest) -> Project | None:
    """None if the scan is of a fork's own lines."""
    if request.paths:
        return find(request.paths[0]) or Project(Path.cwd(), ProjectSettings())
    return None if request.directory else find(Path())


def find(start: Path) -> Project | None:
    """The nearest folder, at or above `start`, whose pyproject.toml has the table."""
    start = Path(os.path.abspath(start))
    for folder in (start, *start.parents):
        file = folder / "pyproject.toml"
        if file.is_file() and (settings := _read(file)):
            return Project(folder, settings)
    return None


def _read(file: Path) -> ProjectSettings | None:
    text = read_text(file, _MAX_BYTES)
    if "vllm-fork" not in text:
        return None
    try:
        table: object = toml.loads(text)
    except ValueError as error:
        raise BadInput(f"{file} is not valid TOML: {error}.", "Correct it.") from None
    for key in ("tool", "vllm-fork", "scan"):
        if not isinstance(table, dict) or key not in table:
            return None
        table = table[key]
    try:
        return msgspec.convert(table, ProjectSettings)
    except msgspec.ValidationError as error:
        raise BadInput(f"In [tool.vllm-fork.scan] of {file}: {error}.", _HINT) from None
