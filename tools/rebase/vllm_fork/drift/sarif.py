"""Findings as SARIF 2.1.0, with all that GitHub's code scanning asks for."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

from vllm_fork.drift.rules import RULES
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.findings import Finding

Json = dict[str, Any]
_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_HASHED_UNITS = 100
_END_OF_FILE = 0xFFFF


def line_hashes(text: str) -> list[str]:
    """GitHub's `primaryLocationLineHash` of each line: of the 100 UTF-16 units from there on, less blanks."""
    data = text.replace(" ", "").replace("\t", "").encode("utf-16-le", "surrogatepass")
    units = [*memoryview(data).cast("H"), _END_OF_FILE, *[0] * _HASHED_UNITS]
    starts = [0, *(at + 1 for at, unit in enumerate(units) if unit == ord("\n"))]
    seen: Counter[int] = Counter()
    hashes = []
    for start in starts:
        value = 0
        for unit in units[start : start + _HASHED_UNITS]:
            value = value * 37 + unit
        value %= 1 << 64
        seen[value] += 1
        hashes.append(f"{value:x}:{seen[value]}")
    return hashes


def _rule(rule: Rule) -> Json:
    explanation = (rule.explanation or rule.name).strip()
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": explanation},
        "help": {"text": explanation, "markdown": explanation},
    }


def _region(finding: Finding, line: str) -> Json:
    """The whole line, where the finding has no columns of its own."""
    first = finding.column or len(line) - len(line.lstrip()) + 1
    last = finding.end_column or len(line) + 1
    return {
        "startLine": finding.line,
        "startColumn": first,
        "endLine": finding.line,
        "endColumn": max(first, last),
    }


def log(
    findings: Sequence[Finding],
    path_of: Callable[[Finding], str],
    text_of: Callable[[str], str],
    properties: Json,
) -> Json:
    texts = {path: text_of(path) for path in {finding.path for finding in findings}}
    hashes = {path: line_hashes(text) for path, text in texts.items()}
    seen: Counter[tuple[str, str, str]] = Counter()
    results = []
    for finding in findings:
        key = finding.path, finding.rule, finding.symbol
        seen[key] += 1
        # A fork's file may be shorter on the last of several releases, which is the one that is read.
        at = min(finding.line, len(hashes[finding.path])) - 1
        location = {
            "artifactLocation": {"uri": quote(os.fsencode(path_of(finding)))},
            "region": _region(finding, texts[finding.path].split("\n")[at]),
        }
        fingerprints = {
            "drift/v1": hashlib.sha256(ascii((*key, seen[key])).encode()).hexdigest(),
            "primaryLocationLineHash": hashes[finding.path][at],
        }
        results.append(
            {
                "ruleId": finding.rule,
                "level": finding.severity,
                "message": {"text": "\n".join([finding.message, *finding.details])},
                "locations": [{"physicalLocation": location}],
                "partialFingerprints": fingerprints,
                "properties": {"symbol": finding.symbol},
            }
        )
    run = {
        "tool": {"driver": {"name": "vllm-fork", "rules": list(map(_rule, RULES))}},
        "columnKind": "unicodeCodePoints",
        "results": results,
        "properties": properties,
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}
