"""Merging ports/cuts/, so that every release that either side was on can still be reached.

Each side counts revisions by itself, so one number can mean two fixes. The lead's numbers stand. The other
side's cuts get new ones, which match the merged topic's only where that cut is the same fix.
"""

from collections.abc import Mapping
from dataclasses import replace

from vllm_fork.port.history import History
from vllm_fork.port.ledger import Cut, Ledger, Snapshot
from vllm_fork.team.replay import MergeStep, Replay
from vllm_fork.team.sides import Side, cut_files


def _is_edited(replay: Replay, side: Side, step: MergeStep) -> bool:
    version = step.pair.on(replay.sides, side)
    if version is None:
        return False
    return step.pair.base is None or replay.comparer.is_edited(side, step.pair.base, version)


def _new_snapshots(replay: Replay) -> list[Snapshot]:
    """The other side's series on each release besides the pin, where it differs from the base's."""
    base = replay.sides.base
    lead = replay.sides.lead
    other = replay.sides.other
    known = base.history.ledger
    latest = {snapshot.pin: snapshot for snapshot in other.history.ledger.snapshots}
    snapshots = []
    for pin, snapshot in latest.items():
        before = known.latest(pin)
        # Equal dicts may differ in their order, which is the series' order.
        has_changed = (
            before is None or before.cuts != snapshot.cuts or list(before.cuts) != list(snapshot.cuts)
        )
        if pin != lead.pin and has_changed:
            snapshots.append(snapshot)
    return snapshots


class _Renumberer:
    def __init__(self, replay: Replay, ledger: Ledger) -> None:
        self.replay = replay
        self.ledger = ledger
        self.merged: dict[str, int] = {}  # The revisions of merged topics that some cut is known to match.
        self.names: dict[str, str] = {}  # From the other side's names to the merged ones.
        self._others: dict[tuple[str, int], int] = {}
        self._newest: dict[str, int] = {}
        for step in replay.steps:
            self._number(step)

    def _fresh(self, name: str) -> int:
        self._newest[name] = max(self._newest.get(name, 0), self.ledger.newest_revision(name)) + 1
        return self._newest[name]

    def _number(self, step: MergeStep) -> None:
        sides = self.replay.sides
        mine = step.pair.on(sides, sides.lead)
        theirs = step.pair.on(sides, sides.other)
        lead_cut = sides.lead.present.cuts.get(mine.topic.name if mine else step.name)
        lead_edited = _is_edited(self.replay, sides.lead, step)
        other_edited = _is_edited(self.replay, sides.other, step)
        # The merged topic has the revision of the side that edited it. If both did, it gets a new one.
        if lead_cut and not other_edited:
            self.merged[step.name] = lead_cut.revision
        if theirs is None:
            return
        self.names[theirs.topic.name] = step.name
        revision = sides.other.present.cuts[theirs.topic.name].revision
        if other_edited and not lead_edited:
            self.merged[step.name] = self.of_other(theirs.topic.name, revision)
        elif lead_cut and not other_edited and not lead_edited:  # The two numbers mean one fix.
            self._others[theirs.topic.name, revision] = lead_cut.revision

    def of_other(self, name: str, revision: int) -> int:
        if (name, revision) not in self._others:
            merged_name = self.names.get(name, name)
            self._others[name, revision] = self._known(name, revision) or self._fresh(merged_name)
        return self._others[name, revision]

    def _known(self, name: str, revision: int) -> int | None:
        """The lead's number for a revision of which both have the very same cut."""
        other = self.replay.sides.other.history.ledger
        patches = {snapshot.cuts[name].patch for snapshot in other.holding(name, revision)}
        cuts = (snapshot.live(self.names.get(name, name)) for snapshot in self.ledger.snapshots)
        return next((cut.revision for cut in cuts if cut and cut.patch in patches), None)


def _renumbered(snapshot: Snapshot, numbering: _Renumberer, source: Ledger) -> Snapshot:
    cuts = {}
    for name, cut in snapshot.cuts.items():
        revision = numbering.of_other(name, cut.revision)
        new_name = numbering.names.get(name, name)
        if cut.retired:
            cuts[new_name] = Cut(revision, retired=cut.retired)
        else:
            cuts[new_name] = numbering.ledger.cut(snapshot.pin, name, revision, source.patch(cut))
    return Snapshot(snapshot.pin, cuts)


def _with_retired(
    cuts: dict[str, Cut], steps: list[MergeStep], revisions: Mapping[str, int]
) -> dict[str, Cut]:
    """Each newly retired topic keeps its place, behind the one that it followed."""
    rows = list(cuts.items())
    at = 0
    for step in steps:
        names = [name for name, _ in rows]
        if step.name in names:
            at = names.index(step.name) + 1
        elif step.retirement and step.name in revisions:
            rows.insert(at, (step.name, Cut(revisions[step.name], retired=step.retirement)))
            at += 1
    return dict(rows)


def merged_cuts(replay: Replay) -> dict[str, bytes]:
    """All the files of ports/cuts/."""
    sides = replay.sides
    if sides.other.pin == sides.lead.pin and cut_files(sides.other) == cut_files(sides.base):
        # As after any `save`, the next port tells the edits from the last recorded cuts.
        return cut_files(sides.lead)
    ledger = sides.lead.ledger()
    History(replay.engine, sides.lead.series, ledger)  # This adds the series to the ledger, as a snapshot.
    renamed: dict[str, str] = {}
    for step in replay.steps:
        mine = step.pair.on(sides, sides.lead)
        if mine and mine.topic.name != step.name:
            # Swapped, so that an old topic of the new name stays apart.
            renamed |= {mine.topic.name: step.name, step.name: mine.topic.name}
    ledger.rename(renamed)
    numbering = _Renumberer(replay, ledger)
    source = sides.other.history.ledger
    ledger.snapshots += [_renumbered(each, numbering, source) for each in _new_snapshots(replay)]
    present = History(replay.engine, replay.series, ledger).present
    revisions = {name: number for name, number in numbering.merged.items() if ledger.holding(name, number)}
    cuts = {
        name: replace(cut, revision=revisions.get(name, cut.revision)) for name, cut in present.cuts.items()
    }
    ledger.snapshots[-1] = Snapshot(present.pin, _with_retired(cuts, replay.steps, revisions))
    files = {**cut_files(sides.lead), **ledger.files()}
    return {path: data for path, data in files.items() if data is not None}
