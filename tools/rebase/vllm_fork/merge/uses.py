"""Upstream's new uses of what a topic removes, or gives another signature. They may be in any file."""

import ast
import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from vllm_fork.code.changes import ChangeMap, Location, outline_in
from vllm_fork.code.languages import language_of, structure_of
from vllm_fork.code.outline import Outline, Scope, Statement
from vllm_fork.code.structure import Part
from vllm_fork.code.usage import (
    FUNCTIONS,
    bindings,
    mentioning,
    owner_of,
    parameters_of,
    parse_statement,
    usage_of,
)
from vllm_fork.git.objects import Tree, to_text
from vllm_fork.merge.hunks import hunks_of
from vllm_fork.merge.names import imports_in
from vllm_fork.merge.result import Conflict

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_REMOVES = "removes"
_RESHAPES = "gives another signature"
_EXTENDS = "adds a parameter to"  # Old calls still work, but an override may lack it.
_HEADER = re.compile(rb"def \w+\(.*?:\r?\n", re.DOTALL)
_WITH_FUNCTIONS = ("c++", "rust", "cmake", "shell")
_OF_BUILTINS = frozenset(name for kind in (dict, list, set, str) for name in dir(kind))


@dataclass(frozen=True)
class _Loss:
    """Something that other code may use, and that the topic takes away."""

    path: str
    owner: str  # The class or type, if it is a member.
    name: str
    verb: str
    is_attribute: bool = False
    new_parameters: frozenset[str] = frozenset()


def _may_lose_something(before: bytes, after: bytes) -> bool:
    """A cheap first look. Most topics only add lines to the bodies of functions."""
    if Counter(before.split(b"\n")) - Counter(after.split(b"\n")):
        return True
    return not set(_HEADER.findall(before)) <= set(_HEADER.findall(after))


def _takes_old_calls(old: _Function, new: _Function) -> bool:
    if type(old) is not type(new) or (old.args.vararg and not new.args.vararg):
        return False
    before = [each.arg for each in old.args.posonlyargs + old.args.args]
    after = [each.arg for each in new.args.posonlyargs + new.args.args]
    keywords = {each.arg for each in old.args.kwonlyargs} - {each.arg for each in new.args.kwonlyargs}
    if not new.args.kwarg and (old.args.kwarg or keywords - set(after)):
        return False
    return after[: len(before)] == before and _required(new.args) <= _required(old.args)


def _required(arguments: ast.arguments) -> set[str]:
    positional = arguments.posonlyargs + arguments.args
    required = positional[: len(positional) - len(arguments.defaults)]
    pairs = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return {each.arg for each in required} | {each.arg for each, default in pairs if default is None}


def _python_losses(path: str, base: Outline, topic: Outline) -> Iterator[_Loss]:
    for hunk in hunks_of(path, base, topic):
        for statement in base.statements_touching(hunk.edit.start, hunk.edit.end):
            owner = owner_of(base, statement)
            for name in sorted(usage_of(base, statement).binds):
                is_attribute = name.startswith("self.")
                scope = owner.parent if is_attribute else owner
                if scope and scope.kind != "def" and _is_gone(topic, scope, name):
                    yield _Loss(path, scope.name, name.removeprefix("self."), _REMOVES, is_attribute)
            function = base.scope_at(statement.start)
            successors = topic.named(function.qualname)
            if len(successors) != 1:
                continue
            successor = successors[0]
            if function.parent and _returns_another_tuple(base, function, statement, topic, successor):
                yield _Loss(path, function.parent.name, function.name, _RESHAPES)
            if function.header == statement and owner.kind != "def":
                yield from _signature_losses(
                    path, owner, _function(base, function), _function(topic, successor)
                )


def _node_of(outline: Outline, statement: Statement) -> ast.stmt | None:
    module = parse_statement(outline, statement)
    return module.body[0] if module and module.body else None


def _tuple_sizes(outline: Outline, scope: Scope) -> set[int]:
    sizes = set()
    for statement in mentioning(outline, scope, "return"):
        node = _node_of(outline, statement)
        if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
            sizes.add(len(node.value.elts))
    return sizes


