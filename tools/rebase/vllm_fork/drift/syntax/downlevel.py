"""Rewrites syntax that is newer than the running Python into older syntax, line for line.

It reads strings itself, and not with `code/lexer.py`: since Python 3.12 an f-string's fields may hold its own
quotes, to any depth, which no pattern can follow. Only text that has failed to parse comes here.
"""

import ast
import re
import sys
import warnings
from contextlib import suppress

PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)

_OPENING = re.compile(r"""#.*|(?<!\w)([A-Za-z]{0,2})("{3}|'{3}|["'])""")
_TYPE_PARAMETERS = re.compile(r"^[ \t]*(?:(?:async[ \t]+)?def|class|type)[ \t]+\w+[ \t]*(?=\[)", re.M)
_REWRITES = [
    (re.compile(pattern, re.M), replacement)
    for pattern, replacement in (
        (r"^([ \t]*)type[ \t]+(\w+[ \t\\\n]*=)", r"\1\2"),
        (r"^([ \t]*)lazy[ \t]+(import|from)\b", r"\1\2"),
        (r"^([ \t]*except)[ \t]*\*", r"\1 "),
        (r"^([ \t]*except)[ \t]+([\w.]+(?:[ \t]*,[ \t]*[\w.]+)+)[ \t]*:", r"\1 (\2):"),
        (r"(\[|\[[\w., ]+,[ ]*|\*\w+:[ ]*)\*(?=[\w(])", r"\1"),
    )
]
_MAX_NESTING = 50
_MAX_HARMLESS_CHARACTERS = 100_000


def parse(text: str) -> ast.Module:
    try:
        return _parse_quietly(text)
    except SyntaxError:
        return _parse_quietly(downlevel(text))


def _refuse_deep_nesting(text: str) -> None:
    """Python 3.10's `ast.parse` overflows the stack where its compiler raises RecursionError."""
    with warnings.catch_warnings(), suppress(SyntaxError):
        warnings.simplefilter("ignore")
        compile(text, "", "exec")


def _parse_quietly(text: str) -> ast.Module:
    if sys.version_info < (3, 11) and len(text) > _MAX_HARMLESS_CHARACTERS:
        _refuse_deep_nesting(text)
    if "\\" not in text:
        return ast.parse(text)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)


def downlevel(text: str) -> str:
    text = _without_type_parameters(_with_plain_strings(text))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


def _without_type_parameters(text: str) -> str:
    for match in reversed(list(_TYPE_PARAMETERS.finditer(text))):
        depth = 0
        for end in range(match.end(), len(text)):
            depth += (text[end] == "[") - (text[end] == "]")
            if not depth:
                breaks = "\\\n" * text.count("\n", match.end(), end)
                text = text[: match.end()] + breaks + text[end + 1 :]
                break
    return text


def _with_plain_strings(text: str) -> str:
    """An f-string or t-string that this Python cannot read becomes a tuple of its fields' names, joined."""
    parts = []
    done = 0
    at = 0
    while match := _OPENING.search(text, at):
        at = match.end()
        if not match[2]:
            continue
        formatted = bool(set(match[1].lower()) & {"f", "t"}) and set(match[1].lower()) <= set("frt")
        end = _string_end(text, at, match[2], formatted, 0)
        if end is None:
            continue
        at = end
        literal = text[match.start() : end]
        if formatted and not _parses(literal):
            fields = "".join(f"{{{name}}}" for name in re.findall(r"\{\s*([A-Za-z_][\w.]*\w)", literal))
            fields = fields if _parses(f'f"{fields}"') else ""
            parts += [text[done : match.start()], 'f"""', fields, "\n" * literal.count("\n"), '"""']
            done = end
    return "".join(parts) + text[done:]


def _parses(literal: str) -> bool:
    try:
        _parse_quietly(literal)
    except SyntaxError:
        return False
    return True


def _string_end(text: str, at: int, quote: str, formatted: bool, nesting: int) -> int | None:
    depth = 0
    while at < len(text) and nesting < _MAX_NESTING:
        char = text[at]
        if depth and char in "\"'":
            inner = char * 3 if text.startswith(char * 3, at) else char
            end = _string_end(text, at + len(inner), inner, text[at - 1] in "fFtT", nesting + 1)
            at = end or at + 1
            continue
        if not depth and text.startswith(quote, at):
            return at + len(quote)
        if not depth and char == "\n" and len(quote) == 1:
            return None
        if (char == "\\" and text[at + 1 : at + 2] != "{") or (not depth and text.startswith("{{", at)):
            at += 1
        elif formatted and char in "{}":
            depth = depth + 1 if char == "{" else max(0, depth - 1)
        at += 1
    return None
