"""A Python file. Its skeleton is parsed first, and each class or function when someone looks inside it.

Functions are nine tenths of vLLM's text, and a scan needs few of them.
"""

import ast
import copy
import functools
import re
from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import cast

from vllm_fork.code import lexer
from vllm_fork.drift.syntax.bindings import Bindings
from vllm_fork.drift.syntax.downlevel import PARSE_ERRORS, parse
from vllm_fork.drift.syntax.lazy import lazy
from vllm_fork.drift.syntax.nodes import FunctionNode, Nodes
from vllm_fork.drift.syntax.stubs import StubbedSpan, cut_out

_HEADER = re.compile(r"^[ \t]*(async +)?def +(\w+)", re.M)
_HEADER_END = re.compile(r":[ \t]*(#.*)?\n")
_DECORATOR = re.compile(r"^[ \t]*@([\w.]+)", re.M)
_STORE = re.compile(r"self\.(\w+)(?:: | ?=[^=]|, (?=[\w., ]+ = ))")
_STUB = cast(ast.FunctionDef, ast.parse("def _():pass").body[0])
_WHOLE = slice(0, None)
_MAX_REPAIRS = 20
Problem = tuple[int, str]  # A line, and why it does not parse.


class _Stretch:
    """A span of a file's text. It keeps no copy, since those would take twice the memory of the files."""

    def __init__(self, text: str, first_line: int, span: slice) -> None:
        self._whole = text
        self._span = span
        self.first_line = first_line

    @property
    def text(self) -> str:
        return self._whole[self._span]

    @lazy
    def last_line(self) -> int:
        return self.first_line + self._whole.count("\n", self._span.start, self._span.stop)

    def holds(self, text: str) -> bool:
        return self._whole.find(text, self._span.start, self._span.stop) >= 0


class Definition(_Stretch):
    """A function, decorators included."""

    def __init__(
        self, name: str, text: str, first_line: int, node: FunctionNode | None = None, span: slice = _WHOLE
    ) -> None:
        super().__init__(text, first_line, span)
        self.name = name
        self.problem: Problem | None = None
        self._node = node
        self._parsed_alone = node is None

    @property
    def node(self) -> FunctionNode:
        if self._node is None:
            self._node = self._parse()
        return self._node

    @lazy
    def bindings(self) -> Bindings:
        return Bindings(self.node.body, self.node)

    @lazy
    def nodes(self) -> Nodes:
        node = self.node
        nodes = Nodes([*node.decorator_list, *node.args.defaults, *node.body])
        self.bindings.add_expressions(nodes)
        return nodes

    @lazy
    def may_nest(self) -> bool:
        """False if its text shows that it defines no function or class."""
        text = self.text
        return text.count("def ") > 1 or "class " in text or "def\t" in text or "class\t" in text

    @lazy
    def stores(self) -> tuple[str, ...]:
        """The attributes of `self` that it seems by its text to assign."""
        return tuple(dict.fromkeys(_STORE.findall(self.text)))

    def forget(self) -> None:
        if self._parsed_alone:
            self._node = None
            self.__dict__.pop("bindings", None)
            self.__dict__.pop("nodes", None)

    @lazy
    def decorators(self) -> list[str]:
        """Each decorator's last name: `jit` for `@triton.jit(...)`."""
        text = self.text
        header = _HEADER.search(text)
        above = text[: header.start()] if header else ""
        return [name.rpartition(".")[2] for name in _DECORATOR.findall(above)] if above else []

    @lazy
    def _header(self) -> tuple[FunctionNode, int] | None:
        """Parsed alone, and the offset of the line after it. None if it has code after its colon."""
        text = self.text
        keyword = _HEADER.search(text)
        colon = _HEADER_END.search(text, keyword.end()) if keyword else None
        head = _parse_head(text[: colon.start()], self._is_indented) if colon else None
        return (head, colon.end()) if head and colon else None

    @property
    def code(self) -> str:
        """Its body's lines, less the docstring. Most functions need no parsing for this."""
        if self._header:
            return lexer.without_docstring(self.text[self._header[1] :])
        lines = self.text.split("\n")[self.node.body[0].lineno - self.first_line :]
        return lexer.without_docstring("\n".join(lines))

    @lazy
    def head(self) -> FunctionNode:
        """For its parameters, annotations and decorators alone. The body may be left out."""
        head = self._header[0] if self._node is None and self._header else None
        if head is None:
            head = copy.copy(self.node)
            head.body = []
        return head

    @property
    def _is_indented(self) -> bool:
        return self._whole.startswith((" ", "\t"), self._span.start)

    def _parse(self) -> FunctionNode:
        tree, self.problem = _parse_or_repair(_on_line(self.first_line, self.text, self._is_indented))
        body = _unwrapped(tree)
        if not body or not isinstance(body[0], FunctionNode):
            body = ast.parse("\n" * (self.first_line - 1) + "def _(*args, **kwargs): ...").body
        assert isinstance(body[0], FunctionNode)
        return body[0]


class ClassBody(_Stretch):
    """A class, from its `class` line."""

    def __init__(self, source: "SourceFile", cut: StubbedSpan, node: ast.ClassDef) -> None:
        super().__init__(source.text, cut.first_line, slice(cut.start, cut.end))
        self._source = source
        self._cut = cut
        self._node = node
        self._problem: Problem | None = None

    @lazy
    def statements(self) -> list[ast.stmt]:
        """They take the stub's place in the node."""
        cut = self._cut
        if cut.body_start:
            first_line = cut.first_line + self._source.text.count("\n", cut.start, cut.body_start)
            tree, self._problem = self._source.parse_with_stubs(cut.body_start, cut.end, first_line)
            self._node.body = _unwrapped(tree) or self._node.body
        return self._node.body

    @property
    def problem(self) -> Problem | None:
        _ = self.statements
        return self._problem

    @lazy
    def bindings(self) -> Bindings:
        return Bindings(self.statements)

    @lazy
    def nodes(self) -> Nodes:
        nodes = Nodes([*self._node.decorator_list, *self._node.bases, *self.statements])
        self.bindings.add_expressions(nodes)
        return nodes


