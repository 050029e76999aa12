"""The operator's report on a move between two releases."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from vllm_fork.changes.comparison import changes_between
from vllm_fork.changes.records import ReleaseChange
from vllm_fork.findings import Finding
from vllm_fork.git.objects import Tree
from vllm_fork.series.fork import Fork
from vllm_fork.upstream.archives import ArchiveSource


class Deployment(msgspec.Struct):
    files: list[str] = []
    findings: list[Finding] = []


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


def compare_releases(
    fork: Fork | None, old: str, new: str, deployment_files: Sequence[str]
) -> tuple[str, str, Upgrade]:
    """The two releases' tags, and the report. Without files of its own, it checks those of the fork."""
    source = fork.source if fork else ArchiveSource()
    # The pin has its hash in fork.toml, so it needs no index.
    pinned = {fork.config.pin.tag: fork.config.pin} if fork else {}
    before, after = (source.fetch(pinned.get(tag) or source.resolve(tag)) for tag in (old, new))
    root = Path.cwd()
    if fork and not deployment_files:
        root = fork.root
        deployment_files = fork.config.deployment
    upgrade = upgrade_report((before.tree, after.tree), (before.tag, after.tag), root, deployment_files)
    return before.tag, after.tag, upgrade
