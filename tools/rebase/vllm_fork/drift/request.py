"""What `scan` is asked to do."""

from pathlib import Path

import msgspec

from vllm_fork.errors import BadInput


class ScanRequest(msgspec.Struct, frozen=True, kw_only=True):
    """The command line's part. A project's settings fill in what it leaves out."""

    paths: list[Path] = []
    directory: Path | None = None  # Of the fork.
    old: str | None = None
    new: list[str] = []
    upstream: str | None = None
    exclude: list[str] = []
    baseline: Path | None = None
    write_baseline: Path | None = None
    fix: bool = False
    diff: bool = False
    keep_old: bool = False
    incremental: bool = True

    def __post_init__(self) -> None:
        if self.fix and self.diff:
            raise BadInput("--fix writes the fixes, and --diff only shows them.", "Give one of the two.")
        if self.keep_old and not self.mends:
            raise BadInput("--keep-old chooses the form of the fixes.", "Add --fix or --diff.")

    @property
    def mends(self) -> bool:
        return self.fix or self.diff
