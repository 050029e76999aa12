"""Progress, and the wording of counts and lists.

Nothing below cli/ prints. It reports to the one channel here, and cli/ installs a channel that writes.
"""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Users' text must not drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


class Meter:
    """Displays one `Bar`. This one displays nothing."""

    def start(self) -> None:
        pass

    def update(self, done: int) -> None:
        pass

    def finish(self) -> None:
        pass


class Channel:
    """Where progress goes. This one drops it."""

    @property
    def is_live(self) -> bool:
        """Whether a line can be redrawn, so that a child process may draw its own bars."""
        return False

    def note(self, text: str) -> None:
        pass

    def detail(self, text: str) -> None:
        pass

    def meter(self, bar: "Bar") -> Meter:
        return Meter()


_channel = Channel()


def install(channel: Channel) -> None:
    global _channel
    _channel = channel


def is_live() -> bool:
    return _channel.is_live


def note(text: str) -> None:
    _channel.note(text)


def detail(text: str) -> None:
    """Only `-v` shows it. Users paste that into bug reports, so it must hold no secret."""
    _channel.detail(text)


def first_of(items: list[str]) -> str:
    if len(items) == 1:
        return items[0]
    return f"{items[0]} and {len(items) - 1:,} more"


def at_most(items: list[str], limit: int) -> list[str]:
    """The first `limit` items, and then a line that counts the rest."""
    if len(items) <= limit:
        return items
    return [*items[:limit], f"and {len(items) - limit} more"]


def listed(items: list[str], limit: int | None = None) -> str:
    """Such as "a, b and 3 more"."""
    text = ", ".join(items[:limit])
    if limit is not None and len(items) > limit:
        text += f" and {len(items) - limit} more"
    return text


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if number >= scale:
            return f"{number / scale:.1f} {unit}"
    return f"{number:.0f} B"


class Bar:
    """A long job. `total` may change while it runs."""

    def __init__(self, label: str, total: int | None = None, *, in_bytes: bool = False) -> None:
        self.label = printable(label)
        self.total = total
        self.in_bytes = in_bytes
        self._meter = _channel.meter(self)

    def __enter__(self) -> "Bar":
        self._meter.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._meter.finish()

    def show(self, done: int) -> None:
        self._meter.update(done)
