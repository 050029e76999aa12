"""FlashInfer's precompiled kernels, which are not on PyPI. `vllm download-kernels` fetches them.

Without them vLLM compiles kernels at every first start, or turns FlashInfer off if there is no nvcc. It still
serves, so a failed download is reported and does not stop the server.
"""

import os
import subprocess
from pathlib import Path

from vllm_fork.packages.uv import uv_environment, uv_program
from vllm_fork.packages.venvs import activated
from vllm_fork.progress import note
from vllm_fork.system.cache import filling
from vllm_fork.system.files import write_whole
from vllm_fork.system.redaction import without_login

_SUBCOMMAND = "lib/*/*/vllm/entrypoints/cli/download_kernels.py"
_FLASHINFER = "lib/*/*/flashinfer"
_DONE = "download-kernels.done"
_FAILURE_LOG = "download-kernels.log"


def _download(venv: Path) -> None:
    note("Downloading FlashInfer's kernels, once")
    environment = uv_environment() | activated(venv)
    # The environment has no pip, and FlashInfer looks for uv on PATH.
    environment["PATH"] = f"{uv_program().parent}{os.pathsep}{environment['PATH']}"
    # This would override the --index-url by which FlashInfer names its own index.
    environment.pop("UV_DEFAULT_INDEX", None)
    environment.pop("PYTHONHOME", None)
    done = subprocess.run(
        [venv / "bin/vllm", "download-kernels"],
        cwd=venv,  # Never a folder that holds another vllm/.
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        write_whole(venv / _FAILURE_LOG, without_login(done.stdout).encode())
        return
    (venv / _DONE).touch()
    (venv / _FAILURE_LOG).unlink(missing_ok=True)


def install_kernels(venv: Path, retry: bool) -> None:
    """After a failure, only `retry` tries again: without the network, every start would wait for it."""
    is_needed = any(venv.glob(_SUBCOMMAND)) and any(venv.glob(_FLASHINFER))
    if not is_needed or (venv / _DONE).exists():
        return
    log = venv / _FAILURE_LOG
    with filling(venv):
        if not (venv / _DONE).exists() and (retry or not log.exists()):
            _download(venv)
    if log.exists():
        note(
            f"`vllm download-kernels` failed; see {log}. FlashInfer will compile its kernels at startup, "
            "or be off if there is no nvcc. To try again, run the same `serve` with --prepare."
        )
