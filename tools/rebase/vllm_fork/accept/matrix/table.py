"""The `[matrix]` table of a profile file: flags and variables, each with the values to try."""

import itertools
import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from vllm_fork.errors import BadInput

NOT_GIVEN = "not given"
MAX_COMBINATIONS = 5000
MAX_SETTINGS = 64
MAX_DEPTH = 16

_FLAG = re.compile(r"--?[A-Za-z][\w-]*(\.[\w-]+)*\+?", re.ASCII)
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")
_EXAMPLE = f'For example: --kv-cache-dtype = ["{NOT_GIVEN}", "fp8"], or VLLM_BATCH_INVARIANT = [0, 1].'

# Not given, a switch turned on or off, or the words that follow a flag (one word for a variable).
Value = bool | tuple[str, ...] | None


@dataclass(frozen=True)
class MatrixSetting:
    name: str
    values: tuple[Value, ...]

    @property
    def is_flag(self) -> bool:
        return self.name.startswith("-")

    def label(self, value: Value) -> str:
        """As one would type it."""
        if value is None:
            return f"{self.name} {NOT_GIVEN}"
        if isinstance(value, bool):
            return self.name if value else f"--no-{self.name.lstrip('-')}"
        return f"{self.name}{' ' if self.is_flag else '='}{shlex.join(value)}"


@dataclass(frozen=True)
class Matrix:
    settings: tuple[MatrixSetting, ...]

    @property
    def size(self) -> int:
        return math.prod(len(setting.values) for setting in self.settings)

    def combinations(self) -> Iterator[dict[str, Value]]:
        """What each one gives, by name. The last setting changes fastest."""
        for values in itertools.product(*(setting.values for setting in self.settings)):
            yield {s.name: value for s, value in zip(self.settings, values, strict=True) if value is not None}


def parse(table: Mapping[str, object], where: str) -> Matrix:
    """An empty table gives one combination: the profile's own settings."""
    if not isinstance(table, Mapping):
        raise BadInput(f"{where}: the matrix is not a table.", f"Start it with [matrix]. {_EXAMPLE}")
    if _depth(table) > MAX_DEPTH:
        raise BadInput(f"{where}: the matrix nests more than {MAX_DEPTH} deep.", "Flatten its values.")
    matrix = Matrix(tuple(_setting(name, values, where) for name, values in _rows(table, "")))
    if len(matrix.settings) > MAX_SETTINGS:
        raise BadInput(
            f"{where}: the matrix has {len(matrix.settings)} settings, and the limit is {MAX_SETTINGS}.",
            "Move those with one value to the profile.",
        )
    if matrix.size > MAX_COMBINATIONS:
        raise BadInput(
            f"{where}: the matrix has {matrix.size:,} combinations, and the limit is {MAX_COMBINATIONS:,}.",
            "Leave out a setting, or some values.",
        )
    if twice := _repeated([s.name.replace("_", "-") if s.is_flag else s.name for s in matrix.settings]):
        raise BadInput(f"{where}: the matrix names {twice} twice.", "Put all its values in one list.")
    return matrix


def _depth(table: object) -> int:
    level = [table]
    depth = 0
    while level and depth <= MAX_DEPTH:
        inner = (v.values() if isinstance(v, Mapping) else v for v in level if isinstance(v, Mapping | list))
        level = list(itertools.chain.from_iterable(inner))
        depth = depth + 1
    return depth


def _repeated(names: list[str]) -> str | None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None


def _rows(table: Mapping[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    """TOML reads the key `--compilation-config.mode` as a table in a table."""
    for key, values in table.items():
        name = f"{prefix}{key}"
        if isinstance(values, Mapping) and values and name.startswith("-"):
            yield from _rows(values, f"{name}.")
        else:
            yield name, values


def _setting(name: str, values: object, where: str) -> MatrixSetting:
    if not (_FLAG.fullmatch(name) or _VARIABLE.fullmatch(name)):
        raise BadInput(
            f"{where}: {name!r} in the matrix is neither a flag nor a variable.",
            f"A flag starts with a dash, and a variable is in capitals. {_EXAMPLE}",
        )
    if not isinstance(values, list) or not values:
        raise BadInput(f"{where}: {name} in the matrix needs a list of one or more values.", _EXAMPLE)
    try:
        setting = MatrixSetting(name, tuple(_value(name, value) for value in values))
    except (TypeError, ValueError):
        kinds = "text, a number, true or false"
        if name.startswith("-"):
            kinds += ", a list or a table"
        raise BadInput(
            f"{where}: {name} in the matrix has a value that cannot be passed to vLLM.",
            f"A value is {kinds}. Put a date in quotes.",
        ) from None
    if name.startswith("--no-") and False in setting.values:
        raise BadInput(
            f"{where}: {name} in the matrix cannot be false.", f"Give --{name[5:]} true and false."
        )
    if twice := _repeated([setting.label(value) for value in setting.values]):
        raise BadInput(f"{where}: the matrix lists {twice} twice.", "Remove one of them.")
    return setting


def _value(name: str, value: object) -> Value:
    if isinstance(value, str) and value.lower().replace("-", " ").replace("_", " ") == NOT_GIVEN:
        return None
    if not name.startswith("-"):
        if isinstance(value, Mapping | list):
            raise TypeError(name)
        return (_word(int(value) if isinstance(value, bool) else value),)
    if "." in name:  # A key inside a JSON flag takes JSON.
        return (_word(value),)
    if isinstance(value, bool):
        return value
    return tuple(map(_word, value)) if isinstance(value, list) else (_word(value),)


def _word(value: object) -> str:
    word = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    if "\0" in word:
        raise ValueError(word)
    return word


# No parallelism: whether it is accepted depends on the host's GPUs and on the model's heads.
DEFAULT = parse(
    {
        "--kv-cache-dtype": [NOT_GIVEN, "fp8"],
        "--enable-prefix-caching": [True, False],
        "--enable-chunked-prefill": [NOT_GIVEN, False],
        "--async-scheduling": [NOT_GIVEN, True, False],
        "--speculative-config": [
            NOT_GIVEN,
            {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 4},
        ],
        "--optimization-level": [NOT_GIVEN, 0, 3],
        "VLLM_BATCH_INVARIANT": [NOT_GIVEN, 1],
    },
    "the default matrix",
)
