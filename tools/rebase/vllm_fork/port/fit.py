"""Saving an edit as a fit to the present release, so that it stays out of the other releases' cuts.

Cuts with one revision are one fix. So a fit is a new cut that keeps the revision from before the edit.
"""

from dataclasses import replace

from vllm_fork.errors import BadInput
from vllm_fork.port.history import History
from vllm_fork.port.ledger import Ledger
from vllm_fork.series.engine import Engine
from vllm_fork.series.fixups import with_fixups_folded
from vllm_fork.series.save import canonical, save
from vllm_fork.series.topic import Series, require_known


def save_as_fit(engine: Engine, names: list[str], force: bool) -> tuple[Series, list[str]]:
    """The fit is a topic's unsaved edits. If it has none, it is all of its edits since the last port."""
    engine.require_branch()
    unsaved, _ = with_fixups_folded(engine.store, engine.series())
    series = canonical(engine, unsaved)
    require_known(names, [topic.name for topic in series.topics])

    # An edit that was saved earlier is a fix for every release, so it gets a snapshot of its own.
    ledger = Ledger(engine.fork.home)
    recorded = len(ledger.snapshots)
    # Each of these adds its series to the ledger.
    History(engine, engine.saved_series() or series, ledger)
    History(engine, series, ledger)
    *_, saved, present = ledger.snapshots
    ported = next((each for each in reversed(ledger.snapshots[:recorded]) if each.pin == series.pin), None)

    for name in names:
        if not ported or not ported.live(name) or not saved.live(name):
            raise BadInput(
                f"{name} is new on {series.pin.tag}, so it has no other cut to keep this edit from.",
                "Save it without --this-release.",
            )
        has_unsaved_edit = present.cuts[name].revision != saved.cuts[name].revision
        if not has_unsaved_edit:
            saved.cuts[name] = replace(saved.cuts[name], revision=ported.cuts[name].revision)
        present.cuts[name] = replace(present.cuts[name], revision=saved.cuts[name].revision)
    return save(engine, more_files=ledger.files(), force=force)
