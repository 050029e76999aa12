"""A module's opening imports, merged as a set of names and kept in isort's order."""

import re
import sys
from dataclasses import dataclass

from vllm_fork.code.outline import Outline, Statement
from vllm_fork.code.usage import bindings
from vllm_fork.git.objects import Tree
from vllm_fork.merge.draft import Draft, Splice
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.names import Import, import_line, imports_in, names_in
from vllm_fork.merge.place import Unsure

_COLUMNS = 88
_TYPE_CHECKING = re.compile(r"if (typing\.)?TYPE_CHECKING:")


def import_block(outline: Outline, for_types: bool) -> list[Statement]:
    """The imports that open the module, or those under its `if TYPE_CHECKING:`."""
    if not for_types:
        return list(filter(outline.is_import, outline.statements_in(0, import_line(outline))))
    for header in outline.statements:
        if not header.indent and _TYPE_CHECKING.fullmatch(outline.code_of(header)):
            block = []
            for statement in outline.statements_in(header.end, outline.end_of_block(header)):
                if not outline.is_import(statement):
                    break
                block.append(statement)
            return block
    return []


def only_for_types(names: set[str], outline: Outline) -> set[str]:
    """Those of the names that are not bound when the module runs."""
    if not names or "TYPE_CHECKING" not in outline.text:
        return set()
    block = import_block(outline, for_types=True)
    mentioned = names & names_in([outline.code_of(statement) for statement in block])
    bound = {name: bindings(outline, outline.module, name) for name in mentioned}
    return {name for name, statements in bound.items() if statements and set(statements) <= set(block)}


@dataclass(frozen=True)
class ImportEdit:
    """What a hunk does to the imports, where it does nothing else."""

    old: list[Statement]  # In the base.
    added: list[Import]
    removed: list[Import]
    for_types: bool
    has_comments: bool

    @staticmethod
    def of(hunk: Hunk) -> "ImportEdit | None":
        new = hunk.touched_statements
        old = hunk.base.statements_touching(hunk.edit.start, hunk.edit.end)
        if hunk.scope.parent or not (new or old):
            return None
        if not all(map(hunk.topic.is_import, new)) or not all(map(hunk.base.is_import, old)):
            return None
        for_types = (new or old)[0].indent > 0
        base_block = import_block(hunk.base, for_types)
        topic_block = import_block(hunk.topic, for_types)
        if not (set(new) <= set(topic_block) and set(old) <= set(base_block)):
            return None
        before = _imported(hunk.base, base_block)
        after = _imported(hunk.topic, topic_block)
        added = [each for each in _imported(hunk.topic, new) if each not in before]
        removed = [each for each in _imported(hunk.base, old) if each not in after]
        if not added and not removed:
            return None
        has_comments = "#" in "".join(hunk.added + hunk.removed)
        return ImportEdit(old, added, removed, for_types, has_comments)


def _imported(outline: Outline, statements: list[Statement]) -> list[Import]:
    return [each for statement in statements for each in imports_in(outline, statement)]


def _natural(name: str) -> list[tuple[str, int]]:
    return [(text, int(digits or 0)) for text, digits in re.findall(r"(\D+)(\d{0,9})", name.lower())]


def _name_order(wanted: Import) -> tuple[int, list[tuple[str, int]], str]:
    """Constants, then classes, then the rest."""
    name = wanted.name or ""
    if name.isupper() and len(name) > 1:
        return 0, _natural(name), name
    if name[:1].isupper():
        return 1, _natural(name), name
    return 2, _natural(name), name


def _statement(imports: list[Import], indent: str, wrapped: bool) -> list[str]:
    if not imports or imports[0].name is None:
        return [f"{indent}{each}\n" for each in imports]
    opening = f"{indent}from {imports[0].module} import "
    names = [str(each).partition(" import ")[2] for each in sorted(imports, key=_name_order)]
    line = opening + ", ".join(names)
    if len(line) <= _COLUMNS and not wrapped:
        return [f"{line}\n"]
    return [f"{opening}(\n", *(f"{indent}    {name},\n" for name in names), f"{indent})\n"]


@dataclass
class _Rewrite:
    splice: Splice
    imports: list[Import]
    wrapped: bool = False  # A trailing comma keeps one name on each line.
    above: str = ""  # A blank line, where the statement starts a section.
    below: str = ""


