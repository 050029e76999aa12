"""What an expression evaluates to, as far as annotations, assignments and inheritance tell."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from vllm_fork.drift.model import classes, hints, names, signatures, untyped
from vllm_fork.drift.model.scopes import Class, CodeScope, Function, ModuleScope
from vllm_fork.drift.model.values import (
    MORE,
    NONE,
    UNKNOWN,
    Callee,
    ClassRef,
    External,
    Instance,
    Super,
    Value,
    Values,
    class_of,
    either,
    present,
)
from vllm_fork.drift.syntax.bindings import Step
from vllm_fork.drift.syntax.nodes import is_name, keyword_of, last_name, start, string_of

MAPPINGS = {"dict", "Mapping", "MutableMapping"}
SEQUENCES = {"list", "set", "frozenset", "deque", "Sequence", "MutableSequence", "Collection", "Iterable"}
STREAMS = {"Iterator", "Generator", "AsyncIterator", "AsyncIterable", "AsyncGenerator"}
_MAX_DEPTH = 45
_RESULTS = {
    **{name: name for name in ("int", "float", "str", "bool", "bytes", "dict")},
    "len": "int",
    "collections.defaultdict": "dict",
    **{
        f"torch.{name}": "torch.Tensor"
        for name in ("tensor", "zeros", "ones", "empty", "full", "arange", "cat")
    },
    **{f"torch.{name}": "torch.Tensor" for name in ("zeros_like", "empty_like", "from_numpy", "stack")},
    **{f"numpy.{name}": "numpy.ndarray" for name in ("array", "zeros", "ones", "empty", "full", "arange")},
    "torch.device": "torch.device",
}
_IMPORTERS = ("importlib.import_module", "pytest.importorskip", "sys.modules.get")
_CONVERSIONS = {"list": "list", "sorted": "list", "set": "set", "reversed": "Iterator", "iter": "Iterator"}


def infer(scope: CodeScope, node: ast.expr) -> Values:
    values: Values | None = scope.memo.get(node)
    if values is None:
        handler = _HANDLERS.get(type(node))
        world = scope.module.world
        if handler is None or world.depth > _MAX_DEPTH:
            return ()
        world.depth += 1
        try:
            values = scope.memo[node] = handler(scope, node)
        finally:
            world.depth -= 1
    return values


def attribute(values: Values, name: str) -> Values:
    if len(values) == 1:
        return _attribute(values[0], name)
    return either([_attribute(value, name) for value in present(values)]) if values else ()


def _attribute(value: Value, name: str) -> Values:
    if isinstance(value, External):
        return () if value is UNKNOWN else (External(f"{value.name}.{name}"),)
    if isinstance(value, ModuleScope):
        return names.exported(value, name)
    if isinstance(value, Callee):
        return ()
    if name == "__class__" and (cls := class_of(value)):
        return (ClassRef(cls, exact=False),)
    return classes.member(value, name)


def tuple_items(value: Value) -> tuple[Values, ...] | None:
    """The items of a tuple of fixed length."""
    if not isinstance(value, Instance):
        return None
    if isinstance(value.cls, Class) and "NamedTuple" in classes.lineage(value.cls).outside:
        return tuple(classes.member(value, field.name) for field in signatures.fields(value.cls))
    return value.args if value.cls == "tuple" and value.args and MORE not in value.args else None


def step_into(values: Values, step: Step) -> Values:
    return either([_step_into(value, step) for value in present(values)]) if values else ()


def _step_into(value: Value, step: Step) -> Values:
    if not isinstance(value, Instance):
        return ()
    if step == "entered" and value.cls not in STREAMS:
        return _result(attribute((value,), "__enter__"))
    if items := tuple_items(value):
        if isinstance(step, int):
            return items[step] if -len(items) <= step < len(items) else ()
        return either(items)
    if isinstance(value.cls, Class):
        return _item_of(value) if step == "item" else ()
    contains = value.cls in SEQUENCES or value.cls in STREAMS or value.cls in MAPPINGS or value.cls == "tuple"
    return value.args[0] if contains and value.args else ()


def _item_of(instance: Instance) -> Values:
    """What a loop over an instance of a class gives. An iterator's `__iter__` gives itself."""
    items = []
    for iterator in present(_result(attribute((instance,), "__iter__"))):
        if class_of(iterator):
            items.append(_result(attribute((iterator,), "__next__")))
        else:
            items.append(_step_into(iterator, "item"))
    return either(items)


