"""The keys of a JSON value, from the class that parses it: a flag's config, or a request's body."""

import ast
from collections.abc import Iterator

from vllm_fork.changes import classes
from vllm_fork.changes.classes import Field
from vllm_fork.changes.modules import SourceModule
from vllm_fork.changes.records import InventoryItem, Kind
from vllm_fork.changes.values import ValueScope, to_json
from vllm_fork.drift.settings import NO_NOTE, deprecation_note


def deprecation(field: Field) -> str | None:
    scope = ValueScope(field.module)
    marked = scope.value(field.options.get("deprecated", ast.Constant(None)))
    if isinstance(marked, str):
        return marked
    description = scope.value(field.options.get("description", ast.Constant("")))
    note = deprecation_note(field.doc) or deprecation_note(str(description))
    if marked:
        return note or NO_NOTE
    return note or None


def _spelling(field: Field) -> str:
    alias = field.options.get("alias")
    return str(ValueScope(field.module).value(alias)) if alias else field.name


def keys(
    kind: Kind, module: SourceModule, annotation: ast.expr, depth: int, prefix: str = "", scope: str = ""
) -> Iterator[InventoryItem]:
    """Nested keys are joined by dots, down to `depth` levels."""
    for cls in classes.classes_in(module, annotation):
        if "TypedDict" in classes.base_names(cls) and kind == "field":
            continue  # The shapes of chat messages: one key means something else in each.
        for field in classes.fields(cls).values():
            name = prefix + _spelling(field)
            yield InventoryItem(
                kind,
                name,
                scope,
                default=to_json(ValueScope(field.module).default(field.value)),
                choices=classes.choices(field.module, field.annotation),
                deprecation=deprecation(field),
            )
            # The engine fills such a config in, as it does with the draft model's.
            if depth > 1 and "SkipValidation" not in ast.unparse(field.annotation):
                yield from keys(kind, field.module, field.annotation, depth - 1, f"{name}.", scope)
