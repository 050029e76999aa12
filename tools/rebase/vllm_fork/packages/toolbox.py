"""What the tool needs beyond Python and git, installed into its own cache and not the user's Python.

This module runs before any library is there, so it and all that it imports use only the standard library.
uv does the installing, and checks every file against the hashes in the lock.
"""

import functools
import importlib
import sys
from pathlib import Path
from types import ModuleType

from vllm_fork.packages import lock, tools
from vllm_fork.system.cache import sealed


@functools.cache
def use_libraries() -> None:
    """Make the tool's dependencies importable: from this Python if it has the lock, else from the cache."""
    if lock.checkout_lock_file() is None:
        # The tool was installed, and its installer chose the dependencies.
        return
    folder = tools.folder_of(tools.CORE)
    if sealed(folder):
        tools.add_to_path(folder)
    elif not lock.is_installed(tools.pins_of(tools.CORE)):
        tools.add_to_path(tools.installed(tools.CORE, _install))


def require(module: str) -> ModuleType:
    """Import a module of any locked library, installing it first if need be."""
    top = module.partition(".")[0]
    if top in sys.modules:
        return importlib.import_module(module)
    if top not in tools.LIBRARIES:
        use_libraries()
    elif not tools.is_recent(lock.installed_version(top), tools.LIBRARIES[top]):
        tools.add_to_path(tools.installed(top, _install))
    return importlib.import_module(module)


def executable(name: str) -> Path:
    """A program of `tools.PROGRAMS`: the user's own if it is recent enough, else the locked one."""
    # Not at the top: a warm start needs neither uv nor the index settings.
    from vllm_fork.packages.uv import uv_program

    if name == "uv":
        return uv_program()
    return tools.users_program(name) or tools.installed(name, _install) / "bin" / name


def _install(pins: list[lock.LockedPackage], folder: Path) -> None:
    from vllm_fork.packages.uv import run_uv

    listing = folder.parent / "requirements.txt"
    listing.write_text(lock.render(pins))
    target: list[str | Path] = ["--python", sys.executable, "--target", folder]
    # Without uv's cache, no file is a hard link that an edit elsewhere could change.
    options = ["--quiet", "--require-hashes", "--no-deps", "--no-cache", "--compile-bytecode"]
    run_uv(["pip", "install", *target, *options, "--requirements", listing])