def _result(callees: Values) -> Values:
    return either([_result_of(callee) for callee in present(callees)]) if callees else ()


def _result_of(callee: Value) -> Values:
    if isinstance(callee, ClassRef):
        return (Instance(callee.cls),)
    if isinstance(callee, Callee):
        function = callee.function
        values = hints.returned(function)
        if callee.receiver and function.owner and values == (Instance(function.owner),):
            values = (Instance(callee.receiver.cls),) if function.decorated("classmethod") else values
        return (
            (Instance("Awaitable", (values,)),) if function.is_async and not function.is_generator else values
        )
    if isinstance(callee, Instance) and callee.cls == "Callable" and callee.args:
        return callee.args[-1]
    return ()


def _call(scope: CodeScope, node: ast.Call) -> Values:
    if isinstance(node.func, ast.Call) and last_name(node.func) == "wraps" and len(node.args) == 1:
        return infer(scope, node.args[0])
    callees = infer(scope, node.func)
    if len(callees) == 1 and isinstance(callees[0], External):
        return _library_call(scope, node, callees[0].name)
    if not callees and isinstance(node.func, ast.Attribute):
        name = node.func.attr
        return either(_container_call(value, name) for value in present(infer(scope, node.func.value)))
    if len(callees) != 1 or not isinstance(callees[0], Callee):
        return _result(callees)
    if "ype[" in callees[0].function.text and (values := _result_by_class(scope, node, callees[0])):
        return values
    return _result(callees) or _result_by_argument(scope, node, callees[0])


def _result_by_argument(scope: CodeScope, node: ast.Call, callee: Callee) -> Values:
    """Of `f(item: T) -> T`."""
    returns = callee.function.head.returns
    if not isinstance(returns, ast.Name) or returns.id in ("Any", "object") or not node.args:
        return ()
    signature = signatures.of(callee)
    first = signature.positional[:1] if signature else []
    return infer(scope, node.args[0]) if first and is_name(first[0].annotation, returns.id) else ()


def _result_by_class(scope: CodeScope, node: ast.Call, callee: Callee) -> Values:
    """Of `f(kind: type[T]) -> T` or `-> dict[str, T]`, given a class."""
    returns = callee.function.head.returns
    signature = signatures.of(callee)
    if returns is None or signature is None or callee.function.is_async:
        return ()
    by_position = dict(zip(signature.positional, node.args, strict=False))
    for parameter in signature.parameters:
        annotation = parameter.annotation
        argument = by_position.get(parameter) or keyword_of(node, parameter.name)
        if not argument or not isinstance(annotation, ast.Subscript) or last_name(annotation.value) != "type":
            continue
        variable = last_name(annotation.slice)
        given = tuple(Instance(v.cls) for v in infer(scope, argument) if isinstance(v, ClassRef))
        if is_name(returns, variable):
            return given
        if isinstance(returns, ast.Subscript) and (results := hints.returned(callee.function)):
            parts = returns.slice.elts if isinstance(returns.slice, ast.Tuple) else [returns.slice]
            result = results[0]
            if len(results) == 1 and isinstance(result, Instance) and is_name(parts[-1], variable):
                return (result._replace(args=(*result.args[:-1], given)),)
    return ()


def _container_call(value: Value, name: str) -> Values:
    if not isinstance(value, Instance):
        return ()
    if name in ("copy", "_replace"):
        return (value,)
    if value.cls in MAPPINGS and len(value.args) == 2:
        if name in ("get", "pop", "setdefault"):
            return value.args[1]
        items = {"keys": value.args[0], "values": value.args[1], "items": (Instance("tuple", value.args),)}
        return (Instance("Iterable", (items[name],)),) if name in items else ()
    if name == "result" and str(value.cls).endswith("Future") and value.args:
        return value.args[0]
    if value.cls == "str" and name in ("format", "join", "strip", "lower", "upper", "replace"):
        return (Instance("str"),)
    return _step_into(value, "item") if name in ("pop", "popleft") and value.cls in SEQUENCES else ()


