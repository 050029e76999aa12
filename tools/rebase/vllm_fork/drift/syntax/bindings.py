"""Where each name in a scope gets its value, and from where on that holds."""

import ast
from collections.abc import Iterable
from typing import Literal, NamedTuple

from vllm_fork.drift.syntax.nodes import (
    DEFINITIONS,
    EVERYWHERE,
    FunctionNode,
    Nodes,
    end,
    is_name,
    last_name,
    start,
)

Kind = Literal["value", "declared", "import", "definition", "parameter", "narrowed", "unknown"]
# From the assigned expression to the name: an index into a tuple, a loop's item or what `with` enters.
Step = int | Literal["item", "entered"]


class NameBinding(NamedTuple):
    kind: Kind
    node: ast.AST
    since: int
    until: int  # The end of its block. Up to there, it has certainly run.
    steps: tuple[Step, ...] = ()
    alias: ast.alias | None = None
    typing_only: bool = False
    confined: bool = False  # It does not outlive its block.
    inline: bool = False  # That block is an expression.


class Bindings:
    def __init__(self, body: list[ast.stmt], function: FunctionNode | None = None) -> None:
        self.names: dict[str, list[NameBinding]] = {}
        self.attributes: dict[str, list[NameBinding]] = {}  # Of `self` or `cls`.
        # Each `a.b` in an `isinstance(a.b, C)`, under `b`.
        self.narrowed: dict[str, list[tuple[ast.Attribute, NameBinding]]] = {}
        self.definitions: list[ast.AST] = []
        self.stars: list[ast.ImportFrom] = []
        self._typing_only = False
        self._has_expressions = False
        if function:
            self._parameters(function.args, "parameter", 0, EVERYWHERE)
        self._block(body, EVERYWHERE)

    def reaching(self, name: str, position: int) -> list[NameBinding]:
        """The bindings whose value the name may have there, the latest first."""
        every = self.names.get(name, [])
        if len(every) == 1 and not every[0].confined:
            return every
        found = []
        for binding in reversed(every):
            inside = binding.since <= position <= binding.until
            if inside or (binding.since <= position and not binding.confined):
                found.append(binding)
                if inside:
                    break
        return found or [binding for binding in every if not binding.confined]

    def add_expressions(self, nodes: Nodes) -> None:
        """Names bound inside expressions, which matter only where each expression is checked."""
        if self._has_expressions:
            return
        self._has_expressions = True
        for kind in (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp):
            for node in nodes.of(kind):
                assert isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp)
                for loop in node.generators:
                    item = NameBinding(
                        "value", loop.iter, start(node), end(node), ("item",), confined=True, inline=True
                    )
                    self._target(loop.target, item)
                    for test in loop.ifs:
                        self._narrow(test, start(node) + 1, start(loop.target), inline=True)
        for function in nodes.of(ast.Lambda):
            self._parameters(function.args, "unknown", start(function), end(function))
        for walrus in nodes.of(ast.NamedExpr):
            self._target(walrus.target, NameBinding("value", walrus.value, end(walrus), end(walrus)))
        for choice in nodes.of(ast.IfExp):
            self._narrow(choice.test, start(choice.body), end(choice.body), inline=True)
        for both in nodes.of(ast.BoolOp):
            for test in both.values[:-1]:
                if isinstance(both.op, ast.And):
                    self._narrow(test, end(test), end(both), inline=True)
                elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
                    self._narrow(test.operand, end(test), end(both), inline=True)
        for bindings in self.names.values():
            if len(bindings) > 1:
                bindings.sort(key=lambda binding: binding.since)

    def _add(self, name: str, binding: NameBinding) -> None:
        self.names.setdefault(name, []).append(
            binding._replace(typing_only=True) if self._typing_only else binding
        )

    def _parameters(self, args: ast.arguments, kind: Kind, since: int, until: int) -> None:
        for arg in (*args.posonlyargs, *args.args, *args.kwonlyargs):
            self._add(arg.arg, NameBinding(kind, arg, since, until, confined=kind == "unknown"))
        for arg in filter(None, (args.vararg, args.kwarg)):
            self._add(arg.arg, NameBinding("unknown", arg, since, until, confined=kind == "unknown"))

    def _target(self, target: ast.expr, binding: NameBinding) -> None:
        if isinstance(target, ast.Name):
            self._add(target.id, binding)
        elif isinstance(target, ast.Attribute):
            if is_name(target.value, "self", "cls"):
                self.attributes.setdefault(target.attr, []).append(binding)
        elif isinstance(target, ast.Starred):
            self._target(target.value, binding._replace(kind="unknown"))
        elif isinstance(target, ast.Tuple | ast.List):
            for index, element in enumerate(target.elts):
                self._target(element, binding._replace(steps=(*binding.steps, index)))
                if isinstance(element, ast.Starred):
                    binding = binding._replace(kind="unknown")

    def _narrow(self, test: ast.expr, since: int, until: int, inline: bool = False) -> None:
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
            for part in test.values:
                self._narrow(part, since, until, inline)
        elif isinstance(test, ast.Call) and is_name(test.func, "isinstance") and len(test.args) == 2:
            subject, classes = test.args
            binding = NameBinding("narrowed", classes, since, until, confined=True, inline=inline)
            if isinstance(subject, ast.Name) and subject.id in self.names:
                self._add(subject.id, binding)
            elif isinstance(subject, ast.Attribute) and not inline:
                self.narrowed.setdefault(subject.attr, []).append((subject, binding))

    def _block(self, body: Iterable[ast.stmt], until: int) -> None:
        for node in body:
            if isinstance(node, ast.Assign):
                for target in node.targets:
                    self._target(target, NameBinding("value", node.value, end(node), until))
            elif isinstance(node, (ast.Expr, ast.Return)):
                continue
            elif isinstance(node, ast.AnnAssign):
                self._target(node.target, NameBinding("declared", node, end(node), until))
            elif isinstance(node, DEFINITIONS):
                self.definitions.append(node)
                self._add(node.name, NameBinding("definition", node, end(node), until))
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                self._import(node, until)
            elif isinstance(node, ast.Assert):
                self._narrow(node.test, end(node), until)
            elif isinstance(node, ast.If):
                self._if(node, until)
            else:
                self._compound(node, until)

    def _import(self, node: ast.Import | ast.ImportFrom, until: int) -> None:
        for alias in node.names:
            if alias.name == "*" and isinstance(node, ast.ImportFrom):
                self.stars.append(node)
            else:
                name = alias.asname or alias.name.partition(".")[0]
                self._add(name, NameBinding("import", node, end(node), until, (), alias))

    def _if(self, node: ast.If, until: int) -> None:
        outside = self._typing_only
        clause = [node]
        for branch in clause:  # A loop, since a chain of `elif`s can be longer than the stack is deep.
            if isinstance(branch.test, ast.NamedExpr):  # Now, so that a test inside can narrow it.
                self._target(
                    branch.test.target, NameBinding("value", branch.test.value, end(branch.test), until)
                )
            self._narrow(branch.test, end(branch.test), end(branch.body[-1]))
            self._typing_only = outside or last_name(branch.test) == "TYPE_CHECKING"
            self._branch(branch.body)
            self._typing_only = outside
            if len(branch.orelse) == 1 and isinstance(branch.orelse[0], ast.If):
                clause.append(branch.orelse[0])
            else:
                self._branch(branch.orelse)
        leaves = isinstance(node.body[-1], (ast.Return, ast.Raise, ast.Continue))
        if leaves and isinstance(node.test, ast.UnaryOp) and isinstance(node.test.op, ast.Not):
            self._narrow(node.test.operand, end(node), until)

    def _branch(self, body: list[ast.stmt]) -> None:
        if body:
            self._block(body, end(body[-1]))

    def _compound(self, node: ast.stmt, until: int) -> None:
        if isinstance(node, ast.With | ast.AsyncWith):
            for item in node.items:
                if item.optional_vars:
                    entered = NameBinding(
                        "value", item.context_expr, end(item.optional_vars), until, ("entered",)
                    )
                    self._target(item.optional_vars, entered)
            self._block(node.body, until)
            return
        if isinstance(node, ast.For | ast.AsyncFor):
            self._target(node.target, NameBinding("value", node.iter, end(node.iter), end(node), ("item",)))
        self._branch(getattr(node, "body", []))
        for clause in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            parts = ast.walk(clause.pattern) if isinstance(clause, ast.match_case) else [clause]
            for part in parts:
                if name := getattr(part, "name", None):
                    self._add(name, NameBinding("unknown", part, start(clause.body[0]), end(clause.body[-1])))
            self._branch(clause.body)
        self._branch(getattr(node, "orelse", []))
        self._branch(getattr(node, "finalbody", []))
