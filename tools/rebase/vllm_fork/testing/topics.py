"""Topics' tests on one tree, and what they add up to for each topic."""

import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

from vllm_fork.git.objects import Tree, is_safe_path
from vllm_fork.progress import count
from vllm_fork.testing.environment import environment_for
from vllm_fork.testing.evidence import Run
from vllm_fork.testing.runner import OUTCOMES, Options, PytestReport, Result, covers, run_tests
from vllm_fork.testing.worktree import checked_out
from vllm_fork.upstream.wheels import IndexChoice

SECONDS_PER_TEST = 900
_MAX_SUMMARY = 160


@dataclass(frozen=True)
class TestRun:
    """One topic's tests on one tree. An id that led to no test has an "error" result of its own."""

    __test__ = False  # Not a class for pytest to collect.

    results: Mapping[str, Result]
    seconds: float = field(default=0, compare=False)  # Of the pytest run that held them.

    def _with(self, *outcomes: str) -> tuple[str, ...]:
        return tuple(name for name, result in self.results.items() if result.outcome in outcomes)

    @property
    def passed(self) -> tuple[str, ...]:
        return self._with("passed")

    @property
    def failed(self) -> tuple[str, ...]:
        """By an assertion."""
        return self._with("failed")

    @property
    def broken(self) -> tuple[str, ...]:
        return self._with("error", "crashed", "skipped")

    @property
    def verdict(self) -> Literal["passed", "failed", "broken"]:
        if self.broken or not self.results:
            return "broken"
        return "failed" if self.failed else "passed"

    @property
    def counts(self) -> str:
        tally = Counter(result.outcome for result in self.results.values())
        words = [
            count(tally[outcome], "error") if outcome == "error" else f"{tally[outcome]:,} {outcome}"
            for outcome in reversed(OUTCOMES)
            if tally[outcome]
        ]
        return ", ".join(words) or "no tests"

    @property
    def summary(self) -> str:
        if not self.broken:
            return self.counts
        return f"{self.counts}: {reason_of(self.results[self.broken[0]])}"

    @property
    def output(self) -> str:
        """In pytest's manner, with no times and no paths of this machine."""
        lines = [f"{name} {result.outcome.upper()}" for name, result in self.results.items()]
        for name, result in self.results.items():
            if result.text:
                lines += ["", f"___ {name} ___", result.text]
        return "\n".join([*lines, "", self.counts, ""])

    @property
    def brief(self) -> Run:
        return Run(self.verdict, self.summary)

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "summary": self.summary,
            "passed": list(self.passed),
            "failed": list(self.failed),
            "broken": list(self.broken),
        }


def reason_of(result: Result) -> str:
    """The line of pytest's output that says most."""
    lines = [line for line in result.text.splitlines() if line.strip()] or [result.outcome]
    reason = lines[-1].strip()
    # pytest marks an exception's lines with E. The last exception counts, and of that the first line.
    for above, line in pairwise(["", *lines]):
        if line.startswith("E ") and not above.startswith("E "):
            reason = line[1:].strip()
    return reason if len(reason) <= _MAX_SUMMARY else f"{reason[: _MAX_SUMMARY - 3]}..."


def is_test_file(path: str) -> bool:
    name = posixpath.basename(path)
    return name.endswith("_test.py") or (name.startswith("test_") and name.endswith(".py"))


def stock_with_tests(stock: Tree, fork: Tree) -> Tree:
    """The stock tree with the fork's tests/. It lives in the fork's store, where unsaved tests are."""
    reverted = {path: entry for path, _, entry in fork.changes_to(stock) if not path.startswith("tests/")}
    if stock.store is not fork.store:
        for entry in filter(None, reverted.values()):
            if fork.store.find(entry.oid) is None and (data := stock.store.find(entry.oid)) is not None:
                fork.store.write("blob", data)
    return fork.edited(reverted)


def expanded_ids(tree: Tree, wanted: str) -> list[str]:
    """The ids of existing files that `wanted` stands for."""
    path, colons, rest = wanted.strip().partition("::")
    path = posixpath.normpath(path)
    if not is_safe_path(path):
        return []
    if tree.get(path):
        return [path + colons + rest]
    return [] if colons else [file for file in tree.files(path) if is_test_file(file)]


def _results_of(report: PytestReport, ids: Mapping[str, Sequence[str]]) -> dict[str, Result]:
    results = {}
    for given, expanded in ids.items():
        if not expanded:
            results[given] = Result("error", f"The tree has no test file or folder for {given}.")
        for wanted in expanded:
            names = [name for name in report.collected if covers(wanted, name)]
            results |= {name: report.results.get(name, Result("error", "It did not run.")) for name in names}
            if (why := report.why_uncollectable(wanted)) or not names:
                results[wanted] = Result("error", why or f"No test matches {wanted}.")
    return results


def run_topic_tests(
    tag: str,
    tree: Tree,
    tests: Mapping[str, Sequence[str]],
    *,
    index: IndexChoice = None,
    seconds_per_test: float = SECONDS_PER_TEST,
    label: str = "Running the topics' tests",
) -> dict[str, TestRun]:
    """Each topic's pytest ids on `tree`, in the environment of the release `tag`."""
    ids = {topic: {given: expanded_ids(tree, given) for given in names} for topic, names in tests.items()}
    wanted = [name for of_topic in ids.values() for names in of_topic.values() for name in names]
    report = PytestReport()
    if wanted:
        environment = environment_for(tag, index)
        with checked_out(environment, tree) as folder:
            report = run_tests(environment, folder, wanted, Options(seconds_per_test), label)
    return {topic: TestRun(_results_of(report, of_topic), report.seconds) for topic, of_topic in ids.items()}
