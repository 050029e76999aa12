"""Upstream's own tests on stock and on the fork: nothing that passed may fail.

The fork goes first, and stock runs only what did not pass there. Each file's results are cached for its tree,
so a run that was cut short resumes.
"""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from vllm_fork.git.objects import Tree
from vllm_fork.progress import Bar, count
from vllm_fork.system.cache import cache_dir, key_of
from vllm_fork.system.records import read_cached, write_cached
from vllm_fork.testing.causes import cause_of, causes_of
from vllm_fork.testing.environment import Environment, environment_for
from vllm_fork.testing.related import Related, common_imports
from vllm_fork.testing.runner import FileRunner, Options, Result, file_runner, function_of
from vllm_fork.testing.topics import reason_of
from vllm_fork.testing.worktree import checked_out
from vllm_fork.upstream.wheels import IndexChoice

_GIVE_UP_AFTER = 4
_CRASHES_PER_FILE = 2
_CACHE_FORMAT = 2
_GONE = "The fork no longer has this test."


@dataclass
class UpstreamComparison:
    related: Related
    passed: int = 0  # On the fork.
    could_not_run: int = 0  # Tests that pass on neither side here.
    regressions: dict[str, Result] = field(default_factory=dict)
    unstable: list[str] = field(default_factory=list)
    uncollectable: list[str] = field(default_factory=list)  # Files, on stock.
    not_reached: list[str] = field(default_factory=list)  # Files.
    causes: Counter[str] = field(default_factory=Counter)  # Of `could_not_run`.
    file_causes: Counter[str] = field(default_factory=Counter)  # Of `uncollectable`.

    def to_json(self) -> dict[str, Any]:
        return {
            "files": self.related.files,
            "passed": self.passed,
            "could_not_run": self.could_not_run,
            "could_not_run_causes": dict(self.causes.most_common()),
            "regressions": [
                {"test": name, "outcome": result.outcome, "reason": reason_of(result)}
                for name, result in self.regressions.items()
            ],
            "unstable": self.unstable,
            "uncollectable_files": self.uncollectable,
            "uncollectable_causes": dict(self.file_causes.most_common()),
            "files_not_reached": self.not_reached,
            "touched_files_without_tests": self.related.untested,
        }


class _OutOfTime(Exception):
    pass


class _FileRun(msgspec.Struct):
    """One file on one tree. A result's text is one line."""

    results: dict[str, Result] = {}
    left_out: set[str] = set()
    uncollectable: Result | None = None  # The file, or a class in it.
    has_collected: bool = True

    @property
    def passed(self) -> set[str]:
        return {name for name, result in self.results.items() if result.outcome == "passed"}


@dataclass
class _Side:
    tree: Tree
    runner: FileRunner
    options: Options
    setting: list[object]
    use_cache: bool

    def _run(
        self, file: str, options: Options, left_out: Collection[str], passed: Collection[str]
    ) -> _FileRun:
        if not self.tree.get(file):
            return _FileRun(uncollectable=Result("error", _GONE))
        if time.monotonic() >= options.deadline:
            raise _OutOfTime
        report = self.runner.run(file, options, left_out, passed)
        if report.out_of_time:
            raise _OutOfTime
        run = _FileRun(left_out=report.left_out, has_collected=report.has_collected)
        for name, result in report.results.items():
            run.results[name] = Result(result.outcome, result.text and reason_of(result))
        if (why := report.why_uncollectable(file)) is not None:
            run.uncollectable = Result("error", reason_of(Result("error", why)))
        return run

    def survey(self, file: str, passed: Collection[str] = ()) -> _FileRun:
        """The tests that are not in `passed`, at the least cost."""
        key = key_of(self.setting, self.tree.oid, file, sorted(passed))
        memo = cache_dir("stock-results", self.runner.environment.folder.name, f"file-{key}.json")
        if self.use_cache and (run := read_cached(memo, _FileRun)):
            return run
        run = self._run(file, replace(self.options, give_up_after=_GIVE_UP_AFTER, brief=True), (), passed)
        if run.has_collected:  # If pytest did not get that far, the fault may be the machine's.
            write_cached(memo, run)
        return run

    def retry(self, file: str, left_out: Collection[str]) -> _FileRun:
        """The whole file, since a test may lean on those before it."""
        return self._run(file, self.options, left_out, ())


def _exception(result: Result) -> str:
    return result.text.partition(":")[0]


