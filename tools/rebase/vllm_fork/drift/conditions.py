"""How a condition on vLLM's version or features comes out in the new release.

`if vllm_version >= "0.11":` guards nothing against a release that passes it, and its `else` is dead there.
"""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from vllm_fork.drift import dotted
from vllm_fork.drift.model import classes, names, signatures
from vllm_fork.drift.model.inference import infer, literals
from vllm_fork.drift.model.scopes import Class, CodeScope, ModuleScope
from vllm_fork.drift.model.values import Callee, ClassRef
from vllm_fork.drift.model.world import PACKAGE, World
from vllm_fork.drift.move import Move
from vllm_fork.drift.syntax.nodes import EVERYWHERE, is_constant, last_name, start, string_of

_Compare = Callable[[Any, Any], bool]
_OPERATORS: dict[type, _Compare] = {
    ast.GtE: operator.ge,
    ast.Gt: operator.gt,
    ast.LtE: operator.le,
    ast.Lt: operator.lt,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
# By the end of a helper's name, or by its keyword.
_WORDS: dict[str, _Compare] = {
    "version_is": operator.eq,
    "_ge": operator.ge,
    "_gte": operator.ge,
    "at_least": operator.ge,
    "min_version": operator.ge,
    "_gt": operator.gt,
    "_le": operator.le,
    "max_version": operator.le,
    "_lt": operator.lt,
}
_IS_INSTALLED = re.compile(rf"_*(is_|has_){PACKAGE}(_available|_installed)?", re.I)
OTHER_VERSION = re.compile(
    r"torch|cuda|rocm|hip|soc|cann|triton|transformers|python|quant|driver|conversion|weight|attn|api_|schema"
    r"|model_|policy|lora|adapter|protocol|format|checkpoint|ckpt|cache_|ray_|jax|peft|trl|sglang",
    re.I,
)
_BUILT_VERSION = re.compile(r"""version = ['"](\d[\d.]*)['"+]""")
_MAX_HOPS = 3


def outcome(move: Move, scope: CodeScope, test: ast.AST, hops: int = 0) -> bool | None:
    """None if it is about something else, or cannot be told."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        inner = outcome(move, scope, test.operand, hops)
        return None if inner is None else not inner
    if isinstance(test, ast.BoolOp):
        outcomes = {outcome(move, scope, part, hops) for part in test.values}
        decisive = isinstance(test.op, ast.Or)
        if decisive in outcomes:
            return decisive
        return None if None in outcomes else not decisive
    if isinstance(test, ast.Compare):
        return _of_comparison(move, scope, test)
    if isinstance(test, ast.Call) and (known := _of_call(move, scope, test)) is not None:
        return known
    meaning = _meaning(scope, test) if hops < _MAX_HOPS else None
    return outcome(move, *meaning, hops + 1) if meaning else None


def outcome_before(move: Move, scope: CodeScope, test: ast.AST) -> bool | None:
    """In the old release."""
    return outcome(replace(move, new=move.old), scope, test)


def _meaning(scope: CodeScope, node: ast.AST) -> tuple[CodeScope, ast.expr] | None:
    """What a downstream flag is set to, or what a one-line helper returns."""
    if isinstance(node, ast.Call) and not node.args and not node.keywords:
        for value in infer(scope, node.func):
            if isinstance(value, Callee) and not value.function.upstream:
                *docstring, last = value.function.body
                is_short = all(isinstance(each, ast.Expr) for each in docstring)
                if is_short and isinstance(last, ast.Return) and last.value:
                    return value.function, last.value
    if not isinstance(node, ast.Name):
        return None
    home, bindings = names.binder(scope, node.id, start(node)) or (scope, [])
    if len(bindings) == 1 and isinstance(bindings[0].node, ast.ImportFrom) and bindings[0].alias:
        origin = home.module.world.module(home.module.absolute(bindings[0].node))
        if origin is None or origin.upstream:
            return None
        home = origin
        bindings = origin.bindings.reaching(bindings[0].alias.name, EVERYWHERE)
    if len(bindings) != 1 or bindings[0].steps or bindings[0].kind not in ("value", "declared"):
        return None
    source = bindings[0].node
    assigned = source.value if isinstance(source, ast.AnnAssign) else source
    return (home, assigned) if isinstance(assigned, ast.expr) else None


def _version(text: str | None) -> Version | None:
    try:
        return Version(text or "")
    except InvalidVersion:
        return None


def _version_of(world: World) -> Version | None:
    """An installed release has its version in a file. A development build's says too little."""
    if tagged := _version(world.tag):
        return tagged
    built = world.module(f"{PACKAGE}._version")
    written = _BUILT_VERSION.search(built.source.text) if built else None
    return _version(written[1]) if written else None


def _literal(scope: CodeScope, node: ast.expr) -> Version | None:
    """`"0.11"`, `Version("0.11")`, `(0, 11)`, or a constant that holds one."""
    node = _followed(scope, node)[1]
    if isinstance(node, ast.Call) and len(node.args) == 1:
        node = node.args[0]
    if isinstance(node, ast.Tuple):
        return _version(".".join(map(ast.unparse, node.elts)))
    return _version(string_of(node))


def _is_the_version(scope: CodeScope, node: ast.expr, hops: int = 0) -> bool:
    text = ast.unparse(node).lower()
    # Not a plugin's own, such as `vllm_ascend.__version__`.
    if re.search(rf"""{PACKAGE}(\.(version\.)?__version|_ver|["'])""", text):
        return True
    if hops < _MAX_HOPS:
        for part in ast.walk(node):
            meaning = _meaning(scope, part)
            if meaning and _is_the_version(*meaning, hops + 1):
                return True
    return False


def _in_new(move: Move, compare: _Compare, bound: Version) -> bool | None:
    new = _version_of(move.new)
    if new is None:  # A commit or a checkout, which is taken to be later than the old release.
        old = _version_of(move.old)
        return compare(old, bound) if old and bound < old else None
    # As in `version[:2] == (0, 30)`, a short bound may be compared with as short a version.
    shortened = Version(".".join(map(str, new.release[: len(bound.release)])))
    return compare(new, bound) if compare(new, bound) == compare(shortened, bound) else None


def _of_search(move: Move, node: ast.AST) -> bool | None:
    """Whether `find_spec("vllm...")` finds it."""
    if not isinstance(node, ast.Call) or last_name(node) != "find_spec" or len(node.args) != 1:
        return None
    name = string_of(node.args[0]) or ""
    if name.partition(".")[0] != PACKAGE:
        return None
    if move.new.module(name):
        return True
    return False if move.old.module(name) else None  # One that neither has may be compiled.


def _followed(scope: CodeScope, node: ast.expr) -> tuple[CodeScope, ast.expr]:
    return (_meaning(scope, node) if isinstance(node, ast.Name) else None) or (scope, node)


def _of_parameter_probe(move: Move, scope: CodeScope, name: str, holder: ast.expr) -> bool | None:
    """`"name" in inspect.signature(f).parameters`."""
    scope, holder = _followed(scope, holder)
    if not isinstance(holder, ast.Attribute) or holder.attr != "parameters":
        return None
    scope, call = _followed(scope, holder.value)
    if not isinstance(call, ast.Call) or last_name(call) != "signature" or not call.args:
        return None
    signature = signatures.of_one(infer(scope, call.args[0]))
    if signature is None or not signature.owner.upstream or signature.owner.name in move.patched:
        return None
    return any(parameter.name == name for parameter in signature.parameters)


def _of_comparison(move: Move, scope: CodeScope, test: ast.Compare) -> bool | None:
    if is_constant(test.comparators[0], None):
        found = _of_search(move, _followed(scope, test.left)[1])
        return None if found is None else found == isinstance(test.ops[0], ast.IsNot | ast.NotEq)
    if isinstance(test.ops[0], ast.In | ast.NotIn) and (name := string_of(test.left)):
        found = _of_parameter_probe(move, scope, name, test.comparators[0])
        return None if found is None else found == isinstance(test.ops[0], ast.In)
    outcomes = set()
    for left, sign, right in zip([test.left, *test.comparators], test.ops, test.comparators, strict=False):
        outcomes.add(_of_pair(move, scope, left, sign, right))
    if False in outcomes:
        return False
    return None if None in outcomes else True


def _of_pair(move: Move, scope: CodeScope, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> bool | None:
    compare = _OPERATORS.get(type(sign))
    if compare is None:
        return None
    if (bound := _literal(scope, right)) and _is_the_version(scope, left):
        return _in_new(move, compare, bound)
    if (bound := _literal(scope, left)) and _is_the_version(scope, right):
        return _in_new(move, lambda version, other: compare(other, version), bound)
    return None


def _of_probe(move: Move, scope: CodeScope, holder: ast.expr, name: str) -> bool | None:
    values = infer(scope, holder)
    only = values[0] if len(values) == 1 else None
    owner = only.cls if isinstance(only, ClassRef) and only.exact else only
    if not isinstance(owner, ModuleScope | Class) or not owner.upstream or name in move.patched:
        return None
    if isinstance(owner, Class) and any(name in cls.setters for cls in classes.mro(owner)):
        return None  # Only its instances have it.
    return dotted.follow(move.new, f"{owner.symbol}.{name}").exists


def _of_call(move: Move, scope: CodeScope, call: ast.Call) -> bool | None:
    name = last_name(call)
    if name == "hasattr" and len(call.args) == 2:
        asked = literals(infer(scope, call.args[1]))
        return _of_probe(move, scope, call.args[0], asked[0]) if len(asked) == 1 else None
    if name == "find_spec":
        return _of_search(move, call)
    if _IS_INSTALLED.fullmatch(name) and not call.args and not call.keywords:
        return True
    if "version" in name.lower() and len(call.args) == 1 and not OTHER_VERSION.search(name):
        ranges = literals(infer(scope, call.args[0]))
        if len(ranges) == 1 and (known := _of_range(move, ranges[0])) is not None:
            return known
    return _of_version_helper(move, scope, call)


def _of_range(move: Move, text: str) -> bool | None:
    """`">=0.9,<0.11"`."""
    try:
        specifiers = SpecifierSet(text)
    except InvalidSpecifier:
        return None
    new = _version_of(move.new)
    return specifiers.contains(new, prereleases=True) if new and len(specifiers) else None


def _of_version_helper(move: Move, scope: CodeScope, call: ast.Call) -> bool | None:
    """`vllm_version_is("0.11")`, `is_vllm_available(min_version="0.11")`, `is_version_ge("vllm", "0.11")`."""
    name = last_name(call)
    given = [*((name, arg) for arg in call.args), *((each.arg or "", each.value) for each in call.keywords)]
    bounds = [(word, value) for word, value in given if string_of(value) != PACKAGE]
    is_about_vllm = PACKAGE in name.lower() or name == "version_is" or len(bounds) < len(given)
    if len(bounds) != 1 or not is_about_vllm:
        return None
    word, value = bounds[0]
    bound = _literal(scope, value)
    compares = (each for said in (word, name) for ending, each in _WORDS.items() if said.endswith(ending))
    compare = next(compares, None)
    return _in_new(move, compare, bound) if compare and bound else None
