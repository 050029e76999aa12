"""A port's JSON as types, for all that reads it: the record's page, its summary and the screen.

Fields with a default came after the first release, or are left out when they are empty. `record.py` amends
the JSON itself, so that the keys of an older or a later tool keep their order and their values.
"""

from typing import Any

import msgspec

from vllm_fork.changes.records import ReleaseChange
from vllm_fork.findings import Finding
from vllm_fork.system.records import decode
from vllm_fork.testing.evidence import Run, TopicResult

RECORD_HINT = "Restore it with git, or delete it."


class CauseRecord(msgspec.Struct):
    symbol: str
    path: str
    detail: str
    lines: list[tuple[int, int]]
    commit: str | None
    pr: int | None
    history: str | None = None


class HunkRecord(msgspec.Struct):
    source: str = msgspec.field(name="from")
    to: str
    how: str


class ReviewRecord(msgspec.Struct):
    symbol: str
    path: str
    why: str


class TopicRecord(msgspec.Struct):
    name: str
    outcome: str
    causes: list[CauseRecord] = []
    why: str = ""
    resolution: str | None = None
    hunks: list[HunkRecord] = []
    tests: dict[str, Run] = {}  # For "stock" and "fork".
    review: list[ReviewRecord] = []
    review_score: float = 0
    follow_up: list[str] = []


class EvidenceRecord(msgspec.Struct):
    tree: str  # The saved series', when the record was last written.
    ported_tree: str
    tests: str
    topics: list[TopicResult]
    untested: list[str]
    test_failures: list[str]
    scan_errors: list[str]


class ScanRecord(msgspec.Struct):
    checked: int
    unresolved: int


class ProofRecord(msgspec.Struct):
    tree: str
    differing_files: int


class DependencyRecord(msgspec.Struct):
    name: str
    old: str | None
    new: str | None
    files: list[str]


class DeploymentRecord(msgspec.Struct):
    findings: list[Finding] = []


class AmendmentRecord(msgspec.Struct):
    topics: list[TopicRecord]


class PortRecord(msgspec.Struct):
    old: str
    new: str
    topics: list[TopicRecord]
    findings: list[Finding]
    scan: ScanRecord | None
    tested: bool
    proof: ProofRecord
    dependencies: list[DependencyRecord]
    evidence: EvidenceRecord | None = None
    changes: list[ReleaseChange] | None = None
    deployment: DeploymentRecord = msgspec.field(default_factory=DeploymentRecord)
    afterwards: list[AmendmentRecord] = []


def decode_port(port: dict[str, Any], name: str = "The record") -> PortRecord:
    return decode(port, PortRecord, name, RECORD_HINT)


def decode_topics(topics: list[dict[str, Any]]) -> list[TopicRecord]:
    return decode(topics, list[TopicRecord], "The record", RECORD_HINT)
