"""What one Python statement binds, reads and may change."""

import ast
import functools
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

from vllm_fork.code.outline import Outline, Scope, Statement

UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_OWN_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# What must come before and after a clause for it to parse by itself.
_SURROUNDINGS = {
    "elif": ("if 0: pass\n", "\n pass"),
    "except": ("try: pass\n", "\n pass"),
    "match": ("", "\n case _: pass"),
    "case": ("match 0:\n ", "\n  pass"),
}


@dataclass
class Usage:
    """Paths are dotted, as in `self.model.layers`. A constant key is one more step."""

    binds: set[str] = field(default_factory=set)  # Names, and `self.name`.
    reads: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)


def parse(text: str) -> ast.Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(text.removeprefix("\ufeff"))
        except UNPARSABLE:
            return None


@functools.lru_cache(maxsize=2048)
def _parse_short(text: str) -> ast.Module | None:
    """Each hunk asks again about the statements around it, in three versions of the file."""
    return parse(text)


def parse_statement(outline: Outline, statement: Statement) -> ast.Module | None:
    """A compound statement gets an empty body."""
    text = "".join(outline.lines[statement.start : statement.end]).strip().removeprefix("@")
    code = outline.code_of(statement)
    if not code.endswith(":"):
        return _parse_short(text)
    keyword = re.split(r"\W", code, maxsplit=1)[0]
    before, after = _SURROUNDINGS.get(keyword, ("", "\n pass"))
    return _parse_short("" if keyword in ("else", "try", "finally") else before + text + after)


def parse_scope(outline: Outline, scope: Scope) -> ast.AST | None:
    if scope.parent is None:
        return parse(outline.text)
    text = "".join(outline.lines[scope.start : scope.end])
    module = parse(f"if 1:\n{text}" if scope.indent else text)
    nodes = ast.walk(module) if module else ()
    return next((node for node in nodes if isinstance(node, (*FUNCTIONS, ast.ClassDef))), None)


def parameters_of(arguments: ast.arguments) -> list[str]:
    every = [
        *arguments.posonlyargs,
        *arguments.args,
        arguments.vararg,
        *arguments.kwonlyargs,
        arguments.kwarg,
    ]
    return [each.arg for each in every if each]


def bound_by(node: ast.AST) -> str | None:
    """The name that this one node binds."""
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
        return node.name
    return None


def in_same_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The node and those below it, short of other scopes."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, _OWN_SCOPES):
            pending += [each for each in ast.walk(node) if isinstance(each, ast.NamedExpr)]
            if not isinstance(node, ast.Lambda):
                pending.append(node.generators[0].iter)
        elif isinstance(node, FUNCTIONS):
            pending += [*node.decorator_list, *node.args.defaults]
        elif isinstance(node, ast.ClassDef):
            pending += [*node.decorator_list, *node.bases]
        else:
            pending += ast.iter_child_nodes(node)


def _path(node: ast.AST) -> str | None:
    steps = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Attribute):
            steps.append(node.attr)
        elif isinstance(node.slice, ast.Constant):
            steps.append(repr(node.slice.value))
        else:
            steps.clear()
        node = node.value
    return ".".join([node.id, *reversed(steps)]) if isinstance(node, ast.Name) else None


def _paths(node: ast.AST) -> set[str]:
    paths = set()
    pending = [node]
    while pending:
        node = pending.pop()
        if path := _path(node):
            paths.add(path)
            pending += [each.slice for each in ast.walk(node) if isinstance(each, ast.Subscript)]
        else:
            pending += ast.iter_child_nodes(node)
    return paths - {"self", "cls"}


def _key_of_call(call: ast.Call) -> str | None:
    """`parser.add_argument("--port")` is about that flag alone."""
    first = call.args[0] if call.args else None
    if isinstance(first, ast.Constant) and isinstance(first.value, str):
        return f"{_path(call.func) or ''}.{first.value!r}"
    return None


def _changed_by_call(call: ast.Call, for_its_effect: bool) -> set[str]:
    callee = _path(call.func) or ""
    receiver = callee.rpartition(".")[0]
    if for_its_effect and (key := _key_of_call(call)):
        return {key}
    if for_its_effect:
        return _paths(call) | ({receiver} - {"", "self", "cls"})
    takes_from_it = re.match(r"pop|next|read|recv|get_nowait|setdefault", callee.rpartition(".")[2])
    return {receiver} if takes_from_it and receiver else set()


@functools.lru_cache(maxsize=4096)
def usage_of(outline: Outline, statement: Statement) -> Usage:
    module = parse_statement(outline, statement)
    if module is None:
        words = set(re.findall(r"[^\W\d][\w.]*", outline.code_of(statement)))
        return Usage(set(), words, words)
    usage = Usage(reads=_paths(module))
    for node in in_same_scope(module):
        if name := bound_by(node):
            usage.binds.add(name)
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            path = _path(node) or ""
            usage.changes.add(path)
            if re.fullmatch(r"self\.\w+", path) and isinstance(node, ast.Attribute):
                usage.binds.add(path)
        elif isinstance(node, ast.Expr):
            call = node.value.value if isinstance(node.value, ast.Await) else node.value
            if isinstance(call, ast.Call):
                usage.changes |= _changed_by_call(call, for_its_effect=True)
                if key := _key_of_call(call):
                    usage.reads = usage.reads - {_path(call.func) or ""} | {key}
        elif isinstance(node, ast.Call):
            usage.changes |= _changed_by_call(node, for_its_effect=False)
    usage.changes |= usage.binds
    return usage


def overlap(paths: set[str], others: set[str]) -> bool:
    """Whether one of the paths is, or lies within, one of the others, or the reverse."""
    return any(f"{a}.".startswith(f"{b}.") or f"{b}.".startswith(f"{a}.") for a in paths for b in others)


def mentioning(outline: Outline, scope: Scope, name: str, nested: bool = False) -> list[Statement]:
    """The scope's statements in which the name occurs as a word. `nested` includes its inner scopes'."""
    word = re.compile(rf"(?<![\w.]){re.escape(name)}\b")
    found: list[Statement] = []
    for number in range(scope.start, scope.end):
        line = outline.code[number]
        if name not in line or not word.search(line):
            continue
        statement = outline.statement_before(number + 1)
        if statement and statement not in found[-1:] and (nested or owner_of(outline, statement) is scope):
            found.append(statement)
    return found


def owner_of(outline: Outline, statement: Statement) -> Scope:
    """The scope in which the statement runs. A definition's header runs in the scope around it."""
    scope = outline.scope_at(statement.start)
    if scope.parent and statement.start < scope.header.end:
        return scope.parent
    return scope


def bindings(outline: Outline, scope: Scope, name: str) -> list[Statement]:
    """Where the scope binds a name, or where a class's methods set `self.name`."""
    statements = mentioning(outline, scope, name, nested=name.startswith("self."))
    found = [each for each in statements if name in usage_of(outline, each).binds]
    if scope.kind == "def" and name in outline.code_of(scope.header):
        header = parse_statement(outline, scope.header)
        function = header.body[0] if header else None
        if isinstance(function, FUNCTIONS) and name in parameters_of(function.args):
            found.append(scope.header)
    return found
