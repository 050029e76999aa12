"""What the tests and the scan showed, kept with the tree that they ran on. It says nothing of any other.

ports/evidence/TAG.json holds the evidence for the saved series, and is committed. The git directory holds it
for recent trees, saved or not, so a tree that was tested before `save` needs no second run.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import Tree
from vllm_fork.progress import note
from vllm_fork.series.engine import Engine
from vllm_fork.series.tooling import tooling_files
from vllm_fork.series.topic import Topic
from vllm_fork.system.files import NewerFormat, encode_json, write_whole
from vllm_fork.system.records import read_record, to_json

FORMAT = 1
FOLDER = "ports/evidence"
_RECENT = "evidence.json"
_MAX_RECENT_TREES = 20
_RESTORE = "Restore it with git, or run `port.py test` to write it again."
# An untracked file is part of the tree only where a build or a test would read it.
BUILD_INPUT = re.compile(r"(vllm\w*|csrc|cmake|rust|requirements)/|tools/build_")
_TEST_INPUT = re.compile(r"tests/|(.*/)?(conftest\.py|pytest\.ini|test_[^/]*\.py)$")
_LEFT_BY_A_RUN = re.compile(r"(^|/)(__pycache__|\.pytest_cache|\.hypothesis)/")

State = Literal["passed", "failed", "stale", "none"]


class Run(msgspec.Struct, frozen=True):
    verdict: Literal["passed", "failed", "broken"]
    summary: str


class TopicResult(msgspec.Struct, frozen=True):
    name: str
    tests: tuple[str, ...]
    stock: Run
    fork: Run

    @property
    def failure(self) -> str | None:
        """Passing on stock is none: the topic may be needless, but the tree is not wrong."""
        if self.fork.verdict != "passed":
            return f"The tests of {self.name} do not pass: {self.fork.summary}"
        if self.stock.verdict == "broken":
            return f"The tests of {self.name} are broken on stock: {self.stock.summary}"
        return None


class Evidence(msgspec.Struct, omit_defaults=True):
    tree: str
    topics: list[TopicResult] = []
    regressions: list[str] = []  # Upstream's tests that pass on stock only.
    scan_errors: dict[str, list[str]] = {}  # By the release that the scan started from.

    @property
    def is_empty(self) -> bool:
        return not (self.topics or self.regressions or self.scan_errors)

    def add_results(self, results: Sequence[TopicResult]) -> None:
        renewed = {result.tests for result in results}
        kept = [result for result in self.topics if result.tests not in renewed]
        self.topics = sorted([*kept, *results], key=lambda result: result.name)

    def add_regressions(self, names: Iterable[str], replace: bool) -> None:
        kept = [] if replace else self.regressions
        self.regressions = sorted({*kept, *names})

    def add_scan(self, old_tag: str, errors: list[str]) -> None:
        self.scan_errors.pop(old_tag, None)
        if errors:
            self.scan_errors[old_tag] = errors


class Assessment(msgspec.Struct, frozen=True):
    """The evidence for a tree, held against the topics as they are now."""

    tree: str
    tests: State
    topics: list[TopicResult]
    untested: list[str]  # Topics whose tests have not run on this tree.
    test_failures: list[str]
    scan_errors: list[str]

    def to_json(self) -> dict[str, Any]:
        return dict(to_json(self))


class _EvidenceFile(msgspec.Struct):
    format: int
    trees: list[Evidence]


class _OldFinding(msgspec.Struct):
    rule: str
    severity: str
    message: str


class _OldProof(msgspec.Struct):
    tree: str


class _OldRecord(msgspec.Struct):
    """A port's record from before evidence was kept apart has errors, and names their tree."""

    old: str
    proof: _OldProof
    findings: list[_OldFinding]
    evidence: Any = None


def _file_name(tag: str) -> str:
    return re.sub(r"[^\w.+-]", "-", tag) + ".json"


def _read(path: Path, hint: str) -> tuple[list[Evidence], BadInput | None]:
    """With what is wrong, if the file is damaged. That is not raised, so that `test` can replace it."""
    try:
        stored = read_record(path, _EvidenceFile, FORMAT, hint)
    except NewerFormat:
        raise
    except BadInput as damage:
        return [], damage
    return (stored.trees if stored else []), None


def _read_or_warn(path: Path, hint: str) -> list[Evidence]:
    trees, damage = _read(path, hint)
    if damage:
        note(f"warning: {damage.message} The results in this damaged file do not count. {damage.hint}")
    return trees


def damage_in(home: Path, tag: str) -> BadInput | None:
    """What is wrong with a release's committed evidence, if it cannot be read."""
    return _read(home / FOLDER / _file_name(tag), _RESTORE)[1]


