"""A scan that reuses the last one gives what a fresh scan gives."""

import ast
import random
from pathlib import Path

import pytest

from support.drift_cases import TAGS, Case, stock, tree_of
from vllm_fork.drift import parallel, processes, ripple, scanner
from vllm_fork.drift.folders import File
from vllm_fork.drift.scanner import scan_files
from vllm_fork.git.objects import Store
from vllm_fork.git.repo import Repo

CASES = Path(__file__).with_name("cases")
UPSTREAM = Case.read(CASES / "attributes.txt")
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


def scattered(plugin):
    """Each class and function of a case in a file of its own, so that as much as possible crosses files."""
    texts = {}
    for number, text in enumerate(text for path, text in plugin.items() if path.endswith(".py")):
        body = ast.parse(text).body
        imports = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
        parts = {node.name: [node] for node in body if isinstance(node, ast.ClassDef | ast.FunctionDef)}
        parts["rest"] = [node for node in body if not hasattr(node, "name") and node not in imports]
        for name, nodes in parts.items():
            code = "\n".join(map(ast.unparse, [*imports, *nodes]))
            used = [other for other in parts if other != name and other in code]
            head = "".join(f"from m{number}_{other} import {other}\n" for other in used)
            texts[f"m{number}_{name}"] = f"{head}{code}\n"
    return texts


def without_a_statement(text, chance):
    tree = ast.parse(text)
    blocks = [node.body for node in ast.walk(tree) if isinstance(getattr(node, "body", None), list)]
    places = [(block, index) for block in blocks for index in range(len(block))]
    block, index = chance.choice(places or [([None], 0)])
    block[index] = ast.Pass()
    return f"{ast.unparse(tree)}\n"


@pytest.mark.parametrize("name", ["overrides", "plugin_patch_classes", "plugin_dispatch"])
def test_statements_that_go_and_come_back(name, tmp_path):
    case = Case.read(CASES / f"{name}.txt")
    store = Store(Repo.create(tmp_path, bare=True))
    trees = [tree_of(store, stock(files)) for files in (case.old, case.new)]
    chance = random.Random(0)
    whole = scattered(case.plugin)
    outcomes = set()
    for _ in range(12):
        edited = chance.choice(list(whole))
        for texts in (whole, whole | {edited: without_a_statement(whole[edited], chance)}):
            fresh = scan_files(*trees, files_of(texts), **TAGS)
            assert scan_files(*trees, files_of(texts), **TAGS, incremental=True) == fresh, texts[edited]
            outcomes.add(tuple(fresh.findings))
    assert len(outcomes) > 2


@pytest.mark.parametrize("edited", ["base", "heir"])
def test_a_method_that_the_other_file_never_names(edited, tmp_path):
    case = Case.read(CASES / "overrides.txt")
    store = Store(Repo.create(tmp_path, bare=True))
    trees = [tree_of(store, stock(files)) for files in (case.old, case.new)]
    lacking = {
        "base": "from vllm.core import Manager\nclass Base(Manager):\n    def free(self):\n        pass\n",
        "heir": "from base import Base\nclass Heir(Base):\n    def other(self):\n        pass\n",
    }
    mended = lacking | {edited: f"{lacking[edited]}    def reset(self):\n        pass\n"}
    for texts, rules in (
        (lacking, ["new-abstract-method"]),
        (mended, []),
        (lacking, ["new-abstract-method"]),
    ):
        findings = scan_files(*trees, files_of(texts), **TAGS, incremental=True).findings
        assert [finding.rule for finding in findings] == rules


def test_a_base_that_stops_patching(tmp_path):
    case = Case.read(CASES / "plugin_patch_classes.txt")
    store = Store(Repo.create(tmp_path, bare=True))
    trees = [tree_of(store, stock(files)) for files in (case.old, case.new)]
    patching = scattered(case.plugin)
    idle = patching | {"m0_Patch": patching["m0_Patch"].replace("setattr(", "print(")}
    scans = [scan_files(*trees, files_of(texts), **TAGS, incremental=True) for texts in (patching, idle)]
    assert scans[1] == scan_files(*trees, files_of(idle), **TAGS)
    assert len(scans[1].findings) < len(scans[0].findings)


def test_an_edit_reaches_only_the_files_that_use_what_changed():
    texts = {name: forms[0] for name, forms in FORMS.items()}
    earlier = {file.path: file.text for file in files_of(texts)}

    def reached(source):
        return sorted(ripple.reached(files_of(texts | {"source": source}), earlier, [], {}))

    assert reached(f"# A comment.\n{texts['source']}\n\ndef other():\n    pass\n") == ["source.py"]
    assert reached(FORMS["source"][2]) == ["base.py", "source.py", "user.py"]
