"""A patch file as people keep it: mails, the output of `git log -p`, or a diff under some prose."""

import codecs
import email
import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from email.errors import MessageError
from email.header import decode_header, make_header
from email.utils import format_datetime

from vllm_fork.git.diff import BadPatch, Diff, read_diff
from vllm_fork.series.patch import Patch, author_from
from vllm_fork.system.files import decode_text

_START = re.compile(
    rb"^(?:From \S+ +[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]?\d .*\n(?=[\w-]+: )"
    rb"|commit [0-9a-f]{40}\b.*\n(?=(?:Merge|Author): ))",
    re.MULTILINE,
)
_HEADERS = re.compile(rb"(?:[\w-]+:.*\n(?:[ \t]+\S.*\n)*)+")
_FIELD = re.compile(r"(?im)^(From|Author|Date|AuthorDate|Subject|Description):[ \t]*(.*(?:\n[ \t]+\S.*)*)\n?")
_PATCH_TAG = re.compile(r"^(?:\s*\[(?:[^][]*[ ,])?(?:PATCH|RFC|RESEND)(?:[ ,v][^][]*)?\])+\s*")
_STATISTICS = re.compile(rb"^ \d+ files? changed.*\n", re.MULTILINE)
_RULE = re.compile(r"^---[ \t]*$", re.MULTILINE)
_DATE_FORMS = ("%Y-%m-%d %H:%M:%S %z", "%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%d", "%a %b %d %H:%M:%S %Y %z")
_MAX_PROSE_BYTES = 1 << 20
_MAX_FIELD_LENGTH = 10_000


@dataclass(frozen=True)
class MailPatch:
    """One patch. What it does not say is empty."""

    person: str
    date: str
    message: str
    diff: Diff
    has_subject: bool

    def author(self, default: str) -> str:
        """As git stores it. `default` gives what the patch does not say."""
        person, _, moment = default.rpartition("> ")
        person = self.person or f"{person}>"
        if self.date:
            with suppress(BadPatch):
                return author_from(person, self.date)
        return f"{person} {moment}"


def _as_sent(data: bytes) -> bytes:
    """Undo what an editor, a terminal or Windows did to the whole file. Otherwise CRLF is content."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    is_coloured = re.search(rb"(?m)^\x1b\[[\d;]*m(?:@@ -|diff --git |From )", data)
    if is_coloured:
        data = re.sub(rb"\x1b\[[\d;]*m", b"", data)
    # Diff tools end their own lines in LF, also in a patch of a CRLF file.
    header_has_cr = re.search(rb"(?m)^(?:@@ -\d+(?:,\d+)? \+\d+(?:,\d+)? @@|diff --git .*)\r$", data)
    if header_has_cr or data.count(b"\n") == data.count(b"\r\n"):
        data = data.replace(b"\r\n", b"\n")
    if b"\n" in data:
        data = data.lstrip(b"\n")
    else:  # Its lines end in CR alone.
        data = data.replace(b"\r", b"\n")
    if not data.endswith(b"\n"):
        data = data.removesuffix(b"\r") + b"\n"
    return data


def _decoded(value: str) -> str:
    value = re.sub(r"\n[ \t]+", " ", value).strip()
    if len(value) > _MAX_FIELD_LENGTH:
        raise BadPatch(f"has a subject or an author longer than {_MAX_FIELD_LENGTH:,} characters")
    if "=?" in value:
        with suppress(MessageError, LookupError, ValueError):
            value = str(make_header(decode_header(value)))
    return " ".join(value.replace("\0", "").splitlines())


def _person(value: str) -> str:
    value = _decoded(value)
    if "<" in value:
        name, _, address = value.rpartition("<")
    elif "@" in value:
        name = ""
        address = value.split()[0]
    else:
        name = value
        address = ""
    name = name.strip()
    if name[:1] == '"' == name[-1:]:
        name = re.sub(r"\\(.)", r"\1", name[1:-1])
    name, address = (re.sub(r"[<>\n\0]", "", part).strip() for part in (name, address.partition(">")[0]))
    if not name and not address:
        return ""
    return f"{name or address.partition('@')[0]} <{address}>"


def _date(value: str) -> str:
    for form in _DATE_FORMS:
        with suppress(ValueError):
            return format_datetime(datetime.strptime(value.strip(), form))
    return value


def _body(head: bytes, body: bytes) -> tuple[bytes, str | None]:
    """With its transfer encoding undone and its attachments joined on, and its character set."""
    try:
        mail = email.message_from_bytes(head + b"\n" + body)
        parts = [
            part for part in mail.walk() if not part.is_multipart() and part.get_content_subtype() != "html"
        ]
        charset = parts[0].get_content_charset() if parts else None
        encoding = str(mail.get("Content-Transfer-Encoding", "")).strip().lower()
        if mail.is_multipart() or encoding in ("base64", "quoted-printable"):
            payloads = (part.get_payload(decode=True) for part in parts)
            body = b"".join(_as_sent(each) for each in payloads if isinstance(each, bytes))
    except (MessageError, RecursionError, ValueError, LookupError):
        raise BadPatch("is a mail that cannot be decoded") from None
    return body, charset


def _split_at_diff(body: bytes) -> Diff:
    """A message may quote a diff. Git's statistics, where they are given, show where the real one begins."""
    rule = re.search(rb"(?m)^---[ \t]*$", body)
    statistics = _STATISTICS.search(body, rule.end()) if rule else None
    if not statistics or re.search(rb"(?m)^diff --git .*\nindex ", body[: statistics.start()]):
        return read_diff(body)
    diff = read_diff(body[statistics.end() :])
    diff.prose = body[: statistics.end()] + diff.prose
    return diff


