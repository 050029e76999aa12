"""Runs uv with the user's index settings: the user's own uv, or else the locked one."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vllm_fork import progress
from vllm_fork.errors import CannotRun
from vllm_fork.packages import bootstrap, tools
from vllm_fork.packages.lock import LockedPackage
from vllm_fork.packages.settings import IndexLocation, IndexSettings, local_path
from vllm_fork.packages.variables import for_uv
from vllm_fork.system import toml
from vllm_fork.system.cache import cache_dir
from vllm_fork.system.redaction import without_login

_REPLACED = (
    "UV_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_SYSTEM_PYTHON",
    "UV_PYTHON",
)
_LINES_SHOWN = 15


def _unpack_pure(pins: list[LockedPackage], folder: Path) -> None:
    bootstrap.unpack_wheel(pins[0], folder, lambda name: name.endswith("py3-none-any.whl"))


def _unpack_uv(pins: list[LockedPackage], folder: Path) -> None:
    tools.add_to_path(tools.installed("packaging", _unpack_pure))
    from packaging.tags import sys_tags
    from packaging.utils import parse_wheel_filename

    def fits(name: str) -> bool:
        _, _, _, tags = parse_wheel_filename(name)
        return not tags.isdisjoint(sys_tags())

    bootstrap.unpack_wheel(pins[0], folder, fits)


def uv_program() -> Path:
    return tools.users_program("uv") or tools.installed("uv", _unpack_uv) / "bin/uv"


def _is_missing_folder(location: IndexLocation) -> bool:
    path = local_path(location.url)
    return path is not None and not path.exists()


def uv_environment() -> dict[str, str]:
    """A whole environment, in which uv follows the same index settings as this tool, pip's included."""
    if not toml.parser_at_hand():
        # Python 3.10 cannot read uv.toml without it, so uv cannot be the one to install it.
        tools.add_to_path(tools.installed("tomli", _unpack_pure))
    settings = IndexSettings.read()
    # pip passes over a folder that is missing; uv would stop.
    locations = [location for location in settings.locations if not _is_missing_folder(location)]
    if all(location.flat for location in locations):
        # uv has no variable for --no-index.
        empty = cache_dir("empty-index")
        empty.mkdir(parents=True, exist_ok=True)
        locations.append(IndexLocation(empty.as_uri()))
    inherited = {name: text for name, text in os.environ.items() if name not in _REPLACED}
    return inherited | for_uv(replace(settings, locations=tuple(locations)))


def run_uv(arguments: Sequence[str | Path], *, show_progress: bool = False) -> str:
    """uv's stdout. With `show_progress` and a terminal, uv draws its own bars there."""
    is_live = show_progress and progress.is_live()
    progress.detail(without_login(f"uv {shlex.join(map(str, arguments))}"))
    environment = uv_environment()
    done = subprocess.run(
        [uv_program(), *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=None if is_live else subprocess.PIPE,
        text=True,
        errors="replace",
    )
    if done.returncode == 0:
        return done.stdout
    message = f"uv {arguments[0]} failed, as it says above."
    if done.stderr:
        last_lines = done.stderr.strip().splitlines()[-_LINES_SHOWN:]
        message = f"uv {arguments[0]} failed:\n" + without_login("\n".join(last_lines))
    hint = "Fix what uv reports (often the network or a full disk), then run the command again."
    raise CannotRun(message, hint)
