"""The tools that a compile needs, and the settings that change its result.

Both are read from the release's own build files, because upstream changes them often. The tools are checked
before torch is installed, since cmake and cargo would report a missing one only minutes or hours later.
"""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from vllm_fork.git.objects import Tree, to_text
from vllm_fork.packages.specifiers import satisfies
from vllm_fork.ship.backend import inherited_environment

# The oldest g++ that torch's headers, and the cpu-build topic, accept. A release may ask for a newer one.
_OLDEST_GCC = {"cpu": "12.2", "cuda": "11.3"}
_CMAKE_REFUSAL = re.compile(r"\bif\s*\(([^()]*)\)\s*message\s*\(\s*FATAL_ERROR")
_GCC_BOUND = re.compile(r'CMAKE_CXX_COMPILER_VERSION\s+VERSION_LESS\s+"?([\d.]+)')
_RUST_CHANNEL = re.compile(r"""channel\s*=\s*["'](\d[\d.]*)""")
_MAIN_CUDA = re.compile(r'VLLM_MAIN_CUDA_VERSION: str = "(\d+)')

# What the compilers, cmake and cargo read by themselves.
_TOOL_SETTINGS = re.compile(
    r"CC|CXX|AR|LD|(C|CXX|CPP|LD|CUDA)FLAGS|CPATH|(C|CPLUS)_INCLUDE_PATH|LIBRARY_PATH"
    r"|CMAKE_(?!BUILD_PARALLEL_LEVEL)\w+|FETCHCONTENT_\w+"
    r"|CUDA_(HOME|PATH)|CUDA(CXX|HOSTCXX|ARCHS)|NVCC_(?!THREADS)\w+|TORCH_CUDA_ARCH_LIST"
    r"|RUST(C|C_\w+|FLAGS|UP_TOOLCHAIN)|CARGO_(BUILD_(?!JOBS)|ENCODED_|PROFILE_|TARGET_(?!DIR))\w+"
    r"|SETUPTOOLS_RUST_\w+|OPENSSL_\w+|PROTOC"
)
_READ_BY_BUILD_FILE = re.compile(r"""ENV\{(\w+)\}|(?:getenv\(|environ\.get\(|environ\[)\s*["'](\w+)""")
# Build files read these too, but the kernels come out the same.
_NO_EFFECT = re.compile(r"PATH|LD_LIBRARY_PATH|HOME|MAX_JOBS|VERBOSE|\w+_TOKEN")
_NAMES_SOURCES = re.compile(r"\w+_SRC_DIR|FETCHCONTENT_SOURCE_DIR_\w+")
_CMAKE_DEFINITION = re.compile(r"-D(\w+)(?::\w+)?=(\S+)")


def _output(*argv: str | Path, stdin: str = "") -> str | None:
    """None if the program is missing or fails."""
    try:
        done = subprocess.run(argv, input=stdin, capture_output=True, errors="replace")
    except OSError:
        return None
    if done.returncode:
        return None
    return done.stdout.strip()


def _text(tree: Tree, path: str) -> str:
    return to_text(tree.read(path) or b"")


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "g++")


def _gcc_version() -> str:
    return _output(*_compiler(), "-dumpfullversion") or ""


def cuda_version() -> str | None:
    """Of the nvcc that torch, and so setup.py, would find."""
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        nvcc = f"{home}/bin/nvcc"
    else:
        nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    release = re.search(r"release (\d+\.\d+)", _output(nvcc, "--version") or "")
    return release[1] if release else None


def cuda_major_of(tree: Tree, variant: str | None = None) -> int | None:
    """The major version of CUDA that a release is built for. A variant such as cu129 names its own."""
    if named := re.fullmatch(r"cu(\d\d)\d", variant or ""):
        return int(named[1])
    if default := _MAIN_CUDA.search(_text(tree, "vllm/envs.py")):
        return int(default[1])
    return None


def oldest_gcc(tree: Tree, device: str) -> str:
    """The highest bound below which CMakeLists.txt refuses to build for this device."""
    bounds = [_OLDEST_GCC[device]]
    for condition in _CMAKE_REFUSAL.findall(_text(tree, "CMakeLists.txt")):
        devices = re.findall(r'"(cuda|hip|rocm|cpu)"', condition.lower())
        if device in devices or not devices:
            bounds += _GCC_BOUND.findall(condition)
    return max(bounds, key=lambda bound: [int(number) for number in re.findall(r"\d+", bound)])


