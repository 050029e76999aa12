"""The progress channel of the command line. It writes to stderr, so stdout holds only the result."""

import os
import sys
import time
from contextlib import suppress

from vllm_fork.progress import Bar, Channel, Meter, printable, size

_BAR_WIDTH = 24
_REDRAW_S = 0.1
_LOG_EVERY_S = 15
_CLEAR_LINE = "\r\033[K"


def _write(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def _amount(bar: Bar, done: int) -> str:
    show = size if bar.in_bytes else "{:,}".format
    if bar.total:
        return f"{show(done)} of {show(bar.total)}"
    return show(done)


class _LogMeter(Meter):
    """The label, then a line now and then."""

    def __init__(self, bar: Bar) -> None:
        self._bar = bar
        self._written_at = time.monotonic()

    def start(self) -> None:
        _write(self._bar.label)

    def update(self, done: int) -> None:
        if done and time.monotonic() - self._written_at >= _LOG_EVERY_S:
            self._written_at = time.monotonic()
            _write(f"  {_amount(self._bar, done)}")


class _LiveMeter(Meter):
    """One line that is redrawn."""

    def __init__(self, bar: Bar) -> None:
        self._bar = bar
        self._drawn_at = 0.0

    def start(self) -> None:
        self.update(0)

    def update(self, done: int) -> None:
        if time.monotonic() - self._drawn_at < _REDRAW_S:
            return
        self._drawn_at = time.monotonic()
        state = _amount(self._bar, done)
        if total := self._bar.total:
            filled = "#" * (_BAR_WIDTH * min(done, total) // total)
            state = f"[{filled.ljust(_BAR_WIDTH, '-')}] {state}"
        columns = 80
        with suppress(OSError):
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or columns
        room_for_label = max(columns - len(state) - 2, 0)
        line = f"{self._bar.label[:room_for_label]} {state}"
        _write(_CLEAR_LINE + line[: columns - 1], end="")

    def finish(self) -> None:
        _write(_CLEAR_LINE + self._bar.label)


class Terminal(Channel):
    def __init__(self, verbose: bool = False) -> None:
        self._verbose = verbose
        self._started_at = time.monotonic()

    @property
    def is_live(self) -> bool:
        return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"

    def note(self, text: str) -> None:
        _write(printable(text))

    def detail(self, text: str) -> None:
        if self._verbose:
            seconds = time.monotonic() - self._started_at
            self.note(f"[{seconds:7.3f}] {text}".replace("\n", "\\n"))

    def meter(self, bar: Bar) -> Meter:
        if self.is_live and not self._verbose:
            return _LiveMeter(bar)
        return _LogMeter(bar)
