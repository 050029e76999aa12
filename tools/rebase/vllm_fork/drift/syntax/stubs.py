"""Cuts the bodies of functions and classes out of Python text, so that the rest is quick to parse.

A body is found by indentation alone. Where that misleads, the rest fails to parse, and the caller then
parses the text whole.
"""

import functools
import re
from collections.abc import Iterator

import msgspec

from vllm_fork.code import lexer

_START = re.compile(r"\n([ \t]*)(?:@|def |async def |class )")
# A class with another kind of header stays, and its methods are cut out instead.
_HEADER = re.compile(
    r"\n[ \t]*(?:(?:async +)?def +(?P<function>\w+)"
    r"|class +(?P<class>\w+)(?P<colon>(?:\([^()#]*\))?:[ \t]*(?:#.*)?(?=\n))?)"
)


class StubbedSpan(msgspec.Struct, gc=False):
    """A function from its first decorator, or a class from its `class` line. Offsets are the file's."""

    name: str
    start: int
    end: int
    first_line: int
    last_line: int
    body_start: int = 0  # Of a class.


@functools.cache
def _dedent_to(width: int) -> re.Pattern[str]:
    return re.compile(rf"\n(?!{' ' * (width + 1)})[ \t]{{0,{width}}}[^\s#)\]}}]")


def cut_out(text: str, offset: int, first_line: int) -> tuple[str, list[StubbedSpan]]:
    """The same lines, with a stub for each outermost definition, and what the stubs stand for.

    The text stands at `offset` in its file.
    """
    text = f"\n{text}"
    offset -= 1
    parts = []
    cuts = []
    done = 1
    line = first_line
    for start, end, indent, header in _definitions(text):
        line += text.count("\n", done, start)
        breaks = text.count("\n", start, end)
        cut = StubbedSpan(
            header["function"] or header["class"], offset + start, offset + end, line, line + breaks
        )
        cuts.append(cut)
        parts.append(text[done:start])
        if header["function"]:
            parts += [f"{indent}def {cut.name}():pass", "\n" * breaks]
        else:
            cut.body_start = offset + header.end() + 1
            kept = text[start : header.end()]
            # The stub is on the body's last line, so that the class ends where it did.
            parts += [kept, "\n" * (breaks - kept.count("\n")), f"{indent} 0"]
        done = end
        line = cut.last_line
    parts.append(text[done:])
    return "".join(parts), cuts


def _definitions(text: str) -> Iterator[tuple[int, int, str, re.Match[str]]]:
    """The start, the end, the indentation and the header of each."""
    joined = lexer.with_long_strings_joined(text)
    at = 0
    while (opening := _START.search(joined, at)) and (header := _HEADER.search(joined, opening.start())):
        at = header.end()
        if header["class"] and not header["colon"]:
            continue
        indent = opening[1]
        start = (opening if header["function"] else header).start() + 1
        after = _dedent_to(len(indent)).search(joined, at)
        at = after.start() if after else len(joined)
        end = start + len(joined[start:at].rstrip())
        if end > header.end():
            yield start, end, indent, header
