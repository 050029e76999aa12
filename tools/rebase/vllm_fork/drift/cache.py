"""Results of earlier scans, keyed by everything that they depend on: releases, files, and the scanner."""

import hashlib
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from vllm_fork.drift.folders import File
from vllm_fork.drift.judge import ScanResult
from vllm_fork.findings import Finding
from vllm_fork.system.cache import cache_dir, read_memo, write_memo

_MAX_ENTRIES = 200


def _key(releases: Sequence[str], files: Sequence[File]) -> str:
    package = Path(__file__).parent.parent
    scanner = sorted(path for folder in ("drift", "code") for path in (package / folder).rglob("*.py"))
    digest = hashlib.sha256(json.dumps([*releases, sys.version]).encode())
    for path in scanner:
        digest.update(path.read_bytes())
    for file in files:
        digest.update(json.dumps([file.path, file.module_names, file.problem, file.text]).encode())
    return digest.hexdigest()


def remembered(releases: Sequence[str], files: Sequence[File], scan: Callable[[], ScanResult]) -> ScanResult:
    entry = cache_dir("scans", f"{_key(releases, files)}.json")
    if known := read_memo(entry, _decode):
        return known
    result = scan()
    write_memo(entry, [[finding.to_json() for finding in result.findings], result.checked, result.unresolved])
    with suppress(OSError):
        oldest_first = sorted(entry.parent.glob("*.json"), key=lambda path: path.stat().st_mtime)
        for stale in oldest_first[:-_MAX_ENTRIES]:
            stale.unlink()
    return result


def _decode(stored: Any) -> ScanResult:
    findings, checked, unresolved = stored
    return ScanResult([Finding(**finding) for finding in findings], int(checked), int(unresolved))
