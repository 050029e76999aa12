"""One topic and what it needs, alone on upstream: as patches, linted, with its tests' results."""

import json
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
from vllm_fork.merge.carry import Change, carry
from vllm_fork.series.commits import change_of
from vllm_fork.series.topic import Series, Topic
from vllm_fork.ship.export.lint import Lint, lint
from vllm_fork.ship.export.mail import mail_of, message_of, title_of
from vllm_fork.ship.export.selection import Selection, select
from vllm_fork.system.files import write_whole
from vllm_fork.testing.environment import is_built
from vllm_fork.testing.topics import TestRun, run_topic_tests, stock_with_tests
from vllm_fork.upstream.release import Release
from vllm_fork.upstream.wheels import ANY_WHEEL, WheelPin


class DoesNotFit(ForkError):
    exit_code = Exit.STOPPED


@dataclass(frozen=True)
class Evidence:
    """The topic's tests on the pinned release, without the patches and with them."""

    tag: str
    red: TestRun | None = None
    green: TestRun | None = None
    not_run: str | None = None  # Why. Finishes "The tests were not run:".


@dataclass
class Export:
    topic: Topic
    selection: Selection
    onto: str  # A tag, or a commit's short id.
    base: Tree
    evidence: Evidence
    lint: Lint = field(default_factory=Lint)
    patches: dict[str, bytes] = field(default_factory=dict)  # By file name, in order.
    titles: list[str] = field(default_factory=list)
    changed: list[tuple[str, str]] = field(default_factory=list)  # The topic's own files, and how.
    upstream_has: list[str] = field(default_factory=list)  # Dependencies that `onto` holds already.

    @property
    def findings(self) -> list[Finding]:
        red, green, name = self.evidence.red, self.evidence.green, self.topic.name
        if not red or not green or (red.verdict, green.verdict) == ("failed", "passed"):
            return self.lint.findings
        message = f"Alone, {name} is not red on stock ({red.summary}) and then green ({green.summary})."
        fix = f"If `port.py test {name}` passes, it needs another topic: name that in `Depends-On:`."
        path = self.topic.tests[0].partition("::")[0]
        return [*self.lint.findings, Finding("topic-tests", "error", path, 1, name, message, fix=fix)]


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
        stacked[name], onto = Change(onto, merge.tree), merge.tree
    return stacked


def _evidence(
    topic: Topic, tag: str, alone: Change, index: str | None, wheel_pin: WheelPin, wanted: bool
) -> Evidence:
    if not topic.tests:
        return Evidence(tag, not_run="the change names none")
    if not wanted:
        return Evidence(tag, not_run="they were left out on request")
    if not is_built(tag, index, wheel_pin):
        return Evidence(tag, not_run=f"there is no test environment for {tag} on this machine")
    arms = {f"stock {tag}": stock_with_tests(alone.before, alone.after), "the patches": alone.after}
    red, green = (
        run_topic_tests(
            tag, tree, {topic.name: topic.tests}, index=index, wheel_pin=wheel_pin, label=f"Testing on {arm}"
        )
        for arm, tree in arms.items()
    )
    return Evidence(tag, red[topic.name], green[topic.name])


def _add_patches(export: Export, changes: dict[str, Change], signer: str | None) -> None:
    store = export.base.store
    topics = [each for each in export.selection.topics if each.name not in export.upstream_has]
    tip = store.write_commit(Commit(export.base.oid, (), export.topic.author, "Upstream\n"))
    for number, topic in enumerate(topics, 1):
        tree, title = changes[topic.name].after, title_of(topic)
        tip = store.write_commit(Commit(tree.oid, (tip,), topic.author, message_of(topic, signer)))
        store.flush()
        export.titles.append(title)
        export.patches[f"{number:04}-{topic.name}.patch"] = mail_of(
            store.repo, tip, title, number, len(topics)
        )


def prepare(
    store: Store,
    series: Series,
    name: str,
    *,
    onto: Release | None = None,
    signer: str | None = None,
    index: str | None = None,
    wheel_pin: WheelPin = ANY_WHEEL,
    test: bool = True,
) -> Export:
    """`store` must hold the series and `onto`. The tests run only if their environment is built."""
    selection, (topic,) = select(store, series, name), series.select([name])
    stock, label = store.tree_of(series.base), (onto or series).pin.tag
    changes = _stack({each.name: change_of(store, each) for each in selection.topics}, stock, label, None)
    alone, base = Change(stock, [*changes.values()][-1].after), stock
    if onto:
        base = store.tree_of(onto.commit)
        changes = _stack(changes, base, label, ChangeMap(stock, base))
    empty = [each for each, change in changes.items() if change.before == change.after]
    if name in empty:
        raise ForkError(f"{name} changes nothing on {label}.", "There is nothing to send upstream.")
    evidence = _evidence(topic, series.pin.tag, alone, index, wheel_pin, test)
    export = Export(topic, selection, label, base, evidence, upstream_has=empty)
    export.changed = [
        (path, "new" if not old else "changed" if new else "removed")
        for path, old, new in changes[name].before.changes_to(changes[name].after)
    ]
    export.lint = lint(Change(base, [*changes.values()][-1].after))
    _add_patches(export, changes, signer)
    return export
