"""The value of an expression when no environment variable is set.

Defaults are written as small programs, such as `bool(int(os.getenv("X", "0")))`. This interprets the
few pure constructs that they use, and gives up on the rest. It calls nothing that the release defines.
"""

import ast
import math
import operator
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from vllm_fork.changes import classes
from vllm_fork.changes.modules import ExternalName, SourceDefinition, SourceModule, Target, assignment
from vllm_fork.drift.syntax.nodes import last_name

_MAX_DEPTH = 40
_MAX_EXPONENT = 64
_MAX_TEXT = 120
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, group: item in group,
    ast.NotIn: lambda item, group: item not in group,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (bool, int, float, str, list, dict, tuple, sorted, min, max)},
    "set": lambda items=(): sorted(items),
    "frozenset": lambda items=(): sorted(items),
    "os.getenv": lambda key, default=None: default,
    "os.path.join": posixpath.join,
    "os.path.expanduser": str,
}
_METHODS = {"lower", "upper", "strip", "split", "replace", "get", "keys", "remove", "append"}
_DID_NOT_RETURN = object()


class NotConstant(Exception):
    pass


@dataclass(frozen=True)
class Computed:
    """A value that depends on the machine, or on code that is not interpreted here."""

    source: str


def to_json(value: Any) -> Any:
    if isinstance(value, Computed):
        return f"computed: {value.source[:_MAX_TEXT]}"
    if isinstance(value, SourceDefinition):
        return f"computed: {classes.name_of(value)}"
    if isinstance(value, ExternalName | SourceModule):
        return f"computed: {value.name}"
    if isinstance(value, list | tuple):
        return [to_json(each) for each in value]
    if isinstance(value, dict):
        return {str(key): to_json(each) for key, each in value.items()}
    if isinstance(value, float) and not math.isfinite(value):  # JSON has no infinity.
        return str(value)
    return value if isinstance(value, str | int | float | None) else repr(value)


