"""Inheritance, and what a class or its instances hold."""

from __future__ import annotations

import ast
import re
from collections import OrderedDict, UserDict, defaultdict, deque
from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence, Sequence
from typing import NamedTuple

from vllm_fork.drift.model import hints, inference, names
from vllm_fork.drift.model.scopes import Class, CodeScope, Function
from vllm_fork.drift.model.values import (
    NONE,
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
from vllm_fork.drift.model.world import PACKAGE
from vllm_fork.drift.syntax.nodes import EVERYWHERE, keyword_of, last_name

_SETS_BY_STRING = re.compile(r"setattr|register_(buffer|module)|add_module|_parameter\(")
_GIVEN_SELF = re.compile(r"(?<![\w.])(?<!def )(\w+)\(\s*self\s*[,)]")
_WEIGHT = re.compile(r"(^|_)q?weight(_scale\w*)?$")
_STANDARD: dict[str, type] = {
    **{
        kind.__name__: kind for kind in (dict, list, set, frozenset, tuple, str, bytes, int, float, Exception)
    },
    **{kind.__name__: kind for kind in (OrderedDict, UserDict, defaultdict, deque)},
    **{kind.__name__: kind for kind in (Mapping, MutableMapping, Sequence, MutableSequence)},
    "Dict": dict,
    "List": list,
    "TypedDict": dict,
    "NamedTuple": tuple,
    "StrEnum": str,
    "IntEnum": int,
}
_OUTSIDE_MEMBERS = {
    "Module": {"to", "train", "training", "eval", "apply", "extra_repr", "state_dict", "load_state_dict"},
    "BaseModel": {"model_config", "model_dump", "model_copy", "model_post_init", "copy", "dict", "json"},
}
_MAX_SETTERS = 3
_MAX_HOSTS = 3


class Lineage(NamedTuple):
    order: tuple[Class, ...]
    outside: frozenset[
        str
    ]  # Bases from other packages, by their last name. "?" is one that could do anything.
    is_unresolved: bool = False  # Some base cannot even be named.


def lineage(cls: Class) -> Lineage:
    known: Lineage | None = cls.memo.get("lineage")
    return known or cls.remember(
        "lineage", lambda: _lineage(cls), Lineage((cls,), frozenset("?"), is_unresolved=True)
    )


def mro(cls: Class) -> tuple[Class, ...]:
    return lineage(cls).order


def _lineage(cls: Class) -> Lineage:
    chains: list[list[Class]] = []
    outside = {last_name(keyword_of(cls.node, "metaclass"))} - {""}
    is_unresolved = False
    for node in cls.node.bases:
        values = inference.infer(cls.parent, node.value if isinstance(node, ast.Subscript) else node)
        base = next((value.cls for value in values if isinstance(value, ClassRef)), None)
        if base and cls not in mro(base):
            chains.append(list(mro(base)))
            outside |= lineage(base).outside
            is_unresolved |= lineage(base).is_unresolved
            if ClassRef(base, exact=False) in values:  # The real base is some subclass of it.
                outside.add("?")
                is_unresolved = True
        else:
            name = next((value.name for value in values if isinstance(value, External)), "?")
            is_unresolved |= name == "?"
            # Another plugin's class derives from upstream's, and may implement or construct anything.
            outside.add("?" if name.startswith(PACKAGE) else name.rpartition(".")[2])
    if target := patched_by(cls):
        targets = inference.infer(cls.parent, target)
        if not targets:
            outside.add("?")
            is_unresolved = True
        for value in targets:
            if isinstance(value, ClassRef) and value.cls.upstream:
                chains.append(list(mro(value.cls)))  # Its methods will run on the target's instances.
                outside |= lineage(value.cls).outside
                is_unresolved |= lineage(value.cls).is_unresolved
    return Lineage((cls, *_linearized(chains)), frozenset(outside), is_unresolved)


def patched_by(cls: Class) -> ast.expr | None:
    """The target in `class P(Patch[Target])` or `@patch(Target) class P`, whose members replace its own."""
    if cls.upstream:
        return None
    for node in cls.node.bases:
        if isinstance(node, ast.Subscript) and _sets_attributes(cls.parent, node.value, "__class_getitem__"):
            return node.slice
    for node in cls.node.decorator_list:
        is_named_so = (
            isinstance(node, ast.Call) and len(node.args) == 1 and "patch" in last_name(node).lower()
        )
        if is_named_so and isinstance(node, ast.Call) and _sets_attributes(cls.parent, node.func, "def "):
            return node.args[0]
    return None


def _sets_attributes(scope: CodeScope, node: ast.expr, mark: str) -> bool:
    """Whether it names a downstream class or function with this mark in its text, that calls `setattr`."""
    for value in inference.infer(scope, node):
        if isinstance(value, ClassRef | Callee):
            helper = value.cls if isinstance(value, ClassRef) else value.function
            return not helper.upstream and mark in helper.text and "setattr(" in helper.text
    return False


def _linearized(chains: list[list[Class]]) -> list[Class]:
    """Python's C3 merge of the bases' own orders."""
    if len(chains) == 1:
        return chains[0]
    chains = [*chains, [chain[0] for chain in chains]]
    order: list[Class] = []
    while any(chains):
        heads = [chain[0] for chain in chains if chain]
        free = (head for head in heads if not any(head in chain[1:] for chain in chains))
        order.append(next(free, heads[0]))
        chains = [[base for base in chain if base is not order[-1]] for chain in chains]
    return order


def has_upstream_base(cls: Class) -> bool:
    return any(base.upstream for base in mro(cls))


def hosts(cls: Class) -> list[Class]:
    """The classes that `self` may be an instance of. For a mixin, those that mix it into upstream's."""
    if isinstance(cls.twin, Class):
        return hosts(cls.twin)
    if has_upstream_base(cls):
        return [cls]
    mixed_into = list(filter(has_upstream_base, cls.module.world.subclasses_of(cls)))
    return mixed_into[:_MAX_HOSTS] or [cls]


def search_order(value: Instance | ClassRef | Super) -> tuple[Class, ...]:
    order = () if isinstance(value.cls, str) else mro(value.cls)
    if isinstance(value, Super):
        return order[order.index(value.after) + 1 :] if value.after in order else ()
    return order


def method(cls: Class, name: str, *, upstream_only: bool = False, inherited: bool = False) -> Function | None:
    for base in mro(cls)[inherited:]:
        if name in base.bindings.names and (base.upstream or not upstream_only):
            return own_method(base, name)
    return None


def own_method(cls: Class, name: str) -> Function | None:
    found = [f for f in cls.definitions(name) if isinstance(f, Function) and not f.decorated("setter")]
    return found[-1] if found else None


def defines(cls: Class, name: str) -> bool:
    """Whether this very class gives its instances the attribute. A downstream annotation alone does not."""
    if name in cls.setters:
        return True
    return name in cls.bindings.names and any(
        _gives_attribute(cls, binding.node) for binding in cls.bindings.names[name]
    )


def _gives_attribute(cls: Class, node: ast.AST) -> bool:
    if not isinstance(node, ast.AnnAssign) or node.value:
        return True
    if last_name(node.annotation) == "InitVar":  # The constructor takes it, and does not keep it.
        return False
    return cls.upstream or is_record(cls)


def defines_indirectly(cls: Class, name: str) -> bool:
    """The slow ways to set an attribute: by string, by unpacking, or from elsewhere in the module."""
    return cls.remember(("indirectly", name), lambda: _defines_indirectly(cls, name), False)


def _defines_indirectly(cls: Class, name: str) -> bool:
    if f"{cls.name}.{name} = " in cls.module.source.text:
        return True
    if _WEIGHT.search(name) and cls.definition.holds(".create_weights("):
        return True  # A layer's quantization method gives it its parameters.
    if _is_set_by_an_imported_helper(cls, name):
        return True
    if not cls.definition.holds(name):
        return False
    if re.search(rf"self\.{name}\b", cls.text) and _is_set_by_a_helper(cls, name):
        return True
    if f'"{name}"' not in cls.text and f"'{name}'" not in cls.text:
        return _is_stored(cls, name)
    if re.search(rf"""__slots__[^)\]]*["']{name}["']|__dict__\[["']{name}["']\] =""", cls.text):
        return True
    quoted = re.compile(rf"""(?<!getattr\(self, )(?<!hasattr\(self, )["']{name}["']""")
    if "setattr(" in cls.text and re.search(r"setattr\(\s*self,\s*\w", cls.text) and quoted.search(cls.text):
        return True
    if any(_SETS_BY_STRING.search(each.text) and quoted.search(each.text) for each in cls.methods):
        return True
    return _is_stored(cls, name)


def _is_stored(cls: Class, name: str) -> bool:
    for function in (function for function in cls.methods if function.definition.holds(f".{name}")):
        stores = (node for node in function.nodes.of(ast.Attribute) if isinstance(node.ctx, ast.Store))
        if any(node.attr == name and isinstance(node.value, ast.Name) for node in stores):
            return True
    return False


def _is_set_by_a_helper(cls: Class, name: str) -> bool:
    """By a function of its module, which it may hand itself to."""
    sets = re.compile(rf"""\.{name} = |(?:register_\w+\(|setattr\(\w+,)\s*["']{name}["']""").search
    return any(isinstance(each, Function) and sets(each.text) for each in cls.module.definitions())


def _is_set_by_an_imported_helper(cls: Class, name: str) -> bool:
    """`init_scales(self)`, where that function or one that it hands the object to sets `layer.name`."""
    constructor = own_method(cls, "__init__") if cls.upstream else None
    if constructor is None:
        return False
    for called in dict.fromkeys(_GIVEN_SELF.findall(constructor.text)):
        for value in names.lookup(cls.module, called, EVERYWHERE):
            if isinstance(value, Callee) and _sets_on_first_argument(value.function, name):
                return True
    return False


def _sets_on_first_argument(function: Function, name: str) -> bool:
    module = function.module
    if f".{name} = " not in module.source.text or not function.head.args.args:
        return False
    first = function.head.args.args[0].arg
    handed_to = (module.find(called) for called in re.findall(rf"(\w+)\(\s*{first}\b", function.text))
    return any(isinstance(each, Function) and f"{first}.{name} = " in each.text for each in handed_to)


def is_open(cls: Class) -> bool:
    """Whether its instances may have attributes that no text shows."""
    return is_partly_unread(cls) or attribute_hook(cls) is not None


def attribute_hook(cls: Class) -> Class | None:
    """The class whose `__getattr__` answers for its instances."""
    return next((base for base in mro(cls) if "__getattr__" in base.bindings.names), None)


def is_partly_unread(cls: Class) -> bool:
    if lineage(cls).is_unresolved:
        return True
    return any(base.definition.problem or base.module.source.problem for base in mro(cls))


def inherits_from_outside(cls: Class, name: str) -> bool:
    """Whether a base from the standard library, torch or pydantic has the attribute."""
    for base in lineage(cls).outside:
        if name in _OUTSIDE_MEMBERS.get(base, ()) or (base in _STANDARD and hasattr(_STANDARD[base], name)):
            return True
    return hasattr(object, name)


def is_record(cls: Class) -> bool:
    """Whether its annotations are fields that a generated constructor fills."""
    decorators = {last_name(node) for node in cls.node.decorator_list}
    generated = {"NamedTuple", "Struct", "BaseModel", "TypedDict"}
    return bool(decorators & {"dataclass", "config"} or generated & lineage(cls).outside)


def is_enum(cls: Class) -> bool:
    return any(name.endswith(("Enum", "Flag")) for name in lineage(cls).outside)


def member(value: Instance | ClassRef | Super, name: str) -> Values:
    cls = value.cls
    if isinstance(cls, str):
        return ()
    key = type(value), value, name
    known: Values | None = cls.memo.get(key)
    return known if known is not None else cls.remember(key, lambda: _member(value, cls, name), ())


def _member(value: Instance | ClassRef | Super, cls: Class, name: str) -> Values:
    receiver = Instance(cls) if isinstance(value, Super) else value
    for base in search_order(value):
        found: Values = ()
        if bindings := base.bindings.reaching(name, EVERYWHERE):
            if function := own_method(base, name):
                return _through(receiver, function)
            if is_enum(base):
                return (Instance(base),)
            found = either(_stored(receiver, item) for item in names.bound_values(base, name, bindings))
        if not found and name in base.setters and isinstance(value, Instance):
            found = _assigned(base, name)
        if present(found):
            return _specialized(cls, base, found) if base is not cls else found
    return ()


def _type_arguments(cls: Class) -> Iterator[Values]:
    for node in cls.node.bases:
        if isinstance(node, ast.Subscript):
            for part in node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]:
                yield hints.declared(cls.parent, part)


