"""Where something that is gone went. Without evidence from upstream's own code, there is no answer."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from vllm_fork.code.edits import word_likeness
from vllm_fork.drift import successors
from vllm_fork.drift.delta import DeltaSide
from vllm_fork.drift.model import classes, names, signatures
from vllm_fork.drift.model.fit import known
from vllm_fork.drift.model.scopes import Class, CodeScope, Function, ModuleScope
from vllm_fork.drift.model.values import Callee, ClassRef, Instance, Value, Values, describe, present
from vllm_fork.drift.model.world import PACKAGE, module_name
from vllm_fork.drift.move import Move
from vllm_fork.drift.syntax.nodes import show, string_of

_RELATED = 0.2  # The share of their words that two bodies have in common.


class Home(NamedTuple):
    holder: str  # The dotted path of a module or a class.
    name: str
    hint: str
    is_exact: bool = False  # It is the same thing, used in the same way, so code can be pointed at it.
    config: Class | None = None  # The class that a config's field moved to.


def of(move: Move, holder: ModuleScope | Class, name: str) -> str | None:
    """The hint. `holder` is the old release's module or class that had the name."""
    home = home_of(move, holder, name)
    return home.hint if home else None


def home_of(move: Move, holder: ModuleScope | Class, name: str) -> Home | None:
    if isinstance(holder, ModuleScope):
        return move.once(("whereabouts", holder, name), lambda: _of_global(move, holder, name))
    return move.once(("whereabouts", holder, name), lambda: _of_member(move, holder, name))


def of_module(move: Move, module: ModuleScope, user: str = "") -> str | None:
    """Of one that was split: where the names went that the text `user` takes from it, or else its first."""
    if home := module_home(move, module):
        return f"moved to {home}"
    defined = [child.name for child in module.definitions()]
    taken = set(re.findall(rf"\b{module.name.rpartition('.')[2]}\.(\w+)", user))
    homes = {name: home_of(move, module, name) for name in [n for n in defined if n in taken] or defined[:1]}
    return "; ".join(f"{name} {home.hint}" for name, home in homes.items() if home) or None


def module_home(move: Move, module: ModuleScope) -> str | None:
    path = move.delta.file_home(module.path)
    return module_name(path) if path else None


def members(cls: Class) -> set[str]:
    return {name for base in classes.mro(cls) for name in (*base.bindings.names, *base.setters)}


def same_scope(move: Move, old: CodeScope) -> CodeScope | None:
    module = move.new.module(old.module.name)
    return module.find(old.qualname) if module else None


def _value_of(scope: CodeScope | None) -> Value | None:
    if isinstance(scope, Class):
        return ClassRef(scope)
    return Callee(scope) if isinstance(scope, Function) else None


def _does_the_same(old: Function, new: Function) -> bool:
    """Under another name, it must have the same body: `maybe_sync` and `sync` differ by one `if`."""
    if old.is_async != new.is_async:
        return False
    if old.name.strip("_") == new.name.strip("_"):
        return True
    # A body that only hands the call on says nothing of what comes back.
    return _code_of(old) == _code_of(new) and show(old.head.returns) == show(new.head.returns)


def _code_of(function: Function) -> list[str]:
    statements = (node for node in function.body if not string_of(getattr(node, "value", None)))
    return [ast.unparse(node).replace(function.name, "") for node in statements]


def _keeps_its_members(old: Class, new: Class) -> bool:
    """Behind an import under another name, a later scan could not tell that one is gone."""
    public = {name for name in old.bindings.names if not name.startswith("_")}
    return old.name == new.name or public <= members(new)


def _is_used_alike(old: Value | None, new: Value | None) -> bool:
    """Whether the new function or class takes every call that the old one took."""
    if old is None or new is None or type(old) is not type(new):
        return False
    if isinstance(old, Callee) and isinstance(new, Callee) and not _does_the_same(old.function, new.function):
        return False
    if isinstance(old, ClassRef) and isinstance(new, ClassRef) and not _keeps_its_members(old.cls, new.cls):
        return False
    before = signatures.of(old)
    after = signatures.of(new)
    if before is None or after is None:
        return before is after
    return signatures.covers(after, before)


def _of_definition(move: Move, old: CodeScope) -> Home | None:
    place = move.delta.locate(old.module.path, old.qualname)
    module = move.new.module_at(place.path) if place else None
    if place is None or module is None:
        return None
    holder, _, name = f"{module.name}.{place.qualname}".rpartition(".")
    is_exact = _is_used_alike(_value_of(old), _value_of(module.find(place.qualname)))
    if "." in place.qualname:
        is_exact &= "." in old.qualname  # A function that became a method cannot be imported.
    else:
        is_exact &= "." not in old.qualname
        holder = _public_home(move, module, name)
    if name == old.name:
        return Home(holder, name, f"moved to {holder}.{name}", is_exact)
    # Two small functions can have like bodies and different jobs.
    is_certain = move.delta.is_certain(place._replace(path=old.module.path, qualname=old.qualname), place)
    if not is_certain and not successors.find(move.delta, old.name, [name]):
        return None
    return Home(holder, name, f"renamed to {holder}.{name}", is_exact)


