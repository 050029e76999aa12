"""Whole files that were copied over an installed release. Only their author's own change is kept."""

import codecs
import functools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from vllm_fork.code.changes import outline_in
from vllm_fork.code.edits import kept_lines, likeness
from vllm_fork.code.outline import Outline, is_python
from vllm_fork.code.staleness import UndoneChange, distance, undone_changes
from vllm_fork.errors import BadInput
from vllm_fork.git.diff import BadPatch
from vllm_fork.git.objects import EXECUTABLE, FILE, SYMLINK, Entry, Tree, to_bytes, to_text
from vllm_fork.intake.bases import NOTHING_DONE, RELEASES_EACH_WAY, ImportConflict, ImportContext
from vllm_fork.intake.nightlies import NightlyMatch, nightly_match
from vllm_fork.intake.paths import PathResolver
from vllm_fork.intake.scripts import edits_by_anchor, script_hint
from vllm_fork.merge.change import Change
from vllm_fork.merge.result import Merge
from vllm_fork.progress import note
from vllm_fork.series.neighbours import Neighbour, closer
from vllm_fork.series.reverts import Revert
from vllm_fork.system.files import decode_text, read_bytes

_ALIKE = 0.5
_CLEAR_LEAD = 0.1
# With fewer, the author may have made or reverted those changes on purpose.
_MIN_CHANGES_OF_A_NIGHTLY = 3
_SCRIPT_FOLDERS = ("scripts/", "patches/", "docker/", "bin/", "mods/")
_BAD_FILE_HINT = f"{NOTHING_DONE} Check the file, and its path in the overlay."


class Nightly(msgspec.Struct, frozen=True):
    """How a file stands between two releases."""

    older: str
    newer: str
    has: int  # How many of upstream's changes between them it has.
    lacks: int
    is_certain: bool  # If not, those changes are taken for the author's.


@dataclass(frozen=True)
class OverlayReport:
    """What one file of an overlay turned out to be."""

    path: str
    base: str | None  # None for a file of the author's own.
    has_own_change: bool
    undone: Revert | None = None
    is_newer: bool = False
    nightly: Nightly | None = None

    def to_json(self) -> dict[str, Any]:
        undone: list[UndoneChange] = self.undone.undone if self.undone else []
        keys = ("symbol", "line", "added", "removed")
        return {
            "path": self.path,
            "base": self.base,
            "own_change": self.has_own_change,
            "undone": [{key: getattr(each, key) for key in keys} for each in undone],
            "nightly": msgspec.to_builtins(self.nightly),
        }


def _like(data: bytes, model: bytes | None) -> bytes:
    """With the encoding, line ends and trailing spaces of upstream's file, whatever an editor did."""
    if model is None or b"\0" in model or data == model:
        return data
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = decode_text(data).encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    if model.startswith(codecs.BOM_UTF8):
        data = codecs.BOM_UTF8 + data
    theirs = model.splitlines(keepends=True)
    ours = data.rstrip().splitlines()
    ending = b"\r\n" if b"\r\n" in model else b"\n"
    lines = [line + ending for line in ours]
    kept = kept_lines(*([to_text(line.rstrip()) for line in side] for side in (theirs, ours)))
    for old, new in kept.items():
        lines[new] = theirs[old] if theirs[old].endswith(b"\n") else lines[new]
    return b"".join(lines).rstrip(b"\r\n") + model[len(model.rstrip(b"\r\n")) :]


