"""Imports that cannot work in the fork, as when code from a later release comes without its helpers.

The drift scan compares two releases, so it never sees code that was wrong from the start. This reads one
tree. A fault counts only if the same file does not have it on stock.
"""

import ast
import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from vllm_fork.code import namespace
from vllm_fork.code.edits import edits_between
from vllm_fork.code.namespace import Module, dotted_name, file_of
from vllm_fork.findings import BROKEN_IMPORT, Finding
from vllm_fork.git.objects import Store, Tree, to_text
from vllm_fork.merge.names import unbound_names
from vllm_fork.series.commits import change_of
from vllm_fork.series.topic import Series

RULE = BROKEN_IMPORT
PACKAGE = "vllm"
_BUILD_FILES = ("setup.py", "CMakeLists.txt", "cmake", "pyproject.toml")
_CATCHES = re.compile(r"\b(Import|ModuleNotFound|Attribute|Name)Error\b|\b(Base)?Exception\b")
_PROBES = re.compile(r"TYPE_CHECKING|hasattr\(|find_spec\(|(?i:version)")
_FIRST_DEFINITION = re.compile(r"(?m)^(?:class |def |async def |\w+(?::.*)? = )")
_FROM_IMPORT = re.compile(rf"(?m)^from ({PACKAGE}\.[\w.]+) import ")
_BRING = "If a later release has it, bring it with `port.py backport TAG {}`."


class _Fault(NamedTuple):
    node: ast.stmt | ast.expr | ast.alias
    symbol: str
    message: str
    fix: str


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == PACKAGE


def _is_in(spans: list[range], node: ast.stmt) -> bool:
    return any(span.start < (node.end_lineno or 0) and node.lineno <= span.stop for span in spans)


def _guarded(module: Module) -> set[ast.AST]:
    """The nodes that are prepared for something to be missing."""
    blocks: list[ast.stmt] = []
    for node in ast.walk(module.syntax):
        if isinstance(node, ast.Try):
            if any(each.type is None or _CATCHES.search(ast.unparse(each.type)) for each in node.handlers):
                blocks += node.body
        elif isinstance(node, ast.With):
            if any(_CATCHES.search(ast.unparse(item)) for item in node.items):
                blocks += node.body
        elif isinstance(node, ast.If) and _PROBES.search(ast.unparse(node.test)):
            blocks += node.body
            if not namespace.is_type_checking(node):
                blocks += node.orelse
    return {node for block in blocks for node in ast.walk(block)}


class _ImportChecker:
    def __init__(self, tree: Tree, stock: Tree) -> None:
        self.tree = tree
        self.stock = stock
        self._exports = functools.cache(functools.partial(namespace.exports, tree))
        self._is_built = functools.cache(self._is_made_by_the_build)
        self._opening_imports = functools.cache(self._read_opening_imports)

    def _is_made_by_the_build(self, module: str) -> bool:
        """Such as vllm._C. Stock imports it though it has no source, or a build file names it."""
        parts = module.split(".")
        names = (".".join(parts[:size]) for size in range(2, len(parts) + 1))
        name = next((each for each in names if not file_of(self.tree, each)), module)
        if file_of(self.stock, name):
            return False
        spellings = (name, name.replace(".", "/"))
        if any(namespace.files_with_word(self.tree, each, *_BUILD_FILES) for each in spellings):
            return True
        return not namespace.has_module(self.tree, name) and bool(
            namespace.files_with_word(self.stock, name, PACKAGE)
        )

    def _lacks_module(self, module: str) -> bool:
        return _is_ours(module) and not namespace.has_module(self.tree, module) and not self._is_built(module)

    def _lacks_name(self, module: str, name: str) -> bool:
        if not _is_ours(module) or name == "*" or not namespace.has_module(self.tree, module):
            return False
        file = file_of(self.tree, module)
        if file and self._exports(file, name) is not False:
            return False
        is_package = file is None or file.endswith("/__init__.py")
        if is_package and self.tree.get(f"{module.replace('.', '/')}.pyi"):
            return False
        return not is_package or self._lacks_module(f"{module}.{name}")

    def _read_opening_imports(self, module: str) -> list[str]:
        """The plain modules that it imports names from before it defines any."""
        text = to_text(self.tree.read(f"{module.replace('.', '/')}.py") or b"")
        end = _FIRST_DEFINITION.search(text)
        return _FROM_IMPORT.findall(text[: end.start() if end else None])

    def _leads_back(self, first: str, module: str) -> bool:
        """Such a cycle fails whichever of its modules is imported first."""
        reached = [first]
        for each in reached:
            reached += [other for other in self._opening_imports(each) if other not in reached]
        return module in reached

    def _of_import_from(self, node: ast.ImportFrom, path: str, is_new: bool) -> Iterator[_Fault]:
        origin = namespace.origin_of(node, path)
        file = file_of(self.tree, origin) or f"{origin.replace('.', '/')}.py"
        if self._lacks_module(origin):
            yield _Fault(
                node, origin, f"There is no module {origin}: this raises ImportError.", _BRING.format(file)
            )
            return
        for alias in node.names:
            if self._lacks_name(origin, alias.name):
                message = f"{origin} has no {alias.name}: this raises ImportError."
                yield _Fault(alias, f"{origin}.{alias.name}", message, _BRING.format(f"{file}::{alias.name}"))
        own = dotted_name(path)
        is_opening = not node.col_offset and origin in self._opening_imports(own)
        if is_new and is_opening and self._leads_back(origin, own):
            message = f"{origin} imports from {own} in turn: this cycle raises ImportError."
            yield _Fault(node, origin, message, "Move the import into the function that needs it.")

    def faults(self, path: str, only_changed: bool = False) -> list[_Fault]:
        text = to_text(self.tree.read(path) or b"")
        stock_text = to_text(self.stock.read(path) or b"")
        changed = [range(text.count("\n") + 1)]
        if only_changed:
            edits = edits_between(stock_text.split("\n"), text.split("\n"))
            changed = [range(each.new_start, each.new_end) for each in edits]
        module = namespace.abridged(text, changed) if path.endswith(".py") else None
        if module is None:
            return []
        nodes = list(ast.walk(module.syntax))
        known = _FROM_IMPORT.findall(stock_text)
        faults: list[_Fault] = []
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and _is_in(changed, node):
                faults += self._of_import_from(node, path, is_new=node.module not in known)
            elif isinstance(node, ast.Import):
                for alias in node.names:
                    if self._lacks_module(alias.name):
                        message = f"There is no module {alias.name}: this raises ImportError."
                        fix = _BRING.format(f"{alias.name.replace('.', '/')}.py")
                        faults.append(_Fault(alias, alias.name, message, fix))
        for read, file in namespace.module_attributes(self.tree, path, module, nodes):
            origin = dotted_name(file)
            if self._lacks_name(origin, read.attr):
                message = f"{origin} has no {read.attr}: this raises AttributeError."
                faults.append(
                    _Fault(read, f"{origin}.{read.attr}", message, _BRING.format(f"{file}::{read.attr}"))
                )
        faults += _unbound(module, nodes, path)
        guarded = _guarded(module) if faults else set()
        return [fault for fault in faults if fault.node not in guarded]