def _imports_from(side: DeltaSide, name: str) -> Iterator[tuple[str, str]]:
    """Each file whose changed text imports the name, and the module that it comes from."""
    statement = re.compile(rf"from ([\w.]+) import (?:\([^)]*?|.*?)\b{name}\b".encode())
    for path in side.paths_with(name):
        yield from ((path, origin.decode()) for origin in statement.findall(side[path].changed))


def _public_home(move: Move, definer: ModuleScope, name: str) -> str:
    """A package above the definer, if upstream mostly imports the name from there."""
    origins = Counter(origin for _, origin in _imports_from(move.delta.added, name))
    usual = max(origins, key=lambda origin: (origins[origin], -len(origin)), default="")
    package = move.new.module(usual) if definer.name.startswith(f"{usual}.") else None
    if (
        package
        and names.exports(package, name)
        and names.exported(package, name) == names.exported(definer, name)
    ):
        return usual
    return definer.name


def _where_importers_went(move: Move, module: ModuleScope, name: str) -> ModuleScope | None:
    """Of several that have the name now, the one that most of its former importers use."""
    former = {path for path, origin in _imports_from(move.delta.removed, name) if origin == module.name}
    votes = Counter(origin for path, origin in _imports_from(move.delta.added, name) if path in former)
    winner = max(votes, key=votes.__getitem__, default="")
    found = move.new.module(winner) if 3 * votes[winner] >= 2 * votes.total() else None
    return found if found and found.upstream and names.exports(found, name) else None


def _of_global(move: Move, module: ModuleScope, name: str) -> Home | None:
    values = names.exported(module, name)
    for value in values:
        if isinstance(value, ModuleScope):
            return _of_submodule(move, value)
        defined = value.cls if isinstance(value, ClassRef) else None
        definition = value.function if isinstance(value, Callee) else defined
        home = _of_definition(move, definition) if definition else None
        # A namesake that appeared elsewhere says more than a like body under another name.
        if home and (home.name == name or not _only_new_definer(move, name)):
            return home
    for binding in module.bindings.names.get(name, []):
        if isinstance(binding.node, ast.ImportFrom) and binding.alias:
            source = module.absolute(binding.node)
            origin = move.new.module(source)
            is_foreign = source.partition(".")[0] != PACKAGE
            if is_foreign or (origin and names.exports(origin, binding.alias.name)):
                return Home(source, binding.alias.name, f"import it from {source}", is_exact=True)
    if other := _only_new_definer(move, name) or _where_importers_went(move, module, name):
        holder = _public_home(move, other, name)
        before = move.old.module(other.name)
        if before and names.exported(before, name) not in (
            (),
            values,
        ):  # A namesake, which was there all along.
            return Home(holder, name, _instead(f"{holder}.{name}"))
        is_exact = _is_same_global(values, names.exported(other, name))
        return Home(holder, name, f"moved to {holder}.{name}", is_exact)
    if name not in module.bindings.names and (other := _behind_shim(move, module, name)):
        return Home(other.name, name, f"import it from {other.name}", is_exact=True)
    now = move.new.module(module.name)
    if now is None:
        return None
    gained = now.bindings.names.keys() - module.bindings.names.keys()
    successor = successors.find(move.delta, name, gained)
    if successor is None:
        return None
    is_exact = successor.is_rename and _is_same_global(values, names.exported(now, successor.name))
    return Home(module.name, successor.name, _instead(f"{module.name}.{successor.name}"), is_exact)


def _behind_shim(move: Move, module: ModuleScope, name: str) -> ModuleScope | None:
    """The submodule that a package's `__getattr__` fetched the name from, by a row `"name": "submodule"`."""
    row = re.search(rf"""["']{name}["']:\s*["'](\w+)["']""", module.source.text)
    found = move.new.module(f"{module.name}.{row[1]}") if row else None
    return found if found and names.exports(found, name) else None


def _instead(symbol: str) -> str:
    return f"upstream now uses {symbol} in its place"


def _is_same_global(olds: Values, news: Values) -> bool:
    if olds and isinstance(olds[0], Callee | ClassRef):
        return bool(news) and _is_used_alike(olds[0], news[0])
    return not any(isinstance(value, Callee | ClassRef) for value in news)


