"""The folder topics/: a `series` file, and one patch per topic."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.git.diff import BadPatch
from vllm_fork.series.commits import PATCH_HINT
from vllm_fork.series.outer import MERGE_HINT, has_markers
from vllm_fork.series.patch import Patch, as_saved_by_us
from vllm_fork.series.topic import is_name
from vllm_fork.system.files import check_format, read_bytes, read_text
from vllm_fork.upstream.release import Pin

FORMAT = 1
SERIES = "topics/series"
MAX_TOPICS = 10_000
_HEADING = f"# format: {FORMAT}\n# One patch a line, in the order in which they apply.\n"
_PARKED = re.compile(r"^\s*#\s*[a-z0-9-]+\.patch\b.*\n", re.MULTILINE)
_HINT = "Fix topics/series, or write it again from engine/ with `port.py save --force`."


def _entry(line: str) -> str:
    return line.partition("#")[0].strip().removesuffix(".patch")


def read_patch(data: bytes, label: str) -> Patch:
    try:
        return Patch.parse(data)
    except BadPatch as fault:
        raise BadInput(f"{label} {fault}.", PATCH_HINT) from None


def digest_of(pin: Pin, patches: Mapping[str, bytes]) -> str:
    """Tells whether topics/ or the pin changed, without reading the patches as patches."""
    digest = hashlib.sha256(repr((pin.sha256, pin.commit)).encode())
    for name, data in patches.items():
        digest.update(f"{name} {len(data)}\n".encode() + data)
    return digest.hexdigest()


@dataclass(frozen=True)
class TopicsFolder:
    home: Path

    def is_there(self) -> bool:
        return (self.home / SERIES).exists()

    def names(self) -> list[str]:
        text = read_text(self.home / SERIES, 1 << 20)
        if has_markers(text):
            raise BadInput(f"{SERIES} has a merge conflict.", MERGE_HINT)
        if stated := re.search(r"(?m)^\s*#\s*format:\s*(\d{1,9})", text):
            check_format(int(stated[1]), SERIES, FORMAT)
        if not text.strip() and any((self.home / "topics").glob("*.patch")):
            raise BadInput(f"{SERIES} is empty, though there are patches beside it.", _HINT)
        names: dict[str, None] = {}
        for number, line in enumerate(text.split("\n"), 1):
            if name := _entry(line):
                if not is_name(name):
                    raise BadInput(
                        f"Line {number} of {SERIES} is not a topic's patch: {line.strip()!r}.", _HINT
                    )
                if name in names:
                    raise BadInput(f"{SERIES} lists {name} twice.", _HINT)
                names[name] = None
        if len(names) > MAX_TOPICS:
            raise BadInput(f"{SERIES} lists more than {MAX_TOPICS:,} topics.", "Squash some.")
        return list(names)

    def contents(self) -> dict[str, bytes]:
        return {name: as_saved_by_us(read_bytes(self.home / f"topics/{name}.patch")) for name in self.names()}

    def patches(self) -> dict[str, Patch]:
        return {name: read_patch(data, f"topics/{name}.patch") for name, data in self.contents().items()}

    def unlisted(self) -> list[Path]:
        listed = set(self.names())
        return sorted(file for file in (self.home / "topics").glob("*.patch") if file.stem not in listed)

    def require_room_for(self, patches: Mapping[str, bytes]) -> None:
        """A patch that `series` does not list was parked there by a person."""
        if not self.is_there():
            return
        for file in self.unlisted():
            if file.stem in patches and as_saved_by_us(read_bytes(file)) != patches[file.stem]:
                raise BadInput(
                    f"topics/{file.name} is not in {SERIES}, and the topic {file.stem} would write over it.",
                    "Rename or delete that file, or give the topic another name in its `Topic:` trailer.",
                )

    def spare_patches(self) -> list[Patch]:
        patches = []
        for file in self.unlisted():
            with suppress(BadInput, BadPatch):
                patches.append(Patch.parse(read_bytes(file)))
        return patches

    def files_for(self, patches: Mapping[str, bytes]) -> dict[str, bytes | None]:
        """What to write, and to delete, so that the folder holds these. A comment stays with its topic."""
        lines = [""]
        with suppress(BadInput):
            lines = read_text(self.home / SERIES, 1 << 20).rstrip("\n").split("\n")
        heading = _HEADING.splitlines()
        blocks: dict[str, str] = {}  # Each topic's line, with the comments above it.
        above = ""
        for line in lines:
            if name := _entry(line):
                blocks[name] = f"{above}{line.strip()}\n"
                above = ""
            elif line.strip() not in heading and (line.strip() or blocks):
                above += f"{line.rstrip()}\n"
        for name, block in blocks.items():
            if name not in patches:
                # A patch that is commented out says nothing of the topic below it, and so outlives that.
                above += "".join(_PARKED.findall(block))
        series = _HEADING + "".join(blocks.get(name, f"{name}.patch\n") for name in patches) + above
        # Every patch that was listed goes, unless it is written again.
        files: dict[str, bytes | None] = {f"topics/{name}.patch": None for name in blocks if is_name(name)}
        files |= {f"topics/{name}.patch": data for name, data in patches.items()}
        files[SERIES] = series.encode()
        return files
