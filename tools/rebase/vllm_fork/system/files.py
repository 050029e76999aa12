"""Files on disk: reading them as people save them, and writing them whole or not at all."""

import codecs
import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vllm_fork.errors import BadInput

MAX_FILE_BYTES = 64 << 20


class NewerFormat(BadInput):
    """The file is sound, so it must not be treated as damaged and written over."""


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    if not path.is_file():
        raise BadInput(f"{path} is missing, or is not a file.", "Check the path, or restore the file.")
    if path.stat().st_size > limit:
        raise BadInput(f"{path} is larger than {limit >> 20} MiB.", "Split it, or leave it out.")
    return path.read_bytes()


def decode_text(data: bytes) -> str:
    """Text with LF line ends, whatever byte order mark and line ends it was saved with."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    else:
        try:
            text = data.removeprefix(codecs.BOM_UTF8).decode()
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    if "\r" not in text:  # Many times as quick to find out as replacing nothing is.
        return text
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    return decode_text(read_bytes(path, limit))


def encode_json(value: Any) -> bytes:
    return (json.dumps(value, indent=1) + "\n").encode()


def parse_versioned_json(text: str, name: str, newest: int, hint: str) -> dict[str, Any]:
    """One of our own JSON files, refused if it is damaged or from a later release of the tool."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name} is not valid JSON: {error}.", hint) from None
    if not isinstance(value, dict) or not isinstance(value.get("format"), int):
        raise BadInput(f"{name} has no format version.", hint)
    check_format(value["format"], name, newest)
    return value


def check_format(found: int, name: str, newest: int) -> None:
    if found > newest:
        message = f"{name} has format {found}, and this tool reads up to {newest}."
        raise NewerFormat(message, "Update the tool.")


def write_whole(path: Path, data: bytes, *more: bytes | bytearray) -> None:
    """Readers see the old content or the new, also after a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:200]}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines([data, *more])
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """A scratch folder that becomes `folder` on success, and vanishes otherwise."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
    try:
        (scratch / folder.name).mkdir()
        yield scratch / folder.name
        (scratch / folder.name).rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def waiting_lock(path: Path) -> Iterator[None]:
    """Lets one process at a time fill a cache entry; the others wait, then find it made."""
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with path.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            # While we waited, the holder may have deleted the file, which then locks out nobody.
            if os.fstat(file.fileno()).st_nlink:
                yield
                return


def discard(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    """`target` appears whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"tmp_{os.getpid()}_{target.name[:200]}")
    try:
        try:
            os.link(source, partial)
        except OSError:
            shutil.copy(source, partial)
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
