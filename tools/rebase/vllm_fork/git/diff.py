"""The one parser of unified diffs: as any tool writes them, with any prose around them.

It only reads. `series/diff.py` applies a stored patch to the very blobs that it names, and `intake/` applies
a foreign one by its context.
"""

import codecs
import io
import re
from dataclasses import dataclass, field

from vllm_fork.git.objects import EXECUTABLE, FILE, SUBMODULE, SYMLINK, to_text

_MAX_NAME_BYTES = 5000
_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@ ?(.*)")
_INDEX = re.compile(rb"index ([0-9a-f]{4,40})\.\.([0-9a-f]{4,40})(?: (\d+))?")
_GIT_HEADER = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|(?:copy|rename) (?:from|to)"
    rb"|(?:dis)?similarity index|index) (.*)"
)
_STAMP = re.compile(
    rb"\t.*| +(?:\d{4}-\d\d-\d\d[ T]\d\d:\d\d.*|[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d.*)"
)
_EPOCH = re.compile(rb"\s(1970-01-01|1969-12-31)[ T]|\d\d:\d\d:\d\d (1970|1969)\b")
_PREAMBLE = re.compile(rb"Index: \S|={20,}\s*$|diff -\S")
_GROUP_WRITABLE = {"100664": FILE, "100775": EXECUTABLE}
_UNREADABLE = {
    rb"diff --(cc|combined) \S+\s*$": "is the combined diff of a merge; make it again with `git diff`",
    rb"\*{15}\s+\*\*\* \d+(,\d+)? \*{4}": "is a context diff; make it again with `diff -u`",
    rb"Binary files .* differ\s*$": "leaves out a binary file; make it again with `git diff --binary`",
}


class BadPatch(Exception):
    """Its text finishes a sentence that begins with the patch's name."""


@dataclass
class DiffHunk:
    start: int  # Where its old lines begin, from 0.
    heading: str
    rows: list[tuple[bytes, bytes]] = field(default_factory=list)  # Each line's sign, and its text.

    @property
    def old(self) -> list[bytes]:
        return [text for sign, text in self.rows if sign != b"+"]

    @property
    def new(self) -> list[bytes]:
        return [text for sign, text in self.rows if sign != b"-"]


@dataclass
class FilePatch:
    """The names are as written, with whatever prefix. None stands for a file that is not there."""

    old_name: str | None
    new_name: str | None
    from_git: bool = False
    moves: str | None = None  # "rename" or "copy".
    old_blob: str | None = None  # May be abbreviated.
    new_blob: str | None = None
    mode: str | None = None
    hunks: list[DiffHunk] = field(default_factory=list)
    binary: tuple[bytes, list[bytes]] | None = None

    @property
    def name(self) -> str:
        return self.new_name or self.old_name or ""

    @property
    def may_be_new(self) -> bool:
        """Many tools name the file on both sides, and start it from nothing."""
        from_nothing = len(self.hunks) == 1 and not self.hunks[0].old and not self.hunks[0].start
        return self.old_name is None or (from_nothing and not self.old_blob)


@dataclass
class Diff:
    prose: bytes
    files: list[FilePatch]
    left_out: list[str]  # Files that `diff -r` only mentions.


def unquote_path(text: bytes) -> str:
    """A path as git writes it, in C's quoting if it is odd."""
    if not text.startswith(b'"'):
        return to_text(text)
    try:
        return to_text(codecs.escape_decode(text[1:-1])[0])
    except ValueError:
        raise BadPatch(f"names a path that cannot be read: {to_text(text)}") from None


def _name(line: bytes) -> str | None:
    text = line[4:_MAX_NAME_BYTES].rstrip(b"\r\n")
    name = _STAMP.sub(b"", text, 1).strip()
    return None if name in (b"/dev/null", b"nul", b"NUL") else unquote_path(name)


