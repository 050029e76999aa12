"""Backports between made-up releases. Each result is run, to show that nothing is missing."""

import subprocess
import sys

import pytest

from support.git_upstream import GitUpstream
from support.workspace import source

A = "vllm/a.py"
OLD = {
    A: """
        # Licence
        import os

        from vllm import envs
        from vllm.util import kept


        def parse(text):
            return kept(text)


        def other():
            return os.sep


        class Queue:
            def __init__(self):
                self.items = []

            def push(self, item):
                self.items.append(item)
    """,
    "vllm/util.py": "def kept(text):\n    return text\n\n\n"
    "def wanders(text):\n    return text.lower().strip()\n",
    "vllm/envs.py": """
        from typing import TYPE_CHECKING

        if TYPE_CHECKING:
            VLLM_OLD: int = 1

        table = {
            "VLLM_OLD": lambda: 1,
        }


        def __getattr__(name):
            if name in table:
                return table[name]()
            raise AttributeError(name)
    """,
    "vllm/main.py": "from vllm.a import other\n\nother()\n",
}
NEW = {
    A: """
        # Licence
        import os
        import re
        import sys
        from typing import TYPE_CHECKING

        from vllm import envs
        from vllm.text.clean import squeeze, wanders
        from vllm.util import kept

        if TYPE_CHECKING:
            from vllm.main import Main

        # What is cut.
        _NOISE = re.compile("!")


        def _quiet(text):
            return _NOISE.sub("", text)


        def parse(text, main: "Main | None" = None):
            return wanders(squeeze(_quiet(kept(text))))[: envs.VLLM_LIMIT]


        def other(unrelated):
            return os.sep + sys.prefix


        class Queue:
            def __init__(self):
                self.items = []
                self.pushes = 0
                self.unrelated = 0

            def _count(self):
                self.pushes += 1

            def push(self, item):
                self._count()
                self.items.append(item)
    """,
    "vllm/util.py": "def kept(text):\n    return text or ''\n",
    "vllm/text/__init__.py": "",
    "vllm/text/clean.py": """
        # Licence
        import json
        import string


        def unrelated():
            return json


        def squeeze(text):
            return string.capwords(text)


        def wanders(text):
            return text.lower().strip()
    """,
    "vllm/envs.py": source(OLD["vllm/envs.py"])
    .replace("= 1\n", "= 1\n    VLLM_LIMIT: int = 3\n    VLLM_UNRELATED: int = 0\n")
    .replace("1,\n", '1,\n    # The most.\n    "VLLM_LIMIT": lambda: 3,\n    "VLLM_UNRELATED": lambda: 0,\n'),
    "vllm/main.py": "from vllm.a import other\n\nother(1)\n\n\nclass Main:\n    pass\n",
}