def _returns_another_tuple(base: Outline, old: Scope, edited: Statement, topic: Outline, new: Scope) -> bool:
    if not base.code_of(edited).startswith("return") or old.parent is None or old.parent.kind == "def":
        return False
    before = _tuple_sizes(base, old)
    after = _tuple_sizes(topic, new)
    return bool(after) and before.isdisjoint(after)


def _function(outline: Outline, scope: Scope) -> _Function | None:
    node = _node_of(outline, scope.header)
    return node if isinstance(node, FUNCTIONS) else None


def _signature_losses(
    path: str, owner: Scope, old: _Function | None, new: _Function | None
) -> Iterator[_Loss]:
    if old is None or new is None:
        return
    if old.name == "__init__":
        if not _takes_old_calls(old, new):
            yield _Loss(path, "", owner.name, _RESHAPES)
            yield _Loss(path, owner.name, old.name, _RESHAPES)
        return
    if not _takes_old_calls(old, new):
        yield _Loss(path, owner.name, old.name, _RESHAPES)
    added = frozenset(parameters_of(new.args)) - frozenset(parameters_of(old.args))
    if added and owner.kind == "class":
        yield _Loss(path, owner.name, old.name, _EXTENDS, new_parameters=added)


def _is_gone(topic: Outline, scope: Scope, name: str) -> bool:
    """A class that the topic removes is a loss by itself, and its members are not."""
    scopes = topic.named(scope.qualname)
    member = name.removeprefix("self.")
    spellings = [member, f"self.{member}"] if scope.kind == "class" else [member]
    return bool(scopes) and not any(bindings(topic, each, name) for each in scopes for name in spellings)


def _is_inherited(loss: _Loss, topic: Outline | None) -> bool:
    """If the topic's own version of the class still reads a member that it removes, a base class has it."""
    if topic is None or not loss.owner or loss.verb != _REMOVES:
        return False
    classes = [scope for scope in topic.scopes if scope.name == loss.owner]
    code = "\n".join(line for each in classes for line in topic.code[each.start : each.end])
    return bool(re.search(rf"\bself\.{loss.name}\b", code))


def _parameters(part: Part) -> str:
    return part.header.partition("(")[2].rpartition(")")[0]


def _only_gains_defaults(old: str, new: str) -> bool:
    """Of two parameter lists, as text."""
    return new == old or (new.startswith(old) and "=" in new[len(old) :])


def _other_losses(path: str, language: str, base: str, topic: str) -> Iterator[_Loss]:
    after = structure_of(language, topic)
    remaining = {name for part in after.root.walk() for name in part.binds}
    for part in structure_of(language, base).root.walk():
        if part.kind != "definition" or not part.binds or part.parent is None:
            continue
        owner = re.sub(r"<.*", "", part.parent.label).rpartition(" ")[2]
        name = part.binds[0].rpartition("::")[2]
        old = _parameters(part)
        news = [_parameters(each) for each in after.namesakes(part.chain)]
        if not news and part.binds[0] not in remaining:
            yield _Loss(path, owner, name, _REMOVES)
        elif news and not any(_only_gains_defaults(old, new) for new in news):
            yield _Loss(path, owner, name, _RESHAPES)


def _is_distinctive(name: str) -> bool:
    """Long enough that another thing of this name is unlikely."""
    return len(name) >= 10 and not name.startswith("__")


def _may_use(data: bytes, loss: _Loss) -> bool:
    """A look at the bytes, which spares most files a parse."""
    name = loss.name.encode(errors="replace")
    if name not in data:
        return False
    is_python_member = bool(loss.owner) and language_of(loss.path) == "python"
    before = rb"(?:\.|def\s+)" if is_python_member else b""
    is_named = re.search(before + re.escape(name) + rb"(?!\w)", data)
    # A dataclass's field is also a keyword of its constructor.
    if not is_named and not (is_python_member and re.search(re.escape(name) + rb"=", data)):
        return False
    # Most files have an `__init__`; only one that names the class can mean this one.
    return not loss.name.startswith("__") or loss.owner.encode(errors="replace") in data


