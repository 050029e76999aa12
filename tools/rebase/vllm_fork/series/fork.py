"""A fork on disk: where its parts are, and what fork.toml says."""

import functools
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vllm_fork.errors import BadInput
from vllm_fork.series.layout import PATCHES, STANDALONE, STANDALONE_HOME, Layout
from vllm_fork.series.outer import MERGE_HINT, has_markers
from vllm_fork.system import toml
from vllm_fork.system.cache import cache_dir, key_of, read_memo, write_memo
from vllm_fork.system.files import check_format, read_text
from vllm_fork.upstream.release import Pin, Source
from vllm_fork.upstream.wheels import WheelIndex

FORMAT = 1
CONFIG = "fork.toml"
_MAX_CONFIG_BYTES = 1 << 20
_HINT = "Fix it, or restore it with git. docs/formats.md describes it."
_NAME = r"[A-Za-z0-9]+([._-][A-Za-z0-9]+)*"
_WHEEL_NAME = re.compile(r"[\w.]+(-[\w.+]+){4,5}\.whl")
_WHEELS_TABLE = re.compile(r"""\n?^\[wheels\].*\n((\s*#.*\n)*\s*["'].*\n?)*""", re.MULTILINE)
_KEYS = {
    "": {
        "format",
        "name",
        "revision",
        "standalone",
        "require_tests",
        "upstream",
        "pin",
        "wheels",
        "deployment",
    },
    "deployment": {"files"},
    "upstream": {"package", "index", "git", "variant"},
    "pin": {"tag", "sha256", "commit"},
}


@dataclass(frozen=True)
class Upstream:
    package: str = "vllm"
    index: str | None = None
    git: str | None = None
    variant: str | None = None  # The local version of the official wheel, such as cu129.

    def wheel_hashes(self, pin: Pin) -> dict[str, str]:
        """What to record with a new pin. A git upstream is ported without the index, so it gets none."""
        from vllm_fork.upstream.archives import ArchiveSource

        if not pin.sha256:
            return {}
        version = WheelIndex(self.index, self.variant).version_for(pin.tag)
        return ArchiveSource(self.package, self.index).wheel_hashes(version)

    def source(self, root: Path) -> Source:
        from vllm_fork.upstream.archives import ArchiveSource

        archives = ArchiveSource(self.package, self.index)
        if self.git is None:
            return archives
        from vllm_fork.upstream.clones import CloneSource
        from vllm_fork.upstream.mirror import Mirror

        return CloneSource(Mirror(self.git, root), archives)


@dataclass(frozen=True)
class Config:
    name: str
    revision: int
    upstream: Upstream
    pin: Pin
    standalone: bool = False
    deployment: tuple[str, ...] = ()  # Paths and globs, from the root.
    require_tests: bool = False  # Whether an untested tree may not go out.
    wheels: Mapping[str, str] = field(default_factory=dict, hash=False)  # Each one's sha256, by file name.

    @property
    def layout(self) -> Layout:
        return STANDALONE if self.standalone else PATCHES

    @property
    def wheel_index(self) -> WheelIndex:
        return WheelIndex(self.upstream.index, self.upstream.variant, self.wheels)

    def render(self) -> str:
        text = f"format = {FORMAT}\n"
        if self.standalone:
            text += "standalone = true\n"
        if self.require_tests:
            text += "require_tests = true\n"
        text += "\n# Builds are versioned RELEASE+NAME.REVISION.\n"
        text += _assignments({"name": self.name, "revision": self.revision})
        text += "\n[upstream]\n" + _assignments(vars(self.upstream))
        text += "\n[pin]\n" + _assignments(vars(self.pin))
        if self.deployment:
            text += "\n[deployment]\n" + _assignments({"files": self.deployment})
        return text + _wheels_table(self.wheels)


def _wheels_table(wheels: Mapping[str, str]) -> str:
    if not wheels:
        return ""
    return "\n[wheels]\n" + _assignments({f'"{name}"': sha256 for name, sha256 in wheels.items()})


