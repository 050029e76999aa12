"""What a bare name, a parameter, or a module's attribute stands for."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator

from vllm_fork.drift.model import classes, hints, inference, untyped
from vllm_fork.drift.model.scopes import Class, CodeScope, Function, ModuleScope
from vllm_fork.drift.model.values import (
    NONE,
    Callee,
    ClassRef,
    External,
    Instance,
    Value,
    Values,
    class_of,
    either,
    present,
)
from vllm_fork.drift.model.world import PACKAGE, World
from vllm_fork.drift.syntax.bindings import NameBinding
from vllm_fork.drift.syntax.nodes import (
    DEFINITIONS,
    EVERYWHERE,
    end_of_line,
    in_block,
    is_name,
    last_name,
    line_of,
)

BUILTINS = frozenset(dir(builtins))
_GLOBAL = re.compile(r"global (?<!\wglobal )(.*)")


def binder(scope: CodeScope, name: str, position: int) -> tuple[CodeScope, list[NameBinding]] | None:
    """The scope that binds a name used in `scope`, and the bindings that reach the use."""
    at: CodeScope | None = scope
    while at:
        visible = at is scope or not isinstance(at, Class)
        here = at.bindings.reaching(name, position) if visible and name in at.bindings.names else []
        # What the very expression binds or narrows is the same in both releases.
        is_inline = bool(here) and here[0].inline
        if at.twin and visible and not is_inline and (not here or name in at.twin.bindings.names):
            line = at.twin_lines.get(line_of(position))
            if found := binder(at.twin, name, end_of_line(line - 1) if line else EVERYWHERE):
                return found
        if here:
            return at, here
        position = position if isinstance(at, Class) else EVERYWHERE
        at = at.parent
    return None


def lookup(scope: CodeScope, name: str, position: int) -> Values:
    if found := binder(scope, name, position):
        return bound_values(found[0], name, found[1]) or untyped.by_name(found[0], name)
    if name in BUILTINS:
        return (External(name),)
    starred = (exported(module, name) for module in starred_modules(scope.module) if module)
    return next(filter(None, starred), ())


def bound_values(scope: CodeScope, name: str, bindings: list[NameBinding]) -> Values:
    if len(bindings) > 1 and not scope.upstream:
        bindings = _without_fallbacks(scope, bindings)
    if len(bindings) == 1:
        values = value_of(scope, bindings[0])
    else:
        values = either(value_of(scope, binding) for binding in bindings)
    if isinstance(scope, Function) and len(values) == 1 and _is_empty_container(values[0]):
        return scope.remember(("filled", name, values), lambda: _filled(scope, name, values), values)
    if not values:
        first = scope.bindings.names[name][0]
        return value_of(scope, first) if first.kind in ("declared", "parameter") else ()
    # A global or a class attribute that starts as None is set elsewhere.
    if values == (NONE,) and not isinstance(scope, Function):
        return _set_as_global(scope, name) if isinstance(scope, ModuleScope) and not scope.upstream else ()
    return values


def import_works(world: World, scope: CodeScope, node: ast.Import | ast.ImportFrom) -> bool | None:
    """None unless it is an import of upstream's."""
    is_from = isinstance(node, ast.ImportFrom)
    origin = scope.module.absolute(node) if isinstance(node, ast.ImportFrom) else node.names[0].name
    if origin.partition(".")[0] != PACKAGE:
        return None
    module = world.module(origin)
    if module is None:
        return False
    return not is_from or all(
        exports(module, alias.name) is not False for alias in node.names if alias.name != "*"
    )


def _without_fallbacks(scope: CodeScope, bindings: list[NameBinding]) -> list[NameBinding]:
    """Less the stubs that an `except ImportError` sets, where the imports above it work."""
    imported = [binding.node for binding in bindings if binding.kind == "import"]
    for attempt in scope.nodes.of(ast.Try) if imported else ():
        imports = [node for node in attempt.body if isinstance(node, ast.Import | ast.ImportFrom)]
        if not any(node in imports for node in imported):
            continue
        outcomes = {import_works(scope.module.world, scope, node) for node in imports}
        if True in outcomes and False not in outcomes:
            fallback = [statement for handler in attempt.handlers for statement in handler.body]
            bindings = [binding for binding in bindings if not in_block(fallback, binding.since)]
    return bindings


def _set_as_global(module: ModuleScope, name: str) -> Values:
    parts = []
    for function in module.functions_with("global "):
        if any(name in statement.names for statement in function.nodes.of(ast.Global)):
            parts += [value_of(function, binding) for binding in function.bindings.names.get(name, [])]
    return present(either(parts))


def _is_empty_container(value: Value) -> bool:
    return isinstance(value, Instance) and value.cls in ("dict", "list", "set") and not any(value.args)


def _filled(function: Function, name: str, empty: Values) -> Values:
    """A local that starts as `{}` or `[]` holds what the function puts into it."""
    container = empty[0]
    assert isinstance(container, Instance)
    keys = []
    items = []
    if container.cls == "dict" and f"{name}[" in function.text:
        for statement in function.nodes.of(ast.Assign):
            target = statement.targets[0]
            if isinstance(target, ast.Subscript) and is_name(target.value, name):
                keys.append(target.slice)
                items.append(statement.value)
    elif f"{name}.a" in function.text:
        for call in function.nodes.of(ast.Call):
            adds = isinstance(call.func, ast.Attribute) and call.func.attr in ("append", "add")
            if adds and isinstance(call.func, ast.Attribute) and is_name(call.func.value, name):
                items += call.args[:1]
    held = either(inference.infer(function, item) for item in items)
    if not held:
        return empty
    return (Instance(container.cls, ((), held) if keys else (held,)),)


