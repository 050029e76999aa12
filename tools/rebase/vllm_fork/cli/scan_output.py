"""A scan's findings for the terminal, for scripts, for SARIF viewers and for GitHub Actions."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vllm_fork import markdown
from vllm_fork.cli.screen import one_line, say, say_json, say_table
from vllm_fork.drift import sarif
from vllm_fork.drift.report import ScanReport
from vllm_fork.drift.rules import RULES
from vllm_fork.errors import BadInput
from vllm_fork.findings import Finding
from vllm_fork.git.objects import to_text
from vllm_fork.progress import note, printable
from vllm_fork.system.files import read_text

_MAX_ANNOTATIONS = 10  # Of each severity, that GitHub shows for one step.
_MAX_SUMMARY_ROWS = 1000  # A step's summary may hold 1 MiB.


def _as_text(scan: ScanReport) -> None:
    causes: dict[str, list[Finding]] = {}
    for finding in sorted(scan.result.findings, key=lambda each: (each.severity, each.symbol)):
        causes.setdefault(finding.symbol, []).append(finding)
    for symbol, findings in causes.items():
        say(one_line(symbol), "bold")
        for finding, following in zip(findings, [*findings[1:], None], strict=True):
            line = f"  {finding.path}:{finding.line}: {finding.severity}: {finding.message} [{finding.rule}]"
            say(one_line(line), "red" if finding.severity == "error" else "yellow")
            details = scan.details(finding)
            if following is None or scan.details(following) != details:
                for detail in details:
                    say(one_line(f"    {detail}"))
        say()
    say(one_line(scan.summary))


def _as_json(scan: ScanReport) -> None:
    result = scan.result
    findings = []
    for finding in result.findings:
        releases = scan.broken_on(finding)
        findings.append(finding.to_json() | ({"releases": releases} if releases else {}))
    report: dict[str, Any] = {
        "old": scan.old,
        "new": scan.new,
        "targets": scan.targets,
        "findings": findings,
        "checked": result.checked,
        "unresolved": result.unresolved,
        "accepted": scan.accepted,
    }
    if scan.fixed is not None:
        report["fixed"] = [finding.to_json() for finding in scan.fixed]
    if scan.patch is not None:
        report["diff"] = to_text(scan.patch)
    say_json(report)


def _as_sarif(scan: ScanReport) -> None:
    text_of = scan.text_of or (lambda path: read_text(scan.folder / path))
    counts = {"checked": scan.result.checked, "unresolved": scan.result.unresolved}
    say_json(sarif.log(scan.result.findings, scan.from_here, text_of, counts))


def _escaped(text: str, special: str = "%\r\n") -> str:
    return "".join(f"%{ord(char):02X}" if char in special else char for char in text)


def _causes_first(findings: list[Finding]) -> list[Finding]:
    """So that the few annotations which GitHub shows are not all about one symbol."""
    seen: Counter[str] = Counter()
    ranks = []
    for finding in findings:
        seen[finding.symbol] += 1
        ranks.append((seen[finding.symbol], finding))
    return [finding for _, finding in sorted(ranks, key=lambda pair: pair[0])]


def _write_step_summary(scan: ScanReport, file: Path) -> None:
    rows = []
    for finding in scan.result.findings[:_MAX_SUMMARY_ROWS]:
        place = markdown.code(f"{scan.from_here(finding)}:{finding.line}")
        rows.append(
            [finding.severity, place, markdown.text(finding.message), markdown.text(finding.fix or "")]
        )
    with file.open("a", encoding="utf-8", errors="replace") as stream:
        stream.write(f"### vLLM drift\n\n{markdown.text(scan.summary)}\n\n")
        if rows:
            stream.write(markdown.table(["Severity", "Where", "What", "Fix"], rows) + "\n")


def _as_annotations(scan: ScanReport) -> None:
    findings = scan.result.findings
    for finding in _causes_first(findings):
        path = _escaped(scan.from_here(finding), "%\r\n:,")
        body = _escaped("\n".join([finding.message, *scan.details(finding)]))
        print(printable(f"::{finding.severity} file={path},line={finding.line},title={finding.rule}::{body}"))
    note(one_line(scan.summary))
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        _write_step_summary(scan, Path(summary))
        if max(Counter(finding.severity for finding in findings).values(), default=0) > _MAX_ANNOTATIONS:
            note(f"GitHub annotates {_MAX_ANNOTATIONS} of each severity. The job's summary lists the rest.")


FORMATS: dict[str, Callable[[ScanReport], None]] = {
    "text": _as_text,
    "json": _as_json,
    "sarif": _as_sarif,
    "github": _as_annotations,
}


def explain(name: str, as_json: bool) -> None:
    rules = [rule for rule in RULES if name in ("", rule.name)]
    if not rules:
        raise BadInput(f"There is no rule named {name}.", "Run `port.py scan --explain` to list them.")
    if as_json:
        say_json({"rules": [{"name": rule.name, "explanation": rule.explanation} for rule in rules]})
    elif name:
        say((rules[0].explanation or name).rstrip())
    else:
        say_table([(rule.name, rule.summary) for rule in rules], indent="")
