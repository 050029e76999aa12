"""ports/cuts/: the series as it was on each release that the fork has been on."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from vllm_fork.errors import BadInput
from vllm_fork.port.paths import file_name
from vllm_fork.series.fork import TOOLING_TOPIC, parse_pin
from vllm_fork.series.patch import Patch
from vllm_fork.series.stored import read_patch
from vllm_fork.series.topic import is_name
from vllm_fork.system.files import encode_json, parse_versioned_json, read_bytes, read_text
from vllm_fork.upstream.release import Pin

FORMAT = 1
FOLDER = "ports/cuts"
INDEX = f"{FOLDER}/index.json"
_PATCH_FILE = re.compile(r"\w[\w.+-]*/[a-z0-9-]+\.[0-9a-f]+\.patch")
_HINT = f"Restore {FOLDER} with git. Without that folder, ports work but replay nothing."


class Retirement(NamedTuple):
    by: str  # "since", "merge", "tests" or "person".
    why: str


@dataclass(frozen=True)
class Cut:
    """A topic on one release: its patch, or why it is not there.

    Cuts with one revision are one fix, fitted to different releases. An edit starts a new revision.
    """

    revision: int
    patch: str | None = None
    retired: Retirement | None = None


@dataclass(frozen=True, eq=False)
class Snapshot:
    pin: Pin
    cuts: dict[str, Cut]  # In series order.

    def live(self, name: str) -> Cut | None:
        cut = self.cuts.get(name)
        return cut if cut and cut.patch else None


# Pairs of snapshots, each pair of one release, whose differences are a topic's edits.
Chain = tuple[tuple[Snapshot, Snapshot], ...]


class Ledger:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.snapshots: list[Snapshot] = []  # Oldest first.
        self._new: dict[str, Patch] = {}
        if (home / INDEX).exists():
            index = parse_versioned_json(read_text(home / INDEX), INDEX, FORMAT, _HINT)
            try:
                self.snapshots = [_read_snapshot(each) for each in index["snapshots"]]
            except (KeyError, TypeError, ValueError, AttributeError):
                raise BadInput(f"{INDEX} is damaged.", _HINT) from None
        self._stored = set(_patch_files(self.snapshots))

    def latest(self, pin: Pin) -> Snapshot | None:
        return next((snapshot for snapshot in reversed(self.snapshots) if snapshot.pin == pin), None)

    def pins(self) -> list[Pin]:
        return [snapshot.pin for snapshot in self.snapshots]

    def rename(self, names: Mapping[str, str]) -> None:
        """Give topics their new names in every snapshot. The patch files keep theirs."""
        self.snapshots = [
            Snapshot(each.pin, {names.get(name, name): cut for name, cut in each.cuts.items()})
            for each in self.snapshots
        ]

    def retired_at(self, pin: Pin) -> dict[str, Retirement]:
        snapshot = self.latest(pin)
        return {name: cut.retired for name, cut in snapshot.cuts.items() if cut.retired} if snapshot else {}

    def newest_revision(self, name: str) -> int:
        return max((each.cuts[name].revision for each in self.snapshots if name in each.cuts), default=0)

    def holding(self, name: str, revision: int) -> list[Snapshot]:
        """The snapshots with a patch for this revision of the topic, oldest first."""
        return [each for each in self.snapshots if (cut := each.live(name)) and cut.revision == revision]

    def patch(self, cut: Cut) -> Patch:
        file = cut.patch or ""
        if file not in self._new:
            if not (self.home / FOLDER / file).is_file():
                raise BadInput(f"{FOLDER}/{file} is missing.", _HINT)
            self._new[file] = read_patch(read_bytes(self.home / FOLDER / file), f"{FOLDER}/{file}")
        return self._new[file]

    def cut(self, pin: Pin, name: str, revision: int, patch: Patch) -> Cut:
        file = f"{file_name(pin.tag)}/{name}.{hashlib.sha256(patch.render()).hexdigest()[:8]}.patch"
        self._new[file] = patch
        return Cut(revision, file)

    def edit_chains(self, name: str, start: int, end: int) -> Iterator[Chain]:
        """Ways from one revision to another. An edit shows on each release that it was carried to."""
        pins = dict.fromkeys(snapshot.pin for snapshot in reversed(self.snapshots))
        chains = (self._chain(name, start, end, preferred) for preferred in pins)
        yield from dict.fromkeys(chain for chain in chains if chain is not None)

    def _is_fitted_between(self, name: str, before: Snapshot, after: Snapshot) -> bool:
        """A fit is a new patch of the same revision. A step across it would carry it to other releases."""
        span = self.snapshots[self.snapshots.index(before) : self.snapshots.index(after) + 1]
        cuts = [cut for each in span if each.pin == before.pin and (cut := each.live(name))]
        return any(old.revision == new.revision and old.patch != new.patch for old, new in pairwise(cuts))

    def _chain(self, name: str, start: int, end: int, preferred: Pin) -> Chain | None:
        chain: Chain = ()
        while start < end:
            steps = [
                (cut.revision, after.pin == preferred, -at, before, after)
                for before in self.holding(name, start)
                for at, after in enumerate(self.snapshots)
                if after.pin == before.pin and (cut := after.live(name)) and start < cut.revision <= end
                if not self._is_fitted_between(name, before, after)
            ]
            if not steps:
                return None
            # The last cut before the edit and the first after it, so that no fitting comes along.
            start, _, _, before, after = max(reversed(steps), key=lambda step: step[:3])
            chain += ((before, after),)
        return chain if start == end else None

    def _needed(self) -> list[Snapshot]:
        """Each release's last snapshot, and whatever it takes to bring those up to date."""
        latest = list({snapshot.pin: snapshot for snapshot in self.snapshots}.values())
        needed = set(latest)
        for name, cut in self.snapshots[-1].cuts.items():
            if cut.retired:
                needed.update(self.holding(name, cut.revision)[-1:])
            for older in filter(None, (snapshot.live(name) for snapshot in latest)):
                for chain in self.edit_chains(name, older.revision, cut.revision):
                    needed.update(*chain)
        return [snapshot for snapshot in self.snapshots if snapshot in needed]

    def files(self) -> Mapping[str, bytes | None]:
        snapshots = self._needed()
        wanted = set(_patch_files(snapshots))
        files: dict[str, bytes | None] = {f"{FOLDER}/{file}": None for file in sorted(self._stored - wanted)}
        files |= {f"{FOLDER}/{file}": self._new[file].render() for file in sorted(wanted - self._stored)}
        return files | {INDEX: encode_json({"format": FORMAT, "snapshots": list(map(_to_json, snapshots))})}


