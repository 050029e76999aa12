"""The cache's tools/ folder: an entry for each set of locked packages that the tool installs for itself."""

import functools
import hashlib
import importlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from vllm_fork.errors import CannotRun
from vllm_fork.packages import lock
from vllm_fork.packages.lock import LockedPackage
from vllm_fork.progress import note
from vllm_fork.system.cache import Seal, cache_dir, filled

# These are fetched on first need. Keep the `all` extra of pyproject.toml in step: a test compares them.
LIBRARIES = {"matplotlib": "matplotlib>=3.7"}
PROGRAMS = {"ruff": "ruff>=0.14", "uv": "uv>=0.8"}
CORE = "libraries"  # The name of the entry that holds all the others.

Installer = Callable[[list[LockedPackage], Path], None]


def pins_of(name: str) -> list[LockedPackage]:
    pins = lock.read(lock.lock_file())
    if name != CORE:
        return lock.closure(pins, {name})
    direct = {pin.name for pin in pins if lock.PROJECT in pin.needed_by}
    return lock.closure(pins, direct - {*LIBRARIES, *PROGRAMS})


def folder_of(name: str) -> Path:
    """One for each set of pins and each kind of machine. A library also depends on the kind of Python."""
    facts = [sys.platform, os.uname().machine, lock.render(pins_of(name))]
    if name not in PROGRAMS:
        facts.append(EXTENSION_SUFFIXES[0])
    digest = hashlib.sha256("\n".join(facts).encode()).hexdigest()
    return cache_dir("tools", f"{name}-{digest[:12]}")


def installed(name: str, install: Installer) -> Path:
    folder = folder_of(name)
    label = "the tool's libraries" if name == CORE else name

    def fill(scratch: Path) -> Seal:
        note(f"Installing {label} into {folder.parent}")
        try:
            install(pins_of(name), scratch)
        except CannotRun as failure:
            if failure.message.startswith("Could not install"):
                raise
            by_hand = f"With no index, use a Python that has {lock.lock_file()} installed."
            message = f"Could not install {label}. {failure.message}"
            raise CannotRun(message, f"{failure.hint} {by_hand}") from None
        return Seal([path for path in scratch.rglob("*") if path.is_file() and path.suffix != ".pyc"])

    filled(folder, fill)
    return folder


def add_to_path(folder: Path) -> None:
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def is_recent(version: str, requirement: str) -> bool:
    """For the plain NAME>=X.Y of the two tables above, since uv is chosen before `packaging` is there."""
    oldest = requirement.partition(">=")[2]
    return _numbers(version) >= _numbers(oldest)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def users_program(name: str) -> Path | None:
    """The user's own copy of one of `PROGRAMS`, if it is recent enough."""
    beside_python = shutil.which(name, path=os.path.dirname(sys.executable))
    for found in (shutil.which(name), beside_python):
        if found and is_recent(_version_of(found), PROGRAMS[name]):
            return Path(found).absolute()
    return None


@functools.cache
def _version_of(program: str) -> str:
    argv = [program, "--version"]
    try:
        done = subprocess.run(argv, capture_output=True, timeout=60, stdin=subprocess.DEVNULL)
        return done.stdout.decode(errors="replace").split()[1]
    except (OSError, IndexError, subprocess.TimeoutExpired):
        return ""
