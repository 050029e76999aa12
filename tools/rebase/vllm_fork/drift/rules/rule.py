"""What a rule is: a name, an explanation, and a check for each kind of thing that it looks at."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from vllm_fork.drift.calls import Call
from vllm_fork.drift.move import Hit, Unit
from vllm_fork.drift.patches import MonkeyPatch
from vllm_fork.drift.replacements import Replacement
from vllm_fork.drift.texts import ScriptText, TextHit


@dataclass(frozen=True)
class Rule:
    name: str
    explanation: str | None  # The rule's docstring, whose first line is its summary.
    code: Callable[[Unit], Iterable[Hit]] | None = None
    call: Callable[[Call], Iterable[Hit]] | None = None
    patch: Callable[[MonkeyPatch], Iterable[Hit]] | None = None
    replacement: Callable[[Replacement], Iterable[Hit]] | None = None
    text: Callable[[ScriptText], Iterable[TextHit]] | None = None
    function: Callable[[Unit], Iterable[Hit]] | None = None  # Gets every function, before it is parsed.

    @property
    def summary(self) -> str:
        return (self.explanation or self.name).partition("\n")[0]
