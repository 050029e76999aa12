"""Kernels from the fork's own sources, through upstream's cmake build, cached by what they depend on."""

import platform
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.git.objects import Tree
from vllm_fork.progress import Bar, note
from vllm_fork.ship import wheel_file
from vllm_fork.ship.backend import Backend
from vllm_fork.ship.kernel_inputs import inputs
from vllm_fork.ship.metadata import VERSION_FILE
from vllm_fork.ship.toolchain import missing_tools, outside_inputs
from vllm_fork.system.cache import Seal, cache_dir, filled, key_of, sealed

CPUINFO = Path("/proc/cpuinfo")
ISA_FLAGS = {"avx512": {"avx512f", "avx512vl", "avx512bw", "avx512dq"}, "avx2": {"avx2"}}
CPU_TOPIC_FILE = "tools/build_cpu_pypi.py"
_NINJA_STEP = re.compile(r"\[(\d+)/(\d+)\]")


@dataclass(frozen=True)
class Target:
    device: str = "cuda"
    isa: str | None = None
    from_source: bool = False
    image_machine: str | None = None  # For an image: its processor, such as aarch64. Its libc is glibc.

    @classmethod
    def choose(cls, device: str, isa: str | None = None, from_source: bool = False) -> "Target":
        if sys.platform != "linux":
            raise CannotRun("vLLM's wheels are built on Linux only.", "Run this on a Linux machine.")
        if device == "cpu":
            if platform.machine() != "x86_64":
                raise CannotRun("The CPU build is for x86-64 only.", "Run this on an x86-64 machine.")
            return cls(device, isa or host_isa(), True)
        if isa:
            raise BadInput("--isa is for the CPU build.", "Add --device cpu, or leave --isa out.")
        return cls(device, None, from_source)

    def for_image(self, machine: str) -> "Target":
        if self.from_source and (machine != platform.machine() or platform.libc_ver()[0] != "glibc"):
            raise CannotRun(
                f"Kernels compiled on this machine would not load in an {machine} image with glibc.",
                "Build on a machine like the image, or use the official CUDA kernels.",
            )
        return replace(self, image_machine=machine)

    def variables(self, version: str) -> dict[str, str]:
        """What tells upstream's setup.py, and the cpu-build topic, which wheel is wanted."""
        chosen = {"VLLM_TARGET_DEVICE": self.device, "VLLM_VERSION_OVERRIDE": version}
        if self.isa:
            chosen["VLLM_CPU_PYPI_BUILD"] = self.isa
        return chosen


def host_isa() -> str:
    flags = set(CPUINFO.read_text().split())
    for isa, needed in ISA_FLAGS.items():
        if needed <= flags:
            return isa
    raise CannotRun("This CPU has no AVX2.", "Build for another machine with --isa avx2.")


def _require_tools(target: Target, backend: Backend) -> None:
    python = backend.environment(compiling=False) / "bin/python"
    if missing := missing_tools(backend.tree, target.device, python):
        raise CannotRun(
            f"Compiling the {target.device.upper()} kernels needs {'; '.join(missing)}.",
            "Install the packages named in parentheses, then run the command again.",
        )
    if not (shutil.which("ccache") or shutil.which("sccache")):
        note("There is no ccache or sccache, so each change to the kernels will compile all of them again.")


def kernels_key(tree: Tree, target: Target) -> str:
    """No file under vllm/ is part of it, so a change to the Python code compiles nothing."""
    sources = inputs(tree, target.device)
    scripts = {path: entry for path, entry in tree.files("tools").items() if path.startswith("tools/build_")}
    cmake_files = [path for path in sources if path.endswith((".cmake", "CMakeLists.txt"))]
    outside = outside_inputs(tree, target.device, ["setup.py", *scripts, *cmake_files])
    build = tree.get("setup.py"), scripts, Backend(tree).requires
    return key_of(target.device, target.isa, sources, build, outside)


def _compile(backend: Backend, target: Target, version: str, scratch: Path) -> Path:
    venv = backend.environment(compiling=True)
    root = scratch / "tree"
    output = scratch / "output"
    backend.check_out(root)
    variables = target.variables(version) | {
        # With these, ccache hits although each build has a new folder.
        "CCACHE_BASEDIR": str(root),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_SLOPPINESS": "pch_defines,time_macros,include_file_mtime,include_file_ctime",
    }
    if target.device == "cuda":
        variables["VLLM_REQUIRE_RUST_FRONTEND"] = "1"  # Otherwise a failed cargo is passed over.
    oldest = re.search(r">= *3\.(\d+)", backend.python_bounds)
    settings = {"--build-option": f"--py-limited-api=cp3{oldest[1] if oldest else 11}"}
    with Bar(f"Compiling the {target.isa or 'CUDA'} kernels") as bar:

        def watch(line: str) -> None:
            if step := _NINJA_STEP.match(line):
                bar.total = int(step[2])
                bar.show(int(step[1]))

        backend.call("build_wheel", root, output, venv, variables, settings, watch)
    return next(output.glob("*.whl"))


def compiled_kernels(tree: Tree, target: Target, version: str) -> Path:
    """A wheel that holds only what compiling adds to the sources."""
    folder = cache_dir("ship", "kernels", kernels_key(tree, target))
    if seal := sealed(folder):
        note("The kernels' sources are unchanged, so the compiled ones are reused.")
        return seal.files[0]

    def fill(entry: Path) -> Seal:
        backend = Backend(tree)
        _require_tools(target, backend)
        with (
            tempfile.TemporaryDirectory(dir=entry.parent) as scratch,
            wheel_file.reading(_compile(backend, target, version, Path(scratch).resolve())) as built,
        ):
            added = [name for name in built.payload if not tree.get(name) and name != VERSION_FILE]
            if not any(name.endswith(".so") for name in added):
                raise CannotRun("The build compiled no kernels.", "Check what the topics change in setup.py.")
            wheel_file.write(entry / built.path.name, {}, {}, built, added)
        return Seal([entry / built.path.name])

    return filled(folder, fill).files[0]
