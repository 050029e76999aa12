"""The annotations that Python evaluates as it defines a function, so that a bad one fails the import."""

import ast
import re
from collections.abc import Iterator

from vllm_fork.drift.model import names
from vllm_fork.drift.model.scopes import Class, Function, ModuleScope
from vllm_fork.drift.model.values import ClassRef
from vllm_fork.drift.move import Unit
from vllm_fork.drift.syntax.nodes import EVERYWHERE


def _headers(function: Function) -> str:
    """Its own, and those of the functions inside it. One that ends in a comment runs on a little."""
    return " ".join(piece.partition(":\n")[0] for piece in function.text.split("def ")[1:])


def _may_name_upstreams(function: Function, use: re.Pattern[str]) -> bool:
    """By its text, so that most are not parsed."""
    module = function.module
    if "annotations" in module.bindings.names:  # The file postpones them.
        return False
    for name in module.bindings.names.keys() & use.findall(_headers(function)):
        for value in names.lookup(module, name, EVERYWHERE):
            scope = value.cls if isinstance(value, ClassRef) else value
            if isinstance(scope, ModuleScope | Class) and scope.upstream:
                return True
    return False


def evaluated(unit: Unit, use: re.Pattern[str]) -> Iterator[tuple[Unit, ast.expr]]:
    """Of a function and those inside it, each with its function. `use` finds the names that matter."""
    if not isinstance(unit.old, Function) or not _may_name_upstreams(unit.old, use):
        return
    for inner in unit.walk():
        if isinstance(inner.new, Function):
            node = inner.new.node
            parameters = (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)
            written = [*(parameter.annotation for parameter in parameters), node.returns]
            yield from ((inner, annotation) for annotation in written if annotation)


def around(unit: Unit) -> Unit:
    """The scope in which a function's annotations are looked up."""
    assert unit.old.parent and unit.new.parent
    return Unit(unit.move, unit.old.parent, unit.new.parent, unit.lines)
