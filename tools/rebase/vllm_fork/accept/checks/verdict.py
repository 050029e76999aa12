"""What a check is given, and what it says."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from vllm_fork.accept.loads import Load
from vllm_fork.accept.records import StepRecord, VisitRecord
from vllm_fork.accept.replies import Json

PASS = "pass"
FAIL = "fail"
NO_CLAIM = "no-claim"
UNPROVEN = "unproven"


@dataclass
class Verdict:
    status: str
    summary: str
    details: list[str] = field(default_factory=list)
    tables: list[list[list[str]]] = field(default_factory=list)  # Plain text; the first row is the header.
    figures: list[Json] = field(default_factory=list)  # The tables' numbers, for scripts and plots.


class Unproven(Exception):
    """There is nothing to judge, for this reason."""


def _has_finished(visit: VisitRecord, step: str) -> bool:
    return step in visit["steps"] and "data" in visit["steps"][step]


@dataclass(frozen=True)
class ArmResults:
    """One arm's visits under one profile."""

    name: str
    is_launched: bool
    visits: list[VisitRecord]

    def results(self, step: str) -> list[StepRecord]:
        return [visit["steps"][step] for visit in self.visits if step in visit["steps"]]

    def data(self, step: str) -> list[Any]:
        """From each visit that finished the step."""
        return [result["data"] for result in self.results(step) if "data" in result]

    def by_warmth(self, step: str) -> dict[str, list[Any]]:
        """As `data`, with the boots that had to fill their caches apart from the others."""
        found: dict[str, list[Any]] = {}
        for visit in self.visits:
            if _has_finished(visit, step):
                warmth = "cold" if visit.get("cold") else "warm"
                found.setdefault(warmth, []).append(visit["steps"][step]["data"])
        return found

    def needed(self, step: str) -> list[Any]:
        if not (found := self.data(step)):
            raise Unproven(f"It was not measured on {self.name}.")
        return found

    def facts(self, name: str) -> list[Any]:
        return [facts[name] for facts in self.data("facts") if facts[name] is not None]

    def require_launch(self) -> None:
        if not self.is_launched:
            raise Unproven(f"{self.name} is a running server, so its start and its log cannot be seen.")


def _pair_of(visit: VisitRecord) -> tuple[object, object]:
    return visit.get("run"), visit.get("boot")


@dataclass(frozen=True)
class CheckEvidence:
    a: ArmResults  # The baseline.
    b: ArmResults  # The candidate.
    tolerance: dict[str, float]
    together: bool
    loads: tuple[Load, ...] = ()
    profiles: int = 1  # How many the report judges.

    @property
    def sides(self) -> tuple[ArmResults, ArmResults]:
        return self.a, self.b

    def where(self, is_wanted: Callable[[VisitRecord], object]) -> "CheckEvidence":
        """Only these visits. If the arms were up together, only whole pairs of them, in the same order."""
        a, b = ([visit for visit in side.visits if is_wanted(visit)] for side in self.sides)
        if self.together:
            whole = set(map(_pair_of, a)) & set(map(_pair_of, b))
            a = [visit for visit in a if _pair_of(visit) in whole]
            b = [visit for visit in b if _pair_of(visit) in whole]
        return replace(self, a=replace(self.a, visits=a), b=replace(self.b, visits=b))

    def paired(self, step: str) -> "CheckEvidence":
        """The visits that finished the step, as `where` gives them."""
        for side in self.sides:
            side.needed(step)
        return self.where(lambda visit: _has_finished(visit, step))

    def lacking(self, what: str, baseline_has_it: bool) -> Verdict:
        """To lose a feature is a failure. If neither arm has it, there is nothing to prove."""
        if baseline_has_it:
            return Verdict(FAIL, f"{self.b.name} {what}, unlike {self.a.name}.")
        return Verdict(UNPROVEN, f"{self.b.name} {what}.")


def unique(lines: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(lines))
