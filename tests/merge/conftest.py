import pytest

from support.workspace import source
from vllm_fork.code.changes import ChangeMap
from vllm_fork.git.objects import FILE, Entry, Store
from vllm_fork.git.repo import Repo
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change


@pytest.fixture
def merge(tmp_path):
    """Merges a topic's files and upstream's. Text alone stands for the file a.py; None removes a file."""
    store = Store(Repo.create(tmp_path / "repo", bare=True))

    def edited(tree, files):
        def entry(content):
            data = content if isinstance(content, bytes) else source(content).encode()
            return Entry(FILE, store.write("blob", data))

        files = files if isinstance(files, dict) else {"vllm/a.py": files}
        return tree.edited({path: None if text is None else entry(text) for path, text in files.items()})

    def run(base, topic, upstream):
        old = edited(edited(store.empty_tree(), {"vllm/__init__.py": ""}), base)
        new = edited(old, upstream)
        return carry(Change(old, edited(old, topic)), new, ChangeMap(old, new))

    return run