def _of_submodule(move: Move, old: ModuleScope) -> Home | None:
    if move.new.module(old.name):
        holder, _, name = old.name.rpartition(".")
        return Home(holder, name, f"import {old.name} itself", is_exact=True)
    moved = module_home(move, old)
    if moved is None:
        hint = of_module(move, old)
        return Home("", "", hint) if hint else None
    holder, _, name = moved.rpartition(".")
    return Home(holder, name, f"moved to {moved}", is_exact=keeps_its_names(move, old, moved))


def keeps_its_names(move: Move, old: ModuleScope, moved: str) -> bool:
    """Whether a module that moved still has all that it defined."""
    new = move.new.module(moved)
    public = (child.name for child in old.definitions() if not child.name.startswith("_"))
    return new is not None and all(names.exports(new, name) for name in public)


def _only_new_definer(move: Move, name: str) -> ModuleScope | None:
    definition = re.compile(rf"^(?:(?:async def|def|class) {name}\b|{name}(?::.*)? = )".encode(), re.M)
    added = move.delta.added
    removed = move.delta.removed
    paths = [
        path
        for path in added.paths_with(name)
        if definition.search(added[path].whole) and not definition.search(removed[path].whole)
    ]
    return move.new.module_at(paths[0]) if len(paths) == 1 else None


def holds_alike(olds: Values, news: Values) -> bool:
    """Whether the new member or parameter can be all that the old one could. Doubt is a yes."""
    if any(isinstance(value, Callee) for value in olds) != any(isinstance(value, Callee) for value in news):
        return False
    if not known(olds) or not known(news) or isinstance(olds[0], Callee):
        return True
    return {describe((value,)) for value in present(olds)} <= {describe((value,)) for value in news}


def _of_member(move: Move, cls: Class, name: str) -> Home | None:
    function = classes.own_method(cls, name)
    if function and (home := _of_definition(move, function)):
        now = same_scope(move, cls)
        stays = isinstance(now, Class) and home.holder in [base.symbol for base in classes.mro(now)]
        return home._replace(is_exact=home.is_exact and stays)
    if config := _new_config_of(move, cls, name):
        is_exact = holds_alike(classes.member(Instance(cls), name), classes.member(Instance(config), name))
        return Home(config.symbol, name, f"moved to {config.symbol}.{name}", is_exact, config)
    now = same_scope(move, cls)
    if not isinstance(now, Class):
        return None
    olds = classes.member(Instance(cls), name)
    gained = {each: classes.member(Instance(now), each) for each in members(now) - members(cls)}
    successor = successors.find(move.delta, name, gained)
    if successor is None or not holds_alike(olds, gained[successor.name]):
        return None
    lost = members(cls) - members(now) - {name}
    if successors.belongs_to_another(move.delta, successor, lost):
        return None
    if successor.votes == 1 and _do_unrelated_work(function, classes.method(now, successor.name)):
        return None
    is_exact = (
        successor.is_rename
        and _is_same_global(olds, gained[successor.name])
        and not _has_another_source(move, cls, name, now, successor.name)
        and not successors.took_over_others(move.delta, name, successor.name, lost)
    )
    return Home(now.symbol, successor.name, _instead(f"{cls.name}.{successor.name}"), is_exact)


def _do_unrelated_work(old: Function | None, new: Function | None) -> bool:
    """One call may merely stand where another stood."""
    if old is None or new is None:
        return False
    shared_words = set(old.name.split("_")) & set(new.name.split("_")) - {""}
    return len(shared_words) < 2 and word_likeness(_code_of(old), _code_of(new)) < _RELATED


def _source_of(cls: Class, name: str) -> str:
    """`get_size` for `self.size = config.get_size()`. For a value that is copied, the name itself."""
    assigned = re.search(rf"self\.{name} = [\w.]*?(\w+)\(", cls.text)
    if assigned:
        return assigned[1]
    return name if re.search(rf"(?<!self)\.{name}\b", cls.text) else ""


def _has_another_source(move: Move, old: Class, name: str, new: Class, successor: str) -> bool:
    """If what gave the old value lives on beside what gives the new one, the two values can differ."""
    before = _source_of(old, name)
    after = _source_of(new, successor)
    return (
        bool(before and after) and before != after and move.delta.appears_in_new(before, rf"def {before}\(")
    )


def _new_config_of(move: Move, cls: Class, name: str) -> Class | None:
    """The one config class that gained a field which another lost."""
    if not cls.module.name.startswith(f"{PACKAGE}.config"):
        return None
    found = []
    for path in move.delta.added.paths_with(name, f"\n    {name}: "):
        module = move.new.module_at(path) if path.startswith(f"{PACKAGE}/config") else None
        before = move.old.module_at(path)
        if module:
            for other in module.definitions():
                was = before.find(other.name) if before else None
                is_gain = name in other.bindings.names and not (was and name in was.bindings.names)
                if isinstance(other, Class) and is_gain:
                    found.append(other)
    return found[0] if len(found) == 1 else None
