"""The class of a receiver that nothing types, from its name and a member that only such classes have.

`scheduler.skipped_waiting` can hardly be anything but a Scheduler's.
"""

import ast
import re

from vllm_fork.drift import whereabouts
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.scopes import Class
from vllm_fork.drift.model.values import Instance, Values
from vllm_fork.drift.move import Move
from vllm_fork.drift.syntax.nodes import last_name

_TOO_GENERAL = {"config", "model", "layer", "module", "output", "args", "base", "impl", "method", "metadata"}
_WRAPPED = re.compile(r"_?(?:base|orig|original|inner|wrapped|vllm)_(\w+)")
_WORD_START = re.compile("[A-Z](?=[a-z])|^.")


def guess(move: Move, receiver: ast.expr, member: str) -> tuple[Values, Values]:
    """In each release. Not for a fork, whose every port would then have to read all that changed."""
    if "_" not in member.strip("_") or not member.isidentifier() or move.is_fork:
        return (), ()
    wrapped = _WRAPPED.fullmatch(last_name(receiver))
    name = (wrapped[1] if wrapped else last_name(receiver)).replace("_", "").lower()
    changed = move.delta.names
    if name in _TOO_GENERAL or isinstance(receiver, ast.Call):
        return (), ()
    if member not in changed.lost and member not in changed.called:
        return (), ()
    return move.once(
        ("guess", name, member, bool(wrapped)), lambda: _guess(move, name, member, bool(wrapped))
    )


def _paths_by_ending(move: Move) -> dict[str, set[str]]:
    """`GPUModelRunner` is found under `runner`, `modelrunner` and its whole name."""
    paths: dict[str, set[str]] = {}
    for header in move.delta.corpora[0].classes:
        if header.path in move.delta.removed:
            for word in _WORD_START.finditer(header.name):
                paths.setdefault(header.name[word.start() :].lower(), set()).add(header.path)
    return paths


def _guess(move: Move, name: str, member: str, is_wrapped: bool) -> tuple[Values, Values]:
    delta = move.delta
    paths = move.once("class endings", lambda: _paths_by_ending(move)).get(name, set())
    definition = rf"def {member}\((?s:.*?):\n|self\.{member}(?=: | = )|\n    {member}(?=: | = )"
    touched = paths.intersection(delta.removed.paths_with(member)) if paths else ()
    defined = ((path, re.findall(definition.encode(), delta.removed[path].changed)) for path in touched)
    if all(text in delta.added[path].whole for path, texts in defined for text in texts):
        return (), ()
    downstream = (module.source.text for module in move.downstream_with(member))
    # A wrapper has the very methods of what it wraps.
    if not is_wrapped and any(re.search(rf"{definition}|\.{member} = ", text) for text in downstream):
        return (), ()
    modules = (move.old.module_at(p) for p in sorted(paths) if member.encode() in delta.removed[p].whole)
    named = (
        cls for module in modules if module for cls in module.definitions() if cls.name.lower().endswith(name)
    )
    olds = [cls for cls in named if isinstance(cls, Class) and classes.defines(cls, member)]
    news = [cls for cls in (whereabouts.same_scope(move, old) for old in olds) if isinstance(cls, Class)]
    if len(news) < len(olds) or delta.appears_in_unchanged(member, definition):
        return (), ()
    return tuple(map(Instance, olds)), tuple(map(Instance, news))
