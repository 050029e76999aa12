"""pip's and uv's configuration files, found and merged as those tools do it."""

import configparser
import os
import re
import sys
from pathlib import Path
from typing import Any

from vllm_fork.errors import BadInput
from vllm_fork.system import toml
from vllm_fork.system.files import read_text

ETC = Path("/etc")
_MAX_CONFIG_BYTES = 4 << 20
_QUOTED = re.compile(r"""(?<!\S)(["'])(.*?)\1(?!\S)""")


def is_on(value: object) -> bool:
    return str(value).strip().lower() in ("1", "true", "yes", "on", "y", "t")


def _system_folders() -> list[Path]:
    named = os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg"
    return [Path(folder) for folder in named.split(os.pathsep) if folder]


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)


def _pip_files() -> list[Path]:
    """Weakest first."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    files = [*(folder / "pip/pip.conf" for folder in _system_folders()), ETC / "pip.conf"]
    if not os.path.exists(named):
        files += [Path.home() / ".pip/pip.conf", _user_folder() / "pip/pip.conf"]
        files.append(Path.home() / "Library/Application Support/pip/pip.conf")
    files.append(Path(os.environ.get("VIRTUAL_ENV") or sys.prefix) / "pip.conf")
    return [path for path in (*files, Path(named)) if _is_readable(path)]


def _pip_name(key: str) -> str:
    name = key.lower().replace("_", "-").removeprefix("--")
    return {"default-timeout": "timeout", "pypi-url": "index-url"}.get(name, name)


def pip_variables() -> dict[str, str]:
    return {
        _pip_name(key[4:]): text for key, text in os.environ.items() if key[:4] == "PIP_" and text.strip()
    }


def pip_config() -> dict[str, str]:
    sections: dict[str, dict[str, str]] = {"global": {}, "download": {}, "install": {}}
    for path in _pip_files():
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
        try:
            parser.read_string(read_text(path, _MAX_CONFIG_BYTES))
        except configparser.Error as error:
            # The error's own text quotes the line, which may hold a password.
            line = getattr(error, "lineno", None) or getattr(error, "errors", [("?",)])[0][0]
            raise BadInput(f"{path} is not valid at line {line}.", "Correct pip's configuration.") from None
        for name, options in sections.items():
            if parser.has_section(name):
                options.update((_pip_name(key), _QUOTED.sub(r"\2", text)) for key, text in parser.items(name))
    return {key: text for options in sections.values() for key, text in options.items() if text}


def _roughly(text: str) -> dict[str, Any]:
    """Enough of a uv configuration to download the parser that reads it properly."""
    urls = re.findall(r"""^\s*(?:index-)?url\s*=\s*["']([^"'\n]+)""", text, re.MULTILINE)
    return {"index": [{"url": url} for url in urls]}


def _uv_table(path: Path, bootstrap: bool) -> dict[str, Any] | None:
    if not _is_readable(path):
        return None
    text = read_text(path, _MAX_CONFIG_BYTES)
    is_project = path.name == "pyproject.toml"
    if is_project and "tool.uv" not in text:
        return None
    if bootstrap and not toml.parser_at_hand():
        return _roughly(text)
    try:
        table = toml.loads(text)
    except ValueError as error:
        if is_project:
            return None
        raise BadInput(f"{path} is not valid TOML: {error}.", "Correct uv's configuration.") from None
    if is_project:
        for key in ("tool", "uv"):
            inner = table.get(key)
            if not isinstance(inner, dict):
                return None
            table = inner
    return table | table["pip"] if isinstance(table.get("pip"), dict) else table


def uv_configs(bootstrap: bool) -> list[tuple[Path, dict[str, Any]]]:
    """Each file with its settings, strongest first: the project's, the user's, the system's."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        levels = [[Path(named).absolute()]]
    elif is_on(os.environ.get("UV_NO_CONFIG")):
        levels = []
    else:
        around = (Path.cwd(), *Path.cwd().parents)
        levels = [
            [folder / name for folder in around for name in ("uv.toml", "pyproject.toml")],
            [_user_folder() / "uv/uv.toml"],
            [folder / "uv/uv.toml" for folder in (*_system_folders(), ETC)],
        ]
    found = []
    for level in levels:
        for path in level:
            if (table := _uv_table(path, bootstrap)) is not None:
                found.append((path, table))
                break
    return found