def _library_call(scope: CodeScope, node: ast.Call, name: str) -> Values:
    args = node.args
    if name in _RESULTS:
        return (Instance(_RESULTS[name]),)
    if name == "super":
        return _super(scope, node)
    if name in _CONVERSIONS or name == "tuple":
        items = step_into(infer(scope, args[0]), "item") if args else ()
        return (
            Instance("tuple", (items, MORE)) if name == "tuple" else Instance(_CONVERSIONS[name], (items,)),
        )
    if not args:
        return ()
    if name == "range":
        return (Instance("Sequence", ((Instance("int"),),)),)
    if name in ("enumerate", "zip"):
        columns = [step_into(infer(scope, arg), "item") for arg in args]
        row = ((Instance("int"),), columns[0]) if name == "enumerate" else tuple(columns)
        return (Instance("Iterator", ((Instance("tuple", row),),)),)
    if name == "next":
        return step_into(infer(scope, args[0]), "item")
    if name == "type":
        return tuple(ClassRef(cls, exact=False) for cls in map(class_of, infer(scope, args[0])) if cls)
    if name in (
        "copy.copy",
        "copy.deepcopy",
        "dataclasses.replace",
        "staticmethod",
        "classmethod",
        "property",
    ):
        return infer(scope, args[0])
    if name.endswith(".cast") and name.startswith("typing") and len(args) == 2:
        return hints.declared(scope, args[0]) or infer(scope, args[1])
    if name == "getattr" and len(args) > 1 and (text := string_of(args[1])):
        found = attribute(infer(scope, args[0]), text)
        return found or untyped.by_convention(scope.module.world, text)
    if name in _IMPORTERS or (name == "__import__" and keyword_of(node, "fromlist")):
        return _modules_named(scope, args[0])
    if name == "object.__new__":
        return _result(infer(scope, args[0]))
    return ()


def _modules_named(scope: CodeScope, name: ast.expr) -> Values:
    modules = (scope.module.world.module(text) for text in literals(infer(scope, name)))
    return tuple(filter(None, modules))


def literals(values: Values) -> list[str]:
    return [value.literal for value in values if isinstance(value, Instance) and value.literal is not None]


def _super(scope: CodeScope, node: ast.Call) -> Values:
    if node.args:
        starts = [value.cls for value in infer(scope, node.args[0]) if isinstance(value, ClassRef)]
    else:
        starts = [scope.owner] if isinstance(scope, Function) and scope.owner else []
    starts = [cls.twin if isinstance(cls.twin, Class) else cls for cls in starts]
    return tuple(Super(host, cls) for cls in starts for host in classes.hosts(cls))


def _subscript(scope: CodeScope, node: ast.Subscript) -> Values:
    containers = infer(scope, node.value)
    if containers == (External("sys.modules"),):
        return _modules_named(scope, node.slice)
    return either(_indexed(value, node.slice) for value in present(containers))


def constant_index(node: ast.expr) -> int | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int else None


def _indexed(value: Value, index: ast.expr) -> Values:
    if isinstance(value, Callee | ClassRef):  # A Triton launch, or a generic class.
        return (value,)
    if not isinstance(value, Instance):
        return ()
    if isinstance(index, ast.Slice):
        return (value,) if value.cls in ("list", "str", "Sequence") else ()
    if value.cls in MAPPINGS:
        return value.args[1] if len(value.args) == 2 else ()
    if isinstance(value.cls, Class) and not tuple_items(value):
        if "TypedDict" in classes.lineage(value.cls).outside:
            return classes.member(value, string_of(index) or "")
        return _result(attribute((value,), "__getitem__"))
    number = constant_index(index)
    return _step_into(value, "item" if number is None else number)


