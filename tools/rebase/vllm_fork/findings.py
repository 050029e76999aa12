"""A finding: something that merges or imports cleanly, and deserves attention all the same."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

from vllm_fork.errors import Exit

BROKEN_IMPORT = "broken-import"  # The one rule that both `series` and `drift` report.


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Literal["error", "warning"]
    path: str
    line: int
    symbol: str
    message: str
    old: str | None = None  # The symbol's form in the old release.
    new: str | None = None
    fix: str | None = None
    topic: str | None = None
    fixable: bool | None = None  # True if `scan --fix` has an edit for it.
    column: int | None = None  # Of its first character, from 1.
    end_column: int | None = None  # Just after its last, if that is on the same line.

    @property
    def details(self) -> list[str]:
        parts = {"old": self.old, "new": self.new, "fix": self.fix}
        return [f"{label}: {text}" for label, text in parts.items() if text]

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def exit_code_for(findings: Iterable[Finding]) -> Exit:
    """Warnings alone do not fail a command."""
    return Exit.FINDINGS if errors_in(findings) else Exit.DONE