class _UseSearch:
    def __init__(self, topic: Tree, merged: Tree, changes: ChangeMap) -> None:
        self.changes = changes
        self.topic = topic
        self.merged = merged

    @functools.cached_property
    def changed_files(self) -> list[tuple[str, str]]:
        """Those that are not as the topic's author saw them, each with its language."""
        return [(path, language_of(path)) for path, _, new in self.topic.changes_to(self.merged) if new]

    def first_uses(self, losses: list[_Loss], sources: dict[str, str]) -> dict[_Loss, str]:
        languages = {loss: language_of(loss.path) for loss in losses}
        # An override is a definition, so the census knows the few files to read.
        files = {loss: self._definers(loss) for loss in losses if loss.verb == _EXTENDS}
        found: dict[_Loss, str] = {}
        for path, language in self.changed_files:
            wanted = [loss for loss in losses if languages[loss] == language and loss not in found]
            wanted = [loss for loss in wanted if loss not in files or path in files[loss]]
            if not wanted:
                continue
            data = self.merged.read(path) or b""
            for loss in wanted:
                if not _may_use(data, loss):
                    continue
                for line in self._new_mentions(loss.name, sources.get(path, path), path):
                    is_use = self._is_python_use if language == "python" else self._is_other_use
                    if is_use(loss, path, line):
                        found[loss] = f"{path}:{line + 1}"
                        break
        return found

    def _code(self, tree: Tree, path: str) -> list[str]:
        outline = outline_in(tree, path)
        if outline is None:
            return []
        if outline.python:
            return outline.code
        return structure_of(language_of(path), outline.text).code

    def _new_mentions(self, name: str, seen_in: str, path: str) -> list[int]:
        word = re.compile(rf"\b{re.escape(name)}\b")
        seen = Counter(line.strip() for line in self._code(self.topic, seen_in) if name in line)
        lines = {
            at: line.strip() for at, line in enumerate(self._code(self.merged, path)) if word.search(line)
        }
        new = Counter(lines.values()) - seen
        return [at for at, line in lines.items() if line in new]

    def _is_python_use(self, loss: _Loss, path: str, line: int) -> bool:
        outline = outline_in(self.merged, path)
        assert outline
        if loss.verb == _EXTENDS:
            return _is_outdated_override(loss, outline, line)
        if loss.owner:
            return self._uses_member(loss, path, outline, line)
        code = outline.code[line]
        called = r"\(" if loss.verb == _RESHAPES else r"\b"
        # Not an attribute, a definition or a keyword argument.
        bare = re.search(rf"(?<![\w.])(?<!def )(?<!class ){loss.name}{called}(?!=[^=])", code)
        if path == loss.path:
            still_bound = loss.verb == _REMOVES and bindings(outline, outline.module, loss.name)
            return bool(bare) and not still_bound and not _is_local(outline, line, loss.name)
        module = loss.path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if re.search(rf"\b{re.escape(module.rpartition('.')[2])}\.{loss.name}{called}", code):
            return True
        if not bare:
            return False
        imports = [each for s in outline.statements for each in imports_in(outline, s, path)]
        # A package may pass on its modules' names.
        return any(each.name == loss.name and f"{module}.".startswith(f"{each.module}.") for each in imports)

    def _uses_member(self, loss: _Loss, path: str, outline: Outline, line: int) -> bool:
        called = r"\(" if loss.verb == _RESHAPES else r"\b"
        use = re.search(rf"(\w*|super\(\))\.{loss.name}{called}", outline.code[line])
        if use is None:  # It may still be a keyword of the constructor.
            statement = outline.statement_before(line + 1)
            builds_owner = statement and re.search(rf"\b{loss.owner}\(", outline.code_of(statement))
            return bool(builds_owner and re.search(rf"\b{loss.name}=(?!=)", outline.code[line]))
        receiver = use[1]
        if receiver not in ("self", "cls", "super()"):
            if receiver == loss.owner:
                return True
            return not loss.is_attribute and self._has_no_namesake(loss)
        scope = outline.scope_at(line)
        while scope.parent and scope.kind != "class":
            scope = scope.parent
        is_owner = path == loss.path and scope.name == loss.owner
        if not is_owner and not _inherits(outline, scope, loss.owner):
            return False
        defines = bindings(outline, scope, loss.name) or bindings(outline, scope, f"self.{loss.name}")
        # A class that has the member itself is safe, unless it asks its base, or it is the changed one.
        return not defines or receiver == "super()" or (is_owner and loss.verb == _RESHAPES)

    def _has_no_namesake(self, loss: _Loss) -> bool:
        """Whether no other class has such a method, so that any object's must be this one."""
        return loss.name not in _OF_BUILTINS and self._definers(loss) in ([], [loss.path])

    def _definers(self, loss: _Loss) -> list[str]:
        """The files of the new release that define a function or class of this name."""
        return self.changes.census(self.changes.new, loss.path).definers.get(loss.name, [])

    def _is_other_use(self, loss: _Loss, path: str, line: int) -> bool:
        text = to_text(self.merged.read(path) or b"")
        structure = structure_of(language_of(path), text)
        code = structure.code[line]
        name = re.escape(loss.name)
        if loss.owner and re.search(rf"\b{re.escape(loss.owner)}::{name}\b", code):
            return True
        declarations = [part for part in structure.root.walk() if loss.name in part.binds]
        if path != loss.path:
            return _is_distinctive(loss.name) and not declarations
        # The line declares the name, or a variable of that name may be what it means.
        if any(part.start == line or part.kind != "definition" for part in declarations):
            return False
        plain = re.search(rf"(?:(?<![\w.:>])(?<!fn )|Self::|self\.|this->){name}\b", code)
        return bool(plain) or _is_distinctive(loss.name)


