"""Tries fixes in memory, and keeps those after which a scan finds the place clean."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from vllm_fork.drift.fixes.edits import Fix, TextEdit, applied, overlap
from vllm_fork.drift.judge import ScanResult, combined
from vllm_fork.drift.syntax.downlevel import PARSE_ERRORS, parse
from vllm_fork.findings import Finding

Texts = Mapping[str, str]  # By path.
Results = dict[str, ScanResult]  # By new release.
Scanner = Callable[[Texts], Results]  # Scans the code with these files changed.
_MAX_ROUNDS = 8  # Fixes that touch each other take a round each.


class FixPlan(NamedTuple):
    texts: dict[str, str]  # Of the files that change.
    fixed: list[Finding]
    results: Results  # Of the code with the fixes.


class _Trial(NamedTuple):
    fix: Fix
    edits: tuple[TextEdit, ...]


def plan(original: Callable[[str], str], results: Results, scan: Scanner, *, keep_old: bool) -> FixPlan:
    texts: dict[str, str] = {}
    fixed: list[Finding] = []
    refused: set[tuple[str, str, str]] = set()

    def text_of(path: str) -> str:
        return texts[path] if path in texts else original(path)

    def identity(fix: Fix) -> tuple[str, str, str]:
        return fix.path, fix.symbol, text_of(fix.path).split("\n")[fix.line - 1]

    for _ in range(_MAX_ROUNDS):
        result = combined(results)
        findings = {_place(finding): finding for finding in result.findings}
        offered = [fix for fix in result.fixes if _place(fix) in findings and identity(fix) not in refused]
        trials = _compatible(offered, keep_old)
        if not trials:
            break
        changed = {path: applied(text_of(path), _edits_of(each)) for path, each in trials.items()}
        after = scan(texts | changed)
        failed = []
        for path, each in trials.items():
            failed += _failures(each, text_of(path), changed[path], result, combined(after))
        if failed:
            refused.update(map(identity, failed))
            continue
        places = dict.fromkeys(_place(trial.fix) for each in trials.values() for trial in each)
        fixed += [findings[place] for place in places]
        texts |= changed
        results = after
    return FixPlan(texts, fixed, results)


def _place(each: Fix | Finding) -> tuple[str, int, str]:
    return each.path, each.line, each.symbol


def _edits_of(trials: Iterable[_Trial]) -> list[TextEdit]:
    return sorted({edit for trial in trials for edit in trial.edits})


def _compatible(fixes: list[Fix], keep_old: bool) -> dict[str, list[_Trial]]:
    trials: dict[str, list[_Trial]] = defaultdict(list)
    for fix in fixes:
        edits = fix.repair.keeping_old if keep_old else fix.repair.edits
        taken = _edits_of(trials.get(fix.path, []))
        if edits and not any(overlap(edit, other) for edit in edits for other in taken):
            trials[fix.path].append(_Trial(fix, edits))
    return trials


def _parses(text: str) -> bool:
    try:
        parse(text)
    except PARSE_ERRORS:
        return False
    return True


def _failures(trials: list[_Trial], before: str, after: str, was: ScanResult, now: ScanResult) -> list[Fix]:
    """The fixes of one file that spoil its syntax, leave their finding, or bring a new error."""
    path = trials[0].fix.path
    if path.endswith(".py") and not _parses(after):
        spoiling = [trial.fix for trial in trials if not _parses(applied(before, trial.edits))]
        return spoiling or [trial.fix for trial in trials]

    def errors(result: ScanResult) -> Counter[str]:
        return Counter(f.symbol for f in result.findings if f.path == path and f.severity == "error")

    gained = errors(now) - errors(was)
    every = _edits_of(trials)
    pending = {_place(fix) for fix in now.fixes}
    failed = []
    for trial in trials:
        lines = _lines_after(trial, every, before, after)
        here = [finding for finding in now.findings if finding.path == path and finding.line in lines]
        # A second use on the line may only be waiting for its own round.
        remains = any(each.symbol == trial.fix.symbol and _place(each) not in pending for each in here)
        if remains or any(each.symbol in gained for each in here):
            failed.append(trial.fix)
    return failed


def _lines_after(trial: _Trial, every: list[TextEdit], before: str, after: str) -> set[int]:
    """Where the finding's line and the edited text are, once all the file's edits are made."""

    def line_of(offset: int) -> int:
        shift = sum(
            len(edit.text) - (edit.end - edit.start) for edit in every if edit.start < offset >= edit.end
        )
        return after.count("\n", 0, offset + shift) + 1

    line_start = sum(len(line) + 1 for line in before.split("\n")[: trial.fix.line - 1])
    lines = {line_of(line_start)}
    for edit in trial.edits:
        first = line_of(edit.start)
        lines.update(range(first, first + edit.text.count("\n") + 1))
    return lines
