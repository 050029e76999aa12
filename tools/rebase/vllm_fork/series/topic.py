"""A topic: one commit, one fix, described by its trailers."""

import functools
import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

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


class _Trailer(NamedTuple):
    key: str  # In lower case.
    value: str
    lines: range


def _trailer_block(lines: list[str]) -> range:
    """The last paragraph that has one of our trailers, with any paragraphs of trailers just above it."""
    ours = [at for at in range(1, len(lines)) if _FORK_TRAILER.match(lines[at])]
    if not ours:
        return range(0)
    start = ours[-1]
    end = start + 1
    # Up to the top of this paragraph, and then over blank lines and trailers. Line 0 is the subject.
    while start > 1 and lines[start - 1].strip():
        start -= 1
    while start > 1 and (not lines[start - 1].strip() or _TRAILER.match(lines[start - 1])):
        start -= 1
    while end < len(lines) and lines[end].strip():
        end += 1
    return range(start, end)


def _trailers(lines: list[str]) -> list[_Trailer]:
    found: list[_Trailer] = []
    for at in _trailer_block(lines):
        line = lines[at]
        follows_trailer = bool(found) and found[-1].lines.stop == at
        if match := _TRAILER.match(line):
            found.append(_Trailer(match[1].lower(), match[2].strip(), range(at, at + 1)))
        elif follows_trailer and line.startswith((" ", "\t")):
            above = found.pop()
            value = f"{above.value} {line.strip()}".strip()
            found.append(_Trailer(above.key, value, range(above.lines.start, at + 1)))
    return found


def trailer_values(message: str, key: str) -> list[str]:
    return [trailer.value for trailer in _trailers(message.split("\n")) if trailer.key == key.lower()]


def without_trailers(message: str, keys: Iterable[str]) -> str:
    lines = message.split("\n")
    unwanted = {key.lower() for key in keys}
    for trailer in reversed(_trailers(lines)):
        if trailer.key in unwanted:
            del lines[trailer.lines.start : trailer.lines.stop]
    return "\n".join(lines).rstrip() + "\n"


def with_trailer(message: str, key: str, value: str) -> str:
    """The message with the trailer set: in its place if it is there, else last."""
    lines = message.rstrip("\n").split("\n")
    line = f"{key}: {value}"
    spans = [trailer.lines for trailer in _trailers(lines) if trailer.key == key.lower()]
    if spans:
        lines[spans[-1].start : spans[-1].stop] = [line]
    elif block := _trailer_block(lines):
        lines.insert(block.stop, line)
    elif len(lines) > 2 and re.match(r"\w+-[\w-]+: ", lines[-1]):  # Such as Signed-off-by.
        lines.append(line)
    else:
        lines += ["", line]
    return "\n".join(lines) + "\n"


def is_name(text: str) -> bool:
    return len(text) <= MAX_NAME_LENGTH and bool(NAME.fullmatch(text))


def name_from(text: str) -> str:
    without_tags = re.sub(r"^(\s*\[[^]]*\])+", "", text)  # Such as [Bugfix].
    in_ascii = unicodedata.normalize("NFKD", without_tags).encode("ascii", "ignore").decode()
    name = "-".join(re.findall(r"[a-z0-9]+", in_ascii.lower()))
    return name[:50].rstrip("-") or "topic"


def _not_taken(stem: str, taken: Container[str]) -> str:
    name = stem
    number = 1
    while name in taken:
        number += 1
        name = f"{stem[: MAX_NAME_LENGTH - 8].rstrip('-')}-{number}"
    return name


def unique_names(messages: Sequence[str]) -> list[str]:
    """A name for each commit. A name from a trailer beats one made up from a subject."""
    given: dict[int, str] = {}
    made_up: dict[int, str] = {}
    for at, message in enumerate(messages):
        trailer = next(iter(trailer_values(message, "Topic")), "")
        if is_name(trailer):
            given[at] = trailer
        else:
            made_up[at] = name_from(trailer or message.partition("\n")[0])
    places: dict[str, int] = {}
    for at, stem in (given | made_up).items():
        places[_not_taken(stem, places)] = at
    return sorted(places, key=places.__getitem__)


def _test_ids(value: str) -> list[str]:
    # An id's parameters, in brackets, may hold spaces and commas.
    ids = re.findall(r"""(?:"[^"]*"|'[^']*'|\[[^]]*\]|[^\s,])+""", value)
    return [_unquoted(each) for each in ids]


def _unquoted(test_id: str) -> str:
    """Only if the whole id is in quotes. Those inside its parameters belong to it."""
    if re.fullmatch(r"""(["'])[^"'\\]+\1""", test_id):
        return test_id[1:-1]
    return test_id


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
            hint = "Run `port.py status` to list the topics."
            if near := get_close_matches(name, known, 3):
                hint = f"Did you mean {' or '.join(near)}?"
            raise BadInput(f"There is no topic named {name!r}.", hint)
