"""TOML, also on Python 3.10, which has no parser of its own."""

import importlib
import re
from types import ModuleType
from typing import Any

MAX_KEY_PARTS = 32
# A string that is never closed runs to its end, so that no text is scanned twice.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.?|[^\\])*?(?:"{3,5}|\Z)'
    r"|'''.*?(?:'{3,5}|\Z)"
    r'|"(?:\\.|[^"\\\n])*"?'
    r"|'[^'\n]*'?"
    r"|#[^\n]*",
    re.DOTALL,
)


def _has_deep_key(text: str) -> bool:
    """The parser's memory grows with the square of a dotted key's length."""
    keys_and_values = re.split(r"[=,\n]", _STRING_OR_COMMENT.sub("", text))
    return any(each.count(".") >= MAX_KEY_PARTS for each in keys_and_values)


def parser_at_hand() -> ModuleType | None:
    """A parser that needs no download."""
    for name in ("tomllib", "tomli", "pip._vendor.tomli"):
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    return None


def loads(text: str) -> dict[str, Any]:
    """Raises ValueError if the text is not TOML."""
    if _has_deep_key(text):
        raise ValueError(f"a dotted key has more than {MAX_KEY_PARTS} parts")
    parser = parser_at_hand()
    if not parser:
        import tomli as parser  # type: ignore[import-not-found, no-redef, unused-ignore]

        assert parser
    try:
        return dict(parser.loads(text))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
