"""An environment that holds the fork's wheel, and what a server needs to be started in it."""

import hashlib
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.packages.uv import run_uv
from vllm_fork.packages.venvs import activated, cached_venv, install, python_request
from vllm_fork.progress import note
from vllm_fork.series.fork import Fork
from vllm_fork.ship.flashinfer import install_kernels
from vllm_fork.ship.kernels import Target
from vllm_fork.ship.snapshot import BuildSnapshot, take_snapshot
from vllm_fork.ship.toolchain import cuda_major_of
from vllm_fork.ship.wheel import BuiltWheel, build_wheel
from vllm_fork.system.cache import cache_dir, key_of
from vllm_fork.system.files import write_whole

_KV_CACHE_VARIABLE = "VLLM_CPU_KVCACHE_SPACE"
_MAY_SIZE_THE_KV_CACHE = re.compile(r"--(kv.cache.mem|(gpu|device).mem|config(=|$))")
_MAX_KV_CACHE_GIB = 4
_COMPATIBILITY_VARIABLE = "VLLM_ENABLE_CUDA_COMPATIBILITY"
_DRIVERS_CUDA = re.compile(r"CUDA (?:UMD )?Version\s*:\s*(?P<version>(?P<major>\d+)\.\d+)")


def _nvidia_smi(*options: str) -> str:
    """Empty if there is no driver."""
    try:
        done = subprocess.run(
            ["nvidia-smi", *options], capture_output=True, stdin=subprocess.DEVNULL, errors="replace"
        )
    except OSError:
        return ""
    return "" if done.returncode else done.stdout


def has_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip() in ("", "-1"):
        return False
    return _nvidia_smi("-L").startswith("GPU ")


def require_recent_driver(snapshot: BuildSnapshot) -> None:
    """Otherwise this shows only when the server starts, after 9 GB have been installed."""
    needed = cuda_major_of(snapshot.tree, snapshot.config.upstream.variant)
    has_compatibility_libraries = os.environ.get(_COMPATIBILITY_VARIABLE, "").strip().lower() in ("1", "true")
    if needed is None or has_compatibility_libraries or not has_gpu():
        return
    # A driver runs every minor version of the newest CUDA that it reports.
    newest = _DRIVERS_CUDA.search(_nvidia_smi())
    if newest and int(newest["major"]) < needed:
        raise CannotRun(
            f"vLLM {snapshot.release} is built for CUDA {needed}, "
            f"and this machine's NVIDIA driver supports CUDA {newest['version']} at most.",
            f"Upgrade the driver, or install cuda-compat and set {_COMPATIBILITY_VARIABLE}=1. "
            "If the release has a wheel for an older CUDA, set `variant` under [upstream] in fork.toml.",
        )


def default_device(isa: str | None) -> str:
    if isa:
        return "cpu"
    if has_gpu():
        return "cuda"
    note("No NVIDIA GPU was found, so this uses the CPU build.")
    return "cpu"


def wheel_to_serve(fork: Fork, target: Target) -> BuiltWheel:
    snapshot = take_snapshot(fork)
    if target.device == "cuda":
        require_recent_driver(snapshot)
    return build_wheel(snapshot, target)


def _extra(text: str) -> tuple[list[str], object]:
    """uv's arguments for a package or a path, and what else its cache entry depends on."""
    path = Path(text).absolute()
    if ("/" in text or text == ".") and path.is_dir():
        return ["--editable", str(path)], None
    if ("/" in text or text.endswith(".whl")) and path.is_file():
        return [str(path)], hashlib.sha256(path.read_bytes()).hexdigest()
    return [text], None


def server_environment(wheel: BuiltWheel, packages: Sequence[str] = (), retry_kernels: bool = False) -> Path:
    """Each wheel has its own, so a new build never changes files under a running server."""
    python = python_request(wheel.python_bounds)
    extras = [_extra(text) for text in sorted(set(packages))]
    # Kept, so that a change to the fork's code does not upgrade its dependencies as well.
    versions = cache_dir("ship", "versions", f"{key_of(wheel.requirements, extras, python)}.txt")

    def fill(venv: Path) -> None:
        note(f"Installing {wheel.path.name} and its dependencies, once (about 9 GB, less what uv has cached)")
        if versions.exists():
            install(venv, ["--no-deps", "--requirements", versions, wheel.path], [])
            return
        install(venv, [wheel.path, *(word for words, _ in extras for word in words)], wheel.requirements)
        listed = run_uv(["pip", "freeze", "--quiet", "--color=never", "--python", venv / "bin/python"])
        ours = f"{wheel.path.name.partition('-')[0]} @ "
        others = [line for line in listed.splitlines(keepends=True) if not line.startswith(ours)]
        write_whole(versions, "".join(others).encode())

    folder = cache_dir("ship", "servers", key_of(wheel.path.parent.name, extras, python))
    venv = cached_venv(folder, python, fill)
    install_kernels(venv, retry_kernels)
    return venv


def require_no_other_vllm() -> None:
    named = os.environ.get("PYTHONPATH")
    if not named:
        return
    for folder in named.split(os.pathsep):
        if Path(folder, "vllm/__init__.py").exists():
            raise BadInput(
                f"PYTHONPATH has another vllm, in {Path(folder).absolute()}, which would hide the fork.",
                "Take that folder out of PYTHONPATH.",
            )


def server_variables(venv: Path, device: str, words: Sequence[str]) -> dict[str, str]:
    # vLLM starts `python -m vllm...`, which would otherwise import a vllm/ in the working directory.
    variables = {**os.environ, **activated(venv), "PYTHONSAFEPATH": "1"}
    # Without bytecode, each of the server's processes would compile all its modules at every start.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    variables.pop("PYTHONHOME", None)
    sized = _KV_CACHE_VARIABLE in variables or any(map(_MAY_SIZE_THE_KV_CACHE.match, words))
    if device == "cpu" and not sized:
        # vLLM's default claims most of the machine's memory, and does not start unless that much is free.
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 30
        variables[_KV_CACHE_VARIABLE] = str(max(1, min(_MAX_KV_CACHE_GIB, memory // 8)))
        note(f"The KV cache gets {variables[_KV_CACHE_VARIABLE]} GiB. Set it with --kv-cache-memory-bytes.")
    return variables
