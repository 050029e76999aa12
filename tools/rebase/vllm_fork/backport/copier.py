"""Copying symbols and files from a later tree onto the release, and then whatever they need that it lacks.

What the release already has stays as it is, unless it was asked for.
"""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from vllm_fork.backport import editor
from vllm_fork.backport.editor import StatementEdit, body_of, key_of, statements_for
from vllm_fork.code import namespace
from vllm_fork.code.changes import ChangeMap, Location, outline_in
from vllm_fork.code.namespace import Binding, Module, dotted_name, file_of, module_at, module_bound_to
from vllm_fork.code.usage import FUNCTIONS, bound_by, parameters_of
from vllm_fork.errors import BadInput
from vllm_fork.git.objects import FILE, Entry, Tree, to_bytes
from vllm_fork.merge.names import Import, global_reads

_CONSTRUCTORS = ("__init__", "__post_init__")


def _dump(statements: Sequence[ast.AST]) -> list[str]:
    return [ast.dump(each) for each in statements]


def _own_attribute(node: ast.AST) -> str | None:
    if (
        isinstance(node, ast.Attribute)
        and isinstance(node.value, ast.Name)
        and node.value.id in ("self", "cls")
    ):
        return node.attr
    return None


def _sets(statement: ast.AST, name: str) -> bool:
    stores = (node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
    return any(_own_attribute(node) == name for node in stores)


def _with_new_locals(
    statements: list[ast.stmt], function: ast.FunctionDef | ast.AsyncFunctionDef, earlier: ast.stmt
) -> list[ast.stmt] | None:
    """With those that bind a local which the earlier function lacks. None if that is a new parameter."""
    known = {node.arg if isinstance(node, ast.arg) else bound_by(node) for node in ast.walk(earlier)}
    bindings = namespace.bindings_in(function.body)
    needed = list(statements)
    for statement in needed:
        for name in global_reads(ast.unparse(statement)) - known:
            if name in parameters_of(function.args):
                return None
            needed += {each.statement for each in bindings.get(name, [])}.difference(needed)
    return sorted(needed, key=function.body.index)


def _runs(body: Sequence[ast.stmt], statements: Sequence[ast.stmt]) -> list[list[ast.stmt]]:
    """The statements, in groups of neighbours."""
    runs: list[list[ast.stmt]] = []
    for statement in statements:
        if runs and body.index(statement) == body.index(runs[-1][-1]) + 1:
            runs[-1].append(statement)
        else:
            runs.append([statement])
    return runs


@dataclass
class Copier:
    release: Tree
    later: Tree
    source: str  # The name of the later release or commit.
    tree: Tree
    taken: list[Location] = field(default_factory=list)  # What was asked for, where it went.
    brought: list[Location] = field(default_factory=list)
    # What the copied code uses or shares state with, and the release has in another version.
    differing: list[Location] = field(default_factory=list)
    _followed: set[tuple[str, str, str]] = field(default_factory=set)
    _pending: list[tuple[str, str, str, Sequence[ast.AST]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._going_back = ChangeMap(self.later, self.release)

    def _write(self, path: str, text: str) -> None:
        entry = self.tree.get(path)
        blob = self.tree.store.write("blob", to_bytes(text))
        self.tree = self.tree.edited({path: Entry(entry.mode if entry else FILE, blob)})

    def _later_module(self, path: str) -> Module:
        if module := module_at(self.later, path):
            return module
        raise BadInput(f"{path} in {self.source} cannot be parsed by this Python.", "Name the whole file.")

    def _module(self, path: str) -> Module:
        """It is made, with its packages, if the release lacks it."""
        if not self.tree.get(path):
            self._write(path, editor.empty_version(self._later_module(path)))
            self._make_packages(path)
        if module := module_at(self.tree, path):
            return module
        raise BadInput(f"{path} cannot be read as Python on the pin.", "Name the whole file.")

    def _make_packages(self, path: str) -> None:
        folders = path.split("/")[:-1]
        for size in range(1, len(folders) + 1):
            marker = "/".join([*folders[:size], "__init__.py"])
            if not self.tree.get(marker) and (later := module_at(self.later, marker)):
                self._write(marker, editor.empty_version(later).rstrip() + "\n" if later.text else "")

    def _older_home(self, place: Location) -> Location | None:
        """Where the release has a definition that upstream moved since."""
        if not self._going_back.knows(place):
            return None
        home = self._going_back.locate(*place)
        if home and home.qualname == place.qualname and home.path != place.path:
            return home
        return None

    def take_file(self, path: str) -> None:
        self.tree = self.tree.edited({path: self.later.get(path)})
        self.taken.append(Location(path, ""))
        if module := module_at(self.later, path):
            self._make_packages(path)
            self.follow(path, path, "", module.syntax.body)

    def take_symbol(self, place: Location) -> None:
        path, qualname = place
        if not self.later.get(path):
            raise self._unknown(place)
        later = self._later_module(path)
        outer, _, name = qualname.rpartition(".")
        if not outer and "__getattr__" in later.bindings and self._copy_entries(path, name):
            self.taken.append(place)
            return
        if not statements_for(body_of(later, outer) or [], name):
            raise self._unknown(place)
        into = (self._older_home(place) or place).path
        now = module_at(self.tree, into)
        if outer and (now is None or body_of(now, outer) is None):
            self.take_symbol(Location(path, outer))
            return
        self._copy(path, into, qualname)
        self.taken.append(Location(into, qualname))

    def _unknown(self, place: Location) -> BadInput:
        outline = outline_in(self.later, place.path)
        names = [scope.qualname for scope in outline.scopes] if outline else []
        near = [name for name in names if name.endswith(f".{place.name}")]
        near = near or get_close_matches(place.qualname, names)
        if home := ChangeMap(self.release, self.later).locate(*place):
            hint = f"There it is {home}."
        elif near:
            hint = f"Did you mean {' or '.join(near[:3])}?"
        else:
            hint = "Name a function, class, method or constant."
        return BadInput(f"{self.source} has no {place}.", hint)

    def _copy(self, path: str, into: str, qualname: str) -> None:
        """In place of the release's version, if it has one."""
        outer, _, name = qualname.rpartition(".")
        later = self._later_module(path)
        later_body = body_of(later, outer) or []
        new = statements_for(later_body, name)
        is_new = True
        for at, run in enumerate(_runs(later_body, new)):
            now = self._module(into)
            body = body_of(now, outer) or []
            keys = set(map(key_of, run))
            old_runs = _runs(body, [each for each in body if key_of(each) in keys])
            edit = StatementEdit(now, body, later, later_body)
            if old_runs[at:] or (old_runs and not at):
                self._write(into, edit.replaced(old_runs[at], run))
                is_new = False
            else:
                self._write(into, edit.inserted(run))
        self.follow(path, into, outer, new)
        if is_new and not outer:
            self._copy_registrations(path, into, name)

    def _copy_registrations(self, path: str, into: str, name: str) -> None:
        """Statements such as `register(name)` bind nothing, so no use leads to them."""
        later = self._later_module(path)
        for statement in later.syntax.body:
            if namespace.bindings_in([statement]) or editor.is_docstring(statement):
                continue
            if not any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(statement)):
                continue
            now = self._module(into)
            if ast.dump(statement) not in _dump(now.syntax.body) and "__name__" not in key_of(statement):
                self._write(
                    into, StatementEdit(now, now.syntax.body, later, later.syntax.body).inserted([statement])
                )
                self.follow(path, into, "", [statement])

    def _copy_entries(self, path: str, name: str) -> bool:
        """A name that the module's `__getattr__` serves from a table, with its declared type."""
        later = self._later_module(path)
        entries = editor.table_entries(later, name)
        for table, key, value in entries:
            if text := editor.with_entry(self._module(path), later, table, key, value):
                self._write(path, text)
                self.follow(path, path, "", [ast.Expr(value)])
            else:
                self._copy(path, path, key_of(table))
        now = self._module(path)
        blocks = [
            each for each in now.syntax.body if isinstance(each, ast.If) and namespace.is_type_checking(each)
        ]
        if not entries or not blocks or name in now.bindings:
            return bool(entries)
        for binding in later.bindings.get(name, []):
            if binding.importer:
                self._import(path, path, binding)
            elif isinstance(binding.statement, ast.If):
                later_body = binding.statement.body
                declared = statements_for(later_body, name)
                self._write(path, StatementEdit(now, blocks[0].body, later, later_body).inserted(declared))
                self.follow(path, path, "", declared)
        return True

    def follow(self, path: str, into: str, owner: str, nodes: Sequence[ast.AST]) -> None:
        """Note code from the later `path` that now stands in `into`, in the class `owner`."""
        self._pending.append((path, into, owner, nodes))

    def settle(self) -> None:
        """Bring what the code so far needs, and what that needs in turn."""
        while self._pending:
            path, into, owner, statements = self._pending.pop(0)
            nodes = [node for statement in statements for node in ast.walk(statement)]
            for name in sorted(self._names_read(statements, nodes)):
                self._need_global(path, into, name)
            for node in nodes:
                self._need_imported(path, node)
                if owner and (attribute := _own_attribute(node)):
                    self._need_member(path, into, owner, attribute)
                if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "torch.ops.vllm":
                    self._need_global(path, into, node.attr)
            for read, file in namespace.module_attributes(self.later, path, self._later_module(path), nodes):
                self.need(Location(file, read.attr))
            if "annotations" in self._later_module(path).bindings and self._is_lazily_typed(
                path, into, nodes
            ):
                self._need_global(path, into, "annotations")

    def _is_lazily_typed(self, path: str, into: str, nodes: Sequence[ast.AST]) -> bool:
        """Whether the code has annotations that work only with `from __future__ import annotations`."""
        later = self._later_module(path)
        now = self._module(into)
        for node in nodes:
            annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
            if not annotation:
                continue
            for name in ast.walk(annotation):
                if isinstance(name, ast.Name) and name.id in later.bindings:
                    is_class = isinstance(later.bindings[name.id][0].node, ast.ClassDef)
                    if is_class or not now.binds_at_run_time(name.id):
                        return True
        return False

    @staticmethod
    def _names_read(statements: Sequence[ast.AST], nodes: Sequence[ast.AST]) -> set[str]:
        names = {name for statement in statements for name in global_reads(ast.unparse(statement))}
        for node in nodes:
            annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
            if annotation:
                names.update(re.findall(r"(?<![\w.])[^\W\d]\w*", ast.unparse(annotation)))
        return names

    def _need_imported(self, path: str, node: ast.AST) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                self._need_module(alias.name)
        elif isinstance(node, ast.ImportFrom):
            origin = namespace.origin_of(node, path)
            for alias in node.names:
                if file_of(self.later, f"{origin}.{alias.name}"):
                    self._need_module(f"{origin}.{alias.name}")
                elif alias.name == "*":
                    self._need_module(origin)
                elif file := file_of(self.later, origin):
                    self.need(Location(file, alias.name))

    def _need_module(self, module: str) -> None:
        """Nothing says which part of it is used, so it comes whole."""
        path = file_of(self.later, module)
        if path and not namespace.has_module(self.tree, module):
            self.take_file(path)
            self.brought.append(self.taken.pop())

    def need(self, place: Location) -> None:
        """A module's name or a class's member, for use from elsewhere."""
        outer, _, name = place.qualname.rpartition(".")
        later = module_at(self.later, place.path)
        if later is None:
            return
        path = file_of(self.tree, dotted_name(place.path)) or place.path
        if outer:
            self._need_member(
                place.path, (self._older_home(Location(place.path, outer)) or place).path, outer, name
            )
        elif self.tree.get(path) and namespace.exports(self.tree, path, name) is not False:
            self._compare(place.path, path, name)
        elif "__getattr__" in later.bindings and self._copy_entries(place.path, name):
            self.brought.append(place)
        elif file_of(self.later, f"{dotted_name(place.path)}.{name}"):
            self._need_module(f"{dotted_name(place.path)}.{name}")
        else:
            self._need_global(place.path, path, name)

    def _is_first_need(self, path: str, into: str, qualname: str) -> bool:
        is_first = (path, into, qualname) not in self._followed
        self._followed.add((path, into, qualname))
        return is_first

    def _compare(self, path: str, into: str, qualname: str) -> None:
        """Note a function or constant that is there in another version."""
        outer, _, name = qualname.rpartition(".")
        versions = []
        for module in (module_at(self.later, path), module_at(self.tree, into)):
            statements = statements_for(body_of(module, outer) or [], name) if module else []
            versions.append(
                [each for each in statements if isinstance(each, (*FUNCTIONS, ast.Assign, ast.AnnAssign))]
            )
        if all(versions) and _dump(versions[0]) != _dump(versions[1]):
            self.differing.append(Location(into, qualname))

    def _need_global(self, path: str, into: str, name: str) -> None:
        later = self._later_module(path)
        if name not in later.bindings or not self._is_first_need(path, into, name):
            return
        binding = next((each for each in later.bindings[name] if not each.for_types), later.bindings[name][0])
        now = self._module(into)
        is_there = now.binds_at_run_time(name) or (binding.for_types and name in now.bindings)
        if is_there and isinstance(binding.importer, ast.Import) and binding.statement is binding.importer:
            self._import_submodules(path, into, name)
        elif is_there:
            self._compare_bound(path, into, name, binding)
        elif binding.importer and (binding.statement is binding.importer or binding.for_types):
            for each in later.bindings[name]:
                self._import(path, into, each)
        elif home := self._older_home(Location(path, name)):
            self._add_import(into, Import(dotted_name(home.path), name, None), for_types=False)
            self._compare(path, home.path, name)
        else:
            self._copy(path, into, name)
            self.brought.append(Location(into, name))

    def _import_submodules(self, path: str, into: str, name: str) -> None:
        """`import a.b` and `import a.c` both bind `a`."""
        now = self._module(into)
        present = {each.node.name for each in now.bindings[name] if isinstance(each.node, ast.alias)}
        for binding in self._later_module(path).bindings[name]:
            node = binding.node
            if isinstance(node, ast.alias) and node.name not in present and f"{node.name}." in now.text:
                self._import(path, into, binding)

    def _compare_bound(self, path: str, into: str, name: str, binding: Binding) -> None:
        if isinstance(binding.importer, ast.ImportFrom) and isinstance(binding.node, ast.alias):
            if file := file_of(self.later, namespace.origin_of(binding.importer, path)):
                self._compare(file, file, binding.node.name)
            elif module_bound_to(binding, path) not in self._meanings(into, name):
                # Another project's name, from another place. Other code here may need the pin's.
                self.differing.append(Location(into, name))
        else:
            self._compare(path, into, name)

    def _meanings(self, path: str, name: str) -> list[str | None]:
        return [module_bound_to(each, path) for each in self._module(path).bindings[name]]

    def _import(self, path: str, into: str, binding: Binding) -> None:
        alias = binding.node
        importer = binding.importer
        if not isinstance(alias, ast.alias) or importer is None:
            return
        if isinstance(importer, ast.Import):
            self._add_import(into, Import(alias.name, None, alias.asname), binding.for_types)
            self._need_module(alias.name)
            return
        origin = namespace.origin_of(importer, path)
        file = file_of(self.later, origin)
        home = self._older_home(Location(file, alias.name)) if file else None
        if home and home.path == into:
            return
        if home:
            origin = dotted_name(home.path)
        self._add_import(into, Import(origin, alias.name, alias.asname), binding.for_types)
        if file and home:
            self._compare(file, home.path, alias.name)
        else:
            self._need_imported(path, ast.ImportFrom(origin, [alias], 0))

    def _add_import(self, into: str, wanted: Import, for_types: bool) -> None:
        if for_types and "TYPE_CHECKING" not in self._module(into).bindings:
            self._add_import(into, Import("typing", "TYPE_CHECKING", None), for_types=False)
        self._write(into, editor.with_import(self._module(into).text, wanted, self.tree, for_types))

    def _need_member(self, path: str, into: str, owner: str, name: str) -> None:
        now = module_at(self.tree, into)
        later_body = body_of(self._later_module(path), owner)
        body = body_of(now, owner) if now else None
        qualname = f"{owner}.{name}"
        if body is None or later_body is None or not self._is_first_need(path, into, qualname):
            return
        if statements_for(body, name):
            self._compare(path, into, qualname)
        elif statements_for(later_body, name):
            self._copy(path, into, qualname)
            self.brought.append(Location(into, qualname))
        elif not any(_sets(each, name) for each in later_body):
            for base in self._bases(path, owner):
                self.need(Location(base.path, f"{base.qualname}.{name}"))
        elif not any(_sets(each, name) for each in body if key_of(each) in _CONSTRUCTORS):
            self._need_instance_attribute(path, into, owner, name)

    def _bases(self, path: str, qualname: str) -> list[Location]:
        """Those that are upstream's own."""
        later = self._later_module(path)
        classes = [
            each.node for each in later.bindings.get(qualname, []) if isinstance(each.node, ast.ClassDef)
        ]
        names = [ast.unparse(base).partition("[")[0] for each in classes for base in each.bases]
        return [place for name in names if (place := namespace.definition_of(self.later, path, name))]

    def _need_instance_attribute(self, path: str, into: str, owner: str, name: str) -> None:
        """Only the statements that set it come, and not the rest of the constructor."""
        later = self._later_module(path)
        for method in body_of(later, owner) or []:
            if not isinstance(method, FUNCTIONS) or name not in map(_own_attribute, ast.walk(method)):
                continue
            qualname = f"{owner}.{method.name}"
            body = body_of(self._module(into), qualname)
            if body and any(_own_attribute(node) == name for each in body for node in ast.walk(each)):
                continue
            if method.name in _CONSTRUCTORS and _sets(method, name):
                self._set_in_constructor(path, into, Location(into, f"{owner}.{name}"), method)
            else:
                self.differing.append(Location(into, qualname))

    def _set_in_constructor(
        self, path: str, into: str, attribute: Location, method: ast.FunctionDef | ast.AsyncFunctionDef
    ) -> None:
        owner = attribute.qualname.rpartition(".")[0]
        qualname = f"{owner}.{method.name}"
        present = statements_for(body_of(self._module(into), owner) or [], method.name)
        setters = [each for each in method.body if _sets(each, attribute.name)]
        needed = _with_new_locals(setters, method, present[-1]) if present else None
        if needed is None:
            self._copy(path, into, qualname)
            self.brought.append(Location(into, qualname))
            return
        for statement in needed:
            now = self._module(into)
            edit = StatementEdit(now, body_of(now, qualname) or [], self._later_module(path), method.body)
            self._write(into, edit.inserted([statement]))
        self.follow(path, into, owner, needed)
        self.brought.append(attribute)

    def renew(self, place: Location) -> None:
        """Replace a function that the copied code calls in a way that the release's version does not take."""
        self.take_symbol(place)
        self.brought.append(self.taken.pop())

    def still_differing(self) -> list[Location]:
        copied = [*self.taken, *self.brought]

        def is_copied(place: Location) -> bool:
            inside = (each for each in copied if each.path == place.path)
            return any(
                not each.qualname or f"{place.qualname}.".startswith(f"{each.qualname}.") for each in inside
            )

        return [place for place in dict.fromkeys(self.differing) if not is_copied(place)]
