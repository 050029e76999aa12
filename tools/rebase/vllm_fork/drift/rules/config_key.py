"""A key of one of vLLM's configs that upstream removed or deprecated.

Keys are found in a flag's JSON (`--speculative-config '{...}'`), in its dotted form (`-cc.mode=0`), nested
in a `--config` file, and in a dict that Python passes for a config. vLLM refuses a key that it does not
know. A deprecated key, also as a constructor's keyword, is a warning.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift import whereabouts
from vllm_fork.drift.calls import Call
from vllm_fork.drift.commands import Use, uses_in, uses_in_code
from vllm_fork.drift.model.entries import entries_of
from vllm_fork.drift.model.scopes import Class
from vllm_fork.drift.model.world import PACKAGE, World
from vllm_fork.drift.move import Hit, Move, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.settings import Setting, config_class, fields_of, settings_of
from vllm_fork.drift.texts import ScriptText, TextHit

_CONFIGS = ("Config", "Args", "Params")


def _judge_key(move: Move, line: int, old: Class, new: Class, key: str) -> TextHit | None:
    before = fields_of(old).get(key)
    after = fields_of(new).get(key)
    symbol = f"{old.symbol}.{key}"
    move.checked += bool(before)
    if before and not after:
        home = whereabouts.home_of(move, old, key)
        fix = before.deprecation or (home.hint if home else None)
        renamed = (key, home.name) if home and home.is_exact and home.name in fields_of(new) else None
        message = f"{old.name} no longer has the key {key}."
        return TextHit(line, symbol, message, f"{old.name}.{key}", fix=fix, renamed=renamed)
    if before and after and after.deprecation and not before.deprecation:
        return TextHit(
            line, symbol, f"{old.name}.{key} is now deprecated.", fix=after.deprecation, severity="warning"
        )
    return None


def _judge_path(
    move: Move, line: int, old: Setting | None, new: Setting | None, keys: tuple[str, ...]
) -> TextHit | None:
    before = config_class(old)
    after = config_class(new)
    if not before or not after:
        return None
    if len(keys) == 1:
        return _judge_key(move, line, before, after, keys[0])
    return _judge_path(move, line, fields_of(before).get(keys[0]), fields_of(after).get(keys[0]), keys[1:])


def _judge(move: Move, use: Use) -> TextHit | None:
    if not use.keys:
        return None
    old, new = (_with_class(settings.world, settings.flags.get(use.flag)) for settings in settings_of(move))
    return _judge_path(move, use.line, old, new, use.keys)


def _with_class(world: World, setting: Setting | None) -> Setting | None:
    """A flag that is declared as a plain dict fills VllmConfig's field of the same name."""
    if not setting or not setting.field or config_class(setting):
        return setting
    module = world.module(f"{PACKAGE}.config.vllm")
    whole = module.find("VllmConfig") if module else None
    return fields_of(whole).get(setting.field.name) if isinstance(whole, Class) else None


def check_text(text: ScriptText) -> Iterator[TextHit]:
    return filter(None, (_judge(text.move, use) for use in uses_in(text)))


def check(unit: Unit) -> Iterator[Hit]:
    for node, use in uses_in_code(unit):
        if hit := _judge(unit.move, use):
            yield hit.in_code(unit, node)


def _paths(
    unit: Unit, node: ast.expr, above: tuple[str, ...] = ()
) -> Iterator[tuple[ast.expr, tuple[str, ...]]]:
    if len(above) < 4:
        for key, value in entries_of(unit.new, node).certain.items():
            yield value, (*above, key)
            yield from _paths(unit, value, (*above, key))


def check_call(call: Call) -> Iterator[Hit]:
    unit = call.unit
    move = call.unit.move
    befores = {slot: parameter for slot, _, parameter in call.old.bound.passed}
    for slot, node, after in call.new.bound.passed:
        if not (before := befores.get(slot)):
            continue
        was = before.scope
        now = after.scope
        is_key = now.name.endswith(_CONFIGS) and before.name == after.name
        if is_key and isinstance(was, Class) and isinstance(now, Class):
            deprecated = _judge_key(move, 0, was, now, after.name)
            yield from [deprecated.in_code(unit, node)] if deprecated else ()
        if after.name.endswith("_config"):
            for value, keys in _paths(unit, node):
                old = _with_class(move.old, Setting(None, before))
                new = _with_class(move.new, Setting(None, after))
                if hit := _judge_path(move, 0, old, new, keys):
                    yield hit._replace(renamed=None).in_code(unit, value)  # The node is the key's value.


RULE = Rule("config-key", __doc__, code=check, call=check_call, text=check_text)