def _unbound(module: Module, nodes: list[ast.AST], path: str) -> Iterator[_Fault]:
    for name in sorted(unbound_names(module.text) or ()):
        if "*" in module.bindings or name.startswith("__") or "globals()" in module.text:
            continue
        reads = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
        if reads:
            first = min(reads, key=lambda node: node.lineno)
            message = f"Nothing imports or defines {name}: this raises NameError."
            yield _Fault(first, f"{dotted_name(path)}.{name}", message, _BRING.format(f"{path}::{name}"))


def _lost_names(stock: Tree, tree: Tree, path: str) -> set[str]:
    """Words by which other files may import what this one no longer has."""
    if not stock.get(path):
        return set()
    if not tree.get(path):
        return {dotted_name(path).rpartition(".")[2]}
    old_text = to_text(stock.read(path) or b"")
    new_text = to_text(tree.read(path) or b"")
    # Only a name on a line that went can be lost, which spares most files a parse.
    went = Counter(old_text.split("\n")) - Counter(new_text.split("\n"))
    if all(line.startswith(" " * 8) or not line for line in went):
        return set()
    before = namespace.top_level(old_text)
    now = namespace.top_level(new_text)
    if before is None or now is None:
        return set()
    return {
        name for name in before.bindings if before.binds_at_run_time(name) and not now.binds_at_run_time(name)
    }


def _exposed_files(stock: Tree, tree: Tree, changed: list[str]) -> set[str]:
    """Those whose untouched lines may use a name that is gone."""
    lost = {path: names for path in changed if (names := _lost_names(stock, tree, path))}
    exposed = set(lost)
    words = {name for names in lost.values() for name in names}
    if not words:
        return exposed
    for user in namespace.files_with_any_word(tree, sorted(words), PACKAGE):
        used = set(re.findall(r"\w+", to_text(tree.read(user) or b"")))
        for path, names in lost.items():
            is_module_named = path.endswith("/__init__.py") or dotted_name(path).rpartition(".")[2] in used
            if is_module_named and names & used:
                exposed.add(user)
    return exposed


def broken_imports(stock: Tree, tree: Tree) -> list[Finding]:
    """In the package's files that differ from stock, and in those that use what these lost."""
    changed = [
        path
        for path, _, _ in stock.changes_to(tree)
        if path.startswith(f"{PACKAGE}/") and path.endswith(".py")
    ]
    reader = _ImportChecker(tree, stock)
    on_stock = _ImportChecker(stock, stock)
    findings = []
    exposed = _exposed_files(stock, tree, changed)
    for path in sorted({*changed, *exposed}):
        faults = reader.faults(path, only_changed=path not in exposed)
        if not faults:
            continue
        known = {fault.symbol for fault in on_stock.faults(path)}
        lines = to_text(tree.read(path) or b"").split("\n")
        for node, symbol, message, fix in faults:
            if symbol not in known and not re.search(r"#\s*drift:\s*ignore", lines[node.lineno - 1]):
                known.add(symbol)
                if path not in changed:
                    fix = "The fork removed it. Restore it, or change this file too."
                findings.append(Finding(RULE, "error", path, node.lineno, symbol, message, fix=fix))
    return sorted(findings, key=lambda each: (each.path, each.line))


def broken_imports_in(store: Store, series: Series) -> list[Finding]:
    """Each with the first topic that changes its file and has the fault."""
    stock = store.tree_of(series.base)
    findings = []
    for finding in broken_imports(stock, store.tree_of(series.head)):
        for topic in series.topics:
            change = change_of(store, topic)
            if change.before.get(finding.path) == change.after.get(finding.path):
                continue
            if any(
                fault.symbol == finding.symbol
                for fault in _ImportChecker(change.after, stock).faults(finding.path)
            ):
                finding = replace(finding, topic=topic.name)
                break
        findings.append(finding)
    return findings
