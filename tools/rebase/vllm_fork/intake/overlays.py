"""Whole files that were copied over an installed release. Only their author's own change is kept."""

import codecs
import functools
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_fork.code.changes import outline_in
from vllm_fork.code.edits import kept_lines, likeness
from vllm_fork.code.outline import Outline, is_python
from vllm_fork.code.staleness import Undone, distance, undone_changes
from vllm_fork.errors import BadInput
from vllm_fork.git.diff import BadPatch
from vllm_fork.git.objects import EXECUTABLE, FILE, SYMLINK, Entry, Tree, to_text
from vllm_fork.intake.bases import NOTHING_DONE, RELEASES_EACH_WAY, Ground
from vllm_fork.intake.paths import Layout
from vllm_fork.merge.carry import Change
from vllm_fork.series.neighbours import Neighbour, closer
from vllm_fork.series.reverts import Revert
from vllm_fork.system.files import decode_text, read_bytes

_ALIKE = 0.5
_CLEAR_LEAD = 0.1


@dataclass(frozen=True)
class Overlaid:
    """What one file of an overlay turned out to be."""

    path: str
    base: str | None  # None for a file of the author's own.
    has_own_change: bool
    undone: Revert | None = None
    is_newer: bool = False

    def to_json(self) -> dict[str, Any]:
        undone: list[Undone] = self.undone.undone if self.undone else []
        keys = ("symbol", "line", "added", "removed")
        return {
            "path": self.path,
            "base": self.base,
            "own_change": self.has_own_change,
            "undone": [{key: getattr(each, key) for key in keys} for each in undone],
        }


def _like(data: bytes, model: bytes | None) -> bytes:
    """With the encoding, line ends and trailing spaces of upstream's file, whatever an editor did."""
    if model is None or b"\0" in model or data == model:
        return data
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = decode_text(data).encode()
    bom = codecs.BOM_UTF8 * model.startswith(codecs.BOM_UTF8)
    data = bom + data.removeprefix(codecs.BOM_UTF8)
    theirs, ours = model.splitlines(keepends=True), data.rstrip().splitlines()
    ending = b"\r\n" if b"\r\n" in model else b"\n"
    lines = [line + ending for line in ours]
    kept = kept_lines(*([to_text(line.rstrip()) for line in side] for side in (theirs, ours)))
    for old, new in kept.items():
        lines[new] = theirs[old] if theirs[old].endswith(b"\n") else lines[new]
    return b"".join(lines).rstrip(b"\r\n") + model[len(model.rstrip(b"\r\n")) :]


class _File:
    def __init__(self, ground: Ground, name: str, data: bytes) -> None:
        self.ground, self.name, self.data = ground, name, data
        self.home = functools.cache(self._home)

    def text_for(self, tree: Tree, path: str) -> Outline:
        return Outline(to_text(_like(self.data, tree.read(path))), is_python(path))

    def _home(self, tree: Tree) -> str | None:
        """Its path in a release. A bare name, as mounted into a container, is found by its content."""
        layout = Layout(tree, self.ground.package)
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
        best, least = (ground.release, False), self._distance(ground.release.tree)
        for newer in (False, True):
            releases = ground.neighbours.walk(ground.pin, newer)
            found, least = closer(releases, self._distance, least, level=RELEASES_EACH_WAY, worse=2)
            best = (found, newer) if found else best
        if (failure := ground.neighbours.failure) and 0 < least < math.inf:
            raise BadInput(
                f"The release that {self.name} was cut from cannot be told. {failure.message}",
                f"{NOTHING_DONE} Try again when it can be fetched, or name the release with --base TAG.",
            )
        return best


def _entry(tree: Tree, file: Path, data: bytes, was: Entry | None) -> Entry:
    if was and was.mode == SYMLINK:
        raise BadPatch("would replace a symbolic link")
    is_script = data.startswith(b"#!") and os.access(file, os.X_OK)
    return Entry(was.mode if was else EXECUTABLE if is_script else FILE, tree.store.write("blob", data))


def _undone(ground: Ground, base: Neighbour, path: str, overlay: Outline) -> Revert | None:
    pinned = ground.release.tree
    old, new = outline_in(base.tree, path), outline_in(pinned, path)
    undone = undone_changes(old, new, new, overlay) if old and new else []
    return Revert(path, base.tag, ground.pin.tag, undone) if undone else None


def take_overlay(ground: Ground, files: dict[str, Path], onto: Tree) -> tuple[Tree, list[Overlaid]]:
    """`files` are by their names in the overlay."""
    edits: dict[Neighbour, dict[str, Entry]] = {}
    own, report = dict[str, Path](), list[Overlaid]()
    layout, convention = Layout(onto, ground.package), None
    for name, file in files.items():
        try:
            overlay = _File(ground, name, read_bytes(file))
            base, is_newer = overlay.origin()
            if not (path := overlay.home(base.tree)):
                own[name] = file
                continue
            was, data = base.tree.get(path), _like(overlay.data, base.tree.read(path))
            if not data.strip() and (base.tree.read(path) or b"").strip():
                raise BadPatch(f"is empty, and upstream's {path} is not")
            entry = _entry(onto, file, data, was)
            if edits.setdefault(base, {}).setdefault(path, entry) != entry:
                raise BadPatch(f"is a second copy of {path}")
        except BadPatch as fault:
            raise BadInput(
                f"{file} {fault}.", f"{NOTHING_DONE} Check the file, and its path in the overlay."
            ) from None
        undone = None if is_newer else _undone(ground, base, path, overlay.text_for(base.tree, path))
        report.append(Overlaid(path, base.tag, entry != was, undone, is_newer))
        convention = convention or layout.convention(name, path)
    for name, file in own.items():
        prefix, in_package = convention or (None, False)
        try:
            if "/" not in name and prefix is None:
                raise BadPatch("is like no file of upstream's, and its name does not say where it goes")
            path = layout.new(name, prefix, in_package)
            edits.setdefault(ground.release, {})[path] = _entry(onto, file, read_bytes(file), onto.get(path))
        except BadPatch as fault:
            raise BadInput(
                f"{file} {fault}.", f"{NOTHING_DONE} Check the file, and its path in the overlay."
            ) from None
        report.append(Overlaid(path, None, True))
    # The author's own files come first, since the others may import them.
    for base in sorted(edits, key=lambda each: each != ground.release):
        onto = ground.carried("The overlay", Change(base.tree, base.tree.edited(edits[base])), base, onto)
    return onto, report
