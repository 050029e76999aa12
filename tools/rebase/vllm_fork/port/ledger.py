"""ports/cuts/: the series as it was on each release that the fork has been on."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from vllm_fork.errors import BadInput
from vllm_fork.port.paths import file_name
from vllm_fork.series.fork import parse_pin
from vllm_fork.series.layout import TOOLING_TOPIC
from vllm_fork.series.patch import Patch
from vllm_fork.series.topic import is_name
from vllm_fork.series.topics_folder import read_patch
from vllm_fork.system.files import encode_json, read_bytes
from vllm_fork.system.records import read_record
from vllm_fork.upstream.release import Pin

FORMAT = 1
FOLDER = "ports/cuts"
INDEX = f"{FOLDER}/index.json"
_PATCH_FILE = r"\w[\w.+-]*/[a-z0-9-]+\.[0-9a-f]+\.patch"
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


class _StoredCut(msgspec.Struct, omit_defaults=True):
    revision: int
    patch: Annotated[str, msgspec.Meta(pattern=rf"\A{_PATCH_FILE}\Z")] | None = None
    by: str | None = None
    why: str | None = None

    def __post_init__(self) -> None:
        if self.patch is None and (self.by is None or self.why is None):
            raise ValueError("A cut needs a `patch`, or `by` and `why`")


class _StoredSnapshot(msgspec.Struct):
    pin: dict[str, str | None]
    topics: dict[str, _StoredCut]

    def __post_init__(self) -> None:
        for name in self.topics:
            if not is_name(name):
                raise ValueError(f"{name!r} is not a topic's name")


class _Index(msgspec.Struct):
    format: int
    snapshots: list[_StoredSnapshot]


class _EditStep(NamedTuple):
    """From one revision of a topic to a later one, on one release."""

    revision: int
    before: Snapshot
    after: Snapshot


class Ledger:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.snapshots: list[Snapshot] = []  # Oldest first.
        self._new: dict[str, Patch] = {}
        if index := read_record(home / INDEX, _Index, FORMAT, _HINT, name=INDEX):
            self.snapshots = [_from_stored(each) for each in index.snapshots]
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
        if snapshot is None:
            return {}
        return {name: cut.retired for name, cut in snapshot.cuts.items() if cut.retired}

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

    def _edit_steps(self, name: str, start: int, end: int) -> Iterator[_EditStep]:
        for before in self.holding(name, start):
            for after in self.snapshots:
                cut = after.live(name)
                if after.pin != before.pin or cut is None or not start < cut.revision <= end:
                    continue
                if not self._is_fitted_between(name, before, after):
                    yield _EditStep(cut.revision, before, after)

    def _chain(self, name: str, start: int, end: int, preferred: Pin) -> Chain | None:
        def merit(step: _EditStep) -> tuple[int, bool, int, int]:
            is_preferred = step.after.pin == preferred
            # The first cut after the edit and the last before it, so that no fit comes along.
            earliness_after = -self.snapshots.index(step.after)
            lateness_before = self.snapshots.index(step.before)
            return step.revision, is_preferred, earliness_after, lateness_before

        chain: Chain = ()
        while start < end:
            best = max(self._edit_steps(name, start, end), key=merit, default=None)
            if best is None:
                return None
            chain += ((best.before, best.after),)
            start = best.revision
        return chain if start == end else None

    def _needed(self) -> list[Snapshot]:
        """Each release's last snapshot, and whatever it takes to bring those up to date."""
        latest = list({snapshot.pin: snapshot for snapshot in self.snapshots}.values())
        needed = set(latest)
        for name, cut in self.snapshots[-1].cuts.items():
            if cut.retired:  # Its last patch, for a port back to a release that needs it.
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
        index = _Index(FORMAT, [_to_stored(snapshot) for snapshot in snapshots])
        return files | {INDEX: encode_json(msgspec.to_builtins(index))}


def _recorded(snapshot: Snapshot) -> dict[str, Cut]:
    """The standalone fork's tooling holds the cuts, so it cannot have any itself."""
    return {name: cut for name, cut in snapshot.cuts.items() if name != TOOLING_TOPIC}


def _patch_files(snapshots: list[Snapshot]) -> Iterator[str]:
    return (cut.patch for snapshot in snapshots for cut in _recorded(snapshot).values() if cut.patch)


def _to_stored(snapshot: Snapshot) -> _StoredSnapshot:
    topics = {}
    for name, cut in _recorded(snapshot).items():
        if cut.retired:
            topics[name] = _StoredCut(cut.revision, by=cut.retired.by, why=cut.retired.why)
        else:
            topics[name] = _StoredCut(cut.revision, cut.patch)
    pin = {key: value for key, value in vars(snapshot.pin).items() if value}
    return _StoredSnapshot(pin, topics)


def _from_stored(stored: _StoredSnapshot) -> Snapshot:
    cuts = {}
    for name, cut in stored.topics.items():
        if cut.patch:
            cuts[name] = Cut(cut.revision, cut.patch)
        else:
            cuts[name] = Cut(cut.revision, retired=Retirement(cut.by or "", cut.why or ""))
    return Snapshot(parse_pin(stored.pin, INDEX), cuts)
