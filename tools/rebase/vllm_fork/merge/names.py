"""The names that placed hunks use: each must still be bound, or come with its import."""

import ast
import builtins
import functools
import keyword
import re
import symtable
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from vllm_fork.code.changes import outline_in
from vllm_fork.code.outline import Outline, Statement
from vllm_fork.code.usage import UNPARSABLE, parse
from vllm_fork.git.objects import Tree, to_bytes
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.region import Region

_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")
_ALWAYS_BOUND = frozenset({*keyword.kwlist, *dir(builtins)})


class Import(NamedTuple):
    module: str
    name: str | None  # None for `import module`.
    alias: str | None

    @property
    def bound(self) -> str:
        return self.alias or self.name or self.module.partition(".")[0]

    def __str__(self) -> str:
        plain = f"from {self.module} import {self.name}" if self.name else f"import {self.module}"
        return f"{plain} as {self.alias}" if self.alias else plain


@functools.lru_cache(maxsize=32)
def compiles(text: str) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            compile(to_bytes(text), "merged", "exec", dont_inherit=True)
        except UNPARSABLE:
            return False
    return True


def _globals(text: str) -> list[symtable.Symbol] | None:
    """The module's names, once for each scope that has them. None if this Python cannot read the text."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            tables = [symtable.symtable(text.removeprefix("\ufeff"), "merged", "exec")]
        except UNPARSABLE:
            return None
    symbols = []
    for table in tables:  # It grows as we go.
        tables += table.get_children()
        symbols += [each for each in table.get_symbols() if table is tables[0] or each.is_global()]
    return symbols


def global_reads(text: str) -> set[str]:
    symbols = _globals(text)
    if symbols is None:
        return names_in([text])
    return {each.get_name() for each in symbols if each.is_referenced() or each.is_declared_global()}


@functools.lru_cache(maxsize=32)
def unbound_names(text: str) -> set[str] | None:
    """Names that are read as globals and never bound."""
    symbols = _globals(text)
    if symbols is None:
        return None
    bound = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
    return {each.get_name() for each in symbols if each.is_referenced()} - bound - _ALWAYS_BOUND


def names_in(lines: list[str]) -> set[str]:
    return set(_NAME.findall("\n".join(lines))) - _ALWAYS_BOUND


def doubtful_names(hunk: Hunk, base: Region, ours: Region, moved: bool) -> set[str]:
    """A cheap first look, which spares most hunks the parse."""
    names = names_in(hunk.added)
    if not moved:
        names = {name for name in names if name in hunk.base.text}
    if not hunk.scope.parent:
        return names | names_in(hunk.removed)  # Upstream may have begun to use what the topic removes.
    if moved:
        return names | names_in(hunk.removed)
    if not names:
        return names
    locals_now, locals_before = (
        names_in(side.outline.code[side.scope.start : side.scope.end]) for side in (ours, base)
    )
    in_function = base.scope.kind == "def"
    return {name for name in names if not (in_function and name in locals_now and name in locals_before)}


def newly_unbound(names: set[str], merged: str, ours: Outline, topic: Outline) -> list[str]:
    unbound = unbound_names(merged)
    if unbound is None:
        known = names_in(ours.code)
        return sorted(name for name in names - known if import_of(topic, "", name))
    if names := names & unbound:
        names -= unbound_names(topic.text) or set()
    return sorted(names)


def imports_in(outline: Outline, statement: Statement, path: str | None = None) -> list[Import]:
    """Given the module's path, relative imports are made absolute."""
    if not outline.is_import(statement):
        return []
    module = parse(outline.code_of(statement))
    node = module.body[0] if module else None
    if isinstance(node, ast.Import):
        return [Import(each.name, None, each.asname) for each in node.names]
    if not isinstance(node, ast.ImportFrom):
        return []
    source = "." * node.level + (node.module or "")
    if node.level and path is not None:
        package = path.split("/")[: -node.level]
        source = ".".join([*package, *filter(None, [node.module])])
    return [Import(source, each.name, each.asname) for each in node.names]


def _imports(outline: Outline, path: str) -> Iterator[tuple[str, Import]]:
    for statement in outline.statements:
        if not statement.indent:
            yield from ((each.bound, each) for each in imports_in(outline, statement, path))


def import_of(outline: Outline, path: str, name: str) -> Import | None:
    """The unconditional import that binds a name in a module, made absolute."""
    return next((found for bound, found in _imports(outline, path) if bound == name), None)


def _module_file(tree: Tree, module: str) -> str | None:
    stem = module.replace(".", "/")
    return next((path for path in (f"{stem}.py", f"{stem}/__init__.py") if tree.get(path)), None)


def can_import(wanted: Import, tree: Tree, into: str) -> bool:
    """Whether the tree still has what the import names, and importing it makes no direct cycle."""
    if _module_file(tree, wanted.module.partition(".")[0]) is None:
        return True  # Another project's package.
    if wanted.name and _module_file(tree, f"{wanted.module}.{wanted.name}"):
        return True
    path = _module_file(tree, wanted.module)
    if path is None or path == into:
        return False
    outline = outline_in(tree, path)
    if outline is None:
        return False
    imports = dict(_imports(outline, path))
    if any(_module_file(tree, each.module) == into for each in imports.values()):
        return False
    assigned = re.search(rf"(?m)^\s*{wanted.name}\s*[:=]", outline.text)
    return bool(wanted.name is None or wanted.name in imports or outline.named(wanted.name) or assigned)


def import_line(outline: Outline) -> int:
    """Behind the module's opening imports, or else its docstring."""
    line = outline.statements[0].start if outline.statements else len(outline.lines)
    for statement in outline.statements:
        if not (outline.is_import(statement) or outline.is_docstring(statement)):
            break
        line = statement.end
    return line
