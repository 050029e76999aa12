"""`--fix` on a small upstream, with the fixed plugin really run against each release."""

import subprocess
import sys

import pytest

from support.drift_cases import write_files

API = """\
from dataclasses import dataclass


@dataclass
class Spec:
    {ratio}: int = 1
    {queue}: int = 0{spare}


def pages(spec: Spec, block_size):
    total = block_size // spec.{ratio} + spec.{queue}
    count = min(block_size, spec.{queue}) + total
    return max(total, spec.{ratio}) * count


def split(text):
    head, tail = text[0], text[1:]
    return head, tail{length}


def pad(text{unused}):
    return text


class Runner:
    def run(self, batch{dry}):
        return batch

    def stop(self{dry}):
        pass


def drive(runner: Runner):
    runner.stop({passed})
    return runner.run(1{more})


def stays():
    pass
"""
HELPER = "\n\ndef helper(a):\n    doubled = a * 2\n    return doubled + 100\n"
OLD = {
    "vllm/__init__.py": "",
    "vllm/api.py": API.format(
        ratio="ratio", queue="slow_queue", spare="", length="", unused=", width=0", dry="", passed="", more=""
    )
    + HELPER,
}
NEW = {
    "vllm/__init__.py": "",
    "vllm/api.py": API.format(
        ratio="density",
        queue="held_queue",
        spare="\n    late_queue: int = 0",
        length=", len(text)",
        unused="",
        dry=", dry=False",
        passed="dry=True",
        more=", dry=True",
    ),
    "vllm/helpers.py": HELPER,
}
PLUGIN = """\
from vllm.api import (
    Runner,
    Spec,
    drive,
    helper,  # doubles
    split,
)


class Ours(Runner):
    def run(self, batch):
        return super().run(batch)  # as upstream does


spec: Spec = Spec(ratio=4)
first, rest = split("é!")
print("é", spec.ratio, f"{spec.ratio}", getattr(spec, "ratio", 0), rest, helper(1), drive(Ours()))
"""
FIXED = """\
from vllm.api import (
    Runner,
    Spec,
    drive,
    split,
)
from vllm.helpers import (
    helper,  # doubles
)


class Ours(Runner):
    def run(self, batch, dry=False):
        return super().run(batch, dry=dry)  # as upstream does


spec: Spec = Spec(density=4)
first, rest, _ = split("é!")
print("é", spec.density, f"{spec.density}", getattr(spec, "density", 0), rest, helper(1), drive(Ours()))
"""


@pytest.fixture
def scan(run, tmp_path, monkeypatch):
    write_files(tmp_path / "old", OLD)
    write_files(tmp_path / "new", NEW)
    monkeypatch.chdir(tmp_path)

    def scan(text, *words):
        if text:
            write_files(tmp_path, {"plugin/a.py": text})
        return run("scan", "plugin", "--old", "./old", "--new", "./new", *words)

    return scan


def output_on(release, tmp_path):
    code = "exec(open('../plugin/a.py', encoding='utf-8').read())"
    done = subprocess.run([sys.executable, "-SB", "-c", code], cwd=tmp_path / release, capture_output=True)
    return done.stdout or done.stderr


def test_the_fixes_keep_comments_and_behaviour_and_are_made_once(scan, tmp_path):
    assert scan(PLUGIN).code == 1
    before = output_on("old", tmp_path)
    assert scan(None, "--fix").code == 0
    assert (tmp_path / "plugin/a.py").read_text() == FIXED
    assert output_on("new", tmp_path) == before
    assert scan(None, "--fix", "--json").json["fixed"] == []


def test_keep_old_works_on_both_releases(scan, tmp_path):
    write_files(tmp_path, {"plugin/a.py": PLUGIN})
    before = output_on("old", tmp_path)
    assert scan(None, "--fix", "--keep-old", "--json").json["findings"] == []
    assert output_on("old", tmp_path) == output_on("new", tmp_path) == before


def test_keep_old_mends_a_name_that_is_used_through_its_module(scan, tmp_path):
    text = "from vllm import api\n\nprint(api.helper(1))\n"
    assert scan(text, "--fix", "--keep-old", "--json").json["findings"] == []
    assert output_on("old", tmp_path) == output_on("new", tmp_path) == b"102\n"


def test_keep_old_leaves_a_keyword_that_inspect_cannot_see(scan, tmp_path):
    builder = "from vllm.api import Spec\n\n\ndef build(**options):\n    return Spec(**options)\n"
    write_files(tmp_path, {"old/vllm/build.py": builder, "new/vllm/build.py": builder})
    report = scan("from vllm.build import build\n\nbuild(ratio=2)\n", "--fix", "--keep-old", "--json").json
    assert (report["fixed"], [each["rule"] for each in report["findings"]]) == ([], ["call-signature"])


@pytest.mark.parametrize("read", ["spec.ratio", 'getattr(spec, "ratio", 0)', "Spec(ratio=2)"])
def test_a_condition_that_keep_old_mends_guards_nothing(scan, read):
    text = f"from vllm.api import Spec\n\ndef f(spec: Spec):\n    if not {read}:\n        spec.ratio = 1\n"
    report = scan(text, "--fix", "--keep-old", "--json").json
    assert len(report["fixed"]) == 1
    assert [each["message"][:24] for each in report["findings"]] == ["Spec no longer has ratio"]


