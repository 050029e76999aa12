"""A class that is now a function, used as only a class can be.

Calling it still works, so the import and the constructor show nothing. But `isinstance`, `issubclass` and
inheritance raise TypeError, and a method that is patched onto it is never run. Use the class that it builds.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift.model import hints
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class, CodeScope, Function
from vllm_fork.drift.model.values import Callee, ClassRef, describe
from vllm_fork.drift.move import Hit, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import Located, is_name


def _function_now(old: CodeScope, new: CodeScope, node: ast.expr) -> Function | None:
    if not any(isinstance(value, ClassRef) and value.cls.upstream for value in infer(old, node)):
        return None
    functions = [value.function for value in infer(new, node) if isinstance(value, Callee)]
    is_plain = bool(functions) and not functions[0].definition.decorators
    return functions[0] if is_plain and functions[0].upstream else None


def _alternatives(node: ast.expr) -> Iterator[ast.expr]:
    """`A`, `(A, B)` and `A | B`."""
    if isinstance(node, ast.Tuple):
        for item in node.elts:
            yield from _alternatives(item)
    elif isinstance(node, ast.BinOp):
        yield from _alternatives(node.left)
        yield from _alternatives(node.right)
    else:
        yield node


def _hit(unit: Unit, node: Located, function: Function, use: str, raises: str | None) -> Hit:
    built = hints.returned(function) if function.head.returns else ()
    fix = f"it now builds {describe(built)}" if built else None
    message = f"{function.name} is now a function, and this {use}."
    return Hit(
        unit,
        node,
        function.symbol,
        message,
        f"class {function.name}",
        f"def {function.name}",
        fix,
        raises=raises,
    )


def check(unit: Unit) -> Iterator[Hit]:
    for call in unit.of(ast.Call):
        if is_name(call.func, "isinstance", "issubclass") and len(call.args) == 2:
            for option in _alternatives(call.args[1]):
                if function := _function_now(unit.old, unit.new, option):
                    yield _hit(unit, call, function, "tests for it as a class", "TypeError")
    for statement in unit.of(ast.Assign):
        target = statement.targets[0]
        if isinstance(target, ast.Attribute) and (
            function := _function_now(unit.old, unit.new, target.value)
        ):
            yield _hit(unit, target, function, f"patches {target.attr} on it, to no effect", None)
    if isinstance(unit.old, Class) and isinstance(unit.new, Class):
        for base in unit.new.node.bases:
            if function := _function_now(unit.old.parent, unit.new.parent, base):
                yield _hit(unit, unit.new.node, function, "inherits from it", "TypeError")


RULE = Rule("class-became-function", __doc__, code=check)
