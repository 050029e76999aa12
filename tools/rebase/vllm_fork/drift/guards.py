"""Whether downstream code already allows for the change: a version check, a feature probe, a handler."""

import ast
import re
from collections.abc import Iterator

from vllm_fork.drift import dotted
from vllm_fork.drift.model import names
from vllm_fork.drift.model.inference import infer
from vllm_fork.drift.model.scopes import Class, Function, Module, Scope
from vllm_fork.drift.model.values import Callee, ClassRef, class_of
from vllm_fork.drift.move import Hit
from vllm_fork.drift.syntax.nodes import EVERYWHERE, Located, end, last_name, start, string_of

_VERSION = re.compile(r"version|(^|_)vllm_(is_)?(ge|gt|le|lt|eq|v?\d)|^is_vllm", re.I)
_OTHER_VERSION = re.compile(
    r"torch|cuda|rocm|hip|soc|cann|triton|transformers|python|quant|driver|conversion|weight|attn|api_|schema",
    re.I,
)
_INTROSPECTION = {
    *("signature", "getfullargspec", "getsource", "find_spec", "iscoroutinefunction", "supports_kw"),
    *("fields", "co_varnames", "__dataclass_fields__", "model_fields", "_fields", "__members__"),
}
_CATCHES = {"ImportError": {"ImportError", "ModuleNotFoundError", "Exception", "BaseException", ""}}
_PROBED_FOR = {"ImportError", "ModuleNotFoundError", "AttributeError", "TypeError"}
_MAX_HOPS = 3


def is_guarded(hit: Hit) -> bool:
    scope: Scope | None = hit.unit.new
    position = start(hit.node) if not isinstance(hit.node, ast.Attribute) else end(hit.node) - 1
    while scope:
        if _Guards(hit, scope, position).apply():
            return True
        if isinstance(scope, Class | Function):
            position = scope.first_line << 20 | 0xFFF
        scope = scope.parent
    return False


def _holds(node: Located, position: int) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return False
    return start(node) <= position <= end(node) | (0xFFF if isinstance(node, ast.stmt) else 0)


def _in_block(block: list[ast.stmt], position: int) -> bool:
    return bool(block) and start(block[0]) <= position <= end(block[-1]) | 0xFFF


