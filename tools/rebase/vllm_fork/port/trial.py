"""All that `test` does: run tests on stock and on the working tree, and keep the results as evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_fork.port.evidence import has_cuts_elsewhere, recording
from vllm_fork.port.stop import opened_even_at_stop, series_at_stop
from vllm_fork.progress import count, first_of, note
from vllm_fork.series.commits import change_of
from vllm_fork.series.fork import Fork
from vllm_fork.series.topic import Topic
from vllm_fork.testing.evidence import TopicResult, id_on_disk
from vllm_fork.testing.regressions import UpstreamComparison, compare_upstream_tests
from vllm_fork.testing.related import related_tests
from vllm_fork.testing.stock import run_on_stock
from vllm_fork.testing.topics import TestRun, run_topic_tests


@dataclass(frozen=True)
class TopicRuns:
    """One topic's tests on both sides. A topic without tests has no runs."""

    topic: Topic
    stock: TestRun | None
    fork: TestRun | None

    @property
    def problem(self) -> str | None:
        if not self.stock or not self.fork:
            return None if self.topic.trailer("Test") else "it has no Test: trailer"
        if self.fork.verdict != "passed":
            return "its tests do not pass on the fork"
        if self.stock.verdict == "passed":
            return "its tests pass on stock, so they do not show the fault, or this release does not need it"
        if self.stock.verdict == "broken":
            return "on stock its tests end in an error, not in a failed assertion"
        return None

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.topic.name,
            "ok": self.problem is None,
            "problem": self.problem,
            "tests": list(self.topic.tests),
            "stock": self.stock and self.stock.to_json(),
            "fork": self.fork and self.fork.to_json(),
        }


def _results(rows: Sequence[TopicRuns]) -> list[TopicResult]:
    return [
        TopicResult(row.topic.name, row.topic.tests, row.stock.brief, row.fork.brief)
        for row in rows
        if row.stock and row.fork
    ]


class Trial:
    """The fork's lock is held only while the tree is read, since tests may take an hour."""

    def __init__(self, fork: Fork, names: list[str]) -> None:
        with opened_even_at_stop(fork) as (engine, stop):
            series = series_at_stop(engine, stop) if stop else engine.series()
            if stop and not names:
                names = [stop.topic]
            self._topics = series.select(names)
            self._tree = engine.working_tree()
            self.tree_id = id_on_disk(engine, self._tree)
        self._fork = fork
        self._index = fork.config.wheel_index
        self._engine = engine
        self._is_at_stop = stop is not None
        self._is_whole_series = not names
        self._stock = engine.store.tree_of(series.base)
        self.pin = series.pin
        self.uncommitted = engine.store.tree_of(series.head).changed_paths(self._tree)
        if self.uncommitted:
            note(f"Testing with uncommitted changes to {first_of(self.uncommitted)}.")

    def run_topics(self, seconds_per_test: float, use_cache: bool) -> list[TopicRuns]:
        tag = self.pin.tag
        tests = {topic.name: topic.tests for topic in self._topics if topic.tests}
        options: dict[str, Any] = {"index": self._index, "seconds_per_test": seconds_per_test}
        on_stock = run_on_stock(tag, self._stock, self._tree, tests, use_cache=use_cache, **options)
        label = f"Testing {count(len(tests), 'topic')} on the fork"
        on_fork = run_topic_tests(tag, self._tree, tests, label=label, **options)
        rows = [TopicRuns(topic, on_stock.get(topic.name), on_fork.get(topic.name)) for topic in self._topics]
        with recording(self._fork, tag, self.tree_id) as evidence:
            evidence.add_results(_results(rows))
        return rows

    def may_need_a_fit(self, rows: Sequence[TopicRuns]) -> list[str]:
        """The failed topics that have cuts for other releases, which an ordinary edit would reach."""
        if self._is_at_stop:
            return []
        failed = [result.name for result in _results(rows) if result.failure]
        return [name for name in failed if has_cuts_elsewhere(self._engine, self.pin, name)]

    def run_upstream(
        self, seconds_per_test: float, seconds: float, models: Path | None = None, use_cache: bool = True
    ) -> UpstreamComparison:
        touched = set(self.uncommitted)
        for topic in self._topics:
            change = change_of(self._engine.store, topic)
            touched.update(change.before.changed_paths(change.after))
        comparison = compare_upstream_tests(
            self.pin.tag,
            self._stock,
            self._tree,
            related_tests(self._stock, touched),
            seconds_per_test=seconds_per_test,
            seconds=seconds,
            models=models,
            use_cache=use_cache,
            index=self._index,
        )
        with recording(self._fork, self.pin.tag, self.tree_id) as evidence:
            is_whole = self._is_whole_series and not comparison.not_reached
            evidence.add_regressions(comparison.regressions, replace=is_whole)
        return comparison
