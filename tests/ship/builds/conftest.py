import pytest

from support.buildable import Programs, publish


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """No test here meets the machine's own compiler, GPU or container engine."""
    programs = Programs(tmp_path / "programs", monkeypatch)
    programs.add("g++", "echo 12.2.0")
    programs.add("nvcc", "echo 'Cuda compilation tools, release 13.0, V13.0.88'")
    programs.add("cargo", "")
    for name in ("nvidia-smi", "docker", "podman", "buildah"):
        programs.add(name, f"echo 'no {name} here' >&2; exit 1")
    for name in ("CXX", "CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    return programs


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """What has been compiled so far."""
    (log := tmp_path / "compiles").touch()
    monkeypatch.setenv("COMPILE_LOG", str(log))
    return lambda: log.read_text().split()


@pytest.fixture
def shop(fork, programs, compiles, tmp_path, monkeypatch):
    """A fork that can be built, with one fix and the CPU build as its topics."""
    (tmp_path / "cpuinfo").write_text("flags : sse avx2 avx512f avx512vl avx512bw avx512dq\n")
    monkeypatch.setattr("vllm_fork.ship.kernels.CPUINFO", tmp_path / "cpuinfo")
    publish(fork.index)
    fork("init", "v1.0")
    fork.write("tools/build_cpu_pypi.py", "")
    fork.topic("cpu-build", "cmake/cpu_extension.cmake", "add(", "add_alone(")
    fork.topic("greeting", "vllm/greeting.py", "hi", "hello")
    return fork
