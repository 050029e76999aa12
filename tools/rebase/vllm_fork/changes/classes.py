"""A class's fields with those that it inherits, and what a type annotation allows."""

import ast
from collections.abc import Iterator
from typing import NamedTuple, TypeGuard

from vllm_fork.changes.modules import SourceDefinition, SourceModule, assignment
from vllm_fork.drift.syntax.downlevel import PARSE_ERRORS, parse
from vllm_fork.drift.syntax.nodes import last_name, string_of

FIELD_FUNCTIONS = ("field", "Field", "PydanticField")
Trail = tuple[ast.AST, ...]  # The nodes that led here. A definition may refer to itself.


class Field(NamedTuple):
    module: SourceModule
    name: str
    annotation: ast.expr
    value: ast.expr | None
    doc: str

    @property
    def options(self) -> dict[str, ast.expr]:
        """The keywords of its `Field(...)`."""
        if isinstance(self.value, ast.Call) and last_name(self.value.func) in FIELD_FUNCTIONS:
            return options_of(self.value)
        return {}


def options_of(call: ast.Call) -> dict[str, ast.expr]:
    return {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}


def is_class(value: object) -> TypeGuard[SourceDefinition]:
    return isinstance(value, SourceDefinition) and isinstance(value.node, ast.ClassDef)


def name_of(definition: SourceDefinition) -> str:
    return getattr(definition.node, "name", "")


def _lineage(cls: SourceDefinition, trail: Trail = ()) -> Iterator[tuple[SourceModule, ast.ClassDef]]:
    """The class, then its bases."""
    assert isinstance(cls.node, ast.ClassDef)
    yield cls.module, cls.node
    for base in cls.node.bases:
        found = cls.module.resolve(base.value if isinstance(base, ast.Subscript) else base)
        if is_class(found) and found.node not in trail:
            yield from _lineage(found, (*trail, cls.node))


def base_names(cls: SourceDefinition) -> set[str]:
    return {last_name(base) for _, node in _lineage(cls) for base in node.bases}


def attribute(cls: SourceDefinition, name: str) -> SourceDefinition | None:
    for module, node in _lineage(cls):
        for assigned in filter(None, map(assignment, node.body)):
            if assigned[0] == name:
                return SourceDefinition(module, assigned[1])
    return None


def enum_members(cls: SourceDefinition) -> list[str]:
    assert isinstance(cls.node, ast.ClassDef)
    if not any(name.endswith("Enum") for name in base_names(cls)):
        return []
    assigned = filter(None, map(assignment, cls.node.body))
    return [name for name, _ in assigned if not name.startswith("_")]


def _own_fields(module: SourceModule, node: ast.ClassDef) -> Iterator[Field]:
    for statement, following in zip(node.body, [*node.body[1:], None], strict=True):
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            doc = string_of(following.value) if isinstance(following, ast.Expr) else None
            yield Field(module, statement.target.id, statement.annotation, statement.value, doc or "")


def _is_settable(field: Field) -> bool:
    if field.name.startswith("_") or last_name(field.annotation) == "ClassVar":
        return False
    return getattr(field.options.get("init"), "value", True) is not False


def fields(cls: SourceDefinition) -> dict[str, Field]:
    """Those that a user can set."""
    found: dict[str, Field] = {}
    for module, node in _lineage(cls):
        for field in _own_fields(module, node):
            found.setdefault(field.name, field)
    return {name: field for name, field in found.items() if _is_settable(field)}


def _parts(module: SourceModule, node: ast.AST, trail: Trail = ()) -> Iterator[SourceDefinition]:
    """The classes, literal values and outside names in a type, with its aliases followed."""
    inner: list[ast.AST] = []
    match node:
        case _ if node in trail:
            return
        case ast.BinOp(left, _, right):
            inner = [left, right]
        case ast.Tuple(items):
            inner = list(items)
        case ast.Subscript(owner, ast.Tuple([first, *_])) if last_name(owner) == "Annotated":
            inner = [first]
        case ast.Subscript(owner, values) if last_name(owner) == "Literal":
            yield from _literal_values(module, values, (*trail, node))
        case ast.Subscript(owner, arguments) if last_name(owner) not in ("type", "Callable"):
            inner = [owner, arguments]
        case ast.Constant(str() as quoted):
            inner = _unquoted(quoted)
        case ast.Name() | ast.Attribute():
            target = module.resolve(node)
            if is_class(target):
                yield target
            elif isinstance(target, SourceDefinition):
                yield from _parts(target.module, target.node, (*trail, node))
            else:
                yield SourceDefinition(module, node)
    for part in inner:
        yield from _parts(module, part, (*trail, node))


def _unquoted(annotation: str) -> list[ast.AST]:
    try:
        return [each.value for each in parse(annotation).body if isinstance(each, ast.Expr)]
    except PARSE_ERRORS:
        return []


def _literal_values(module: SourceModule, node: ast.AST, trail: Trail) -> Iterator[SourceDefinition]:
    """A Literal may hold other Literals, and names of constants."""
    target = module.resolve(node)
    if isinstance(node, ast.Tuple):
        for item in node.elts:
            yield from _literal_values(module, item, trail)
    elif isinstance(node, ast.Constant | ast.UnaryOp):
        yield SourceDefinition(module, node)
    elif isinstance(target, SourceDefinition) and isinstance(target.node, ast.Constant):
        yield target
    else:
        yield from _parts(module, node, trail)


def choices(module: SourceModule, annotation: ast.AST) -> tuple[str, ...]:
    found = set()
    for part in _parts(module, annotation):
        if isinstance(part.node, ast.Constant | ast.UnaryOp):
            found.add(string_of(part.node) if string_of(part.node) is not None else ast.unparse(part.node))
        elif isinstance(part.node, ast.ClassDef):
            found.update(enum_members(part))
    return tuple(sorted(map(str, found - {"None"})))


def outside_names(field: Field) -> set[str]:
    """Such as `bool` and `str`."""
    parts = _parts(field.module, field.annotation)
    return {part.node.id for part in parts if isinstance(part.node, ast.Name)}


def classes_in(module: SourceModule, annotation: ast.AST) -> list[SourceDefinition]:
    return list(dict.fromkeys(filter(is_class, _parts(module, annotation))))
