"""TOML, also on Python 3.10, which has no parser of its own."""

import importlib
from types import ModuleType
from typing import Any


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
    if not (parser := parser_at_hand()):
        from vllm_fork.upstream.toolbox import require

        parser = require("tomli")
    try:
        return dict(parser.loads(text))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
