import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from support.buildable import TAG, WHEEL_ONLY, contents
from vllm_fork.system.cache import cache_dir

INFO = "vllm-1.0+fork.1.dist-info"


def build(fork, *words):
    return Path(fork("wheel", "--json", *words).json["wheel"])


def test_the_wheel_has_the_engines_files_and_the_official_kernels(shop, compiles):
    before = shop.state()[1:]
    wheel = build(shop)
    files = contents(wheel)
    assert wheel == shop.root / f"dist/vllm-1.0+fork.1-{TAG}.whl"
    assert files["vllm/greeting.py"] == b"TEXT = 'hello'\n"
    assert files["vllm/_version.py"] == b"version = '1.0+fork.1'\n"
    assert files["vllm/configs/N=1,K=2.json"] == b"{}\n"
    assert WHEEL_ONLY.items() <= files.items()
    assert files[f"{INFO}/WHEEL"].endswith(b"Tag: py3-none-any\nTag: cp310-none-any\n")
    assert b"Requires-Dist: helper[cu13]\n" in files[f"{INFO}/METADATA"]
    record = json.loads(files[f"{INFO}/fork.json"])
    assert (record["pin"]["tag"], record["head"], record["uncommitted"]) == ("v1.0", shop.head, [])
    assert [topic["name"] for topic in record["topics"]] == ["cpu-build", "greeting"]
    assert compiles() == []
    assert shop.state()[1:] == before
    assert shop("status", "--json").json["unsaved"] is False


def test_another_clone_cache_time_and_umask_give_the_same_bytes(shop, tmp_path, monkeypatch):
    first = build(shop).read_bytes()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another cache"))
    monkeypatch.setenv("VLLM_VERSION_OVERRIDE", "9")
    umask = os.umask(0o077)
    try:
        second = build(shop.clone("colleague"))
    finally:
        os.umask(umask)
    assert second.read_bytes() == first
    with zipfile.ZipFile(second) as archive:
        assert {info.date_time for info in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}


def test_a_second_build_is_cached_and_needs_no_index_and_a_damaged_one_is_redone(shop):
    first = build(shop).read_bytes()
    shutil.rmtree(shop.index.folder)
    assert "Building" not in shop("wheel").err
    next(cache_dir("ship", "wheels").glob("*/*.whl")).write_bytes(b"damaged")
    assert build(shop).read_bytes() == first


def test_topics_may_add_delete_and_link_files_and_change_the_metadata(shop):
    shop.write("vllm/new/run.sh", "true\n")
    (shop.engine / "vllm/new/run.sh").chmod(0o755)
    (shop.engine / "vllm/old.py").unlink()
    (shop.engine / "vllm/alias.py").symlink_to("greeting.py")
    shop.write("vllm/third_party/vendored.py", "VENDORED = 2\n")
    shop.write("vllm_extra/__init__.py", "")
    shop.edit("entry_points.txt", ":main\n", ":main\nother = vllm.server:main\n")
    shop.edit("requirements/cuda.txt", "torch==2.0\n", "torch==2.0\nmore>=1\n")
    shop.commit("many")
    result = shop("wheel")
    files = contents(result.out.strip())
    assert "vllm/old.py" not in files
    assert files["vllm/alias.py"] == b"TEXT = 'hello'\n"
    assert files["vllm/third_party/vendored.py"] == b"VENDORED = 2\n"
    assert "vllm_extra/__init__.py" in files
    assert b"other = " in files[f"{INFO}/entry_points.txt"]
    assert b"Requires-Dist: more>=1\n" in files[f"{INFO}/METADATA"]
    assert "adds: more>=1" in result.err and "not saved" in result.err
    with zipfile.ZipFile(result.out.strip()) as archive:
        assert archive.getinfo("vllm/new/run.sh").external_attr >> 16 == 0o100755