def _narrowed(function: Function, node: ast.Attribute) -> Values | None:
    """After `isinstance(self.drafter, C)`, in a function that does not assign it. Otherwise None."""
    if not function.definition.holds("isinstance(") or node.attr not in function.bindings.narrowed:
        return None
    written = ast.unparse(node)
    if f"{written} = " in function.text:
        return None
    for subject, binding in reversed(function.bindings.narrowed[node.attr]):
        if binding.since <= start(node) <= binding.until and ast.unparse(subject) == written:
            values = names.value_of(function, binding)
            # `list` says less than `list[Request]`.
            is_plain = any(isinstance(value, Instance) and not class_of(value) for value in values)
            return None if is_plain else values
    return None


def _dotted(scope: CodeScope, node: ast.Attribute) -> Values:
    if isinstance(scope, Function) and (narrowed := _narrowed(scope, node)) is not None:
        return narrowed
    holders = infer(scope, node.value)
    values = attribute(holders, node.attr) if holders else ()
    return values or untyped.by_convention(scope.module.world, node.attr)


def _constant(_: CodeScope, node: ast.Constant) -> Values:
    if node.value is None or node.value is ...:
        return (NONE,) if node.value is None else ()
    return (Instance(type(node.value).__name__, (), string_of(node)),)


def _tuple(scope: CodeScope, node: ast.Tuple) -> Values:
    if any(isinstance(item, ast.Starred) for item in node.elts):
        return (Instance("tuple"),)
    return (Instance("tuple", tuple(infer(scope, item) for item in node.elts)),)


def _common(scope: CodeScope, nodes: list[ast.expr] | list[ast.expr | None]) -> Values:
    return either(infer(scope, node) if node else () for node in nodes[:4])


def _awaited(scope: CodeScope, node: ast.Await) -> Values:
    results = {"Awaitable", "Coroutine", "asyncio.Future", "asyncio.Task"}
    return either(
        value.args[-1] if isinstance(value, Instance) and value.cls in results and value.args else ()
        for value in infer(scope, node.value)
    )


def _arithmetic(scope: CodeScope, node: ast.BinOp) -> Values:
    left = infer(scope, node.left)
    right = infer(scope, node.right)
    if len(left) != 1 or not isinstance(left[0], Instance) or isinstance(node.op, ast.Div):
        return ()
    if left[0].cls in ("list", "str") or (left[0].cls == "int" and left == right):
        return (left[0]._replace(literal=None),)
    return ()


_HANDLERS: dict[type, Callable[[CodeScope, Any], Values]] = {
    ast.Name: lambda scope, node: names.lookup(scope, node.id, start(node)),
    ast.Attribute: _dotted,
    ast.Call: _call,
    ast.Subscript: _subscript,
    ast.Constant: _constant,
    ast.Tuple: _tuple,
    ast.Await: _awaited,
    ast.BinOp: _arithmetic,
    ast.JoinedStr: lambda scope, node: (Instance("str"),),
    ast.Lambda: lambda scope, node: (Instance("Callable"),),
    ast.NamedExpr: lambda scope, node: infer(scope, node.value),
    ast.IfExp: lambda scope, node: _common(scope, [node.body, node.orelse]),
    ast.BoolOp: lambda scope, node: either(present(infer(scope, part)) for part in node.values),
    ast.List: lambda scope, node: (Instance("list", (_common(scope, node.elts),)),),
    ast.Set: lambda scope, node: (Instance("set", (_common(scope, node.elts),)),),
    ast.Dict: lambda scope, node: (
        Instance("dict", (_common(scope, node.keys), _common(scope, node.values))),
    ),
    ast.ListComp: lambda scope, node: (Instance("list", (infer(scope, node.elt),)),),
    ast.SetComp: lambda scope, node: (Instance("set", (infer(scope, node.elt),)),),
    ast.GeneratorExp: lambda scope, node: (Instance("Generator", (infer(scope, node.elt),)),),
    ast.DictComp: lambda scope, node: (Instance("dict", (infer(scope, node.key), infer(scope, node.value))),),
}
