"""Attributes that a receiver's declared class lacks, and that some of its subclasses have."""

import ast
import re
from collections.abc import Iterator

from vllm_fork.drift import dotted, whereabouts
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.scopes import Class
from vllm_fork.drift.model.values import ClassRef, Instance, Values, class_of, present
from vllm_fork.drift.move import Move
from vllm_fork.drift.syntax.nodes import is_name


def _defining_subclasses(move: Move, base: Class, name: str) -> Iterator[Class]:
    """In the release that `base` is of. A fork's scan looks no further than the base's own file."""
    world = base.module.world
    paths = [base.module.path]
    if not move.is_fork:
        corpus = move.delta.corpora[world is move.new]
        family = move.once(("family", base), lambda: corpus.hierarchy.with_subclasses({base.name}))
        others = dict.fromkeys(header.path for header in corpus.classes if header.name in family)
        declares = re.compile(rf"{name}(?:: | = |\(self)".encode()).search
        paths += [path for path in others if path != paths[0] and declares(corpus.view(path))]
    for module in filter(None, map(world.module_at, paths)):
        for cls in module.definitions():
            if isinstance(cls, Class) and classes.defines(cls, name) and base in classes.mro(cls):
                yield cls


def own_subclasses_with(move: Move, receivers: Values, name: str) -> Iterator[Class]:
    """The downstream classes that define the member, and that the receiver may be of."""
    value = receivers[0]
    admits_subclasses = isinstance(value, Instance) or (isinstance(value, ClassRef) and not value.exact)
    base = class_of(value)
    if base is None or not base.upstream or not admits_subclasses:
        return
    for cls in move.downstream_classes_near(name):
        if cls.definition.holds(name) and classes.defines(cls, name) and base in classes.mro(cls)[1:]:
            yield cls


def one_that_lost(move: Move, olds: Values, name: str) -> Class | None:
    """The receiver is declared as a base. Some of its subclasses had the attribute, and now none has."""
    values = present(olds)
    base = class_of(values[0]) if len(values) == 1 and isinstance(values[0], Instance) else None
    if base is None or not base.upstream or not name.isidentifier():
        return None
    if not move.is_fork and name not in move.delta.names.lost:
        return None

    def search() -> Class | None:
        if dotted.has(values[0], name) is not False:
            return None
        now = whereabouts.same_scope(move, base)
        had = next(_defining_subclasses(move, base, name), None)
        if had is None or not isinstance(now, Class) or any(_defining_subclasses(move, now, name)):
            return None
        return None if any(own_subclasses_with(move, (Instance(now),), name)) else had

    return move.once(("subclass", base, name), search)


def may_have(move: Move, receiver: ast.expr, values: Values, name: str) -> bool:
    """The attribute went down to a subclass, which the object may well belong to."""
    cls = class_of(values[0])
    if not cls or not cls.upstream or is_name(receiver, "self") or not isinstance(values[0], Instance):
        return False
    if classes.lineage(cls).outside & {"ABC", "ABCMeta", "Protocol"} and _most_subclasses_have(
        move, cls, name
    ):
        return True
    others = (other for other in cls.module.definitions() if isinstance(other, Class))
    return any(cls in classes.mro(other) and classes.defines(other, name) for other in others)


def _most_subclasses_have(move: Move, base: Class, name: str) -> bool:
    having = {cls.name for cls in _defining_subclasses(move, base, name)}
    if not having or move.is_fork:
        return False
    hierarchy = move.delta.corpora[1].hierarchy
    return 2 * len(hierarchy.with_subclasses(having)) >= len(hierarchy.with_subclasses({base.name})) - 1
