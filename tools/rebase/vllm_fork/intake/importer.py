"""Patches and overlays become topics on top of the series: all or none, unless the user chose otherwise."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from vllm_fork.errors import BadInput
from vllm_fork.findings import Finding
from vllm_fork.git.alternates import copied
from vllm_fork.git.objects import Tree
from vllm_fork.intake import stop as stops
from vllm_fork.intake.bases import NOTHING_DONE, ImportConflict, NoBaseFound
from vllm_fork.intake.inputs import inputs_at
from vllm_fork.intake.items import ImportItem, items_of
from vllm_fork.intake.messages import parse_trailers, with_default_trailers
from vllm_fork.intake.options import ImportOptions, names_file
from vllm_fork.intake.pending import PendingTopic, stacked
from vllm_fork.intake.placement import ItemPlacer
from vllm_fork.intake.rejects import applied_in_part
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.progress import note
from vllm_fork.series.commits import change_of, restacked
from vllm_fork.series.engine import Engine
from vllm_fork.series.imports import broken_imports
from vllm_fork.series.save import save
from vllm_fork.series.topic import Topic


class Refusal(msgspec.Struct, frozen=True):
    origin: str
    why: str


@dataclass
class ImportResult:
    arrivals: list[PendingTopic] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)  # What --skip-bad left out.
    stop: stops.ImportStop | None = None
    findings: list[Finding] = field(default_factory=list)  # Python imports that cannot work.


def current_user(engine: Engine) -> str:
    done = engine.repo.call("var", "GIT_AUTHOR_IDENT", as_user=True)
    return done.stdout.decode(errors="replace").strip() or f"unknown <> {int(time.time())} +0000"


class _Importer:
    def __init__(self, engine: Engine, paths: Sequence[Path], options: ImportOptions) -> None:
        self.engine = engine
        self.paths = paths
        self.options = options
        self.result = ImportResult()
        self.items = self._read()  # Every file is read before any release is fetched.
        self.series = engine.series()
        self.placement = ItemPlacer(engine, self.series, options)
        # At a stop: the tree to check out, and the rejects.
        self._stop_checkout: tuple[Tree, bytes] | None = None

    def _read(self) -> list[ImportItem]:
        user = current_user(self.engine)
        items = []
        files: list[Path] = []
        for path in self.paths:
            for source in inputs_at(path, self.options.as_overlay):
                if isinstance(source, Path):
                    files.append(source)
                else:
                    files += source.files.values()
                try:
                    items += items_of(source, user)
                except BadInput as failure:
                    self._skip_or_raise(str(source), failure)
        for pattern in self.options.patterns:
            if not any(names_file(pattern, file) for file in files):
                raise BadInput(
                    f"--base names {pattern!r}, which is none of the files to import.",
                    "Write it as --base FILE=TAG, where FILE is a patch or a file of an overlay.",
                )
        return items

    def _skip_or_raise(self, origin: str, failure: BadInput) -> None:
        if self.options.on_misfit != "skip":
            raise failure
        self.result.refusals.append(Refusal(origin, failure.message))

    def resume_at(self, remaining: list[str]) -> None:
        if missing := set(remaining) - {item.key for item in self.items}:
            file = min(missing).rpartition("#")[0]
            raise BadInput(
                f"{file} was still to be imported, and is gone.", "Import what is left of it again."
            )
        for item in self.items:
            if item.key not in remaining:
                self.placement.remember(item)
        self.items = [item for item in self.items if item.key in remaining]

    def _replace_namesakes(self) -> list[PendingTopic]:
        """Each item takes the place of the topic of its name, which keeps its message and its tests."""
        placement = self.placement
        by_topic: dict[str, ImportItem] = {}
        own_names = {item.name for item in self.items}
        for item in list(self.items):
            for topic in placement.namesakes(item):
                # NAME-2 is this item's only if it is the second of its name, and no other is called so.
                is_numbered_twin = item.name in by_topic and topic.name not in own_names
                if topic.name == item.name or is_numbered_twin:
                    placement.claim(topic)
                    by_topic[topic.name] = item
                    self.items.remove(item)
                    break
        arrivals = []
        trees = []
        tree = placement.ground.release.tree
        for topic in self.series.topics:
            change = change_of(placement.store, topic)
            arrival = None
            if replacement := by_topic.get(topic.name):
                try:
                    arrival = self._replaced(topic, replacement, tree)
                except BadInput as failure:
                    failure.hint = f"{NOTHING_DONE} Change {topic.name} by hand, or pass --skip-bad."
                    self._skip_or_raise(replacement.label, failure)
            if arrival:
                arrivals.append(arrival)
                tree = arrival.tree
            else:
                tree = _carried(topic, change, tree)
            trees.append(tree)
        own = self.engine.store.tree_of(self.series.base)
        stack = [(topic, copied(each, own)) for topic, each in zip(self.series.topics, trees, strict=True)]
        if any(arrival.name for arrival in arrivals):
            self.series = restacked(self.engine.store, self.series.pin, self.series.base, stack)
        return arrivals

    def _replaced(self, topic: Topic, item: ImportItem, onto: Tree) -> PendingTopic:
        change = change_of(self.placement.store, topic)
        if self.placement.holder(item, [topic]):
            arrival = self._held(item, topic, _carried(topic, change, onto))
        else:
            arrival = self.placement.arrivals(item, onto)[-1]
            touched = {path for path, _, _ in onto.changes_to(arrival.tree)}
            if not touched:
                raise BadInput(f"{item.label} would leave the topic {topic.name} empty.", NOTHING_DONE)
            tests = {}
            for path, _, entry in change.before.changes_to(change.after):
                if path.startswith("tests/") and path not in touched:
                    tests[path] = entry
            arrival.tree = _carried(topic, Change(change.before, change.before.edited(tests)), arrival.tree)
            arrival.name = topic.name
            arrival.how = f"in place of commit {topic.commit[:12]}"
        self.placement.remember(item)
        return arrival

    def _held(self, item: ImportItem, topic: Topic, tree: Tree) -> PendingTopic:
        return PendingTopic(
            item.label, item.author, item.message, tree, why_skipped=f"the topic {topic.name} has it"
        )

    def _take(self, item: ImportItem, onto: Tree) -> list[PendingTopic]:
        placement = self.placement
        namesakes = placement.namesakes(item)
        holder = placement.holder(item, namesakes)
        if holder is None:
            try:
                arrivals = placement.arrivals(item, onto)
            except (NoBaseFound, ImportConflict) as failure:
                holder = placement.holder(item)  # The topic may have been renamed.
                if holder is None:
                    if namesakes:
                        failure.hint += f" If it is a new version of {namesakes[0].name}, pass --replace."
                    raise
            else:
                if namesakes and arrivals[-1].tree.oid != onto.oid:
                    note(f"{item.label} differs from the topic {namesakes[0].name}. See --replace.")
                return arrivals
        placement.claim(holder)
        return [self._held(item, holder, onto)]

    def _stop_at(self, item: ImportItem, failure: NoBaseFound | ImportConflict, onto: Tree) -> None:
        if isinstance(failure, ImportConflict):
            self._stop_checkout = failure.merge.tree, b""
            conflicts = [conflict.marked_path for conflict in failure.merge.conflicts]
        else:
            self._stop_checkout = applied_in_part(item.patch, onto, self.placement.ground.package)
            conflicts = [stops.REJECTS] if self._stop_checkout[1] else []
        self.result.stop = stops.ImportStop(
            pin=self.series.pin.tag,
            label=item.label,
            author=item.author,
            message=item.message,
            why=failure.message,
            conflicts=list(dict.fromkeys(conflicts)),
            paths=[str(path.absolute()) for path in self.paths],
            options=msgspec.structs.replace(self.options, replace=False),
            remaining=[each.key for each in self.items[self.items.index(item) + 1 :]],
            untracked=self.engine.changed_files()[1],
        )

    def _should_stop(self, failure: NoBaseFound | ImportConflict) -> bool:
        if self.options.on_misfit == "refuse":
            return isinstance(failure, ImportConflict) and failure.has_no_other_way
        return self.options.on_misfit == "stop"

    def _take_all(self) -> list[PendingTopic]:
        self.engine.store.flush()
        tree = self.placement.store.tree_of(self.series.head)
        arrivals: list[PendingTopic] = []
        for item in self.items:
            try:
                arrivals += self._take(item, tree)
            except BadInput as failure:
                if isinstance(failure, NoBaseFound | ImportConflict) and self._should_stop(failure):
                    self._stop_at(item, failure, tree)
                    break
                self._skip_or_raise(item.label, failure)
                continue
            tree = arrivals[-1].tree
            self.placement.remember(item)
        return arrivals

    def run(self, dry_run: bool, before: Tree | None = None) -> ImportResult:
        """`before` is the fork without this import, if part of it is saved already."""
        engine = self.engine
        replaced = self._replace_namesakes() if self.options.replace else []
        added = self._take_all()
        series = stacked(engine, self.series, added)
        self.result.arrivals = replaced + added
        head = engine.store.tree_of(series.head)
        if self.result.stop is None:  # At a stop, the patches to come may supply what is missing.
            self.result.findings = broken_imports(before or engine.store.tree_of(engine.head()), head)
        if dry_run:
            return self.result
        if self._stop_checkout:
            stops.require_room(engine, head, copied(self._stop_checkout[0], head))
        if any(arrival.name for arrival in self.result.arrivals):
            save(engine, series, "import")
        if self._stop_checkout and self.result.stop:
            checkout, rejects = self._stop_checkout
            # Saving may have rewritten a standalone fork's own files, so take only the item's changes.
            edits = {path: entry for path, _, entry in head.changes_to(copied(checkout, head))}
            saved = engine.store.tree_of(engine.head())
            stops.begin_stop(engine, self.result.stop, saved.edited(edits), rejects)
        return self.result


def _carried(topic: Topic, change: Change, onto: Tree) -> Tree:
    merge = carry(change, onto)
    if merge.conflicts:
        raise BadInput(
            f"The topic {topic.name} conflicts with a replaced one, in {merge.conflicts[0].source.path}.",
            f"{NOTHING_DONE} Make the change in engine/, with `git rebase -i`.",
        )
    return merge.tree


def run_import(engine: Engine, paths: Sequence[Path], options: ImportOptions, dry_run: bool) -> ImportResult:
    stops.require_no_stop(engine)
    if not dry_run:
        engine.require_branch()
        engine.require_committed()
    return _Importer(engine, paths, options).run(dry_run)


def continue_import(engine: Engine) -> ImportResult:
    """Save what the person made of the stopped item, and import the rest."""
    stop = stops.require_stop(engine)
    engine.require_branch()
    series = engine.series()
    tree = stops.resolution(engine, stop)
    before = engine.store.tree_of(engine.head())
    message = with_default_trailers(stop.message, parse_trailers(stop.options.trailers), before, tree)
    resolved = PendingTopic(
        stop.label, stop.author, message, tree, "finished by hand", why_skipped="nothing to commit"
    )
    if tree.oid != before.oid:
        series = stacked(engine, series, [resolved])
        engine.store.flush()
        engine.worktree.run("reset", "-q", series.head)
    save(engine, series, "import")
    stops.end_stop(engine)
    if not stop.remaining:
        return ImportResult([resolved], findings=broken_imports(before, tree))
    try:
        rest = _Importer(engine, [Path(path) for path in stop.paths], stop.options)
        rest.resume_at(stop.remaining)
        result = rest.run(dry_run=False, before=before)
    except BadInput as failure:
        failure.hint = failure.hint.replace(NOTHING_DONE, f"Nothing after {stop.label} was imported.")
        raise
    return replace(result, arrivals=[resolved, *result.arrivals])


def import_paths(
    engine: Engine, paths: Sequence[Path], base: str | None, as_overlay: bool, dry_run: bool
) -> list[PendingTopic]:
    """All of them, or none."""
    options = ImportOptions(bases=[] if base is None else [base], as_overlay=as_overlay)
    return run_import(engine, paths, options, dry_run).arrivals
