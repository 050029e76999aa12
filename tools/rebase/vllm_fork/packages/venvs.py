"""Cached virtual environments, for testing, building and serving."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from vllm_fork.errors import CannotRun
from vllm_fork.packages.specifiers import satisfies
from vllm_fork.packages.uv import run_uv
from vllm_fork.system.cache import Seal, filled

_TORCH_PIN = re.compile(r"(torch\w*) *== *([\w.]+) *(;.*)?")


def python_request(bounds: str) -> str:
    """UV_PYTHON, else this Python if it is within the bounds, else the bounds, for uv to find one."""
    running = ".".join(map(str, sys.version_info[:3]))
    if chosen := os.environ.get("UV_PYTHON"):
        return chosen
    return os.path.realpath(sys.executable) if satisfies(running, bounds) else bounds


def is_torch(requirement: str) -> bool:
    return bool(re.match(r"(?i)torch(?![\w.-])", requirement))


def install(venv: Path, wanted: Sequence[str | Path], requirements: Sequence[str]) -> None:
    """Where `requirements` pin torch, PyPI's build of it is preferred to one such as +cpu."""
    command: list[str | Path] = ["pip", "install", "--python", venv / "bin/python", *wanted]
    pins = filter(None, map(_TORCH_PIN.fullmatch, requirements))
    # torch==2.13.0 prefers a 2.13.0+cpu if any index has one, which fits neither the kernels nor torchvision.
    if exact := [f"{pin[1]}==={pin[2]} {pin[3] or ''}".strip() for pin in pins]:
        with suppress(CannotRun):
            run_uv([*command, *exact, "--dry-run"])
            command += exact
    run_uv(command, show_progress=True)


def create_venv(venv: Path, python: str) -> None:
    """Relocatable, since a cache entry is made in one place and then moved."""
    try:
        run_uv(["venv", "--quiet", "--no-project", "--relocatable", "--python", python, venv])
    except CannotRun as failure:
        hint = f"This needs Python {python}. Install one, and name it in UV_PYTHON if uv does not find it."
        raise CannotRun(failure.message, hint) from None


def records_of(venv: Path) -> list[Path]:
    """The files that say what is installed. They stand for the rest in a seal."""
    return [venv / "pyvenv.cfg", *venv.glob("lib/*/*/*.dist-info/RECORD")]


def cached_venv(folder: Path, python: str, fill: Callable[[Path], None]) -> Path:
    """The environment in `folder`. If it is missing or damaged, a new one is given to `fill`."""

    def build(venv: Path) -> Seal:
        create_venv(venv, python)
        fill(venv)
        return Seal(records_of(venv))

    filled(folder, build, needs="bin/python")
    return folder


def activated(venv: Path) -> dict[str, str]:
    path = os.environ.get("PATH", os.defpath)
    return {"VIRTUAL_ENV": str(venv), "PATH": f"{venv / 'bin'}{os.pathsep}{path}"}
