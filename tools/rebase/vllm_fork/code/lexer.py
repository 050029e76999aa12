"""The lexer for Python text: it tells strings and comments from code.

It is a pattern and not `tokenize`, because vLLM may use newer syntax than the running Python knows, and a
file in the middle of a merge may be broken. An unclosed string ends with its line, or with the text.
"""

import re
from string import ascii_letters, digits

_STRING_OR_COMMENT = re.compile(
    r"""\#[^\n]*
    |\"\"\"[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*(?:\"\"\"|\\?\Z)
    |'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*(?:'''|\\?\Z)
    |"[^"\\\n]*(?:\\.[^"\\\n]*)*"?
    |'[^'\\\n]*(?:\\.[^'\\\n]*)*'?""",
    re.VERBOSE | re.DOTALL,
)
_BEFORE_DOCSTRING = re.compile(r"""(?:[ \t]*(?:#.*)?\n)*[ \t]*[rRuU]?(?=["'])""")
_AFTER_DOCSTRING = re.compile(r"[ \t]*(?:#.*)?(?:\n|\Z)")
_TRIPLE_QUOTES = ('"""', "'''")
_OPENER = re.compile(r"""["'#]""")
_WORD_BYTES = (ascii_letters + digits + "_").encode()
_WORDS_ONLY = bytes(byte if byte in _WORD_BYTES else ord(" ") for byte in range(256))
# The start of a function or class: its keyword, and its name.
DEFINITION = re.compile(r"(?:async\s+)?(def|class)\s+(\w+)")
# In masked text, this is all that is left of a line that begins inside a string.
INSIDE_STRING = "`"


def _mask(match: re.Match[str]) -> str:
    token = match[0]
    if token[0] == "#":
        return ""
    return '""' + f"\n{INSIDE_STRING}" * token.count("\n")


def masked(text: str) -> str:
    """The same lines, with no comments and with every string empty."""
    return _STRING_OR_COMMENT.sub(_mask, text)


def _drop_comment(match: re.Match[str]) -> str:
    return "" if match[0].startswith("#") else match[0]


def without_comments(text: str) -> str:
    return _STRING_OR_COMMENT.sub(_drop_comment, text)


def _drop_prose(match: re.Match[str]) -> str:
    return "" if match[0].startswith(("#", *_TRIPLE_QUOTES)) else match[0]


def without_prose(text: str) -> str:
    """With no comments and no triple-quoted strings."""
    return _STRING_OR_COMMENT.sub(_drop_prose, text)


def without_docstring(body: str) -> str:
    """A function's body, from the line after its docstring."""
    opening = _BEFORE_DOCSTRING.match(body)
    docstring = _STRING_OR_COMMENT.match(body, opening.end()) if opening else None
    closing = _AFTER_DOCSTRING.match(body, docstring.end()) if docstring else None
    return body[closing.end() :] if closing else body


def strings_in(text: str) -> list[str]:
    """With their quotes."""
    return [token for token in _STRING_OR_COMMENT.findall(text) if token[0] != "#"]


def _join_lines(match: re.Match[str]) -> str:
    token = match[0]
    return token.replace("\n", " ") if token.startswith(_TRIPLE_QUOTES) else token


def with_long_strings_joined(text: str) -> str:
    """The same offsets, with a space for each line break inside a triple-quoted string."""
    # Where every triple quote plainly opens or closes a string, splitting is several times as fast.
    parts = text.split('"""')
    befores = "".join([code[code.rfind("\n") + 1 :] for code in parts[:-1:2]])
    if "'''" in text or '\\"""' in text or _OPENER.search(befores):
        return _STRING_OR_COMMENT.sub(_join_lines, text)
    parts[1::2] = [string.replace("\n", " ") for string in parts[1::2]]
    return '"""'.join(parts)


def words(text: bytes) -> list[bytes]:
    """Every run of ASCII letters, digits and underscores, in strings and comments too."""
    return text.translate(_WORDS_ONLY).split()
