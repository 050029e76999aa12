"""The settings that a release understands: environment variables, `vllm serve` flags and config keys."""

import ast
import re
from functools import cached_property
from typing import NamedTuple

from vllm_fork.drift.model import classes, names, signatures
from vllm_fork.drift.model.scopes import Class, ModuleScope
from vllm_fork.drift.model.signatures import Parameter
from vllm_fork.drift.model.values import class_of
from vllm_fork.drift.model.world import PACKAGE, World
from vllm_fork.drift.move import Move
from vllm_fork.drift.syntax.nodes import keyword_of, last_name, show, string_of

_VARIABLE_ROW = re.compile(r"""((?:^[ \t]*#.*\n)*)^[ \t]+["'](VLLM_\w+)["']:""", re.M)
_DEFAULT = re.compile(r"""[ (]([A-Z]\w+Config)(?:\.|,\s*")(\w+)""")
# About the setting itself, and not about one of its choices.
_DEPRECATED = re.compile(
    r"(^|\.\s+|\n\n)\W*(Deprecated|DEPRECATED)\b|(^\S+|[Tt]his [\w ]{1,25}) (is deprecated|will be removed)"
)
NO_NOTE = "upstream names no replacement; stop using it before a release removes it"


class Setting(NamedTuple):
    deprecation: str | None = None  # Upstream's note, if it is on its way out.
    field: Parameter | None = None


def deprecation_note(text: str) -> str | None:
    return " ".join(text.replace("#", " ").split())[:300] if _DEPRECATED.search(text.strip()) else None


def fields_of(cls: Class) -> dict[str, Setting]:
    def read() -> dict[str, Setting]:
        documented = {
            last_name(node.target): string_of(after.value) or ""
            for base in reversed(classes.mro(cls))
            for node, after in zip(base.body, base.body[1:], strict=False)
            if isinstance(node, ast.AnnAssign) and isinstance(after, ast.Expr)
        }
        return {
            f.name: Setting(deprecation_note(documented.get(f.name, "")), f) for f in signatures.fields(cls)
        }

    return cls.remember("settings", read, {})


def config_class(setting: Setting | None) -> Class | None:
    """The config class whose keys go inside this setting."""
    options = map(class_of, setting.field.type) if setting and setting.field else ()
    return next((cls for cls in options if cls and classes.is_record(cls)), None)


class Settings:
    def __init__(self, world: World) -> None:
        self.world = world

    @cached_property
    def variables(self) -> dict[str, Setting]:
        module = self.world.module(f"{PACKAGE}.envs")
        rows = _VARIABLE_ROW.findall(module.source.text) if module else []
        declared = {
            name: Setting() for name in (module.bindings.names if module else ()) if name.startswith("VLLM_")
        }
        return declared | {name: Setting(deprecation_note(comment)) for comment, name in rows}

    @cached_property
    def flags(self) -> dict[str, Setting]:
        """By each spelling: `--compilation-config` and `-cc`."""
        paths = [
            path for path in self.world.tree.files(f"{PACKAGE}/entrypoints") if path.endswith("/cli_args.py")
        ]
        found: dict[str, Setting] = {}
        for module in filter(None, map(self.world.module_at, [f"{PACKAGE}/engine/arg_utils.py", *paths])):
            records = [c for c in module.definitions() if isinstance(c, Class) and classes.is_record(c)]
            fields = {name: setting for cls in records for name, setting in fields_of(cls).items()}
            if module.path in paths:  # The front end makes a flag of every field.
                found |= {f"--{name.replace('_', '-')}": setting for name, setting in fields.items()}
            for function in (function for function in module.functions if "add_argument(" in function.text):
                for call in function.nodes.of(ast.Call):
                    spellings = [text for text in map(string_of, call.args) if text and text.startswith("-")]
                    if last_name(call.func) == "add_argument" and spellings:
                        name = max(spellings, key=len).lstrip("-").replace("-", "_")
                        found |= dict.fromkeys(spellings, _flag(module, call, fields.get(name, Setting())))
        return found


def _flag(module: ModuleScope, call: ast.Call, setting: Setting) -> Setting:
    """Deprecated by its arguments, or by the docstring of the config field that is its help."""
    marked = show(keyword_of(call, "deprecated")) == "True"
    for node in (part for keyword in call.keywords for part in ast.walk(keyword.value)):
        if isinstance(node, ast.Name) and "deprecat" in node.id.lower():
            marked = True  # It may be an action's class, with the note in a later argument.
            texts = [getattr(value, "literal", None) for value in names.exported(module, node.id)]
            note = next(filter(None, texts), None)
        else:
            note = deprecation_note(string_of(node) or "")
        if note:
            return setting._replace(deprecation=note)
    note = setting.deprecation or _help_of(module, setting)
    return setting._replace(deprecation=note or (NO_NOTE if marked else None))


def _help_of(module: ModuleScope, setting: Setting) -> str | None:
    name = setting.field.name if setting.field else ""
    defaults: dict[str, str] = module.remember(
        "defaults", lambda: {b: a for a, b in _DEFAULT.findall(module.source.text)}, {}
    )
    owners = names.exported(module, defaults[name]) if name in defaults else ()
    cls = next(filter(None, map(class_of, owners)), None)
    return fields_of(cls).get(name, Setting()).deprecation if cls else None


def settings_of(move: Move) -> tuple[Settings, Settings]:
    return move.once("settings", lambda: (Settings(move.old), Settings(move.new)))
