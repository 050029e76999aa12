"""Replacements of spans of text, and the spans that syntax nodes cover."""

import ast
from collections.abc import Iterable
from itertools import accumulate

import msgspec

from vllm_fork.drift.model.scopes import ModuleScope
from vllm_fork.drift.syntax.nodes import Located


class TextEdit(msgspec.Struct, array_like=True, frozen=True, order=True):
    """Offsets count characters, in the text with LF line ends."""

    start: int
    end: int
    text: str


class Repair(msgspec.Struct, array_like=True, frozen=True):
    edits: tuple[TextEdit, ...]
    keeping_old: tuple[TextEdit, ...] = ()  # A form that works on both releases. Empty if there is none.


class Fix(msgspec.Struct, array_like=True, frozen=True):
    """The repair of one finding."""

    path: str
    line: int
    symbol: str
    repair: Repair


class Spans:
    def __init__(self, module: ModuleScope) -> None:
        self.text = module.source.text
        self.lines = module.source.lines
        self._starts = [0, *accumulate(len(line) + 1 for line in self.lines)]

    def line_start(self, line: int) -> int:
        return min(self._starts[line - 1], len(self.text))

    def _offset(self, line: int, column: int) -> int:
        """Python counts columns in bytes."""
        before = self.lines[line - 1].encode(errors="replace")[:column]
        return self._starts[line - 1] + len(before.decode(errors="replace"))

    def start(self, node: Located) -> int:
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: Located) -> int:
        return self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)

    def text_of(self, node: Located) -> str:
        return self.text[self.start(node) : self.end(node)]

    def replace(self, node: Located, text: str) -> TextEdit:
        return TextEdit(self.start(node), self.end(node), text)

    def indent_of(self, line: int) -> str:
        text = self.lines[line - 1]
        return text[: len(text) - len(text.lstrip())]

    def append_after(self, last: Located, items: list[str]) -> TextEdit:
        """More items for a list in brackets: each on its own line, if the last one has its own."""
        end = self.end(last)
        indent = self.indent_of(last.lineno)
        if self.start(last) - self.line_start(last.lineno) > len(indent) + len("**"):
            return TextEdit(end, end, "".join(f", {item}" for item in items))
        line_end = self.line_start((last.end_lineno or last.lineno) + 1) - 1
        rest = self.text[end:line_end].partition("#")[0].strip()
        if rest == ",":
            return TextEdit(line_end, line_end, "".join(f"\n{indent}{item}," for item in items))
        return TextEdit(end, end, "".join(f",\n{indent}{item}" for item in items))


def is_plain(node: ast.AST) -> bool:
    """Whether evaluating it twice, or not at all, changes nothing."""
    if isinstance(node, ast.Attribute):
        return is_plain(node.value)
    if isinstance(node, ast.Subscript):
        return is_plain(node.value) and is_plain(node.slice)
    if isinstance(node, ast.UnaryOp):
        return is_plain(node.operand)
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args
    return isinstance(node, ast.Name | ast.Constant)


def overlap(one: TextEdit, other: TextEdit) -> bool:
    """Two findings may share an edit."""
    return one != other and one.start <= other.end and other.start <= one.end


def applied(text: str, edits: Iterable[TextEdit]) -> str:
    parts = []
    done = 0
    for edit in sorted(set(edits)):
        parts += [text[done : edit.start], edit.text]
        done = edit.end
    return "".join(parts) + text[done:]
