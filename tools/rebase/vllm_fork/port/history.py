"""The recorded cuts as commits, and the series of today as one more snapshot among them."""

import functools
from collections.abc import Mapping

from vllm_fork.code.changes import ChangeMap
from vllm_fork.git.objects import Tree
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.port.ledger import Cut, Ledger, Snapshot
from vllm_fork.port.renames import renames
from vllm_fork.series.commits import build_series, change_of, patches_of
from vllm_fork.series.engine import Engine
from vllm_fork.series.patch import Patch
from vllm_fork.series.tooling import folded
from vllm_fork.series.topic import Series, Topic
from vllm_fork.upstream.release import Pin
from vllm_fork.upstream.versions import order_of


class History:
    def __init__(self, engine: Engine, series: Series, ledger: Ledger | None = None) -> None:
        if engine.fork.layout.tooling_topic:
            series = folded(engine.store, series)
        self.engine = engine
        self.series = series
        self.ledger = ledger or Ledger(engine.fork.home)
        self._bases = {series.pin: series.base}
        self._topics: dict[Snapshot, dict[str, Topic]] = {}
        self.change_map = functools.cache(lambda old, new: ChangeMap(self.release(old), self.release(new)))
        patches = patches_of(engine.store, series.topics)
        self.ledger.rename(renames(self.ledger, series.pin, patches))
        self.present = self._snapshot_of_present(patches)
        self._topics[self.present] = {topic.name: topic for topic in series.topics}
        self.ledger.snapshots.append(self.present)

    def base(self, pin: Pin) -> str:
        if pin not in self._bases:
            self._bases[pin] = self.engine.fetch(pin)
        return self._bases[pin]

    def release(self, pin: Pin) -> Tree:
        return self.engine.store.tree_of(self.base(pin))

    def change(self, snapshot: Snapshot, name: str) -> Change:
        if snapshot not in self._topics:
            patches = {each: self.ledger.patch(cut) for each, cut in snapshot.cuts.items() if cut.patch}
            series = build_series(self.engine.store, snapshot.pin, self.base(snapshot.pin), patches)
            self._topics[snapshot] = {topic.name: topic for topic in series.topics}
        return change_of(self.engine.store, self._topics[snapshot][name])

    def topic(self, name: str) -> Topic:
        """With its newest message, which for a retired topic is in its last cut."""
        holder = next(each for each in reversed(self.ledger.snapshots) if each.live(name))
        patch = self.ledger.patch(holder.cuts[name])
        return Topic(name, patch.author, patch.message)

    def is_older(self, pin: Pin, than: Pin) -> bool:
        """By version; where a pin is a bare commit, by the commits' dates."""
        first = order_of(pin.tag)
        second = order_of(than.tag)
        if first and second:
            return first < second
        dates = [
            int(self.engine.repo.text("log", "-1", "--format=%ct", self.base(each))) for each in (pin, than)
        ]
        return dates[0] < dates[1]

    def rebased(self, snapshot: Snapshot, name: str, onto: Tree) -> Tree | None:
        """A recorded cut on other topics below it, on its own release."""
        merge = carry(self.change(snapshot, name), onto)
        return None if merge.conflicts else merge.tree

    def _snapshot_of_present(self, patches: Mapping[str, Patch]) -> Snapshot:
        pin = self.series.pin
        ledger = self.ledger
        last = ledger.latest(pin) or Snapshot(pin, {})
        # Retired topics keep their place: behind the live topic that they followed.
        retired_behind: dict[str | None, dict[str, Cut]] = {}
        leader = self.engine.fork.layout.tooling_topic  # That commit stays first.
        for name, cut in last.cuts.items():
            if name in patches:
                leader = name
            elif cut.retired and ledger.holding(name, cut.revision):
                retired_behind.setdefault(leader, {})[name] = cut
        cuts = dict(retired_behind.get(None, {}))
        for topic in self.series.topics:
            name = topic.name
            patch = patches[topic.name]
            old = last.live(name)
            if old and self._is_same_change(last, topic, patch):
                revision = old.revision
            else:
                revision = ledger.newest_revision(name) + 1
            cuts[name] = ledger.cut(pin, name, revision, patch)
            cuts |= retired_behind.get(name, {})
        return Snapshot(pin, cuts)

    def _is_same_change(self, last: Snapshot, topic: Topic, patch: Patch) -> bool:
        """An edit to a topic below changes this one's patch, but not its revision."""
        if self.ledger.patch(last.cuts[topic.name]).diff == patch.diff:
            return True
        now = change_of(self.engine.store, topic)
        return self.rebased(last, topic.name, now.before) == now.after
