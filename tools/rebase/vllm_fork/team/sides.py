"""The fork as one commit of the outer repository has it."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.git.diff import BadPatch
from vllm_fork.git.objects import EXECUTABLE, FILE, Store, is_safe_path
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.port.history import History
from vllm_fork.port.ledger import Ledger, Retirement, Snapshot
from vllm_fork.series.commits import change_as_cut, commit_topic
from vllm_fork.series.engine import Engine
from vllm_fork.series.fork import CONFIG, Fork
from vllm_fork.series.outer import OuterRepo, is_fork_file
from vllm_fork.series.patch import Patch
from vllm_fork.series.topic import Series, Topic
from vllm_fork.series.topics_folder import TopicsFolder
from vllm_fork.system.files import write_whole
from vllm_fork.upstream.release import Pin

# How far back in the outer repository the patch that made a missing blob is looked for.
_MAX_SEARCHED_COMMITS = 500


@dataclass(frozen=True)
class TopicVersion:
    """A topic as one side has it."""

    topic: Topic
    change: Change
    pin: Pin
    label: str


@dataclass(frozen=True)
class CommittedFiles:
    """The files that the tool writes, as a commit has them. They are on disk too, in `fork.home`."""

    commit: str
    label: str
    files: dict[str, bytes]
    fork: Fork


def copy_of(outer: OuterRepo, commit: str, label: str, root: Path, scratch: Path) -> CommittedFiles:
    store = Store(outer.repo)
    tree = store.tree_of(commit).below(outer.prefix)
    files = {}
    for path in (CONFIG, "UPSTREAM.md", *tree.files("topics"), *tree.files("ports")):
        entry = tree.get(path)
        if entry and entry.mode in (FILE, EXECUTABLE) and is_fork_file(path) and is_safe_path(path):
            files[path] = store.read(entry.oid)
    if CONFIG not in files:
        hint = "Abort it in git. Then bring its topics in with `port.py import`."
        raise BadInput(f"The commit {commit[:12]} has no {outer.prefix}{CONFIG}.", hint)
    for path, data in files.items():
        write_whole(scratch / commit / path, data)
    return CommittedFiles(commit, label, files, Fork(scratch / commit, copy_of=root))


@dataclass(eq=False)
class Side:
    engine: Engine
    copy: CommittedFiles
    series: Series
    versions: dict[str, TopicVersion]

    @property
    def pin(self) -> Pin:
        return self.series.pin

    @property
    def label(self) -> str:
        return self.copy.label

    def ledger(self) -> Ledger:
        """A new one each time, since a History adds to it."""
        return Ledger(self.copy.fork.home)

    @functools.cached_property
    def history(self) -> History:
        return History(self.engine, self.series, self.ledger())

    @property
    def present(self) -> Snapshot:
        return self.history.present

    @functools.cached_property
    def retired(self) -> dict[str, Retirement]:
        recorded = self.ledger().retired_at(self.pin)
        return {name: why for name, why in recorded.items() if name not in self.versions}


def _former_patches(outer: OuterRepo, commit: str) -> list[Patch]:
    """A rebase leaves the patch that another was cut against only in the reflog."""
    options = ("--reflog", "--full-history", "-m", "--raw", "--no-abbrev", "--no-renames", "--format=")
    limit = f"--max-count={_MAX_SEARCHED_COMMITS}"
    rows = outer.repo.text("log", *options, limit, commit, "--all", "--", f"{outer.prefix}topics")
    store = Store(outer.repo)
    patches = []
    for blob in {oid for row in rows.splitlines() for oid in row.split()[2:4]}:
        try:
            patches.append(Patch.parse(store.find(blob) or b""))
        except BadPatch:
            continue
    return patches


def side_of(engine: Engine, outer: OuterRepo, copy: CommittedFiles) -> Side:
    """The patches need not fit each other: git may have joined them without a conflict."""
    store = engine.store
    pin = copy.fork.config.pin
    base = Engine(copy.fork).fetch(pin)
    former = functools.cache(lambda: _former_patches(outer, copy.commit))
    series = Series(pin, base, ())
    tree = store.tree_of(base)
    versions = {}
    for name, patch in TopicsFolder(copy.fork.home).patches().items():
        try:
            change = change_as_cut(patch, tree, former)
        except BadPatch as fault:
            hint = "Fetch the branch that it was made on, or restore the patch there."
            raise BadInput(f"In {copy.commit[:12]}, the patch of {name} {fault}.", hint) from None
        if change.before == tree:
            tree = change.after
        else:
            merge = carry(change, tree)
            tree = change.after if merge.conflicts else merge.tree
        topic = commit_topic(store, Topic(name, patch.author, patch.message), tree, series.head)
        series = replace(series, topics=(*series.topics, topic))
        versions[name] = TopicVersion(topic, change, pin, copy.label)
    return Side(engine, copy, series, versions)


def side_from(engine: Engine, copy: CommittedFiles, series: Series) -> Side:
    """A side that no commit holds."""
    versions = {}
    for topic in series.topics:
        change = Change(engine.store.tree_of(topic.parent), engine.store.tree_of(topic.commit))
        versions[topic.name] = TopicVersion(topic, change, series.pin, copy.label)
    return Side(engine, copy, series, versions)


@dataclass(frozen=True)
class Sides:
    base: Side
    ours: Side
    theirs: Side

    @functools.cached_property
    def lead(self) -> Side:
        """The side whose pin and cuts the result starts from."""
        base = self.base
        ours = self.ours
        theirs = self.theirs
        if ours.pin == theirs.pin:
            only_theirs_ported = cut_files(ours) == cut_files(base) != cut_files(theirs)
            return theirs if only_theirs_ported else ours
        # If one side moved the pin, it leads, also to an older release. If both did, the newer leads.
        if ours.pin == base.pin:
            return theirs
        if theirs.pin == base.pin:
            return ours
        return theirs if ours.history.is_older(ours.pin, theirs.pin) else ours

    @property
    def other(self) -> Side:
        return self.theirs if self.lead is self.ours else self.ours


def cut_files(side: Side) -> dict[str, bytes]:
    return {path: data for path, data in side.copy.files.items() if path.startswith("ports/cuts/")}
