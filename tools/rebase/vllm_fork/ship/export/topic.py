"""One topic and what it needs, alone on upstream: as patches, linted, with its tests' results."""

import json
import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from vllm_fork.code.changes import ChangeMap
from vllm_fork.errors import Exit, ForkError
from vllm_fork.findings import Finding
from vllm_fork.git.objects import Commit, Store, Tree, to_bytes
from vllm_fork.git.repo import Repo
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.series.commits import change_of
from vllm_fork.series.topic import Series, Topic
from vllm_fork.ship.export.harness import harness_files, is_inappropriate, without_harness
from vllm_fork.ship.export.hooks import HookResults, run_hooks
from vllm_fork.ship.export.lint import Lint, lint
from vllm_fork.ship.export.mail import mail_of, message_of, patch_name, title_of
from vllm_fork.ship.export.modifications import modifications
from vllm_fork.ship.export.selection import Selection, select
from vllm_fork.ship.metadata import VERSION_FILE
from vllm_fork.system.files import write_whole
from vllm_fork.testing.environment import is_built
from vllm_fork.testing.runner import covers, file_of
from vllm_fork.testing.topics import TestRun, run_topic_tests, stock_with_tests
from vllm_fork.upstream.release import Pin, Release
from vllm_fork.upstream.wheels import IndexChoice


class DoesNotFit(ForkError):
    exit_code = Exit.STOPPED


@dataclass(frozen=True)
class ExportEvidence:
    """The topic's tests on the pinned release, without the patches and with them."""

    tag: str
    red: TestRun | None = None
    green: TestRun | None = None
    not_run: str | None = None  # Why. Finishes "The tests were not run:".
    commit: str | None = None  # Upstream's commit of that release, if known.


@dataclass
class Export:
    topic: Topic
    selection: Selection
    onto: str  # A tag, or a commit's short id.
    base: Tree
    evidence: ExportEvidence
    lint: Lint = field(default_factory=Lint)
    patches: dict[str, bytes] = field(default_factory=dict)  # By file name, in order.
    titles: list[str] = field(default_factory=list)
    changed: list[tuple[str, str]] = field(default_factory=list)  # The topic's own files, and how.
    upstream_has: list[str] = field(default_factory=list)  # Dependencies that `onto` holds already.
    tests: list[str] = field(default_factory=list)  # Those of the topic's tests that go with it.
    harness: list[str] = field(default_factory=list)  # The topic's files that stay in the fork.
    hooks: HookResults = field(default_factory=HookResults)
    head: str = ""  # The commit that the last patch was made from.

    @property
    def findings(self) -> list[Finding]:
        return [*self.lint.findings, *self.hooks.findings, *self._test_findings(), *self._status_findings()]

    def _test_findings(self) -> Iterator[Finding]:
        name = self.topic.name
        red = self.evidence.red
        green = self.evidence.green
        if self.topic.tests and not self.tests:
            path = file_of(self.topic.tests[0])
            message = "This test needs the fork's harness, so the pull request has none."
            fix = "Add one to upstream's own test tree, and name it in `Test:`."
            yield Finding("no-upstream-test", "warning", path, 1, name, message, fix=fix)
        if red and green and (red.verdict, green.verdict) != ("failed", "passed"):
            message = f"Alone, {name} is not red on stock ({red.summary}) and then green ({green.summary})."
            fix = f"If `port.py test {name}` passes, it needs another topic: name that in `Depends-On:`."
            yield Finding("topic-tests", "error", file_of(self.tests[0]), 1, name, message, fix=fix)

    def _status_findings(self) -> Iterator[Finding]:
        for topic in filter(is_inappropriate, self.selection.topics):
            if topic.name in self.upstream_has:
                continue
            message = f"The patches hold {topic.name}, which is {topic.trailer('Upstream-Status')}."
            fix = "Upstream would not take that. Rework the patches to do without it."
            yield Finding("inappropriate", "warning", f"topics/{topic.name}.patch", 1, "", message, fix=fix)


@contextmanager
def workbench(*lenders: Repo) -> Iterator[Store]:
    """A repository that reads the others' objects, so that none of them is written to."""
    with tempfile.TemporaryDirectory() as scratch:
        repo = Repo.create(Path(scratch), bare=True)
        folders = (each.path / each.text("rev-parse", "--git-path", "objects") for each in lenders)
        lines = "".join(json.dumps(str(folder), ensure_ascii=False) + "\n" for folder in folders)
        write_whole(repo.path / "objects/info/alternates", to_bytes(lines))
        yield Store(repo)


