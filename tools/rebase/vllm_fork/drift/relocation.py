"""Follows an import that fails in one release to where that release has the class or function.

Otherwise a moved class would hide all else that changed in it: first behind the broken import, and once that
is mended, behind an import that the old release lacks.
"""

import functools
import re

from vllm_fork.drift.delta import DeltaSide
from vllm_fork.drift.model import names
from vllm_fork.drift.model.values import Callee, ClassRef, Values
from vllm_fork.drift.model.world import World
from vllm_fork.drift.move import Move


def follow_moves(move: Move) -> None:
    move.new.relocate = functools.partial(_relocated, move, move.new, move.old)
    move.old.relocate = functools.partial(_relocated, move, move.old, move.new)


def _relocated(move: Move, world: World, other: World, origin: str, name: str) -> Values:
    there = other.module(origin)
    if there is None or not there.upstream or not names.exports(there, name):
        return ()
    side = move.delta.added if world is move.new else move.delta.removed
    opposite = move.delta.removed if world is move.new else move.delta.added
    paths = _only_definers(side, opposite, name)
    if not paths:  # It was only a re-export.
        for value in names.exported(there, name):
            if isinstance(value, ClassRef):
                paths.append(value.cls.module.path)
            elif isinstance(value, Callee):
                paths.append(value.function.module.path)
    module = world.module_at(paths[0]) if len(paths) == 1 else None
    return names.exported(module, name) if module and module.definitions(name) else ()


def _only_definers(side: DeltaSide, opposite: DeltaSide, name: str) -> list[str]:
    """The files that define it in the one release and not in the other."""
    defines = re.compile(rf"^(?:async def|def|class) {name}\b".encode(), re.M).search
    return [
        path
        for path in side.paths_with(name)
        if defines(side[path].whole) and not defines(opposite[path].whole)
    ]
