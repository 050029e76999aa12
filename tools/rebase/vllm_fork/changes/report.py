"""The operator's report on a move between two releases."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from vllm_fork.changes.comparison import changes_between
from vllm_fork.changes.records import ReleaseChange
from vllm_fork.findings import Finding
from vllm_fork.git.objects import Tree


class Deployment(msgspec.Struct):
    files: list[str] = []
    findings: list[Finding] = []

    @property
    def is_broken(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)


class Upgrade(msgspec.Struct):
    changes: list[ReleaseChange] = []
    deployment: Deployment = msgspec.field(default_factory=Deployment)

    def to_json(self) -> dict[str, object]:
        findings = [finding.to_json() for finding in self.deployment.findings]
        deployment = {"files": self.deployment.files, "findings": findings}
        return {"changes": msgspec.to_builtins(self.changes), "deployment": deployment}


def upgrade_report(
    trees: tuple[Tree, Tree], tags: tuple[str, str], root: Path, deployment_files: Sequence[str]
) -> Upgrade:
    if not deployment_files:
        return Upgrade(changes_between(*trees))
    # It loads the whole scanner, which a fork with no such files can do without.
    from vllm_fork.changes.deployment import check_deployment, read_deployment

    files = read_deployment(root, deployment_files)
    changes = changes_between(*trees)
    findings = check_deployment(changes, trees, tags, files)
    return Upgrade(changes, Deployment([file.path for file in files], findings))
