"""The profile file: launch settings, and how much to send and to tolerate."""

import difflib
import hashlib
import io
import json
import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vllm_fork.accept import matrix
from vllm_fork.accept.features import FEATURES
from vllm_fork.accept.loads import Load
from vllm_fork.accept.traffic import SIZES
from vllm_fork.errors import BadInput
from vllm_fork.system import toml
from vllm_fork.system.files import check_format, read_text

FORMAT = 1
BOOTS = 5  # The fewest that catch a 10% loss on a noisy host; see benchmarks/verdicts.py.
NAME = r"\w[\w.+-]{0,59}"
TOLERANCES = {"throughput": 0.05, "latency": 0.25, "boot": 0.15, "kv_pool": 0.02, "first_request": 0.05}
_MAX_BYTES = 1 << 20
_HINT = "docs/accept.md describes the profile file."
_GAP = re.compile(r"(?:\s|#.*)*")
_LAUNCH_KEYS = ("model", "args", "env", "cold_kernel_cache")
_TOP_KEYS = ("format", "note", "require", "boot_timeout", "request_timeout")
_TABLES = ("traffic", "tolerance", "profiles", "matrix", "loads")
_MOST = {
    "tokens": 8192,
    "rounds": 100,
    "batch": 512,
    "text_tokens": 256,
    "chat_tokens": 32768,
    "turns": 200,
    "block_size": 8192,
}
_LOAD_RANGES = {
    "requests": (1, 512),
    "groups": (1, 64),
    "shared": (0, 1 << 20),
    "own": (1, 1 << 20),
    "tokens": (8, 8192),
    "arrivals": (1, 100),
    "rounds": (1, 100),
}
_MOST_CONNECTIONS = 512
_MOST_PROMPT_TOKENS = 1 << 25  # Of one round, which is held in memory.