def test_uncommitted_edits_are_included_and_marked(shop):
    shop.write("notes.txt", "No build reads this.\n")
    assert "dirty" not in build(shop).name
    shop.edit("vllm/greeting.py", "hello", "hey")
    shop.write("vllm/untracked.py", "")
    before = shop.state()[1:]
    result = shop("wheel", "--json")
    assert result.json["version"] == "1.0+fork.1.dirty"
    assert result.json["uncommitted"] == ["vllm/greeting.py", "vllm/untracked.py"]
    assert contents(result.json["wheel"])["vllm/greeting.py"] == b"TEXT = 'hey'\n"
    assert "uncommitted" in result.err
    assert shop.state()[1:] == before


def test_the_version_follows_fork_toml(shop):
    config = shop.root / "fork.toml"
    text = config.read_text().replace("revision = 1", "revision = 12")
    config.write_text(text.replace('"fork"', '"Acme-Labs_007"'))
    assert build(shop).name == f"vllm-1.0+acme.labs.7.12-{TAG}.whl"
    config.write_text(text.replace('"fork"', '"cpu-team"'))
    assert "would then ignore the GPU" in shop("wheel", code=2).err


@pytest.mark.parametrize(
    ("path", "old", "new", "said"),
    [
        ("csrc/core/both.h", "both", "changed", "csrc/core/both.h (native)"),
        ("requirements/cuda.txt", "torch==2.0", "torch==2.1", "torch==2.1"),
    ],
)
def test_stale_kernels_are_refused_until_they_are_compiled(shop, compiles, path, old, new, said):
    shop.topic("native", path, old, new)
    refusal = shop("wheel", code=2).err
    assert said in refusal and "--from-source" in refusal
    assert not (shop.root / "dist").exists()
    files = contents(build(shop, "--from-source"))
    assert files["vllm/_C.abi3.so"].startswith(b"compiled ")
    assert compiles() == ["cuda"]


def test_the_cpu_kernels_are_compiled_again_only_when_their_sources_change(shop, compiles):
    wheel = build(shop, "--device", "cpu")
    assert wheel.name == "vllm-1.0+fork.1.cpu-cp310-abi3-linux_x86_64.whl"
    assert "vllm/third_party/vendored.py" not in contents(wheel)
    (shop.engine / "vllm/old.py").unlink()
    shop.edit("csrc/kernel.cu", "core/both.h", "other.h")
    shop.topic("python", "vllm/greeting.py", "hello", "hey")
    files = contents(build(shop, "--device", "cpu"))
    assert (files["vllm/greeting.py"], "vllm/old.py" in files) == (b"TEXT = 'hey'\n", False)
    assert compiles() == ["avx512"]
    shop.topic("header", "csrc/core/both.h", "both", "changed")
    build(shop, "--device", "cpu")
    build(shop, "--device", "cpu", "--isa", "avx2")
    assert compiles() == ["avx512", "avx512", "avx2"]


def test_a_failed_compile_shows_why_and_leaves_nothing(shop):
    shop.topic("broken", "csrc/cpu/kernel.cpp", "#include", "#error")
    said = shop("wheel", "--device", "cpu", code=4).err
    [log] = cache_dir("ship", "logs").iterdir()
    assert "it does not compile" in said and str(log) in said
    assert [path for path in cache_dir("ship").glob("*/*") if path.name.startswith(".")] == []
    assert not list(cache_dir("ship").rglob("*.whl"))


def test_an_interrupt_ends_the_compiler_and_leaves_nothing(shop, tmp_path, monkeypatch):
    shop.topic("slow", "csrc/cpu/kernel.cpp", "#include", "#slow")
    os.mkfifo(pipe := tmp_path / "pipe")
    monkeypatch.setenv("COMPILER_PIPE", str(pipe))
    with (
        subprocess.Popen(shop.command("wheel", "--device=cpu", "--isa=avx2")) as process,
        pipe.open() as said,
    ):
        assert said.readline() == "compiling\n"
        shop("save")  # The fork is not locked meanwhile.
        process.terminate()
        assert said.read() == ""
    assert process.returncode == 130
    assert [path.suffix for path in cache_dir("ship", "kernels").iterdir()] == [".lock"]


