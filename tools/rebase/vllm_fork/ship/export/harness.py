"""The fork's own test harness, which no pull request may hold.

Upstream's CI runs none of it, and a hook refuses tests that no job runs. The harness is `tests/fork/`,
whatever a topic marked `Inappropriate` adds below `tests/`, and every new test that imports any of that.
"""

import posixpath
from dataclasses import replace

from vllm_fork.git.objects import Commit, Store, Tree
from vllm_fork.series.commits import change_of
from vllm_fork.series.topic import Series, Topic
from vllm_fork.ship.export.selection import imported_files

_TESTS = "tests/"
_FORK_TESTS = "tests/fork/"


def is_inappropriate(topic: Topic) -> bool:
    return (topic.trailer("Upstream-Status") or "").lower().startswith("inappropriate")


def _new_tests(stock: Tree, store: Store, topic: Topic) -> list[str]:
    """The files below tests/ that the topic touches and upstream lacks."""
    change = change_of(store, topic)
    paths = [path for path, _, _ in change.before.changes_to(change.after)]
    return [path for path in paths if path.startswith(_TESTS) and stock.get(path) is None]


def harness_files(store: Store, series: Series) -> set[str]:
    stock = store.tree_of(series.base)
    found: set[str] = set()
    folders = [_FORK_TESTS]
    for topic in series.topics:
        change = change_of(store, topic)
        for path in _new_tests(stock, store, topic):
            is_added = change.before.get(path) is None
            if is_added and is_inappropriate(topic):
                found.add(path)
                folder = posixpath.dirname(path)
                # A conftest.py gives fixtures to its whole folder, with no import.
                if posixpath.basename(path) == "conftest.py" and not stock.files(folder):
                    folders.append(f"{folder}/")
        for path in _new_tests(stock, store, topic):
            if path.startswith(tuple(folders)) or found & imported_files(path, change.after.read(path)):
                found.add(path)
    return found


def without_harness(store: Store, series: Series, harness: set[str]) -> Series:
    """The same topics without these files. A topic that held nothing else is left empty."""
    topics = []
    parent = series.base
    for topic in series.topics:
        tree = store.tree_of(topic.commit).edited(dict.fromkeys(harness))
        commit = store.write_commit(Commit(tree.oid, (parent,), topic.author, topic.message))
        topics.append(replace(topic, commit=commit, parent=parent))
        parent = commit
    return replace(series, topics=tuple(topics))
