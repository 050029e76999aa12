"""The name under which a finding about an expression is filed."""

import ast

from vllm_fork.drift.model import classes
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.values import class_of
from vllm_fork.drift.move import Unit


def symbol_of(unit: Unit, node: ast.expr) -> str:
    """Upstream's attribute that the expression reads, or else its own text."""
    while isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Attribute):
        for cls in filter(None, map(class_of, infer(unit.new, node.value))):
            for base in classes.mro(cls):
                if base.upstream and classes.defines(base, node.attr):
                    return f"{base.symbol}.{node.attr}"
    return ast.unparse(node)
