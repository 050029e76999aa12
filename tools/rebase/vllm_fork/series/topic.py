"""A topic: one commit, one fix, described by its trailers."""

import functools
import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from vllm_fork.errors import BadInput
from vllm_fork.upstream.release import Pin

# Trailers that mean something only in the fork.
FORK_TRAILERS = (
    "Topic",
    "Upstream-Status",
    "Upstream-Issue",
    "Test",
    "Depends-On",
    "Since",
    "Backport-From",
    "Usage",
    "Changes-Default",
    "Theme",
    "Limits",
    "Cut-against",
)
MAX_NAME_LENGTH = 100
NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_TRAILER = re.compile(r"([A-Za-z][\w-]*):[ \t]*(.*)")
_FORK_TRAILER = re.compile(rf"({'|'.join(FORK_TRAILERS)}):", re.IGNORECASE)


def _trailer_block(lines: list[str]) -> range:
    """The last paragraph that has one of our trailers, with any paragraphs of trailers just above it."""
    last = next((at for at in range(len(lines) - 1, 0, -1) if _FORK_TRAILER.match(lines[at])), None)
    if last is None:
        return range(0)
    start, end = last, last + 1
    while start > 1 and lines[start - 1].strip():
        start -= 1
    while start > 1 and (not lines[start - 1].strip() or _TRAILER.match(lines[start - 1])):
        start -= 1
    while end < len(lines) and lines[end].strip():
        end += 1
    return range(start, end)


def _trailers(lines: list[str]) -> list[tuple[str, str, range]]:
    """Each trailer's lower-case key, its value, and its lines."""
    found: list[tuple[str, str, range]] = []
    for at in _trailer_block(lines):
        if match := _TRAILER.match(lines[at]):
            found.append((match[1].lower(), match[2].strip(), range(at, at + 1)))
        elif found and found[-1][2].stop == at and lines[at][:1] in (" ", "\t"):
            key, value, span = found.pop()
            found.append((key, f"{value} {lines[at].strip()}".strip(), range(span.start, at + 1)))
    return found


def trailer_values(message: str, key: str) -> list[str]:
    return [value for name, value, _ in _trailers(message.split("\n")) if name == key.lower()]


def without_trailers(message: str, keys: Iterable[str]) -> str:
    lines, unwanted = message.split("\n"), {key.lower() for key in keys}
    dropped = {at for key, _, span in _trailers(lines) if key in unwanted for at in span}
    return "\n".join(line for at, line in enumerate(lines) if at not in dropped).rstrip() + "\n"


def with_trailer(message: str, key: str, value: str) -> str:
    """The message with the trailer set: in its place if it is there, else last."""
    lines = message.rstrip("\n").split("\n")
    spans = [span for name, _, span in _trailers(lines) if name == key.lower()]
    if spans:
        lines[spans[-1].start : spans[-1].stop] = [f"{key}: {value}"]
    elif block := _trailer_block(lines):
        lines.insert(block.stop, f"{key}: {value}")
    else:
        ends_in_trailer = len(lines) > 2 and re.match(r"\w+-[\w-]+: ", lines[-1])
        lines += [f"{key}: {value}"] if ends_in_trailer else ["", f"{key}: {value}"]
    return "\n".join(lines) + "\n"


def is_name(text: str) -> bool:
    return len(text) <= MAX_NAME_LENGTH and bool(NAME.fullmatch(text))


def name_from(text: str) -> str:
    plain = unicodedata.normalize("NFKD", re.sub(r"^(\s*\[[^]]*\])+", "", text)).encode("ascii", "ignore")
    return "-".join(re.findall(r"[a-z0-9]+", plain.decode().lower()))[:50].rstrip("-") or "topic"


def unique_names(messages: Sequence[str]) -> list[str]:
    """A name for each commit. A name from a trailer beats one made up from a subject."""
    given = [next(iter(trailer_values(message, "Topic")), "") for message in messages]
    names, taken = [""] * len(messages), set[str]()
    for at in sorted(range(len(messages)), key=lambda at: not is_name(given[at])):
        stem = given[at] if is_name(given[at]) else name_from(given[at] or messages[at].partition("\n")[0])
        name, number = stem, 1
        while name in taken:
            number += 1
            name = f"{stem[: MAX_NAME_LENGTH - 8].rstrip('-')}-{number}"
        taken.add(name)
        names[at] = name
    return names


def _test_ids(value: str) -> list[str]:
    # An id's parameters, in brackets, may hold spaces and commas.
    ids = re.findall(r"""(?:"[^"]*"|'[^']*'|\[[^]]*\]|[^\s,])+""", value)
    return [shlex.split(each)[0] if re.fullmatch(r"""(["'])[^"'\\]+\1""", each) else each for each in ids]


@dataclass(frozen=True)
class Topic:
    name: str
    author: str
    message: str
    commit: str = ""
    parent: str = ""

    @functools.cached_property
    def _values(self) -> dict[str, list[str]]:
        values: dict[str, list[str]] = {}
        for key, value, _ in _trailers(self.message.split("\n")):
            values.setdefault(key, []).append(value)
        return values

    def trailers(self, key: str) -> list[str]:
        return [value for value in self._values.get(key.lower(), []) if value]

    def trailer(self, key: str) -> str | None:
        return next(iter(self.trailers(key)), None)

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0].strip()

    @property
    def tests(self) -> tuple[str, ...]:
        values = (value for value in self.trailers("Test") if not re.match(r"(?i)none(\s|\[|$)", value))
        return tuple(test for value in values for test in _test_ids(value))

    @property
    def depends_on(self) -> tuple[str, ...]:
        return tuple(name for value in self.trailers("Depends-On") for name in re.findall(r"[^\s,]+", value))

    @property
    def since(self) -> str | None:
        return self.trailer("Since")


@dataclass(frozen=True)
class Series:
    """The topics as commits on a release, in order."""

    pin: Pin
    base: str
    topics: tuple[Topic, ...]

    @property
    def head(self) -> str:
        return self.topics[-1].commit if self.topics else self.base

    def select(self, names: Iterable[str]) -> list[Topic]:
        """The named topics in series order, or all if none is named."""
        wanted = list(names)
        require_known(wanted, [topic.name for topic in self.topics])
        return [topic for topic in self.topics if not wanted or topic.name in wanted]


def require_known(names: Iterable[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            near = get_close_matches(name, known, 3)
            hint = (
                f"Did you mean {' or '.join(near)}?" if near else "Run `port.py status` to list the topics."
            )
            raise BadInput(f"There is no topic named {name!r}.", hint)
