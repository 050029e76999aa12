import pytest

from support.buildable import SETUP, STOCK
from vllm_fork.git.objects import FILE, Entry, Store
from vllm_fork.git.repo import Repo
from vllm_fork.ship.kernel_inputs import changed_cuda_inputs

FLAGS = '        cmake_args = ["-DA=1"]\n'


def with_flag_if(condition):
    return SETUP.replace(FLAGS, f'{FLAGS}        if {condition}:\n            cmake_args += ["-DB=1"]\n')


@pytest.mark.parametrize(
    ("path", "text", "stale"),
    [
        ("csrc/kernel.cu", "", True),
        ("csrc/kernel.cu", None, True),
        ("csrc/new.cuh", "", True),
        ("csrc/core/both.h", "", True),
        ("csrc/cpu/borrowed.h", "", True),
        ("csrc/cpu/deeper.h", "", True),
        ("CMakeLists.txt", "", True),
        ("cmake/utils.cmake", "", True),
        ("cmake/patches/new.patch", "", True),
        ("rust/src/main.rs", "", True),
        ("rust-toolchain.toml", "", True),
        ("tools/build_rust.py", "", True),
        ("tools/generate.py", "changed", True),
        ("setup.py", SETUP.replace("A=1", "A=2"), True),
        ("setup.py", with_flag_if("not _is_cpu()"), True),
        ("setup.py", with_flag_if("_is_cpu() or _is_cuda()"), True),
        ("setup.py", f"{SETUP}extras += [CMakeExtension(name='vllm._new')]\n", True),
        ("setup.py", "def broken(", True),
        ("setup.py", with_flag_if("CPU_PYPI_ISA"), False),
        ("setup.py", with_flag_if("_is_cpu()"), False),
        ("setup.py", f"# A comment\n{SETUP}extras += ['audio']\n", False),
        ("csrc/cpu/kernel.cpp", "", False),
        ("csrc/README.md", "", False),
        ("cmake/cpu_extension.cmake", "", False),
        ("cmake/cpu_pypi/extension.cmake", "", False),
        ("tools/build_cpu_pypi.py", "", False),
        ("tools/rebase/port.py", "", False),
        ("vllm/jit/kernel.cu", "", False),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_makes_the_official_kernels_stale(tmp_path, path, text, stale):
    store = Store(Repo.create(tmp_path / "repo", bare=True))

    def entry(text):
        return None if text is None else Entry(FILE, store.write("blob", text.encode()))

    stock = store.empty_tree().edited({path: entry(text) for path, text in STOCK.items()})
    assert changed_cuda_inputs(stock, stock.edited({path: entry(text)})) == [path] * stale
