"""Replaying every topic onto the target release, in memory. Nothing of the fork is changed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from vllm_fork.code.changes import outline_in
from vllm_fork.git.objects import Tree
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.merge.draft import Labels
from vllm_fork.merge.hunks import hunks_of
from vllm_fork.merge.result import Conflict
from vllm_fork.port.causes import cause_of_move, causes_of
from vllm_fork.port.history import History
from vllm_fork.port.ledger import Retirement
from vllm_fork.port.routes import PinnedChange, Route, known_retirement, route_of
from vllm_fork.port.steps import Outcome, Request, Step
from vllm_fork.progress import count, detail
from vllm_fork.series.commits import commit_topic, stamped
from vllm_fork.series.topic import Series, Topic
from vllm_fork.upstream.release import Pin

# Is given each step, with the topic's change on the target if it has one.
Observer = Callable[[Step, Change | None], None]


@dataclass(frozen=True)
class Plan:
    series: Series  # Every topic that needs no person.
    steps: list[Step]  # Every topic of the fork, and every one that comes back.
    still_retired: dict[str, Retirement]

    @property
    def stop(self) -> Step | None:
        return next((step for step in self.steps if step.needs_person), None)


def _lines_changed(change: Change) -> dict[str, list[tuple[list[str], list[str]]]]:
    """By file, what each hunk removes and adds."""
    changed = {}
    for path in change.before.changed_paths(change.after):
        before = outline_in(change.before, path)
        after = outline_in(change.after, path)
        if before and after:
            hunks = [(hunk.removed, hunk.added) for hunk in hunks_of(path, before, after)]
            changed[path] = hunks or [(before.lines, after.lines)]
        else:  # The file is added or deleted.
            changed[path] = [(before.lines if before else [], after.lines if after else [])]
    return changed


class _Replay:
    def __init__(self, history: History, target: Pin, request: Request) -> None:
        self.history = history
        self.target = target
        self.request = request
        self.store = history.engine.store
        self.tip = history.base(target)
        self.tree = history.release(target)
        self.topics: list[Topic] = []
        self.waiting: dict[str, Step] = {}

    def run(self, observe: Observer | None) -> Plan:
        steps = []
        still_retired = {}
        for name, cut in self.history.present.cuts.items():
            below = self.tree
            topics_below = len(self.topics)
            step = self._step(self.history.topic(name), was_retired=bool(cut.retired))
            detail(f"replay: {name} is {step.outcome}")
            if step.needs_person:
                self.waiting[name] = step
            if cut.retired and step.retirement:
                still_retired[name] = step.retirement
                continue
            steps.append(step)
            if observe:
                was_committed = len(self.topics) > topics_below
                observe(step, Change(below, self.tree) if was_committed else None)
        return Plan(
            Series(self.target, self.history.base(self.target), tuple(self.topics)), steps, still_retired
        )

    def _step(self, topic: Topic, was_retired: bool) -> Step:
        name = topic.name
        is_kept = name in self.request.keep
        is_edited = name in self.request.edit
        if not is_kept and not is_edited and (retirement := self._retirement(topic)):
            return Step(topic, "retired", retirement.why, retirement=retirement)
        for needed in topic.depends_on:
            if needed in self.waiting:
                step = Step(topic, "blocked", leg=self._route(name).legs[0])
                return self._blocked(step, self.waiting[needed], "depends on")

        step, tree = self._carry(topic, self._route(name))
        if is_edited and step.outcome != "stopped":
            step.outcome = "stopped"
            step.why = "you asked to edit it"
        # A resolution is a whole tree, with every topic below it. It fits only if none of those waits.
        if name in self.request.resolutions and not self.waiting:
            tree = self._resolve(step, self.request.resolutions[name])
        elif step.outcome == "stopped":
            if blocker := self._blocker(step):
                return self._blocked(step, blocker, "builds on lines of")
            return step

        if tree == self.tree and not is_kept and not self._kept_empty(step):
            return self._emptied(step)
        if was_retired:
            step.outcome = "restored"
        self.topics.append(commit_topic(self.store, stamped(topic, self.target.tag), tree, self.tip))
        self.tip = self.topics[-1].commit
        self.tree = tree
        return step

    def _emptied(self, step: Step) -> Step:
        """The merge, or a person's resolution, leaves nothing of the topic."""
        step.outcome = "retired"
        step.why = step.resolution or f"{self.target.tag} has all of it"
        step.retirement = Retirement("merge" if step.resolution is None else "person", step.why)
        return step

    def _kept_empty(self, step: Step) -> bool:
        """A topic that was already empty on this release is there because a person wants it."""
        leg = step.leg
        is_as_it_was = leg and leg.pin == self.target and leg.change.before == leg.change.after
        return bool(is_as_it_was) and step.resolution is None

    def _route(self, name: str) -> Route:
        return route_of(self.history, name, self.target)

    def _retirement(self, topic: Topic) -> Retirement | None:
        result = (self.request.on_stock or {}).get(topic.name, {})
        if known := known_retirement(self.history, topic, self.target):
            return known
        if result.get("verdict") == "passed":
            return Retirement("tests", f"its tests pass on stock {self.target.tag} ({result['summary']})")
        return None

    def _carry(self, topic: Topic, route: Route) -> tuple[Step, Tree]:
        step = Step(topic, "unchanged", onto=self.tip, recorded=route.recorded)
        tree = self.tree
        for at, leg in enumerate(route.legs):
            changes = self.history.change_map(leg.pin, self.target)
            is_later_edit = at > 0
            label = f"{topic.name} (later edit)" if is_later_edit else topic.name
            labels = Labels(self.target.tag, leg.pin.tag, label)
            step.leg = leg
            step.merge = carry(leg.change, tree, changes, labels)
            step.placements += step.merge.placements
            tree = step.merge.tree
            if step.merge.conflicts:
                step.outcome = "stopped"
                if is_later_edit:
                    step.why = f"an edit made on {leg.pin.tag} does not fit the recorded cut"
                step.causes = causes_of(step.merge.conflicts, leg.change, changes)
                if at + 1 < len(route.legs):
                    # A person must see the whole topic, or the edits still to come would be lost.
                    return self._carry(topic, self._route_without_cut(topic.name))
                return step, tree
        step.outcome, step.why = self._outcome(step, route, tree)
        moves = {
            (each.source, each.target): each for each in step.placements if each.how in ("moved", "renamed")
        }
        step.causes = [cause_of_move(each) for each in moves.values()]
        return step, tree

    def _route_without_cut(self, name: str) -> Route:
        holder = self.history.ledger.holding(name, self.history.present.cuts[name].revision)[-1]
        return Route([PinnedChange(self.history.change(holder, name), holder.pin)])

    def _outcome(self, step: Step, route: Route, tree: Tree) -> tuple[Outcome, str]:
        if route.recorded:
            source = route.legs[0].pin.tag
            why = f"from its recorded cut for {source}"
            if len(route.legs) > 1:
                why += ", with later edits"
            present = self.history.present
            name = step.topic.name
            now = present.live(name) and _lines_changed(self.history.change(present, name))
            if now == _lines_changed(Change(self.tree, tree)):
                return "unchanged", why
            return "adapted", why
        hows = [placement.how for placement in step.placements]
        if "absorbed" in hows:
            return (
                "shrunk",
                f"{self.target.tag} has {hows.count('absorbed')} of its {count(len(hows), 'hunk')}",
            )
        if "moved" in hows or "renamed" in hows:
            return "moved", ""
        if set(hows) <= {"same"}:
            return "unchanged", ""
        return "adapted", "merged beside upstream's edits"

    def _resolve(self, step: Step, resolution: dict[str, str]) -> Tree:
        absorbed = any(placement.how == "absorbed" for placement in step.placements)
        step.outcome = "shrunk" if absorbed else "adapted"
        step.resolution = resolution["why"]
        step.why = step.why or "re-cut by a person"
        if "commit" not in resolution:  # The person retired it.
            return self.tree
        return self.store.tree_of(resolution["commit"])

    def _blocked(self, step: Step, behind: Step, relation: str) -> Step:
        why = f"{relation} {behind.topic.name}"
        first = behind.blocked_by or behind.topic.name
        return replace(step, outcome="blocked", why=why, blocked_by=first)

    def _blocker(self, step: Step) -> Step | None:
        """The waiting topic that wrote lines which one of this topic's conflicts rests on."""
        if step.merge is None:
            return None
        for conflict in step.merge.conflicts:
            for other in self.waiting.values():
                if other.leg and rests_on(conflict, other.leg):
                    return other
        return None


def rests_on(conflict: Conflict, leg: PinnedChange) -> bool:
    """Whether the conflict is about lines that this change wrote."""
    path = conflict.source.path
    if leg.change.before.get(path) == leg.change.after.get(path):
        return False
    before = outline_in(leg.change.before, path)
    after = outline_in(leg.change.after, path)
    if before is None or after is None or not conflict.rests_on:
        return True
    written = {line.strip() for hunk in hunks_of(path, before, after) for line in hunk.added}
    return bool(conflict.rests_on & (written - {line.strip() for line in before.lines}))


def replay(history: History, target: Pin, request: Request, observe: Observer | None = None) -> Plan:
    return _Replay(history, target, request).run(observe)