def _git_names(names: bytes) -> tuple[str, str]:
    """Both halves name one path, which may have spaces. So the space between them is the middle one."""
    cuts = [match.start() for match in re.finditer(rb" ", names[: 2 * _MAX_NAME_BYTES])]
    cut = min(cuts, key=lambda at: abs(2 * at - len(names)), default=len(names))
    return unquote_path(names[:cut]), unquote_path(names[cut + 1 :])


def _blob(oid: bytes) -> str | None:
    """Zeros stand for no file."""
    return oid.decode() if int(oid, 16) else None


def _mode(text: bytes) -> str:
    mode = to_text(text[-6:])
    return _GROUP_WRITABLE.get(mode, mode)


class _DiffReader:
    def __init__(self, data: bytes, exact: bool) -> None:
        self.lines = io.BytesIO(data).readlines()
        self.at = 0
        self.exact = exact
        self.diff = Diff(data, [], [])

    def line(self, ahead: int = 0) -> bytes:
        return self.lines[self.at + ahead] if self.at + ahead < len(self.lines) else b""

    def fault(self, what: str) -> BadPatch:
        return BadPatch(f"{what}, at {to_text(self.line().strip()[:60]) or 'its end'!r}")

    def at_names(self) -> bool:
        named = self.line().startswith(b"--- ") and self.line(1).startswith(b"+++ ")
        return named and self.line(2).startswith(b"@@")

    def at_git_header(self) -> bool:
        follows = _GIT_HEADER.match(self.line(1)) or self.line(1).startswith(b"--- ")
        return self.line().startswith(b"diff --git ") and bool(follows)

    def read(self) -> Diff:
        files = self.diff.files
        while line := self.line():
            if self.at_git_header() or self.at_names():
                if not files:
                    self.end_prose()
                files.append(self.git_header() if self.at_git_header() else self.names(FilePatch(None, None)))
                self.hunks(files[-1])
                continue
            if files and line.startswith((b"@@ -", b"+", b"diff --git ", b"--- a/")):
                raise self.fault("has part of a diff that belongs to no file or hunk")
            if self.exact and line.startswith((b"<<<<<<<", b">>>>>>>")):
                raise self.fault("has a conflict marker")
            if line.startswith(b"*"):  # A context diff shows on two lines.
                line += self.line(1)
            for pattern, why in _UNREADABLE.items():
                if re.match(pattern, line):
                    raise BadPatch(why)
            if only := re.fullmatch(rb"Only in (.+): (.+)", line.strip()):
                self.diff.left_out.append(to_text(only[1] + b"/" + only[2]))
            self.at += 1
        return self.diff

    def end_prose(self) -> None:
        end = self.at
        while end and (_PREAMBLE.match(self.lines[end - 1]) or self.lines[end - 1].startswith(b"Only in ")):
            end -= 1
        self.diff.prose = b"".join(self.lines[:end])

    def trimmed(self, text: bytes) -> bytes:
        return text.removesuffix(b"\n") if self.exact else text.strip()

    def git_header(self) -> FilePatch:
        file = FilePatch("", "", from_git=True)
        # Two different names cannot be told apart on this line. Each then has a line of its own below.
        if not any(self.line(ahead).startswith(b"rename from ") for ahead in range(1, 5)):
            file.old_name, file.new_name = _git_names(self.trimmed(self.line().removeprefix(b"diff --git ")))
        self.at += 1
        while header := _GIT_HEADER.fullmatch(self.line().rstrip(b"\r\n")):
            key = header[1].decode()
            value = self.trimmed(header[2])
            if index := _INDEX.match(header[0]):
                file.old_blob = _blob(index[1])
                file.new_blob = _blob(index[2])
                if index[3] and _mode(index[3]) in (SYMLINK, SUBMODULE):
                    file.mode = _mode(index[3])
            elif key == "new mode":
                file.mode = _mode(value)
            elif key == "new file mode":
                file.mode = _mode(value)
                file.old_name = None
            elif key == "deleted file mode":
                file.new_name = None
            elif key.endswith(" from"):
                file.moves = key.split()[0]
                file.old_name = unquote_path(value)
            elif key.endswith(" to"):
                file.moves = key.split()[0]
                file.new_name = unquote_path(value)
            self.at += 1
        is_submodule = self.exact and file.mode == SUBMODULE
        if file.mode not in (None, FILE, EXECUTABLE, SYMLINK) and not is_submodule:
            raise BadPatch(f"gives {file.name} the mode {file.mode}, which is not a file's")
        if self.line().startswith(b"GIT binary patch"):
            return self.binary(file)
        if self.line().startswith(b"--- ") and self.line(1).startswith(b"+++ "):
            return self.names(file)
        return file

    def binary(self, file: FilePatch) -> FilePatch:
        kind = self.line(1).partition(b" ")[0]
        self.at += 2
        file.binary = kind, []
        while self.line().strip():
            file.binary[1].append(self.line())
            self.at += 1
        self.at += 1
        if self.line().startswith((b"literal ", b"delta ")):  # The way back.
            while self.line().strip():
                self.at += 1
        return file

    def names(self, file: FilePatch) -> FilePatch:
        old, new, first = (self.line(ahead) for ahead in range(3))
        self.at += 2
        if not _HUNK.match(first):
            raise self.fault("has a hunk without its line numbers")
        if not file.moves and not (self.exact and file.from_git):
            # `diff -N` dates a missing file to the start of time.
            is_new = (file.from_git and file.old_name is None) or (b" -0,0 " in first and _EPOCH.search(old))
            is_gone = (file.from_git and file.new_name is None) or (b" +0,0 " in first and _EPOCH.search(new))
            file.old_name = None if is_new else _name(old)
            file.new_name = None if is_gone else _name(new)
        return file

    def hunks(self, file: FilePatch) -> None:
        if not file.name:
            raise self.fault("has a diff that names no file")
        while header := _HUNK.match(self.line()):
            self.at += 1
            file.hunks.append(self.hunk(header))
            while self.line().isspace():
                self.at += 1
        while file.hunks and self.line().startswith((b" ", b"\n")):
            self.at += 1
        is_end = self.line().rstrip() in (b"--", b"---") or self.at_names()
        if file.hunks and self.line().startswith((b"+", b"-", b"@@")) and not is_end:
            raise self.fault("has a hunk with more lines than its header counts")

    def hunk(self, header: re.Match[bytes]) -> DiffHunk:
        # How many lines of each side are still to come.
        old = int(header[2] or 1)
        new = int(header[4] or 1)
        start = int(header[1])
        if old:  # A hunk with no old lines names the line before it.
            start = max(start - 1, 0)
        hunk = DiffHunk(start, to_text(header[5]).strip())
        while old or new:
            line = self.line()
            if not line and old == new <= 3 and hunk.rows:  # An editor dropped blank lines at the end.
                break
            if line in (b"\n", b"\r\n"):  # Editors strip the space from an empty context line.
                line = b" " + line
            sign = line[:1]
            text = line[1:]
            runs_into_next_file = sign == b"-" and self.at_names() and (old, new) != (1, 1)
            if sign != b"+":
                old -= 1
            if sign != b"-":
                new -= 1
            if sign not in (b" ", b"+", b"-") or old < 0 or new < 0 or runs_into_next_file:
                raise self.fault("has a hunk with other lines than its header counts")
            self.at += 1
            if self.line().startswith(b"\\"):  # "No newline at end of file".
                text = text.removesuffix(b"\n")
                self.at += 1
            hunk.rows.append((sign, text))
        return hunk


def read_diff(data: bytes, exact: bool = False) -> Diff:
    """`exact` is for git's own output: a space at the end of a name counts, and submodules may change."""
    return _DiffReader(data, exact).read()
