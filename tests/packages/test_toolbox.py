import hashlib
import os
import platform
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.fake_index import FakeIndex
from support.workspace import PORT_PY
from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.packages import bootstrap, lock, toolbox, tools
from vllm_fork.system import toml
from vllm_fork.upstream.wheels import official_wheel

HOME = Path(__file__).resolve().parents[2]


def locked(wheel, via="vllm-fork (pyproject.toml)", marker=""):
    name, version = wheel.name.split("-")[:2]
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    return f"{name}=={version} {marker} \\\n    --hash=sha256:{digest}\n    # via {via}\n"


@pytest.fixture
def lock_file(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "checkout_lock_file", lambda: tmp_path / "tool.txt")
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path / "tool.txt"


@pytest.fixture
def start(lock_file):
    """Starts as a new process would, and imports a made-up library."""
    before = list(sys.path)

    def forget():
        sys.path[:] = before
        toolbox.use_libraries.cache_clear()
        for name in ("madeup", "needed"):
            sys.modules.pop(name, None)

    yield lambda: forget() or toolbox.require("madeup")
    forget()


def test_the_locked_versions_are_installed_once_and_then_work_offline(index, lock_file, start, tmp_path):
    needed = index.publish_wheel("1", {"needed.py": "answer = 42"}, package="needed")
    madeup = index.publish_wheel("2", {"madeup.py": "from needed import *"}, package="madeup")
    index.publish_wheel("3", {"madeup.py": "answer = 'not locked'"}, package="madeup")
    later = index.publish_wheel("9", {}, package="matplotlib")
    its_own = index.publish_wheel("9", {}, package="plotting")
    pins = [
        locked(madeup),
        locked(needed, "madeup, matplotlib"),
        locked(later),
        locked(its_own, "matplotlib"),
    ]
    lock_file.write_text("".join(pins))
    file = Path(start().__file__)
    assert {each.name for each in file.parent.glob("*.dist-info")} == {
        "madeup-2.dist-info",
        "needed-1.dist-info",
    }
    file.write_text("damaged")
    assert start().answer == 42
    shutil.rmtree(index.folder)
    assert start().answer == 42
    assert file.is_relative_to(tmp_path / "cache")


def test_a_library_that_differs_from_the_lock_is_not_installed(index, lock_file, start):
    lock_file.write_text(locked(index.publish_wheel("2", {"madeup.py": ""}, package="madeup")))
    index.publish_wheel("2", {"madeup.py": "swapped = True"}, package="madeup")
    with pytest.raises(CannotRun, match=r"(?s)Could not install.*[Hh]ash"):
        start()


def test_only_the_pins_for_this_python_need_to_be_there():
    def pin(version, marker=""):
        return lock.LockedPackage("pytest", version, marker, [], [])

    assert lock.is_installed([pin(pytest.__version__), pin("1", "python_version < '3'")])
    assert not lock.is_installed([pin("1", "python_version >= '3'")])
    assert not lock.is_installed([pin("1")])


def test_a_program_that_is_too_old_gives_way_to_the_locked_one(index, lock_file, monkeypatch, tmp_path):
    def publish(version, says):
        script = {f"madeup-{version}.data/scripts/madeup": f"#!/bin/sh\necho madeup {says}"}
        return index.publish_wheel(version, script, package="madeup")

    monkeypatch.setitem(tools.PROGRAMS, "madeup", "madeup>=2")
    (tmp_path / "madeup").write_text("#!/bin/sh\necho madeup 1")
    (tmp_path / "madeup").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    lock_file.write_text(locked(publish("2", says="2")))
    publish("3", says="3")
    publish("2", says="swapped")
    with pytest.raises(CannotRun, match=r"(?s)Could not install madeup.*[Hh]ash"):
        toolbox.executable("madeup")
    publish("2", says="2")
    assert subprocess.check_output([toolbox.executable("madeup")]) == b"madeup 2\n"


