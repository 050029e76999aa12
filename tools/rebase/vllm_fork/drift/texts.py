"""Files that launch or configure vLLM: shell, YAML, compose, .env, Dockerfiles, and strings in Python."""

import bisect
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from vllm_fork.drift.move import Move, Severity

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


@dataclass
class Text:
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
