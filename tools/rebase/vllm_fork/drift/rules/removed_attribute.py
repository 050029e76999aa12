"""An attribute that the receiver's class, or the module, no longer has.

The receiver's class comes from annotations, assignments, return types and inheritance, so a name that
lives on in another class does not hide the break. A read raises AttributeError. `getattr` with a default
silently takes the default, and a write to one of upstream's objects is silently ignored.
"""

import ast
import builtins
import re
from collections.abc import Iterator
from dataclasses import replace

from vllm_fork.drift import annotations, dotted, guards, subclasses, unknown_receivers, whereabouts
from vllm_fork.drift.fixes import imports, renames
from vllm_fork.drift.fixes.edits import Repair
from vllm_fork.drift.guesses import guess_class
from vllm_fork.drift.model import classes, signatures
from vllm_fork.drift.model.inference import infer, tuple_items
from vllm_fork.drift.model.scopes import Class, CodeScope, Function, ModuleScope
from vllm_fork.drift.model.values import (
    UNKNOWN,
    Callee,
    ClassRef,
    Instance,
    Super,
    Value,
    Values,
    class_of,
    describe,
    present,
)
from vllm_fork.drift.move import Hit, Move, Severity, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.syntax.nodes import is_constant, is_name, last_name, start, string_of
from vllm_fork.drift.whereabouts import Home

_BUILTIN_TYPES = {
    name: getattr(builtins, name) for name in ("str", "bytes", "int", "list", "tuple", "dict", "set")
}
_IN_MODULE = re.compile(r"[ \[]([a-z_]\w*)\.[\w.]*[A-Z]")
# What a buffer that pairs a CPU and a GPU tensor has. Such buffers often become plain tensors.
_NOT_OF_TENSORS = {"np", "gpu", "copy_to_gpu", "copy_to_cpu"}


def check(unit: Unit) -> Iterator[Hit]:
    updated = {statement.target for statement in unit.of(ast.AugAssign)}
    for node in unit.of(ast.Attribute):
        reads = not isinstance(node.ctx, ast.Store) or node in updated
        if reads:
            yield from _access(unit, node, node.value, node.attr, "")
        elif not is_name(node.value, "self", "cls") and _is_instance(infer(unit.old, node.value)):
            yield from _access(unit, node, node.value, node.attr, " Nothing reads what is assigned here.")
        elif is_name(node.value, "self"):
            yield from _own_write(unit, node)
    for call in unit.of(ast.Call):
        if is_name(call.func, "getattr") and len(call.args) > 1 and (name := string_of(call.args[1])):
            if len(call.args) == 2:
                yield from _access(unit, call, call.args[0], name, "")
            elif not guards.is_test(unit.new.module) and not _has_alternative(unit, call):
                yield from _access(unit, call, call.args[0], name, " getattr now always gives its default.")
    for item in unit.of(ast.Subscript):
        if isinstance(item.ctx, ast.Load) and (key := string_of(item.slice)):
            typed = filter(None, map(class_of, infer(unit.old, item.value)))
            if any("TypedDict" in classes.lineage(cls).outside for cls in typed):
                yield from _access(unit, item, item.value, key, "")
    if not unit.in_focus:
        yield from _lost_special_methods(unit)


def _own_write(unit: Unit, node: ast.Attribute) -> Iterator[Hit]:
    """A subclass replaces a value that its base used to set, which hides the loss from its own reads."""
    function = unit.new
    name = node.attr
    if not isinstance(function, Function) or (
        function.name == "__init__" and ".__init__(" not in function.text
    ):
        return
    olds, news = ([*filter(None, map(class_of, values))] for values in unit.infer(node.value))
    if len(olds) != 1 or len(news) != 1 or classes.is_open(news[0]):
        return
    setter = next((base for base in classes.mro(olds[0]) if base.upstream and name in base.setters), None)
    bases = [base for base in classes.mro(news[0]) if base.upstream]
    if setter and bases and not any(base.definition.holds(name) for base in bases):
        home = whereabouts.home_of(unit.move, setter, name)
        message = f"{setter.name} no longer sets or reads {name}, so only this class's own code sees it."
        symbol = f"{setter.symbol}.{name}"
        yield Hit(unit, node, symbol, message, fix=home.hint if home else None, severity="warning")


