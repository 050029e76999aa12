"""The class of a receiver that nothing types, from its name or from what else is asked of it.

`scheduler.skipped_waiting` can hardly be anything but a Scheduler's. Nor can `x.skipped_waiting`, where the
same code also reads `x.kv_cache_manager` and `x.max_num_running_reqs`.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from vllm_fork.drift import dotted, whereabouts
from vllm_fork.drift.model import classes, names
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class, CodeScope, Function
from vllm_fork.drift.model.values import Instance, Values, class_of, present
from vllm_fork.drift.model.world import PACKAGE, World
from vllm_fork.drift.move import Move, Unit
from vllm_fork.drift.syntax.lines import lines_with
from vllm_fork.drift.syntax.nodes import is_name, last_name, start

Guess = tuple[Values, Values]  # In the old release, and in the new.
_NO_GUESS: Guess = (), ()
_TOO_GENERAL = {"config", "model", "layer", "module", "output", "args", "base", "impl", "method", "metadata"}
_WRAPPED = re.compile(r"_?(?:base|orig|original|inner|wrapped|vllm)_(\w+)")
_ALIAS = re.compile(r" +(\w+) = (.*)")
_WORD_START = re.compile("[A-Z](?=[a-z])|^.")
_MIN_TELLING = 2  # Other members of several words, all of one class. A fitting name counts for one.
_MIN_SHARE = 2 / 3  # Of all the other members.


def _is_telling(member: str) -> bool:
    return "_" in member.strip("_")


def guess_class(unit: Unit, receiver: ast.expr, member: str) -> Guess:
    """Not for a fork, whose every port would then have to read all that changed."""
    move = unit.move
    if not _is_worth_a_guess(move, receiver, member):
        return _NO_GUESS
    known = present(infer(unit.old, receiver))
    if known and not _is_unattached_mixin(receiver, known, member):
        return _NO_GUESS
    if not known and infer(unit.new, receiver):
        return _NO_GUESS  # It is written for the new release.
    found = guess(move, receiver, member)
    return found if found[0] else _by_use(unit, receiver, _plain_name(receiver), member)


def _is_worth_a_guess(move: Move, receiver: ast.expr, member: str) -> bool:
    if not _is_telling(member) or not member.isidentifier() or move.is_fork or isinstance(receiver, ast.Call):
        return False
    return member in move.delta.names.lost or member in move.delta.names.called


def _plain_name(receiver: ast.expr) -> str:
    """`modelrunner` for `self._base_model_runner`."""
    wrapped = _WRAPPED.fullmatch(last_name(receiver))
    return (wrapped[1] if wrapped else last_name(receiver)).replace("_", "").lower()


def guess(move: Move, receiver: ast.expr, member: str) -> Guess:
    """By the receiver's name alone."""
    if not _is_worth_a_guess(move, receiver, member):
        return _NO_GUESS
    wrapped = _WRAPPED.fullmatch(last_name(receiver))
    name = _plain_name(receiver)
    last_word = last_name(receiver).rpartition("_")[2].lower()
    # `hf_to_vllm_mapper` is a mapper of some kind. That says less, so the member must say more.
    endings = [name, last_word] if member.strip("_").count("_") > 1 else [name]
    for ending in (each for each in endings if each not in _TOO_GENERAL):
        by_name = partial(_by_name, move, ending, member, bool(wrapped))
        found = move.once(("guess", ending, member, bool(wrapped)), by_name)
        if found[0]:
            return found
    return _NO_GUESS


def _is_unattached_mixin(receiver: ast.expr, known: Values, member: str) -> bool:
    """`self`, in a class that lacks the member and is mixed into one of upstream's only at run time."""
    cls = class_of(known[0]) if is_name(receiver, "self") else None
    if cls is None or classes.has_upstream_base(cls) or classes.lineage(cls).outside - {"object", "ABC"}:
        return False
    return dotted.has(known[0], member) is False


def _definition(member: str) -> str:
    return rf"def {member}\((?s:.*?):\n|self\.{member}(?=: | = )|\n    {member}(?=: | = )"


