"""A call's arguments, parsed alone, to tell whether the code around them is worth parsing."""

import ast
import re

from vllm_fork.code import lexer
from vllm_fork.drift.syntax.downlevel import PARSE_ERRORS, parse

_BRACKET = re.compile(r"[()]")
_LENGTHS = (600, 6000)  # Most calls end within the first.


def call_at(text: str, start: int) -> ast.Call | None:
    """`start` is its opening bracket. Its strings come out empty. None if it cannot be read."""
    for length in _LENGTHS:
        if arguments := _bracketed(lexer.masked(text[start : start + length])):
            try:
                statement = parse(f"_{arguments}").body[0]
            except PARSE_ERRORS:
                return None
            call = getattr(statement, "value", None)
            return call if isinstance(call, ast.Call) else None
    return None


def _bracketed(code: str) -> str | None:
    """Up to the bracket that closes its first."""
    depth = 0
    for bracket in _BRACKET.finditer(code):
        depth += 1 if bracket[0] == "(" else -1
        if depth == 0:
            return code[: bracket.end()]
    return None