def _special_methods(unit: Unit) -> Iterator[tuple[ast.expr, str]]:
    """The methods that syntax calls."""
    yield from ((loop.iter, "__iter__") for loop in unit.of(ast.For))
    yield from (
        (item.value, "__getitem__") for item in unit.of(ast.Subscript) if isinstance(item.ctx, ast.Load)
    )
    yield from ((item.context_expr, "__enter__") for block in unit.of(ast.With) for item in block.items)
    yield from (
        (call.args[0], "__len__") for call in unit.of(ast.Call) if is_name(call.func, "len") and call.args
    )


def _lost_special_methods(unit: Unit) -> Iterator[Hit]:
    for node, name in _special_methods(unit):
        olds = present(infer(unit.old, node))
        if len(olds) != 1 or type(olds[0]) is not Instance or not isinstance(_definer(olds[0], name), Class):
            continue
        news = present(infer(unit.new, node))
        cls = class_of(news[0]) if len(news) == 1 else None
        if not cls or classes.lineage(cls).outside - {"ABC", "ABCMeta", "Generic"}:
            continue
        if name != "__iter__" or dotted.has(news[0], "__getitem__") is False:  # A loop can do with either.
            yield from (replace(hit, raises="TypeError") for hit in _access(unit, node, node, name, ""))


def _is_instance(values: Values) -> bool:
    """A write to a class or a module is a patch, and has its own rule."""
    return all(type(value) is Instance for value in values)


def _first_definer(values: Values, name: str) -> ModuleScope | Class | str | None:
    for value in values:
        if definer := _definer(value, name):
            return definer
    return None


def _definer(value: Value, name: str) -> ModuleScope | Class | str | None:
    """Whose attribute it was, if it was upstream's, a builtin type's or a tensor's."""
    if isinstance(value, ModuleScope):
        return value if value.upstream and dotted.has(value, name) else None
    if not isinstance(value, (Instance, ClassRef, Super)):
        return None
    if value.cls == "torch.Tensor":
        return None if name in _NOT_OF_TENSORS else "torch.Tensor"
    if isinstance(value.cls, str):
        return value.cls if value.cls in _BUILTIN_TYPES and hasattr(_BUILTIN_TYPES[value.cls], name) else None
    for cls in classes.search_order(value):
        if cls.upstream and classes.defines(cls, name):
            return cls
    return None


def _is_opaque(value: Value) -> bool:
    """An alternative that tells nothing, such as the Future that a call gives only if it is asked to."""
    return value is UNKNOWN or (isinstance(value, Instance) and str(value.cls).endswith(".Future"))


def _lacks(unit: Unit, node: ast.expr, value: Value, name: str) -> bool:
    if isinstance(value, Instance) and isinstance(value.cls, str):
        if value.cls == "dict" and isinstance(node, ast.Subscript):
            return False  # A plain dict may hold any key.
        if value.cls == "torch.Tensor":
            return name in _NOT_OF_TENSORS
        return value.cls in _BUILTIN_TYPES and not hasattr(_BUILTIN_TYPES[value.cls], name)
    return dotted.has(value, name) is False or _read_before_set(unit.new, node, value, name)


def _is_left_to_hook(move: Move, receiver: ast.expr, values: Values, name: str) -> bool:
    """Only a `__getattr__`, such as `Platform`'s, could give it now, and upstream does not rely on that."""
    cls = class_of(values[0]) if len(values) == 1 else None
    hook = classes.attribute_hook(cls) if cls else None
    if not cls or not hook or not hook.upstream or classes.is_partly_unread(cls):
        return False
    if dotted.has(values[0], name) is not None or hook.definition.holds(f'"{name}"'):
        return False
    before = move.old.module_at(hook.module.path)
    old_hook = before.find(hook.qualname) if before else None
    if not isinstance(old_hook, Class) or not classes.attribute_hook(old_hook):
        return False  # A hook that is new is most likely there to keep such names.
    return not move.delta.appears_in_new(name, rf"{last_name(receiver)}\.{name}\b")


def _read_before_set(function: CodeScope, node: ast.expr, value: Value, name: str) -> bool:
    """Whether all that sets the attribute now is a later line of this very function."""
    cls = class_of(value)
    if not cls or not isinstance(function, Function) or name not in function.bindings.attributes:
        return False
    order = classes.mro(cls)
    setters = [setter for base in order for setter in base.setters.get(name, [])]
    if setters != [function] or classes.is_open(cls) or not isinstance(node, ast.Attribute):
        return False
    if any(field.name == name for field in signatures.fields(cls)):
        return False
    if any(base.upstream and base is not function.owner and _sets_by_string(base, name) for base in order):
        return False
    declared = (binding.node for base in order for binding in base.bindings.names.get(name, []))
    if any(not isinstance(node, ast.AnnAssign) or node.value for node in declared):
        return False
    return all(binding.since > start(node) for binding in function.bindings.attributes[name])


