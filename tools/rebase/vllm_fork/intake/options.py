"""The choices that an import was started with. A stop keeps them, for the patches that are still to come."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import msgspec


class ImportOptions(msgspec.Struct, frozen=True):
    bases: list[str] = []  # Each is TAG, or FILE=TAG.
    as_overlay: bool = False
    ignore_whitespace: bool = False
    replace: bool = False
    trailers: list[str] = []
    on_misfit: Literal["refuse", "skip", "stop"] = "refuse"

    @property
    def patterns(self) -> list[str]:
        return [base.rpartition("=")[0] for base in self.bases if "=" in base]

    def base_for(self, file: Path) -> str | None:
        """The last base that names the file, else the last that names none."""
        for_all = None
        for_file = None
        for base in self.bases:
            pattern, equals, tag = base.rpartition("=")
            if not equals:
                for_all = tag
            elif names_file(pattern, file):
                for_file = tag
        return for_all if for_file is None else for_file


def names_file(pattern: str, file: Path) -> bool:
    """A pattern is the end of a path, or of a folder above it, and may have wildcards."""
    ending = Path(pattern).as_posix().lstrip("/").replace("../", "")
    path = file.absolute().as_posix()
    return fnmatchcase(path, f"*/{ending}") or fnmatchcase(path, f"*/{ending}/*")
