"""Git's objects, read through one process and written a pack at a time.

Replaying a topic this way costs no process, no index and no checkout.
"""

import functools
import hashlib
import os
import re
import struct
import subprocess
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from vllm_fork.errors import BadInput
from vllm_fork.git.repo import GitFailed, Repo

FILE = "100644"
EXECUTABLE = "100755"
SYMLINK = "120000"
SUBMODULE = "160000"
FOLDER = "40000"
MAX_PATH_PARTS = 64
_PACK_TYPES = {"commit": 1, "tree": 2, "blob": 3}
# A mode, a space, a name, a zero byte, and the id in 20 bytes.
_FOLDER_ROW = re.compile(rb"[^\0]+\0.{20}", re.DOTALL)
_MAX_PENDING_BYTES = 64 << 20
_MAX_CACHED_FOLDERS = 4096
_MAX_LOOSE_OBJECTS = 16  # So few are unpacked, since each small pack would slow every later read.
_MAX_RECURSION = 4 * MAX_PATH_PARTS


class Entry(NamedTuple):
    mode: str
    oid: str


def _if_folder(entry: Entry | None) -> Entry | None:
    return entry if entry and entry.mode == FOLDER else None


def _if_file(entry: Entry | None) -> Entry | None:
    """Links and submodules count as files."""
    return entry if entry and entry.mode != FOLDER else None


@dataclass(frozen=True)
class Commit:
    tree: str
    parents: tuple[str, ...]
    author: str  # As git stores it: Name <mail> seconds zone
    message: str