def _sets_by_string(cls: Class, name: str) -> bool:
    return cls.definition.holds(f'"{name}"') and classes.defines_indirectly(cls, name)


def _access(unit: Unit, node: ast.expr, receiver: ast.expr, name: str, effect: str) -> Iterator[Hit]:
    move = unit.move
    olds = infer(unit.old, receiver)
    guessed: Values = ()
    if not olds or (is_name(receiver, "self") and not _first_definer(olds, name)):
        likely, guessed = guess_class(unit, receiver, name)
        olds = likely or olds
    if not olds:
        yield from unknown_receivers.check(unit, node, receiver, name, effect)
        return
    definer = _first_definer(olds, name) or subclasses.one_that_lost(move, olds, name)
    if definer is None or _is_imported_here(unit, definer, name):
        return
    move.checked += not isinstance(definer, str)
    news = guessed or present(infer(unit.new, receiver))
    if any(map(_is_opaque, olds)):
        news = tuple(value for value in news if not _is_opaque(value))
    is_left_to_hook = _is_left_to_hook(move, receiver, news, name)
    if not is_left_to_hook and not (news and all(_lacks(unit, node, value, name) for value in news)):
        return
    if _is_supplied(unit, node, news, name) or _is_set_here(unit, node, receiver, name):
        return
    if any(_read_before_set(unit.old, node, value, name) for value in olds):
        return  # It was only declared, and something else sets it.

    before = describe(present(olds))
    now = describe(news)
    if isinstance(definer, str) or (before != now and not _inherits(news, definer)):
        if is_left_to_hook:
            return  # It became a wrapper, which hands the name on.
        if not isinstance(receiver, ast.Name) or not all(map(tuple_items, news)):  # Else return-shape has it.
            message = f"{ast.unparse(receiver)} is now {now}, which has no {name}.{effect}"
            holder = class_of(news[0]) or definer
            symbol = f"{holder if isinstance(holder, str) else holder.symbol}.{name}"
            certainty: Severity = "warning" if subclasses.may_have(move, receiver, news, name) else "error"
            yield Hit(unit, node, symbol, message, before, now, severity=certainty, raises="AttributeError")
        return
    home = whereabouts.home_of(move, definer, name)
    is_in_doubt = subclasses.may_have(move, receiver, news, name) or _takes_any_field(news)
    is_in_doubt |= home is None and _asks_for_dropped_feature(unit, node, name)
    # Where it has a successor, the plugin's own definitions are overrides that must follow it too.
    if home is None and not is_name(receiver, "self"):
        is_in_doubt |= any(subclasses.own_subclasses_with(move, news, name))
    is_in_doubt |= is_left_to_hook and move.is_named_in_new(name)
    severity: Severity = "warning" if is_in_doubt or _is_probe(node, olds, home) else "error"
    yield Hit(
        unit,
        node,
        f"{definer.symbol}.{name}",
        f"{definer.name} no longer has {name}.{effect}",
        old=f"{definer.name}.{name}",
        fix=home.hint if home else None,
        severity=severity,
        raises="KeyError" if isinstance(node, ast.Subscript) else "AttributeError",
        repair=_repair(unit, node, receiver, news, home) if home and severity == "error" else None,
    )


def _is_imported_here(unit: Unit, holder: ModuleScope | Class | str, name: str) -> bool:
    """`import a.b` has the finding, and not each `a.b.c` after it."""
    if not isinstance(holder, ModuleScope) or unit.move.new.module(f"{holder.name}.{name}"):
        return False
    statement = re.escape(f"import {holder.name}.{name}")
    return bool(re.search(rf"{statement}\b(?! as )", unit.new.module.source.text))


def _repair(unit: Unit, node: ast.expr, receiver: ast.expr, news: Values, home: Home) -> Repair | None:
    if not home.is_exact:
        return None
    if home.config:
        return renames.of_moved_field(unit.new, receiver, home.config)
    if isinstance(news[0], ModuleScope) and news[0].name != home.holder:
        # An import reads it once, so it must be something that nothing assigns again.
        is_definition = any(isinstance(value, Callee | ClassRef) for value in infer(unit.old, node))
        if not is_definition or last_name(node) in unit.move.patched:
            return None
        return imports.of_module_attribute(unit.new, node, news[0].name, home)
    declared = (class_of(value) for value in news)
    holder = dotted.follow(unit.move.new, home.holder).values
    is_of_subclass = bool(holder) and all(_inherits(holder, cls) for cls in declared if cls)
    if is_of_subclass or all(dotted.has(value, home.name) for value in news):
        return renames.of_attribute(unit.new, node, home.name)
    return None