def value_of(scope: CodeScope, binding: NameBinding) -> Values:
    key = binding.node, binding.steps, binding.alias
    values: Values | None = scope.memo.get(key)
    if values is None:
        scope.memo[key] = ()
        values = scope.memo[key] = _evaluate(scope, binding)
    return values


def _evaluate(scope: CodeScope, binding: NameBinding) -> Values:
    node = binding.node
    if binding.kind == "unknown":
        return ()
    if isinstance(node, ast.expr):
        if binding.kind == "narrowed":
            options = node.elts if isinstance(node, ast.Tuple) else [node]
            return either(hints.declared(scope, option) for option in options)
        values = inference.infer(scope, node)
        for step in binding.steps:
            values = inference.step_into(values, step)
        return values
    if isinstance(node, ast.AnnAssign):
        values = hints.declared(scope, node.annotation)
        return values or (inference.infer(scope, node.value) if node.value else ())
    if isinstance(node, DEFINITIONS):
        child = scope.child(node)
        return (ClassRef(child),) if isinstance(child, Class) else (Callee(child),)
    if isinstance(node, ast.arg) and isinstance(scope, Function):
        return _parameter(scope, node)
    assert isinstance(node, ast.Import | ast.ImportFrom) and binding.alias
    world = scope.module.world
    name = binding.alias.name
    if isinstance(node, ast.Import):
        return _imported(world, name if binding.alias.asname else name.partition(".")[0])
    origin = scope.module.absolute(node)
    module = world.module(origin)
    values = exported(module, name) if module else _imported(world, f"{origin}.{name}")
    if values or scope.upstream or origin.partition(".")[0] != PACKAGE:
        return values
    return () if module and exports(module, name) is not False else world.relocate(origin, name)


def _imported(world: World, name: str) -> Values:
    if module := world.module(name):
        return (module,)
    top = name.partition(".")[0]
    return () if top == PACKAGE or world.module(top) else (External(name),)


def _parameter(function: Function, arg: ast.arg) -> Values:
    args = function.node.args
    first = [parameter.arg for parameter in (*args.posonlyargs, *args.args)][:1] == [arg.arg]
    if first and function.owner and not function.decorated("staticmethod"):
        if patched := untyped.patched_onto(function):
            return patched
        owners = classes.hosts(function.owner)
        if function.decorated("classmethod") or function.name == "__new__":
            return tuple(ClassRef(owner, exact=False) for owner in owners)
        return tuple(map(Instance, [*owners, *untyped.extended_by(owners[0])]))
    if module := untyped.hooked_module(function, arg):
        return (module,)
    values = hints.declared(function, arg.annotation)
    if values == (Instance("torch.nn.Module"),) and not function.upstream:
        declared = untyped.from_base(function, arg.arg)  # Which says what kind of layer it is.
        return declared if declared and all(map(class_of, declared)) else values
    if values or function.upstream:
        return values
    return (untyped.patched_onto(function) if first else ()) or untyped.from_use(function, arg.arg)


def starred_modules(module: ModuleScope) -> Iterator[ModuleScope | None]:
    return (module.world.module(module.absolute(star)) for star in module.bindings.stars)


def exported(module: ModuleScope, name: str) -> Values:
    return module.remember(("exported", name), lambda: _exported(module, name), ())


def _exported(module: ModuleScope, name: str) -> Values:
    bindings = module.bindings.reaching(name, EVERYWHERE)
    if bindings and (values := bound_values(module, name, bindings)):
        return values
    if submodule := module.world.module(f"{module.name}.{name}"):
        return (submodule,)
    starred = (exported(other, name) for other in starred_modules(module) if other)
    return next(filter(None, starred), ()) or _from_lazy_table(module, name)


def _from_lazy_table(module: ModuleScope, name: str) -> Values:
    """Follows `"Name": "package.module"` and `"Name": ".module:Name"` behind a module's __getattr__."""
    if "__getattr__" not in module.bindings.names or not name.isidentifier():
        return ()
    row = re.search(rf"""["']{name}["']:\s*["']([\w.]+)(?::(\w+))?["']""", module.source.text)
    target = module.world.module(module.name + row[1] if row[1][0] == "." else row[1]) if row else None
    return exported(target, row[2] or name) if row and target else ()


def exports(module: ModuleScope, name: str) -> bool | None:
    """Whether `from module import name` works at run time. None where that cannot be told."""
    key = "exports", name
    if key not in module.memo:
        module.memo[key] = False  # For star imports that lead back here.
        module.memo[key] = _exports(module, name)
    answer: bool | None = module.memo[key]
    return answer


def _exports(module: ModuleScope, name: str) -> bool | None:
    bindings = module.bindings.names.get(name, [])
    if any(not binding.typing_only for binding in bindings) or module.world.module(f"{module.name}.{name}"):
        return True
    text = module.source.text
    if "__getattr__" in module.bindings.names:
        if re.search(rf"""["']{name}["']""", text):
            return True
        if bindings or not _answers_from_a_table(module):
            return None
    if any(name in re.findall(r"\w+", listed) for listed in _GLOBAL.findall(text)):
        return True
    answers = [exports(other, name) if other else None for other in starred_modules(module)]
    if any(answers) and not name.startswith("_"):
        return True
    dynamic = "globals().update" in text or name.startswith("__") or module.source.problem
    return None if dynamic or None in answers else False


def _answers_from_a_table(module: ModuleScope) -> bool:
    """False for a __getattr__ that hands any name on to another module."""
    hook = module.find("__getattr__")
    return isinstance(hook, Function) and any(
        last_name(node.exc) in ("AttributeError", "ImportError") for node in hook.nodes.of(ast.Raise)
    )
