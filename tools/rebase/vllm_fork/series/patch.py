"""A topic as a file: a mail like git's, from which the same commit can be made again."""

import codecs
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from email.utils import format_datetime, parsedate_to_datetime

from vllm_fork.git.diff import BadPatch
from vllm_fork.git.objects import to_bytes, to_text

# Message lines that would end the message are quoted with ">", as a mailbox does with "From ".
_NEEDS_QUOTE = re.compile(r"^(?=>*(?:---|diff -|From |Index: ))", re.MULTILINE)
_QUOTE = re.compile(r"^>(?=>*(?:---|diff -|From |Index: ))", re.MULTILINE)
_END_OF_MESSAGE = re.compile(rb"^(?:---[ \t]*$|diff --git )", re.MULTILINE)
_HEADER = re.compile(r"^([\w-]+): ?(.*(?:\n .*)*)", re.MULTILINE)  # A value goes on in indented lines.
_AUTHOR = re.compile(r"(?P<person>.*>) (?P<seconds>-?\d+) (?P<sign>[+-])(?P<hours>\d\d)(?P<minutes>\d\d)")
_PERSON = re.compile(r"[^<>\n\0]*<[^<>\n\0]*>")


@dataclass(frozen=True)
class Patch:
    author: str
    message: str
    diff: bytes

    def render(self) -> bytes:
        person, date = _person_and_date(self.author)
        subject, _, body = self.message.partition("\n\n")
        folded = subject.rstrip("\n").replace("\n", "\n ")
        head = f"From: {person}\nDate: {date}\nSubject: {folded}\n\n{_NEEDS_QUOTE.sub('>', body)}---\n"
        return to_bytes(head) + self.diff

    @classmethod
    def parse(cls, data: bytes) -> "Patch":
        data = as_saved_by_us(data)
        end = _END_OF_MESSAGE.search(data)
        if end is None:
            raise BadPatch("lacks the --- line before the diff")
        head, _, body = to_text(data[: end.start()]).partition("\n\n")
        headers = {key.lower(): value for key, value in _HEADER.findall(head)}
        if not {"from", "date", "subject"} <= headers.keys():
            raise BadPatch("lacks its From, Date or Subject line")
        subject = headers["subject"].replace("\n ", "\n")
        message = tidy_message(f"{subject}\n\n{_QUOTE.sub('', body)}")
        author = author_from(headers["from"], headers["date"])
        diff = data[end.start() :].removeprefix(b"---\n")
        return cls(author, message, diff)


def as_saved_by_us(data: bytes) -> bytes:
    """Undo what an editor or a Windows checkout does to a whole file. CRLF within a diff is content."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8).lstrip()
    if data.partition(b"\n")[0].endswith(b"\r"):
        data = data.replace(b"\r\n", b"\n")
    return data if data.endswith(b"\n") else data + b"\n"


def tidy_message(message: str) -> str:
    """The one form that survives a patch file: LF line ends, and no blank lines at either end."""
    lines = [line.rstrip("\r") for line in message.replace("\0", "").strip().split("\n")]
    if not any(lines):
        return "(no message)\n"
    return "".join(f"{line}\n" if line.strip() else "\n" for line in lines)


def tidy_author(author: str) -> str:
    return author_from(*_person_and_date(author))


def _person_and_date(author: str) -> tuple[str, str]:
    """Git allows authors and dates that a mail cannot hold. Those become "unknown" and 1970."""
    person = "unknown <>"
    moment = datetime.fromtimestamp(0, timezone.utc)
    if match := _AUTHOR.fullmatch(author):
        if _PERSON.fullmatch(match["person"]):
            person = match["person"]
        offset = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"]))
        if match["sign"] == "-":
            offset = -offset
        with suppress(ValueError, OverflowError, OSError):
            moment = datetime.fromtimestamp(int(match["seconds"]), timezone(offset))
    return person, format_datetime(moment)


def author_from(person: str, date: str) -> str:
    """An author as git stores it, from a mail's From and Date."""
    if not _PERSON.fullmatch(person.strip()):
        raise BadPatch("has a From line that is not `Name <mail>`")
    try:
        moment = parsedate_to_datetime(date)
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=timezone.utc)
        seconds = max(int(moment.timestamp()), 0)
    except (ValueError, TypeError, OverflowError):
        raise BadPatch(f"has a date that cannot be read: {date!r}") from None
    name, _, mail = person.partition("<")
    return f"{name.strip()} <{mail.strip()} {seconds} {moment:%z}"
