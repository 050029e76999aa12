"""Which parts of a large body of code can be broken at all: those that name something that changed.

Parsing and inference are most of a scan's time, and most functions need neither. A function that names a
member which some class lost, or a callee which takes other arguments, is judged at those places alone. One
that names something whose type changed is judged whole, since the value can flow anywhere in it.
"""

import ast
import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from string import ascii_letters, digits
from typing import Literal

import msgspec

from vllm_fork.drift.delta import Delta, words_of
from vllm_fork.drift.index.corpus import Hierarchy
from vllm_fork.drift.index.declarations import ChangedNames
from vllm_fork.drift.index.handles import Handles
from vllm_fork.drift.model import classes, names, untyped
from vllm_fork.drift.model.scopes import Function, ModuleScope
from vllm_fork.drift.model.values import class_of
from vllm_fork.drift.model.world import PACKAGE
from vllm_fork.drift.syntax.bindings import NameBinding
from vllm_fork.drift.syntax.lazy import lazy
from vllm_fork.drift.syntax.nodes import EVERYWHERE, last_name, root_of, string_of

_CLASS = re.compile(r"class (\w+)\(([^:]*)\):")
_KEPT = re.compile(r"self\.(\w+)(?:: | = )(?:\(\n *)?([\w.]+)")
_UNTYPED_PARAMETER = re.compile(r"[(,]\s*(\w+)(?:: Any)?(?= ?[,=]|\s*\))")
_WORD = re.compile(r"\w+")
# Imports, dotted paths, variables and flags, which no declaration in a class shows.
_BY_TEXT = re.compile(r"vllm(?:\.\w| import|\n| as )|VLLM_|--[a-z]")
_NAME_CHARACTERS = ascii_letters + digits + "_"
_HELD_CLASSES = ("cls", "_class")
_COPIERS = ("replace", "_replace")


def _encoded(words: Iterable[str]) -> set[bytes]:
    return {word.encode() for word in words}


class Focus:
    """Upstream's changed names, and the downstream names that stand for them."""

    def __init__(self, delta: Delta, texts: list[str]) -> None:
        self._delta = delta
        self._texts = texts

    @lazy
    def names(self) -> ChangedNames:
        """Not before they are needed, since another process may be indexing the releases."""
        upstream = self._delta.names
        headers = (header for text in self._texts for header in _CLASS.findall(text))
        hierarchy = Hierarchy((name, _WORD.findall(bases)) for name, bases in headers)
        called = hierarchy.with_subclasses(upstream.called)
        objects = hierarchy.with_subclasses(upstream.objects)
        retyped = set(upstream.retyped)
        owners = dict(upstream.owners)
        for attribute, value in {kept for text in self._texts for kept in _KEPT.findall(text)}:
            source = _source_of(value)
            if source in objects:
                called.add(attribute)
                owners.pop(attribute, None)
            if source in upstream.retyped and source not in upstream.owners and attribute not in retyped:
                retyped.add(attribute)
        ours = Handles(b"\n".join(text.encode(errors="replace") for text in self._texts))
        handles = {
            owner: ours.of(hierarchy.with_subclasses(family), upstream.handles[owner])
            for owner, family in upstream.families.items()
        }
        return msgspec.structs.replace(
            upstream, called=called, retyped=retyped, owners=owners, handles=handles
        )

    @lazy
    def words(self) -> set[bytes]:
        return _encoded(self.names.lost | self.names.called | self.names.retyped | self.names.choices)

    @lazy
    def handles(self) -> dict[str, set[bytes]]:
        """For each common word, the names that make it count."""
        by_owner = {owner: _encoded(names) for owner, names in self.names.handles.items()}
        return {
            word: set().union(*(by_owner.get(owner, ()) for owner in owners))
            for word, owners in self.names.owners.items()
        }


def _source_of(value: str) -> str:
    """`c` for `a.b.c`, `a.b.c(d)` and `c | None`."""
    return value.rpartition(".")[2]