def _is_set_here(unit: Unit, node: ast.expr, receiver: ast.expr, name: str) -> bool:
    """Whether an earlier line gave the object this attribute."""
    nodes = unit.new.nodes
    holder = ast.dump(receiver)
    stores = (a for a in nodes.of(ast.Attribute) if a.attr == name and isinstance(a.ctx, ast.Store))
    calls = (c for c in nodes.of(ast.Call) if is_name(c.func, "setattr") and len(c.args) > 1)
    owners = [a.value for a in stores] + [call.args[0] for call in calls if string_of(call.args[1]) == name]
    reads = isinstance(node, ast.Call) or isinstance(getattr(node, "ctx", None), ast.Load)
    return reads and any(owner.lineno < receiver.lineno and ast.dump(owner) == holder for owner in owners)


def _saves_the_original(unit: Unit, node: ast.expr, name: str) -> bool:
    """`original = Class.name`, ahead of the patch that this very function or file makes."""
    scope = unit.new
    if not any(statement.value is node for statement in scope.nodes.of(ast.Assign)):
        return False
    text = scope.text if isinstance(scope, Function) else scope.module.source.text
    first_line = scope.first_line if isinstance(scope, Function) else 1
    patch = re.search(rf"""\.{name} = |setattr\(\s*[\w.]+,\s*["']{name}["']""", text)
    return patch is not None and first_line + text.count("\n", 0, patch.start()) > node.lineno


def _is_supplied(unit: Unit, node: ast.expr, values: Values, name: str) -> bool:
    """By a monkey-patch, whose missing target is the finding."""
    holders = (value if isinstance(value, ModuleScope) else class_of(value) for value in values)
    is_patched = any(unit.move.is_patched(holder, name) for holder in holders)
    return is_patched and not _saves_the_original(unit, node, name)


def _inherits(values: Values, definer: ModuleScope | Class) -> bool:
    return any(base.name == definer.name for cls in map(class_of, values) if cls for base in classes.mro(cls))


def _takes_any_field(values: Values) -> bool:
    """A Hugging Face config has whatever its checkpoint's config.json has."""
    bases = {base for cls in map(class_of, values) if cls for base in classes.lineage(cls).outside}
    return any(base.lower() == "pretrainedconfig" for base in bases)


def _is_probe(node: ast.expr, olds: Values, home: Home | None) -> bool:
    """`getattr(Class, "name", None)` asks whether this release has it. It misses only what lives on."""
    has_default = isinstance(node, ast.Call) and len(node.args) > 2
    return has_default and not _is_instance(olds) and home is None


def _asks_for_dropped_feature(unit: Unit, node: ast.expr, name: str) -> bool:
    """`if getattr(x, "use_cascade", False):` is rightly skipped once nothing in vLLM has that feature."""
    if not isinstance(node, ast.Call) or len(node.args) < 3 or not is_constant(node.args[2], False):
        return False
    if unit.move.is_fork or not any(branch.test is node for branch in unit.new.nodes.of(ast.If)):
        return False
    return not unit.move.is_named_in_new(name)


def _has_alternative(unit: Unit, call: ast.Call) -> bool:
    """Whether the function also asks for an attribute that only the new release has."""
    for other in unit.new.nodes.of(ast.Call):
        if is_name(other.func, "getattr", "hasattr") and len(other.args) > 1 and other is not call:
            name = string_of(other.args[1]) or ""
            olds, news = unit.infer(other.args[0])
            if any(dotted.has(v, name) for v in news) and not any(dotted.has(v, name) for v in olds):
                return True
    fallback = call.args[2]
    if isinstance(fallback, ast.Attribute):
        return not any(dotted.has(value, fallback.attr) for value in infer(unit.old, fallback.value))
    return False


def check_annotations(unit: Unit) -> Iterator[Hit]:
    """`def f(x: module.Class)` looks the class up as the function is defined."""
    for inner, annotation in annotations.evaluated(unit, _IN_MODULE):
        around = annotations.around(inner)
        for node in ast.walk(annotation):
            if not isinstance(node, ast.Attribute):
                continue
            if any(isinstance(value, ModuleScope) for value in infer(around.old, node.value)):
                yield from _access(around, node, node.value, node.attr, "")


RULE = Rule("removed-attribute", __doc__, code=check, function=check_annotations)