def _parse_wheels(table: object) -> dict[str, str]:
    if not isinstance(table, dict):
        raise BadInput(f"In {CONFIG}, wheels must be a table.", _HINT)
    for name, sha256 in table.items():
        if any(name in keys for keys in _KEYS.values()):
            raise _unknown_key(name, "wheels")
        if not _WHEEL_NAME.fullmatch(name) or not re.fullmatch(r"(?i)[0-9a-f]{64}", str(sha256)):
            raise BadInput(
                f"{CONFIG} has a wrong line for {name!r} in [wheels].", 'Write "NAME.whl" = "SHA256".'
            )
    return {name: str(sha256).lower() for name, sha256 in table.items()}


def _assignments(values: dict[str, Any]) -> str:
    return "".join(
        f"{key} = {json.dumps(v, ensure_ascii=False)}\n" for key, v in values.items() if v is not None
    )


def _value(table: dict[str, Any], label: str, pattern: str, default: str | None = None) -> str | None:
    value = table.get(label.rpartition(".")[2], default)
    if value is not None and not (isinstance(value, str) and re.fullmatch(pattern, value.strip())):
        hint = "Use ASCII letters and digits, with . _ or - between them." if pattern == _NAME else _HINT
        raise BadInput(f"{CONFIG} has a wrong {label}: {value!r}.", hint)
    return value and value.strip()


def _place(table: str) -> str:
    return f"under [{table}]" if table else "above the first table"


def _unknown_key(key: str, table: str) -> BadInput:
    """A line that is added at the end of the file falls into the last table."""
    homes = [name for name, keys in _KEYS.items() if key in keys]
    hint = f"Move it {_place(homes[0])}." if homes else _HINT
    return BadInput(f"{CONFIG} has the unknown key {key!r} {_place(table)}.", hint)


def parse_config(text: str) -> Config:
    if has_markers(text):
        raise BadInput(f"{CONFIG} has a merge conflict.", MERGE_HINT)
    try:
        top = toml.loads(text)
    except ValueError as error:
        raise BadInput(f"{CONFIG} is not valid TOML: {error}.", _HINT) from None
    if type(top.get("format")) is not int:
        raise BadInput(f"{CONFIG} has no format version.", f"Add the line `format = {FORMAT}` at its top.")
    check_format(top["format"], CONFIG, FORMAT)
    tables = {"": top, "upstream": top.get("upstream", {}), "pin": top.get("pin", {})}
    tables["deployment"] = top.get("deployment", {})
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise BadInput(f"In {CONFIG}, {name} must be a table.", _HINT)
        if unknown := sorted(table.keys() - _KEYS[name]):
            raise _unknown_key(unknown[0], name)
    revision = top.get("revision", 1)
    if type(revision) is not int or revision < 0:
        raise BadInput(f"{CONFIG} has a wrong revision: {revision!r}.", "Give a whole number, such as 1.")
    upstream = Upstream(
        _value(tables["upstream"], "upstream.package", _NAME, "vllm") or "",
        _value(tables["upstream"], "upstream.index", r".+"),
        _value(tables["upstream"], "upstream.git", r"[^-].*"),
        _value(tables["upstream"], "upstream.variant", _NAME),
    )
    require_tests = top.get("require_tests", False)
    if not isinstance(require_tests, bool):
        raise BadInput(f"{CONFIG} has a wrong require_tests: {require_tests!r}.", "Give true or false.")
    pin = parse_pin(tables["pin"], CONFIG)
    name = _value(top, "name", _NAME, "fork") or ""
    deployment = _deployment_files(tables["deployment"])
    standalone = top.get("standalone") is True
    wheels = _parse_wheels(top.get("wheels", {}))
    return Config(name, revision, upstream, pin, standalone, deployment, require_tests, wheels)


_parse_config_once = functools.lru_cache(maxsize=4)(parse_config)