@dataclass
class ValueScope:
    module: SourceModule
    names: dict[str, Any] = field(default_factory=dict)
    depth: int = 0

    def value(self, node: ast.AST) -> Any:
        """Computed, unless it is constant."""
        try:
            return self._constant(node)
        except (NotConstant, TypeError, ValueError, LookupError, ArithmeticError, RecursionError):
            return Computed(ast.unparse(node))

    def result(self, node: ast.expr) -> Any:
        """What a function or a lambda returns when it is called with no arguments."""
        if isinstance(node, ast.Lambda):
            return self.value(node.body)
        return self.value(ast.Call(node, [], []))

    def _inside(self, module: SourceModule, names: dict[str, Any] | None = None) -> "ValueScope":
        if self.depth == _MAX_DEPTH:
            raise NotConstant
        return ValueScope(module, names or {}, self.depth + 1)

    def _constant(self, node: ast.AST) -> Any:
        value = self._evaluate(node)
        if isinstance(value, Computed):
            raise NotConstant
        return value

    def _plain(self, node: ast.AST) -> Any:
        """An operand. Nothing is known of what `torch.version.hip` equals."""
        value = self._constant(node)
        if isinstance(value, SourceDefinition | ExternalName | SourceModule):
            raise NotConstant
        return value

    def _evaluate(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in self.names:
                return self.names[name]
            case ast.Name() | ast.Attribute():
                return self._named(node)
            case ast.List(items) | ast.Tuple(items):
                return self._items(items)
            case ast.Set(items):
                return sorted(self._items(items))
            case ast.Dict():
                return self._dictionary(node)
            case ast.Subscript(owner, key):
                return self._plain(owner)[self._plain(key)]
            case ast.IfExp(test, body, orelse):
                return self._constant(body if self._plain(test) else orelse)
            case ast.NamedExpr(ast.Name(name), value):
                self.names[name] = self._constant(value)
                return self.names[name]
            case ast.Call():
                return self._call(node)
        return self._operation(node)

    def _operation(self, node: ast.AST) -> Any:
        match node:
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self._plain(operand))
            case ast.BinOp(_, ast.Pow() | ast.LShift(), right) if self._plain(right) > _MAX_EXPONENT:
                raise NotConstant
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](self._plain(left), self._plain(right))
            case ast.Compare(left, [comparison], [right]):
                return _OPERATORS[type(comparison)](self._plain(left), self._plain(right))
            case ast.BoolOp(op, operands):
                for operand in operands:
                    value = self._plain(operand)
                    if bool(value) == isinstance(op, ast.Or):
                        break
                return value
        raise NotConstant

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self._plain(node.value)
            else:
                items.append(self._constant(node))
        return items

    def _dictionary(self, node: ast.Dict) -> dict[Any, Any]:
        """One computed value does not hide the other keys."""
        entries = {}
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                entries.update(self._plain(value))
            else:
                entries[self._plain(key)] = self.value(value)
        return entries

    def _named(self, node: ast.Name | ast.Attribute) -> Any:
        if target := self.module.resolve(node):
            return self._target(target)
        assert isinstance(node, ast.Attribute)
        owner = self._constant(node.value)
        if not classes.is_class(owner):
            raise NotConstant
        if node.attr in classes.enum_members(owner):
            return node.attr
        member = classes.attribute(owner, node.attr)
        if member is None:
            raise NotConstant
        return self._inside(member.module).default(member.node)

    def _target(self, target: Target) -> Any:
        if target == ExternalName("os.environ"):
            return {}
        if isinstance(target, SourceDefinition) and isinstance(target.node, ast.expr):
            return self._inside(target.module)._constant(target.node)
        return target

    def default(self, node: ast.AST | None) -> Any:
        """A field's default, from what stands after its `=`."""
        if node is None:
            return "required"
        if not isinstance(node, ast.Call):
            return self.value(node)
        function = last_name(node.func)
        if function == "RuntimeDefault":  # The parser shows these as None.
            return None
        if function == "get_field" and len(node.args) == 2:
            return self.value(ast.Attribute(node.args[0], str(self.value(node.args[1]))))
        if function not in classes.FIELD_FUNCTIONS:
            return self.value(node)
        options = classes.options_of(node)
        if "default_factory" in options:
            return self.result(options["default_factory"])
        default = self.default(node.args[0] if node.args else options.get("default"))
        return "required" if default is ... else default

    def _call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Attribute) and node.func.attr in _METHODS:
            owner = self._plain(node.func.value)
            if not isinstance(owner, str | dict | list) or not hasattr(owner, node.func.attr):
                raise NotConstant
            return getattr(owner, node.func.attr)(*map(self._plain, node.args))
        if last_name(node.func) == "get_args":
            return list(classes.choices(self.module, node.args[0]))
        function = self._constant(node.func)
        keywords = {name: self._plain(value) for name, value in classes.options_of(node).items()}
        if isinstance(function, ExternalName):
            return _FUNCTIONS[function.name](*map(self._plain, node.args), **keywords)
        if classes.is_class(function) and not node.args:  # A config, as the JSON that gives it.
            return keywords
        if isinstance(function, SourceDefinition) and isinstance(function.node, ast.FunctionDef):
            parameters = [parameter.arg for parameter in function.node.args.args]
            arguments = dict(zip(parameters, self._items(node.args), strict=False)) | keywords
            unset = {name: Computed(name) for name in parameters}
            returned = self._inside(function.module, unset | arguments)._run(function.node.body)
            return None if returned is _DID_NOT_RETURN else returned
        if callable(function):  # One that the caller put in `names`.
            return function(*self._items(node.args))
        raise NotConstant

    def _run(self, body: list[ast.stmt]) -> Any:
        for statement in body:
            if isinstance(statement, ast.Return):
                return self._constant(statement.value) if statement.value else None
            if isinstance(statement, ast.If):
                returned = self._run(statement.body if self._plain(statement.test) else statement.orelse)
                if returned is not _DID_NOT_RETURN:
                    return returned
            elif assigned := assignment(statement):
                self.names[assigned[0]] = self.value(assigned[1])
            elif not isinstance(statement, ast.Expr | ast.Import | ast.ImportFrom):
                raise NotConstant
        return _DID_NOT_RETURN
