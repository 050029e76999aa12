"""A Python file. Its skeleton is parsed first, and each function only when someone looks inside it.

Functions are nine tenths of vLLM's text, and a scan needs few of them.
"""

import ast
import copy
import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import cast

from vllm_fork.drift.syntax.bindings import Bindings
from vllm_fork.drift.syntax.downlevel import PARSE_ERRORS, parse
from vllm_fork.drift.syntax.lazy import lazy
from vllm_fork.drift.syntax.nodes import FunctionNode, Nodes

_LONG_STRING = re.compile(r'"""[^"]*(?:"(?!"")[^"]*)*"""' + r"|'''[^']*(?:'(?!'')[^']*)*'''")
_DOUBLE_QUOTED = re.compile(r'"""[^"]*(?:"(?!"")[^"]*)*"""')
_START = re.compile(r"\n([ \t]*)(?:@|def |async def )")
_HEADER = re.compile(r"\n[ \t]*(async +)?def +(\w+)")
_HEADER_END = re.compile(r":[ \t]*(#.*)?\n")
_DECORATOR = re.compile(r"^[ \t]*@([\w.]+)", re.M)
_STUB = cast(ast.FunctionDef, ast.parse("def _():0").body[0])
_MAX_REPAIRS = 20


@functools.cache
def _dedent_to(width: int) -> re.Pattern[str]:
    return re.compile(rf"\n(?!{' ' * (width + 1)})[ \t]{{0,{width}}}[^\s#)\]}}]")


class Definition:
    """A function's text, decorators included."""

    def __init__(self, name: str, text: str, first_line: int, node: FunctionNode | None = None) -> None:
        self.name = name
        self.text = text
        self.first_line = first_line
        self.last_line = first_line + text.count("\n")
        self.problem: tuple[int, str] | None = None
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
        return self.text.count("def ") > 1 or any(
            word in self.text for word in ("class ", "def\t", "class\t")
        )

    def forget(self) -> None:
        if self._parsed_alone:
            self._node = None
            self.__dict__.pop("bindings", None)
            self.__dict__.pop("nodes", None)

    @lazy
    def decorators(self) -> list[str]:
        """Each decorator's last name: `jit` for `@triton.jit(...)`."""
        header = _HEADER.search("\n" + self.text)
        above = self.text[: header.start()] if header else ""
        return [name.rpartition(".")[2] for name in _DECORATOR.findall(above)] if above else []

    @lazy
    def head(self) -> FunctionNode:
        """For its parameters, annotations and decorators alone. The body may be left out."""
        header = _HEADER.search("\n" + self.text)
        end = _HEADER_END.search(self.text, header.end() - 1) if header and self._node is None else None
        if end and len(self.text) > 2 * end.end():
            with suppress(*PARSE_ERRORS):
                opening = "if 1:\n" if self._is_indented else ""
                node = parse(f"{opening}{self.text[: end.start()]}:0").body[0]
                node = node.body[0] if isinstance(node, ast.If) else node
                if (
                    isinstance(node, FunctionNode)
                    and isinstance(node.body[-1], ast.Expr)
                    and len(node.body) == 1
                ):
                    return node
        head = copy.copy(self.node)
        head.body = []
        return head

    @property
    def _is_indented(self) -> bool:
        return self.text[:1] in " \t"

    def _parse(self) -> FunctionNode:
        above = (
            "\n" * (self.first_line - 2) + "if 1:\n" if self._is_indented else "\n" * (self.first_line - 1)
        )
        tree, self.problem = _parse_or_repair(above + self.text + "\n")
        body = tree.body[0].body if tree.body and isinstance(tree.body[0], ast.If) else tree.body
        if not body or not isinstance(body[0], FunctionNode):
            body = ast.parse("\n" * (self.first_line - 1) + "def _(*args, **kwargs): ...").body
        assert isinstance(body[0], FunctionNode)
        return body[0]


class Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self.problem: tuple[int, str] | None = None
        self._stubs: dict[int, Definition] = {}

    @lazy
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def between(self, first_line: int, last_line: int) -> str:
        """Does without `lines`, which would take several times the text's memory."""
        return "\n".join(self.text.split("\n", last_line)[first_line - 1 : last_line])

    @lazy
    def skeleton(self) -> ast.Module:
        """The module, in which each outermost function is a stub that `definition` looks behind."""
        try:
            tree = parse(self._with_stubs())
            self._hollow(tree.body)
            return tree
        except PARSE_ERRORS:
            self._stubs.clear()
        tree, self.problem = _parse_or_repair(self.text)
        return tree

    @lazy
    def bindings(self) -> Bindings:
        return Bindings(self.skeleton.body)

    def definition(self, node: FunctionNode) -> Definition:
        stub = self._stubs.get(node.lineno)
        if stub and stub.name == node.name:
            return stub
        first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        return Definition(node.name, self.between(first, node.end_lineno or first), first, node)

    def last_line(self, node: ast.stmt) -> int:
        """A stub is one line long, so a class may end later than its node does."""
        end = node.end_lineno or node.lineno
        return self._stubs[end].last_line if end in self._stubs else end

    def _hollow(self, body: list[ast.stmt]) -> None:
        """Stubs are all alike inside, and there are tens of thousands, so they share their parts."""
        for node in body:
            if isinstance(node, ast.ClassDef):
                self._hollow(node.body)
            elif isinstance(node, ast.FunctionDef) and node.lineno in self._stubs:
                node.args = _STUB.args
                node.body = _STUB.body
                node.decorator_list = _STUB.decorator_list

    def _with_stubs(self) -> str:
        text = "\n" + self.text
        parts = []
        done = 1
        line = 1
        for start, end, indent, name in _function_spans(text):
            line += text.count("\n", done, start)
            stub = self._stubs[line] = Definition(name, text[start:end], line)
            parts += [text[done:start], f"{indent}def {name}():0", "\n" * (stub.last_line - line)]
            done = end
            line = stub.last_line
        return "".join(parts) + text[done:]


def _function_spans(text: str) -> Iterator[tuple[int, int, str, str]]:
    """Found by indentation alone. Where that misleads, the skeleton fails to parse and the whole file is."""
    strings = _LONG_STRING if "'''" in text else _DOUBLE_QUOTED
    masked = strings.sub(lambda match: "_" * len(match[0]), text)
    at = 0
    while (start := _START.search(masked, at)) and (header := _HEADER.search(masked, start.start())):
        first = start.start() + 1
        after = _dedent_to(len(start[1])).search(masked, header.end())
        at = after.start() if after else len(masked)
        if header.start() > start.start() and f"\n{start[1]}class " in masked[first : header.start() + 1]:
            at = masked.index(f"\n{start[1]}class ", first) + 1
            continue
        yield first, first + len(masked[first:at].rstrip()), start[1], header[2]


def _parse_or_repair(text: str) -> tuple[ast.Module, tuple[int, str] | None]:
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
