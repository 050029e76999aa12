"""The flags of `vllm serve`, and the keys inside those that take JSON.

vLLM makes most flags from a config's field: `add_argument("--x", **get_kwargs(Config)["x"])`. So this
follows the functions that build the parser, with a `get_kwargs` of its own.
"""

import ast
from collections.abc import Iterator
from typing import Any

from vllm_fork.changes import classes
from vllm_fork.changes.classes import Field
from vllm_fork.changes.keys import deprecation, keys
from vllm_fork.changes.modules import (
    ExternalName,
    Package,
    SourceDefinition,
    SourceModule,
    assignment,
    statements,
)
from vllm_fork.changes.records import InventoryItem
from vllm_fork.changes.values import ValueScope, to_json
from vllm_fork.drift.settings import NO_NOTE, deprecation_note
from vllm_fork.drift.syntax.nodes import last_name

Options = dict[str, Any]  # The keywords of `add_argument`, and under "field" the field behind the flag.
_ENGINE_ARGS = "vllm/engine/arg_utils.py"
_PARSER_CLASS = "vllm/utils/argparse_utils.py"
_NEGATABLE = "a switch with a --no- form"
_MAX_KEY_DEPTH = 4
_ON_OR_OFF = ExternalName("argparse.BooleanOptionalAction")


def _options_for(field: Field) -> Options:
    options = {
        "field": field,
        "default": ValueScope(field.module).default(field.value),
        "choices": list(classes.choices(field.module, field.annotation)),
    }
    types = classes.outside_names(field)
    if "bool" in types and not types & {"str", "dict"}:
        options["action"] = _ON_OR_OFF
    return options


def _get_kwargs(cls: object) -> dict[str, Options]:
    if not classes.is_class(cls):
        raise TypeError
    return {name: _options_for(field) for name, field in classes.fields(cls).items()}


def _form(options: Options) -> str:
    if options.get("action") == _ON_OR_OFF:
        return _NEGATABLE
    if options.get("action") in ("store_true", "store_false", "store_const"):
        return "a switch"
    return "takes a value"


def _default(options: Options) -> Any:
    if options.get("default") == ExternalName("argparse.SUPPRESS"):
        return None
    implied = {"store_true": False, "store_false": True}.get(str(options.get("action")))
    return to_json(options.get("default", implied))


def _deprecation(options: Options) -> str | None:
    note = deprecation_note(str(options.get("help", "")))
    if not note and "field" in options:
        note = deprecation(options["field"])
    is_marked = options.get("deprecated") or "deprecat" in str(to_json(options.get("action"))).lower()
    if is_marked:
        return note or NO_NOTE
    return note or None


def _flag(spellings: list[str], options: Options) -> Iterator[InventoryItem]:
    name = next((each for each in spellings if each.startswith("--")), spellings[0])
    choices = options.get("choices")
    yield InventoryItem(
        "flag",
        name,
        default=_default(options),
        choices=tuple(sorted(str(each) for each in choices if each is not None))
        if isinstance(choices, list)
        else (),
        form=_form(options),
        deprecation=_deprecation(options),
    )
    for alias in spellings:
        if alias != name:
            yield InventoryItem(
                "flag", alias, form=_form(options), alias_of=name, note=f"another spelling of {name}"
            )
    if field := options.get("field"):
        yield from keys("config-key", field.module, field.annotation, _MAX_KEY_DEPTH, f"{name}.")


def _added_by(scope: ValueScope, call: ast.Call) -> Iterator[InventoryItem]:
    arguments = map(scope.value, call.args)
    spellings = [each for each in arguments if isinstance(each, str) and each.startswith("-")]
    options: Options = {}
    for keyword in call.keywords:
        value = scope.value(keyword.value)
        if keyword.arg:
            options[keyword.arg] = value
        elif isinstance(value, dict):
            options.update(value)
    if spellings:
        yield from _flag(spellings, options)


def _follow(module: SourceModule, function: ast.FunctionDef) -> Iterator[InventoryItem]:
    scope = ValueScope(module, {"get_kwargs": _get_kwargs})
    for statement in statements(function.body):
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(_, "add_argument")) as call):
                yield from _added_by(scope, call)
            case ast.Expr(ast.Call(ast.Attribute(_, "remove" | "append")) as call):
                scope.value(call)  # It edits a flag's choices.
            case ast.Assign([ast.Name(name)], value):
                scope.names[name] = scope.value(value)
            case ast.Assign([ast.Subscript(owner, ast.Constant(key))], value):
                if isinstance(options := scope.value(owner), dict):
                    options[key] = scope.value(value)


def _parser_modules(package: Package) -> list[SourceModule]:
    paths = [path for path in package.tree.files("vllm/entrypoints") if path.endswith("/cli_args.py")]
    return [package.at(path) for path in (_ENGINE_ARGS, *paths)]


def _opposite_prefixes(package: Package) -> dict[str, str]:
    """Some releases give every `--enable-x` a `--disable-x`, through a table in their own action."""
    module = package.at(_PARSER_CLASS)
    for node in module.bindings.values():
        if isinstance(node, ast.ClassDef) and "BooleanOptionalAction" in map(last_name, node.bases):
            values = (
                ValueScope(module).value(value) for _, value in filter(None, map(assignment, node.body))
            )
            return next((value for value in values if isinstance(value, dict)), {})
    return {}


def flags(package: Package) -> Iterator[InventoryItem]:
    opposites = _opposite_prefixes(package)
    for item in _declared(package):
        yield item
        for prefix, opposite in opposites.items():
            if item.form == _NEGATABLE and item.name.startswith(prefix):
                name = item.name.replace(prefix, opposite, 1)
                yield InventoryItem(
                    "flag", name, form=item.form, alias_of=item.name, note=f"the opposite of {item.name}"
                )


def _declared(package: Package) -> Iterator[InventoryItem]:
    for module in _parser_modules(package):
        for node in statements(module.syntax.body):
            members = node.body if isinstance(node, ast.ClassDef) else [node]
            for member in members:
                if isinstance(member, ast.FunctionDef):
                    yield from _follow(module, member)
            # The front end makes a flag of each field, in a loop.
            if isinstance(node, ast.ClassDef) and node.name.endswith("FrontendArgs"):
                for name, options in _get_kwargs(SourceDefinition(module, node)).items():
                    yield from _flag([f"--{name.replace('_', '-')}"], options)
