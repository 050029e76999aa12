"""A port's JSON as types, for all that reads it: the record's page, its summary and the screen.

Fields with a default came after the first release, or are left out when they are empty.
"""

from dataclasses import dataclass
from typing import Any

import msgspec

from vllm_fork.changes.records import ReleaseChange
from vllm_fork.findings import Finding
from vllm_fork.series.fork import parse_pin
from vllm_fork.system.records import decode
from vllm_fork.testing.evidence import Run, TopicResult
from vllm_fork.upstream.release import Pin

Json = dict[str, Any]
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
    recorded: bool = False  # Whether the port replayed a stored cut.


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
    files: list[str] = []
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
    head: str = ""


class _Pins(msgspec.Struct):
    old_pin: Json
    new_pin: Json


@dataclass(frozen=True)
class StoredPort:
    """One port in ports/TAG.json. Read `record`, and change it with `amended`.

    What is written back is `json`, so that the keys of an older or a later tool keep their order and values.
    """

    json: Json
    record: PortRecord
    old_pin: Pin
    new_pin: Pin

    @classmethod
    def decode(cls, json: Json, name: str = "The record") -> "StoredPort":
        record = decode_port(json, name)
        pins = decode(json, _Pins, name, RECORD_HINT)
        return cls(json, record, parse_pin(pins.old_pin, name), parse_pin(pins.new_pin, name))

    def amended(self, **changes: object) -> "StoredPort":
        return StoredPort.decode(self.json | changes)

    @property
    def topics(self) -> list[tuple[TopicRecord, Json]]:
        """Each with its JSON, to copy into an amendment."""
        return list(zip(self.record.topics, self.json["topics"], strict=True))

    @property
    def findings(self) -> list[tuple[Finding, Json]]:
        return list(zip(self.record.findings, self.json["findings"], strict=True))


def decode_port(port: dict[str, Any], name: str = "The record") -> PortRecord:
    return decode(port, PortRecord, name, RECORD_HINT)


def decode_topics(topics: list[dict[str, Any]]) -> list[TopicRecord]:
    return decode(topics, list[TopicRecord], "The record", RECORD_HINT)
