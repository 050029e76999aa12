"""The verdicts on two arms' measurements. A is the baseline, and B the candidate."""

import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

from vllm_fork.accept.matrix import readers
from vllm_fork.accept.matrix.explanations import Combination, causes, in_words
from vllm_fork.accept.matrix.measurement import FORMAT

_MAX_REASONS = 12
_UNREAD = {readers.UNKNOWN: "does not know it", readers.UNUSED: "declares it, but no code uses it"}

Outcome = dict[str, Any]
Verdict = tuple[str, str, list[str]]  # Status, summary, details.


class _Arm:
    def __init__(self, name: str, measured: dict[str, Any]) -> None:
        self.name = name
        self.measured = measured
        self.labels: list[list[str]] = measured["settings"]
        self.sizes = [len(values) for values in self.labels]
        self.profile: Outcome = measured["outcomes"][measured["profile"]]
        self.outcomes: dict[Combination, Outcome] = {
            combination: measured["outcomes"][number]
            for combination, number in zip(
                itertools.product(*map(range, self.sizes)), measured["combinations"], strict=True
            )
        }

    def having(self, *verdicts: str) -> set[Combination]:
        return {c for c, outcome in self.outcomes.items() if outcome["verdict"] in verdicts}

    def grouped(self, texts: Callable[[Outcome], Iterable[str]]) -> dict[str, set[Combination]]:
        """Texts that differ only in their numbers are one group, under the first of them."""
        first: dict[str, str] = {}
        groups: dict[str, set[Combination]] = {}
        for combination, outcome in self.outcomes.items():
            for text in texts(outcome):
                groups.setdefault(first.setdefault(_gist(text), text), set()).add(combination)
        return groups

    def reasons(self, verdict: str) -> dict[str, set[Combination]]:
        return self.grouped(lambda outcome: [outcome["reason"]] if outcome["verdict"] == verdict else [])

    def explain(self, hit: set[Combination]) -> str:
        # Where nothing gets through, any setting at all would pass for a cause.
        allowed = hit | self.having("refused", "undecided") if self.having("accepted") else hit
        return in_words(self.labels, causes(self.sizes, hit, allowed))

    def conditions(self) -> str:
        facts = self.measured
        platform = f"vLLM {facts['vllm']}'s {facts['platform']} platform"
        if facts["described_card"]:
            platform += f", told that the GPU is an {facts['described_card']}"
        if not facts["stand_in"]:
            model = f"the config of {facts['model']}"
        elif facts["model"]:
            model = f"a stand-in Llama config, as the config of {facts['model']} is not on the host"
        else:
            model = "a stand-in Llama config"
        return f"{self.name}: judged by {platform}, with {model}."


def judge(a: dict[str, Any] | None, b: dict[str, Any] | None, names: tuple[str, str]) -> list[dict[str, Any]]:
    gap = _gap(b, names[1]) or _gap(a, names[0])
    # The candidate can fail by itself. The baseline is of use only if both were measured.
    baseline = None
    candidate = None
    if a and not gap:
        baseline = _Arm(names[0], a)
    if b and not _gap(b, names[1]):
        candidate = _Arm(names[1], b)
    if baseline and candidate and baseline.labels != candidate.labels:
        baseline = None
        gap = f"{names[0]} and {names[1]} were given different matrices."
    checks = []
    for name, check in (
        ("matrix-refusals", _refusals),
        ("matrix-deprecations", _deprecations),
        ("matrix-variables", _variables),
    ):
        status, summary, details = check(baseline, candidate) if candidate else ("unproven", "", [])
        if gap and status != "fail":
            status = "unproven"
            summary = f"{gap} {summary}".strip()
        checks.append({"name": name, "status": status, "summary": summary, "details": details})
    return checks


def _gap(measured: dict[str, Any] | None, name: str) -> str | None:
    if not measured:
        return f"The matrix was not run on {name}."
    if "error" in measured:
        return f"The matrix could not run on {name}. {measured['error']}"
    if measured.get("format") != FORMAT:
        return f"The matrix of {name} was measured by another version of this tool."
    return None


def _gist(text: str) -> str:
    return re.sub(r"\b\d+(\.\d+)*\b", "0", text)


def _shortened(
    groups: dict[str, set[Combination]], line: Callable[[str, set[Combination]], str]
) -> list[str]:
    lines = [line(text, hit) for text, hit in itertools.islice(groups.items(), _MAX_REASONS)]
    more = len(groups) - len(lines)
    return [*lines, f"{more} more reasons are in the JSON."] if more else lines


