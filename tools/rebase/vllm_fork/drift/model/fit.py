"""Whether a value fits a declared type. Only a certain misfit counts, so doubt is a fit."""

from vllm_fork.drift.model import classes, signatures
from vllm_fork.drift.model.inference import MAPPINGS, SEQUENCES, STREAMS, step_into, tuple_items
from vllm_fork.drift.model.scopes import Class
from vllm_fork.drift.model.values import (
    MORE,
    NONE,
    UNKNOWN,
    Callee,
    ClassRef,
    Instance,
    Value,
    Values,
    class_of,
    present,
)
from vllm_fork.drift.model.world import World

_NUMBERS = ["bool", "int", "float"]
_CONTAINERS = {"tuple", *SEQUENCES, *STREAMS}
_CONCRETE = {
    *_NUMBERS,
    *("None", "str", "bytes", "list", "tuple", "set", "frozenset", "dict", "deque", "Callable", "Awaitable"),
    *("torch.Tensor", "torch.device", "torch.dtype", "numpy.ndarray"),
}
_UNDERSTOOD = _CONCRETE | _CONTAINERS | MAPPINGS
_ARRAYS = {"torch.Tensor", "numpy.ndarray"}
_MAX_DEPTH = 4


def known(values: Values) -> bool:
    return bool(values) and UNKNOWN not in values


def by_name(values: Values, world: World) -> Values:
    """Values of another release, as this one knows their classes. Nothing if it lacks one."""
    found = []
    for value in values:
        if cls := class_of(value):
            module = world.module(cls.module.name)
            now = module.find(cls.qualname) if module else None
            if not isinstance(now, Class) or not isinstance(value, Instance):
                return ()
            value = Instance(now)
        elif isinstance(value, Instance):
            value = value._replace(args=tuple(by_name(arg, world) for arg in value.args))
        found.append(value)
    return tuple(found)


def misfits(values: Values, declared: Values, depth: int = 0) -> bool:
    """True if nothing that `values` may be is admitted. None is left out where there is more, as it is
    usually ruled out by a test that inference does not follow."""
    if not known(values) or not known(declared) or depth > _MAX_DEPTH:
        return False
    return not any(_fits(value, wanted, depth) for value in present(values) or values for wanted in declared)


def _fits(value: Value, wanted: Value, depth: int) -> bool:
    if isinstance(wanted, ClassRef):
        if isinstance(value, ClassRef):
            return _related(value.cls, wanted.cls)
        return not isinstance(value, Instance) or value.cls not in _CONCRETE - {"Callable"}
    if not isinstance(wanted, Instance):
        return True
    if isinstance(value, Callee):
        return _function_fits(value, wanted)
    if not isinstance(value, Instance):
        return wanted != NONE
    if NONE in (value, wanted):
        other = value if wanted == NONE else wanted
        return other == NONE or (isinstance(other.cls, str) and other.cls not in _UNDERSTOOD)
    if isinstance(value.cls, Class):
        if isinstance(wanted.cls, Class):
            return _related(value.cls, wanted.cls)
        return _class_may_be(value.cls, wanted.cls) or wanted.cls not in _CONCRETE - {"Callable", "Awaitable"}
    if isinstance(wanted.cls, Class):
        return value.cls not in _UNDERSTOOD or _class_may_be(wanted.cls, value.cls, as_wanted=True)
    return _builtin_fits(value, wanted, depth)


def _function_fits(value: Callee, wanted: Instance) -> bool:
    if wanted.cls != "Callable":
        return wanted.cls not in _UNDERSTOOD
    signature = signatures.of(value)
    return not wanted.args or not signature or takes(signature, len(wanted.args) - 1)


def takes(signature: signatures.Signature, count: int) -> bool:
    enough = count >= sum(parameter.required for parameter in signature.parameters)
    return enough and (signature.more_positions or count <= len(signature.positional))


def _related(one: Class, other: Class) -> bool:
    """Either way round, since a value declared as the base is often known to be the subclass."""
    if {"Protocol", "?", "TypedDict"} & (classes.lineage(one).outside | classes.lineage(other).outside):
        return True
    return one in classes.mro(other) or other in classes.mro(one)


def _class_may_be(cls: Class, builtin: str, as_wanted: bool = False) -> bool:
    outside = classes.lineage(cls).outside
    if "?" in outside or "Protocol" in outside or ("TypedDict" in outside and builtin in MAPPINGS):
        return True
    if as_wanted:
        return builtin not in _CONCRETE and bool(outside)
    stands_for = {
        "NamedTuple": "tuple",
        "IntEnum": "int",
        "StrEnum": "str",
        "UserDict": "dict",
        "Parameter": "Tensor",
    }
    return builtin.rpartition(".")[2] in {stands_for.get(name, name) for name in outside}


def _builtin_fits(value: Instance, wanted: Instance, depth: int) -> bool:
    have = str(value.cls)
    want = str(wanted.cls)
    if have not in _UNDERSTOOD or want not in _UNDERSTOOD:
        return True
    if have in _NUMBERS and want in _NUMBERS:
        return True
    if have == want == "str":
        return value.literal is None or wanted.literal in (None, value.literal)
    if have in MAPPINGS and want in MAPPINGS:
        return not any(misfits(*pair, depth + 1) for pair in zip(value.args, wanted.args, strict=False))
    if have == want == "Callable":
        return not value.args or not wanted.args or len(value.args) == len(wanted.args)
    if have in _CONTAINERS and want in _CONTAINERS:
        return _container_fits(value, wanted, depth)
    return have == want or (want in _CONTAINERS - _CONCRETE and have in {"str", "bytes", *_ARRAYS, *MAPPINGS})


def _container_fits(value: Instance, wanted: Instance, depth: int) -> bool:
    """A list for a tuple of any length works, and so counts. A list for a set does not."""
    items = tuple_items(value)
    wanted_items = tuple_items(wanted)
    if items and wanted_items:
        pairs = zip(items, wanted_items, strict=False)
        return len(items) == len(wanted_items) and not any(misfits(*pair, depth + 1) for pair in pairs)
    if {value.cls, wanted.cls} in ({"list", "set"}, {"tuple", "set"}):
        return False
    return MORE in value.args[:1] or not misfits(
        step_into((value,), "item"), step_into((wanted,), "item"), depth + 1
    )
