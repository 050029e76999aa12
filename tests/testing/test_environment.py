import os
import shutil
import subprocess

import pytest

from support.fake_release import KERNEL, STOCK, TAG, publish_release, publish_test_requirements
from support.machine import isolate
from vllm_fork.errors import CannotRun
from vllm_fork.testing.environment import environment_for, is_built
from vllm_fork.testing.worktree import checked_out


def test_it_is_built_whole_or_not_at_all_and_then_needs_no_index(monkeypatch, tmp_path, capsys):
    index = isolate(monkeypatch, tmp_path)
    publish_release(index)
    with pytest.raises(CannotRun, match="pytest"):
        environment_for(TAG)
    assert not is_built(TAG)
    assert [path.suffix for path in (tmp_path / "cache/vllm-fork/environments").iterdir()] == [".lock"]
    assert "about 9.0 GB" in capsys.readouterr().err.splitlines()[0]

    publish_test_requirements(index)
    (environment_for(TAG).wheel_root / "vllm/kernels/built.py").unlink()
    assert not is_built(TAG)
    environment = environment_for(TAG)
    assert environment.wheel_only == list(KERNEL)

    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "gone").as_uri())
    shutil.rmtree(index.folder)
    assert is_built(TAG)
    assert environment_for(TAG) == environment


def test_a_cached_environment_gets_a_new_requirement_without_a_rebuild(monkeypatch, tmp_path, capsys):
    index = isolate(monkeypatch, tmp_path)
    publish_release(index)
    publish_test_requirements(index)
    environment = environment_for(TAG)
    (environment.folder / "kept").touch()
    monkeypatch.setattr("vllm_fork.testing.environment.TEST_REQUIREMENTS", ("pytest-timeout", "later"))

    assert environment_for(TAG) == environment
    assert "Going on without later" in capsys.readouterr().err

    index.publish_wheel("1.0", {"later.py": ""}, package="later")
    environment_for(TAG)
    subprocess.run([environment.python, "-c", "import later"], check=True)
    assert (environment.folder / "kept").exists()
    capsys.readouterr()
    environment_for(TAG)
    assert capsys.readouterr().err == ""


def test_a_special_build_of_torch_is_the_last_resort_and_must_work(monkeypatch, tmp_path):
    index = isolate(monkeypatch, tmp_path)
    publish_release(index, metadata="Requires-Dist: torch==2.0\n")
    publish_test_requirements(index)
    index.publish_wheel("2.0+cpu", {"torch.py": "raise RuntimeError('a misfit')"}, package="torch")
    with pytest.raises(CannotRun, match="do not work together: RuntimeError: a misfit"):
        environment_for(TAG)
    index.publish_wheel("2.0", {"torch.py": ""}, package="torch")
    assert next(environment_for(TAG).folder.rglob("torch-*")).name == "torch-2.0.dist-info"


def test_vllm_cannot_be_imported_unless_a_tree_is_named(index):
    environment = environment_for(TAG)
    command = [environment.python, "-c", "import vllm"]
    assert b"ModuleNotFoundError" in subprocess.run(command, env={}, capture_output=True).stderr
    subprocess.run(command, env=environment.variables(environment.wheel_root), check=True)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_a_layout_holds_exactly_the_tree_and_the_kernels(stock, tree_with):
    environment = environment_for(TAG)
    with checked_out(environment, tree_with({"vllm/new/a.py": "", "x/y": ""})) as folder:
        untouched = (folder / "vllm/__init__.py").stat().st_mtime_ns
        (folder / "left-by-a-test").write_text("")
        (folder / "vllm/maths.py").write_text("spoilt")
    with checked_out(environment, tree_with({"vllm/greeting.py": None, "x": "file"})) as folder:
        assert contents(folder) == {k: v for k, v in STOCK.items() if "greeting" not in k} | KERNEL | {
            "x": "file"
        }
        assert not (folder / "vllm/new").exists()
        assert (folder / "vllm/__init__.py").stat().st_mtime_ns == untouched


def test_bytecode_of_a_changed_file_is_not_trusted(tree_with):
    environment = environment_for(TAG)
    for word in "ab":
        with checked_out(environment, tree_with({"vllm/word.py": f"print('{word}')"})) as folder:
            os.utime(folder / "vllm/word.py", (1, 1))
            said = subprocess.check_output(
                [environment.python, "-c", "import vllm.word"], env=environment.variables(folder)
            )
        assert said.decode().strip() == word