def test_the_first_download_takes_only_the_locked_file_and_keeps_the_login_at_home(
    index, serve, lock_file, monkeypatch, tmp_path
):
    wheel = index.publish_wheel("2", {"madeup.py": "locked"}, package="madeup")
    lock_file.write_text(locked(wheel))
    (pin,) = lock.read(lock_file)
    other = FakeIndex(tmp_path / "other")
    other.publish_wheel("2", {"madeup.py": "swapped"}, package="madeup")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", other.url)
    server, mirror = serve(login="me:s3cret"), serve(configure=False)
    monkeypatch.setenv("PIP_INDEX_URL", server.url.replace("://", "://me:wrong-s3cret@"))
    with pytest.raises(CannotRun, match="Unauthorized") as caught:
        bootstrap.unpack_wheel(pin, tmp_path / "unpacked", lambda _: True)
    assert "s3cret" not in caught.value.message
    monkeypatch.setenv("PIP_INDEX_URL", server.url.replace("://", "://me:s3cret@"))
    server.faults = {".whl": [f"{mirror.root}/files/{wheel.name}"]}
    bootstrap.unpack_wheel(pin, tmp_path / "unpacked", lambda _: True)
    assert (tmp_path / "unpacked/madeup.py").read_text() == "locked"
    assert [headers["Authorization"] for _, headers in mirror.requests] == [None]


@pytest.mark.parametrize("text", ["", "madeup>=2\n", "<<<<<<< HEAD\n", "madeup==2\n    # via vllm-fork\n"])
def test_a_damaged_lock_is_refused(lock_file, text):
    lock_file.write_text(text)
    with pytest.raises(BadInput, match=r"tool\.txt"):
        lock.read(lock_file)


def test_the_lock_reads_the_same_as_windows_saves_it(tmp_path):
    (tmp_path / "copy").write_text(lock.lock_file().read_text(), encoding="utf-8-sig", newline="\r\n")
    assert lock.read(tmp_path / "copy") == lock.read(lock.lock_file())


def test_the_lock_meets_pyproject():
    project = toml.loads((HOME / "pyproject.toml").read_text())["project"]
    on_first_need = project["optional-dependencies"]["all"]
    assert sorted(on_first_need) == sorted([*tools.LIBRARIES.values(), *tools.PROGRAMS.values()])
    declared = map(Requirement, project["dependencies"] + on_first_need)
    bounds = {canonicalize_name(each.name): each.specifier for each in declared}
    direct = [pin for pin in lock.read(lock.lock_file()) if lock.PROJECT in pin.needed_by]
    assert {pin.name for pin in direct} == set(bounds)
    assert [pin.name for pin in direct if pin.version not in bounds[pin.name]] == []


def test_a_python_that_has_the_lock_installs_nothing(fork, tmp_path):
    fork.start({})
    subprocess.run(fork.command("status"), check=True, capture_output=True)
    assert not (tmp_path / "cache/vllm-fork/tools").exists()


@pytest.mark.real
def test_port_py_starts_on_a_python_with_neither_pip_nor_uv(real_cache, monkeypatch, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    monkeypatch.setenv("PATH", str(tmp_path / "bare/bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    command = [tmp_path / "bare/bin/python", PORT_PY, "--help"]
    cold = subprocess.run(command, capture_output=True, text=True)
    assert cold.returncode == 0, cold.stderr
    assert "Installing uv" in cold.stderr
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    warm = subprocess.run(command, capture_output=True, text=True)
    assert (warm.returncode, warm.stdout, warm.stderr) == (0, cold.stdout, "")
    # A program that was written when the tool needed no library.
    program = "from vllm_fork.upstream.versions import tag_of; print(tag_of('1.0'))"
    printed = subprocess.check_output([command[0], "-c", program], cwd=PORT_PY.parent, text=True)
    assert printed == "v1.0\n"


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
