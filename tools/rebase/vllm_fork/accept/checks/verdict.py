"""What a check is given, and what it says."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from vllm_fork.accept.replies import Json

PASS, FAIL, NO_CLAIM, UNPROVEN = "pass", "fail", "no-claim", "unproven"


@dataclass
class Verdict:
    status: str
    summary: str
    details: list[str] = field(default_factory=list)
    tables: list[list[list[str]]] = field(default_factory=list)  # Plain text; the first row is the header.
    figures: list[Json] = field(default_factory=list)  # The tables' numbers, for scripts and plots.


class Unproven(Exception):
    """There is nothing to judge, for this reason."""


@dataclass(frozen=True)
class Side:
    """One arm's visits under one profile."""

    name: str
    is_launched: bool
    visits: list[Json]

    def results(self, step: str) -> list[Json]:
        return [visit["steps"][step] for visit in self.visits if step in visit["steps"]]

    def data(self, step: str) -> list[Any]:
        """From each visit that finished the step."""
        return [result["data"] for result in self.results(step) if "data" in result]

    def by_warmth(self, step: str) -> dict[str, list[Any]]:
        """As `data`, with the boots that had to fill their caches apart from the others."""
        found: dict[str, list[Any]] = {}
        for visit in self.visits:
            if "data" in (result := visit["steps"].get(step, {})):
                found.setdefault("cold" if visit.get("cold") else "warm", []).append(result["data"])
        return found

    def needed(self, step: str) -> list[Any]:
        if not (found := self.data(step)):
            raise Unproven(f"It was not measured on {self.name}.")
        return found

    def facts(self, name: str) -> list[Any]:
        return [facts[name] for facts in self.data("facts") if facts[name] is not None]

    def require_launch(self) -> None:
        if not self.is_launched:
            raise Unproven(f"{self.name} is a running server, whose start and log are out of sight.")


@dataclass(frozen=True)
class Evidence:
    a: Side  # The baseline.
    b: Side  # The candidate.
    tolerance: dict[str, float]
    together: bool

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.a, self.b

    def lacking(self, what: str, baseline_has_it: bool) -> Verdict:
        """To lose a feature is a failure. If neither arm has it, there is nothing to prove."""
        if baseline_has_it:
            return Verdict(FAIL, f"{self.b.name} {what}, unlike {self.a.name}.")
        return Verdict(UNPROVEN, f"{self.b.name} {what}.")


def unique(lines: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(lines))
