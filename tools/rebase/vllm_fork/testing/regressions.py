"""Upstream's own tests on stock and on the fork: nothing that passed may fail."""

import hashlib
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vllm_fork.git.objects import Tree
from vllm_fork.progress import count, note
from vllm_fork.system.cache import cache_dir, read_memo, write_memo
from vllm_fork.testing.environment import Environment, environment_for
from vllm_fork.testing.related import Related
from vllm_fork.testing.runner import Options, PytestReport, Result, file_of, run_tests
from vllm_fork.testing.topics import reason_of
from vllm_fork.testing.worktree import checked_out
from vllm_fork.upstream.wheels import ANY_WHEEL, WheelPin

_FILES_PER_PROCESS = 40
_GIVE_UP_AFTER = 4
_CRASHES_PER_FILE = 2
_CACHE_FORMAT = 1


@dataclass
class UpstreamComparison:
    related: Related
    passed: int = 0  # On both sides.
    could_not_run: int = 0  # Tests that do not pass on stock here.
    regressions: dict[str, Result] = field(default_factory=dict)
    unstable: list[str] = field(default_factory=list)
    uncollectable: list[str] = field(default_factory=list)  # Files, on stock.
    not_reached: list[str] = field(default_factory=list)  # Files.

    def to_json(self) -> dict[str, Any]:
        return {
            "files": self.related.files,
            "passed": self.passed,
            "could_not_run": self.could_not_run,
            "regressions": [
                {"test": name, "outcome": result.outcome, "reason": reason_of(result)}
                for name, result in self.regressions.items()
            ],
            "unstable": self.unstable,
            "uncollectable_files": self.uncollectable,
            "files_not_reached": self.not_reached,
            "touched_files_without_tests": self.related.untested,
        }


def _function(name: str) -> str:
    return name.partition("[")[0]


@dataclass
class _Comparer:
    environment: Environment
    stock: Tree
    fork: Tree
    options: Options
    comparison: UpstreamComparison

    def _run(
        self, tree: Tree, wanted: Collection[str], label: str, left_out: Collection[str] = ()
    ) -> PytestReport:
        if not wanted or time.monotonic() >= self.options.deadline:
            return PytestReport(out_of_time=bool(wanted))
        options = self.options
        if tree is self.stock:
            options = replace(options, give_up_after=_GIVE_UP_AFTER)
        with checked_out(self.environment, tree) as folder:
            return run_tests(self.environment, folder, wanted, options, label, left_out)

    def _memo(self, file: str) -> Path:
        key = f"{_CACHE_FORMAT} {self.stock.oid} {self.options.seconds_per_test:g} {file}"
        name = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:24]
        return cache_dir("stock-results", self.environment.folder.name, f"{name}.json")

    def _on_stock(self, files: Sequence[str], label: str) -> dict[str, dict[str, bool]]:
        """For each file that was run to its end, now or earlier: whether each of its tests passed."""
        known = {}
        for file in files:
            if (results := read_memo(self._memo(file), dict)) is not None:
                known[file] = results
        missing = [file for file in files if file not in known]
        report = self._run(self.stock, missing, f"{label} on stock")
        if report.uncollectable and not report.collected:
            why = reason_of(Result("error", next(iter(report.uncollectable.values()))))
            note(f"None of these files loads on stock: {why}")
        for file in missing:
            names = [name for name in report.collected if file_of(name) == file]
            if report.out_of_time and not (names and all(name in report.results for name in names)):
                continue
            known[file] = {name: report.passed(name) for name in names}
            if report.collected:  # If pytest did not even start, the fault is not this file's.
                write_memo(self._memo(file), known[file])
        return known

    def compare(self, files: Sequence[str], label: str) -> None:
        stock = self._on_stock(files, label)
        good = [name for results in stock.values() for name, passed in results.items() if passed]
        bad = [name for results in stock.values() for name, passed in results.items() if not passed]
        present = {file for file in map(file_of, good) if self.fork.get(file)}
        fork = self._run(self.fork, present, f"{label} on the fork", bad)
        # Some tests name their cases at random, so a case may pass under a new name.
        renamed = Counter(_function(name) for name in fork.results.keys() - set(good) if fork.passed(name))
        suspects = {}
        unfinished = {file for file in files if file not in stock}
        for name in good:
            if fork.passed(name):
                self.comparison.passed += 1
            elif name not in fork.collected and renamed[_function(name)] > 0:
                renamed[_function(name)] -= 1
                self.comparison.passed += 1
            elif name not in fork.results and fork.out_of_time:
                unfinished.add(file_of(name))
            else:
                why = fork.why_uncollectable(name) or "The fork no longer has this test."
                suspects[name] = fork.results.get(name, Result("error", why))
        self.comparison.could_not_run += len(bad)
        self.comparison.uncollectable += [file for file, results in stock.items() if not results]
        self.comparison.not_reached += sorted(unfinished)
        self._confirm(suspects, bad)

    def _confirm(self, suspects: dict[str, Result], left_out: Collection[str]) -> None:
        """A suspect is cleared only by passing on the fork at a second try, or now failing on stock too.

        Whole files run again, since a test may lean on those before it.
        """
        files = {file for file in map(file_of, suspects) if self.fork.get(file)}
        fork = self._run(self.fork, files, f"Trying {count(len(files), 'file')} again on the fork", left_out)
        files = {file_of(name) for name in suspects if not fork.passed(name)}
        stock = self._run(self.stock, files, f"Trying {count(len(files), 'file')} again on stock", left_out)
        for name, result in suspects.items():
            if fork.passed(name) or (name in stock.results and not stock.passed(name)):
                self.comparison.unstable.append(name)
            else:
                self.comparison.regressions[name] = result


def compare_upstream_tests(
    tag: str,
    stock: Tree,
    fork: Tree,
    related: Related,
    *,
    seconds_per_test: float,
    seconds: float,
    index: str | None = None,
    wheel_pin: WheelPin = ANY_WHEEL,
) -> UpstreamComparison:
    comparison = UpstreamComparison(related)
    if not related.files:
        return comparison
    environment = environment_for(tag, index, wheel_pin)
    deadline = time.monotonic() + seconds
    options = Options(seconds_per_test, deadline, survey=True, crashes_per_file=_CRASHES_PER_FILE)
    comparer = _Comparer(environment, stock, fork, options, comparison)
    for start in range(0, len(related.files), _FILES_PER_PROCESS):
        files = related.files[start : start + _FILES_PER_PROCESS]
        label = f"Running upstream's test files {start + 1} to {start + len(files)} of {len(related.files)}"
        comparer.compare(files, label)
    return comparison
