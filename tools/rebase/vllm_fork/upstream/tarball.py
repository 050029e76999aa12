"""A release archive, read straight into git's objects. Nothing is unpacked to disk."""

import gzip
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from vllm_fork.errors import CannotRun
from vllm_fork.git.objects import (
    EXECUTABLE,
    FILE,
    MAX_PATH_PARTS,
    SYMLINK,
    Commit,
    Entry,
    PathClash,
    Store,
    is_safe_path,
    to_bytes,
)
from vllm_fork.progress import Bar

MAX_ARCHIVE_BYTES = 1 << 30
MAX_UNPACKED_BYTES = 2 << 30
MAX_MEMBER_BYTES = 128 << 20
MAX_MEMBERS = 200_000
_MAX_LINK_HOPS = 40


class _Refused(Exception):
    pass


class _Bounded(gzip.GzipFile):
    """Bounds what tarfile reads by itself too, such as an extended header."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= MAX_MEMBER_BYTES:
            raise _Refused(f"an entry is larger than {MAX_MEMBER_BYTES >> 20} MiB")
        if self.tell() + size > MAX_UNPACKED_BYTES:
            raise _Refused(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB")
        return super().read(size)


def leaves_tree(path: str, links: Mapping[str, str]) -> bool:
    """Follows links as the system would, since a chain of harmless ones can lead out."""
    at: list[str] = []
    ahead = path.split("/")
    hops = 0
    while ahead:
        name = ahead.pop(0)
        if name == "..":
            if not at:
                return True
            at.pop()
        elif name.lower() == ".git":
            return True
        elif (target := links.get("/".join([*at, name]))) is not None:
            hops += 1
            if hops > _MAX_LINK_HOPS or target.startswith("/"):
                return True
            ahead[:0] = target.split("/")
        elif name not in ("", "."):
            at.append(name)
    return False


class _TarReader:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.top = ""
        self.newest = 0
        self.entries: dict[str, Entry] = {}
        self.links: dict[str, str] = {}

    def _path(self, name: str) -> str:
        """Without the folder that holds the whole release."""
        if not is_safe_path(plain := name.removeprefix("./")):
            if plain.count("/") >= MAX_PATH_PARTS:
                raise _Refused(f"the path {name[:100]!r} is unsafe, or over {MAX_PATH_PARTS} levels deep")
            raise _Refused(f"the path {name!r} is unsafe")
        top, _, path = plain.partition("/")
        self.top = self.top or top
        if top != self.top:
            raise _Refused(f"{name!r} lies outside its top folder {self.top!r}")
        return path

    def add(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        if member.isdir():
            if member.name != ".":
                self._path(member.name)
            return
        if not (path := self._path(member.name)):
            raise _Refused(f"{member.name!r} lies in no top folder")
        self.links.pop(path, None)  # A later member of the same name replaces an earlier one.
        self.newest = max(self.newest, min(int(member.mtime), 2**31 - 1))
        if member.issym():
            if not 0 < len(member.linkname) < 4096:
                raise _Refused(f"the link {path!r} has no usable target")
            self.links[path] = member.linkname
            self.entries[path] = Entry(SYMLINK, self.store.write("blob", to_bytes(member.linkname)))
        elif member.islnk():
            linked = self.entries.get(self._path(member.linkname))
            if not linked or linked.mode == SYMLINK:
                raise _Refused(f"the hard link {path!r} names no file of the archive")
            self.entries[path] = linked
        elif member.size > MAX_MEMBER_BYTES:
            raise _Refused(f"{path!r} is larger than {MAX_MEMBER_BYTES >> 20} MiB")
        elif member.isreg() and not member.issparse() and (file := archive.extractfile(member)):
            mode = EXECUTABLE if member.mode & 0o100 else FILE
            self.entries[path] = Entry(mode, self.store.write("blob", file.read()))
        else:
            raise _Refused(f"{path!r} is a device, a pipe or another special file")


def _read(path: Path, reader: _TarReader) -> None:
    with (
        path.open("rb") as raw,
        _Bounded(fileobj=raw) as stream,
        tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as archive,
        Bar(f"Importing {path.name}", path.stat().st_size, in_bytes=True) as bar,
    ):
        for number, member in enumerate(archive):
            if number >= MAX_MEMBERS:
                raise _Refused(f"it has more than {MAX_MEMBERS:,} entries")
            reader.add(archive, member)
            bar.show(raw.tell())
        # tarfile takes a damaged header for the end.
        while rest := stream.read(1 << 16):
            if rest.strip(b"\0"):
                raise _Refused("it is damaged")
    if not reader.entries:
        raise _Refused("it holds no files")
    for link in reader.links:
        if leaves_tree(link, reader.links):
            raise _Refused(f"the link {link!r} leads out of the tree")


def import_archive(path: Path, sha256: str, store: Store) -> str:
    """One parentless commit, whose id depends only on the archive. It is written last, and loose."""
    reader = _TarReader(store)
    try:
        _read(path, reader)
        tree = store.empty_tree().edited(reader.entries)
    except _Refused as refusal:
        reason = str(refusal)
    except PathClash as clash:
        reason = f"{str(clash)!r} is both a file and a folder"
    except (
        tarfile.TarError,
        gzip.BadGzipFile,
        EOFError,
        zlib.error,
        ValueError,
        OverflowError,
        RecursionError,
    ):
        reason = "it is damaged, or is not a .tar.gz file"
    else:
        store.flush()
        author = f"Upstream release <upstream@invalid> {reader.newest} +0000"
        commit = store.write_commit(
            Commit(tree.oid, (), author, f"{reader.top}\n\nArchive-SHA256: {sha256}\n")
        )
        store.flush()
        return commit
    raise CannotRun(f"{path.name} is refused: {reason}.", "Nothing was kept. Check what your index serves.")
