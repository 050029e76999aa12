"""Writes a fixed text back as its file was saved: the same encoding, line ends and permissions."""

import codecs
import difflib
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vllm_fork.errors import CannotRun
from vllm_fork.system.cache import cache_dir, key_of
from vllm_fork.system.files import decode_text, write_whole

FOLDER = "scan-fixes"
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class FileChange(NamedTuple):
    location: Path
    before: bytes
    after: bytes


def _encoding_of(data: bytes) -> str:
    """One that keeps a byte order mark as a character, and gives any other byte back."""
    if data.startswith(codecs.BOM_UTF16_LE):
        return "utf-16-le"
    if data.startswith(codecs.BOM_UTF16_BE):
        return "utf-16-be"
    try:
        data.decode()
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def as_saved(data: bytes, fixed: str) -> bytes:
    """`data` with the lines that `fixed` changes. Every other line keeps its bytes."""
    encoding = _encoding_of(data)
    errors = "surrogatepass" if encoding.startswith("utf-16") else "surrogateescape"
    saved = data.decode(encoding, errors)
    mark = "\ufeff" if saved.startswith("\ufeff") else ""
    raw = _LINE.findall(saved.removeprefix(mark))
    olds = _LINE.findall(decode_text(data))
    news = _LINE.findall(fixed)
    line_end = re.search(r"\r\n|\r|\n", saved)
    parts = [mark]
    for verb, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(
        None, olds, news
    ).get_opcodes():
        if verb == "equal":
            parts += raw[old_start:old_end]
        else:
            parts += [
                line.replace("\n", line_end[0] if line_end else "\n") for line in news[new_start:new_end]
            ]
    return "".join(parts).encode(encoding, errors)


def change_of(location: Path, scanned: str, fixed: str) -> FileChange:
    data = location.read_bytes()
    if decode_text(data) != scanned:
        raise CannotRun(
            f"{location} changed during the scan, so nothing was fixed.", "Run the command again."
        )
    return FileChange(location, data, as_saved(data, fixed))


def patch_of(changes: Sequence[FileChange], root: Path) -> bytes:
    """For `git apply` or `patch -p1` in `root`."""
    lines = []
    for change in changes:
        path = os.path.relpath(change.location, root)
        olds = io.BytesIO(change.before).readlines()
        news = io.BytesIO(change.after).readlines()
        for line in difflib.diff_bytes(
            difflib.unified_diff, olds, news, _label("a", path), _label("b", path)
        ):
            lines.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
    return b"".join(lines)


def _label(side: str, path: str) -> bytes:
    """Quoted as git does it, if the name is not plain."""
    name = os.fsencode(f"{side}/{path}")
    if re.fullmatch(rb"[\w./+=,@-]+", name):
        return name
    return b'"' + re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03o" % match[0][0], name) + b'"'


def save(changes: Sequence[FileChange], root: Path) -> Path:
    """Gives the patch, which `patch -R -p1` in `root` takes back."""
    patch = patch_of(changes, root)
    kept = cache_dir(FOLDER, f"{key_of(patch.hex())}.patch")
    write_whole(kept, patch)
    for change in changes:
        target = change.location.resolve()
        mode = target.stat().st_mode
        write_whole(target, change.after)
        target.chmod(mode)
    return kept
