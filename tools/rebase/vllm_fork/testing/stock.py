"""The topics' tests on stock. A red result is cached, since it changes only when the tests do."""

import hashlib
import os
import platform
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path

from vllm_fork.git.objects import Tree
from vllm_fork.progress import count, note
from vllm_fork.system.cache import cache_dir, key_of
from vllm_fork.system.records import read_cached, write_cached
from vllm_fork.testing.environment import Environment, environment_for
from vllm_fork.testing.runner import SLOW_SWITCH, file_of
from vllm_fork.testing.topics import (
    SECONDS_PER_TEST,
    TestRun,
    expanded_ids,
    is_test_file,
    run_topic_tests,
    stock_with_tests,
)
from vllm_fork.upstream.wheels import IndexChoice


def _setting(environment: Environment, stock: Tree, seconds_per_test: float) -> list[object]:
    """What can change the result of any test, apart from the fork's files."""
    packages = sorted(path.name for path in environment.folder.glob("venv/lib/*/site-packages/*.dist-info"))
    python = str(environment.python.resolve())
    harness = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    return [
        stock.oid,
        environment.folder.name,
        packages,
        python,
        platform.machine(),
        hashlib.sha256(harness).hexdigest(),
        float(seconds_per_test),
        os.environ.get(SLOW_SWITCH),
    ]


def _files_read(stock: Tree, tree: Tree, tests: Sequence[str]) -> list[object]:
    """The fork's changes to tests/ that these tests can see.

    That is all of them, except the new test files of other topics that no file in reach names.
    """
    changes = {path: (old, new) for path, old, new in stock.changes_to(tree)}
    apart = {path for path, (old, _) in changes.items() if old is None and is_test_file(path)}
    own = {file_of(name) for test in tests for name in expanded_ids(tree, test)}
    reached = (changes.keys() - apart) | own
    unread = list(reached)
    while unread:
        text = tree.read(unread.pop()) or b""
        for path in apart - reached:
            module = posixpath.basename(path).removesuffix(".py")
            if os.fsencode(module) in text:
                reached.add(path)
                unread.append(path)
    return [[path, tree.get(path)] for path in sorted(reached)]


def run_on_stock(
    tag: str,
    stock: Tree,
    fork: Tree,
    tests: Mapping[str, Sequence[str]],
    *,
    index: IndexChoice = None,
    seconds_per_test: float = SECONDS_PER_TEST,
    use_cache: bool = True,
) -> dict[str, TestRun]:
    """Only red is cached: green would retire a topic, and broken may be the machine's fault."""
    if not tests:
        return {}
    tree = stock_with_tests(stock, fork)
    environment = environment_for(tag, index)
    setting = _setting(environment, stock, seconds_per_test)
    folder = cache_dir("stock-results", environment.folder.name)
    files = {
        name: folder / f"topic-{key_of(setting, ids, _files_read(stock, tree, ids))}.json"
        for name, ids in tests.items()
    }

    runs = {}
    if use_cache:
        runs = {name: run for name, file in files.items() if (run := read_cached(file, TestRun))}
    if runs:
        note(f"Stock's results for {count(len(runs), 'topic')} come from the cache.")
    missing = {name: ids for name, ids in tests.items() if name not in runs}
    label = f"Testing {count(len(missing), 'topic')} on stock {tag}"
    fresh = run_topic_tests(tag, tree, missing, index=index, seconds_per_test=seconds_per_test, label=label)
    for name, run in fresh.items():
        if run.verdict == "failed":
            write_cached(files[name], run)
        else:
            files[name].unlink(missing_ok=True)
    return runs | fresh
