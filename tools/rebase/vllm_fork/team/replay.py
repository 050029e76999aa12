"""Merging the series topic by topic, in memory. After a stop it runs again, with the person's answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from vllm_fork.code.changes import Location
from vllm_fork.git.objects import FILE, Entry, Tree, to_bytes
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.merge.draft import Labels
from vllm_fork.merge.result import Conflict, Merge
from vllm_fork.port.backports import backport_retirement, local_extras
from vllm_fork.port.ledger import Retirement
from vllm_fork.port.routes import since_retirement
from vllm_fork.series.commits import commit_topic, stamped
from vllm_fork.series.topic import Series, Topic, unique_names, with_trailer, without_trailers
from vllm_fork.system.files import decode_text
from vllm_fork.team.messages import merged_message, own_message
from vllm_fork.team.pairs import Pair, pairs_of
from vllm_fork.team.sides import Side, Sides, TopicVersion
from vllm_fork.team.texts import newer
from vllm_fork.team.versions import VersionComparer, disputed, merged_files, paths_of, with_files
from vllm_fork.upstream.release import Pin

MESSAGE_FILE = "TOPIC_MESSAGE"
Outcome = Literal["unchanged", "added", "edited", "combined", "resolved", "dropped", "retired"]


@dataclass
class MergeStep:
    name: str
    pair: Pair
    outcome: Outcome
    why: str = ""
    retirement: Retirement | None = None


@dataclass
class TopicConflict(Exception):
    """A real conflict, which ends the replay."""

    key: str  # Tells apart the stops of one topic.
    topic: str
    why: str
    merge: Merge
    below: Series
    kept: Tree | None = None  # The result if the topic stays, where one side dropped it.


@dataclass(frozen=True)
class Resolutions:
    trees: Mapping[str, Tree] = field(default_factory=dict)  # By the key of a conflict.
    dropped: frozenset[str] = frozenset()


@dataclass(frozen=True)
class _MergeInput:
    change: Change
    pin: Pin
    labels: Labels
    why: str  # What it means if this leg conflicts.


class Replay:
    def __init__(self, sides: Sides, answers: Resolutions) -> None:
        self.sides = sides
        self.answers = answers
        self.comparer = VersionComparer(sides)
        self.engine = sides.lead.engine
        self.series = replace(sides.lead.series, topics=())
        self.steps: list[MergeStep] = []
        self._key = ""  # Of the topic at hand.
        self._was_asked = False

    @property
    def tree(self) -> Tree:
        return self.engine.store.tree_of(self.series.head)

    def run(self) -> "Replay":
        for pair in pairs_of(self.sides):
            known = pair.base or pair.ours or pair.theirs
            assert known
            self._key = known.topic.name
            self._was_asked = False
            self.steps.append(self._step(pair))
        return self

    def _step(self, pair: Pair) -> MergeStep:
        version = pair.ours or pair.theirs
        assert version
        name = version.topic.name
        if self._key in self.answers.dropped:
            return MergeStep(name, pair, "dropped", "as you asked")
        if pair.ours and pair.theirs:
            topic = self._merged_topic(pair.base, pair.ours, pair.theirs)
            tree = self._merged_code(pair.base, pair.ours, pair.theirs)
            return self._add(pair, topic, tree)
        if pair.base:
            return self._missing_on_one_side(pair, pair.base, version)
        if retirement := self._stated_retirement(version):
            return MergeStep(name, pair, "retired", retirement.why, retirement)
        return self._add(pair, version.topic, self._carried([self._whole(version)]))

    def _stated_retirement(self, version: TopicVersion) -> Retirement | None:
        if version.pin == self.series.pin:
            return None
        history = self.sides.lead.history
        arrived = backport_retirement(history, version.topic, self.series.pin)
        if arrived and not any(local_extras(history, version.topic, version.change)):
            return arrived
        return since_retirement(history, version.topic, self.series.pin)

    def _missing_on_one_side(self, pair: Pair, base: TopicVersion, version: TopicVersion) -> MergeStep:
        if pair.theirs:
            keeper = self.sides.theirs
            remover = self.sides.ours
        else:
            keeper = self.sides.ours
            remover = self.sides.theirs
        name = version.topic.name
        retirement = remover.retired.get(base.topic.name)
        is_edited = self.comparer.is_edited(keeper, base, version)
        # The rest is by how the topic left the one side, and whether the other side edited it.
        if retirement and not self._holds_here(remover):
            return self._add(pair, version.topic, self._carried([self._whole(version)]))
        if retirement and (not is_edited or retirement.by == "since"):
            return MergeStep(name, pair, "retired", retirement.why, retirement)
        if retirement and retirement.by in ("merge", "backport"):
            # Upstream has the topic as it was. Whatever it lacks of the edit is still needed.
            return self._add(pair, version.topic, self._carried([self._whole(version)]))
        if not is_edited and own_message(version.topic) == own_message(base.topic):
            return MergeStep(name, pair, "dropped", f"by {remover.label}")
        verb = "retired" if retirement else "dropped"
        why = f"{remover.label} {verb} it, and {keeper.label} edited it"
        kept = self._carried([self._whole(version, f"{why}. It also conflicts with the topics below")])
        if not self._was_asked:
            labels = Labels(f"{remover.label} ({verb})", "base", keeper.label)
            kept = self._settled("drop", why, disputed(self.tree, self.tree, kept, labels, ""), kept)
        return self._add(pair, version.topic, kept)

    def _holds_here(self, remover: Side) -> bool:
        """A retirement says nothing of older releases, and each side's port speaks for its own."""
        if remover.pin == self.series.pin:
            return True
        is_older = self.sides.lead.history.is_older(self.series.pin, remover.pin)
        return remover.pin == self.sides.base.pin and not is_older

    def _merged_topic(self, base: TopicVersion | None, ours: TopicVersion, theirs: TopicVersion) -> Topic:
        author = ours.topic.author
        before = ""
        if base:
            author = newer(base.topic.author, ours.topic.author, theirs.topic.author)
            before = own_message(base.topic)
        labels = Labels(ours.label, "base", theirs.label)
        message, is_clean = merged_message(
            self.engine.repo, before, own_message(ours.topic), own_message(theirs.topic), labels
        )
        if not is_clean:
            message = self._settled_message(message, ours, theirs)
        for version in (ours, theirs):
            if message == own_message(version.topic):
                return replace(version.topic, author=author)
        return Topic(unique_names([message])[0], author, message)

    def _settled_message(self, marked: str, ours: TopicVersion, theirs: TopicVersion) -> str:
        def entry(text: str) -> Entry:
            return Entry(FILE, self.engine.store.write("blob", to_bytes(text)))

        merge = Merge(self.tree.edited({MESSAGE_FILE: entry(marked)}))
        merge.conflicts.append(Conflict(Location(MESSAGE_FILE, ""), MESSAGE_FILE, "", MESSAGE_FILE))
        merge.stages[MESSAGE_FILE] = None, entry(ours.topic.message), entry(theirs.topic.message)
        tree = self._settled("message", "both sides changed its message", merge)
        return decode_text(tree.read(MESSAGE_FILE) or b"")

    def _merged_code(self, base: TopicVersion | None, ours: TopicVersion, theirs: TopicVersion) -> Tree:
        # Either side's edit can go on top of the other's topic. The side on the merged pin is tried first.
        orders = [(ours, theirs), (theirs, ours)]
        if ours.pin != self.series.pin:
            orders.reverse()
        routes = [route for first, second in orders if (route := self._route(base, first, second))]
        progress = []
        for route in routes:
            tree, clean_legs = self._tried(route)
            if clean_legs == len(route):
                return tree
            progress.append(clean_legs)
        if base and base.pin == ours.pin == theirs.pin:
            whole = merged_files(base.change, ours.change, theirs.change, self.tree)
            if whole:
                return whole
        if routes:  # A person takes over, on the route that got furthest.
            return self._carried(routes[progress.index(max(progress))])
        return self._compared(base, *orders[0])

    def _route(
        self, base: TopicVersion | None, first: TopicVersion, second: TopicVersion
    ) -> list[_MergeInput] | None:
        """One side's whole topic, and then the other's edit to it."""
        if base is None:
            return None
        if second.pin != self.series.pin and not self._is_edited(base, second):
            return [self._whole(first)]
        if first.pin != self.series.pin and not self._is_edited(base, first):
            fit = self.comparer.own_edit(base, first)
            if fit is None or fit.before != fit.after:
                return None  # It was fitted to another release, which must not come along.
        edit = self.comparer.own_edit(base, second)
        if edit is None:
            return None
        labels = Labels(first.label, "base", second.label)
        return [self._whole(first), _MergeInput(edit, second.pin, labels, "both sides edited it")]

    def _is_edited(self, base: TopicVersion, version: TopicVersion) -> bool:
        side = self.sides.ours if version.label == self.sides.ours.label else self.sides.theirs
        return self.comparer.is_edited(side, base, version)

    def _compared(self, base: TopicVersion | None, first: TopicVersion, second: TopicVersion) -> Tree:
        """No common version says who changed what, so a person decides on each difference."""
        mine = self._carried([self._whole(first)])
        other, is_clean = self._tried([self._whole(second)])
        if not is_clean:
            other = with_files(self.tree, second.change.after, paths_of(second.change))
        why = "both sides rewrote it" if base else "both sides added a topic of this name"
        labels = Labels(first.label, "base", second.label)
        return self._settled("both", why, disputed(self.tree, mine, other, labels, ""))

    def _whole(self, version: TopicVersion, why: str = "") -> _MergeInput:
        labels = Labels("the topics below", "base", f"{version.topic.name} ({version.label})")
        if version.pin == self.series.pin:
            why = why or "it conflicts with what the other side did to the topics below"
        else:
            why = why or f"it was made on {version.pin.tag}, and does not fit {self.series.pin.tag}"
        return _MergeInput(version.change, version.pin, labels, why)

    def _carry(self, leg: _MergeInput, onto: Tree) -> Merge:
        return carry(leg.change, onto, self.comparer.change_map(leg.pin, self.series.pin), leg.labels)

    def _tried(self, route: list[_MergeInput]) -> tuple[Tree, int]:
        """The tree after the legs that need no person, and their number."""
        tree = self.tree
        for at, leg in enumerate(route):
            merge = self._carry(leg, tree)
            if merge.conflicts:
                return tree, at
            tree = merge.tree
        return tree, len(route)

    def _carried(self, route: list[_MergeInput]) -> Tree:
        tree = self.tree
        for at, leg in enumerate(route):
            tree = self._settled(str(at), leg.why, self._carry(leg, tree))
        return tree

    def _settled(self, part: str, why: str, merge: Merge, kept: Tree | None = None) -> Tree:
        if not merge.conflicts:
            return merge.tree
        key = f"{self._key}.{part}"
        if key not in self.answers.trees:
            raise TopicConflict(key, self._key, why, merge, self.series, kept)
        if part != "message":
            self._was_asked = True
        return self.answers.trees[key]

    def _add(self, pair: Pair, topic: Topic, tree: Tree) -> MergeStep:
        versions = [each for each in (pair.ours, pair.theirs) if each]
        was_empty = any(each.change.before == each.change.after for each in versions)
        if tree == self.tree and not was_empty:
            return self._emptied(pair, topic.name, versions)
        topic = self._with_free_name(self._with_new_names(topic))
        topic = commit_topic(self.engine.store, stamped(topic, self.series.pin.tag), tree, self.series.head)
        self.series = replace(self.series, topics=(*self.series.topics, topic))
        outcome, why = self._outcome(pair)
        if topic.name != self._key:
            why = "; ".join(filter(None, [why, f"was {self._key}"]))
        return MergeStep(topic.name, pair, outcome, why)

    def _emptied(self, pair: Pair, name: str, versions: list[TopicVersion]) -> MergeStep:
        if self._was_asked:
            return MergeStep(name, pair, "dropped", "your resolution leaves nothing of it")
        if all(each.pin == self.series.pin for each in versions):
            return MergeStep(name, pair, "dropped", "the merge leaves nothing for it to change")
        retirement = Retirement("merge", f"{self.series.pin.tag} has all of it")
        return MergeStep(name, pair, "retired", retirement.why, retirement)

    def _with_free_name(self, topic: Topic) -> Topic:
        """One side may have renamed a topic to the name of one that the other added."""
        if all(each.name != topic.name for each in self.series.topics):
            return topic
        messages = [each.message for each in (*self.series.topics, topic)]
        return replace(topic, name=unique_names(messages)[-1])

    def _with_new_names(self, topic: Topic) -> Topic:
        """`Depends-On:` follows a topic that the other side renamed."""
        present = {each.name for each in self.series.topics}
        names = {step.pair.base.topic.name: step.name for step in self.steps if step.pair.base}
        needed = [name if name in present else names.get(name, name) for name in topic.depends_on]
        if tuple(needed) == topic.depends_on:
            return topic
        message = without_trailers(topic.message, ["Depends-On"])
        return replace(topic, message=with_trailer(message, "Depends-On", ", ".join(needed)))

    def _outcome(self, pair: Pair) -> tuple[Outcome, str]:
        if self._was_asked or f"{self._key}.message" in self.answers.trees:
            return "resolved", "by you"
        editors = []
        for side in (self.sides.ours, self.sides.theirs):
            version = pair.on(self.sides, side)
            if version and (pair.base is None or self._differs(side, pair.base, version)):
                editors.append(side.label)
        why = f"by {' and '.join(editors)}"
        if pair.base is None:
            return "added", why
        if not editors:
            return "unchanged", ""
        if len(editors) == 1:
            return "edited", why
        return "combined", why

    def _differs(self, side: Side, base: TopicVersion, version: TopicVersion) -> bool:
        if own_message(version.topic) != own_message(base.topic):
            return True
        if version.pin != base.pin:
            return self.comparer.is_edited(side, base, version)
        edit = self.comparer.own_edit(base, version)
        return edit is None or edit.before != edit.after