def _leaves(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    skips = isinstance(last, ast.Expr) and last_name(last.value) in ("skip", "xfail", "exit", "skipTest")
    return skips or isinstance(last, ast.Return | ast.Raise | ast.Continue | ast.Break)


def _names_in(node: ast.AST | None) -> set[str]:
    return {last_name(part) for part in (node.elts if isinstance(node, ast.Tuple) else [node])}


class _Guards:
    def __init__(self, hit: Hit, scope: Scope, position: int) -> None:
        self.hit, self.scope, self.position = hit, scope, position
        self.move = hit.unit.move

    def apply(self) -> bool:
        return (
            self._handled()
            or self._is_dead()
            or any(self._probes(self.scope, test, 0) for test in self._tests())
        )

    def _handled(self) -> bool:
        raised, nodes = self.hit.raises, self.scope.nodes
        catching = _CATCHES.get(raised or "", {raised})
        for node in nodes.of(ast.Try):
            for handler in node.handlers:
                caught = _names_in(handler.type)
                depends = _in_block(handler.body, self.position) or _in_block(node.orelse, self.position)
                if depends and caught & {"ImportError", "ModuleNotFoundError"}:
                    return True
                recovers = not isinstance(handler.body[-1], ast.Raise)
                if caught & catching and (depends or (recovers and _in_block(node.body, self.position))):
                    return True
        managers = (
            item.context_expr
            for block in nodes.of(ast.With)
            if _in_block(block.body, self.position)
            for item in block.items
        )
        expecting = (
            call
            for call in managers
            if isinstance(call, ast.Call) and last_name(call) in ("suppress", "raises")
        )
        return any(_names_in(arg) & catching for call in expecting for arg in call.args)

    def _is_dead(self) -> bool:
        """Whether the position lies in a branch that neither release takes."""
        nodes, position = self.scope.nodes, self.position
        branches = [
            (n.test, _in_block(n.body, position), _in_block(n.orelse, position)) for n in nodes.of(ast.If)
        ]
        branches += [
            (n.test, _holds(n.body, position), _holds(n.orelse, position)) for n in nodes.of(ast.IfExp)
        ]
        branches += [
            (n.values[0], isinstance(n.op, ast.And) and _holds(n, position), False)
            for n in nodes.of(ast.BoolOp)
        ]
        return any((body or orelse) and self._outcome(test) is orelse for test, body, orelse in branches)

    def _tests(self) -> Iterator[ast.expr]:
        """Each condition that decides whether the position is reached."""
        nodes, position = self.scope.nodes, self.position
        for node in nodes.of(ast.If):
            if _in_block(node.body, position) or (
                last_name(node.test) != "TYPE_CHECKING" and self._follows(node)
            ):
                yield node.test
        yield from (
            n.test for n in nodes.of(ast.IfExp) if _holds(n, position) and not _holds(n.test, position)
        )
        for chain in nodes.of(ast.BoolOp):
            if _holds(chain, position):
                yield from (part for part in chain.values if end(part) < position)
        if isinstance(self.scope, Class | Function):
            yield from (node for node in self.scope.node.decorator_list if last_name(node) != "parametrize")
        marks = self.scope.bindings.names.get("pytestmark", [])
        yield from (mark.node for mark in marks if isinstance(mark.node, ast.expr))

    def _follows(self, node: ast.If) -> bool:
        """Whether the position is in its `else`, or later in the block that one of its branches leaves."""
        if _in_block(node.orelse, self.position):
            return True
        if self.position < end(node) or not (_leaves(node.body) or _leaves(node.orelse)):
            return False
        nodes = self.scope.nodes
        outer: list[ast.If | ast.For | ast.While] = [
            *nodes.of(ast.If),
            *nodes.of(ast.For),
            *nodes.of(ast.While),
        ]
        around = (block for other in outer for block in (other.body, other.orelse) if node in block)
        return all(_in_block(block, self.position) for block in around)

    def _outcome(self, test: ast.AST) -> bool | None:
        """`version_is("0.29.0")` is false in both releases of any other move, and so guards no `else`."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            outcome = self._outcome(test.operand)
            return None if outcome is None else not outcome
        if isinstance(test, ast.BoolOp):
            outcomes, decisive = set(map(self._outcome, test.values)), isinstance(test.op, ast.Or)
            return decisive if decisive in outcomes else None if None in outcomes else not decisive
        if isinstance(test, ast.Call) and last_name(test).endswith("version_is") and len(test.args) == 1:
            named = string_of(test.args[0])
            if named and f"v{named.lstrip('v')}" not in (self.move.old.tag, self.move.new.tag):
                return False
        return None

    def _probes(self, scope: Scope, test: ast.AST, hops: int) -> bool:
        nodes = list(ast.walk(test))
        settled = {part for node in nodes if self._outcome(node) is not None for part in ast.walk(node)}
        for node in (node for node in nodes if node not in settled):
            if isinstance(node, ast.Call) and last_name(node.func) in ("hasattr", "getattr"):
                if self._is_feature_probe(scope, node):
                    return True
            elif isinstance(node, ast.Name | ast.Attribute):
                name = last_name(node)
                if name in _INTROSPECTION or (name == "TYPE_CHECKING" and not hops):
                    return True
                if _VERSION.search(name) and not _OTHER_VERSION.search(ast.unparse(node)):
                    return ast.unparse(node) != "sys.version_info"
                if hops < _MAX_HOPS and self._stands_for_probe(scope, node, hops):
                    return True
        return False

    def _is_feature_probe(self, scope: Scope, call: ast.Call) -> bool:
        if len(call.args) < 2 or (last_name(call.func) == "getattr" and len(call.args) < 3):
            return False
        name = string_of(call.args[1])
        if name == self.hit.symbol.rpartition(".")[2] or is_test(scope.module):
            return True
        for value in infer(scope, call.args[0]):
            holder = value if isinstance(value, Module) else class_of(value)
            if isinstance(value, Module | ClassRef) and holder and holder.upstream:
                return last_name(call.func) == "hasattr" or not (name and dotted.has(value, name))
        unit = self.hit.unit
        if name and scope is unit.new:
            olds, news = unit.infer(call.args[0])
            had, has = (any(dotted.has(value, name) for value in values) for values in (olds, news))
            # A getattr that now gives its default closes its own branch, and says nothing of later lines.
            governs = last_name(call.func) == "hasattr" or has or self._is_under(call)
            return had != has and governs
        return False

    def _is_under(self, call: ast.Call) -> bool:
        branches = (node for node in self.scope.nodes.of(ast.If) if _holds(node.test, start(call)))
        return any(_in_block(node.body, self.position) for node in branches)

    def _stands_for_probe(self, scope: Scope, node: ast.Name | ast.Attribute, hops: int) -> bool:
        """A flag or a small helper that holds the answer of one."""
        for value in infer(scope, node):
            if isinstance(value, Callee) and (not value.function.upstream or is_test(value.function.module)):
                helper = value.function
                body = helper.body if helper.last_line - helper.first_line < 25 else []
                handlers = helper.nodes.of(ast.ExceptHandler) if body else []
                if any(_names_in(handler.type) & _PROBED_FOR - {"TypeError"} for handler in handlers):
                    return True
                if any(self._probes(helper, part, hops + 1) for part in body):
                    return True
        if isinstance(node, ast.Attribute):
            holder = next((value for value in infer(scope, node.value) if isinstance(value, Module)), None)
            return bool(holder and not holder.upstream and self._flag(holder, node.attr, EVERYWHERE, hops))
        return self._flag(scope, node.id, start(node), hops)

    def _flag(self, scope: Scope, name: str, position: int, hops: int) -> bool:
        home, bindings = names.binder(scope, name, position) or (scope, [])
        for binding in bindings:
            node = binding.node.value if isinstance(binding.node, ast.AnnAssign) else binding.node
            for handler in home.nodes.of(ast.ExceptHandler) if isinstance(node, ast.Constant) else ():
                probing = isinstance(home, Module) or _names_in(handler.type) & _PROBED_FOR
                if probing and _in_block(handler.body, binding.since):
                    return True
            if isinstance(node, ast.expr) and self._probes(home, node, hops + 1):
                return True
            if isinstance(node, ast.ImportFrom) and binding.alias and hops < _MAX_HOPS:
                origin = home.module.world.module(home.module.absolute(node))
                if (
                    origin
                    and not origin.upstream
                    and self._flag(origin, binding.alias.name, EVERYWHERE, hops + 1)
                ):
                    return True
        return False


def is_test(module: Module) -> bool:
    return bool(re.search(r"(^|/)(tests?/|test_[^/]*$|conftest\.py$)", module.path))