@dataclass(frozen=True)
class Profile:
    name: str = "default"
    model: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    cold_kernel_cache: bool = False

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(vars(self), sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class LaunchSettings:
    shared: Profile = field(default_factory=Profile)
    named: tuple[Profile, ...] = ()
    note: str = ""
    require: tuple[str, ...] = ()
    boot_timeout: float = 900
    request_timeout: float | None = None
    traffic: dict[str, Any] = field(default_factory=dict)
    tolerance: dict[str, float] = field(default_factory=TOLERANCES.copy)
    combinations: matrix.Matrix = field(default_factory=lambda: matrix.DEFAULT)
    loads: tuple[Load, ...] = ()

    @property
    def profiles(self) -> tuple[Profile, ...]:
        return self.named or (self.shared,)

    def picking(self, names: Collection[str]) -> "LaunchSettings":
        known = [profile.name for profile in self.profiles]
        if unknown := [name for name in names if name not in known]:
            raise BadInput(f"There is no profile {unknown[0]!r}.", f"The profiles are: {', '.join(known)}.")
        return replace(self, named=tuple(profile for profile in self.named if profile.name in names))

    def with_model(self, model: str) -> "LaunchSettings":
        named = tuple(replace(profile, model=model) for profile in self.named)
        return replace(self, shared=replace(self.shared, model=model), named=named)


def _shell_words(text: str) -> Iterator[str]:
    """shlex's own comments would also begin in the middle of a word."""
    stream = io.StringIO(text := text.replace("\\\n", " \n"))
    lexer = shlex.shlex(stream, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    while (gap := _GAP.match(text, stream.tell())) and gap.end() < len(text):
        stream.seek(gap.end())
        yield lexer.get_token() or ""


@dataclass(frozen=True)
class _Table:
    values: dict[str, Any]
    file: str
    prefix: str = ""

    def wrong(self, key: str, wanted: str) -> BadInput:
        return BadInput(f"In {self.file}, {self.prefix}{key} must be {wanted}.", _HINT)

    def only(self, keys: Collection[str]) -> "_Table":
        if unknown := [key for key in self.values if key not in keys]:
            near = difflib.get_close_matches(unknown[0], keys, 1)
            hint = f"Did you mean {near[0]}?" if near else f"The keys there are: {', '.join(keys)}."
            raise BadInput(f"{self.file} has the unknown key {self.prefix + unknown[0]!r}.", hint)
        return self

    def get(self, key: str, kind: type, wanted: str, default: Any) -> Any:
        value = self.values.get(key, default)
        if key in self.values and (type(value) is not kind or "\0" in str(value)):
            raise self.wrong(key, wanted)
        return value

    def table(self, key: str) -> "_Table":
        return _Table(self.get(key, dict, "a table", {}), self.file, f"{self.prefix}{key}.")

    def number(self, key: str, least: float, most: float, default: Any, whole: bool = False) -> Any:
        value = self.values.get(key, default)
        kinds = (int,) if whole else (int, float)
        if key in self.values and not (type(value) in kinds and least <= value <= most):
            wanted = "a whole number" if whole else "a number"
            raise self.wrong(key, f"{wanted} from {least:g} to {most:g}")
        return value

    def share(self, key: str, default: float) -> float:
        """A bare 5 is refused: it is meant as 5%, and would turn the check off."""
        value = self.values.get(key, default)
        if percent := re.fullmatch(r"\s*(\d{1,4}(\.\d+)?)\s*%\s*", str(value)):
            return float(percent[1]) / 100
        if type(value) not in (int, float) or not 0 <= value < 1:
            raise self.wrong(key, 'a share below 1, such as 0.05, or a percentage, such as "5%"')
        return float(value)

    def word(self, key: str, value: Any) -> str:
        if type(value) not in (str, int, float) or "\0" in str(value):
            raise self.wrong(key, "text or numbers")
        return str(value)

    def words(self, key: str) -> tuple[str, ...]:
        """A list, or one string to split as a shell would."""
        if isinstance(text := self.values.get(key), str):
            try:
                return tuple(_shell_words(self.word(key, text)))
            except ValueError:
                raise self.wrong(key, "a list, or a line with all its quotes closed") from None
        return tuple(
            self.word(key, each) for each in self.get(key, list, "a list, or a line of arguments", [])
        )


def _profile(table: _Table, name: str, shared: Profile) -> Profile:
    env = table.table("env")
    if odd := [key for key in env.values if not re.fullmatch(r"[A-Za-z_]\w*", key)]:
        raise env.wrong(odd[0], "named like a variable")
    return Profile(
        name,
        (table.get("model", str, "text", shared.model) or "").strip() or None,
        shared.args + table.words("args"),
        shared.env | {key: env.word(key, value) for key, value in env.values.items()},
        table.get("cold_kernel_cache", bool, "true or false", shared.cold_kernel_cache),
    )


def _traffic(table: _Table) -> dict[str, Any]:
    table.only(["size", "without", *_MOST])
    chosen = {key: table.number(key, 2, _MOST[key], 0, whole=True) for key in table.values if key in _MOST}
    if "size" in table.values:
        chosen["size"] = table.get("size", str, "text", None)
        if chosen["size"] not in SIZES:
            raise table.wrong("size", f"one of {', '.join(SIZES)}")
    if not set(without := table.words("without")) <= set(FEATURES):
        raise table.wrong("without", f"a list of some of {', '.join(FEATURES)}")
    return chosen | {"without": without}


def _load(table: _Table) -> Load:
    table.only([*_LOAD_RANGES, "name", "target"])
    if "requests" not in table.values:
        raise table.wrong("requests", "given")
    numbers = {
        key: table.number(key, least, most, None, whole=True)
        for key, (least, most) in _LOAD_RANGES.items()
        if key in table.values
    }
    name = table.get("name", str, "text", "").strip()
    load = Load(**numbers, name=name, target=table.number("target", 0.01, 1000, None))
    if load.groups * load.requests > _MOST_CONNECTIONS:
        raise table.wrong("requests", f"at most {_MOST_CONNECTIONS} in all its groups")
    if load.groups * load.requests * load.arrivals * (load.shared + load.own) > _MOST_PROMPT_TOKENS:
        raise table.wrong("requests", f"few enough for {_MOST_PROMPT_TOKENS:,} prompt tokens in a round")
    return load


def _loads(top: _Table) -> tuple[Load, ...]:
    wanted = "tables, each headed [[loads]]"
    loads: dict[str, Load] = {}
    for number, values in enumerate(top.get("loads", list, wanted, []), 1):
        if not isinstance(values, dict):
            raise top.wrong("loads", wanted)
        table = _Table(values, top.file, f"loads[{number}].")
        load = _load(table)
        if loads.setdefault(load.label, load) is not load:
            raise table.wrong("name", f"set to something new, since two loads are called {load.label!r}")
    return tuple(loads.values())


def read_settings(path: Path) -> LaunchSettings:
    try:
        top = _Table(toml.loads(read_text(path, _MAX_BYTES)), str(path))
    except ValueError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.", _HINT) from None
    check_format(top.get("format", int, "a whole number", FORMAT), str(path), FORMAT)
    top.only([*_TOP_KEYS, *_LAUNCH_KEYS, *_TABLES])
    shared = _profile(top, "default", Profile())
    named = top.table("profiles")
    if odd := [name for name in named.values if not re.fullmatch(NAME, name)]:
        raise named.wrong(odd[0], "named with letters, digits and . _ + -")
    tolerance = top.table("tolerance").only(TOLERANCES)
    combinations = matrix.DEFAULT
    if "matrix" in top.values:
        combinations = matrix.parse(top.table("matrix").values, str(path))
    return LaunchSettings(
        shared,
        tuple(_profile(named.table(name).only(_LAUNCH_KEYS), name, shared) for name in named.values),
        top.get("note", str, "text", "").strip(),
        top.words("require"),
        top.number("boot_timeout", 0.1, 86400, LaunchSettings.boot_timeout),
        top.number("request_timeout", 0.1, 86400, None),
        _traffic(top.table("traffic")),
        {key: tolerance.share(key, usual) for key, usual in TOLERANCES.items()},
        combinations,
        _loads(top),
    )
