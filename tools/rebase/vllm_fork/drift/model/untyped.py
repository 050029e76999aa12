"""Types for downstream parameters and variables that have no annotation."""

from __future__ import annotations

import ast
import re

from vllm_fork.drift.model import classes, hints, inference, names
from vllm_fork.drift.model.scopes import Class, CodeScope, Function, ModuleScope
from vllm_fork.drift.model.values import ClassRef, Instance, Values, class_of
from vllm_fork.drift.model.world import PACKAGE, World
from vllm_fork.drift.syntax.nodes import keyword_of, last_name, string_of

_MAX_CALLERS = 3
_WORKER = f"{PACKAGE}.v1.worker.gpu_worker", "Worker"
# Those whose class is not in `vllm.config`, or is not spelled as the name suggests.
_CONVENTIONS = {
    "kv_cache_config": (f"{PACKAGE}.v1.kv_cache_interface", "KVCacheConfig"),
    "kv_transfer_config": (f"{PACKAGE}.config", "KVTransferConfig"),
    "scheduler_output": (f"{PACKAGE}.v1.core.sched.output", "SchedulerOutput"),
}
_QUOTED_MODULE = re.compile(rf"""["']({PACKAGE}(?:\.[a-z_]\w*)+)["']""")


def _class_in(world: World, path: str, name: str) -> list[Class]:
    module = world.module(path)
    found = names.exported(module, name) if module else ()
    return [value.cls for value in found if isinstance(value, ClassRef)]


def by_convention(world: World, name: str) -> Values:
    """Everyone calls a CacheConfig `cache_config`."""
    if name in _CONVENTIONS:
        return tuple(map(Instance, _class_in(world, *_CONVENTIONS[name])))
    if name.endswith("_config"):
        return tuple(map(Instance, _class_in(world, f"{PACKAGE}.config", name.title().replace("_", ""))))
    return ()


def by_name(scope: CodeScope, name: str) -> Values:
    """Of a variable that nothing types. `scope` binds it."""
    if name[0].isupper() and isinstance(scope, Function) and not scope.upstream:
        # An import hook is handed `EngineCore`, and names its module only in a string.
        found = (module.find(name) for module in _modules_quoted_around(scope))
        return tuple(ClassRef(cls) for cls in found if isinstance(cls, Class))
    return by_convention(scope.module.world, name)


def _modules_quoted_around(function: Function) -> list[ModuleScope]:
    """In its outermost class or function."""
    outermost: Class | Function = function
    while isinstance(outermost.parent, Class | Function):
        outermost = outermost.parent
    paths: list[str] = outermost.remember("quoted", lambda: _QUOTED_MODULE.findall(outermost.text), [])
    return list(filter(None, map(function.module.world.module, dict.fromkeys(paths))))


def hooked_module(function: Function, arg: ast.arg) -> ModuleScope | None:
    """The parameter of a function under `@when_imported("vllm.x")`, or one that is annotated as a module."""
    if function.upstream or (function.owner and last_name(arg.annotation) != "ModuleType"):
        return None
    if function.owner:
        constants = (binding.node for each in function.owner.bindings.names.values() for binding in each)
        paths = list(map(string_of, constants))
    else:
        hooks = (node for node in function.head.decorator_list if "import" in last_name(node))
        paths = [string_of(hook.args[0]) for hook in hooks if isinstance(hook, ast.Call) and hook.args]
    ours = [path for path in paths if path and path.startswith(f"{PACKAGE}.")]
    return function.module.world.module(ours[0]) if len(ours) == 1 else None


def worker_class(world: World) -> Class | None:
    return next(iter(_class_in(world, *_WORKER)), None)


def is_named_as_worker(cls: Class) -> bool:
    return "Worker" in cls.name or "Extension" in cls.name


def extended_by(cls: Class) -> list[Class]:
    """vLLM's Worker, for a class that looks like a `worker_extension_cls`, which is mixed in at run time."""

    def search() -> list[Class]:
        if classes.has_upstream_base(cls) or classes.lineage(cls).outside - {"object", "ABC"}:
            return []
        module = cls.module
        if "sglang" in module.path or PACKAGE not in f"{module.path} {module.source.text}".lower():
            return []
        if "__init__" in cls.bindings.names or "model_runner" in cls.setters:
            return []
        worker = worker_class(module.world) if cls.definition.holds("self.model_runner") else None
        return [worker] if worker else []

    return cls.remember("extends", search, []) if is_named_as_worker(cls) and not cls.upstream else []


def patched_onto(function: Function) -> Values:
    """What the first parameter is, in a function that is set on one of upstream's classes."""
    for link, cls in function.module.world.linked(function, "receiver", "class receiver"):
        return (Instance(cls),) if link.kind == "receiver" else (ClassRef(cls, exact=False),)
    return ()


def _overridden(function: Function) -> Function | None:
    owner = function.owner or next(filter(None, map(class_of, patched_onto(function))), None)
    return classes.method(owner, function.name, upstream_only=True) if owner else None


def _is_looked_into(function: Function, name: str) -> bool:
    return f"{name}." in function.text or f"attr({name}," in function.text


def from_base(function: Function, name: str) -> Values:
    """What the overridden method declares for a parameter."""
    base = _overridden(function) if _is_looked_into(function, name) else None
    if base is None:
        return ()
    same = [arg for arg in (*base.head.args.args, *base.head.args.kwonlyargs) if arg.arg == name]
    return hints.declared(base, same[0].annotation) if same else ()


def from_use(function: Function, name: str) -> Values:
    """What the overridden method declares, or else what callers in the same file pass."""
    if not _is_looked_into(function, name):
        return ()
    if _overridden(function):
        return from_base(function, name)
    return by_convention(function.module.world, name) or _from_callers(function, name)


def _from_callers(function: Function, name: str) -> Values:
    order = [arg.arg for arg in function.head.args.args]
    order = order[1:] if function.owner and not function.decorated("staticmethod") else order
    called = function.owner.name if function.owner and function.name == "__init__" else function.name
    everyone = function.module.functions
    callers = [caller for caller in everyone if caller is not function and f"{called}(" in caller.text]
    for caller in callers[:_MAX_CALLERS]:
        for call in caller.nodes.of(ast.Call):
            if last_name(call.func) == called:
                argument = keyword_of(call, name) or dict(zip(order, call.args, strict=False)).get(name)
                values = inference.infer(caller, argument) if argument else ()
                if any(map(class_of, values)):
                    return values
    return ()
