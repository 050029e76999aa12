"""One release, with the downstream code on top of it."""

from collections.abc import Callable, Mapping

from vllm_fork.drift.model.links import LinkKind, ScopeAddress, ScopeLink
from vllm_fork.drift.model.scopes import Class, CodeScope, ModuleScope
from vllm_fork.drift.model.values import Values
from vllm_fork.drift.syntax.source import SourceFile
from vllm_fork.git.objects import Tree
from vllm_fork.system.files import decode_text

PACKAGE = "vllm"


def module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


class World:
    """`stock` is given for a fork, and tells upstream's files in `tree` from the fork's."""

    def __init__(
        self, tag: str, tree: Tree, sources: dict[str, SourceFile], stock: Tree | None = None
    ) -> None:
        self.tag = tag
        self.tree = tree
        self.stock = stock
        self._sources = sources  # By blob id, so that both worlds parse an unchanged file once.
        self._modules: dict[str, ModuleScope | None] = {}
        self._downstream: dict[str, ModuleScope] = {}
        self.downstream_files: dict[str, ModuleScope] = {}  # By path.
        self._links: dict[ScopeAddress, list[ScopeLink]] = {}
        self._forks_scopes: dict[ScopeAddress, CodeScope] = {}
        self.journal: list[ScopeLink] = []  # Where new links are written down too.
        # What `from origin import name` was meant to give, where it fails in this release.
        self.relocate: Callable[[str, str], Values] = lambda origin, name: ()
        self.read_indexed: Callable[[str], bytes] | None = None  # Quicker than asking git.
        self.depth = 0

    def add_downstream(self, path: str, names: list[str], source: SourceFile) -> ModuleScope:
        module = ModuleScope(self, names[0], path, source, from_upstream=False)
        self._downstream[names[0]] = module
        self.downstream_files[path] = module
        for alias in names[1:]:
            self._downstream.setdefault(alias, module)
        return module

    @property
    def downstream(self) -> Mapping[str, ModuleScope]:
        return self._downstream

    def link(self, kind: LinkKind, subject: CodeScope, target: CodeScope, within: str = "") -> None:
        if (
            self.stock is not None
        ):  # A fork's file as the old release sees it is in no tree, to be found again.
            self._forks_scopes.setdefault(target.place, target)
        link = ScopeLink(kind, subject.place, target.place, within)
        self.journal.append(link)
        self.add_link(link)

    def add_link(self, link: ScopeLink) -> None:
        links = self._links.setdefault(link.subject, [])
        if link not in links:
            links.append(link)
            links.sort()  # The order in which files were read must not matter.

    def linked(self, subject: CodeScope, *kinds: LinkKind) -> list[tuple[ScopeLink, Class]]:
        found = []
        for link in self._links.get(subject.place, ()):
            target = self._scope_at(link.target) if link.kind in kinds else None
            if isinstance(target, Class):
                found.append((link, target))
        return found

    def subclasses_of(self, cls: Class) -> list[Class]:
        """Of a downstream class."""
        return [subclass for _, subclass in self.linked(cls, "subclass")]

    def _scope_at(self, place: ScopeAddress) -> CodeScope | None:
        if place in self._forks_scopes:
            return self._forks_scopes[place]
        module = self.module_at(place.path) if place.upstream else self.downstream_files.get(place.path)
        return module.find(place.qualname) if module else None

    def module(self, name: str) -> ModuleScope | None:
        if name not in self._modules:
            in_tree = self.stock is not None or name.partition(".")[0] == PACKAGE
            found = self._from_tree(name) if in_tree and name else None
            self._modules[name] = found or self._downstream.get(name) or self._namespace(name, in_tree)
        return self._modules[name]

    def module_at(self, path: str) -> ModuleScope | None:
        if "." in path.removesuffix(".py"):  # No import can name it.
            return self._load(module_name(path), path)
        module = self.module(module_name(path))
        return module if module and module.path == path else None

    def read(self, path: str) -> str:
        """Of a Python file of upstream's, or of the fork's. Empty if there is none."""
        data = self.read_indexed(path) if self.read_indexed else self.tree.read(path)
        return decode_text(data or b"")

    def _from_tree(self, name: str) -> ModuleScope | None:
        stem = name.replace(".", "/")
        return self._load(name, f"{stem}/__init__.py") or self._load(name, f"{stem}.py")

    def _load(self, name: str, path: str) -> ModuleScope | None:
        entry = self.tree.get(path)
        if entry is None:
            return None
        if entry.oid not in self._sources:
            self._sources[entry.oid] = SourceFile(self.read(path))
        from_upstream = self.stock is None or self.stock.get(path) is not None
        return ModuleScope(self, name, path, self._sources[entry.oid], from_upstream)

    def _namespace(self, name: str, in_tree: bool) -> ModuleScope | None:
        """A folder without an __init__.py."""
        stem = name.replace(".", "/")
        if (
            in_tree
            and name.startswith(f"{PACKAGE}.")
            and any(p.endswith(".py") for p in self.tree.files(stem))
        ):
            return ModuleScope(self, name, f"{stem}/__init__.py", SourceFile(""), from_upstream=True)
        return None