class _OverlayFile:
    def __init__(self, ground: ImportContext, name: str, data: bytes) -> None:
        self.ground = ground
        self.name = name
        self.data = data
        self.home = functools.cache(self._home)

    def text_for(self, tree: Tree, path: str) -> Outline:
        return Outline(to_text(_like(self.data, tree.read(path))), is_python(path))

    def _home(self, tree: Tree) -> str | None:
        """Its path in a release. A bare name, as mounted into a container, is found by its content."""
        layout = PathResolver(tree, self.ground.package)
        paths = layout.existing(self.name)
        # Where the name had to lose a prefix, only the content can show that the file is upstream's.
        is_full_name = "/" in self.name and all(layout.convention(self.name, path)[0] == "" for path in paths)
        if is_full_name and len(paths) < 2:
            return paths[0] if paths else None
        if "/" not in self.name:
            paths += [path for path in tree.files(self.ground.package) if path.endswith(f"/{self.name}")]
        scores = {
            path: likeness((outline_in(tree, path) or Outline("")).lines, self.text_for(tree, path).lines)
            for path in paths
        }
        leaders = [path for path in scores if scores[path] > max(scores.values()) - _CLEAR_LEAD]
        leaders = [path for path in leaders if scores[path] >= _ALIKE or is_full_name]
        if leaders[1:]:
            raise BadPatch(f"could be {' or '.join(leaders[:3])}")
        return leaders[0] if leaders else None

    def _distance(self, tree: Tree) -> float:
        path = self.home(tree)
        return distance(outline_in(tree, path), self.text_for(tree, path)) if path else math.inf

    def origin(self) -> tuple[Neighbour, bool]:
        """The release that it is closest to, and whether that is newer than the pin."""
        ground = self.ground
        if ground.named:
            return ground.named, False
        best = ground.release, False
        least = self._distance(ground.release.tree)
        for newer in (False, True):
            releases = ground.neighbours.walk(ground.pin, newer)
            found, least = closer(releases, self._distance, least, level=RELEASES_EACH_WAY, worse=2)
            if found:
                best = found, newer
        if (failure := ground.neighbours.failure) and 0 < least < math.inf:
            raise BadInput(
                f"The release that {self.name} was cut from cannot be determined. {failure.message}",
                f"{NOTHING_DONE} Try again when it can be fetched, or name the release with --base TAG.",
            )
        return best

    def nightly(self, base: Neighbour, path: str) -> tuple[Nightly, bytes] | None:
        """The pair of releases that explains most of the file, and the file without its author's changes."""
        in_base = base.tree.read(path) or b""
        data = _like(self.data, in_base)
        if self.ground.named or data == in_base or b"\0" in data:
            return None
        found: list[tuple[NightlyMatch, Nightly]] = []
        for newer in (True, False):
            other = self._next_different(base, path, newer)
            if other is None:
                continue
            first, second = (base, other) if newer else (other, base)
            texts = [first.tree.read(path) or b"", second.tree.read(path) or b"", data]
            older_lines, newer_lines, lines = (to_text(text).splitlines(keepends=True) for text in texts)
            mixed = nightly_match(older_lines, newer_lines, lines, prefer_newer=not newer)
            from_other = mixed.has if newer else mixed.lacks
            if from_other:
                is_certain = from_other >= _MIN_CHANGES_OF_A_NIGHTLY
                found.append((mixed, Nightly(first.tag, second.tag, mixed.has, mixed.lacks, is_certain)))
        if not found:
            return None
        mixed, nightly = min(found, key=lambda each: each[0].own_lines)
        return nightly, to_bytes("".join(mixed.lines))

    def _next_different(self, base: Neighbour, path: str, newer: bool) -> Neighbour | None:
        """A patch release may stand in between, with the same file."""
        for release in islice(self.ground.beyond(base, newer), 2):
            if release.tree.get(path) not in (None, base.tree.get(path)):
                return release
        return None


def _entry(tree: Tree, file: Path, data: bytes, was: Entry | None) -> Entry:
    if was and was.mode == SYMLINK:
        raise BadPatch("would replace a symbolic link")
    if was:
        mode = was.mode
    elif data.startswith(b"#!") and os.access(file, os.X_OK):
        mode = EXECUTABLE
    else:
        mode = FILE
    return Entry(mode, tree.store.write("blob", data))


def _undone(ground: ImportContext, base: Neighbour, path: str, overlay: Outline) -> Revert | None:
    pinned = ground.release.tree
    old = outline_in(base.tree, path)
    new = outline_in(pinned, path)
    if old is None or new is None:
        return None
    undone = undone_changes(old, new, new, overlay)
    return Revert(path, base.tag, ground.pin.tag, undone) if undone else None


@dataclass
class _Copies:
    """The files that were cut from one release."""

    files: dict[str, Entry] = field(default_factory=dict)
    nightlies: dict[str, Entry] = field(default_factory=dict)  # As they were before their author's changes.