class FileFocus:
    """The focus within one file, which may have its own names for things."""

    def __init__(self, focus: Focus, module: ModuleScope) -> None:
        self._focus = focus.names
        self._changed_words = focus.words
        self._handles = focus.handles
        self._module = module
        self._globals = module.bindings.names
        self._called: set[str] = set()
        self._retyped: set[str] = set()
        for alias, original in _aliases(module):
            if original in focus.names.called:
                self._called.add(alias)
            if original in focus.names.retyped and original[0].isupper():
                self._retyped.add(alias)
        self._modules = {name for name in module.bindings.names if _is_upstream_module(module, name)}
        self._words = _encoded(self._called | self._retyped | self._modules)
        self._has_stars = bool(module.bindings.stars)
        self._lost: set[str] = set()
        self._locals: Mapping[str, list[NameBinding]] = {}

    @lazy
    def _all_words(self) -> set[bytes]:
        return words_of(self._module.source.text.encode(errors="replace"))

    def reach(self, function: Function) -> Literal["none", "places", "whole"]:
        """How much of an outermost function to judge. The other methods then answer for this function."""
        focus = self._focus
        text = function.text
        words = words_of(text.encode(errors="replace"))
        named = [word.decode() for word in words & self._changed_words | words & self._words]
        if named:
            owners = [*(classes.hosts(function.owner) if function.owner else [])]
            owners += filter(None, map(class_of, untyped.patched_onto(function)))
            hosts = _encoded(cls.name for cls in owners)
            named = [word for word in named if self._counts(function, word, words, hosts)]
        if self._has_stars or any(self._changes_type(function, word) for word in named):
            return "whole"
        if "collective_rpc" in text:  # It names the method in a string.
            return "whole"
        owner_is_called = function.owner is None or function.owner.name in focus.called
        builds = (owner_is_called and (".__init__(" in text or "cls(" in text)) or "_cls(" in text
        is_by_text = ("vllm" in text or "VLLM_" in text or "--" in text) and _BY_TEXT.search(text)
        if builds or is_by_text or any(self._is_suspect(text, word) for word in named):
            self._lost = focus.lost.intersection(named)
            self._locals = function.bindings.names  # Any of them may be another name for a callee.
            return "places"
        return "none"

    def _counts(self, function: Function, word: str, words: set[bytes], hosts: set[bytes]) -> bool:
        """`words` are all of the function's, and `hosts` the classes that its `self` may be."""
        handles = self._handles.get(word)
        if handles is None or not handles.isdisjoint(hosts):
            return True
        text = function.text
        if word == function.name and text.count(word) == 1 + text.count(f"super().{word}"):
            return False  # It only overrides, and in a class of another family.
        if not handles.isdisjoint(words):
            return True
        if f".{word}" in text and self._may_be_on_untyped_object(function, word):
            return True
        is_global = word in self._globals or b"import" in words
        return is_global and ("" in self._focus.owners[word] or word.encode() in self._words)

    def _may_be_on_untyped_object(self, function: Function, word: str) -> bool:
        """Its type comes from its name, its use or the callers, so the function need not name it."""
        text = function.text
        handles = self._handles[word]
        is_guessed = "_" in word.strip("_")
        is_subclass = function.owner and classes.has_upstream_base(function.owner)
        may_be_any = is_guessed and not is_subclass and "vllm" in self._module.source.text
        for receiver in _receivers(text, word):
            if config := untyped.by_convention(self._module.world, receiver):
                if any(cls.name.encode() in handles for cls in map(class_of, config) if cls):
                    return True
            elif receiver == "self" and function.owner and classes.defines(function.owner, word):
                continue
            elif may_be_any:
                return True
            elif receiver in _untyped_parameters(text[: text.find(":\n")]):
                # With no guess, only a caller in this file can tell.
                return is_guessed or not handles.isdisjoint(self._all_words)
        return False

    def _changes_type(self, function: Function, word: str) -> bool:
        text = function.text
        if word in self._focus.choices and (f'"{word}"' in text or f"'{word}'" in text):
            return True
        if word not in self._focus.retyped and word not in self._retyped:
            return False
        overrides = word == function.name and function.owner is not None
        is_called = text.count(f"{word}(") > text.count(f"def {word}(")
        return word[0].isupper() or overrides or is_called or f".{word}" in text

    def _is_suspect(self, text: str, word: str) -> bool:
        focus = self._focus
        if word in self._modules:
            return True
        if word in focus.lost and (f".{word}" in text or f'"{word}"' in text or f"'{word}'" in text):
            return True
        if word in focus.lost_fields and f"{word}=" in text:
            return bool(re.search(r"[A-Z]\w+\(|replace\(", text))
        if word in focus.called or word in self._called:
            return bool(re.search(rf"{word}(?<!def {word})(?<!: {word})(?:[(\[,.]|\n)", text))
        return False

    def holds(self, node: ast.AST) -> bool:
        """Whether a node of a function that is judged in places is one of those places."""
        if type(node) is ast.Attribute:
            return node.attr in self._lost or self._is_in_module(node)
        if type(node) is ast.Call:
            return self._is_suspect_call(node)
        if type(node) is ast.Subscript:
            return string_of(node.slice) in self._lost
        return type(node) is not ast.Assign

    def _is_in_module(self, node: ast.expr) -> bool:
        node = root_of(node)
        if not isinstance(node, ast.Name):
            return False
        return (
            node.id in self._modules
            or node.id == PACKAGE
            or any(map(_imports, self._locals.get(node.id, ())))
        )

    def _is_suspect_call(self, call: ast.Call) -> bool:
        focus = self._focus
        name = last_name(call.func)
        for callee in (name, *map(last_name, call.args[:2])):
            if callee in focus.called or callee in self._called:
                return True
        if name == "getattr":
            return len(call.args) > 1 and (
                string_of(call.args[1]) in focus.lost or self._is_in_module(call.args[0])
            )
        if name in ("__init__", *_COPIERS) or name.endswith(_HELD_CLASSES) or name in self._locals:
            return True
        # A constructor may hand its keywords on to another class, or take a config's keys in a dict.
        keywords = [keyword.arg for keyword in call.keywords] if name[:1].isupper() else []
        if any(each is None or each in focus.lost_fields or each.endswith("_config") for each in keywords):
            return True
        return self._is_in_module(call.func)


