"""The review of the last port, with its diffs.

A record holds none of upstream's text, so the diffs are made again from the two releases and the cuts.
That needs nothing of the machine that made the port, and works on a record that has no review in it.
"""

from dataclasses import dataclass, field
from typing import Any

from vllm_fork.errors import BadInput
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.merge.draft import Labels
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.result import Merge
from vllm_fork.port.diffs import hunks_in, hunks_in_file
from vllm_fork.port.forecast import look_past_stop
from vllm_fork.port.history import History
from vllm_fork.port.ledger import Snapshot
from vllm_fork.port.record import last_moves
from vllm_fork.port.replay import replay
from vllm_fork.port.review.current_port import reviewer_for
from vllm_fork.port.review.follow_up import follow_up
from vllm_fork.port.review.ranking import ReviewEntry, score_of
from vllm_fork.port.schema import StoredPort, TopicRecord, decode_topics
from vllm_fork.port.stop import Stop
from vllm_fork.series.commits import change_of
from vllm_fork.series.engine import Engine
from vllm_fork.series.topic import Topic, require_known
from vllm_fork.upstream.release import Pin

Json = dict[str, Any]


@dataclass
class TopicReview:
    topic: Topic
    recorded: Json  # Its entry in the port's JSON.
    entries: list[ReviewEntry]
    absorbed: list[Hunk] = field(default_factory=list)
    # From the tool's merge, conflict markers and all, to what the person made of it.
    resolution: list[Hunk] = field(default_factory=list)

    @property
    def score(self) -> float:
        return score_of(self.entries)

    def to_json(self) -> Json:
        """As in the port's JSON."""
        return self.recorded | {
            "review": [entry.to_json() for entry in self.entries],
            "review_score": self.score,
            "follow_up": follow_up(self.topic, self.recorded["outcome"], bool(self.entries)),
        }


@dataclass(frozen=True)
class PortReview:
    old: Pin
    new: Pin
    in_progress: bool
    topics: list[TopicReview]
    not_ported: list[str]  # Topics that were added since.


@dataclass(frozen=True)
class _Ported:
    """A topic in a port. It lacks a cut where it is retired, or has stopped."""

    recorded: Json
    old_cut: Change | None
    new_cut: Change | None

    @property
    def record(self) -> TopicRecord:
        return decode_topics([self.recorded])[0]


def _absorbed(merge: Merge, old_cut: Change, new_cut: Change | None) -> list[Hunk]:
    """A placement names the hunk's function or file. Of the hunks there, the absorbed ones are gone now."""
    places = {each.source for each in merge.placements if each.how == "absorbed"}
    if not places:
        return []
    kept = []
    if new_cut:
        kept = [(hunk.removed, hunk.added) for hunk in hunks_in(new_cut)]
    return [
        hunk
        for path in sorted({place.path for place in places})
        for hunk in hunks_in_file(old_cut, path)
        if (hunk.location in places or (path, "") in places) and (hunk.removed, hunk.added) not in kept
    ]


def _review_topic(
    history: History, old: Pin, new: Pin, ported: _Ported, entries: list[ReviewEntry]
) -> TopicReview:
    name = ported.record.name
    old_cut = ported.old_cut
    new_cut = ported.new_cut
    review = TopicReview(history.topic(name), ported.recorded, entries)
    is_resolved = ported.record.resolution is not None
    if old_cut is None or (ported.record.outcome == "unchanged" and not is_resolved):
        return review
    onto = new_cut.before if new_cut else history.release(new)
    merge = carry(old_cut, onto, history.change_map(old, new), Labels(new.tag, old.tag, name))
    review.absorbed = _absorbed(merge, old_cut, new_cut)
    if is_resolved and new_cut:
        hunks = hunks_in(Change(merge.tree, new_cut.after))
        review.resolution = sorted(hunks, key=lambda hunk: hunk.path not in merge.stages)
    return review


def _first_resolution(name: str, moves: list[StoredPort]) -> Json:
    """The keys to add to a topic whose cut was replayed. Empty if it never stopped."""
    for move in moves:
        for topic, json in move.topics:
            if topic.name == name and topic.resolution is not None:
                return {"resolution": topic.resolution, "causes": json["causes"]}
    return {}


def _with_later_decisions(moves: list[StoredPort]) -> list[Json]:
    """The last move's topics. A replayed cut keeps its first resolution, and later fitting adds to it."""
    last, *earlier = moves
    same_moves = [move for move in earlier if move.old_pin == last.old_pin]
    amendments = [topic for later in last.record.afterwards for topic in later.topics]
    topics = []
    for topic, json in last.topics:
        if topic.recorded and topic.resolution is None:
            json = json | _first_resolution(topic.name, same_moves)
        for later in amendments:
            if later.name == topic.name:
                reasons = filter(None, [json.get("resolution"), later.resolution or later.why])
                json = json | {"outcome": later.outcome, "resolution": " Afterwards: ".join(reasons)}
        topics.append(json)
    return topics


def _cut(history: History, snapshot: Snapshot | None, name: str) -> Change | None:
    return history.change(snapshot, name) if snapshot and snapshot.live(name) else None


def _recorded_port(history: History) -> tuple[Pin, Pin, list[_Ported]]:
    fork = history.engine.fork
    new = history.series.pin
    moves = last_moves(fork)
    if not moves:
        hint = "To see what the next one would bring, run `port.py latest --dry-run`."
        raise BadInput(f"No port to {new.tag} is on record, so there is nothing to review.", hint)
    old = moves[0].old_pin
    # Today's series may have been edited since, so it only stands in where the cuts are gone.
    stored = {each.pin: each for each in history.ledger.snapshots if each is not history.present}
    before = stored.get(old)
    after = stored.get(new, history.present)
    ported = [
        _Ported(topic, _cut(history, before, topic["name"]), _cut(history, after, topic["name"]))
        for topic in _with_later_decisions(moves)
    ]
    return old, new, [each for each in ported if each.old_cut or each.new_cut]


def _port_in_progress(history: History, stop: Stop) -> tuple[Pin, Pin, list[_Ported]]:
    plan = replay(history, stop.target, stop.request)
    if plan.stop:
        look_past_stop(history, plan)
    carried = {topic.name: change_of(history.engine.store, topic) for topic in plan.series.topics}
    ported = [
        _Ported(step.to_json(), _cut(history, history.present, step.topic.name), carried.get(step.topic.name))
        for step in plan.steps
    ]
    return stop.origin.pin, stop.target, ported


def review_last_port(engine: Engine, stop: Stop | None, names: list[str]) -> PortReview:
    """Of the named topics, or of all. At a stop, the last port is the one in progress."""
    if stop:
        history = History(engine, engine.series(stop.origin.pin, stop.origin.head))
        old, new, ported = _port_in_progress(history, stop)
    else:
        history = History(engine, engine.series())
        old, new, ported = _recorded_port(history)
    in_port = [each.record.name for each in ported]
    added_since = [topic.name for topic in history.series.topics if topic.name not in in_port]
    require_known(names, in_port + added_since)
    reviewer = reviewer_for(history, old, new)
    reviews = []
    for each in ported:
        if not names or each.record.name in names:
            was_recut = each.record.resolution is not None or each.record.recorded
            entries = reviewer.review(each.old_cut, each.new_cut, was_recut)
            reviews.append(_review_topic(history, old, new, each, entries))
    not_ported = [name for name in added_since if not names or name in names]
    return PortReview(old, new, stop is not None, reviews, not_ported)
