"""Which reads in a Python function or module can come before the name is bound."""

import ast
from collections.abc import Iterable

from vllm_fork.code.usage import FUNCTIONS, bound_by, in_same_scope, parameters_of

# The names that are bound on every path to a point. None where no path leads.
_Bound = set[str] | None


def local_names(scope: ast.AST) -> set[str]:
    nodes = [node for statement in getattr(scope, "body", []) for node in in_same_scope(statement)]
    outer = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    names = set(filter(None, map(bound_by, nodes))) - outer
    return names | set(parameters_of(scope.args)) if isinstance(scope, FUNCTIONS) else names


def _on_every_path(paths: Iterable[_Bound]) -> _Bound:
    live = [path for path in paths if path is not None]
    return set.intersection(*live) if live else None


class _Flow:
    def __init__(self, names: set[str]) -> None:
        self.names = names
        self.early: list[ast.Name] = []

    def block(self, statements: list[ast.stmt], before: _Bound) -> _Bound:
        bound = None if before is None else set(before)
        for statement in statements:
            if bound is None:
                break
            bound = self._statement(statement, bound)
        return bound

    def _evaluate(self, node: ast.AST | None, bound: set[str]) -> set[str]:
        nodes = list(in_same_scope(node)) if node else []
        bound |= {each.target.id for each in nodes if isinstance(each, ast.NamedExpr)}
        reads = [each for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)]
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            reads.append(node.target)
        self.early += [each for each in reads if each.id in self.names and each.id not in bound]
        bound.update(filter(None, map(bound_by, nodes)))
        return bound

    def _statement(self, node: ast.stmt, bound: set[str]) -> _Bound:
        if isinstance(node, ast.If):
            self._evaluate(node.test, bound)
            return _on_every_path([self.block(node.body, bound), self.block(node.orelse, bound)])
        if isinstance(node, ast.For | ast.AsyncFor):
            self._evaluate(node.iter, bound)
            self.block(node.body, self._evaluate(node.target, set(bound)))
            self.block(node.orelse, bound)
            return bound
        if isinstance(node, ast.While):
            self._evaluate(node.test, bound)
            self.block(node.body + node.orelse, bound)
            return bound
        if isinstance(node, ast.With | ast.AsyncWith):
            for item in node.items:
                self._evaluate(item, bound)
            return self.block(node.body, bound)
        if isinstance(node, ast.Try):
            paths = [self.block(node.body + node.orelse, bound)]
            paths += [self.block(each.body, bound | {each.name or ""}) for each in node.handlers]
            return self.block(node.finalbody, _on_every_path(paths))
        if isinstance(node, ast.Match):
            self._evaluate(node.subject, bound)
            return _on_every_path(
                self.block(case.body, self._evaluate(case.pattern, set(bound))) for case in node.cases
            )
        if isinstance(node, ast.AnnAssign) and node.value is None:
            return bound
        self._evaluate(node, bound)
        if isinstance(node, ast.Delete):
            bound -= {each.id for each in node.targets if isinstance(each, ast.Name)}
        return None if isinstance(node, ast.Return | ast.Raise | ast.Continue | ast.Break) else bound


def early_reads(scope: ast.AST, names: set[str]) -> list[ast.Name]:
    """The reads of these names that some path reaches before they are bound."""
    flow = _Flow(names)
    parameters = parameters_of(scope.args) if isinstance(scope, FUNCTIONS) else []
    flow.block(getattr(scope, "body", []), set(parameters))
    return flow.early
