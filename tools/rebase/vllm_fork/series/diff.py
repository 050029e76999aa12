"""The diffs in stored patches: written by git, and applied only to the blobs that they name."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from vllm_fork.git.diff import BadPatch, FilePatch, read_diff
from vllm_fork.git.objects import Store, object_id, path_fault
from vllm_fork.git.repo import Repo
from vllm_fork.series.binary import apply_binary

# One line of context, renames, and deletions without the file: as little of upstream's text as can be.
_STORED_FORM = ("-U1", "--full-index", "--binary", "-M", "-l0", "--irreversible-delete")
# A binary patch has a second half that reverts it. That would store upstream's file.
_REVERSE_HALF = re.compile(
    rb"^(GIT binary patch\n(?:.+\n)+\n)(?:literal|delta) \d+\n(?:.+\n)+\n", re.MULTILINE
)
_FULL_ID_LENGTH = 40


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
    return [_REVERSE_HALF.sub(rb"\1", diff) if b"\nGIT binary patch\n" in diff else diff for diff in diffs]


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
            lines = io.BytesIO(before).readlines()
            pieces = []
            copied = 0
            for hunk in self.hunks:
                pieces += lines[copied : hunk.start] + hunk.new
                copied = hunk.start + len(hunk.old)
            after = b"".join(pieces + lines[copied:])
        if object_id("blob", after) != self.new_blob:
            raise BadPatch(f"does not give the {self.path} that it names, so it was edited or damaged")
        return after


def _path(name: str | None, file: FilePatch) -> str | None:
    if name is None or file.moves:
        return name
    return name[len("a/") :]


def _full_id(blob: str | None) -> str | None:
    return blob if blob and len(blob) == _FULL_ID_LENGTH else None


def parse_diff(diff: bytes) -> list[FileDiff]:
    files = []
    for each in read_diff(diff, exact=True).files:
        file = FileDiff(
            old_path=_path(each.old_name, each),
            new_path=_path(each.new_name, each),
            old_blob=_full_id(each.old_blob),
            new_blob=_full_id(each.new_blob),
            new_mode=each.mode,
            hunks=[TextHunk(hunk.start, hunk.old, hunk.new) for hunk in each.hunks],
            binary=each.binary,
        )
        _check(file)
        if each.moves == "copy" or not each.from_git:
            raise BadPatch(f"has a diff of {each.name} that was not written by `save`")
        files.append(file)
    return files


def _check(file: FileDiff) -> None:
    paths = [path for path in (file.old_path, file.new_path) if path is not None]
    for path in paths or [""]:
        if fault := path_fault(path):
            raise BadPatch(f"names {fault}")
    if not file.new_path or file.new_blob:
        return
    # Git leaves the blobs out only where the content stays: for a plain rename, or a new mode.
    changes_content = file.hunks or file.binary or not file.old_path
    changes_name_or_mode = file.old_path != file.new_path or file.new_mode
    if changes_content or not changes_name_or_mode:
        raise BadPatch(f"does not name the blobs of {file.path}, so it was not written by `save`")