def _refusal_lines(a: _Arm | None, b: _Arm) -> list[str]:
    accepted_before = a.having("accepted") if a else set()

    def refused(reason: str, hit: set[Combination]) -> str:
        before = f", of which {a.name} accepts {len(hit & accepted_before) or 'none'}" if a else ""
        return f"{b.name} refuses {b.explain(hit)} ({len(hit)}{before}): {reason}"

    def undecided(reason: str, hit: set[Combination]) -> str:
        return f"{b.name} could not judge {b.explain(hit)} ({len(hit)}) on this host: {reason}"

    worst_first = sorted(b.reasons("refused").items(), key=lambda group: -len(group[1] & accepted_before))
    lines = _shortened(dict(worst_first), refused) + _shortened(b.reasons("undecided"), undecided)
    if a and (gained := a.having("refused") & b.having("accepted")):
        lines.append(f"{b.name} accepts {len(gained)} that {a.name} refuses: {a.explain(gained)}")
    lines += [
        f"{b.name} reads {name} while it is imported, too. That code saw only the profile's value."
        for name in b.measured["read_by_imports"]
    ]
    return lines + [arm.conditions() for arm in (a, b) if arm]


def _refusals(a: _Arm | None, b: _Arm) -> Verdict:
    details = _refusal_lines(a, b)
    total = len(b.outcomes)
    accepted = b.having("accepted")
    refused = b.having("refused")
    if b.profile["verdict"] == "refused":
        summary = f"{b.name} refuses the profile's own settings: {b.profile['reason']}"
        # They may well suit the model that they were written for.
        excused = b.measured["stand_in"] and b.measured["model"] and b.profile["stage"] == "config"
        if not excused or (a and a.measured["stand_in"] and a.profile["verdict"] == "accepted"):
            return "fail", summary, details
        return "unproven", f"With a stand-in for {b.measured['model']}, {summary}", details
    if a and (lost := refused & a.having("accepted")):
        return "fail", f"{b.name} refuses {len(lost)} of {total} combinations that {a.name} accepts.", details
    if unknown_flags := [reason for reason in b.reasons("refused") if "unrecognized arguments" in reason]:
        return "fail", f"{b.name} does not know a flag of the matrix: {unknown_flags[0]}", details
    if len(refused) == total:
        return "fail", f"{b.name} refuses all {total} combinations.", details
    if b.profile["verdict"] == "undecided":
        return (
            "unproven",
            f"{b.name} could not judge the profile on this host: {b.profile['reason']}",
            details,
        )
    unknown = b.having("undecided")
    if a:  # The baseline might have accepted these.
        unknown = unknown | (refused & a.having("undecided"))
    if unknown:
        return (
            "unproven",
            f"{len(unknown)} of {total} combinations could not be judged on this host.",
            details,
        )
    rest = f"; {a.name} refuses the other {len(refused)} too" if a and refused else ""
    return "pass", f"{b.name} accepts {len(accepted)} of {total} combinations{rest}.", details


def _deprecations(a: _Arm | None, b: _Arm) -> Verdict:
    groups = b.grouped(lambda outcome: outcome["deprecated"])
    before = set(map(_gist, a.grouped(lambda outcome: outcome["deprecated"]))) if a else set()

    def line(text: str, hit: set[Combination]) -> str:
        new = f", new in {b.name}" if a and _gist(text) not in before else ""
        return f"{b.explain(hit)} ({len(hit)}{new}): {text}"

    own = b.profile["deprecated"]
    details = [f"The profile: {text}" for text in own]
    details += _shortened({t: hit for t, hit in groups.items() if _gist(t) not in map(_gist, own)}, line)
    if a and a.profile["verdict"] == "accepted":
        known = set(map(_gist, a.profile["deprecated"]))
        if new := [text for text in own if _gist(text) not in known]:
            return (
                "fail",
                f"{b.name} deprecates a setting of the profile, and {a.name} does not: {new[0]}",
                details,
            )
    if b.profile["verdict"] != "accepted" or not b.having("accepted"):
        return (
            "unproven",
            f"{b.name} did not get through the settings, so it may not have warned of all.",
            details,
        )
    count = len(set().union(*groups.values()))
    return (
        "pass",
        f"{b.name} warns of a deprecation in {count or 'none'} of {len(b.outcomes)} combinations.",
        details,
    )


def _variables(a: _Arm | None, b: _Arm) -> Verdict:
    states: dict[str, str] = b.measured["variables"]
    unread = [name for name, state in states.items() if state in _UNREAD]
    details = []
    for name in unread:
        line = f"{name}: {b.name} {_UNREAD[states[name]]}."
        if a and a.measured["variables"].get(name) == readers.READ:
            line += f" {a.name} reads it."
        details.append(line)
    if foreign := [name for name, state in states.items() if state == readers.FOREIGN]:
        details.append(f"Not judged, because a library may read them: {', '.join(foreign)}.")
    if unread:
        return "fail", f"Nothing in {b.name} reads {', '.join(unread)}.", details
    if read := [name for name, state in states.items() if state == readers.READ]:
        return "pass", f"{b.name} reads {', '.join(read)}.", details
    return "pass", "The profile and the matrix set none of vLLM's variables.", details