def object_id(kind: str, data: bytes) -> str:
    digest = hashlib.sha1(b"%s %d\0" % (kind.encode(), len(data)), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


def to_text(data: bytes) -> str:
    """Lossless: `to_bytes` gives any bytes back."""
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


# One folder differs from its last version in a row or two, so rows are converted once.
@functools.lru_cache(maxsize=1 << 16)
def _read_row(row: bytes) -> tuple[str, Entry]:
    mode, _, name = to_text(row[:-21]).partition(" ")
    return name, Entry(mode, row[-20:].hex())


@functools.lru_cache(maxsize=1 << 16)
def _write_row(item: tuple[str, Entry]) -> tuple[bytes, bytes]:
    """The key that git sorts by, and the row."""
    name, (mode, oid) = item
    # Git sorts a tree as if its name ended in a slash.
    key = f"{name}/" if mode == FOLDER else name
    return to_bytes(key), to_bytes(f"{mode} {name}\0") + bytes.fromhex(oid)


def _pack_header(kind: str, size: int) -> bytearray:
    """The type and four bits of the size, then seven bits a byte. The top bit says that more follow."""
    header = bytearray([_PACK_TYPES[kind] << 4 | size & 15])
    size >>= 4
    while size:
        header[-1] |= 128
        header.append(size & 127)
        size >>= 7
    return header


def _close(reader: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), reader:
        reader.kill()


class Store:
    """A repository's objects. What is written reaches git at `flush`."""

    def __init__(self, repo: Repo) -> None:
        self.repo = repo
        self._pending: dict[str, tuple[str, bytes]] = {}
        self._pending_bytes = 0
        self._folders: dict[str, dict[str, Entry]] = {}
        self._reader: subprocess.Popen[bytes] | None = None

    def find(self, oid: str) -> bytes | None:
        if oid in self._pending:
            return self._pending[oid][1]
        if self._reader is None:
            self._reader = self.repo.start("cat-file", "--batch")
            weakref.finalize(self, _close, self._reader)
        stdin = self._reader.stdin
        stdout = self._reader.stdout
        stderr = self._reader.stderr
        assert stdin and stdout and stderr
        with suppress(BrokenPipeError):
            os.write(stdin.fileno(), f"{oid}\n".encode())
        # Git answers "OID missing", or "OID TYPE SIZE" and then the content and a line end.
        header = stdout.readline().split()
        if not header:
            raise GitFailed("cat-file", stderr.read())
        if len(header) == 2:
            return None
        size = int(header[2])
        data = stdout.read(size)
        if len(data) != size:
            raise GitFailed("cat-file", stderr.read())
        stdout.read(1)
        return data

    def read(self, oid: str) -> bytes:
        if (data := self.find(oid)) is None:
            raise GitFailed("cat-file", os.fsencode(f"{self.repo.path} lacks the object {oid}"))
        return data

    def write(self, kind: str, data: bytes) -> str:
        oid = object_id(kind, data)
        if oid not in self._pending:
            self._pending[oid] = kind, data
            self._pending_bytes += len(data)
            if self._pending_bytes > _MAX_PENDING_BYTES:
                self.flush()
        return oid

    def flush(self) -> None:
        if not self._pending:
            return
        pack = bytearray(b"PACK" + struct.pack(">II", 2, len(self._pending)))
        for kind, data in self._pending.values():
            pack += _pack_header(kind, len(data))
            pack += zlib.compress(data, 1)
        pack += hashlib.sha1(pack, usedforsecurity=False).digest()
        if len(self._pending) <= _MAX_LOOSE_OBJECTS:
            self.repo.run("unpack-objects", "-q", stdin=bytes(pack))
        else:
            self.repo.run("index-pack", "--stdin", stdin=bytes(pack))
        self._pending.clear()
        self._pending_bytes = 0

    def commit(self, oid: str) -> Commit:
        head, _, message = self.read(oid).partition(b"\n\n")
        headers = [line.partition(" ")[::2] for line in to_text(head).split("\n")]
        named = dict(headers)
        author = named["author"]
        # Only a commit that is not in UTF-8 names its encoding. If that is wrong, the bytes stay as they are.
        with suppress(LookupError, UnicodeError):
            author = to_bytes(author).decode(named["encoding"])
            message = message.decode(named["encoding"]).encode()
        parents = tuple(value for key, value in headers if key == "parent")
        return Commit(named["tree"], parents, author, to_text(message))

    def write_commit(self, commit: Commit) -> str:
        """The author is the committer too, so the same inputs give the same id anywhere."""
        parents = "".join(f"parent {parent}\n" for parent in commit.parents)
        people = f"author {commit.author}\ncommitter {commit.author}\n"
        return self.write("commit", to_bytes(f"tree {commit.tree}\n{parents}{people}\n{commit.message}"))

    def tree_of(self, commit: str) -> "Tree":
        return Tree(self, self.commit(commit).tree)

    def empty_tree(self) -> "Tree":
        return Tree(self, self.write_folder({}))

    def folder(self, oid: str) -> Mapping[str, Entry]:
        if oid not in self._folders:
            self._remember(oid, dict(map(_read_row, _FOLDER_ROW.findall(self.read(oid)))))
        return self._folders[oid]

    def write_folder(self, entries: dict[str, Entry]) -> str:
        data = b"".join([row for _, row in sorted(map(_write_row, entries.items()))])
        oid = self.write("tree", data)
        self._remember(oid, entries)
        return oid

    def _remember(self, oid: str, entries: dict[str, Entry]) -> None:
        if len(self._folders) >= _MAX_CACHED_FOLDERS:
            self._folders.clear()
        self._folders[oid] = entries


class PathClash(Exception):
    """One name is wanted both as a file and as a folder."""


@dataclass(frozen=True)
class Tree:
    """A snapshot of files. Paths are relative, with forward slashes."""

    store: Store
    oid: str

    def _entry(self, path: str) -> Entry | None:
        entry: Entry | None = Entry(FOLDER, self.oid)
        for name in filter(None, path.split("/")):
            if entry is None or entry.mode != FOLDER:
                return None
            entry = self.store.folder(entry.oid).get(name)
        return entry

    def get(self, path: str) -> Entry | None:
        """None for a folder too."""
        return _if_file(self._entry(path))

    def read(self, path: str) -> bytes | None:
        entry = self.get(path)
        if entry is None or entry.mode == SUBMODULE:  # A submodule's commit is in another repository.
            return None
        return self.store.read(entry.oid)

    def below(self, folder: str) -> "Tree":
        if entry := _if_folder(self._entry(folder)):
            return Tree(self.store, entry.oid)
        return self.store.empty_tree()

    def files(self, folder: str = "") -> dict[str, Entry]:
        entry = _if_folder(self._entry(folder))
        prefix = folder.rstrip("/") + "/" if folder else ""
        return {path: new for path, _, new in self._compare(prefix, None, entry) if new}

    def changes_to(self, other: "Tree") -> list[tuple[str, Entry | None, Entry | None]]:
        """Each file that differs: its path, its entry here, and its entry in `other`."""
        pairs = self._compare("", Entry(FOLDER, self.oid), Entry(FOLDER, other.oid), other.store)
        return list(pairs)

    def changed_paths(self, other: "Tree") -> list[str]:
        return [path for path, _, _ in self.changes_to(other)]

    def _compare(
        self, prefix: str, old: Entry | None, new: Entry | None, new_store: Store | None = None
    ) -> Iterator[tuple[str, Entry | None, Entry | None]]:
        """`old` and `new` are folders, or None."""
        if prefix.count("/") > _MAX_RECURSION:
            raise BadInput(f"There is {path_fault(prefix.rstrip('/'))}.", "Move it higher up.")
        olds = self.store.folder(old.oid) if old else {}
        news = (new_store or self.store).folder(new.oid) if new else {}
        differing = {name for name, _ in olds.items() ^ news.items()}
        for name in sorted(differing):
            before = olds.get(name)
            after = news.get(name)
            # A file may have become a folder, or the reverse. Then both cases apply.
            old_file = _if_file(before)
            new_file = _if_file(after)
            if old_file or new_file:
                yield prefix + name, old_file, new_file
            old_folder = _if_folder(before)
            new_folder = _if_folder(after)
            if old_folder or new_folder:
                yield from self._compare(f"{prefix}{name}/", old_folder, new_folder, new_store)

    def edited(self, edits: Mapping[str, Entry | None]) -> "Tree":
        """This tree with files set, or removed where the entry is None."""
        oid = self._edit_folder(self.oid, edits, "")
        return Tree(self.store, oid) if oid else self.store.empty_tree()

    def _edit_folder(self, oid: str | None, edits: Mapping[str, Entry | None], prefix: str) -> str | None:
        """The new folder's id. None if it is empty, since git keeps no empty folders."""
        entries = dict(self.store.folder(oid)) if oid else {}
        here: dict[str, Entry | None] = {}
        below: dict[str, dict[str, Entry | None]] = {}
        for path, entry in edits.items():
            name, slash, rest = path.partition("/")
            if slash:
                below.setdefault(name, {})[rest] = entry
            else:
                here[name] = entry
        # Old files go first and new ones come last, so that one edit can swap a file and a folder.
        for name in here:
            if _if_file(entries.get(name)):
                del entries[name]
        for name, inner in below.items():
            old = entries.get(name)
            if _if_file(old):
                if any(inner.values()):
                    raise PathClash(prefix + name)
                continue  # Only removals, of files that are not there.
            if folder := self._edit_folder(old.oid if old else None, inner, f"{prefix}{name}/"):
                entries[name] = Entry(FOLDER, folder)
            else:
                entries.pop(name, None)
        for name, entry in here.items():
            if entry is None:
                continue
            if entries.get(name, entry) != entry:  # What is left under this name is a folder.
                raise PathClash(prefix + name)
            entries[name] = entry
        return self.store.write_folder(entries) if entries else None


def path_fault(path: str) -> str | None:
    """Why a path from an archive or a patch cannot be used, as a phrase that describes it."""
    names = path.split("/")
    forbidden = ("", ".git", "git~1")  # Stripping leaves nothing of "." and "..".
    if "\0" in path or any(name.rstrip(". ").lower() in forbidden for name in names):
        return f"a path outside the tree: {path!r}"
    if len(names) > MAX_PATH_PARTS:
        return f"a path deeper than the limit of {MAX_PATH_PARTS} folders and file names: {path[:100]!r}"
    return None


def is_safe_path(path: str) -> bool:
    """Whether a path from an archive or a patch stays inside the tree and out of .git."""
    return path_fault(path) is None
