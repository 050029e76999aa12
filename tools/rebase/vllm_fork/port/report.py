"""What a port reports, to the screen, to scripts and to its record."""

from dataclasses import dataclass, field
from typing import Any, Literal

from vllm_fork.changes.report import Upgrade
from vllm_fork.errors import Exit
from vllm_fork.findings import Finding, exit_code_for
from vllm_fork.port.replay import Plan
from vllm_fork.upstream.release import Pin

TEST_RULE = "topic-tests"


@dataclass
class Report:
    old: Pin
    plan: Plan
    head: str
    state: Literal["done", "verified", "dry-run", "stopped"] = "dry-run"
    findings: list[Finding] = field(default_factory=list)
    scan: dict[str, int] | None = None
    tested: bool = False
    proof: dict[str, Any] | None = None
    dependencies: list[dict[str, Any]] = field(default_factory=list)
    upgrade: Upgrade = field(default_factory=Upgrade)
    evidence: dict[str, Any] | None = None

    @property
    def new(self) -> Pin:
        return self.plan.series.pin

    @property
    def exit_code(self) -> Exit:
        if self.plan.stop:
            return Exit.STOPPED
        return exit_code_for([*self.upgrade.deployment.findings, *self.findings])

    def to_json(self) -> dict[str, Any]:
        return {
            "old": self.old.tag,
            "new": self.new.tag,
            "head": self.head,
            "state": self.state,
            "topics": [step.to_json() for step in self.plan.steps],
            "still_retired": list(self.plan.still_retired),
            "findings": [finding.to_json() for finding in self.findings],
            "scan": self.scan,
            "tested": self.tested,
            "proof": self.proof,
            "evidence": self.evidence,
            "dependencies": self.dependencies,
            **self.upgrade.to_json(),
        }
