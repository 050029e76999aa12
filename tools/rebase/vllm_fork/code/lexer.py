"""The lexer for Python text: it tells strings and comments from code.

It is a pattern and not `tokenize`, because vLLM may use newer syntax than the running Python knows, and a
file in the middle of a merge may be broken. An unclosed string ends with its line, or with the text.
"""

import re

_STRING_OR_COMMENT = re.compile(
    r"""\#[^\n]*
    |\"\"\"[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*(?:\"\"\"|\\?\Z)
    |'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*(?:'''|\\?\Z)
    |"[^"\\\n]*(?:\\.[^"\\\n]*)*"?
    |'[^'\\\n]*(?:\\.[^'\\\n]*)*'?""",
    re.VERBOSE | re.DOTALL,
)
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


def strings_in(text: str) -> list[str]:
    """With their quotes."""
    return [token for token in _STRING_OR_COMMENT.findall(text) if token[0] != "#"]
