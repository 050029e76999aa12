"""What a `try` or a `suppress` around a broken line makes of the exception."""

import ast
from collections.abc import Iterator
from typing import Literal

from vllm_fork.drift.model import names
from vllm_fork.drift.model.scopes import CodeScope
from vllm_fork.drift.model.world import PACKAGE, World
from vllm_fork.drift.move import Hit, Move
from vllm_fork.drift.syntax.nodes import end, in_block, last_name, names_in

# "reports" is to give up and log it as an error, which shows that the authors did not expect it.
Outcome = Literal["recovers", "gives up", "reports", "fails"]
_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_CATCH_ALL = {"Exception", "BaseException", ""}
_EXITS = {"exit", "_exit", "quit", "abort", "fail"}
_REPORTS = {"error", "exception", "critical", "fatal"}
_NOTES = {"debug", "info", "warning", "warn", "warning_once", "info_once", "print", "print_exc", *_REPORTS}
_Import = ast.Import | ast.ImportFrom


def outcome_at(hit: Hit, scope: CodeScope, position: int) -> Outcome | None:
    """None if nothing in this scope catches it."""
    move = hit.unit.move
    catching = _IMPORT_ERRORS | _CATCH_ALL if hit.raises == "ImportError" else {hit.raises or "?"}
    outcome: Outcome | None = None
    for node in sorted(scope.nodes.of(ast.Try), key=lambda each: -each.lineno):
        if _is_other_releases_branch(move, scope, node, position, catching):
            return "recovers"
        handler = next((each for each in node.handlers if names_in(each.type) & catching), None)
        if handler and in_block(node.body, position) and outcome in (None, "fails"):
            outcome = _outcome_of(hit, scope, node, handler)
    for block in scope.nodes.of(ast.With):
        for call in (item.context_expr for item in block.items if in_block(block.body, position)):
            expects = isinstance(call, ast.Call) and any(names_in(arg) & catching for arg in call.args)
            if expects and last_name(call) == "raises":
                return "recovers"
            if expects and last_name(call) == "suppress":
                return outcome or _giving_up(hit, scope)
    return outcome


def _imports_in(block: list[ast.stmt]) -> Iterator[_Import]:
    return (node for node in block if isinstance(node, _Import))


def _fails(world: World, scope: CodeScope, block: list[ast.stmt]) -> bool:
    return any(names.import_works(world, scope, node) is False for node in _imports_in(block))


def is_about_something_else(move: Move, scope: CodeScope, handler: ast.ExceptHandler) -> bool:
    """Whether it only catches imports that the choice between the two releases cannot fail."""
    body = next((node.body for node in scope.nodes.of(ast.Try) if handler in node.handlers), [])
    outcomes = {
        names.import_works(world, scope, node) for node in _imports_in(body) for world in (move.old, move.new)
    }
    others = [node for node in body if not isinstance(node, _Import)]
    if outcomes == {None} and names_in(handler.type) <= _IMPORT_ERRORS:
        return not any(PACKAGE in ast.unparse(node).lower() for node in others)
    return bool(outcomes) and False not in outcomes and all(map(_cannot_fail, others))


def _cannot_fail(node: ast.stmt) -> bool:
    return is_idle(node) or isinstance(getattr(node, "value", None), ast.Name)


def may_tell_releases_apart(move: Move, scope: CodeScope, node: ast.Try) -> bool:
    """Whether it catches the failure of a lookup, or of an import that one of the two releases lacks."""
    caught = {name for handler in node.handlers for name in names_in(handler.type)}
    imports = list(_imports_in(node.body))
    if "AttributeError" in caught or (caught & _IMPORT_ERRORS and not imports):
        return True
    return bool(caught & _IMPORT_ERRORS) and any(_fails(w, scope, node.body) for w in (move.old, move.new))


def _is_other_releases_branch(
    move: Move, scope: CodeScope, node: ast.Try, position: int, catching: set[str]
) -> bool:
    """Whether the position is in a part of the `try` that the new release may never reach."""
    for handler in node.handlers:
        caught = names_in(handler.type)
        if not caught & (_IMPORT_ERRORS | _CATCH_ALL | catching):
            continue
        fails = _fails(move.new, scope, node.body)
        earlier = [statement for statement in node.body if end(statement) < position]
        if in_block(node.body, position) and _fails(move.new, scope, earlier):
            # A later import is broken in its own right, unless the handler has another way.
            return "ImportError" not in catching or not isinstance(handler.body[-1], ast.Raise)
        if not caught & (_IMPORT_ERRORS | catching):
            continue
        if in_block(handler.body, position):
            return not fails
        if in_block(node.orelse, position):
            return fails or not caught & _IMPORT_ERRORS or _fails(move.old, scope, node.body)
    return False


def _calls_in(block: list[ast.stmt]) -> set[str]:
    return {last_name(node.value) for node in block if isinstance(node, ast.Expr)}


def is_idle(node: ast.stmt) -> bool:
    """Whether the statement does none of the work that failed."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant) or last_name(node.value) in _NOTES
    if isinstance(node, ast.Return | ast.Assign | ast.AnnAssign):
        return (
            node.value is None or isinstance(node.value, ast.Constant) or ast.unparse(node.value) in "()[]{}"
        )
    return isinstance(node, ast.Pass | ast.Continue | ast.Break)


def _outcome_of(hit: Hit, scope: CodeScope, node: ast.Try, handler: ast.ExceptHandler) -> Outcome:
    body = handler.body
    if (
        isinstance(body[-1], ast.Raise)
        or _calls_in(body[-1:]) & _EXITS
        or "parser.error(" in ast.unparse(body[-1])
    ):
        return "fails"
    if hit.raises != "ImportError":
        return "recovers"
    if _fails(hit.unit.move.new, scope, body):
        return "fails"  # The fallback is for a release that is older still.
    if not all(map(is_idle, body)):
        return "recovers"
    outcome = _giving_up(hit, scope)
    return "reports" if outcome == "gives up" and _calls_in(body) & _REPORTS else outcome


def _giving_up(hit: Hit, scope: CodeScope) -> Outcome:
    """It recovers all the same if the scope also tries an import that only the new release has."""
    if hit.raises != "ImportError":
        return "recovers"
    move = hit.unit.move
    imports: list[_Import] = [*scope.nodes.of(ast.ImportFrom), *scope.nodes.of(ast.Import)]
    for node in imports:
        if names.import_works(move.new, scope, node) and names.import_works(move.old, scope, node) is False:
            return "recovers"
    return "gives up"
