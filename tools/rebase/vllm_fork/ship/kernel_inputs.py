"""Which files the kernels are compiled from. When in doubt, a file is an input."""

import ast
import posixpath
import re

from vllm_fork.git.objects import Entry, Tree

_NATIVE = re.compile(r"(csrc|cmake|rust|\.cargo)/|CMakeLists\.txt$|rust-toolchain|tools/build_rust\.py$")
_CMAKE = re.compile(r"CMakeLists\.txt$|cmake/")
_CPU_ONLY = re.compile(r"csrc/cpu/|cmake/cpu_")
_NOT_FOR_CPU = re.compile(r"rust|\.cargo/|csrc/rocm/|cmake/external_projects/|.*\.cu$")
_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*["<]([^">\n]+)')
_NAMED_BY_CMAKE = re.compile(rb"\b(?:tools|csrc/cpu)/[\w./-]+")


def _native(tree: Tree) -> dict[str, Entry]:
    return {path: e for path, e in tree.files().items() if _NATIVE.match(path) and not path.endswith(".md")}


def _reached(tree: Tree, path: str) -> list[str]:
    """The paths that a cmake file names, or that a source may mean by its #include lines."""
    if _CMAKE.match(path):
        return [name.decode() for name in _NAMED_BY_CMAKE.findall(tree.read(path) or b"")]
    if not path.startswith("csrc/"):
        return []
    names = [name.decode(errors="replace") for name in _INCLUDE.findall(tree.read(path) or b"")]
    return [posixpath.normpath(f"{at}/{name}") for name in names for at in (posixpath.dirname(path), "csrc")]


def inputs(tree: Tree, device: str) -> dict[str, Entry]:
    """The device's own files, and whatever of the other's they include. Not setup.py."""
    foreign = _NOT_FOR_CPU if device == "cpu" else _CPU_ONLY
    found = {path: entry for path, entry in _native(tree).items() if not foreign.match(path)}
    unread = list(found)
    while unread:
        for path in _reached(tree, unread.pop()):
            if path not in found and (entry := tree.get(path)):
                found[path] = entry
                unread.append(path)
    return found


class _WithoutCpuBranches(ast.NodeTransformer):
    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        return node.orelse if re.fullmatch(r"_is_cpu\(\)|CPU_\w+", ast.unparse(node.test)) else node


def _how_cmake_is_run(tree: Tree) -> list[str] | bytes:
    """The parts of setup.py that choose the CUDA build's targets and flags."""
    text = tree.read("setup.py") or b""
    try:
        module = _WithoutCpuBranches().visit(ast.parse(text))
    except (SyntaxError, ValueError):
        return text
    names = (
        (node, node.name if isinstance(node, ast.ClassDef) else ast.unparse(node.func))
        for node in ast.walk(module)
        if isinstance(node, ast.ClassDef | ast.Call)
    )
    return sorted(
        ast.dump(node) for node, name in names if re.search(r"(?i)cmake_?(build|ext)|Extension$", name)
    )


def changed_cuda_inputs(stock: Tree, fork: Tree) -> list[str]:
    """The changes that make the official wheel's compiled files stale."""
    changed = [path for path, _, _ in stock.changes_to(fork)]
    stale = []
    if any(_NATIVE.match(path) or path.startswith("tools/") for path in changed):
        compiled_from = inputs(stock, "cuda") | inputs(fork, "cuda")
        stale = [path for path in changed if path in compiled_from]
    if "setup.py" in changed and _how_cmake_is_run(stock) != _how_cmake_is_run(fork):
        stale.append("setup.py")
    return stale
