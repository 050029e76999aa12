"""Whether downstream code already allows for the change: a version check, a feature probe, a handler."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from vllm_fork.drift import conditions, dispatch, dotted, handlers
from vllm_fork.drift.model import names
from vllm_fork.drift.model.inference import infer, literals
from vllm_fork.drift.model.scopes import Class, CodeScope, Function, ModuleScope
from vllm_fork.drift.model.values import Callee, ClassRef, class_of
from vllm_fork.drift.model.world import PACKAGE
from vllm_fork.drift.move import Hit
from vllm_fork.drift.syntax.nodes import (
    EVERYWHERE,
    Located,
    end,
    in_block,
    last_name,
    names_in,
    start,
    string_of,
)

_VERSION = re.compile(r"version|(^|_)vllm_(is_)?(ge|gt|le|lt|eq|v?\d)|^is_vllm", re.I)
_INTROSPECTION = {
    *("signature", "getfullargspec", "getsource", "iscoroutinefunction", "supports_kw"),
    *("fields", "co_varnames", "__dataclass_fields__", "model_fields", "_fields", "__members__"),
}
_PROBED_FOR = {"ImportError", "ModuleNotFoundError", "AttributeError", "TypeError"}
_MAX_HOPS = 3


def is_guarded(hit: Hit) -> bool:
    return past_guards(hit) is None


def past_guards(hit: Hit) -> Hit | None:
    """None if the code allows for the change. A handler that only hides it leaves a warning."""
    scope: CodeScope | None = hit.unit.new
    position = end(hit.node) - 1 if isinstance(hit.node, ast.Attribute) else start(hit.node)
    outcome = None
    while scope:
        guards = _Guards(hit, scope, position)
        if guards.apply():
            return None
        outcome = outcome or handlers.outcome_at(hit, scope, position)
        if outcome == "recovers":
            return None
        if isinstance(scope, Class | Function):
            position = scope.first_line << 20 | 0xFFF
        scope = scope.parent
    if outcome in (None, "fails"):
        return _past_dispatch(hit)
    message = f"{hit.message} A handler catches the {hit.raises}, and goes on without it."
    return replace(hit, message=message, severity="warning" if outcome == "gives up" else hit.severity)


def _past_dispatch(hit: Hit) -> Hit:
    """A check around the callers or the importers most likely allows for the change."""
    move = hit.unit.move
    if hit.severity == "warning" or move.is_fork:
        return hit
    if dispatch.is_superseded(move, hit.unit.new.module):
        why = "By its path, this file is for an earlier release."
    elif _is_reached_only_under_guards(hit, hit.unit.new, _MAX_HOPS) or _is_in_guarded_folder(hit):
        why = "Only code under a check of vLLM's version or features leads here."
    else:
        return hit
    return replace(hit, message=f"{hit.message} {why}", severity="warning")


def _is_in_guarded_folder(hit: Hit) -> bool:
    imports = list(dispatch.imports_into_release_folder(hit.unit.move, hit.unit.new.module))
    return bool(imports) and all(_Guards(hit, *each).enclose() for each in imports)


def _references(hit: Hit, scope: CodeScope) -> Iterator[dispatch.Mention]:
    """One at a time, since the first usually settles the question."""
    if isinstance(scope, Function):
        yield from dispatch.uses_of(hit.unit.move, scope)
    elif isinstance(scope, ModuleScope):
        yield from dispatch.imports_of(hit.unit.move, scope)


def _is_reached_only_under_guards(hit: Hit, scope: CodeScope, hops: int) -> bool:
    def is_under_guard(reference: dispatch.Mention) -> bool:
        if _Guards(hit, *reference).enclose():
            return True
        caller = reference.scope
        return hops > 1 and isinstance(caller, Function) and _is_reached_only_under_guards(hit, caller, 1)

    references = _references(hit, scope)
    first = next(references, None)
    if first and is_under_guard(first) and all(map(is_under_guard, references)):
        return True
    return scope.parent is not None and _is_reached_only_under_guards(hit, scope.parent, hops)


def _holds(node: Located, position: int) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return False
    return start(node) <= position <= end(node) | (0xFFF if isinstance(node, ast.stmt) else 0)


def _leaves(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    skips = isinstance(last, ast.Expr) and last_name(last.value) in ("skip", "xfail", "exit", "skipTest")
    return skips or isinstance(last, ast.Return | ast.Raise | ast.Continue | ast.Break)


def _is_other_way(block: list[ast.stmt]) -> bool:
    return isinstance(block[-1], ast.Return) and not all(map(handlers.is_idle, block))


def _is_about_another_version(test: ast.AST) -> bool:
    """`version == "v1"` or `fa_version >= 3`, which no release of vLLM is."""
    if not isinstance(test, ast.Compare) or not isinstance(test.left, ast.Name | ast.Attribute):
        return False
    subject = ast.unparse(test.left).lower()
    bound = test.comparators[0]
    if not subject.endswith("version") or re.search(f"{PACKAGE}|minor", subject):
        return False
    return isinstance(bound, ast.Constant) and bool(re.fullmatch(r"v?\d", str(bound.value)))


def _works_on_both(node: ast.AST) -> bool:
    """Such as `x.new if hasattr(x, "new") else x.old`, whose value does not tell the releases apart."""
    if isinstance(node, ast.IfExp):
        is_choice = isinstance(node.body, ast.Attribute) and isinstance(node.orelse, ast.Attribute)
        return is_choice and last_name(node.test) == "hasattr"
    if isinstance(node, ast.Call) and last_name(node) == "getattr" and len(node.args) == 3:
        return isinstance(node.args[2], ast.Attribute) or last_name(node.args[2]) == "getattr"
    return isinstance(node, ast.keyword) and node.arg is None


def _deciding_parts(test: ast.AST) -> Iterator[ast.AST]:
    parts = [test]
    for node in parts:
        if not _works_on_both(node):
            yield node
            parts += ast.iter_child_nodes(node)


class _Guards:
    def __init__(self, hit: Hit, scope: CodeScope, position: int) -> None:
        self.hit = hit
        self.scope = scope
        self.position = position
        self.move = hit.unit.move

    def apply(self) -> bool:
        if self._is_dead() or any(self._is_guard(test, needed) for test, needed in self._branches()):
            return True
        marks = (mark for mark in self._marks() if not self._outcome(mark))
        return any(self._probes(self.scope, mark, 0) for mark in marks)

    def enclose(self) -> bool:
        """An early exit counts only if it does the work another way. Else it refuses an untested release."""
        for node in self.scope.nodes.of(ast.If):
            needed = in_block(node.body, self.position)
            is_passed_over = _is_other_way(node.body) and self._follows(node)
            if not needed and not in_block(node.orelse, self.position) and not is_passed_over:
                continue
            if last_name(node.test) == "TYPE_CHECKING":
                continue  # It imports the module for no one.
            if self._rules_out(node.test, needed):
                return True
        if any(self._rules_out(test, True) for test in self._cases()):
            return True
        choices = (each for each in self.scope.nodes.of(ast.IfExp) if _holds(each, self.position))
        return any(
            self._rules_out(choice.test, _holds(choice.body, self.position))
            for choice in choices
            if not _holds(choice.test, self.position)
        )

    def _rules_out(self, test: ast.expr, needed: bool) -> bool:
        return self._outcome(test) is (not needed) or self._is_guard(test, needed)

    def _is_dead(self) -> bool:
        """Whether the position lies in a branch that the new release does not take."""
        return any(self._outcome(test) is (not needed) for test, needed in self._branches())

    def _branches(self) -> Iterator[tuple[ast.expr, bool]]:
        """Each test on the way to the position, and the outcome that leads there."""
        nodes = self.scope.nodes
        position = self.position
        for node in nodes.of(ast.If):
            if in_block(node.body, position):
                yield node.test, True
            elif self._follows(node) and not self._refuses_new_release(node):
                yield node.test, not in_block(node.orelse, position) and not _leaves(node.body)
        yield from ((test, True) for test in self._cases())
        for choice in nodes.of(ast.IfExp):
            if _holds(choice, position) and not _holds(choice.test, position):
                yield choice.test, _holds(choice.body, position)
        for chain in nodes.of(ast.BoolOp):
            earlier = [part for part in chain.values if _holds(chain, position) and end(part) < position]
            yield from ((part, isinstance(chain.op, ast.And)) for part in earlier)

    def _cases(self) -> Iterator[ast.expr]:
        """Each `case VALUE:` around the position, as the comparison that it makes."""
        for match in self.scope.nodes.of(ast.Match):
            for case in (each for each in match.cases if in_block(each.body, self.position)):
                patterns = case.pattern.patterns if isinstance(case.pattern, ast.MatchOr) else [case.pattern]
                values = [pattern.value for pattern in patterns if isinstance(pattern, ast.MatchValue)]
                if len(values) == len(patterns):
                    tests: list[ast.expr] = [
                        ast.Compare(match.subject, [ast.Eq()], [each]) for each in values
                    ]
                    yield ast.BoolOp(ast.Or(), tests)

    def _refuses_new_release(self, node: ast.If) -> bool:
        """`if version > TESTED: raise` is lifted with the upgrade, and what follows it must then work."""
        if not isinstance(node.body[-1], ast.Raise) or node.orelse:
            return False
        outcome = self._outcome(node.test)
        if outcome is None:  # The new release is refused, or else it meets what follows.
            return not is_test(self.scope.module)
        return outcome and conditions.outcome_before(self.move, self.scope, node.test) is not True

    def _marks(self) -> Iterator[ast.expr]:
        """Those that may skip a test."""
        if isinstance(self.scope, Class | Function):
            yield from (node for node in self.scope.node.decorator_list if last_name(node) != "parametrize")
        marks = self.scope.bindings.names.get("pytestmark", [])
        yield from (mark.node for mark in marks if isinstance(mark.node, ast.expr))

    def _follows(self, node: ast.If) -> bool:
        """Whether the position is in its `else`, or later in the block that one of its branches leaves."""
        if in_block(node.orelse, self.position):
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
        return all(in_block(block, self.position) for block in around)

    def _outcome(self, test: ast.AST) -> bool | None:
        return conditions.outcome(self.move, self.scope, test)

    def _is_guard(self, test: ast.expr, needed: bool) -> bool:
        if last_name(test) == "TYPE_CHECKING":
            return needed
        if self._outcome(test) is not None:
            return False
        if isinstance(test, ast.BoolOp):
            return any(self._is_guard(part, needed) for part in test.values)
        if isinstance(test, ast.UnaryOp):
            return self._is_guard(test.operand, not needed)
        return self._probes(self.scope, test, 0) and self._new_answer(test) is not needed

    def _new_answer(self, test: ast.expr) -> bool | None:
        """Of `hasattr(instance, "name")`, if it differs from the old release's."""
        if not isinstance(test, ast.Call) or last_name(test) != "hasattr" or len(test.args) != 2:
            return None
        name = string_of(test.args[1])
        if name is None or self.scope is not self.hit.unit.new:
            return None
        had, has = (
            {dotted.has(value, name) for value in values if class_of(value)}
            for values in self.hit.unit.infer(test.args[0])
        )
        if had == {True} and has == {False}:
            return False
        return True if had == {False} and has == {True} else None

    def _probes(self, scope: CodeScope, test: ast.AST, hops: int) -> bool:
        if _is_about_another_version(test):
            return False
        for node in _deciding_parts(test):
            if isinstance(node, ast.Call) and last_name(node.func) in ("hasattr", "getattr"):
                if self._is_feature_probe(scope, node):
                    return True
            elif isinstance(node, ast.Call) and last_name(node.func) == "find_spec" and node.args:
                name = string_of(node.args[0])
                if name is None or name.startswith(f"{PACKAGE}."):
                    return True
            elif isinstance(node, ast.Name | ast.Attribute):
                name = last_name(node)
                if name in _INTROSPECTION:
                    return True
                if _VERSION.search(name) and not conditions.OTHER_VERSION.search(ast.unparse(node)):
                    return ast.unparse(node) != "sys.version_info"
                if hops < _MAX_HOPS and self._stands_for_probe(scope, node, hops):
                    return True
        return False

    def _is_feature_probe(self, scope: CodeScope, call: ast.Call) -> bool:
        if len(call.args) < 2 or (last_name(call.func) == "getattr" and len(call.args) < 3):
            return False
        asked = literals(infer(scope, call.args[1]))
        name = asked[0] if len(asked) == 1 else None
        if name == self.hit.symbol.rpartition(".")[2] or is_test(scope.module):
            return True
        for value in infer(scope, call.args[0]):
            holder = value if isinstance(value, ModuleScope) else class_of(value)
            if isinstance(value, ModuleScope | ClassRef) and holder and holder.upstream:
                # A mark such as `_is_patched`, which neither release has, tells nothing about them.
                path = f"{holder.symbol}.{name}"
                answers = {dotted.follow(world, path).exists for world in (self.move.old, self.move.new)}
                return not name or answers not in ({True}, {False})
        unit = self.hit.unit
        if name and scope is unit.new:
            olds, news = unit.infer(call.args[0])
            if not olds or not news:
                return False
            had = any(dotted.has(value, name) for value in olds)
            has = any(dotted.has(value, name) for value in news)
            return had != has and self._governs(call, has)
        return False

    def _governs(self, probe: ast.Call, is_in_new: bool) -> bool:
        branches = [node.body for node in self.scope.nodes.of(ast.If) if _holds(node.test, start(probe))]
        if last_name(probe.func) == "hasattr" or any(in_block(body, self.position) for body in branches):
            return True
        # A getattr says nothing of later lines if it now gives its default, or only skips some objects.
        return is_in_new and not any(all(map(handlers.is_idle, body)) for body in branches)

    def _stands_for_probe(self, scope: CodeScope, node: ast.Name | ast.Attribute, hops: int) -> bool:
        """A flag or a small helper that holds the answer of one."""
        for value in infer(scope, node):
            if isinstance(value, Callee) and (not value.function.upstream or is_test(value.function.module)):
                helper = value.function
                body = helper.body if helper.last_line - helper.first_line < 25 else []
                attempts = helper.nodes.of(ast.Try) if body else []
                if any(handlers.may_tell_releases_apart(self.move, helper, each) for each in attempts):
                    return True
                if any(self._probes(helper, part, hops + 1) for part in body):
                    return True
        if isinstance(node, ast.Attribute):
            holder = next(
                (value for value in infer(scope, node.value) if isinstance(value, ModuleScope)), None
            )
            return bool(holder and not holder.upstream and self._flag(holder, node.attr, EVERYWHERE, hops))
        return self._flag(scope, node.id, start(node), hops)

    def _flag(self, scope: CodeScope, name: str, position: int, hops: int) -> bool:
        home, bindings = names.binder(scope, name, position) or (scope, [])
        for binding in bindings:
            node = binding.node.value if isinstance(binding.node, ast.AnnAssign) else binding.node
            if isinstance(node, ast.Constant):
                for handler in home.nodes.of(ast.ExceptHandler):
                    probing = isinstance(home, ModuleScope) or names_in(handler.type) & _PROBED_FOR
                    is_set_there = in_block(handler.body, binding.since)
                    if (
                        probing
                        and is_set_there
                        and not handlers.is_about_something_else(self.move, home, handler)
                    ):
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


def is_test(module: ModuleScope) -> bool:
    return bool(re.search(r"(^|/)(tests?/|test_[^/]*$|conftest\.py$)", module.path))
