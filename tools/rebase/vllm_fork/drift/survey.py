"""The first pass over downstream code, which learns what one file can mean for another."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from vllm_fork.drift import patches, replacements
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.links import ScopeLink
from vllm_fork.drift.model.scopes import Class
from vllm_fork.drift.move import Move, Unit
from vllm_fork.drift.patches import MonkeyPatch


class Survey(msgspec.Struct, array_like=True):
    """What one file's code does to others."""

    old_links: list[ScopeLink] = []
    new_links: list[ScopeLink] = []
    patched: list[tuple[str, str]] = []  # An attribute, and the class or module that it is set on.


class Surveyor:
    def __init__(self, move: Move) -> None:
        self._move = move
        self.surveys: dict[str, Survey] = {}
        self.patches: dict[Unit, list[MonkeyPatch]] = {}

    def reuse(self, survey: Survey) -> None:
        for world, links in ((self._move.old, survey.old_links), (self._move.new, survey.new_links)):
            for link in links:
                world.add_link(link)
        for name, holder in survey.patched:
            self._move.patched.setdefault(name, set()).add(holder)

    def read(self, modules: list[Unit]) -> None:
        """Each step needs the one before it to be done for every file."""
        for module in modules:
            with self._recording(module):
                _note_subclasses(module)
        for module in modules:
            self.patches[module] = []
            with self._recording(module):
                self.patches[module] = patches.patches_under(module)
        for module in modules:
            with self._recording(module) as survey:
                for patch in self.patches[module]:
                    patches.register(patch)
                    survey.patched += [(patch.name, holder) for holder in patch.lasting_holders]
        for module in modules:
            with self._recording(module):
                if "register_oot" in module.new.module.source.text:
                    replacements.note_registered(self._move, module.new.module.source.text)
                replacements.note_assigned([module])

    @contextmanager
    def _recording(self, module: Unit) -> Iterator[Survey]:
        survey = self.surveys.setdefault(module.new.module.path, Survey())
        self._move.old.journal = survey.old_links
        self._move.new.journal = survey.new_links
        try:
            yield survey
        except RecursionError:
            pass  # Judging the file meets the same depth, and reports it.
        finally:
            self._move.old.journal = []
            self._move.new.journal = []


def _note_subclasses(unit: Unit) -> None:
    for child in unit.children():
        if not isinstance(child.old, Class) or not isinstance(child.new, Class):
            continue
        for cls in (child.old, child.new):
            for base in classes.mro(cls)[1:]:
                if not base.upstream:
                    cls.module.world.link("subclass", base, cls)
        _note_subclasses(child)
