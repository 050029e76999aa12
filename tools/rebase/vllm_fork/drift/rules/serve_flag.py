"""A flag of `vllm serve`, or one of its choices, that upstream removed or deprecated.

The server refuses to start with a flag that it does not know. Flags are found on command lines in shell,
YAML, compose files and Dockerfiles, as the keys of a `--config` file, and in Python's argument lists.
A deprecated flag is a warning.
"""

from collections.abc import Iterator

from vllm_fork.drift import successors, whereabouts
from vllm_fork.drift.commands import Use, uses_in, uses_in_code
from vllm_fork.drift.model.fit import known
from vllm_fork.drift.model.inference import literals
from vllm_fork.drift.model.values import present
from vllm_fork.drift.move import Hit, Move, Unit
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.settings import NO_NOTE, Setting, settings_of
from vllm_fork.drift.successors import Successor
from vllm_fork.drift.texts import ScriptText, TextHit


def _choices(setting: Setting) -> list[str]:
    """Empty unless only certain words are allowed."""
    values = present(setting.field.type) if setting.field else ()
    return literals(values) if known(values) and len(literals(values)) == len(values) else []


def _successor(move: Move, flag: str) -> Successor | None:
    old, new = (settings.flags for settings in settings_of(move))
    field = old[flag].field
    # The spellings of one flag share their field.
    others = [
        other
        for other in new
        if other.startswith("--") and field and other in old and old[other].field is field
    ]
    if others:
        return Successor(others[0], is_rename=True)
    gained = {
        other[2:].replace("-", "_"): other for other in new.keys() - old.keys() if other.startswith("--")
    }
    found = successors.find(move.delta, flag[2:].replace("-", "_"), gained)
    if found is None:
        return None
    now = new[gained[found.name]].field
    is_alike = bool(field and now and known(field.type) and whereabouts.holds_alike(field.type, now.type))
    return Successor(gained[found.name], found.is_rename and is_alike)


def _removed(move: Move, use: Use, flag: str) -> TextHit:
    note = settings_of(move)[0].flags[flag].deprecation
    fix = None if note == NO_NOTE else note
    renamed = None
    if successor := move.once(("flag", flag), lambda: _successor(move, flag)):
        fix = fix or f"upstream now uses {successor.name} in its place"
        if successor.is_rename:
            negated = f"--no-{successor.name[2:]}"
            renamed = use.flag, successor.name if use.flag == flag else negated
    return TextHit(use.line, flag, f"vllm serve no longer takes {flag}.", flag, fix=fix, renamed=renamed)


def _judge(move: Move, use: Use) -> TextHit | None:
    old, new = (settings.flags for settings in settings_of(move))
    flag = use.flag if use.flag in old else use.flag.replace("--no-", "--", 1)
    if flag not in old or not new:
        return None
    move.checked += 1
    if flag not in new:
        if not flag.startswith("--"):
            return None  # Too short to be sure that it is vLLM's.
        return _removed(move, use, flag)
    if new[flag].deprecation and not old[flag].deprecation:
        return TextHit(
            use.line, flag, f"{flag} is now deprecated.", flag, fix=new[flag].deprecation, severity="warning"
        )
    before = _choices(old[flag])
    after = _choices(new[flag])
    if not use.keys and after and use.value in before and use.value not in after:
        return TextHit(
            use.line, flag, f"{flag} no longer takes {use.value}.", " | ".join(before), " | ".join(after)
        )
    return None


def check_text(text: ScriptText) -> Iterator[TextHit]:
    seen: set[str] = set()  # The keys inside a flag's value repeat the flag.
    for use in uses_in(text):
        if (not use.keys or use.flag not in seen) and (hit := _judge(text.move, use)):
            seen.add(use.flag)
            yield hit


def check(unit: Unit) -> Iterator[Hit]:
    for node, use in uses_in_code(unit):
        if hit := _judge(unit.move, use):
            yield hit.in_code(unit, node)


RULE = Rule("serve-flag", __doc__, code=check, text=check_text)
