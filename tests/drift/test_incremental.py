"""A scan that reuses the last one gives what a fresh scan gives."""

import random
from pathlib import Path

import pytest

from support.drift_cases import TAGS, Case, stock, tree_of
from vllm_fork.drift import parallel, processes, ripple, scanner
from vllm_fork.drift.folders import File
from vllm_fork.drift.scanner import scan_files
from vllm_fork.git.objects import Store
from vllm_fork.git.repo import Repo

UPSTREAM = Case.read(Path(__file__).with_name("cases") / "attributes.txt")
# Each file has forms that change what the others mean.
FORMS = {
    "source": [
        "from vllm.tables import Tables as T\n\n\ndef make():\n    return T()\n",
        "from vllm.tables import Other as T\n\n\ndef make():\n    return T()\n",
        "from vllm.tables import Tables as T\n\n\ndef make():\n    return 1\n",
    ],
    "base": [
        "from source import make\n\n\nclass Base:\n"
        "    def __init__(self):\n        made = make()\n        self.kept = made\n",
        "class Base:\n    kept = None\n",
    ],
    "user": [
        "from base import Base\n\n\nclass User(Base):\n    def go(self):\n        return self.kept.sizes\n"
    ],
    "mixin": ["class Mixin:\n    def go(self):\n        return self.index\n"],
    "host": [
        "from mixin import Mixin\nfrom vllm.tables import Runner\nclass Host(Mixin, Runner):\n    pass\n",
        "from mixin import Mixin\nfrom vllm.tables import Runner\nclass Host(Mixin, Runner):\n index = 1\n",
        "",
    ],
    # It changes the verdict on a file that does not import it.
    "launcher": [
        "",
        "import user\n",
        "import vllm\n\nif vllm.__version__ < '0':\n    import user\n",
    ],
    "patch": ["", "from vllm.tables import Tables\n\nTables.sizes = []\n"],
}


def files_of(texts):
    return [File(f"{name}.py", text, [name], Path(name)) for name, text in sorted(texts.items())]


@pytest.mark.parametrize(("seed", "as_large"), [(0, False), (1, False), (2, True)])
def test_any_series_of_edits(seed, as_large, tmp_path, monkeypatch):
    if as_large:
        monkeypatch.setattr(scanner, "_MIN_FOCUSED_CHARACTERS", 0)
        monkeypatch.setattr(parallel, "is_worthwhile", lambda modules: processes.is_available())
    store = Store(Repo.create(tmp_path, bare=True))
    trees = [tree_of(store, stock(files)) for files in (UPSTREAM.old, UPSTREAM.new)]
    chance = random.Random(seed)
    texts = {name: forms[0] for name, forms in FORMS.items()}
    outcomes = set()
    for _ in range(25):
        fresh = scan_files(*trees, files_of(texts), **TAGS)
        assert scan_files(*trees, files_of(texts), **TAGS, incremental=True) == fresh
        outcomes.add(tuple(fresh.findings))
        name = chance.choice(list(FORMS))
        texts[name] = "\n" * chance.randrange(2) + chance.choice(FORMS[name])
    assert len(outcomes) > 2


def test_an_edit_reaches_only_the_files_that_use_what_changed():
    texts = {name: forms[0] for name, forms in FORMS.items()}
    earlier = {file.path: file.text for file in files_of(texts)}

    def reached(source):
        return sorted(ripple.reached(files_of(texts | {"source": source}), earlier, [], {}))

    assert reached(f"# A comment.\n{texts['source']}\n\ndef other():\n    pass\n") == ["source.py"]
    assert reached(FORMS["source"][2]) == ["base.py", "source.py", "user.py"]
