"""Uses of `vllm serve` flags, on command lines, in YAML config files and in Python's strings."""

import ast
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from vllm_fork.drift.model.scopes import Function
from vllm_fork.drift.move import Unit
from vllm_fork.drift.settings import settings_of
from vllm_fork.drift.syntax.nodes import last_name, string_of
from vllm_fork.drift.texts import ScriptText

_FLAG = r"(?<![\w-])(--[a-z][\w-]*|-[a-z]{1,4}(?=[. =]))((?:\.[\w-]+)*)"
_KEY = r"""^( *)["']?([a-z][\w-]*)["']? *:(.*)"""
_OTHER_COMMAND = re.compile(
    r"\s*(RUN +)?(echo|printf|grep|pip3?|uv|curl|git|sglang|python[\d.]* +-m +(?!vllm))\b|.*vllm\W+bench"
)
_SEPARATOR = re.compile(r"""(?:["']?(?:\s*,\s*|\s*\n\s*- +|[ =]+(?:\\\n\s*)?)[>|]?-?\s*)["']*""")
_JSON_TOKEN = re.compile(r"""\\?["'](\w+)\\?["']\s*:|[{}]""")
_MAX_VALUE = 4000


class Use(NamedTuple):
    line: int
    flag: str
    keys: tuple[str, ...] = ()  # The path to a key inside the flag's config.
    value: str | None = None


def _spelled(flag: str) -> str:
    return flag.replace("_", "-")


def _json_keys(text: str, at: int) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each key's offset and path. Variables and shell quoting keep a JSON parser from reading these."""
    path: list[str] = []
    for token in _JSON_TOKEN.finditer(text, at, at + _MAX_VALUE):
        if token[0] == "{":
            path.append("")
        elif token[0] == "}":
            path.pop()
            if not path:
                return
        else:
            path[-1] = token[1]
            yield token.start(), tuple(path)


def _on_command_lines(text: ScriptText) -> Iterator[Use]:
    for line, match in text.find(_FLAG):
        command = text.command_before(match.start())
        if _OTHER_COMMAND.match(command.replace("\n", " ")) and not re.search(r"vllm\W+serve", command):
            continue
        if re.search(r"\.py\b", command) and "vllm" not in command.lower() and "server" not in command:
            continue
        # A short flag, such as --task or -cc, may be any program's.
        if not re.search("[_-]", match[1][2:]) and not text.starts_vllm:
            continue
        flag = _spelled(match[1])
        keys = tuple(key.replace("-", "_") for key in match[2].split(".")[1:])
        gap = _SEPARATOR.match(text.text, match.end())
        word = re.match(r"\w[\w.-]*(?![\w.$/-])", text.text[gap.end() : gap.end() + 200]) if gap else None
        yield Use(line, flag, keys, word[0] if word else None)
        if gap and text.text.startswith("{", gap.end()):
            yield from (Use(text.line_at(at), flag, path) for at, path in _json_keys(text.text, gap.end()))


def _in_config_file(text: ScriptText) -> Iterator[Use]:
    """The file that `--config` takes: a flag for each top-level key."""
    above: list[tuple[int, str]] = []
    for line, match in text.find(_KEY):
        indent = len(match[1])
        above = [*(outer for outer in above if outer[0] < indent), (indent, match[2])]
        if above[0][0] == 0:
            flag = _spelled(f"--{above[0][1]}")
            keys = tuple(key.replace("-", "_") for _, key in above[1:])
            value = match[3].strip(" \"'")
            yield Use(line, flag, keys, value if re.fullmatch(r"\w[\w.-]*", value) else None)
            if value.startswith("{"):
                inner = _json_keys(text.text, text.text.index("{", match.start()))
                yield from (Use(text.line_at(at), flag, keys + path) for at, path in inner)


def uses_in(text: ScriptText) -> Iterator[Use]:
    if "--" in text.text or "-cc" in text.text:
        yield from _on_command_lines(text)
    if text.is_yaml:
        uses = list(_in_config_file(text))
        flags = settings_of(text.move)[0].flags
        keys = {use.flag for use in uses}
        if 2 * len(keys & flags.keys()) >= len(keys):  # Otherwise it configures something else.
            yield from uses


def uses_in_code(unit: Unit) -> Iterator[tuple[ast.expr, Use]]:
    """Flags in a list of arguments, or in a string that is a command."""
    if "--" not in (unit.new.text if isinstance(unit.new, Function) else unit.new.module.source.text):
        return
    nodes = unit.new.nodes
    idle = {statement.value for statement in nodes.of(ast.Expr)}
    idle |= {
        arg for call in nodes.of(ast.Call) if last_name(call.func) == "add_argument" for arg in call.args
    }
    idle |= {test.left for test in nodes.of(ast.Compare)}
    rows = [row.elts for row in nodes.of(ast.List)] + [row.elts for row in nodes.of(ast.Tuple)]
    following = {a: string_of(b) or "" for row in rows for a, b in itertools.pairwise(row)}
    for node in unit.of(ast.Constant):
        written = string_of(node) or ""
        if "--" in written and node not in idle:
            alone = re.fullmatch(r"\s*--[\w.-]+([= ]\S*)?(\s+--[\w.-]+([= ]\S*)?)*\s*", written[:_MAX_VALUE])
            if alone or re.search(r"vllm\s+serve|vllm\.entrypoints", written):
                value = following.get(node, "")
                program = "vllm serve " if alone and '"serve"' in unit.new.module.source.text else ""
                command = program + (written if value.startswith("-") else f"{written} {value}")
                yield from ((node, use) for use in _on_command_lines(ScriptText(unit.move, "", command)))
