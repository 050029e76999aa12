"""Imports point down only and form no cycle. Some jobs belong to one module alone."""

import ast
import functools
import re
import subprocess
import sys
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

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
    "team",
    "backport",
    "ship",
    "accept",
    "cache",
    "cli",
    "__main__",
]
# Type inference is recursive by nature.
MAY_CYCLE = "vllm_fork.drift.model."


def layer_of(name):
    return LAYERS.index(name) if name in LAYERS else -1


@functools.cache
def modules():
    """All but the aliases, which lead from old names to anywhere, and which nothing uses."""
    files = [file for file in PACKAGE.rglob("*.py") if file != PACKAGE / "aliases.py"]
    return [(file.relative_to(PACKAGE), ast.parse(file.read_text())) for file in files]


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
    assert upward == []


def import_graph():
    """Imports inside functions and under TYPE_CHECKING count too."""
    trees = {
        ".".join(("vllm_fork", *path.with_suffix("").parts)).removesuffix(".__init__"): tree
        for path, tree in modules()
    }
    graph = {}
    for module, tree in trees.items():
        # `from a import b` imports the module a.b if there is one, and else a.
        targets = {name if name in trees else name.rpartition(".")[0] for name in imported(tree)}
        graph[module] = targets & trees.keys() - {module}
    return graph


def cycle_in(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_no_modules_import_each_other():
    graph = import_graph()
    for module, targets in graph.items():
        if module.startswith(MAY_CYCLE):
            graph[module] = {target for target in targets if not target.startswith(MAY_CYCLE)}
    assert cycle_in(graph) is None
    graph["vllm_fork.errors"].add("vllm_fork.git.objects")
    assert "vllm_fork.errors" in cycle_in(graph)


def test_what_runs_before_the_libraries_needs_none():
    before = ["cli.main", "cli.accept", "packages.uv", "system.process", "system.redaction"]
    script = "import sys, vllm_fork; sys.meta_path.pop(); " + "; ".join(
        f"import vllm_fork.{m}" for m in before
    )
    subprocess.run([sys.executable, "-S", "-E", "-c", script], cwd=PACKAGE.parent, check=True)


@pytest.mark.parametrize(
    ("text", "owners"),
    [
        ("start_new_session=", {"system/keeper.py", "system/process.py"}),
        ('run_uv(["venv"', {"packages/venvs.py"}),
        ("_write_seal(", {"system/cache.py"}),
    ],
)
def test_a_job_has_one_mechanism(text, owners):
    assert {str(path) for path, _ in modules() if text in (PACKAGE / path).read_text()} == owners


def test_only_one_module_starts_git():
    starters = {
        str(path)
        for path, tree in modules()
        for call in ast.walk(tree)
        if isinstance(call, ast.Call) and call.args and isinstance(words := call.args[0], ast.List)
        if words.elts and getattr(words.elts[0], "value", None) == "git"
    }
    assert starters == {"git/repo.py"}


def writes_to_the_screen(node):
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "print":
        return not any(keyword.arg == "file" for keyword in node.keywords)
    return isinstance(node, ast.Attribute) and ast.unparse(node) in ("sys.stdout", "sys.stderr")


def test_nothing_below_cli_prints():
    printers = {
        str(path)
        for path, tree in modules()
        if path.parts[0] != "cli" and any(map(writes_to_the_screen, ast.walk(tree)))
    }
    # Each of these is a program of its own.
    assert printers == {
        "__main__.py",
        "ship/export/release_check.py",
        "system/keeper.py",
        "testing/driver.py",
    }


def test_only_the_config_knows_the_standalone_key():
    readers = {
        str(path)
        for path, tree in modules()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr == "standalone"
    }
    assert readers == {"series/fork.py"}


def test_a_class_name_means_one_thing():
    homes = defaultdict(list)
    for path, tree in modules():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(str(path))
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_cli_changes_no_file_and_runs_no_program():
    """It parses, calls and prints. Work that is done there cannot be called without a command line."""
    doers = ("subprocess", "shutil", "tempfile", "vllm_fork.git.repo", "vllm_fork.system.files.write")
    writers = {"mkdir", "write_text", "write_bytes", "unlink", "rename"}
    found = []
    for path, tree in modules():
        if path.parts[0] == "cli":
            found += [(path.name, name) for name in imported(tree) if name.startswith(doers)]
            found += [
                (path.name, node.attr) for node in ast.walk(tree) if getattr(node, "attr", 0) in writers
            ]
    assert found == []


def test_stored_json_has_one_decoder():
    decoders = {
        str(path)
        for path, _ in modules()
        if re.search(r"msgspec\.(convert|json\.decode)\(", (PACKAGE / path).read_text())
    }
    # The second reads the user's settings, from TOML.
    assert decoders == {"system/records.py", "drift/project.py"}


def test_every_module_says_what_it_does():
    silent = [str(path) for path, tree in modules() if not ast.get_docstring(tree)]
    assert silent == []