def output_of(fork, code):
    command = [sys.executable, "-BSc", code]
    return subprocess.run(command, cwd=fork.engine, capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture
def started(fork):
    return fork.start(OLD, NEW)


def test_a_function_comes_with_what_it_needs_and_no_more(started):
    report = started("backport", "v2.0", f"{A}::parse", "--json").json
    assert output_of(started, "import vllm.a; print(vllm.a.parse('A!  B c'))") == "a b"
    diff = started.git("show", "--format=", "HEAD")
    assert "unrelated" not in diff.lower() and "import sys" not in diff and "json" not in diff
    assert "from vllm.util import kept, wanders\n" in started.read(A)
    assert '\n\n# What is cut.\n_NOISE = re.compile("!")\n\n\ndef _quiet(text):\n' in started.read(A)
    assert started.read("vllm/text/clean.py").startswith("# Licence\n\nimport string\n\n\ndef squeeze")
    assert report["differing"] == ["vllm/util.py::kept"]
    assert started("check", "--json").json["findings"] == []


def test_a_method_brings_its_helper_and_its_attribute(started):
    started("backport", "2.0", "a.py::Queue::push")
    assert output_of(started, "import vllm.a; q = vllm.a.Queue(); q.push(1); print(q.pushes)") == "1"
    assert "unrelated" not in started.read(A)


def test_it_retires_at_its_release_and_comes_back(started):
    started("backport", "v2.0", f"{A}::parse", "--name", "fix")
    before = started.topics()
    report = started("v2.0", "--json")
    assert report.outcomes == {"fix": "retired"} and report.json["findings"] == []
    started("v1.0", "--no-scan")
    assert started.topics() == before


def test_local_extras_are_named_when_it_retires(started):
    started("backport", "v2.0", f"{A}::Queue.push", "--name", "fix")
    started.amend(A, "        self._count()\n", "        assert item\n        self._count()\n")
    (finding,) = started("v2.0", "--dry-run", "--json").json["findings"]
    assert (finding["rule"], finding["symbol"]) == ("local-extras", "Queue.push")
    assert "adds `assert item`." in finding["message"]


def test_a_stock_caller_that_breaks_is_an_error(started):
    (finding,) = started("backport", "v2.0", f"{A}::other", "--json", "--dry-run", code=1).json["findings"]
    assert (finding["rule"], finding["path"]) == ("broken-caller", "vllm/main.py")
    assert started.topics().keys() == {"series"}
    started("backport", "v2.0", A, "vllm/main.py")
    assert output_of(started, "import vllm.main, vllm.a; print(vllm.a.parse('A!'))") == "a"


def test_needs_that_only_types_show(fork):
    old = """
        from dataclasses import dataclass


        @dataclass
        class Request:
            size: int = 0


        def cost(request):
            return 1


        def serve(request: Request):
            return cost(request)
    """
    new = old.replace("int = 0\n", 'int = 0\n            weight: int = 2\n            """Its share."""\n')
    new = new.replace("def cost(request):", "def cost(request, factor=1):").replace(
        "return 1", "return factor"
    )
    new = new.replace("return cost(request)", "return cost(request, factor=request.weight)")
    fork.start({A: old}, {A: new})("backport", "v2.0", f"{A}::serve")
    assert fork.read(A) == source(new)


def test_it_merges_with_the_forks_topics_or_says_how_to(started):
    started.topic("sep", A, "os.sep", "os.pathsep")
    started("backport", "v2.0", f"{A}::parse")
    assert "os.pathsep" in started.read(A)
    before = started.state()
    hint = started("backport", "v2.0", f"{A}::other", code=3).err
    assert started.state() == before
    assert "unrelated" in started.git("show", hint.partition("cherry-pick ")[2].partition("`")[0])


def test_bad_requests_change_nothing(started):
    started("backport", "v2.0", f"{A}::Queue.push")
    before = started.state()
    for words, expected in [
        (["v2.0"], "What should be taken"),
        (["v1.0", A], "not later"),
        (["v2.0", "../fork.toml"], "has no file"),
        (["v2.0", f"{A}::push"], "Queue.push?"),
        (["v2.0", f"{A}::"], "names no symbol"),
        (["v2.0", "vllm/util.py::wanders"], "vllm/text/clean.py::wanders"),
        (["v2.0", "vllm/__init__.py"], "is the same"),
        (["v2.0", f"{A}::Queue.push"], "already"),
        (["v2.0", A, "--name", "A b"], "--name a-b"),
    ]:
        assert expected in started("backport", *words, code=2).err
    assert started.state() == before


def test_a_commit_from_a_git_upstream(fork, tmp_path):
    upstream = GitUpstream(tmp_path / "upstream", OLD)
    upstream.release("v1.0")
    upstream.edit("Add a helper", "def other", "def _loud(text):\n    return text.upper()\n\n\ndef other")
    upstream.edit("Change another thing", "os.sep", "os.pathsep")
    fix = upstream.edit("Shout (#12)", "return kept(text)", "return _loud(kept(text))")
    upstream.edit("Shout more", "_loud(kept(text))", "_loud(text) + '!'")
    upstream.release("v2.0")
    fork("init", "v1.0", "--upstream", upstream.path)
    assert fork("backport", fix[:10], "--json").json["brought"] == [f"{A}::_loud"]
    assert output_of(fork, "import vllm.a as a; print(a.parse('a'), a.other())") == "A /"
    fork("check")
    report = fork("v2.0", "--json")
    assert report.outcomes == {"shout": "retired"} and report.json["findings"] == []
    assert "not later" in fork("backport", fix, code=2).err