def _is_path(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


def _deployment_files(table: dict[str, Any]) -> tuple[str, ...]:
    files = table.get("files", [])
    if not isinstance(files, list) or not all(map(_is_path, files)):
        hint = 'Give a list of paths or globs, such as `files = ["deploy/*.yaml"]`.'
        raise BadInput(f"{CONFIG} has a wrong deployment.files: {files!r}.", hint)
    return tuple(files)


def parse_pin(table: dict[str, Any], where: str) -> Pin:
    tag = _value(table, "pin.tag", r"\w[\w.+/-]{0,120}")
    sha256 = _value(table, "pin.sha256", r"(?i)[0-9a-f]{64}")
    commit = _value(table, "pin.commit", r"[0-9a-f]{40}")
    if not tag or ".." in tag or not (sha256 or commit):
        raise BadInput(f"{where} lacks the pin's tag, or its sha256 or commit.", _HINT)
    return Pin(tag, sha256 and sha256.lower(), commit)


def repinned(text: str, pin: Pin, wheels: Mapping[str, str] | None = None) -> str:
    """fork.toml with another pin. The user's comments and layout stay, wherever that can be done."""
    old = parse_config(text)
    new = replace(old, pin=pin, wheels=wheels or {})
    text = _WHEELS_TABLE.sub("", text)
    if wheels:
        text = text.rstrip("\n") + "\n" + _wheels_table(wheels)
    for key, value in vars(old.pin).items():
        if value:
            pattern = rf"""(\b{key}\s*=\s*["'])(?i:{re.escape(value)})(?=["'])"""
            text = re.sub(pattern, rf"\g<1>{getattr(pin, key) or value}", text)
    # The edits above go by patterns, so they count only if the result reads back right.
    with suppress(BadInput):
        if parse_config(text) == new:
            return text
    return new.render()


def known_homes() -> list[Path]:
    """Of the forks that have been opened with this cache. Some may be gone."""
    homes = (read_memo(file, Path) for file in cache_dir("forks").glob("*.json"))
    return [home for home in homes if home]


def _register(home: Path) -> None:
    """So that `cache --prune`, run elsewhere, keeps what this fork needs."""
    file = cache_dir("forks", f"{key_of(str(home))}.json")
    if read_memo(file, Path) != home:
        write_memo(file, str(home))


def find_home(directory: Path | None) -> Path:
    """Of the fork in `directory`; by default the one around the working directory, else around this tool."""
    if directory:
        folders = [directory.resolve()]
    else:
        folders = [*(Path.cwd() / CONFIG).parents, *Path(__file__).resolve().parents[2:5]]
    for folder in folders:
        for home in (folder, folder / STANDALONE_HOME):
            if (home / CONFIG).exists():
                return home
    hint = "Name a fork with -C DIR, or start one with `port.py init TAG`."
    if directory:
        raise BadInput(f"There is no {CONFIG} in {directory}.", hint)
    raise BadInput("This folder is not in a fork.", hint)


class Fork:
    def __init__(self, home: Path, copy_of: Path | None = None) -> None:
        """With `copy_of`, `home` is a scratch copy of that fork's files, and shares its engine/."""
        self.home = home  # Holds fork.toml and ports/.
        self.layout = self.config.layout
        self.root = copy_of or home
        for _ in Path(self.layout.home).parts:
            self.root = self.root.parent
        self.engine_path = self.root / self.layout.engine
        _register((copy_of or home).resolve())

    @classmethod
    def find(cls, directory: Path | None) -> "Fork":
        return cls(find_home(directory))

    @classmethod
    def find_if_any(cls, directory: Path | None) -> "Fork | None":
        """For commands that also work outside a fork. One that is named, or is wrong, is still an error."""
        try:
            home = find_home(directory)
        except BadInput:
            if directory:
                raise
            return None
        return cls(home)

    @classmethod
    def around(cls, directory: Path) -> "Fork | None":
        """The fork that `directory` is in, and never the one around this tool."""
        for folder in (directory, *directory.parents):
            if (folder / CONFIG).exists() or (folder / STANDALONE_HOME / CONFIG).exists():
                return cls.find(folder)
        return None

    @property
    def config_text(self) -> str:
        return read_text(self.home / CONFIG, _MAX_CONFIG_BYTES)

    @property
    def config(self) -> Config:
        """Read again each time, since a port changes it."""
        return _parse_config_once(self.config_text)

    @functools.cached_property
    def source(self) -> Source:
        return self.config.upstream.source(self.root)

    def relative(self, path: str) -> str:
        """A path under `home`, from the root."""
        return self.layout.from_root(path)
