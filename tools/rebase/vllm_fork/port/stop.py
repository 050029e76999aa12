"""A port that waits for a person: checking out the conflict, taking the resolution, or giving up."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import Commit, Tree
from vllm_fork.merge.change import Change
from vllm_fork.port import resolution
from vllm_fork.port.history import History
from vllm_fork.port.replay import Plan
from vllm_fork.port.resolution import Unresolved
from vllm_fork.port.steps import Request
from vllm_fork.progress import note
from vllm_fork.series.checkout import release_ref
from vllm_fork.series.commits import commit_topic
from vllm_fork.series.engine import STOP, TOOL_AUTHOR, Engine
from vllm_fork.series.fork import Fork
from vllm_fork.series.lint import count_markers
from vllm_fork.series.session import opened, opened_as_is
from vllm_fork.series.switch import Switch
from vllm_fork.series.tooling import is_tooling
from vllm_fork.series.topic import Series
from vllm_fork.upstream.release import Pin

_KEPT_REFS = "refs/vllm-fork/port"


@dataclass(frozen=True)
class Origin:
    """Where the fork stands while a port is in progress. None of it changes until the port is done."""

    pin: Pin
    head: str
    branch: str


@dataclass(frozen=True)
class Stop:
    origin: Origin
    target: Pin
    request: Request
    topic: str
    onto: str
    conflicts: list[str]
    unmarked: list[str]  # Conflicts that no markers can show, such as in a binary file.
    merged: list[str]  # The topic's other files.
    untracked: list[str]  # Files that were untracked before the stop.
    report: dict[str, Any]  # The stopped topic's entry, for `status`.

    @classmethod
    def load(cls, engine: Engine) -> "Stop | None":
        hint = f"Delete it, and check out the fork's branch in {engine.label}."
        return engine.record(STOP, cls, hint)

    @classmethod
    def require(cls, engine: Engine) -> "Stop":
        if stop := cls.load(engine):
            return stop
        raise BadInput("No port is in progress.", "Start one with `port.py TAG`.")

    def kept_refs(self) -> dict[str, str | None]:
        """Resolutions are commits on no branch. Refs keep them from git's garbage collection."""
        resolved = self.request.resolutions.items()
        return {f"{_KEPT_REFS}/{name}": each["commit"] for name, each in resolved if "commit" in each}

    def leave(self, switch: Switch) -> None:
        switch.state[STOP] = None
        switch.refs |= dict.fromkeys(self.kept_refs())


@contextmanager
def opened_even_at_stop(fork: Fork) -> Iterator[tuple[Engine, Stop | None]]:
    """For the commands that help a person to resolve one."""
    engine = Engine(fork)
    is_stopped = engine.exists and engine.state_file(STOP).exists()
    session = opened_as_is(fork) if is_stopped else opened(fork)
    with session as engine:
        yield engine, Stop.load(engine)


def stop_at(engine: Engine, origin: Origin, plan: Plan, request: Request, shown: Tree | None) -> None:
    """Check out the topics so far, with the stopped one on top as ordinary conflict markers."""
    step = plan.stop
    target = plan.series.pin
    assert step and step.merge
    conflicts = list(step.merge.stages)
    _, untracked = engine.changed_files()
    changed = engine.store.tree_of(step.onto).changed_paths(step.merge.tree)
    merged = [path for path in changed if path not in conflicts]
    unmarked = [path for path in conflicts if not count_markers(step.merge.tree.read(path))]
    stop = Stop(
        origin,
        target,
        request,
        step.topic.name,
        step.onto,
        conflicts,
        unmarked,
        merged,
        untracked,
        step.to_json(),
    )
    switch = Switch(f"port to {target.tag}", engine.head(), step.onto, None, old_shown=shown)
    switch.shown = step.merge.tree
    switch.stages = step.merge.stages
    switch.state[STOP] = asdict(stop)
    switch.refs = stop.kept_refs() | {release_ref(target): plan.series.base}
    switch.make(engine)


def _require_no_markers(onto: Tree, tree: Tree, hint: str) -> None:
    changed = onto.changed_paths(tree)
    marked = [path for path in changed if count_markers(tree.read(path)) > count_markers(onto.read(path))]
    if marked:
        raise Unresolved(f"There are still conflict markers in {', '.join(marked)}.", hint)


