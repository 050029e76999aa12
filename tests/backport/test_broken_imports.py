"""Code that cannot be imported on the pin, as a backport by hand leaves it."""

import pytest

from vllm_fork.git.objects import FILE, Entry, Store
from vllm_fork.git.repo import Repo
from vllm_fork.series.imports import broken_imports

A = "vllm/a.py"
STOCK = {
    "vllm/__init__.py": "",
    A: "import os\n\n\ndef f():\n    return os.sep\n",
    "vllm/b.py": "from vllm.a import f\n",
    "vllm/c.py": "import typing\nif typing.TYPE_CHECKING:\n    from x import Typed\n"
    "try:\n    import y\nfinally:\n    Z = 1\n",
    "vllm/star.py": "from vllm.c import *\n",
    "vllm/table.py": "T = {'A': 1}\ndef __getattr__(name):\n"
    "    if name in T:\n        return T[name]\n    raise AttributeError\n",
    "vllm/proxy.py": "import os\ndef __getattr__(name):\n    return getattr(os, name)\n",
    "vllm/ops.py": "import vllm._C\nfrom vllm.c import stale\n",
}


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    return edited(Store(Repo.create(tmp_path_factory.mktemp("repo"))).empty_tree(), STOCK)


def edited(tree, files):
    def entry(text):
        return None if text is None else Entry(FILE, tree.store.write("blob", text.encode()))

    return tree.edited({path: entry(text) for path, text in files.items()})


@pytest.mark.parametrize(
    ("text", "symbols"),
    [
        ("from vllm.c import (\n    Z,\n    later,\n)", ["vllm.c.later"]),
        ("from .c import later", ["vllm.c.later"]),
        ("from vllm import later", ["vllm.later"]),
        ("import vllm.later.module", ["vllm.later.module"]),
        ("def g():\n    from vllm.later import x", ["vllm.later"]),
        ("from vllm.c import Typed", ["vllm.c.Typed"]),
        ("from vllm.star import Z, later", ["vllm.star.later"]),
        ("from vllm import table\ntable.A, table.B", ["vllm.table.B"]),
        ("def g():\n    return helper()", ["vllm.new.helper"]),
        ("try:\n    from vllm.c import later\nexcept KeyError:\n    pass", ["vllm.c.later"]),
        ("try:\n    from vllm.c import later\nexcept ImportError:\n    later = None", []),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from vllm.c import later", []),
        ("from vllm.c import later  # drift: ignore", []),
        ("from vllm import _C, c\nfrom vllm._C import op\nfrom vllm.proxy import sep\nimport elsewhere", []),
        ("from vllm import c\ndef g(c):\n    return c.later", []),
    ],
)
def test_a_new_file(stock, text, symbols):
    assert [each.symbol for each in broken_imports(stock, edited(stock, {"vllm/new.py": text}))] == symbols


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({A: "def renamed():\n    pass\n"}, [("vllm/b.py", "vllm.a.f")]),
        ({A: None}, [("vllm/b.py", "vllm.a")]),
        ({A: STOCK[A].removeprefix("import os\n")}, [(A, "vllm.a.os")]),
        ({A: f"from vllm.b import f as g\n{STOCK[A]}"}, [(A, "vllm.b")]),
        ({"vllm/ops.py": f"{STOCK['vllm/ops.py']}X = 1\n"}, []),
    ],
)
def test_a_change_to_stock(stock, files, found):
    assert [(each.path, each.symbol) for each in broken_imports(stock, edited(stock, files))] == found


def test_import_scan_and_check_all_catch_it(fork, tmp_path):
    fork.start(STOCK)
    patch = "--- a/vllm/a.py\n+++ b/vllm/a.py\n@@ -1,2 +1,3 @@\n import os\n+from vllm.c import later\n \n"
    (tmp_path / "fix.patch").write_text(patch)
    for command in (
        ["import", tmp_path / "fix.patch", "--dry-run"],
        ["import", tmp_path / "fix.patch"],
        ["scan"],
        ["check"],
    ):
        findings = fork(*command, "--json", code=1).json["findings"]
        assert [(each["path"], each["line"]) for each in findings if each["rule"] == "broken-import"] == [
            (A, 2)
        ]