def test_a_diff_writes_nothing_and_applies_to_the_file_as_it_was_saved(scan, tmp_path):
    def saved(text):
        return ("\ufeff" + text.rstrip().replace("\n", "\r\n")).encode()

    result = scan(saved(PLUGIN), "--diff", "--json")
    assert (result.code, (tmp_path / "plugin/a.py").read_bytes()) == (1, saved(PLUGIN))
    subprocess.run(["git", "apply"], input=result.json["diff"].encode(), check=True, capture_output=True)
    assert (tmp_path / "plugin/a.py").read_bytes() == saved(FIXED)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("from vllm.api import helper as h  # ours\n", "from vllm.helpers import helper as h  # ours\n"),
        (
            "from vllm.api import helper, stays\n",
            "from vllm.api import stays\nfrom vllm.helpers import helper\n",
        ),
        (
            "if 1:\n\tfrom vllm.api import (stays,\n\t  helper)",
            "if 1:\n\tfrom vllm.api import (stays)\n\tfrom vllm.helpers import helper",
        ),
        ("from vllm.api import pad\npad('a', width=3)\n", "from vllm.api import pad\npad('a')\n"),
        (
            "from vllm import api\napi.helper(api.helper(1))\n",
            "from vllm import api\nfrom vllm.helpers import helper\nhelper(helper(1))\n",
        ),
        (
            "def f():\n    import vllm.api\n    return vllm.api.helper\n",
            "def f():\n    import vllm.api\n    from vllm.helpers import helper\n    return helper\n",
        ),
        ("WORKER = 'vllm.api:helper'\n", "WORKER = 'vllm.helpers:helper'\n"),
    ],
)
def test_a_small_fix(scan, tmp_path, before, after):
    assert scan(before, "--fix").code == 0
    assert (tmp_path / "plugin/a.py").read_text() == after


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        (
            "def f(spec: Spec):\n    return spec.slow_queue\n",
            "upstream now uses Spec.held_queue in its place",
        ),
        ("class Ours(Runner):\n    def stop(self):\n        pass\n", "take the parameters of Runner.stop"),
        ("pad('a', width=input())\n", "drop width, which was never read"),
        ("mock.patch('vllm.api.helper')\n", "moved to vllm.helpers.helper"),
        ("from vllm import api\nhelper = api.helper\n", "moved to vllm.helpers.helper"),
    ],
    ids=["split-in-two", "would-ignore-it", "side-effect", "patch", "name-taken"],
)
def test_what_is_not_mechanical_gets_only_a_hint(scan, tmp_path, text, hint):
    text = f"from vllm.api import Runner, Spec, pad\n{text}"
    assert [each["fix"] for each in scan(text, "--fix", "--json").json["findings"]] == [hint]
    assert (tmp_path / "plugin/a.py").read_text() == text


def test_a_like_spelling_is_no_evidence(scan, tmp_path):
    write_files(tmp_path, {"old/vllm/b.py": "SIZE_A = 1\n", "new/vllm/b.py": "SIZE_B = 2\n"})
    (finding,) = scan("from vllm.b import SIZE_A\n", "--json").json["findings"]
    assert "fix" not in finding


def test_a_renamed_flag(scan, tmp_path):
    text = "@dataclass\nclass EngineArgs:\n    size: int\n    def add(self, p):\n        p.add_argument({})"
    write_files(tmp_path / "old", {"vllm/engine/arg_utils.py": text.format("'--size', '--big'")})
    write_files(tmp_path / "new", {"vllm/engine/arg_utils.py": text.format("'--size'")})
    script = write_files(tmp_path / "plugin", {"run.sh": "vllm serve m --big=3  # --big\n"}) / "run.sh"
    script.chmod(0o755)
    assert scan(None, "--fix").code == 0
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("vllm serve m --size=3  # --big\n", 0o755)


def test_a_port_offers_the_fixes_for_the_forks_lines(fork):
    fork.start(OLD, NEW)
    fork.write("vllm/ours.py", PLUGIN)
    fork.commit("ours")
    fork("save")
    assert "scan --fix" in fork("v2.0", code=1).out
    fork("scan", "--fix")
    assert (fork.engine / "vllm/ours.py").read_text() == FIXED


def test_an_import_is_left_with_no_blank_line_or_trailing_space(scan, tmp_path):
    text = "from vllm.api import (Spec, helper,\n    helper as a, helper as b,\n    stays)\n"
    assert scan(text, "--fix").code == 0
    assert (tmp_path / "plugin/a.py").read_text().startswith("from vllm.api import (Spec,\n    stays)\nfrom")


RENAMED = """\
class {level}:
    OFF = 0
    {top} = 3


class Runner:
    def __init__(self, config):
        self.{size} = config.get_{size}()

    def buffer(self, count, dtype):
        return allocate(count, self.{size}, dtype)


def is_off(config, default):
    return config.mode == {level}.OFF and not default


def get_width():
    pass
"""


@pytest.mark.parametrize(
    ("text", "successor"),
    [
        ("from vllm.b import Level\n", "Mode"),
        ("from vllm.b import Runner\n\nRunner(1).width\n", "input_width"),
    ],
    ids=["a-member-is-gone", "the-old-value-lives-on"],
)
def test_a_successor_that_is_not_the_same_is_only_named(scan, tmp_path, text, successor):
    write_files(tmp_path, {"old/vllm/b.py": RENAMED.format(level="Level", top="PIECEWISE", size="width")})
    write_files(tmp_path, {"new/vllm/b.py": RENAMED.format(level="Mode", top="FULL", size="input_width")})
    (finding,) = scan(text, "--fix", "--json").json["findings"]
    assert successor in finding["fix"]
    assert (tmp_path / "plugin/a.py").read_text() == text