def _specialized(cls: Class, base: Class, found: Values) -> Values:
    """A type variable is read as its bound. In `class C(Base[Special])`, it is the subclass given there."""
    bound = found[0].cls if len(found) == 1 and isinstance(found[0], Instance) else None
    if not isinstance(bound, Class) or found not in _type_arguments(base):
        return found
    for heir in mro(cls):
        for given in _type_arguments(heir):
            special = class_of(given[0]) if len(given) == 1 else None
            if special and bound in mro(special):
                return given
    return found


def _stored(receiver: Instance | ClassRef, value: Value) -> Values:
    if isinstance(value, Callee) and not value.receiver:
        return _through(receiver, value.function)
    return (value._replace(exact=False) if isinstance(value, ClassRef) else value,)


def _through(receiver: Instance | ClassRef, function: Function) -> Values:
    if function.is_property:
        return hints.returned(function) if isinstance(receiver, Instance) else ()
    binds = function.decorated("classmethod") or isinstance(receiver, Instance)
    return (Callee(function, receiver if binds and not function.decorated("staticmethod") else None),)


def _assigned(cls: Class, name: str) -> Values:
    setters = sorted(cls.setters[name], key=lambda function: function.name != "__init__")
    parts = []
    for function in setters[:_MAX_SETTERS]:
        if not function.upstream:
            _ = function.nodes  # Binds the names in comprehensions, whether or not it has been judged yet.
        for binding in function.bindings.attributes.get(name, []):
            values = names.value_of(function, binding)
            if binding.kind == "declared" and values:
                return values
            parts.append(values)
        if any(part and part != (NONE,) for part in parts):
            break
    return either(parts)
