"""A merge from end to end: read the sides, replay, switch the fork, and stage the result."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import msgspec

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.git.objects import to_bytes
from vllm_fork.port.evidence import update_record
from vllm_fork.port.stop import set_aside
from vllm_fork.series.backup import backup_ref
from vllm_fork.series.checkout import create_engine, release_ref, sync_state
from vllm_fork.series.commits import patches_of
from vllm_fork.series.engine import SYNCED, Engine, synced_state
from vllm_fork.series.fork import CONFIG, Fork
from vllm_fork.series.layout import STANDALONE_HOME
from vllm_fork.series.outer import OuterRepo, is_fork_file
from vllm_fork.series.save import differing_files
from vllm_fork.series.session import locked, require_no_stop
from vllm_fork.series.switch import Switch, recover
from vllm_fork.series.topic import Series
from vllm_fork.series.topics_folder import digest_of
from vllm_fork.series.worktree import blob_on_disk
from vllm_fork.team import documents
from vllm_fork.team import stop as stops
from vllm_fork.team.cuts import merged_cuts
from vllm_fork.team.operation import Operation, merge_of, parents_of, under_way
from vllm_fork.team.replay import MergeStep, Replay, Resolutions, TopicConflict
from vllm_fork.team.sides import CommittedFiles, Side, Sides, copy_of, side_from, side_of
from vllm_fork.team.stop import MergeStop

# What a person says at a stop: take the files as they are, keep or drop the topic, or give up.
Choice = Literal["continue", "keep", "drop", "abort"]
_FINISHED = "merged.json"


class _LastMerge(msgspec.Struct):
    """The last merge, so that running it twice writes over nothing."""

    commits: list[str]
    blobs: dict[str, str | None]


@dataclass
class MergeReport:
    state: Literal["done", "stopped", "aborted"]
    operation: Operation | None = None
    series: Series | None = None
    steps: list[MergeStep] = field(default_factory=list)
    stop: MergeStop | None = None
    unmerged: list[str] = field(default_factory=list)  # Files that are left to git and the user.
    kept: dict[str, str] = field(default_factory=dict)  # What was set aside, by the ref that has it.


@dataclass
class _Merge:
    root: Path
    outer: OuterRepo
    scratch: Path
    engine: Engine
    report: MergeReport

    def copy(self, commit: str, label: str = "base") -> CommittedFiles:
        return copy_of(self.outer, commit, label, self.root, self.scratch)

    def side(self, commit: str, label: str = "base") -> Side:
        return side_of(self.engine, self.outer, self.copy(commit, label))

    def sides(self, operation: Operation) -> Sides:
        ours = self.side(operation.ours, "ours")
        return Sides(self._base(operation.bases, ours), ours, self.side(operation.theirs, "theirs"))

    def _base(self, commits: tuple[str, ...], ours: Side) -> Side:
        """Of several, their merge, as in git. If they conflict, what they both started from."""
        if not commits:
            return side_from(self.engine, ours.copy, replace(ours.series, topics=()))
        if len(commits) == 1:
            return self.side(commits[0])
        sides = self.sides(merge_of(self.outer.repo, commits[0], commits[1]))
        try:
            return side_from(self.engine, sides.lead.copy, Replay(sides, Resolutions()).run().series)
        except TopicConflict:
            return sides.base

    def operation(self, head: str) -> Operation:
        if operation := under_way(self.outer.repo, head):
            return operation
        if any(map(is_fork_file, self.outer.unmerged())):
            raise BadInput(
                "Git does not say which commits this conflict is between, as after a `stash pop`.",
                "Run `git reset --merge`. Commit each side's work on a branch, and merge those.",
            )
        if any(map(is_fork_file, self.outer.paths("diff", "--name-only", "HEAD"))):
            raise _nothing_to_merge()
        # Git can finish without a conflict and still leave patches that do not fit each other.
        parents = parents_of(self.outer.repo, head)
        try:
            self.side(head)
        except BadInput:
            if len(parents) != 2:
                raise
            return merge_of(self.outer.repo, parents[0], parents[1], "repair")
        return Operation("repair", (head,), head, head)

    def run(self, head: str, choice: Choice | None) -> MergeReport:
        engine = self.engine
        stop = MergeStop.load(engine)
        if choice and stop is None:
            raise BadInput("No merge has stopped here.", "Run `port.py merge` with no option.")
        if stop and choice == "abort":
            stops.abort(engine, stop)
            return MergeReport("aborted", kept={"refs/vllm-fork/aborted": "What was done at the stop"})
        self.report.operation = operation = self.operation(head)
        if stop and stop.commits != operation.commits:
            hint = "Run `port.py merge --abort`, and then `port.py merge` again."
            raise BadInput("engine/ is at a stop of another merge than git's.", hint)
        if stop is None and self._is_finished(operation):
            self.report.series = engine.series(engine.synced_pin())
            return self._staged([])
        sides = self.sides(operation)
        config = documents.merged_config(sides)
        page = documents.merged_page(sides)
        if stop:
            switch = self._go_on(stop, sides, choice)
        else:
            switch = self._start()
        progress = stop or MergeStop(operation.commits, engine.require_branch())
        try:
            replay = Replay(sides, progress.answers(engine)).run()
        except TopicConflict as conflict:
            return replace(
                self.report, state="stopped", stop=stops.stop_at(engine, conflict, progress, switch)
            )
        files = {CONFIG: config, **documents.page_file(page, replay.series)}
        return self._finish(replay, files, progress, switch)

    def _is_finished(self, operation: Operation) -> bool:
        finished = self.engine.record(_FINISHED, _LastMerge)
        if finished is None or finished.commits != operation.commits or operation.verb == "repair":
            return False
        if all(blob_on_disk(self.root / path) == blob for path, blob in finished.blobs.items()):
            return True
        # The person may have saved more since, or git may have begun the same merge again.
        if any(map(is_fork_file, self.outer.unmerged())):
            return False
        return not sync_state(Engine(Fork(self.root))).topics_changed

    def _start(self) -> Switch:
        engine = self.engine
        if engine.changed_files()[0]:
            hint = "Stash them there, run `port.py merge` again, and then bring them back."
            raise BadInput("There are uncommitted changes in engine/.", hint)
        head = engine.head()
        switch = Switch("merge", head, head, engine.require_branch())
        synced = engine.synced()
        if synced is None or synced.head != head:
            ref = f"refs/vllm-fork/unsaved/{head[:12]}"
            switch.refs[ref] = head
            self.report.kept[ref] = "Your unsaved work in engine/"
        return switch

    def _go_on(self, stop: MergeStop, sides: Sides, choice: Choice | None) -> Switch:
        engine = self.engine
        switch = Switch("merge", engine.head(), engine.head(), stop.branch)
        if choice == "drop":
            stop.dropped.append(stop.topic)
        elif choice == "keep" and stop.kept:
            stop.resolutions[stop.key] = stop.kept
        elif choice == "keep":
            raise BadInput("--keep is for a topic that one side dropped.", "Resolve the markers instead.")
        else:
            stops.take_resolution(engine, stop, sides.lead)
        switch.old_shown = engine.working_tree(untracked=False)
        if choice in ("drop", "keep") and switch.old_shown.oid != stop.shown:
            refs = set_aside(engine, "retired")
            switch.refs |= refs
            self.report.kept |= dict.fromkeys(refs, "What was done at the stop")
        return switch

    def _finish(
        self, replay: Replay, files: dict[str, bytes], progress: MergeStop, switch: Switch
    ) -> MergeReport:
        engine = self.engine
        series = replay.series
        sides = replay.sides
        patches = patches_of(engine.store, series.topics)
        if differing := differing_files(engine, series, patches):
            hint = "Nothing was changed. Please report this."
            raise CannotRun(f"The merged patches do not give the branch's {differing[0]}.", hint)
        contents = {name: patch.render() for name, patch in patches.items()}
        files |= documents.topic_files(sides, contents, self.scratch / "merged")
        files |= documents.record_files(sides)
        files |= merged_cuts(replay)
        if sides.ours.copy.commit == sides.theirs.copy.commit and files == sides.ours.copy.files:
            raise _nothing_to_merge()
        in_git = filter(is_fork_file, self.outer.paths("ls-files"))
        # Each of the fork's files that the result lacks is deleted.
        switch.files = dict.fromkeys(in_git) | files
        switch.head = series.head
        switch.refs[release_ref(series.pin)] = series.base
        switch.state[SYNCED] = synced_state(series, digest_of(series.pin, contents))
        switch.state[_FINISHED] = msgspec.to_builtins(
            _LastMerge(progress.commits, _blobs(engine, switch.files))
        )
        progress.leave(switch)
        assert self.report.operation
        if self.report.operation.verb != "repair":  # That starts from committed files.
            self._keep_edited_files(switch)
        switch.make(engine)
        self.report.series = series
        self.report.steps = replay.steps
        return self._staged(update_record(Engine(Fork(self.root))))

    def _keep_edited_files(self, switch: Switch) -> None:
        """Those that are no longer as git left them. AUTO_MERGE is git's result, with its markers."""
        is_recorded = self.outer.repo.call("rev-parse", "-q", "--verify", "AUTO_MERGE").returncode == 0
        if is_recorded:
            edited = self.outer.paths("diff", "--name-only", "AUTO_MERGE")
        else:
            edited = self.outer.paths("diff", "--name-only")
        edited += self.outer.paths("ls-files", "--others", "--exclude-standard")
        replaced = [
            path for path, (blob, _) in switch.changed_files(self.root).items() if blob and path in edited
        ]
        if replaced:
            refs = backup_ref(self.engine, replaced, switch.old_head)
            switch.refs |= refs
            self.report.kept |= dict.fromkeys(refs, f"Your version of {', '.join(replaced)}")

    def _staged(self, more: list[str]) -> MergeReport:
        finished = self.engine.record(_FINISHED, _LastMerge)
        assert finished
        paths = "".join(f"{self.outer.prefix}{path}\0" for path in [*finished.blobs, *more])
        options = ("--add", "--remove", "-z", "--stdin")
        self.outer.repo.run("update-index", *options, stdin=to_bytes(paths), as_user=True)
        self.report.unmerged = OuterRepo(self.outer.repo, "").unmerged()
        return self.report


