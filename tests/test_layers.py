"""Imports point down only, and one module starts git."""

import ast
from pathlib import Path

import vllm_fork

PACKAGE = Path(vllm_fork.__file__).parent
LAYERS = [
    "system",
    "git",
    "packages",
    "upstream",
    "code",
    "merge",
    "series",
    "testing",
    "drift",
    "changes",
    "intake",
    "port",
    "ship",
    "accept",
    "cli",
    "__main__",
]


def layer_of(name):
    return LAYERS.index(name) if name in LAYERS else -1


def modules():
    return [(file.relative_to(PACKAGE), ast.parse(file.read_text())) for file in PACKAGE.rglob("*.py")]


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_package_has_a_layer():
    assert {file.parent.name for file in PACKAGE.glob("*/__init__.py")} <= set(LAYERS)


def test_imports_point_down():
    upward = [
        (str(path), name)
        for path, tree in modules()
        for name in imported(tree)
        if name.startswith("vllm_fork.") and layer_of(name.split(".")[1]) > layer_of(Path(path.parts[0]).stem)
    ]
    assert [pair for pair in upward if not pair[0].startswith(("packages/", "system/toml"))] == []


def test_only_one_module_starts_git():
    starters = {
        str(path)
        for path, tree in modules()
        for call in ast.walk(tree)
        if isinstance(call, ast.Call) and call.args and isinstance(words := call.args[0], ast.List)
        if words.elts and getattr(words.elts[0], "value", None) == "git"
    }
    assert starters == {"git/repo.py"}