def _encode(trees: list[Evidence]) -> bytes:
    return encode_json(msgspec.to_builtins(_EvidenceFile(FORMAT, trees)))


def _read_old_record(path: Path) -> list[Evidence]:
    try:
        record = read_record(path, _OldRecord, FORMAT, "")
    except BadInput:
        return []  # The commands that need the record say what is wrong with it.
    if record is None or record.evidence:
        return []
    errors = [
        each.message for each in record.findings if each.severity == "error" and each.rule != "topic-tests"
    ]
    if not errors:
        return []
    return [Evidence(record.proof.tree, scan_errors={record.old: errors})]


def tree_id(engine: Engine, tree: Tree) -> str:
    """Without the standalone fork's tooling, so that a published fork has its source's evidence."""
    if engine.fork.layout.tooling_topic:
        return tree.edited(dict.fromkeys(tooling_files(tree))).oid
    return tree.oid


def id_on_disk(engine: Engine, on_disk: Tree | None = None) -> str:
    """The id of the tree in engine/ now. `on_disk` is its working tree, if the caller has read that."""
    return id_with_changes(engine, *engine.changed_files(), on_disk)


def id_with_changes(
    engine: Engine, tracked: list[str], untracked: list[str], on_disk: Tree | None = None
) -> str:
    """As `id_on_disk`, for a caller that has asked git for the changed files already."""
    head = engine.store.tree_of(engine.head())
    counted = {*tracked, *filter(_is_input, untracked)}
    if not counted:
        return tree_id(engine, head)
    changes = head.changes_to(on_disk or engine.working_tree())
    return tree_id(engine, head.edited({path: entry for path, _, entry in changes if path in counted}))


def _is_input(path: str) -> bool:
    if _LEFT_BY_A_RUN.search(path):
        return False
    return bool(BUILD_INPUT.match(path) or _TEST_INPUT.match(path))


class EvidenceStore:
    """Reading needs no lock. Writing needs the fork's."""

    def __init__(self, engine: Engine, tag: str) -> None:
        home = engine.fork.home
        self._path = f"{FOLDER}/{_file_name(tag)}"
        self._recent_file = engine.state_file(_RECENT)
        self._recent = _read_or_warn(self._recent_file, "Delete it.")
        self._committed = _read_or_warn(home / self._path, _RESTORE)
        self._from_old_record = _read_old_record(home / "ports" / _file_name(tag))

    def _all(self) -> list[Evidence]:
        return [*self._recent, *self._committed, *self._from_old_record]

    def of(self, tree: str) -> Evidence:
        return next((each for each in self._all() if each.tree == tree), Evidence(tree))

    def keep(self, evidence: Evidence) -> None:
        is_known = any(each.tree == evidence.tree for each in self._all())
        if evidence.is_empty and not is_known:
            return
        others = [each for each in self._recent if each.tree != evidence.tree]
        self._recent = [evidence, *others][:_MAX_RECENT_TREES]
        write_whole(self._recent_file, _encode(self._recent))

    def files(self, saved_tree: str) -> dict[str, bytes]:
        """What to commit, by path under the fork's home. Stale evidence stays until there is newer."""
        evidence = self.of(saved_tree)
        if evidence.is_empty and all(each.tree != saved_tree for each in self._committed):
            return {}
        return {self._path: _encode([evidence])}

    def _has_other_results(self, evidence: Evidence, counted: list[TopicResult]) -> bool:
        """For another tree, or for tests that no topic names any more."""
        if len(evidence.topics) > len(counted):
            return True
        return any(each.topics for each in self._all() if each.tree != evidence.tree)

    def assess(self, tree: str, topics: Iterable[Topic]) -> Assessment:
        """A result counts for the topic that names the same tests, whatever it is called now."""
        evidence = self.of(tree)
        by_tests = {result.tests: result for result in evidence.topics}
        results = []
        untested = []
        for topic in topics:
            if topic.tests in by_tests:
                results.append(msgspec.structs.replace(by_tests[topic.tests], name=topic.name))
            elif topic.tests:
                untested.append(topic.name)
        failures = [result.failure for result in results if result.failure]
        failures += [f"Upstream's {name} passes on stock only" for name in evidence.regressions]
        scan_errors = [error for errors in evidence.scan_errors.values() for error in errors]

        state: State = "none"
        if failures:
            state = "failed"
        elif results and not untested:
            state = "passed"
        elif untested and self._has_other_results(evidence, results):
            state = "stale"
        return Assessment(tree, state, results, untested, failures, scan_errors)
