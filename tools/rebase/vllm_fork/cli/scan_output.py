"""A scan's findings for the terminal, for scripts, for SARIF viewers and for GitHub Actions."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from vllm_fork.cli.screen import say, say_json, say_table
from vllm_fork.drift.judge import ScanResult
from vllm_fork.drift.rules import RULES
from vllm_fork.errors import BadInput
from vllm_fork.findings import Finding
from vllm_fork.progress import count, note, printable


class Scan(NamedTuple):
    old: str
    new: str
    result: ScanResult
    folder: Path  # What the findings' paths are relative to.
    accepted: int = 0  # By the baseline.

    def from_here(self, finding: Finding) -> str:
        """Tools that annotate a repository want paths from its root, which is where they run."""
        path = os.path.relpath(self.folder / finding.path)
        return finding.path if path.startswith("..") else path

    @property
    def summary(self) -> str:
        levels = Counter(finding.severity for finding in self.result.findings)
        baseline = f", and {self.accepted:,} more in the baseline" if self.accepted else ""
        return (
            f"{self.old} to {self.new}: {count(levels['error'], 'error')}, "
            f"{count(levels['warning'], 'warning')}{baseline}. {count(self.result.checked, 'reference')} "
            f"checked; {self.result.unresolved:,} could not be resolved."
        )


def _details(finding: Finding) -> list[str]:
    parts = {"old": finding.old, "new": finding.new, "fix": finding.fix}
    return [f"{label}: {text}" for label, text in parts.items() if text]


def _as_text(scan: Scan) -> None:
    causes: dict[str, list[Finding]] = {}
    for finding in sorted(scan.result.findings, key=lambda each: (each.severity, each.symbol)):
        causes.setdefault(finding.symbol, []).append(finding)
    for symbol, findings in causes.items():
        say(symbol, "bold")
        for finding, following in zip(findings, [*findings[1:], None], strict=True):
            line = f"  {finding.path}:{finding.line}: {finding.severity}: {finding.message} [{finding.rule}]"
            say(line, "red" if finding.severity == "error" else "yellow")
            if following is None or _details(following) != _details(finding):
                for detail in _details(finding):
                    say(f"    {detail}")
        say()
    say(scan.summary)


def _as_json(scan: Scan) -> None:
    result = scan.result
    counts = {"checked": result.checked, "unresolved": result.unresolved, "accepted": scan.accepted}
    say_json({"old": scan.old, "new": scan.new, "findings": [f.to_json() for f in result.findings], **counts})


def _sarif_result(scan: Scan, finding: Finding, repeat: int) -> dict[str, Any]:
    place = {
        "artifactLocation": {"uri": quote(os.fsencode(scan.from_here(finding)))},
        "region": {"startLine": finding.line},
    }
    identity = ascii((finding.path, finding.rule, finding.symbol, repeat)).encode()
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": {"text": "\n".join([finding.message, *_details(finding)])},
        "locations": [{"physicalLocation": place}],
        "partialFingerprints": {"drift/v1": hashlib.sha256(identity).hexdigest()},
        "properties": {"symbol": finding.symbol},
    }


def _as_sarif(scan: Scan) -> None:
    rules = [
        {
            "id": r.name,
            "shortDescription": {"text": r.summary},
            "fullDescription": {"text": r.explanation or r.name},
        }
        for r in RULES
    ]
    seen: Counter[tuple[str, str, str]] = Counter()
    results = []
    for finding in scan.result.findings:
        seen[key := (finding.path, finding.rule, finding.symbol)] += 1
        results.append(_sarif_result(scan, finding, seen[key]))
    run = {
        "tool": {"driver": {"name": "vllm-fork", "rules": rules}},
        "results": results,
        "properties": {"checked": scan.result.checked, "unresolved": scan.result.unresolved},
    }
    say_json({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})


def _escaped(text: str, special: str = "%\r\n") -> str:
    return "".join(f"%{ord(char):02X}" if char in special else char for char in text)


def _as_annotations(scan: Scan) -> None:
    for finding in scan.result.findings:
        path, title = (_escaped(text, "%\r\n:,") for text in (scan.from_here(finding), finding.rule))
        body = _escaped("\n".join([finding.message, *_details(finding)]))
        print(printable(f"::{finding.severity} file={path},line={finding.line},title={title}::{body}"))
    note(scan.summary)


FORMATS: dict[str, Callable[[Scan], None]] = {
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