def take_resolution(engine: Engine, stop: Stop, why: str | None) -> Tree:
    """Add what is on disk to the request, as the stopped topic's new cut. Returns what is on disk."""
    resolution.require_at_stop(engine, stop.onto)
    if new := sorted(set(engine.changed_files()[1]) - set(stop.untracked)):
        hint = (
            f"If it belongs to {stop.topic}, `git add` it; if not, delete it. Then run `port.py --continue`."
        )
        raise Unresolved(f"{new[0]} is new in {engine.label}, and not in git.", hint)
    onto = engine.store.tree_of(stop.onto)
    tree = engine.working_tree(untracked=False)
    changed = onto.changed_paths(tree)
    tooling_topic = engine.fork.layout.tooling_topic
    ours = list(filter(is_tooling, changed))
    # In a standalone fork, only the tooling commit may change the tool's files.
    if ours and tooling_topic not in (None, stop.topic):
        hint = "Restore it, run `port.py --continue`, and change it after the port."
        raise Unresolved(f"{ours[0]} has changed, and cannot be part of {stop.topic}.", hint)
    old = engine.series(stop.origin.pin, stop.origin.head)
    fork_before = Change(engine.store.tree_of(old.base), engine.store.tree_of(old.head))
    resolution.require_no_markers(Change(onto, tree), fork_before, stop.conflicts)
    unmerged = {row.partition("\t")[2] for row in engine.repo.fields("ls-files", "--unmerged", "-z")}
    deleted = {path for path in changed if not tree.get(path)}
    # No markers can show whether these were looked at, so the person says it with `git add` or `git rm`.
    if undecided := sorted(unmerged & {*stop.unmarked, *deleted}):
        hint = "Make it what it should be and `git add` or `git rm` it. Then run `port.py --continue`."
        raise Unresolved(f"{undecided[0]} is still in conflict.", hint)
    resolution.require_valid_syntax(Change(onto, tree), fork_before)
    if stop.merged and not changed:
        hint = "Bring them back (`git stash pop`?). To go on without the topic, run `port.py --retire`."
        raise Unresolved(
            f"All of {stop.topic} is gone from {engine.label}, even the files that merged.", hint
        )
    resolution.require_nothing_stashed(engine, stop.onto, changed)
    if dropped := [path for path in stop.merged if path not in changed]:
        note(f"{stop.topic} no longer changes {', '.join(dropped)}.")
    commit = engine.store.write_commit(Commit(tree.oid, (stop.onto,), TOOL_AUTHOR, f"Resolve {stop.topic}\n"))
    stop.request.resolutions[stop.topic] = {"commit": commit, "why": why or "resolved by hand"}
    return tree


def series_at_stop(engine: Engine, stop: Stop) -> Series:
    """The topics so far, and then the stopped one as it is on disk. No branch or file changes."""
    onto = engine.store.tree_of(stop.onto)
    tree = engine.working_tree()
    _require_no_markers(onto, tree, "Resolve them, then run `port.py test` again.")
    below = engine.series(stop.target, stop.onto)
    topic = History(engine, engine.series(stop.origin.pin, stop.origin.head)).topic(stop.topic)
    return replace(below, topics=(*below.topics, commit_topic(engine.store, topic, tree, stop.onto)))


def set_aside(engine: Engine, what: str) -> dict[str, str | None]:
    """A ref for whatever a person did at the stop, which is about to leave the disk."""
    commit = engine.snapshot(f"Work at a stop, {what}")
    engine.store.flush()
    return {f"refs/vllm-fork/{what}": commit}


def abort(engine: Engine) -> Stop:
    stop = Stop.require(engine)
    branch_head = engine.repo.commit_of(stop.origin.branch) or stop.origin.head
    switch = Switch(
        "abort", engine.head(), branch_head, stop.origin.branch, refs=set_aside(engine, "aborted")
    )
    switch.old_shown = engine.working_tree(untracked=False)
    stop.leave(switch)
    switch.make(engine)
    return stop