def _is_outdated_override(loss: _Loss, outline: Outline, line: int) -> bool:
    scope = outline.scope_at(line)
    if scope.name != loss.name or scope.header.start != line or scope.parent is None:
        return False
    function = _function(outline, scope)
    if function is None or function.args.kwarg or not _inherits(outline, scope.parent, loss.owner):
        return False
    return not loss.new_parameters <= set(parameters_of(function.args))


def _inherits(outline: Outline, scope: Scope, base: str) -> bool:
    return bool(re.search(rf"[(,.\s]{base}\b", outline.code_of(scope.header).removeprefix("class ")))


def _is_local(outline: Outline, line: int, name: str) -> bool:
    scope = outline.scope_at(line)
    while scope.parent:
        if scope.kind == "def" and bindings(outline, scope, name):
            return True
        scope = scope.parent
    return False


def _losses(path: str, before: Tree, after: Tree) -> list[_Loss]:
    language = language_of(path)
    if language != "python" and language not in _WITH_FUNCTIONS:
        return []
    old = before.read(path) or b""
    new = after.read(path) or b""
    if language != "python":
        return list(_other_losses(path, language, to_text(old), to_text(new)))
    if not _may_lose_something(old, new):
        return []
    base = outline_in(before, path)
    if base is None:
        return []
    return list(_python_losses(path, base, outline_in(after, path) or Outline("")))


def new_uses(
    topic: Tree, onto: Tree, merged: Tree, changes: ChangeMap, sources: dict[str, str]
) -> list[Conflict]:
    """`topic` is the tree that the topic's author saw. `sources` gives the path there of a moved file."""
    paths = [path for path, old, _ in onto.changes_to(merged) if old]
    losses = list(dict.fromkeys(loss for path in paths for loss in _losses(path, onto, merged)))
    losses = [
        loss
        for loss in losses
        if not _is_inherited(loss, outline_in(topic, sources.get(loss.path, loss.path)))
    ]
    if not losses:
        return []
    uses = _UseSearch(topic, merged, changes).first_uses(losses, sources)
    conflicts = []
    for loss, use in uses.items():
        symbol = f"{loss.owner}.{loss.name}".lstrip(".")
        verb = _RESHAPES if loss.verb == _EXTENDS else loss.verb
        reason = f"now uses `{symbol}`, which the topic {verb}, at {use}"
        source = Location(sources.get(loss.path, loss.path), "")
        conflicts.append(Conflict(source, symbol, reason, loss.path, new_use=use))
    return conflicts
