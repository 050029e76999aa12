"""The diffs in stored patches: written by git, and applied only to the blobs that they name."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from vllm_fork.git.diff import BadPatch, unquote_path
from vllm_fork.git.objects import EXECUTABLE, FILE, SUBMODULE, SYMLINK, Store, object_id, path_fault, to_text
from vllm_fork.git.repo import Repo
from vllm_fork.series.binary import apply_binary

# One line of context, renames, and deletions without the file: as little of upstream's text as can be.
_STORED_FORM = ("-U1", "--full-index", "--binary", "-M", "-l0", "--irreversible-delete")
_WAY_BACK = re.compile(rb"^(GIT binary patch\n(?:.+\n)+\n)(?:literal|delta) \d+\n(?:.+\n)+\n", re.MULTILINE)
_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_INDEX = re.compile(r"index ([0-9a-f]{40})\.\.([0-9a-f]{40})(?: (\d+))?")
_NO_BLOB = "0" * 40


def diffs_of(store: Store, commits: Sequence[str]) -> list[bytes]:
    """Each commit's diff against its parent, from one git process."""
    store.flush()
    # From inside .git and with no index, no attributes file can change the diff.
    git_dir = store.repo.git_dir
    output = Repo(git_dir).run(
        *("diff-tree", "--stdin", "--always", "-r", "-p", "--no-ext-diff", "--no-textconv", *_STORED_FORM),
        stdin="".join(f"{commit}\n" for commit in commits).encode(),
        env={"GIT_INDEX_FILE": str(git_dir / "no-index")},
    )
    diffs = re.split(rb"(?m)^[0-9a-f]{40}\n", output)[1:]
    return [_WAY_BACK.sub(rb"\1", diff) if b"\nGIT binary patch\n" in diff else diff for diff in diffs]


@dataclass
class TextHunk:
    start: int
    old: list[bytes]
    new: list[bytes]


@dataclass
class FileDiff:
    old_path: str | None
    new_path: str | None
    old_blob: str | None = None  # None for a new file, and where only the name or mode changes.
    new_blob: str | None = None
    new_mode: str | None = None
    hunks: list[TextHunk] = field(default_factory=list)
    binary: tuple[bytes, list[bytes]] | None = None

    @property
    def path(self) -> str:
        return self.new_path or self.old_path or ""

    def apply(self, before: bytes) -> bytes:
        if self.binary:
            after = apply_binary(*self.binary, before)
        else:
            lines, pieces, at = io.BytesIO(before).readlines(), [], 0
            for hunk in self.hunks:
                pieces += lines[at : hunk.start] + hunk.new
                at = hunk.start + len(hunk.old)
            after = b"".join(pieces + lines[at:])
        if object_id("blob", after) != self.new_blob:
            raise BadPatch(f"does not give the {self.path} that it names, so it was edited or damaged")
        return after


def _read_hunk(lines: list[bytes], at: int, header: re.Match[bytes]) -> tuple[TextHunk, int]:
    old_size, new_size = int(header[2] or 1), int(header[3] or 1)
    hunk = TextHunk(int(header[1]) - bool(old_size), [], [])
    while len(hunk.old) < old_size or len(hunk.new) < new_size:
        # Editors strip the space from an empty context line.
        line = (lines[at] if lines[at] != b"\n" else b" \n") if at < len(lines) else b""
        if line[:1] not in (b" ", b"-", b"+"):
            raise BadPatch("has a hunk that is cut short")
        at += 1
        if at < len(lines) and lines[at].startswith(b"\\"):
            line, at = line[:-1], at + 1
        if line[:1] != b"+":
            hunk.old.append(line[1:])
        if line[:1] != b"-":
            hunk.new.append(line[1:])
    return hunk, at


def _read_header(file: FileDiff, line: bytes) -> None:
    text = to_text(line)
    if index := _INDEX.match(text):
        file.old_blob, file.new_blob = (None if oid == _NO_BLOB else oid for oid in index.groups()[:2])
        if index[3] == SUBMODULE:
            file.new_mode = SUBMODULE
    elif text.startswith(("new mode ", "new file mode ")):
        file.new_mode = text.split()[-1]
        file.old_path = None if text.startswith("new file") else file.old_path
    elif text.startswith("deleted file mode "):
        file.new_path = None
    elif text.startswith("rename from "):
        file.old_path = unquote_path(line.removeprefix(b"rename from "))
    elif text.startswith("rename to "):
        file.new_path = unquote_path(line.removeprefix(b"rename to "))
    elif text.startswith(("<<<<<<<", ">>>>>>>", "+", "-", "@")) and not text.startswith(("+++ ", "--")):
        raise BadPatch(f"has a stray line: {text[:60]!r}")


def parse_diff(diff: bytes) -> list[FileDiff]:
    lines, files, at = io.BytesIO(diff).readlines(), [], 0
    while at < len(lines):
        line, at = lines[at].rstrip(b"\n"), at + 1
        if line.startswith(b"diff --git "):
            # Both halves name one path, unless rename lines follow and say otherwise.
            names = line.removeprefix(b"diff --git ")
            renamed = any(each.startswith(b"rename from ") for each in lines[at : at + 4])
            same = names[len(names) // 2 + 1 :].replace(b"b/", b"a/", 1) == names[: len(names) // 2]
            path = unquote_path(names[: len(names) // 2])[2:] if same or not renamed else ""
            files.append(FileDiff(path, path))
        elif files and (header := _HUNK.match(line)):
            hunk, at = _read_hunk(lines, at, header)
            files[-1].hunks.append(hunk)
        elif files and line.startswith((b"literal ", b"delta ")) and not files[-1].binary:
            end = next((end for end in range(at, len(lines)) if not lines[end].strip()), len(lines))
            files[-1].binary, at = (line.split()[0], lines[at:end]), end
        else:
            _read_header(files[-1] if files else FileDiff(None, None), line)
    for file in files:
        _check(file)
    return files


def _check(file: FileDiff) -> None:
    paths = [path for path in (file.old_path, file.new_path) if path is not None]
    for path in paths or [""]:
        if fault := path_fault(path):
            raise BadPatch(f"names {fault}")
    if file.new_mode not in (None, FILE, EXECUTABLE, SYMLINK, SUBMODULE):
        raise BadPatch(f"gives {file.path} the unknown mode {file.new_mode}")
    is_edit = file.hunks or file.binary or not file.old_path or (len(set(paths)) == 1 and not file.new_mode)
    if file.new_path and is_edit and not file.new_blob:
        raise BadPatch(f"does not name the blobs of {file.path}, so it was not written by `save`")