def _receivers(text: str, word: str) -> set[str]:
    """`b` for `a.b.word`, and "" for `a().word`."""
    pieces = pairwise(text.split(f".{word}"))
    befores = (before for before, after in pieces if not _WORD.match(after))
    return {before[len(before.rstrip(_NAME_CHARACTERS)) :] for before in befores}


@functools.lru_cache(maxsize=1)
def _untyped_parameters(header: str) -> set[str]:
    return set(_UNTYPED_PARAMETER.findall(header)) - {"self", "cls"}


def _aliases(module: ModuleScope) -> Iterator[tuple[str, str]]:
    """`import a as b` and `b = x.a`, both as (b, a)."""
    for name, bindings in module.bindings.names.items():
        for binding in bindings:
            if binding.alias and binding.alias.asname:
                yield name, binding.alias.name
            elif isinstance(binding.node, ast.Attribute | ast.Name):
                yield name, last_name(binding.node)


def _is_upstream_module(module: ModuleScope, name: str) -> bool:
    if not name.islower() or f"{name}." not in module.source.text:
        return False
    is_imported = any(map(_imports, module.bindings.names[name]))
    values = names.lookup(module, name, EVERYWHERE) if is_imported else ()
    return any(isinstance(value, ModuleScope) and value.upstream for value in values)


def _imports(binding: NameBinding) -> bool:
    return binding.kind == "import" or last_name(binding.node) in ("import_module", "importorskip")
