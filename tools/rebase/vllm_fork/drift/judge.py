"""Runs every rule over downstream code, and turns what is neither guarded nor ignored into findings."""

import atexit
import gc
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain

import msgspec

from vllm_fork.drift import replacements
from vllm_fork.drift.calls import calls_in
from vllm_fork.drift.fixes.edits import Fix, Repair
from vllm_fork.drift.focus import FileFocus, Focus
from vllm_fork.drift.guards import past_guards
from vllm_fork.drift.model.scopes import Class, Function
from vllm_fork.drift.move import Hit, Move, Unit
from vllm_fork.drift.replacements import Replacement
from vllm_fork.drift.rules import RULES, unparsable
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.survey import Surveyor
from vllm_fork.drift.syntax.nodes import Located
from vllm_fork.drift.texts import ScriptText, TextHit
from vllm_fork.findings import Finding

_IGNORE = re.compile(r"#\s*drift:\s*ignore\b(?:\[([^\]]*)\])?")
_LONG_CHOICE = re.compile(r"((?:'[^' ]*' \| ){4})(?:'[^' ]*' \| ){4,}")
_FUNCTION_RULES = [rule for rule in RULES if rule.function]


@dataclass(frozen=True)
class ScanResult:
    findings: list[Finding] = field(default_factory=list)
    checked: int = 0  # References to upstream that were compared.
    unresolved: int = 0  # Uses of a name that upstream removed, on an object whose type is unknown.
    fixes: list[Fix] = field(default_factory=list)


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


def is_ignored(lines: list[str], first: int, last: int, rule: str) -> bool:
    """By a comment on one of these lines, or alone on the line above."""
    above = [line for line in lines[max(first - 2, 0) : first - 1] if line.lstrip().startswith("#")]
    marks = filter(None, map(_IGNORE.search, [*above, *lines[first - 1 : last]]))
    return any(mark[1] is None or rule in map(str.strip, mark[1].split(",")) for mark in marks)


class FileResult(msgspec.Struct, array_like=True):
    findings: list[Finding] = []
    checked: int = 0
    unresolved: int = 0
    fixes: list[Fix] = []
    searched: set[str] = set()  # In all files, so that an edit to any of them may change this result.


def total(results: Iterable[FileResult]) -> ScanResult:
    """One finding for each symbol on a line: the first error, or else the first warning."""
    kept: dict[tuple[str, int, str], Finding] = {}
    checked = 0
    unresolved = 0
    fixes = []
    for result in results:
        fixes += result.fixes
        checked += result.checked
        unresolved += result.unresolved
        for finding in result.findings:
            key = finding.path, finding.line, finding.symbol
            if key not in kept or (kept[key].severity, finding.severity) == ("warning", "error"):
                kept[key] = finding
    findings = sorted(kept.values(), key=lambda each: (each.path, each.line, each.rule, each.symbol))
    fixes.sort(key=lambda fix: (fix.path, fix.line, fix.repair.edits))
    return ScanResult(findings, checked, unresolved, fixes)


def combined(results: Mapping[str, ScanResult]) -> ScanResult:
    """Of scans against several releases: each finding once, as the last release has it."""
    every = reversed(list(results.values()))
    return total(FileResult(each.findings, each.checked, each.unresolved, each.fixes) for each in every)


