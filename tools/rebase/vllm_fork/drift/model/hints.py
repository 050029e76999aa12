"""From an annotation to the values that it admits."""

from __future__ import annotations

import ast

from vllm_fork.drift.model import classes, inference, names
from vllm_fork.drift.model.scopes import CodeScope, Function, ModuleScope
from vllm_fork.drift.model.values import MORE, NONE, ClassRef, External, Instance, Value, Values, either
from vllm_fork.drift.syntax.downlevel import PARSE_ERRORS
from vllm_fork.drift.syntax.nodes import EVERYWHERE, keyword_of, last_name, string_of

_STANDARD = ("typing.", "typing_extensions.", "collections.abc.", "collections.", "builtins.")
_SYNONYMS = {
    **{name: name.lower() for name in ("List", "Dict", "Set", "Tuple", "FrozenSet", "Type", "Deque")},
    **dict.fromkeys(("defaultdict", "DefaultDict", "OrderedDict"), "dict"),
    "numpy.typing.NDArray": "numpy.ndarray",
}
_TRANSPARENT = {"Annotated", "ClassVar", "Final", "InitVar", "Required", "NotRequired", "SkipValidation"}
_ANYTHING = {"Any", "object", "?", "TypeAlias", "Hashable", "Self", *_TRANSPARENT}


def plain_name(external: str) -> str:
    if external.startswith(_STANDARD):
        external = external.rpartition(".")[2]
    return _SYNONYMS.get(external, external)


def declared(scope: CodeScope, node: ast.expr | None) -> Values:
    if node is None:
        return ()
    # A function's parameters may shadow the names in its annotations.
    outer = scope.parent if isinstance(scope, Function) and "import " not in scope.text else scope
    return scope.remember(("declared", node), lambda: _declared(outer, node), ())


def _declared(scope: CodeScope, node: ast.expr) -> Values:
    if isinstance(node, ast.Constant):
        if isinstance(node.value, str):
            try:
                return _declared(scope, ast.parse(node.value.strip(), mode="eval").body)
            except PARSE_ERRORS:
                return ()
        if node.value is None:
            return (NONE,)
        return MORE if node.value is ... else ()
    if isinstance(node, ast.BinOp):
        return either([_declared(scope, node.left), _declared(scope, node.right)])
    if isinstance(node, ast.Subscript):
        return _generic(scope, node)
    if isinstance(node, ast.Call):  # The value of an alias.
        if last_name(node) == "NewType" and len(node.args) == 2:
            return _declared(scope, node.args[1])
        bound = keyword_of(node, "bound")
        return _declared(scope, bound) if bound else ()
    if isinstance(node, ast.Name):
        return _named(scope, node.id)
    if isinstance(node, ast.Attribute):
        holders = inference.infer(scope, node.value)
        if len(holders) == 1 and isinstance(holders[0], ModuleScope):
            return _named(holders[0], node.attr)
        return _instances(inference.infer(scope, node))
    return ()


def _named(scope: CodeScope, name: str) -> Values:
    """A class, or an alias, which is read as an annotation where it is defined."""
    found = names.binder(scope, name, EVERYWHERE)
    if found and not isinstance(found[0], ModuleScope) and found[1][0].kind not in ("import", "definition"):
        found = names.binder(scope.module, name, EVERYWHERE)  # A field that is named like its type.
    if not found:
        return _instances(names.lookup(scope.module, name, EVERYWHERE) or _from_package(scope.module, name))
    home, bindings = found
    binding = next((binding for binding in bindings if binding.typing_only), bindings[0])

    def follow() -> Values:
        node = binding.node
        if isinstance(node, ast.ImportFrom) and binding.alias:
            origin = home.module.world.module(home.module.absolute(node))
            if origin and binding.alias.name in origin.bindings.names:
                return _named(origin, binding.alias.name)
        value = node.value if isinstance(node, ast.AnnAssign) else node
        if isinstance(value, ast.expr):
            return _declared(home, value) if binding.kind != "narrowed" and not binding.steps else ()
        return _instances(names.value_of(home, binding))

    return home.remember(("annotation", name), follow, ())


def _from_package(module: ModuleScope, name: str) -> Values:
    """To avoid a cycle, upstream may annotate with a class of its package that it never imports."""
    package = module.world.module(module.name.rpartition(".")[0]) if module.upstream else None
    return names.exported(package, name) if package and name[0].isupper() else ()


def _instances(values: Values) -> Values:
    return either(_instance(value) for value in values)


def _instance(value: Value) -> Values:
    if isinstance(value, ClassRef):
        return (Instance(value.cls),)
    if isinstance(value, External) and plain_name(value.name) not in _ANYTHING:
        return (Instance(plain_name(value.name)),)
    return ()


def _generic(scope: CodeScope, node: ast.Subscript) -> Values:
    name = last_name(node.value)
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    if name in _TRANSPARENT:
        return _declared(scope, parts[0]) if parts else ()
    if name == "Literal":
        return tuple(dict.fromkeys(value for part in parts for value in _literal(scope, part)))
    if name == "Callable" and len(parts) == 2:
        if not isinstance(parts[0], ast.List):
            return (Instance("Callable"),)
        parts = [*parts[0].elts, parts[1]]
    args = tuple(_declared(scope, part) for part in parts)
    if name == "Union":
        return either(args)
    if name == "Optional":
        return either([*args, (NONE,)])
    if name in ("type", "Type"):
        inner = [value.cls for part in args for value in part if isinstance(value, Instance)]
        return tuple(ClassRef(cls, exact=False) for cls in inner if not isinstance(cls, str))
    bases = _declared(scope, node.value)
    return tuple(v._replace(args=args) if isinstance(v, Instance) and not v.args else v for v in bases)


def _literal(scope: CodeScope, node: ast.expr) -> Values:
    if (text := string_of(node)) is not None:
        return (Instance("str", literal=text),)
    return inference.infer(scope, node) if isinstance(node, ast.Constant) else _declared(scope, node)


def returned(function: Function) -> Values:
    """What its annotation promises, or else what its return statements hold."""
    return function.remember("returned", lambda: _returned(function), ())


def _returned(function: Function) -> Values:
    if last_name(function.head.returns) == "Self" and function.owner:
        return tuple(Instance(cls) for cls in classes.hosts(function.owner))
    if function.head.returns:
        return declared(function, function.head.returns)
    if function.is_generator:
        items = either(inference.infer(function, y.value) for y in function.nodes.of(ast.Yield) if y.value)
        return (Instance("AsyncGenerator" if function.is_async else "Generator", (items,)),)
    if "return " not in function.text:
        return _returned_by_overrides(function)
    results = [node.value for node in function.nodes.of(ast.Return)]
    return either(inference.infer(function, result) if result else (NONE,) for result in results)


def _returned_by_overrides(function: Function) -> Values:
    """Of a downstream method that leaves its work to the subclasses."""
    if function.upstream or not function.owner:
        return ()
    heirs = function.module.world.subclasses_of(function.owner)
    overrides = filter(None, (classes.own_method(heir, function.name) for heir in heirs))
    return either(map(returned, overrides))