def test_missing_tools_are_named_before_anything_large_is_fetched(shop, programs, compiles):
    programs.add("g++", 'test "$1" = -dumpfullversion && echo 12.2.0')
    assert "libnuma-dev" in shop("wheel", "--device", "cpu", code=4).err
    programs.add("g++", "echo 11.2.0")
    programs.add("nvcc", "exit 127")
    said = shop("wheel", "--from-source", code=4).err
    assert "g++ 11.3 or newer" in said and "nvcc" in said
    assert compiles() == []
    assert not list(cache_dir("ship").rglob("torch.py"))


def refuse_gcc(condition, version):
    return f'''if ({condition}
        AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS "{version}")
      message(FATAL_ERROR "too old")
    endif()\n'''


def test_the_tools_versions_come_from_the_release(shop, programs, compiles, monkeypatch):
    rules = refuse_gcc('LANG STREQUAL "CUDA"', 13) + refuse_gcc('LANG STREQUAL "HIP"', 14)
    shop.write("CMakeLists.txt", shop.read("CMakeLists.txt") + rules)
    shop.write("vllm/envs.py", 'VLLM_MAIN_CUDA_VERSION: str = "14.1"\n')
    shop.write("rust-toolchain.toml", '[toolchain]\r\nchannel = "1.95"\r\n')
    shop.write("tools/build_rust.py", 'features = ["native-tls-vendored"]\n')
    shop.commit("needs")
    programs.add("cargo", "echo cargo 1.80.1")
    which = shutil.which
    absent = {"rustup", "perl", "make"}
    monkeypatch.setattr(shutil, "which", lambda name, **more: None if name in absent else which(name, **more))
    said = shop("wheel", "--from-source", code=4).err
    for need in (
        "g++ 13 or newer",
        "nvcc 14.x, not 13.0",
        "Rust 1.95 or newer",
        "perl (perl)",
        "make (make)",
    ):
        assert need in said
    shop("wheel", "--device", "cpu")
    assert compiles() == ["avx512"]


def test_whatever_reaches_the_compiler_is_in_the_key(shop, programs, compiles, monkeypatch, tmp_path):
    shop.topic("external", "CMakeLists.txt", "add(", "set(A $ENV{NEW_SRC_DIR} $ENV{NEW_SWITCH})\nadd(")
    shop("wheel", "--from-source")

    def recompiles():
        before = len(compiles())
        shop("wheel", "--from-source")
        return len(compiles()) > before

    for name in ("MAX_JOBS", "NVCC_THREADS", "GITHUB_TOKEN", "UNRELATED"):
        monkeypatch.setenv(name, "2")
    assert not recompiles()
    (tmp_path / "external").mkdir()
    for name in ("NEW_SWITCH", "NVCC_APPEND_FLAGS", "RUSTFLAGS", "NEW_SRC_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "external"))
        assert recompiles(), name
    (tmp_path / "external/gemm.cu").write_text("// edited\n")
    assert recompiles()
    programs.add("g++", "echo 14.1.0")
    assert recompiles()


def test_a_setup_py_that_needs_more_of_torch_gets_the_real_one(shop):
    shop.topic("curious", "setup.py", "extras = []", "torch.REAL")
    assert "needs the real torch" in shop("wheel").err


def test_bad_input(shop):
    assert "--device cpu" in shop("wheel", "--isa", "avx2", code=2).err
    assert "not a folder" in shop("wheel", "-o", shop.root / "fork.toml/below", code=2).err
    (shop.engine / "vllm/outside.py").symlink_to("../../fork.toml")
    assert "vllm/outside.py does not lead to a file" in shop("wheel", code=2).err
    (shop.engine / "tools/build_cpu_pypi.py").unlink()
    assert "needs the topic cpu-build" in shop("wheel", "--device", "cpu", code=2).err
    shop.write("pyproject.toml", "[build-system\n")
    assert "pyproject.toml" in shop("wheel", code=2).err
