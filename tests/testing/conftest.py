from textwrap import dedent

import pytest

from support.fake_release import TAG, publish_release, publish_test_requirements
from support.machine import isolate
from vllm_fork.git.objects import FILE, Entry
from vllm_fork.upstream.archives import ArchiveSource


@pytest.fixture(scope="session")
def _shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture
def index(monkeypatch, _shared):
    """One index and one cache for all these tests, so that the environment is built once."""
    index = isolate(monkeypatch, _shared)
    if not (index.folder / "simple/vllm").exists():
        publish_release(index)
        publish_test_requirements(index)
    return index


@pytest.fixture
def stock(index):
    source = ArchiveSource()
    return source.fetch(source.resolve(TAG)).tree


@pytest.fixture
def tree_with(stock):
    """Stock with files set, or removed where the text is None."""

    def edit(files, base=stock):
        def entry(text):
            return None if text is None else Entry(FILE, base.store.write("blob", dedent(text).encode()))

        return base.edited({path: entry(text) for path, text in files.items()})

    return edit