class SourceFile:
    def __init__(self, text: str) -> None:
        self.text = text
        self.problem: Problem | None = None
        # Each by its stub's line.
        self._cuts: dict[int, StubbedSpan] = {}
        self._functions: dict[int, Definition] = {}
        self._classes: dict[int, ClassBody] = {}

    @lazy
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @lazy
    def _line_starts(self) -> Sequence[int]:
        """Does without `lines`, which would take several times the text's memory."""
        lengths = (len(line) + 1 for line in self.text.split("\n"))
        return array("L", accumulate(lengths, initial=0))

    @lazy
    def skeleton(self) -> ast.Module:
        """The module, with stubs that `definition` and `class_body` look behind."""
        tree, self.problem = self.parse_with_stubs(0, len(self.text), 1)
        return tree

    @lazy
    def bindings(self) -> Bindings:
        return Bindings(self.skeleton.body)

    @lazy
    def nodes(self) -> Nodes:
        nodes = Nodes(self.skeleton.body)
        self.bindings.add_expressions(nodes)
        return nodes

    def definition(self, node: FunctionNode) -> Definition:
        line = node.lineno
        cut = self._cuts.get(line)
        if not cut or cut.name != node.name:
            first = min([line, *(decorator.lineno for decorator in node.decorator_list)])
            cut = self._cut_of(node, first)
            return Definition(node.name, self.text, first, node, slice(cut.start, cut.end))
        if line not in self._functions:
            self._functions[line] = Definition(cut.name, self.text, line, None, slice(cut.start, cut.end))
        return self._functions[line]

    def class_body(self, node: ast.ClassDef) -> ClassBody:
        line = node.lineno
        cut = self._cuts.get(line)
        if not cut or cut.name != node.name:
            return ClassBody(self, self._cut_of(node, line), node)
        if line not in self._classes:
            self._classes[line] = ClassBody(self, cut, node)
        return self._classes[line]

    def last_line(self, node: ast.stmt) -> int:
        """A function's stub is one line long, so a class may end later than its node does."""
        end = node.end_lineno or node.lineno
        return self._cuts[end].last_line if end in self._cuts else end

    def _cut_of(self, node: FunctionNode | ast.ClassDef, first_line: int) -> StubbedSpan:
        """For one that was parsed with what is around it."""
        last_line = self.last_line(node)
        starts = self._line_starts
        return StubbedSpan(node.name, starts[first_line - 1], starts[last_line] - 1, first_line, last_line)

    def parse_with_stubs(self, start: int, end: int, first_line: int) -> tuple[ast.Module, Problem | None]:
        """Of the whole text, or of a class's body."""
        text = self.text[start:end]
        is_indented = start > 0
        rest, cuts = cut_out(text, start, first_line)
        try:
            tree = parse(_on_line(first_line, rest, is_indented))
        except PARSE_ERRORS:
            return _parse_or_repair(_on_line(first_line, text, is_indented))
        self._cuts.update((cut.first_line, cut) for cut in cuts)
        for node in _unwrapped(tree) if is_indented else tree.body:
            # Stubs are all alike inside, and there are tens of thousands, so they share their parts.
            if isinstance(node, ast.FunctionDef) and node.lineno in self._cuts:
                node.args = _STUB.args
                node.body = _STUB.body
                node.decorator_list = _STUB.decorator_list
        return tree, None


@functools.lru_cache(maxsize=4096)
def _parse_head(header: str, is_indented: bool) -> FunctionNode | None:
    """Most headers are the same in both releases, and in many overrides."""
    try:
        body = _unwrapped(parse(_on_line(2, f"{header}:0", is_indented)))
    except PARSE_ERRORS:
        return None
    node = body[0]
    if isinstance(node, FunctionNode) and len(node.body) == 1 and isinstance(node.body[0], ast.Expr):
        return node
    return None  # The colon was not the header's.


def _on_line(line: int, text: str, is_indented: bool) -> str:
    """Text that parses alone, with the positions that it has in its file."""
    if is_indented:
        return "\n" * (line - 2) + f"if 1:\n{text}\n"
    return "\n" * (line - 1) + f"{text}\n"


def _unwrapped(tree: ast.Module) -> list[ast.stmt]:
    """Without the `if` that `_on_line` put around indented text."""
    if tree.body and isinstance(tree.body[0], ast.If):
        return tree.body[0].body
    return tree.body


def _parse_or_repair(text: str) -> tuple[ast.Module, Problem | None]:
    """The tree, less the lines that do not parse, and the first complaint."""
    problem = None
    for _ in range(_MAX_REPAIRS):
        try:
            return parse(text), problem
        except PARSE_ERRORS as error:
            number = getattr(error, "lineno", None) or 0
            problem = problem or (
                number or 1,
                getattr(error, "msg", None) or str(error) or "nested too deeply",
            )
        lines = text.split("\n")
        if not 0 < number <= len(lines):
            break
        line = lines[number - 1]
        repaired = line[: len(line) - len(line.lstrip())] + (
            "if _:" if line.rstrip().endswith(":") else "pass"
        )
        lines[number - 1] = "" if repaired == line else repaired
        text = "\n".join(lines)
    return ast.Module([], []), problem