class Imports:
    """One block of a draft's imports. Each statement is rewritten once, however many hunks touch it."""

    def __init__(self, draft: Draft, tree: Tree, for_types: bool) -> None:
        self.draft = draft
        self.tree = tree
        self.block = {each: imports_in(draft.ours, each) for each in import_block(draft.ours, for_types)}
        self.present = {each for imports in self.block.values() for each in imports}
        self.indent = " " * next(iter(self.block)).indent if self.block else ""
        self.exists = bool(self.block) or not for_types
        self._rewrites: dict[Statement | str, _Rewrite] = {}

    def has(self, edit: ImportEdit) -> bool:
        """Whether upstream made the same edit."""
        bound = {each.bound for each in self.present - set(edit.added)}
        return self.present.issuperset(edit.added) and not any(each.bound in bound for each in edit.removed)

    def apply(self, edit: ImportEdit) -> Splice:
        """Returns one of the splices that it made."""
        splices = [self._remove(each) for each in edit.removed]
        splices += [self.add(each) for each in edit.added if each not in self.present]
        made = [splice for splice in splices if splice]
        if not made:
            raise Unsure("changed the imports that the topic changes")
        return made[0]

    def _remove(self, unwanted: Import) -> Splice | None:
        statement = next((each for each, imports in self.block.items() if unwanted in imports), None)
        if statement is None and all(each.bound != unwanted.bound for each in self.present):
            return None  # Upstream removed it too.
        rewrite = self._rewrite(statement) if statement else None
        if rewrite is None:
            raise Unsure(f"changed the import of `{unwanted.bound}`, which the topic removes")
        return self._write(rewrite, [each for each in rewrite.imports if each != unwanted])

    def add(self, wanted: Import) -> Splice:
        joinable = (each for each, imports in self.block.items() if imports and _joins(wanted, imports[0]))
        rewrite = next(filter(None, map(self._rewrite, joinable)), None) or self._new_statement(wanted)
        return self._write(rewrite, list(dict.fromkeys([*rewrite.imports, wanted])))

    def _write(self, rewrite: _Rewrite, imports: list[Import]) -> Splice:
        rewrite.imports = imports
        lines = [rewrite.above, *_statement(imports, self.indent, rewrite.wrapped), rewrite.below]
        ending = "\r\n" if "\r\n" in self.draft.ours.text else "\n"
        rewrite.splice.lines = [line.replace("\n", ending) for line in lines if line]
        return rewrite.splice

    def _rewrite(self, statement: Statement) -> _Rewrite | None:
        """None if rewriting it would lose a comment, or another hunk's edit."""
        if statement not in self._rewrites:
            lines = self.draft.ours.lines[statement.start : statement.end]
            if re.search("[#;]", "".join(lines)) or self.draft.overlaps(statement.start, statement.end):
                return None
            splice = Splice(statement.start, statement.end, lines)
            self.draft.splices.append(splice)
            self._rewrites[statement] = _Rewrite(splice, self.block[statement], len(lines) > 1)
        return self._rewrites[statement]

    def _new_statement(self, wanted: Import) -> _Rewrite:
        key = f"from {wanted.module}" if _joins(wanted, wanted) else str(wanted)
        if key not in self._rewrites:
            line, above, below = self.position(wanted)
            splice = Splice(line, line, [], order=self._order(wanted))
            for other in self._rewrites.values():
                if other.splice.start == line and other.splice.order[:1] == splice.order[:1]:
                    above, below = self._share_section(other, splice, above, below)
            self.draft.splices.append(splice)
            self._rewrites[key] = _Rewrite(splice, [], above=above, below=below)
        return self._rewrites[key]

    def _share_section(self, other: _Rewrite, splice: Splice, above: str, below: str) -> tuple[str, str]:
        """No blank line comes between two new statements of one section."""
        if other.splice.order < splice.order:
            other.below = above = ""
        else:
            other.above = below = ""
        self._write(other, other.imports)
        return above, below

    def position(self, wanted: Import) -> tuple[int, str, str]:
        """The line for a new statement, and the blank lines above and below it."""
        order = self._order(wanted)
        orders = {each: self._order(imports[0]) for each, imports in self.block.items() if imports}
        section = [each for each in orders if orders[each][0] == order[0]]
        earlier = [each for each in section or orders if orders[each] <= order]
        blank = "" if section else "\n"
        if earlier:
            return earlier[-1].end, blank, ""
        if orders:
            return (section or list(orders))[0].start, "", blank
        return import_line(self.draft.ours), "", ""

    def _order(self, wanted: Import) -> tuple[int, bool, int, list[tuple[str, int]]]:
        """isort's sections: __future__, the standard library, third parties, the project, relative."""
        package = wanted.module.partition(".")[0]
        dots = len(wanted.module) - len(wanted.module.lstrip("."))
        if package == "__future__":
            section = 0
        elif package in sys.stdlib_module_names:
            section = 1
        elif dots:
            section = 4
        elif package in self.tree.store.folder(self.tree.oid):
            section = 3
        else:
            section = 2
        return section, wanted.name is not None, -dots, _natural(wanted.module)


def _joins(wanted: Import, other: Import) -> bool:
    """Whether isort puts both in one statement."""
    plain = all(each.name not in (None, "*") and not each.alias for each in (wanted, other))
    return plain and wanted.module == other.module