def _less_statistics(prose: str) -> str:
    """The message ends at its last `---`, if nothing or git's statistics follow that."""
    rules = list(_RULE.finditer(prose))
    if not rules:
        return prose
    below = prose[rules[-1].end() :]
    if not below.strip() or _STATISTICS.search(below.encode(errors="replace")):
        return prose[: rules[-1].start()]
    return prose


def _leading_fields(text: str) -> tuple[dict[str, str], str]:
    """Fields at the head of a text, as `git am` and Debian's patches have them, and what is left."""
    fields = {}
    at = len(text) - len(text.lstrip("\n"))
    while match := _FIELD.match(text, at):
        fields[match[1].lower()] = match[2]
        at = match.end()
    return fields, text[at:]


def _head(data: bytes, from_log: bool) -> bytes:
    """The headers of a mail or a log entry. Prose can look like headers too, as in `Note: ...`."""
    headers = _HEADERS.match(data)
    if headers and (from_log or re.search(rb"(?im)^(From|Subject):", headers[0])):
        return headers[0]
    return b""


def _prose(data: bytes, charset: str | None, from_log: bool) -> str:
    prose = decode_text(data)
    if charset:
        with suppress(LookupError, ValueError):
            prose = data.decode(charset)
    prose = _less_statistics(prose)
    if from_log:  # `git log` indents the message, which ends at the first line that is not indented.
        return textwrap.dedent(re.split(r"(?m)^(?! {4}|$)", prose, maxsplit=1)[0])
    is_one_comment = all(line.lstrip().startswith("#") for line in prose.split("\n") if line.strip())
    if is_one_comment:
        return re.sub(r"(?m)^[ \t]*#+ ?", "", prose)
    return prose


def _mail_patch(data: bytes, from_log: bool) -> MailPatch:
    head = _head(data, from_log)
    body = data
    charset = None
    if head:
        body, charset = _body(head, data[len(head) :].removeprefix(b"\n"))
    diff = _split_at_diff(body)
    if len(head) + len(diff.prose) > _MAX_PROSE_BYTES:
        raise BadPatch(f"has more than {_MAX_PROSE_BYTES >> 20} MiB that is not a diff")
    prose = _prose(diff.prose, charset, from_log)
    fields = {key.lower(): value for key, value in _FIELD.findall(decode_text(head))}
    if not from_log:
        inner, prose = _leading_fields(prose)
        fields |= inner
    subject = _PATCH_TAG.sub("", _decoded(fields.get("subject", "")))
    description = re.sub(r"\n[ \t](?:\.$)?", "\n", fields.get("description", ""), flags=re.MULTILINE)
    message = "\n\n".join(filter(None, (subject, description.replace("\n", "\n\n", 1), prose.strip("\n"))))
    if head and re.search(r"(?m)^Cut-against: ", prose):  # One of our own patches keeps its exact message.
        with suppress(BadPatch):
            message = _PATCH_TAG.sub("", Patch.parse(data).message)
    person = _person(fields.get("from") or fields.get("author", ""))
    date = _date(fields.get("date") or fields.get("authordate", ""))
    return MailPatch(person, date, message.strip(), diff, bool(subject) or from_log)


def read_letters(data: bytes) -> list[MailPatch]:
    """Every patch in a file, and every mail that has none, such as a cover letter."""
    data = _as_sent(data)
    starts = list(_START.finditer(data))
    ends = [*(match.start() for match in starts), len(data)]
    mails = [
        _mail_patch(data[match.end() : end], match[0].startswith(b"commit"))
        for match, end in zip(starts, ends[1:], strict=True)
    ]
    first = _mail_patch(data[: ends[0]], from_log=False)
    if mails and not first.diff.files:
        return mails  # Only prose comes before the first mail.
    return [first, *mails]
