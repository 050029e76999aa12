"""A class that is now a function, used as only a class can be.

Calling it still works, so the import and the constructor show nothing. But `isinstance`, `issubclass`,
`case`, `|` and inheritance raise TypeError, and a method that is patched onto it is never run. Use the class
that it builds. A class that is now a union of several can be neither inherited from nor called.
"""

import ast
import re
from collections.abc import Iterator

from vllm_fork.drift import annotations, whereabouts
from vllm_fork.drift.model import hints
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class, CodeScope, Function
from vllm_fork.drift.model.values import Callee, ClassRef, Values, class_of, describe
from vllm_fork.drift.move import Hit, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import Located, is_name, last_name

_IN_UNION = re.compile(r"[ \[](?:(?<=\| )|(?=[A-Z]\w+ \|))([A-Z]\w+)")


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


def _as_union(unit: Unit, old: CodeScope, new: CodeScope, node: ast.expr, use: str) -> Iterator[Hit]:
    olds = infer(old, node)
    if len(olds) != 1 or not isinstance(olds[0], ClassRef) or not olds[0].cls.upstream or infer(new, node):
        return
    cls = olds[0].cls
    options = _declared_where_it_went(unit, cls)
    if len(options) > 1 and all(map(class_of, options)):
        message = f"{cls.name} is now a union of classes, and this {use}."
        yield Hit(unit, node, cls.symbol, message, f"class {cls.name}", describe(options), raises="TypeError")


def _declared_where_it_went(unit: Unit, cls: Class) -> Values:
    """What its name means as an annotation, if upstream now assigns it in one place."""
    module = unit.move.new.module(cls.module.name)
    if not module or cls.name not in module.bindings.names:
        home = whereabouts.home_of(unit.move, cls.module, cls.name)
        module = unit.move.new.module(home.holder) if home and home.name == cls.name else None
    is_assigned_once = module and len(module.bindings.names.get(cls.name, [])) == 1
    return hints.declared(module, ast.Name(cls.name)) if module and is_assigned_once else ()


def check(unit: Unit) -> Iterator[Hit]:
    for call in unit.of(ast.Call):
        if last_name(call.func)[:1].isupper():
            yield from _as_union(unit, unit.old, unit.new, call.func, "calls it")
        if is_name(call.func, "isinstance", "issubclass") and len(call.args) == 2:
            for option in _alternatives(call.args[1]):
                if function := _function_now(unit.old, unit.new, option):
                    yield _hit(unit, call, function, "tests for it as a class", "TypeError")
    for pattern in unit.new.nodes.of(ast.MatchClass):
        if unit.own_line(pattern.cls) and (function := _function_now(unit.old, unit.new, pattern.cls)):
            yield _hit(unit, pattern.cls, function, "matches it as a class", "TypeError")
    for statement in unit.of(ast.Assign):
        target = statement.targets[0]
        if isinstance(target, ast.Attribute) and (
            function := _function_now(unit.old, unit.new, target.value)
        ):
            yield _hit(unit, target, function, f"patches {target.attr} on it, to no effect", None)
    if isinstance(unit.old, Class) and isinstance(unit.new, Class):
        for base in unit.new.node.bases:
            yield from _as_union(unit, unit.old.parent, unit.new.parent, base, "inherits from it")
            if function := _function_now(unit.old.parent, unit.new.parent, base):
                yield _hit(unit, unit.new.node, function, "inherits from it", "TypeError")


def check_annotations(unit: Unit) -> Iterator[Hit]:
    """A function has no `|`."""
    for inner, annotation in annotations.evaluated(unit, _IN_UNION):
        around = annotations.around(inner)
        unions = (node for node in ast.walk(annotation) if isinstance(node, ast.BinOp))
        for option in (option for union in unions for option in (union.left, union.right)):
            if function := _function_now(around.old, around.new, option):
                yield _hit(inner, option, function, "puts it in a union", "TypeError")


RULE = Rule("class-became-function", __doc__, code=check, function=check_annotations)