def _recorded(snapshot: Snapshot) -> dict[str, Cut]:
    """The standalone fork's tooling holds the cuts, so it cannot have any itself."""
    return {name: cut for name, cut in snapshot.cuts.items() if name != TOOLING_TOPIC}


def _patch_files(snapshots: list[Snapshot]) -> Iterator[str]:
    return (cut.patch for snapshot in snapshots for cut in _recorded(snapshot).values() if cut.patch)


def _to_json(snapshot: Snapshot) -> dict[str, Any]:
    topics = {
        name: {"revision": cut.revision, **(cut.retired._asdict() if cut.retired else {"patch": cut.patch})}
        for name, cut in _recorded(snapshot).items()
    }
    return {"pin": {key: value for key, value in vars(snapshot.pin).items() if value}, "topics": topics}


def _read_snapshot(entry: dict[str, Any]) -> Snapshot:
    cuts = {}
    for name, cut in entry["topics"].items():
        if not is_name(name) or ("patch" in cut and not _PATCH_FILE.fullmatch(cut["patch"])):
            raise ValueError(name)
        retired = None if "patch" in cut else Retirement(str(cut["by"]), str(cut["why"]))
        cuts[name] = Cut(int(cut["revision"]), cut.get("patch"), retired)
    return Snapshot(parse_pin(entry["pin"], INDEX), cuts)
