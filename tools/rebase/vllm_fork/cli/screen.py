"""Printing for people and for scripts."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from vllm_fork.findings import Finding
from vllm_fork.progress import printable

_COLOURS = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33"}


def program() -> str:
    """This program, as the user would type it again."""
    called = sys.argv[0]
    return shlex.quote(called) if os.path.basename(called) == "port.py" else "vllm-fork"


def with_program(hint: str) -> str:
    """Lower layers write `port.py VERB`; the user sees the command that they called, and their -C."""
    folder = ""
    match [argument for argument in sys.argv[1:] if argument not in ("-v", "--verbose")]:
        case ["-C", directory, *_]:
            folder = f" -C {shlex.quote(directory)}"
    return re.sub(r"(?<=`)port\.py(?= )", lambda _: program() + folder, hint)


def paint(text: str, colour: str | None, stream: TextIO | None = None) -> str:
    if not colour or os.environ.get("NO_COLOR") or not (stream or sys.stdout).isatty():
        return text
    return f"\033[{_COLOURS[colour]}m{text}\033[0m"


def say(text: str = "", colour: str | None = None) -> None:
    print(paint(printable(with_program(text)), colour))


def say_table(rows: Iterable[Sequence[str]], indent: str = "  ") -> None:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        say(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def one_line(text: str) -> str:
    """A line break in a file's name must not start a line, which CI may take for a command."""
    return text.replace("\n", "\\n")


def say_findings(findings: Iterable[Finding]) -> None:
    for each in findings:
        colour = "red" if each.severity == "error" else "yellow"
        say(one_line(f"{each.path}:{each.line}: {each.severity}: {each.message} [{each.rule}]"), colour)
        if each.fix:
            say(one_line(f"  {each.fix}"))


def say_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=1))


def say_error(message: str, hint: str) -> None:
    print(paint("error:", "red", sys.stderr), printable(with_program(message)), file=sys.stderr)
    print(paint("hint:", "yellow", sys.stderr), printable(with_program(hint)), file=sys.stderr)
