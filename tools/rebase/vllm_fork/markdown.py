"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from vllm_fork.progress import printable


def _one_line(value: str) -> str:
    return printable(" ".join(value.split())).encode(errors="replace").decode()


def text(value: str) -> str:
    escaped = re.sub(r"[\\`*\[\]~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", _one_line(value))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def code(value: str) -> str:
    value = _one_line(value).replace("<!--", "<!\u2011-")
    fence = "`" * (1 + max(map(len, re.findall(r"`+", value)), default=0))
    return f"{fence} {value} {fence}" if len(fence) > 1 else f"`{value or ' '}`"


def prose(value: str) -> str:
    """As `text`, but `code spans` keep their meaning."""
    parts = re.split(r"(?<!`)`([^`]+)`(?!`)", _one_line(value))
    return "".join(code(part) if at % 2 else _spaced(part) for at, part in enumerate(parts))


def _spaced(part: str) -> str:
    """`text` strips the spaces that set a part off from the code spans beside it."""
    spaced = text(part)
    if part.startswith(" "):
        spaced = f" {spaced}"
    if part.endswith(" ") and part.strip():
        spaced += " "
    return spaced


def link(label: str, url: str) -> str:
    return f"[{text(label)}]({quote(url, safe=':/?#=&%+@,;', errors='replace')})"


def block(lines: Iterable[str], language: str = "") -> str:
    body = printable("\n".join(line.rstrip() for line in lines)).encode(errors="replace").decode()
    fence = "`" * max(3, 1 + max(map(len, re.findall(r"`+", body)), default=0))
    return f"{fence}{language}\n{body}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are Markdown already."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in lines)
