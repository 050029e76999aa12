"""From runs to checks. Nothing here talks to a server, so it gives the same anywhere."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import cast

from vllm_fork.accept import matrix
from vllm_fork.accept.checks import JUDGES, MATRIX
from vllm_fork.accept.checks.verdict import (
    FAIL,
    PASS,
    UNPROVEN,
    ArmResults,
    CheckEvidence,
    Unproven,
    Verdict,
    unique,
)
from vllm_fork.accept.records import CheckRecord, JoinedProfile, RunRecord, VisitRecord
from vllm_fork.accept.runs import loads_of

_SKIPPED = "It was left out, by --only or --skip."


def profiles_of(runs: Sequence[RunRecord]) -> list[JoinedProfile]:
    """Each once, from a run that sent it traffic if there is one."""
    with_visits = [run for run in runs if run["visits"]]
    found: dict[str, JoinedProfile] = {}
    for run in with_visits or runs:
        for profile in run["profiles"]:
            known = found.get(profile["name"])
            if known is None or not known["traffic"]:
                found[profile["name"]] = {**profile, "together": run["together"]}
    return list(found.values())


def evidence_for(runs: Sequence[RunRecord], profile: JoinedProfile) -> CheckEvidence:
    visits: list[VisitRecord] = [
        {**visit, "run": run["id"]}
        for run in runs
        for visit in run["visits"]
        if visit["profile"] == profile["name"]
    ]
    a, b = (
        ArmResults(arm["name"], arm["kind"] != "url", [visit for visit in visits if visit["arm"] == at])
        for at, arm in enumerate(runs[0]["arms"])
    )
    # The last run's targets apply.
    loads = {load.label: load for run in runs for load in loads_of(run)}
    tolerance = runs[-1]["tolerance"]
    return CheckEvidence(a, b, tolerance, profile["together"], tuple(loads.values()), len(profiles_of(runs)))


def _failed_requests(evidence: CheckEvidence, steps: Sequence[str]) -> Verdict | None:
    counts = []
    details = []
    for side in evidence.sides:
        results = [(step, result) for step in steps for result in side.results(step)]
        if failed := sum(result["failed"] for _, result in results):
            counts.append(
                f"{failed:,} of {sum(result['requests'] for _, result in results):,} on {side.name}"
            )
            details += unique(f"{side.name}, {step}: {x}" for step, each in results for x in each["errors"])
    if not counts:
        return None
    return Verdict(FAIL, f"Requests failed: {' and '.join(counts)}.", details)


def _all_requests(evidence: CheckEvidence) -> Verdict:
    visits = [(side, visit) for side in evidence.sides for visit in side.visits]
    if verdict := _failed_requests(evidence, unique(step for _, visit in visits for step in visit["steps"])):
        logs = {side.name: v["log"] for side, v in visits if "log" in v and "boot_error" not in v}
        verdict.details += [f"{name}'s log: {line}" for name, log in logs.items() for line in log]
        return verdict
    for side in evidence.sides:
        side.needed("boot")
    sent = sum(result["requests"] for _, visit in visits for result in visit["steps"].values())
    return Verdict(PASS, f"None of {sent:,} requests failed.")


def _judge(evidence: CheckEvidence, name: str, is_chosen: bool) -> Verdict:
    if name == "requests":
        return _all_requests(evidence)
    if not is_chosen and name != "boot":
        raise Unproven(_SKIPPED)
    step, judge = JUDGES[name]
    is_down = name == "boot" and any("boot_error" in v for side in evidence.sides for v in side.visits)
    if not is_down and (verdict := _failed_requests(evidence, [step])):
        return verdict
    if refusals := [result["not_offered"] for result in evidence.b.results(step) if "not_offered" in result]:
        return evidence.lacking(f"does not offer it ({refusals[0]})", bool(evidence.a.data(step)))
    return judge(evidence)


def _record(verdict: Verdict, **names: str) -> CheckRecord:
    return cast(CheckRecord, names | asdict(verdict))


def _serving_checks(runs: Sequence[RunRecord]) -> Iterator[CheckRecord]:
    profiles = profiles_of(runs)
    for profile in profiles:
        own = [run for run in runs if any(each["name"] == profile["name"] for each in run["profiles"])]
        chosen = {name for run in own for name in run["checks"]}
        evidence = evidence_for(runs, profile)
        for name in (*JUDGES, "requests"):
            try:
                if not evidence.a.visits and not evidence.b.visits:
                    unserved = runs[-1]["not_served"] or "No server was started."
                    raise Unproven(_SKIPPED if chosen == {MATRIX} else unserved)
                verdict = _judge(evidence, name, name in chosen)
            except Unproven as reason:
                verdict = Verdict(UNPROVEN, str(reason))
            label = f"{profile['name']}/{name}" if len(profiles) > 1 else name
            yield _record(verdict, name=label, check=name, profile=profile["name"])


def _matrix_extent(run: RunRecord) -> int:
    """An arm that was measured counts for more than one that gave an error."""
    tried = [side for side in run["matrix"] if side]
    measured = [side for side in tried if "error" not in side]
    return len(tried) + len(measured)


def _matrix_checks(runs: Sequence[RunRecord]) -> list[CheckRecord]:
    if not any(MATRIX in run["checks"] for run in runs):
        return [_record(Verdict(UNPROVEN, _SKIPPED), name=MATRIX, check=MATRIX)]
    # Reversed, so that the latest of equally complete runs wins.
    best = max(reversed(runs), key=_matrix_extent)
    a, b = best["matrix"]
    baseline, candidate = best["arms"]
    checks = matrix.judge(a, b, (baseline["name"], candidate["name"]))
    return [cast(CheckRecord, check | {"check": MATRIX}) for check in checks]


def judge_runs(runs: Sequence[RunRecord]) -> list[CheckRecord]:
    checks = [*_serving_checks(runs), *_matrix_checks(runs)]
    required = {name for run in runs for name in run["require"]}
    for check in checks:
        if check["status"] == UNPROVEN and check["check"] in required:
            check["status"] = FAIL
            check["summary"] = f"The profile requires it. {check['summary']}"
    return checks
