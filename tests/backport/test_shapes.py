"""Shapes of code that a backport must copy whole. With nothing unrelated, it gives upstream's very files."""

import pytest

from vllm_fork.backport.copier import Copier
from vllm_fork.code.changes import Location
from vllm_fork.git.objects import FILE, Entry, Store
from vllm_fork.git.repo import Repo

A = "vllm/a.py"
B = "vllm/b.py"
F = "def f():\n    return 0\n"
SHAPES = {
    "a decorator and a default": (
        "f",
        F,
        "X = 1\n\n\ndef d(g):\n    return g\n\n\n@d\ndef f(x=X):\n    return x\n",
    ),
    "a constant that needs a constant": ("f", F, "X = 1\nY = X + 1\n\n\ndef f():\n    return Y\n"),
    "an optional import": (
        "f",
        f"import os\n\n\n{F}",
        "import os\n\ntry:\n    import fast\nexcept ImportError:\n"
        "    fast = None\n\n\ndef f():\n    return fast\n",
    ),
    "a global that is set": ("f", F, "_seen = None\n\n\ndef f():\n    global _seen\n    _seen = 1\n"),
    "a table that is filled": ("f", F, "T = {}\nT['a'] = 1\n\n\ndef f():\n    return T\n"),
    "a property with its setter": (
        "C.f",
        "class C:\n    def f(self):\n        pass\n",
        "class C:\n    @property\n    def p(self):\n        return 1\n\n    @p.setter\n    def p(self, v):\n"
        "        pass\n\n    def f(self):\n        self.p = 2\n",
    ),
    "a new base class": (
        "C",
        "class C:\n    pass\n",
        "class Base:\n    pass\n\n\nclass C(Base):\n    pass\n",
    ),
    "a function under an if": (
        "f",
        "if 1:\n\n    def f():\n        return 0\n",
        "if 1:\n\n    def f():\n        return 1\n",
    ),
    "lazy annotations": (
        "f",
        f"import os\n\n\n{F}",
        "from __future__ import annotations\n\nimport os\nfrom typing import TYPE_CHECKING\n\n"
        "if TYPE_CHECKING:\n    from x import T\n\n\ndef f() -> T:\n    return 0\n",
    ),
    "CRLF": ("f", F.replace("\n", "\r\n"), "X = 1\r\n\r\n\r\ndef f():\r\n    return X\r\n"),
    "a submodule's import": (
        "f",
        f"import os\n\n\n{F}",
        "import os\nimport os.path\n\n\ndef f():\n    return os.path.sep\n",
    ),
    "an import in the function": (
        "f",
        {A: F, B: "X = 1\n"},
        {A: "def f():\n    from .b import Y\n\n    return Y\n", B: "X = 1\nY = 2\n"},
    ),
    "a re-export": (
        "f",
        {A: F, B: "X = 1\n"},
        {
            A: "from vllm import Y\n\n\ndef f():\n    return Y\n",
            B: "X = 1\nY = 2\n",
            "vllm/__init__.py": "from vllm.b import Y\n",
        },
    ),
    "a module's attribute": (
        "f",
        {A: F, B: "X = 1\n"},
        {A: "import vllm.b\n\n\ndef f():\n    return vllm.b.Y\n", B: "X = 1\nY = 2\n"},
    ),
    "a method of the base class": (
        "C.f",
        {
            A: "from vllm.b import B\n\n\nclass C(B):\n    def f(self):\n        pass\n",
            B: "class B:\n    X = 1\n",
        },
        {
            A: "from vllm.b import B\n\n\nclass C(B):\n    def f(self):\n        self.g()\n",
            B: "class B:\n    X = 1\n\n    def g(self):\n        pass\n",
        },
    ),
    "a class's first constructor": (
        "C.f",
        "class C:\n    def f(self):\n        pass\n",
        "class C:\n    def __init__(self):\n        self.n = 0\n\n    def f(self):\n        return self.n\n",
    ),
    "an attribute from a new local": (
        "C.f",
        "class C:\n    def __init__(self):\n        self.a = 1\n\n    def f(self):\n        pass\n",
        "class C:\n    def __init__(self):\n        self.a = 1\n        n = 2\n        self.n = n\n\n"
        "    def f(self):\n        return self.n\n",
    ),
    "an attribute from a new parameter": (
        "C.f",
        "class C:\n    def __init__(self):\n        pass\n\n    def f(self):\n        pass\n",
        "class C:\n    def __init__(self, n=0):\n        self.n = n\n\n"
        "    def f(self):\n        return self.n\n",
    ),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(Repo.create(tmp_path_factory.mktemp("repo")))


def tree_of(store, files):
    files = {"vllm/__init__.py": "", **(files if isinstance(files, dict) else {A: files})}
    entries = {path: Entry(FILE, store.write("blob", text.encode())) for path, text in files.items()}
    return store.empty_tree().edited(entries)


@pytest.mark.parametrize("shape", SHAPES)
def test_it_gives_upstreams_files(store, shape):
    symbol, old, new = SHAPES[shape]
    release, later = tree_of(store, old), tree_of(store, new)
    copier = Copier(release, later, "v2.0", release)
    copier.take_symbol(Location(A, symbol))
    copier.settle()
    for path in later.files():
        assert copier.tree.read(path).decode() == later.read(path).decode()


def test_a_name_that_comes_from_elsewhere_now_is_listed(store):
    release = tree_of(store, "from old import g\n\n\ndef f():\n    return g()\n")
    copier = Copier(
        release, tree_of(store, "from new import g\n\n\ndef f():\n    return g(1)\n"), "v2", release
    )
    copier.take_symbol(Location(A, "f"))
    copier.settle()
    assert copier.still_differing() == [Location(A, "g")]
