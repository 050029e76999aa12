"""What the paths given to `import` are: patch files in their order, or overlays."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.intake.bases import NOTHING_DONE
from vllm_fork.intake.scripts import edits_by_anchor, script_hint
from vllm_fork.progress import first_of, note
from vllm_fork.system.files import read_text

MAX_FILES = 20_000
_PATCHES = (".patch", ".diff", ".mbox", ".mbx", ".eml")
_SOURCES = (".py", ".pyi", ".cu", ".cuh", ".cpp", ".hpp", ".h", ".json", ".jinja")
_LITTER = re.compile(r"\..*|__pycache__|.*(\.(pyc|orig|rej|bak|swp|dist-info|egg-info)|~)|Thumbs\.db")
_ABOUT_THE_FOLDER = re.compile(r"(?i)(readme|license|notes|dockerfile)[^/]*|[^/]*\.sh")
_SERIES_LINE = re.compile(r"(?P<name>.+?)(?P<options>(?:\s+-(?:p ?\d+|R))*)")


@dataclass(frozen=True)
class Overlay:
    path: Path
    files: dict[str, Path]


def _files_under(folder: Path) -> dict[str, Path]:
    files = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not _LITTER.fullmatch(name)]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for file in (Path(parent, name) for name in names + links if not _LITTER.fullmatch(name)):
            files[file.relative_to(folder).as_posix()] = file
        if len(files) > MAX_FILES:
            raise BadInput(
                f"{folder} has more than {MAX_FILES:,} files.", "Name a folder with only your own."
            )
    # 2-x.patch comes before 10-y.patch.
    return dict(sorted(files.items(), key=lambda each: re.sub(r"\d+", lambda m: m[0].zfill(20), each[0])))


def _series(file: Path) -> list[Path]:
    listed: list[Path] = []
    for number, line in enumerate(read_text(file, 1 << 20).split("\n"), 1):
        if entry := _SERIES_LINE.fullmatch(re.sub(r"(^|\s)#.*", "", line).strip()):
            patch = file.parent / entry["name"].replace("\\", "/")
            where = f"Line {number} of {file}"
            if "-R" in entry["options"]:
                raise BadInput(
                    f"{where} asks for a reversed patch.", "Make the patch again the right way round."
                )
            if not os.path.isfile(patch):
                raise BadInput(
                    f"{where} names {entry['name']!r}, which is missing.", f"{NOTHING_DONE} Correct it."
                )
            listed.append(patch)
    if not listed:
        raise BadInput(f"{file} lists no patch.", "List one a line, or name the patches themselves.")
    return listed


def _note_scripts(scripts: list[Path]) -> None:
    for script in scripts:
        note(f"{script} is a script that edits files, so it is left out. {script_hint(script)}")


def _overlay(folder: Path, files: dict[str, Path]) -> Overlay:
    skipped = [name for name in files if _ABOUT_THE_FOLDER.fullmatch(name)]
    if skipped:
        note(f"Left out of the overlay {folder}: {', '.join(skipped)}.")
    scripts = [files[name] for name in skipped if edits_by_anchor(files[name])]
    files = {name: file for name, file in files.items() if name not in skipped}
    if not files:
        hint = script_hint(scripts[0]) if scripts else "Check the path."
        raise BadInput(f"{folder} holds no patches and no files to overlay.", hint)
    _note_scripts(scripts)
    for file in files.values():
        if file.is_symlink() and not file.resolve().is_relative_to(folder.resolve()):
            raise BadInput(
                f"{file} is a link that leads out of {folder}.", f"{NOTHING_DONE} Copy the file in."
            )
    return Overlay(folder, files)


def _in_folder(folder: Path, as_overlay: bool) -> Iterator[Path | Overlay]:
    files = _files_under(folder)
    if (folder / ".exported").is_file():  # `export --series` wrote the folder, with its own check.
        files = {name: file for name, file in files.items() if name not in ("check.py", "check.json")}
    patches = [file for file in files.values() if file.suffix.lower() in _PATCHES]
    series = next((files[name] for name in ("series", "patches/series") if name in files), None)
    if as_overlay or not (patches or series):
        yield _overlay(folder, files)
        return
    taken = _series(series) if series else patches
    if unlisted := [str(file) for file in patches if file not in taken]:
        note(f"Not in {series}, so left out: {first_of(unlisted)}.")
    scripts = [file for file in files.values() if file not in taken and edits_by_anchor(file)]
    _note_scripts(scripts)
    if sources := [str(file) for file in files.values() if file.suffix in _SOURCES and file not in scripts]:
        note(f"Not a patch, so left out: {first_of(sources)}. To take whole files, use --overlay.")
    yield from taken


def inputs_at(path: Path, as_overlay: bool) -> Iterator[Path | Overlay]:
    if path.is_dir():
        yield from _in_folder(path, as_overlay)
    elif as_overlay or path.suffix in _SOURCES:
        yield Overlay(path, {path.name: path})
    elif path.name == "series":
        yield from _series(path)
    else:
        yield path
