"""The one decoder of the tool's stored JSON. Damage is reported with its place, before anything uses it."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from vllm_fork.errors import BadInput
from vllm_fork.system.cache import read_memo, write_memo
from vllm_fork.system.files import parse_versioned_json, read_text

T = TypeVar("T")


def decode(value: Any, kind: type[T], name: str, hint: str) -> T:
    """Keys that `kind` does not know are ignored: a later tool may add some within one format."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise BadInput(f"{name} is damaged: {error}.", hint) from None


def to_json(record: object) -> Any:
    """As it would be read back from a file, so tuples become lists."""
    return msgspec.json.decode(msgspec.json.encode(record))


def read_record(file: Path, kind: type[T], newest: int, hint: str, name: str = "") -> T | None:
    """None if there is no such file. `newest` is the latest format that this tool reads."""
    if not file.exists():
        return None
    name = name or str(file)
    return decode(parse_versioned_json(read_text(file), name, newest, hint), kind, name, hint)


def read_cached(file: Path, kind: type[T]) -> T | None:
    """A record in the cache. It can be made again, so a damaged one counts as missing."""
    return read_memo(file, lambda value: msgspec.convert(value, kind))


def write_cached(file: Path, record: object) -> None:
    write_memo(file, msgspec.to_builtins(record))
