"""What a port is asked, and what it did with each topic."""

from dataclasses import dataclass, field
from typing import Any, Literal

from vllm_fork.merge.result import Merge, Placement
from vllm_fork.port.causes import Cause
from vllm_fork.port.ledger import Retirement
from vllm_fork.port.routes import PinnedChange
from vllm_fork.series.topic import Topic

Outcome = Literal["unchanged", "adapted", "moved", "shrunk", "retired", "restored", "stopped", "blocked"]


@dataclass
class Request:
    """All that a person chose. A port is this, replayed from the start, so it survives a stop as JSON."""

    test: bool = False
    scan: bool = True
    keep: list[str] = field(default_factory=list)
    edit: list[str] = field(default_factory=list)
    # By topic: the "commit" that resolves its stop, or none if the person retired it, and "why".
    resolutions: dict[str, dict[str, str]] = field(default_factory=dict)
    # By topic: its tests' results on the stock release. None until they have run.
    on_stock: dict[str, dict[str, Any]] | None = None


@dataclass
class Step:
    topic: Topic
    outcome: Outcome
    why: str = ""
    onto: str = ""  # The commit that the topic was carried onto.
    leg: PinnedChange | None = None  # The last one tried.
    merge: Merge | None = None
    placements: list[Placement] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    resolution: str | None = None
    retirement: Retirement | None = None
    blocked_by: str | None = None
    recorded: bool = False
    tests: dict[str, Any] = field(default_factory=dict)
    review: list[dict[str, str]] = field(default_factory=list)
    review_score: float = 0  # Of its first entry, to rank the topics among themselves.
    follow_up: list[str] = field(default_factory=list)

    @property
    def needs_person(self) -> bool:
        return self.outcome in ("stopped", "blocked")

    def to_json(self) -> dict[str, Any]:
        hunks = [
            {"from": str(each.source), "to": str(each.target), "how": each.how}
            for each in self.placements
            if each.how != "same"
        ]
        more = {
            "why": self.why,
            "resolution": self.resolution,
            "blocked_by": self.blocked_by,
            "recorded": self.recorded,
            "hunks": hunks,
            "tests": self.tests,
            "review_score": self.review_score,
            "follow_up": self.follow_up,
        }
        entry = {
            "name": self.topic.name,
            "outcome": self.outcome,
            "causes": [c.to_json() for c in self.causes],
            "review": self.review,
        }
        return entry | {key: value for key, value in more.items() if value}
