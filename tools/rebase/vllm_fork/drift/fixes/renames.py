"""Puts a new name for an old one: an attribute, a keyword, a method's own name, or a word in a string."""

import ast
import re

from vllm_fork.drift import dotted
from vllm_fork.drift.fixes import imports
from vllm_fork.drift.fixes.edits import Repair, Spans, TextEdit, is_plain
from vllm_fork.drift.model import classes, signatures
from vllm_fork.drift.model.inference import attribute, infer
from vllm_fork.drift.model.scopes import Class, CodeScope, Function
from vllm_fork.drift.model.values import Values, class_of, present

_WHOLE_CONFIG = "vllm_config"


def _quote_for(scope: CodeScope, node: ast.expr) -> str:
    """Before Python 3.12, a string inside an f-string needs the other kind of quote."""
    spans = Spans(scope.module)
    for string in scope.nodes.of(ast.JoinedStr):
        if any(part is node for part in ast.walk(string)):
            return "'" if spans.text_of(string).endswith('"') else '"'
    return '"'


def _last_name(spans: Spans, node: ast.Attribute, name: str) -> TextEdit | None:
    end = spans.end(node)
    start = end - len(node.attr)
    return TextEdit(start, end, name) if spans.text[start:end] == node.attr else None


def of_attribute(scope: CodeScope, node: ast.expr, name: str) -> Repair | None:
    """`x.old`, `getattr(x, "old")` or `x["old"]`."""
    spans = Spans(scope.module)
    quote = _quote_for(scope, node)
    if isinstance(node, ast.Attribute):
        edit = _last_name(spans, node, name)
        if edit is None or not isinstance(node.ctx, ast.Load) or not is_plain(node.value):
            return Repair((edit,)) if edit else None
        holder = ast.unparse(node.value)
        both = f"({holder}.{name} if hasattr({holder}, {quote}{name}{quote}) else {holder}.{node.attr})"
        return Repair((edit,), (spans.replace(node, both),) if "'" not in holder or quote == '"' else ())
    key = node.args[1] if isinstance(node, ast.Call) else getattr(node, "slice", None)
    if not isinstance(key, ast.Constant) or not (edit := in_string(spans, key, str(key.value), name)):
        return None
    if not isinstance(node, ast.Call) or len(node.args) < 3 or not is_plain(node.args[0]):
        return Repair((edit,))
    both = f"getattr({spans.text_of(node.args[0])}, {quote}{name}{quote}, {spans.text_of(node)})"
    return Repair((edit,), (spans.replace(node, both),))


def _field_holding(holders: Values, config: Class) -> str | None:
    cls = class_of(holders[0]) if len(holders) == 1 else None
    fields = signatures.fields(cls) if cls and classes.is_record(cls) else ()
    # One that may be None would need a check first.
    found = [field.name for field in fields if list(map(class_of, field.type)) == [config]]
    return found[0] if len(found) == 1 else None


def of_moved_field(scope: CodeScope, receiver: ast.expr, config: Class) -> Repair | None:
    """`x.model_config.field` becomes `x.other_config.field`, where `x` has or is the whole config."""
    if not isinstance(receiver, ast.Attribute):
        return None
    holders = present(infer(scope, receiver.value))
    path = []
    if not _field_holding(holders, config) and holders and all(dotted.has(v, _WHOLE_CONFIG) for v in holders):
        holders = present(attribute(holders, _WHOLE_CONFIG))
        path = [_WHOLE_CONFIG]
    field = _field_holding(holders, config)
    spans = Spans(scope.module)
    edit = field and _last_name(spans, receiver, ".".join([*path, field]))
    if not edit:
        return None
    if not is_plain(receiver):
        return Repair((edit,))
    whole = ".".join([ast.unparse(receiver.value), *path])
    quote = _quote_for(scope, receiver)
    both = f"getattr({whole}, {quote}{field}{quote}, {ast.unparse(receiver)})"
    return Repair((edit,), (spans.replace(receiver, both),))


def of_keywords(scope: CodeScope, call: ast.Call, renamed: dict[str, str]) -> Repair | None:
    spans = Spans(scope.module)
    keywords = [keyword for keyword in call.keywords if keyword.arg in renamed]
    if len(keywords) < len(renamed):
        return None  # Some come from a dict.
    edits = []
    both = []
    for keyword in keywords:
        old = keyword.arg or ""
        new = renamed[old]
        start = spans.start(keyword)
        edits.append(TextEdit(start, start + len(old), new))
        taken = f"inspect.signature({ast.unparse(call.func)}).parameters"
        value = spans.text[start : spans.end(keyword)].partition("=")[2]
        both.append(spans.replace(keyword, f'**{{"{new}" if "{new}" in {taken} else "{old}": {value}}}'))
    imported = imports.adding(scope.module, "inspect")
    signature = signatures.of_one(infer(scope, call.func)) if is_plain(call.func) else None
    # `inspect` does not see a keyword that is handed on through `**kwargs`.
    is_direct = signature is not None and all(map(signature.named, renamed.values()))
    if imported is None or not is_direct:
        return Repair(tuple(edits))
    return Repair(tuple(edits), (*imported, *both))


def of_method(function: Function, name: str) -> Repair | None:
    spans = Spans(function.module)
    header = re.compile(rf"def\s+({function.name})\b").search(spans.text, spans.start(function.node))
    return Repair((TextEdit(header.start(1), header.end(1), name),)) if header else None


def in_text(text: str, start: int, end: int, old: str, new: str) -> TextEdit | None:
    """The one place in this stretch where the word stands."""
    found = list(re.compile(rf"(?<![\w-]){re.escape(old)}(?![\w-])").finditer(text, start, end))
    return TextEdit(found[0].start(), found[0].end(), new) if len(found) == 1 else None


def in_string(spans: Spans, node: ast.expr | ast.keyword, old: str, new: str) -> TextEdit | None:
    return in_text(spans.text, spans.start(node), spans.end(node), old, new)
