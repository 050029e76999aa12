"""What a release offers an operator, and how two releases differ in it."""

from typing import Any, Literal

import msgspec

Kind = Literal[
    "flag", "variable", "config-key", "route", "field", "metric", "model", "parser", "protocol", "dependency"
]
How = Literal["removed", "changed", "choices", "default", "deprecated", "added"]


class InventoryItem(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Kind
    name: str  # As the user types it.
    scope: str = ""  # A field's route, a parser's flag, or a dependency's platform.
    default: Any = None
    choices: tuple[str, ...] = ()
    form: Any = None  # What else may change: a version, a route's methods, whether a flag takes a value.
    deprecation: str | None = None
    alias_of: str | None = None
    note: str | None = None


class ReleaseChange(msgspec.Struct, omit_defaults=True):
    kind: Kind
    name: str
    change: How
    old: Any
    new: Any
    where: list[str] = []  # The scopes in which it changed so.
    note: str | None = None
    touches: list[str] = []  # PATH:LINE in the deployment files.

    @property
    def lost_choices(self) -> list[str]:
        """No choices at all means that any value goes."""
        if self.change != "choices" or not self.new:
            return []
        return [choice for choice in self.old if choice not in self.new]
