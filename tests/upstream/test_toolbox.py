import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.fake_index import FakeIndex
from vllm_fork.errors import CannotRun
from vllm_fork.upstream import toml, toolbox
from vllm_fork.upstream.wheels import official_wheel


@pytest.fixture
def require(index, monkeypatch):
    """Asks for a made-up library as a new process would."""
    monkeypatch.setitem(toolbox.LIBRARIES, "madeup", "madeup>=2")
    before = list(sys.path)

    def forget():
        sys.path[:] = before
        for name in ("madeup", "needed"):
            sys.modules.pop(name, None)

    yield lambda: forget() or toolbox.require("madeup")
    forget()


def test_a_library_is_installed_once_in_the_newest_version_that_fits(index, require, monkeypatch, tmp_path):
    monkeypatch.setattr(toolbox, "_SELF_CONTAINED", ["madeup"])
    index.publish_wheel("1", {"madeup.py": "version = '1'"}, package="madeup")
    with pytest.raises(CannotRun, match="no wheel of madeup>=2"):
        require()
    for version, tag in (
        ("2", "py3-none-any"),
        ("3", "py2.py3-none-any"),
        ("4rc1", "py3-none-any"),
        ("5", "py3-none-win32"),
    ):
        index.publish_wheel(version, {"madeup.py": f"version = '{version}'"}, package="madeup", tag=tag)
    assert require().version == "3"
    Path(require().__file__).write_text("damaged")
    assert require().version == "3"
    shutil.rmtree(index.folder)
    assert Path(require().__file__).is_relative_to(tmp_path / "cache")


def test_a_library_with_dependencies_comes_through_uv_and_pips_settings(index, require):
    index.publish_wheel(
        "2", {"madeup.py": "from needed import *"}, package="madeup", metadata="Requires-Dist: needed\n"
    )
    index.publish_wheel("1", {"needed.py": "answer = 42"}, package="needed")
    assert require().answer == 42


def test_a_program_that_is_too_old_is_passed_over(index, monkeypatch, tmp_path):
    monkeypatch.setitem(toolbox.PROGRAMS, "madeup", "madeup>=2")
    monkeypatch.setattr(toolbox, "_SELF_CONTAINED", ["madeup"])
    index.publish_wheel("2", {"madeup-2.data/scripts/madeup": "#!/bin/sh\necho madeup 2"}, package="madeup")
    (tmp_path / "madeup").write_text("#!/bin/sh\necho madeup 1")
    (tmp_path / "madeup").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert subprocess.check_output([toolbox.executable("madeup")]) == b"madeup 2\n"


def test_the_requirements_file_lists_the_toolbox():
    text = (Path(__file__).parents[2] / "requirements/tool.txt").read_text()
    listed = re.findall(r"^[^#;\n]+", text, re.MULTILINE)
    assert sorted(listed) == sorted({*toolbox.LIBRARIES.values(), *toolbox.PROGRAMS.values()})


def test_toml():
    assert toml.loads("[pin]\ntag = 'v1'") == {"pin": {"tag": "v1"}}
    for text in ("a =", "a = " + "[" * 100_000):
        with pytest.raises(ValueError, match=r"Invalid|nested"):
            toml.loads(text)


def test_the_official_wheel_is_this_machines_and_the_present_indexs(index, monkeypatch, tmp_path):
    index.publish_wheel("1.0", {}, tag="cp38-abi3-manylinux_2_17_nosuchcpu")
    index.publish_wheel("1.0", {}, tag=f"cp38-abi3-manylinux_9_0_{platform.machine()}")
    with pytest.raises(CannotRun, match=r"no wheel of vllm v1\.0 for this machine"):
        official_wheel("v1.0")
    ours = index.publish_wheel("1.0", {"a": "1"}).read_bytes()
    assert official_wheel("v1.0").read_bytes() == ours
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "gone").as_uri())
    assert official_wheel("v1.0").read_bytes() == ours
    other = FakeIndex(tmp_path / "other")
    theirs = other.publish_wheel("1.0", {"a": "2"}).read_bytes()
    monkeypatch.setenv("PIP_INDEX_URL", other.url)
    assert official_wheel("v1.0").read_bytes() == theirs


def test_a_wheel_with_the_wrong_hash_is_not_kept(index, leftovers):
    index.publish_wheel("1.0", {}).write_bytes(b"other")
    with pytest.raises(CannotRun, match="but the index says"):
        official_wheel("v1.0")
    assert leftovers() == []
