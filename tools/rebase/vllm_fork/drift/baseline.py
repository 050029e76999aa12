"""A baseline: findings that are known and accepted. It names no lines, so edits elsewhere leave it valid."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vllm_fork.errors import BadInput
from vllm_fork.findings import Finding
from vllm_fork.system.files import encode_json, parse_versioned_json, read_text, write_whole

FORMAT = 1
_FIELDS = ("path", "rule", "symbol", "severity")
_HINT = "Write it afresh with `--write-baseline FILE`."
Key = tuple[str, ...]


class Baseline(NamedTuple):
    accepted: Counter[Key]
    folder: Path | None  # Where its paths start, if it says.

    def accepted_in(self, folder: Path) -> Counter[Key]:
        """With each path also as a scan of `folder` names it, since the baseline may be of another folder."""
        if self.folder is None:
            return self.accepted
        from_here: Counter[Key] = Counter()
        for (path, *rest), count in self.accepted.items():
            from_here[(os.path.relpath(self.folder / path, folder), *rest)] = count
        return self.accepted | from_here


def _key(finding: Finding) -> Key:
    return tuple(getattr(finding, field) for field in _FIELDS)


def check_target(path: Path) -> None:
    """A slip such as `--write-baseline *.py` must not replace a source file."""
    hint = "Give --write-baseline the name of a new file, or of an earlier baseline."
    if path.is_dir():
        raise BadInput(f"{path} is a folder.", hint)
    text = read_text(path) if path.is_file() else ""
    # By its keys, since a damaged baseline is written afresh.
    if text.strip() and not ('"format"' in text and '"accepted"' in text and text.lstrip().startswith("{")):
        raise BadInput(f"{path} is not a baseline, and was left as it is.", hint)


def write(path: Path, findings: Sequence[Finding], folder: Path | None = None) -> None:
    """`folder` is where the findings' paths start."""
    counts = sorted(Counter(map(_key, findings)).items())
    accepted = [{**dict(zip(_FIELDS, key, strict=True)), "count": count} for key, count in counts]
    content = {"format": FORMAT, "accepted": accepted}
    if folder:
        content["folder"] = os.path.relpath(folder, path.parent)
    write_whole(path, encode_json(content))


def read(path: Path) -> Counter[Key]:
    return load(path).accepted


def load(path: Path) -> Baseline:
    content = parse_versioned_json(read_text(path), str(path), FORMAT, _HINT)
    rows = content.get("accepted")
    accepted: Counter[Key] = Counter()
    if not isinstance(rows, list):
        raise BadInput(f"{path} has no list of accepted findings.", _HINT)
    for number, row in enumerate(rows, 1):
        whole = isinstance(row, dict) and all(isinstance(row.get(field), str) for field in _FIELDS)
        if not whole or not isinstance(row.get("count"), int):
            raise BadInput(f"Entry {number} of {path} needs {', '.join(_FIELDS)} and count.", _HINT)
        accepted[tuple(row[field] for field in _FIELDS)] += row["count"]
    folder = content.get("folder")
    return Baseline(accepted, path.parent / folder if isinstance(folder, str) else None)


def beyond(accepted: Counter[Key], findings: Sequence[Finding]) -> list[Finding]:
    """Those that the baseline does not cover."""
    seen: Counter[Key] = Counter()
    fresh = []
    for finding in findings:
        seen[key := _key(finding)] += 1
        if seen[key] > accepted[key]:
            fresh.append(finding)
    return fresh
