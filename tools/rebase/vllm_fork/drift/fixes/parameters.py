"""Edits for a signature that grew or shrank, and for a result that grew."""

import ast

from vllm_fork.drift.fixes.edits import Repair, Spans, TextEdit, is_plain
from vllm_fork.drift.model.scopes import CodeScope, Function
from vllm_fork.drift.model.signatures import Parameter, Signature
from vllm_fork.drift.syntax.nodes import is_name, last_name


def _default_of(function: Function, name: str) -> ast.expr | None:
    args = function.head.args
    ordered = [*args.posonlyargs, *args.args]
    pairs = [
        *zip(reversed(ordered), reversed(args.defaults), strict=False),
        *zip(args.kwonlyargs, args.kw_defaults, strict=True),
    ]
    return next((default for arg, default in pairs if arg.arg == name), None)


def _only_call_up(function: Function) -> ast.Call | None:
    calls = [call for call in function.nodes.of(ast.Call) if last_name(call.func) == function.name]
    callee = calls[0].func if len(calls) == 1 else None
    if not isinstance(callee, ast.Attribute) or last_name(callee.value) != "super":
        return None
    is_spelled_out = all(keyword.arg for keyword in calls[0].keywords) and not any(
        isinstance(arg, ast.Starred) for arg in calls[0].args
    )
    return calls[0] if is_spelled_out else None


def _declaration(base: Function, parameter: Parameter) -> str | None:
    """None if its default is a name, which the override's file may not have."""
    default = _default_of(base, parameter.name)
    if default is None:
        return parameter.name
    try:
        ast.literal_eval(default)
    except ValueError:
        return None
    return f"{parameter.name}={ast.unparse(default)}"


def _last_of_header(function: Function) -> ast.arg | ast.expr | None:
    args = function.node.args
    parts: list[ast.arg | ast.expr] = [*args.posonlyargs, *args.args, *args.kwonlyargs]
    parts += [*args.defaults, *filter(None, args.kw_defaults)]
    return max(parts, key=lambda part: (part.end_lineno, part.end_col_offset), default=None)


def _appended_to_header(spans: Spans, function: Function, items: list[str]) -> TextEdit | None:
    args = function.node.args
    last = _last_of_header(function)
    if last is None:
        return None
    parameter = [*args.posonlyargs, *args.args, *args.kwonlyargs][-1]
    whole = ast.arg("", lineno=parameter.lineno, col_offset=parameter.col_offset)
    whole.end_lineno = last.end_lineno
    whole.end_col_offset = last.end_col_offset
    return spans.append_after(whole, items)


def _appended_to_call(spans: Spans, call: ast.Call, items: list[str]) -> TextEdit:
    given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    if given:
        return spans.append_after(given[-1], items)
    at = spans.end(call) - 1
    return TextEdit(at, at, ", ".join(items))


def accepting(function: Function, ours: Signature, old: Signature, new: Signature) -> Repair | None:
    """Takes the parameters that the base gained at its end, and passes them on to it.

    An override that does not call the base is left alone: to take a parameter and ignore it loses behaviour.
    """
    base = new.owner
    call = _only_call_up(function)
    names = [parameter.name for parameter in old.parameters]
    gained = new.parameters[len(names) :]
    args = function.node.args
    if call is None or not isinstance(base, Function) or args.vararg or args.kwarg or not gained:
        return None
    if [p.name for p in new.parameters[: len(names)]] != names or [p.name for p in ours.parameters] != names:
        return None
    used = {name.id for name in function.nodes.of(ast.Name)}
    declared = [_declaration(base, parameter) for parameter in gained]
    if None in declared or any(p.name in used or not p.by_keyword for p in gained):
        return None
    header = list(filter(None, declared))
    by_position = sum(parameter.by_position for parameter in gained)
    if by_position and args.kwonlyargs:
        return None
    if by_position < len(gained) and not args.kwonlyargs:
        header.insert(by_position, "*")

    spans = Spans(function.module)
    taking = _appended_to_header(spans, function, header)
    if taking is None:
        return None
    edits = (taking, _appended_to_call(spans, call, [f"{p.name}={p.name}" for p in gained]))
    # The old base takes none of them, so they can only be handed on unnamed.
    rest = ["*args", "**kwargs"] if by_position else ["**kwargs"]
    is_in_order = not call.keywords and len(call.args) == len(old.positional)
    taking_any = _appended_to_header(spans, function, rest)
    if taking_any is None or used & {"args", "kwargs"} or (by_position and not is_in_order):
        return Repair(edits)
    return Repair(edits, (taking_any, _appended_to_call(spans, call, rest)))


def is_unread(parameter: Parameter) -> bool:
    """Whether the function never looked at it, so that nothing is lost with it."""
    function = parameter.scope
    if not isinstance(function, Function) or (function.owner and function.name != "__init__"):
        return False  # A subclass's override may have read it.
    reads = (node for node in ast.walk(function.node) if is_name(node, parameter.name, "locals"))
    return not any(reads)


def dropping(scope: CodeScope, call: ast.Call, values: list[ast.expr]) -> Repair | None:
    spans = Spans(scope.module)
    given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    found = [at for at, each in enumerate(given) if each in values or getattr(each, "value", None) in values]
    if len(found) != 1 or len(values) != 1 or not is_plain(values[0]):
        return None
    at = found[0]
    node = given[at]
    line = spans.lines[node.lineno - 1]
    if line.partition("#")[0].strip() == f"{spans.text_of(node)},":
        return Repair((TextEdit(spans.line_start(node.lineno), spans.line_start(node.lineno + 1), ""),))
    if at + 1 < len(given):
        edit = TextEdit(spans.start(node), spans.start(given[at + 1]), "")
    elif at:
        edit = TextEdit(spans.end(given[at - 1]), spans.end(node), "")
    else:
        edit = spans.replace(node, "")
    between = spans.text[edit.start : edit.end].replace(spans.text_of(node), "")
    return None if between.strip(", \t\n") else Repair((edit,))


def _returned_names(function: Function) -> list[str]:
    """The items of the tuple that it returns last, as they are written."""
    results = sorted(function.nodes.of(ast.Return), key=lambda node: node.lineno)
    last = results[-1].value if results else None
    return list(map(ast.unparse, last.elts)) if isinstance(last, ast.Tuple) else []


def unpacking_more(scope: CodeScope, target: ast.expr, old: Function, new: Function) -> Repair | None:
    """Adds `_` for each new item, if upstream's `return` shows that the old ones are all still there."""
    before = _returned_names(old)
    after = _returned_names(new)
    if not isinstance(target, ast.Tuple | ast.List) or len(target.elts) != len(before):
        return None
    if [item for item in after if item in before] != before or len(set(after)) < len(after):
        return None
    if any(isinstance(element, ast.Starred) for element in target.elts):
        return None
    is_taken = "_" in scope.module.bindings.names or any(
        name.id == "_" and isinstance(name.ctx, ast.Load) for name in scope.nodes.of(ast.Name)
    )
    blank = "_unused" if is_taken else "_"
    spans = Spans(scope.module)
    edits = []
    waiting = 0
    for item in after:
        if item not in before:
            waiting += 1
        elif waiting:
            at = spans.start(target.elts[before.index(item)])
            edits.append(TextEdit(at, at, f"{blank}, " * waiting))
            waiting = 0
    if not waiting:
        return Repair(tuple(edits)) if edits else None
    last = target.elts[-1]
    keeping_old = () if edits else (spans.append_after(last, [f"*{blank}"]),)
    return Repair((*edits, spans.append_after(last, [blank] * waiting)), keeping_old)