def _missing_for_cuda(tree: Tree) -> list[str]:
    where = "(NVIDIA's CUDA toolkit, on PATH or in CUDA_HOME)"
    found = cuda_version()
    if found is None:
        return [f"nvcc {where}"]
    # As in upstream's build, this variable says that torch was built for another CUDA.
    chosen = os.environ.get("VLLM_MAIN_CUDA_VERSION", "").partition(".")[0]
    major = chosen or cuda_major_of(tree)
    if major and not found.startswith(f"{major}."):
        return [f"nvcc {major}.x, not {found} {where}"]
    return []


def _missing_for_rust(tree: Tree) -> list[str]:
    missing = []
    channel = _RUST_CHANNEL.search(_text(tree, "rust-toolchain.toml"))
    if not shutil.which("cargo"):
        missing.append("cargo (rustup)")
    elif channel and not shutil.which("rustup"):  # rustup would fetch that version by itself.
        found = re.search(r"\d+\.\d+\.\d+", _output("cargo", "--version") or "")
        if not found or not satisfies(found[0], f">={channel[1]}"):
            missing.append(f"Rust {channel[1]} or newer (rustup)")
    programs: dict[str, str] = {}
    if "vendored" in _text(tree, "tools/build_rust.py"):  # Cargo then compiles OpenSSL.
        programs |= {"perl": "perl", "make": "make"}
    if tree.get("tools/install_protoc.sh") and "PROTOC" not in os.environ:
        programs["protoc"] = "protobuf-compiler"
    missing += [f"{name} ({package})" for name, package in programs.items() if not shutil.which(name)]
    return missing


def missing_tools(tree: Tree, device: str, python: Path) -> list[str]:
    """Each with the package that supplies it, in brackets."""
    missing = []
    oldest = oldest_gcc(tree, device)
    if not satisfies(_gcc_version(), f">={oldest}"):
        missing.append(f"g++ {oldest} or newer (g++)")
    elif device == "cpu" and _output(*_compiler(), "-E", "-xc++", "-", stdin="#include <numa.h>\n") is None:
        missing.append("numa.h (libnuma-dev)")
    include = _output(python, "-Ic", "import sysconfig; print(sysconfig.get_path('include'))")
    if not include or not Path(include, "Python.h").exists():
        missing.append("Python's headers (python3-dev)")
    if device == "cuda":
        missing += _missing_for_cuda(tree)
        missing += _missing_for_rust(tree)
    return missing


def _digest_of(folder: Path) -> str:
    digest = hashlib.sha256()
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {".git", "__pycache__"})
        for name in sorted(names):
            file = Path(parent, name)
            if file.is_file():
                digest.update(os.fsencode(file.relative_to(folder)))
                digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def _settings(tree: Tree, build_files: list[str]) -> dict[str, str]:
    named = set()
    for path in build_files:
        for in_cmake, in_python in _READ_BY_BUILD_FILE.findall(_text(tree, path)):
            named.add(in_cmake or in_python)
    settings = {}
    for name, value in inherited_environment().items():
        is_read = name in named or _TOOL_SETTINGS.fullmatch(name)
        if is_read and not _NO_EFFECT.fullmatch(name):
            settings[name] = value
    return settings


def outside_inputs(tree: Tree, device: str, build_files: list[str]) -> dict[str, object]:
    """All that reaches a compile from outside the tree: settings, the sources they name, and compilers."""
    settings = _settings(tree, build_files)
    definitions = dict(_CMAKE_DEFINITION.findall(settings.get("CMAKE_ARGS", "")))
    sources = {}
    for name, value in (settings | definitions).items():
        # A relative path starts in the copy of the tree, which has a key of its own.
        if _NAMES_SOURCES.fullmatch(name) and os.path.isabs(value):
            sources[name] = _digest_of(Path(value))
    system = [platform.machine(), platform.libc_ver(), _gcc_version()]
    if device == "cuda":
        system += [cuda_version() or "", _output("rustc", "--version") or ""]
    return {"settings": settings, "sources": sources, "system": system}
