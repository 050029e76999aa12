"""A merge that waits for a person, with the conflict checked out in engine/."""

import msgspec

from vllm_fork.git.objects import Commit, Tree
from vllm_fork.port import stop as port_stop
from vllm_fork.port.resolution import Unresolved
from vllm_fork.port.steps import Request
from vllm_fork.series.checkout import release_ref
from vllm_fork.series.engine import MERGE_STOP, TOOL_AUTHOR, Engine
from vllm_fork.series.lint import count_markers
from vllm_fork.series.switch import Switch
from vllm_fork.team.replay import MESSAGE_FILE, Resolutions, TopicConflict
from vllm_fork.team.sides import Side

_KEPT_REFS = "refs/vllm-fork/merge"


class ConflictPlace(msgspec.Struct, frozen=True):
    path: str
    symbol: str


class MergeStop(msgspec.Struct):
    commits: list[str]  # Of the outer repository: the stop is for their merge alone.
    branch: str
    resolutions: dict[str, str] = {}  # The commit that resolves each conflict, by its key.
    dropped: list[str] = []
    key: str = ""
    topic: str = ""
    why: str = ""
    onto: str = ""
    shown: str = ""  # The tree that was checked out, with its markers.
    kept: str | None = None  # A commit with the topic, where one side dropped it.
    clashes: list[ConflictPlace] = []
    untracked: list[str] = []

    @classmethod
    def load(cls, engine: Engine) -> "MergeStop | None":
        return engine.record(MERGE_STOP, cls, "Delete it, and check out the fork's branch in engine/.")

    @property
    def conflicts(self) -> list[str]:
        return list(dict.fromkeys(clash.path for clash in self.clashes))

    def answers(self, engine: Engine) -> Resolutions:
        trees = {key: engine.store.tree_of(commit) for key, commit in self.resolutions.items()}
        return Resolutions(trees, frozenset(self.dropped))

    def refs(self) -> dict[str, str | None]:
        """These commits are on no branch. Refs keep them from git's garbage collection."""
        return {f"{_KEPT_REFS}/{key}": commit for key, commit in self.resolutions.items()}

    def leave(self, switch: Switch) -> None:
        switch.state[MERGE_STOP] = None
        switch.refs |= dict.fromkeys([*self.refs(), f"{_KEPT_REFS}/kept"])


def _commit(tree: Tree, parent: str, topic: str) -> str:
    return tree.store.write_commit(Commit(tree.oid, (parent,), TOOL_AUTHOR, f"Resolve {topic}\n"))


def stop_at(engine: Engine, conflict: TopicConflict, progress: MergeStop, switch: Switch) -> MergeStop:
    """`switch` knows what is in engine/ now."""
    onto = conflict.below.head
    stop = msgspec.structs.replace(
        progress,
        key=conflict.key,
        topic=conflict.topic,
        why=conflict.why,
        onto=onto,
        shown=conflict.merge.tree.oid,
        kept=_commit(conflict.kept, onto, conflict.topic) if conflict.kept else None,
        clashes=list(
            dict.fromkeys(ConflictPlace(each.marked_path, each.symbol) for each in conflict.merge.conflicts)
        ),
        untracked=engine.changed_files()[1],
    )
    switch.head = onto
    switch.branch = None
    switch.shown = conflict.merge.tree
    switch.stages = conflict.merge.stages
    switch.state[MERGE_STOP] = msgspec.to_builtins(stop)
    switch.refs |= stop.refs()
    switch.refs[f"{_KEPT_REFS}/kept"] = stop.kept
    switch.refs[release_ref(conflict.below.pin)] = conflict.below.base
    switch.make(engine)
    return stop


def take_resolution(engine: Engine, stop: MergeStop, lead: Side) -> None:
    """The files on disk resolve the conflict, if they pass the checks of a port's `--continue`."""
    onto = engine.store.tree_of(stop.onto)
    shown = Tree(engine.store, stop.shown)
    changed = [path for path, _, _ in onto.changes_to(shown)]
    as_in_a_port = port_stop.Stop(
        origin=port_stop.Origin(lead.pin, lead.series.head, stop.branch),
        target=lead.pin,
        request=Request(),
        topic=stop.topic,
        onto=stop.onto,
        conflicts=stop.conflicts,
        unmarked=[path for path in stop.conflicts if not count_markers(shown.read(path))],
        merged=[path for path in changed if path not in stop.conflicts],
        untracked=stop.untracked,
        report={},
    )
    tree = port_stop.take_resolution(engine, as_in_a_port, None)
    if stop.conflicts == [MESSAGE_FILE]:
        _require_only_message(onto, tree)
    stop.resolutions[stop.key] = _commit(tree, stop.onto, stop.topic)


def _require_only_message(onto: Tree, tree: Tree) -> None:
    if not (tree.read(MESSAGE_FILE) or b"").strip():
        hint = f"Write the topic's message into engine/{MESSAGE_FILE}, then run `port.py merge`."
        raise Unresolved(f"{MESSAGE_FILE} is empty or gone.", hint)
    for path, _, _ in onto.changes_to(tree):
        if path != MESSAGE_FILE:
            hint = "Restore it, run `port.py merge`, and change it afterwards."
            raise Unresolved(f"{path} has changed, but this stop is only about the message.", hint)


def abort(engine: Engine, stop: MergeStop) -> None:
    head = engine.repo.commit_of(stop.branch) or stop.onto
    switch = Switch("abort", engine.head(), head, stop.branch, refs=port_stop.set_aside(engine, "aborted"))
    switch.old_shown = engine.working_tree(untracked=False)
    stop.leave(switch)
    switch.make(engine)
