"""What a scan found, fixed and accepted."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from vllm_fork.drift.judge import ScanResult
from vllm_fork.findings import Finding
from vllm_fork.progress import count


class ScanReport(NamedTuple):
    old: str
    new: str  # The last, if there are several.
    result: ScanResult  # Of them all.
    folder: Path  # What the findings' paths are relative to.
    accepted: int = 0  # By the baseline.
    results: dict[str, ScanResult] | None = None  # By new release.
    fixed: list[Finding] | None = None
    patch: bytes | None = None
    text_of: Callable[[str], str] | None = None
    edited: tuple[Path, ...] = ()  # The files that the fixes change.
    saved_patch: Path | None = None  # Of the fixes that were written, to revert them with.

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == "error" for finding in self.result.findings)

    def from_here(self, finding: Finding) -> str:
        """Tools that annotate a repository want paths from its root, which is where they run."""
        path = os.path.relpath(self.folder / finding.path)
        return finding.path if path.startswith("..") else path

    @property
    def patch_root(self) -> Path:
        return Path.cwd() if self.folder.is_relative_to(Path.cwd()) else self.folder

    @property
    def targets(self) -> list[str]:
        return list(self.results or [self.new])

    def broken_on(self, finding: Finding) -> list[str]:
        """Empty unless the scan has several new releases."""
        if not self.results or len(self.results) == 1:
            return []
        place = finding.path, finding.line, finding.symbol
        return [
            name
            for name, result in self.results.items()
            if any((other.path, other.line, other.symbol) == place for other in result.findings)
        ]

    def details(self, finding: Finding) -> list[str]:
        releases = self.broken_on(finding)
        return [*finding.details, f"on: {', '.join(releases)}"] if releases else finding.details

    @property
    def summary(self) -> str:
        result = self.result
        levels = Counter(finding.severity for finding in result.findings)
        line = f"{self.old} to {', '.join(self.targets)}: "
        line += f"{count(levels['error'], 'error')}, {count(levels['warning'], 'warning')}"
        if self.accepted:
            line += f", and {self.accepted:,} more in the baseline"
        line += f". {count(result.checked, 'reference')} checked."
        if result.unresolved:
            line += f" Not judged: {count(result.unresolved, 'use')} of a changed name on an untyped object."
        fixable = sum(bool(finding.fixable) for finding in result.findings)
        if fixable and self.fixed is None:
            line += f" --fix has an edit for {fixable:,}."
        return line
