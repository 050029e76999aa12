"""Runs every rule over downstream code, and turns what is neither guarded nor ignored into findings."""

import atexit
import gc
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain

from vllm_fork.drift import patches, replacements
from vllm_fork.drift.calls import calls_in
from vllm_fork.drift.guards import is_guarded
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.scopes import Class, Function
from vllm_fork.drift.move import Hit, Move, Unit
from vllm_fork.drift.patches import Patch
from vllm_fork.drift.replacements import Replacement
from vllm_fork.drift.rules import RULES, unparsable
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.texts import Text, TextHit
from vllm_fork.findings import Finding

_IGNORE = re.compile(r"#\s*drift:\s*ignore\b(?:\[([^\]]*)\])?")


@dataclass(frozen=True)
class ScanResult:
    findings: list[Finding] = field(default_factory=list)
    checked: int = 0  # References to upstream that were compared.
    unresolved: int = 0  # References whose target is unknown, and so may or may not be upstream's.


@contextmanager
def without_collection() -> Iterator[None]:
    """Syntax trees hold no cycles, and the collector would spend a third of the scan visiting them."""
    enabled = gc.isenabled()
    gc.disable()
    atexit.register(gc.freeze)  # Nor is there any point in taking them apart on the way out.
    try:
        yield
    finally:
        gc.freeze()  # Or the next collection visits all that the scan built.
        if enabled:
            gc.enable()
        gc.unfreeze()


def _is_ignored(lines: list[str], first: int, last: int, rule: str) -> bool:
    """By a comment on one of these lines, or alone on the line above."""
    above = [line for line in lines[max(first - 2, 0) : first - 1] if line.lstrip().startswith("#")]
    marks = filter(None, map(_IGNORE.search, [*above, *lines[first - 1 : last]]))
    return any(mark[1] is None or rule in map(str.strip, mark[1].split(",")) for mark in marks)


class Judge:
    def __init__(self, move: Move) -> None:
        self.move = move
        self._patches: dict[Unit, list[Patch]] = {}
        self._findings: dict[tuple[str, int, str, str], Finding] = {}

    def result(self) -> ScanResult:
        errors = {key[:3] for key in self._findings if key[3] == "error"}
        kept = (f for key, f in self._findings.items() if key[3] == "error" or key[:3] not in errors)
        findings = sorted(
            kept, key=lambda finding: (finding.path, finding.line, finding.rule, finding.symbol)
        )
        return ScanResult(findings, self.move.checked, self.move.unresolved)

    def unparsable(self, path: str, line: int, why: str) -> None:
        message = f"This could not be parsed, and was not checked: {why}."
        self._keep(Finding(unparsable.RULE.name, "warning", path, line, path, message))

    def text(self, text: Text, own: Collection[int] | None = None) -> None:
        lines = text.written.split("\n")
        for rule in RULES:
            for hit in rule.text(text) if rule.text else ():
                if (own is None or hit.line in own) and not _is_ignored(lines, hit.line, hit.line, rule.name):
                    self._keep(_finding(rule, text.path, hit.line, hit))

    def modules(self, modules: list[Unit]) -> None:
        self.survey(modules)
        for module in modules:
            self.replacements_in(module)
            self.code_in(module)

    def include(self, other: ScanResult) -> None:
        self.move.checked += other.checked
        self.move.unresolved += other.unresolved
        for finding in other.findings:
            self._keep(finding)

    def survey(self, modules: list[Unit]) -> None:
        """Learns what one file's code can mean for another's: subclasses, patches and stand-ins."""
        for scope in (
            s for module in modules for unit in _classes_under(module) for s in (unit.old, unit.new)
        ):
            assert isinstance(scope, Class)
            for base in (base for base in classes.mro(scope)[1:] if not base.upstream):
                scope.module.world.subclasses.setdefault(base, []).append(scope)
        self._patches = {module: patches.patches_under(module) for module in modules}
        for patch in chain.from_iterable(self._patches.values()):
            patches.register(patch)
        texts = (module.new.module.source.text for module in modules)
        replacements.note_registered(self.move, "".join(text for text in texts if "register_oot" in text))
        replacements.note_assigned(modules)

    def replacements_in(self, module: Unit) -> None:
        """How upstream uses this file: its patches, overrides and stand-ins."""
        with self._within_depth(module):
            for patch in self._patches[module]:
                for rule in RULES:
                    self._take(rule, rule.patch(patch) if rule.patch else ())
                self._replacement(replacements.of_patch(patch))
            for unit in module.walk():
                if isinstance(unit.new, Class):
                    replacements.note_namesake(unit)
                    for replacement in replacements.of_stand_in(unit):
                        self._replacement(replacement)
                self._replacement(replacements.override_in(unit))

    def code_in(self, module: Unit) -> None:
        """How this file uses upstream."""
        with self._within_depth(module):
            for unit in list(module.walk()):
                self._code(unit)
                problem = unit.new.definition.problem if isinstance(unit.new, Function) else None
                if problem := problem or module.new.module.source.problem:
                    self.unparsable(module.new.module.path, *problem)
            module.forget()

    @contextmanager
    def _within_depth(self, module: Unit) -> Iterator[None]:
        try:
            yield
        except RecursionError:
            self.unparsable(module.new.module.path, 1, "nested too deeply")

    def _code(self, unit: Unit) -> None:
        _ = unit.old.nodes, unit.new.nodes  # Binds the names in comprehensions, before any is looked up.
        calls = calls_in(unit)
        for rule in RULES:
            if rule.code:
                self._take(rule, rule.code(unit))
            if rule.call and calls:
                self._take(rule, chain.from_iterable(map(rule.call, calls)))

    def _replacement(self, replacement: Replacement | None) -> None:
        if replacement:
            self.move.checked += 1
            for rule in RULES:
                self._take(rule, rule.replacement(replacement) if rule.replacement else ())

    def _take(self, rule: Rule, hits: Iterable[Hit]) -> None:
        for hit in hits:
            module, node = hit.unit.new.module, hit.node
            line = hit.unit.own_line(node)
            body = getattr(node, "body", None)
            last = (
                max(body[0].lineno - 1, node.lineno)
                if isinstance(body, list)
                else node.end_lineno or node.lineno
            )
            if (
                line
                and not _is_ignored(module.source.lines, node.lineno, last, rule.name)
                and not is_guarded(hit)
            ):
                self._keep(_finding(rule, module.path, line, hit))

    def _keep(self, finding: Finding) -> None:
        self._findings.setdefault((finding.path, finding.line, finding.symbol, finding.severity), finding)


def _finding(rule: Rule, path: str, line: int, hit: Hit | TextHit) -> Finding:
    return Finding(rule.name, hit.severity, path, line, hit.symbol, hit.message, hit.old, hit.new, hit.fix)


def _classes_under(unit: Unit) -> Iterator[Unit]:
    for child in unit.children():
        if isinstance(child.new, Class):
            yield child
            yield from _classes_under(child)
