"""Files that launch or configure vLLM: shell, YAML, compose, .env, Dockerfiles, and strings in Python."""

import ast
import bisect
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from vllm_fork.drift.fixes import renames
from vllm_fork.drift.fixes.edits import Repair, Spans, TextEdit
from vllm_fork.drift.move import Hit, Move, Severity, Unit
from vllm_fork.drift.syntax.nodes import Located

_SUFFIXES = {".sh", ".bash", ".zsh", ".yaml", ".yml", ".env", ".dockerfile", ".service", ".slurm", ".sbatch"}
_PREFIXES = ("dockerfile", "containerfile", ".env", "makefile")
_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'[^'\n]*')|(?<![^\s;])#.*""")


def is_launch_file(path: str, data: bytes = b"") -> bool:
    name = posixpath.basename(path).lower()
    script = re.match(rb"#!.*\b(ba|z|da)?sh\b", data[:100])
    return posixpath.splitext(name)[1] in _SUFFIXES or name.startswith(_PREFIXES) or bool(script)


class TextHit(NamedTuple):
    line: int
    symbol: str
    message: str
    old: str | None = None
    new: str | None = None
    fix: str | None = None
    severity: Severity = "error"
    renamed: tuple[str, str] | None = None  # A word on the line, and what can be put for it.

    def in_code(self, unit: Unit, node: Located) -> Hit:
        """The same, about a string or a keyword in Python."""
        edit = None
        if self.renamed and isinstance(node, ast.expr | ast.keyword):
            edit = renames.in_string(Spans(unit.new.module), node, *self.renamed)
        repair = Repair((edit,)) if edit else None
        return Hit(
            unit, node, self.symbol, self.message, self.old, self.new, self.fix, self.severity, repair=repair
        )


@dataclass
class ScriptText:
    move: Move
    path: str
    written: str

    @property
    def is_yaml(self) -> bool:
        return self.path.lower().endswith((".yaml", ".yml"))

    @cached_property
    def text(self) -> str:
        """Without comments."""
        return _COMMENT.sub(lambda match: match[1] or "", self.written)

    @cached_property
    def starts_vllm(self) -> bool:
        return bool(re.search(r"vllm\W+serve|vllm\.entrypoints|vllm[\w/.-]*:|vllm-openai", self.text, re.I))

    @cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.text)]

    def line_at(self, offset: int) -> int:
        return bisect.bisect_left(self._line_ends, offset) + 1

    def repair(self, hit: TextHit) -> Repair | None:
        if hit.renamed is None:
            return None
        lines = self.written.split("\n")
        start = sum(len(line) + 1 for line in lines[: hit.line - 1])
        code = self.text.split("\n")[hit.line - 1]  # Its comment may name the word too.
        old, new = hit.renamed
        edit = renames.in_text(self.written, start, start + len(code), old, new)
        if edit is None and old.startswith("--"):
            edit = self._respelled(start, start + len(code), old, new)
        return Repair((edit,)) if edit else None

    def _respelled(self, start: int, end: int, old: str, new: str) -> TextEdit | None:
        """A flag can be written with underscores, and with no dashes in front as a config file's key."""
        for prefix, joiner in (("--", "_"), ("", "-"), ("", "_")):
            words = (prefix + flag[2:].replace("-", joiner) for flag in (old, new))
            if edit := renames.in_text(self.written, start, end, *words):
                return edit
        return None

    def find(self, pattern: str) -> Iterator[tuple[int, re.Match[str]]]:
        return ((self.line_at(match.start()), match) for match in re.finditer(pattern, self.text, re.M))

    def command_before(self, offset: int) -> str:
        """The text from the start of the shell command up to here, continued lines included."""
        at = bisect.bisect_left(self._line_ends, offset)
        floor = max(0, at - 200)
        while at > floor and self.text[max(0, self._line_ends[at - 1] - 3) : self._line_ends[at - 1]].rstrip(
            " "
        ).endswith("\\"):
            at -= 1
        begin = max(self._line_ends[at - 1] + 1 if at else 0, offset - 20_000)
        return re.split(r"&&|\|\||[;|]", self.text[begin:offset])[-1]
