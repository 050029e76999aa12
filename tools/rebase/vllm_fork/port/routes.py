"""Which cut of a topic a port starts from, or why the target release does not need the topic."""

from dataclasses import dataclass

from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.port.backports import backport_retirement
from vllm_fork.port.history import History
from vllm_fork.port.ledger import Chain, Retirement, Snapshot
from vllm_fork.series.topic import Topic
from vllm_fork.upstream.release import Pin
from vllm_fork.upstream.versions import order_of


@dataclass(frozen=True)
class PinnedChange:
    """A change to carry, and the release that it was made on."""

    change: Change
    pin: Pin


@dataclass(frozen=True)
class Route:
    """A cut, then any edits that the topic has had since."""

    legs: list[PinnedChange]
    recorded: bool = False


def _nearest(history: History, snapshots: list[Snapshot], target: Pin) -> Snapshot:
    """The newest that is not beyond the target, else the oldest. Of two on one release, the later."""
    reached = [each for each in snapshots if not history.is_older(target, each.pin)]
    if reached:
        best = reached[0]
        for each in reached:
            if not history.is_older(each.pin, best.pin):
                best = each
        return best
    best = snapshots[0]
    for each in snapshots:
        if not history.is_older(best.pin, each.pin):
            best = each
    return best


def _is_before_since(history: History, since: str, target: Pin) -> bool:
    if order_of(target.tag):
        return history.is_older(target, Pin(since))
    return history.is_older(target, history.engine.fork.source.resolve(since))


def since_retirement(history: History, topic: Topic, target: Pin) -> Retirement | None:
    if topic.since and order_of(topic.since) and _is_before_since(history, topic.since, target):
        return Retirement("since", f"only releases since {topic.since} need it")
    return None


def known_retirement(history: History, topic: Topic, target: Pin) -> Retirement | None:
    """What can be said without merging: from the trailers, or from an earlier port of this same revision."""
    if too_old := since_retirement(history, topic, target):
        return too_old
    name = topic.name
    revision = history.present.cuts[topic.name].revision
    earlier = []
    for snapshot in history.ledger.snapshots:
        cut = snapshot.cuts.get(name)
        if cut is None or cut.revision != revision:
            continue
        # Retired by `Since:` means too old to need it, which says nothing of later releases.
        was_too_old = cut.retired and cut.retired.by == "since"
        if not was_too_old and not history.is_older(target, snapshot.pin):
            earlier.append(snapshot)
    # What a port to this very release decided outranks a backport's trailer.
    exact = [each for each in earlier if each.pin == target]
    if not exact and (arrived := backport_retirement(history, topic, target)):
        return arrived
    if not earlier:
        return None
    return _nearest(history, exact or earlier, target).cuts[name].retired


def route_of(history: History, name: str, target: Pin) -> Route:
    revision = history.present.cuts[name].revision
    there = history.ledger.latest(target)
    if there and (cut := there.live(name)):
        first = PinnedChange(history.change(there, name), target)
        chains = history.ledger.edit_chains(name, cut.revision, revision)
        ways = [legs for chain in chains if (legs := _edits(history, name, chain)) is not None]
        # Without its later edits a cut must not be used: it may hold a bug that they fixed.
        if ways:
            # If no way fits, the first is taken all the same, and stops for a person.
            edits = next((legs for legs in ways if _fit(history, first, legs)), ways[0])
            return Route([first, *edits], recorded=there is not history.present)
    # The target has no usable cut, so the present revision is carried from the nearest release that has it.
    start = _nearest(history, history.ledger.holding(name, revision), target)
    return Route(
        [PinnedChange(history.change(start, name), start.pin)], recorded=start is not history.present
    )


def _edits(history: History, name: str, chain: Chain) -> list[PinnedChange] | None:
    """None if the topic's own edits cannot be told from those to the topics below it."""
    legs = []
    for before, after in chain:
        edited = history.change(after, name)
        unedited = history.rebased(before, name, edited.before)
        if unedited is None:
            return None
        legs.append(PinnedChange(Change(unedited, edited.after), after.pin))
    return legs


def _fit(history: History, cut: PinnedChange, edits: list[PinnedChange]) -> bool:
    tree = cut.change.after
    for leg in edits:
        merge = carry(leg.change, tree, history.change_map(leg.pin, cut.pin))
        if merge.conflicts:
            return False
        tree = merge.tree
    return True