def _blobs(engine: Engine, files: Mapping[str, bytes | None]) -> dict[str, str | None]:
    return {path: None if data is None else engine.store.write("blob", data) for path, data in files.items()}


def _nothing_to_merge() -> BadInput:
    return BadInput(
        "No git merge, rebase or cherry-pick is under way, and there is nothing to repair.",
        "Run this after git reports a conflict in the fork's files.",
    )


@contextmanager
def _opened(root: Path, outer: OuterRepo, head: str) -> Iterator[_Merge]:
    """fork.toml and topics/ may be full of markers, so the fork is opened as HEAD has it."""
    with locked(root), tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        fork = copy_of(outer, head, "ours", root, scratch).fork
        if not Engine(fork).exists:
            # HEAD's patches may be what needs repair, so engine/ starts as the bare release.
            bare = copy_of(outer, head, "ours", root, scratch / "bare").fork
            (bare.home / "topics/series").write_text("# format: 1\n")
            create_engine(bare, fork.engine_path)
        engine = Engine(fork)
        recover(engine)
        require_no_stop(engine)
        yield _Merge(root, outer, scratch, engine, MergeReport("done"))


def merge(home: Path, choice: Choice | None = None) -> MergeReport:
    if home.as_posix().endswith(f"/{STANDALONE_HOME}"):
        hint = "Finish it in git, then run `port.py save`."
        raise BadInput("In a standalone fork the topics are commits, which git merges itself.", hint)
    outer = OuterRepo.around(home)
    head = outer.repo.commit_of("HEAD") if outer else None
    if outer is None or head is None:
        raise BadInput(f"{home} is not committed to a git repository.", "There is nothing to merge.")
    with _opened(home, outer, head) as opened:
        return opened.run(head, choice)