class Judge:
    def __init__(self, move: Move, focus: Focus | None = None) -> None:
        self.move = move
        self.focus = focus
        self.judged_whole: set[str] = set()  # The paths that the focus does not apply to.
        self.surveyor = Surveyor(move)
        # The two passes are kept apart, since each may be done in another process.
        self.replacement_results: dict[str, FileResult] = defaultdict(FileResult)
        self.code_results: dict[str, FileResult] = defaultdict(FileResult)
        self._current = FileResult()

    def result_of(self, path: str) -> FileResult:
        first = self.replacement_results[path]
        second = self.code_results[path]
        return FileResult(
            first.findings + second.findings,
            first.checked + second.checked,
            first.unresolved + second.unresolved,
            first.fixes + second.fixes,
            first.searched | second.searched,
        )

    def result(self) -> ScanResult:
        return total([*self.replacement_results.values(), *self.code_results.values()])

    def unparsable(self, path: str, line: int, why: str) -> None:
        self.code_results[path].findings.append(_unparsable(path, line, why))

    def text(self, text: ScriptText, own: Collection[int] | None = None) -> None:
        lines = text.written.split("\n")
        with self._judging(text.path, self.code_results):
            for rule in RULES:
                if rule.text:
                    for hit in rule.text(text):
                        is_own = own is None or hit.line in own
                        if is_own and not is_ignored(lines, hit.line, hit.line, rule.name):
                            self._keep(_finding(rule, text.path, hit.line, hit), text.repair(hit))

    def modules(self, modules: list[Unit]) -> None:
        self.survey(modules)
        for module in modules:
            self.replacements_in(module)
            self.code_in(module)

    def survey(self, modules: list[Unit]) -> None:
        self.surveyor.read(modules)

    def replacements_in(self, module: Unit) -> None:
        """How upstream uses this file: its patches, overrides and stand-ins."""
        with self._judging(module.new.module.path, self.replacement_results):
            for patch in self.surveyor.patches[module]:
                for rule in RULES:
                    if rule.patch:
                        self._take(rule, rule.patch(patch))
                self._replacement(replacements.of_patch(patch))
            for unit in _with_classes(module):
                if isinstance(unit.new, Class):
                    replacements.note_proxy(unit)
                    replacements.note_namesake(unit)
                    for replacement in replacements.of_stand_in(unit):
                        self._replacement(replacement)
                self._replacement(replacements.override_in(unit))
                for rule in _FUNCTION_RULES:
                    assert rule.function
                    self._take(rule, rule.function(unit))

    def code_in(self, module: Unit) -> None:
        """How this file uses upstream."""
        file = module.new.module
        with self._judging(file.path, self.code_results):
            focus = None if file.path in self.judged_whole else self.focus
            self._scope(module, FileFocus(focus, module.old.module) if focus else None)
            if file.source.problem:
                self.unparsable(file.path, *file.source.problem)
            module.forget()

    @contextmanager
    def _judging(self, path: str, results: dict[str, FileResult]) -> Iterator[None]:
        self._current = results[path]
        self.move.checked = 0
        self.move.unresolved = 0
        self.move.searched = results[path].searched
        try:
            yield
        except RecursionError:
            results[path].findings.append(_unparsable(path, 1, "nested too deeply"))
        results[path].checked += self.move.checked
        results[path].unresolved += self.move.unresolved

    def _scope(self, unit: Unit, focus: FileFocus | None) -> None:
        scope = unit.new
        if focus and isinstance(scope, Function):
            reach = focus.reach(scope)
            if reach == "none":
                return
            if reach == "places":
                unit = replace(unit, in_focus=focus.holds)
            focus = None  # What it defines inside is part of its text.
        self._code(unit)
        if isinstance(scope, Class | Function) and scope.definition.problem:
            self.unparsable(scope.module.path, *scope.definition.problem)
        for child in unit.children():
            self._scope(child, focus)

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
            module = hit.unit.new.module
            line = hit.unit.own_line(hit.node)
            if not line or is_ignored(module.source.lines, hit.node.lineno, _last_line(hit.node), rule.name):
                continue
            if unguarded := past_guards(hit):
                finding = _finding(rule, module.path, line, unguarded)
                self._keep(_with_columns(finding, hit.node, module.source.lines), _own_repair(unguarded))

    def _keep(self, finding: Finding, repair: Repair | None) -> None:
        if repair:
            finding = replace(finding, fixable=True)
            self._current.fixes.append(Fix(finding.path, finding.line, finding.symbol, repair))
        self._current.findings.append(finding)


def _last_line(node: Located) -> int:
    """Of a statement with a body, the last line of its header."""
    body = getattr(node, "body", None)
    if isinstance(body, list):
        return int(max(body[0].lineno - 1, node.lineno))
    return node.end_lineno or node.lineno


def _with_columns(finding: Finding, node: Located, lines: list[str]) -> Finding:
    line = lines[finding.line - 1].encode(errors="replace")

    def column(offset: int) -> int:
        return len(line[:offset].decode(errors="replace")) + 1

    if node.lineno == finding.line:
        finding = replace(finding, column=column(node.col_offset))
    if node.end_lineno == finding.line and node.end_col_offset:
        finding = replace(finding, end_column=column(node.end_col_offset))
    return finding


def _own_repair(hit: Hit) -> Repair | None:
    """In a fork, no fix edits a line of upstream's."""
    if hit.repair is None or hit.unit.lines is None:
        return hit.repair
    text = hit.unit.new.module.source.text
    lines = {text.count("\n", 0, edit.start) + 1 for edit in hit.repair.edits}
    return hit.repair if all(map(hit.unit.owns, lines)) else None


def _unparsable(path: str, line: int, why: str) -> Finding:
    message = f"This could not be parsed, and was not checked: {why}."
    return Finding(unparsable.RULE.name, "warning", path, line, path, message)


def _finding(rule: Rule, path: str, line: int, hit: Hit | TextHit) -> Finding:
    message = _LONG_CHOICE.sub(r"\1... | ", hit.message)
    fix = hit.fix and _LONG_CHOICE.sub(r"\1... | ", hit.fix)
    return Finding(rule.name, hit.severity, path, line, hit.symbol, message, hit.old, hit.new, fix)


def _with_classes(unit: Unit) -> Iterator[Unit]:
    """Every class, method and outermost function. One that defines no class is not parsed."""
    yield unit
    if not isinstance(unit.new, Function) or "class " in unit.new.text:
        for child in unit.children():
            yield from _with_classes(child)