def _is_declared_downstream(move: Move, member: str) -> bool:
    declaration = rf"def {member}\(|(?:self\.|^    ){member}(?:: | = )|\.{member} = "
    return move.has_downstream_line(member, declaration)


def _is_own_attribute(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and is_name(node.value, "self")


def _owner_of(scope: CodeScope | None) -> Class | None:
    while isinstance(scope, Function):
        scope = scope.parent
    return scope if isinstance(scope, Class) else None


def _members_asked(text: str, holder: str) -> set[str]:
    """Less those that the text only sets."""
    assignments = map(_ALIAS.fullmatch, lines_with(text, f" = {holder}"))
    aliases = [alias[1] for alias in assignments if alias and alias[2] == holder]
    text = "\n".join(line for name in (holder, *aliases) for line in lines_with(text, name))
    holder = f"(?:{'|'.join(map(re.escape, [holder, *aliases]))})"
    found = re.findall(rf"""(?<![\w.]){holder}\.(\w+)\b(?! = )|etattr\({holder}, ["'](\w+)""", text)
    return {plain or quoted for plain, quoted in found}


def _by_use(unit: Unit, receiver: ast.expr, name: str, member: str) -> Guess:
    module = unit.old.module
    if PACKAGE not in module.path and PACKAGE not in module.source.text:
        return _NO_GUESS
    if "sglang" in module.path:  # Its classes have many of the same members.
        return _NO_GUESS
    scope = unit.old
    spellings = [receiver]
    if isinstance(receiver, ast.Name):
        scope, bindings = names.binder(scope, receiver.id, start(receiver)) or (scope, [])
        if len(bindings) == 1 and isinstance(bindings[0].node, ast.Attribute) and not bindings[0].steps:
            spellings.append(bindings[0].node)
    if not isinstance(scope, Function):
        return _NO_GUESS
    owner = _owner_of(scope)
    asked = set()
    for spelling in map(ast.unparse, spellings):
        is_shared = owner and spelling.partition(".")[0] == "self"
        asked |= _members_asked(owner.text if owner and is_shared else scope.text, spelling)
    if owner and is_name(receiver, "self"):
        asked -= whereabouts.members(owner)
    others = frozenset(asked - {member})
    if not any(map(_is_telling, others)):
        return _NO_GUESS
    move = unit.move
    wrapper = owner if _is_own_attribute(spellings[-1]) else None
    clues = _Clues(name, member, others)
    return move.once((clues, wrapper), lambda: _by_members(move, clues, wrapper))


class _Clues(NamedTuple):
    """What the code shows of a receiver."""

    name: str
    member: str  # The one that is being judged.
    others: frozenset[str]

    def score(self, cls: Class) -> int:
        """0 for a class that the receiver is unlikely to be."""
        if not cls.definition.holds(self.member) or not classes.defines(cls, self.member):
            return 0
        shared = self.others & whereabouts.members(cls)
        evidence = sum(map(_is_telling, shared)) + cls.name.lower().endswith(self.name or "?")
        return len(shared) if evidence >= _MIN_TELLING and len(shared) >= _MIN_SHARE * len(self.others) else 0


def _definers(move: Move, world: World, paths: Iterable[str], member: str) -> Iterator[str]:
    """Those of the files that seem by their text to define the member."""
    defines = re.compile(_definition(member)).search

    def is_definer(path: str) -> bool:
        text = move.delta.corpora[world is move.new].view(path).decode(errors="replace")
        return any(f"def {member}(" in line or defines(f"\n{line}") for line in lines_with(text, member))

    return (path for path in paths if move.once(("defines", world, path, member), partial(is_definer, path)))


def _fits(move: Move, world: World, paths: Iterable[str], clues: _Clues) -> Iterator[tuple[Class, int]]:
    """With its score, each class in these files that the receiver may be."""
    corpus = move.delta.corpora[world is move.new]
    telling = [other.encode() for other in clues.others if _is_telling(other)]
    for path in _definers(move, world, paths, clues.member):
        text = corpus.view(path)
        module = world.module_at(path) if any(each in text for each in telling) else None
        for cls in module.definitions() if module else ():
            if isinstance(cls, Class) and (score := clues.score(cls)):
                yield cls, score


def _best_fits(move: Move, world: World, paths: Iterable[str], clues: _Clues) -> list[Class]:
    scores = dict(_fits(move, world, paths, clues))
    return [cls for cls in scores if scores[cls] == max(scores.values())]


def _is_set_from_outside(move: Move, member: str) -> bool:
    return move.has_downstream_line(member, rf"(?<!self)\.{member} = (?!{member}$)")


def _may_be_downstreams(move: Move, clues: _Clues, wrapper: Class | None) -> bool:
    """A wrapper has the very methods of what it wraps, and is not that object."""
    if _is_set_from_outside(move, clues.member):
        return True
    for cls in move.downstream_classes_near(clues.member):
        if wrapper and cls.place == wrapper.place:
            continue
        if not cls.definition.holds(clues.member):
            continue
        is_open = classes.is_open(cls) or "?" in classes.lineage(cls).outside
        if clues.score(cls) or (is_open and classes.defines(cls, clues.member)):
            return True
    return False


def _where_changed(move: Move, member: str) -> list[str]:
    """The old files in which a class may have changed the member. For a common word, the index names them."""
    delta = move.delta
    paths = delta.removed.paths_with(member)
    if member not in delta.names.owners:
        return paths
    family = set().union(*(delta.names.families.get(owner, ()) for owner in delta.names.owners[member]))
    homes = {header.path for header in delta.corpora[0].classes if header.name in family}
    return [path for path in paths if path in homes]


def _by_members(move: Move, clues: _Clues, wrapper: Class | None) -> Guess:
    delta = move.delta
    # Most often nothing that changed fits, and the whole release need not be searched.
    changed = move.once(("changed in", clues.member), lambda: _where_changed(move, clues.member))
    if not any(_fits(move, move.old, changed, clues)):
        return _NO_GUESS
    if _may_be_downstreams(move, clues, wrapper):
        return _NO_GUESS
    paths = move.once(("old paths", clues.member), lambda: list(delta.corpora[0].paths_with(clues.member)))
    olds, news = _in_both(move, _best_fits(move, move.old, paths, clues))
    # Where another class has taken these members over, the code may already be written for that one.
    heirs = _best_fits(move, move.new, delta.added.paths_with(clues.member), clues)
    if heirs and not any(Instance(heir) in news for heir in heirs):
        return _NO_GUESS
    return olds, news


def _in_both(move: Move, olds: list[Class]) -> Guess:
    news = [cls for cls in (whereabouts.same_scope(move, old) for old in olds) if isinstance(cls, Class)]
    if len(news) < len(olds):
        return _NO_GUESS
    return tuple(map(Instance, olds)), tuple(map(Instance, news))


def _paths_by_ending(move: Move) -> dict[str, set[str]]:
    """`GPUModelRunner` is found under `runner`, `modelrunner` and its whole name."""
    paths: dict[str, set[str]] = {}
    for header in move.delta.corpora[0].classes:
        if header.path in move.delta.removed:
            for word in _WORD_START.finditer(header.name):
                paths.setdefault(header.name[word.start() :].lower(), set()).add(header.path)
    return paths


def _by_name(move: Move, name: str, member: str, is_wrapped: bool) -> Guess:
    delta = move.delta
    paths = move.once("class endings", lambda: _paths_by_ending(move)).get(name, set())
    definition = _definition(member)
    touched = paths.intersection(delta.removed.paths_with(member)) if paths else ()
    defined = ((path, re.findall(definition.encode(), delta.removed[path].changed)) for path in touched)
    if all(text in delta.added[path].whole for path, texts in defined for text in texts):
        return _NO_GUESS
    if not is_wrapped and _is_declared_downstream(move, member):
        return _NO_GUESS
    modules = (move.old.module_at(p) for p in sorted(paths) if member.encode() in delta.removed[p].whole)
    named = (
        cls for module in modules if module for cls in module.definitions() if cls.name.lower().endswith(name)
    )
    olds = [cls for cls in named if isinstance(cls, Class) and classes.defines(cls, member)]
    return _NO_GUESS if delta.appears_in_unchanged(member, definition) else _in_both(move, olds)