class OverlayReading:
    """What each file of an overlay is. That does not depend on the topics that it will lie on."""

    def __init__(
        self, ground: ImportContext, files: dict[str, Path], ground_for: Callable[[Path], ImportContext]
    ) -> None:
        """`files` are by their names in the overlay. Each may have a base of its own."""
        self.ground = ground
        self.report: list[OverlayReport] = []
        self._copies: dict[Neighbour, _Copies] = {}
        self._own: dict[str, Path] = {}
        self._layout = PathResolver(ground.release.tree, ground.package)
        self._convention: tuple[str | None, bool] | None = None
        for name, file in files.items():
            try:
                self._read(_OverlayFile(ground_for(file), name, read_bytes(file)), file)
            except BadPatch as fault:
                raise BadInput(f"{file} {fault}.", _BAD_FILE_HINT) from None
        self._leave_out_scripts()

    def _read(self, overlay: _OverlayFile, file: Path) -> None:
        base, is_newer = overlay.origin()
        path = overlay.home(base.tree)
        if not path:
            self._own[overlay.name] = file
            return
        in_base = base.tree.read(path) or b""
        data = _like(overlay.data, in_base)
        if in_base.strip() and not data.strip():
            raise BadPatch(f"is empty, and upstream's {path} is not")
        was = base.tree.get(path)
        entry = _entry(base.tree, file, data, was)
        copies = self._copies.setdefault(base, _Copies())
        if copies.files.setdefault(path, entry) != entry:
            raise BadPatch(f"is a second copy of {path}")
        nightly, unedited = overlay.nightly(base, path) or (None, b"")
        cut_from = base
        if nightly and nightly.is_certain:
            was = _entry(base.tree, file, unedited, was)
            copies.nightlies[path] = was
            cut_from = Neighbour(nightly.older, base.tree.edited({path: was}))
        undone = None
        if not is_newer and cut_from.tag != self.ground.pin.tag:
            undone = _undone(self.ground, cut_from, path, overlay.text_for(base.tree, path))
        self.report.append(OverlayReport(path, base.tag, entry != was, undone, is_newer, nightly))
        self._convention = self._convention or self._layout.convention(overlay.name, path)

    def _leave_out_scripts(self) -> None:
        scripts = []
        for name, file in list(self._own.items()):
            is_beside_the_package = "/" not in name or name.startswith(_SCRIPT_FOLDERS)
            if is_beside_the_package and edits_by_anchor(file):
                scripts.append(self._own.pop(name))
        if scripts and not self.report and not self._own:
            message = f"{scripts[0]} is a script that edits files, and not a file of upstream's."
            raise BadInput(message, f"{NOTHING_DONE} {script_hint(scripts[0])}")
        for script in scripts:
            note(f"{script} is a script that edits files, so it is left out. {script_hint(script)}")

    def _own_files(self, onto: Tree) -> dict[str, Entry]:
        layout = PathResolver(onto, self.ground.package)
        prefix, in_package = self._convention or (None, False)
        entries = {}
        for name, file in self._own.items():
            try:
                if "/" not in name and prefix is None:
                    raise BadPatch("is like no file of upstream's, and its name does not say where it goes")
                path = layout.new(name, prefix, in_package)
                entries[path] = _entry(onto, file, read_bytes(file), onto.get(path))
            except BadPatch as fault:
                raise BadInput(f"{file} {fault}.", _BAD_FILE_HINT) from None
        return entries

    def later_release(self) -> str | None:
        """The release that has the changes which `with_upstreams_changes` makes, if it makes any."""
        for file in self.report:
            if (
                file.nightly
                and file.nightly.is_certain
                and file.base == self.ground.pin.tag == file.nightly.older
            ):
                return file.nightly.newer
        return None

    def with_upstreams_changes(self, onto: Tree) -> Tree:
        """What a nightly added to the pin's files. The overlay ran with it, and its author may rely on it."""
        release = self.ground.release
        nightlies = self._copies.get(release, _Copies()).nightlies
        ahead = [file.path for file in self.report if file.nightly and file.nightly.older == release.tag]
        after = release.tree.edited({path: nightlies[path] for path in ahead if path in nightlies})
        return self.ground.carried("The overlay", Change(release.tree, after), release, onto)

    def with_own_changes(self, onto: Tree) -> tuple[Tree, list[OverlayReport]]:
        release = self.ground.release
        own = self._own_files(onto)
        on_pin = self._copies.get(release, _Copies())
        # The pin's come first, since the others may import the author's own files.
        by_base = {release: _Copies(on_pin.files | own, on_pin.nightlies)}
        by_base |= {base: copies for base, copies in self._copies.items() if base != release}
        conflicting: list[ImportConflict] = []
        for base, copies in by_base.items():
            before = base.tree.edited(copies.nightlies)
            change = Change(before, before.edited(copies.files))
            # On the pin nothing has moved, whatever a nightly changed.
            cut_from = base if base == release else Neighbour(base.tag, before)
            try:
                onto = self.ground.carried("The overlay", change, cut_from, onto)
            except ImportConflict as failure:
                conflicting.append(failure)
                onto = failure.merge.tree
        if conflicting:
            first = conflicting[0]
            first.merge = Merge(onto, conflicts=[each for one in conflicting for each in one.merge.conflicts])
            first.has_no_other_way = len({file.base for file in self.report if file.has_own_change}) > 1
            raise first
        return onto, self.report + [OverlayReport(path, None, True) for path in own]


def take_overlay(
    ground: ImportContext, files: dict[str, Path], onto: Tree
) -> tuple[Tree, list[OverlayReport]]:
    """The whole overlay as one change. `files` are by their names in it."""
    reading = OverlayReading(ground, files, lambda _: ground)
    return reading.with_own_changes(reading.with_upstreams_changes(onto))