def _fails_another_way(stock: _FileRun, fork: _FileRun) -> bool:
    """Then a test may have failed on stock only for want of those that were left out."""
    for name in stock.results.keys() - stock.passed:
        if name in fork.results and _exception(fork.results[name]) != _exception(stock.results[name]):
            return True
    return False


def _lost(stock: _FileRun, fork: _FileRun) -> list[str]:
    """What passes on stock and not on the fork."""
    passed = fork.passed
    # Some tests name their cases at random, so a case may pass under a new name.
    renamed = Counter(map(function_of, passed - stock.results.keys() - stock.left_out))
    lost = []
    for name in sorted(stock.passed - passed):
        if name not in fork.results and renamed[function_of(name)] > 0:
            renamed[function_of(name)] -= 1
        else:
            lost.append(name)
    return lost


@dataclass
class _Comparer:
    stock: _Side
    fork: _Side
    comparison: UpstreamComparison

    def _on_stock(self, file: str, fork: _FileRun) -> _FileRun:
        passed = fork.passed
        is_edited = self.stock.tree.get(file) != self.fork.tree.get(file)
        if passed and len(passed) == len(fork.results) and not (fork.uncollectable or is_edited):
            return _FileRun(left_out=passed)
        stock = self.stock.survey(file, passed)
        if passed and _fails_another_way(stock, fork):
            return self.stock.survey(file)
        return stock

    def compare(self, file: str) -> None:
        fork = self.fork.survey(file)
        stock = self._on_stock(file, fork)
        hopeless = stock.results.keys() - stock.passed - fork.passed
        if suspects := _lost(stock, fork):
            self._confirm(file, suspects, fork, hopeless)
        self.comparison.passed += len(fork.passed)
        self.comparison.could_not_run += len(hopeless)
        causes = causes_of(stock.results)
        self.comparison.causes.update(causes[name] for name in hopeless)
        if not (stock.results or stock.left_out or fork.passed):
            self.comparison.uncollectable.append(file)
            self.comparison.file_causes[cause_of(stock.uncollectable or Result("skipped"))] += 1

    def _confirm(self, file: str, suspects: list[str], first: _FileRun, left_out: Collection[str]) -> None:
        """A suspect is cleared only by passing on the fork at a second try, or now failing on stock too."""
        fork = first
        stock = _FileRun()
        with suppress(_OutOfTime):
            fork = self.fork.retry(file, left_out)
            if not fork.passed.issuperset(suspects):
                stock = self.stock.retry(file, left_out)
        cleared = fork.passed | (stock.results.keys() - stock.passed)
        missing = fork.uncollectable or Result("error", _GONE)
        for name in suspects:
            if name in cleared:
                self.comparison.unstable.append(name)
            else:
                self.comparison.regressions[name] = fork.results.get(name, missing)


def _setting(environment: Environment, options: Options) -> list[object]:
    """What can change a test's result, apart from its tree."""
    packages = sorted(path.name for path in environment.folder.glob("venv/lib/*/site-packages/*.dist-info"))
    models = []
    if options.models:
        models = sorted(map(str, options.models.glob("*/snapshots/*/**/*")))
    return [_CACHE_FORMAT, packages, models, float(options.seconds_per_test)]


def compare_upstream_tests(
    tag: str,
    stock: Tree,
    fork: Tree,
    related: Related,
    *,
    seconds_per_test: float,
    seconds: float,
    index: IndexChoice = None,
    models: Path | None = None,
    use_cache: bool = True,
) -> UpstreamComparison:
    comparison = UpstreamComparison(related)
    if not related.files:
        return comparison
    environment = environment_for(tag, index)
    deadline = time.monotonic() + seconds
    options = Options(
        seconds_per_test, deadline, survey=True, crashes_per_file=_CRASHES_PER_FILE, models=models
    )
    setting = _setting(environment, options)
    modules = common_imports(stock)

    @contextmanager
    def side(tree: Tree, purpose: str) -> Iterator[_Side]:
        with (
            checked_out(environment, tree, purpose) as folder,
            file_runner(environment, folder, options, modules) as runner,
        ):
            yield _Side(tree, runner, options, setting, use_cache)

    with (
        side(stock, "upstream-stock") as on_stock,
        side(fork, "upstream-fork") as on_fork,
        Bar(f"Running upstream's tests in {count(len(related.files), 'file')}", len(related.files)) as bar,
    ):
        comparer = _Comparer(on_stock, on_fork, comparison)
        for done, file in enumerate(related.files, 1):
            try:
                comparer.compare(file)
            except _OutOfTime:
                comparison.not_reached.append(file)
            bar.show(done)
    return comparison
