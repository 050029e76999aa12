"""Where the records of a release lie. `accept` reads this on hosts without the tool's libraries."""

import re
from pathlib import Path

ACCEPTANCE_PAGE = "report.md"


def file_name(tag: str) -> str:
    return re.sub(r"[^\w.+-]", "-", tag)


def acceptance_folder(home: Path, tag: str) -> Path:
    """The record links every report of `accept` that is in here."""
    return home / "ports/accept" / file_name(tag)