def _stack(changes: dict[str, Change], onto: Tree, label: str, moves: ChangeMap | None) -> dict[str, Change]:
    stacked = {}
    for name, change in changes.items():
        merge = carry(change, onto, moves)
        if merge.conflicts:
            conflict = merge.conflicts[0]
            raise DoesNotFit(
                f"{name} does not fit {label}. At {conflict.symbol} in {conflict.source.path}, "
                f"upstream {conflict.reason}.",
                "Export it without --onto and resolve it with `git am -3`, or port the fork first.",
            )
        stacked[name] = Change(onto, merge.tree)
        onto = merge.tree
    return stacked


def _release_commit(pin: Pin, stock: Tree) -> str | None:
    """A source archive names its commit only in the version file."""
    match = re.search(rb"commit_id = ['\"]g([0-9a-f]{7,40})", stock.read(VERSION_FILE) or b"")
    if pin.commit or not match:
        return pin.commit
    return match[1].decode()


def _evidence(tests: list[str], pin: Pin, alone: Change, index: IndexChoice) -> ExportEvidence:
    tag = pin.tag
    if not is_built(tag, index):
        return ExportEvidence(tag, not_run=f"there is no test environment for {tag} on this machine")

    def run_on(tree: Tree, label: str) -> TestRun:
        return run_topic_tests(tag, tree, {"": tests}, index=index, label=label)[""]

    red = run_on(stock_with_tests(alone.before, alone.after), f"Testing on stock {tag}")
    green = run_on(alone.after, "Testing on the patches")
    return ExportEvidence(tag, red, green, commit=_release_commit(pin, alone.before))


def _add_patches(export: Export, changes: dict[str, Change], signer: str | None) -> None:
    store = export.base.store
    topics = [each for each in export.selection.topics if each.name not in export.upstream_has]
    tip = store.write_commit(Commit(export.base.oid, (), export.topic.author, "Upstream\n"))
    for number, topic in enumerate(topics, 1):
        tree = changes[topic.name].after
        tip = store.write_commit(Commit(tree.oid, (tip,), topic.author, message_of(topic, signer)))
        store.flush()
        title = title_of(topic)
        export.titles.append(title)
        export.patches[patch_name(number, topic)] = mail_of(store.repo, tip, title, number, len(topics))
    export.head = tip


def _goes_along(test: str, tree: Tree, harness: set[str]) -> bool:
    """A test's id may name a file or a folder."""
    path = posixpath.normpath(file_of(test))
    had_harness = any(covers(path, file) for file in harness)
    return not had_harness or bool(tree.files(path))


def _overall(changes: dict[str, Change]) -> Change:
    stacked = list(changes.values())
    return Change(stacked[0].before, stacked[-1].after)


def prepare(
    store: Store,
    series: Series,
    name: str,
    *,
    onto: Release | None = None,
    signer: str | None = None,
    index: IndexChoice = None,
    test: bool = True,
) -> Export:
    """`store` must hold the series and `onto`. The tests run only if their environment is built."""
    (topic,) = series.select([name])
    harness = harness_files(store, series)
    selection = select(store, without_harness(store, series, harness), name)
    stock = store.tree_of(series.base)
    label = (onto or series).pin.tag
    changes = _stack({each.name: change_of(store, each) for each in selection.topics}, stock, label, None)
    on_pin = _overall(changes)
    base = stock
    if onto:
        base = store.tree_of(onto.commit)
        changes = _stack(changes, base, label, ChangeMap(stock, base))

    own = change_of(store, topic)
    left_out = [path for path, _, _ in own.before.changes_to(own.after) if path in harness]
    empty = [each for each, change in changes.items() if change.before == change.after]
    if name in empty:
        beyond = " but the fork's test harness" if left_out else ""
        raise ForkError(f"{name} changes nothing on {label}{beyond}.", "There is nothing to send upstream.")

    tests = [each for each in topic.tests if _goes_along(each, on_pin.after, harness)]
    if not topic.tests:
        evidence = ExportEvidence(series.pin.tag, not_run="the change names none")
    elif not tests:
        evidence = ExportEvidence(series.pin.tag, not_run="the change has none that upstream's CI could run")
    elif not test:
        evidence = ExportEvidence(series.pin.tag, not_run="they were left out on request")
    else:
        evidence = _evidence(tests, series.pin, on_pin, index)

    export = Export(
        topic, selection, label, base, evidence, upstream_has=empty, tests=tests, harness=left_out
    )
    export.changed = modifications(changes[name])
    export.lint = lint(_overall(changes))
    export.hooks = run_hooks(_overall(changes))
    _add_patches(export, changes, signer)
    return export
