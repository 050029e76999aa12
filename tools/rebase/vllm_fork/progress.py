"""Progress, on stderr."""

import os
import re
import sys
import time
from contextlib import suppress

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Users' text must not drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def first_of(items: list[str]) -> str:
    return items[0] + (f" and {len(items) - 1:,} more" if items[1:] else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if number >= scale:
            return f"{number / scale:.1f} {unit}"
    return f"{number:.0f} B"


class Bar:
    """A bar on a terminal. A log gets the label, then a line now and then."""

    _WIDTH = 24

    def __init__(self, label: str, total: int | None = None, *, in_bytes: bool = False) -> None:
        self.label = printable(label)
        self.total = total
        self._amount = size if in_bytes else "{:,}".format
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._shown_at = 0.0 if self._live else time.monotonic()

    def __enter__(self) -> "Bar":
        if self._live:
            self.show(0)
        else:
            note(self.label)
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            print(f"\r\033[K{self.label}", file=sys.stderr, flush=True)

    def show(self, done: int) -> None:
        if time.monotonic() - self._shown_at < (0.1 if self._live else 15):
            return
        self._shown_at = time.monotonic()
        state = self._amount(done) + (f" of {self._amount(self.total)}" if self.total else "")
        if not self._live:
            if done:
                note(f"  {state}")
            return
        if self.total:
            state = f"[{'#' * (self._WIDTH * min(done, self.total) // self.total):-<{self._WIDTH}}] {state}"
        columns = 80
        with suppress(OSError):
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or columns
        line = f"{self.label[: max(columns - len(state) - 2, 0)]} {state}"
        print(f"\r\033[K{line[: columns - 1]}", end="", file=sys.stderr, flush=True)
