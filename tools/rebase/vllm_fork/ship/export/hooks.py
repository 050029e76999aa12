"""Upstream's own pre-commit hooks, on the files that a change touches.

`pre-commit` itself would clone every hook's repository first. The hooks of `repo: local` that are Python
scripts need only upstream's tree, so they are run here as `pre-commit` would run them.
"""

import posixpath
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import msgspec

from vllm_fork.errors import CannotRun
from vllm_fork.findings import Finding
from vllm_fork.git.objects import EXECUTABLE, FILE, Tree, to_bytes
from vllm_fork.git.repo import Repo
from vllm_fork.merge.change import Change
from vllm_fork.packages.venvs import cached_venv, install, python_request
from vllm_fork.progress import note
from vllm_fork.system.cache import cache_dir, key_of
from vllm_fork.system.files import decode_text, write_whole

CONFIG = ".pre-commit-config.yaml"
# pre-commit's names for the kinds of file that upstream's Python hooks select.
_TYPES = {".py": "python", ".pyi": "pyi", ".rs": "rust", ".proto": "proto", ".md": "markdown"}
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PYTHON = ">=3.11"  # The hooks import tomllib.
_SECONDS = 600
_MAX_LINES = 20


class _Hook(msgspec.Struct):
    id: str
    entry: str = ""
    language: str = ""
    args: list[str] = []
    files: str = ""
    exclude: str = "^$"
    types: list[str] = []
    types_or: list[str] = []
    stages: tuple[str, ...] = ("pre-commit",)
    always_run: bool = False
    pass_filenames: bool = True
    additional_dependencies: list[str] = []


class _Repository(msgspec.Struct):
    repo: str
    hooks: list[_Hook] = []


class _Config(msgspec.Struct):
    repos: list[_Repository]
    exclude: str = "^$"


class HookResults(msgspec.Struct):
    passed: list[str] = []
    findings: list[Finding] = []
    not_run: dict[str, str] = {}  # By hook, why.


def _selects(hook: _Hook, path: str) -> bool:
    types = {"file", "text", _TYPES.get(posixpath.splitext(path)[1])}
    if not types.issuperset(hook.types):
        return False
    if hook.types_or and types.isdisjoint(hook.types_or):
        return False
    return bool(re.search(hook.files, path)) and not re.search(hook.exclude, path)


def _is_offline(hook: _Hook) -> bool:
    is_script = hook.language == "python" and hook.entry.startswith("python ")
    return is_script and not {"pre-commit", "commit", "manual"}.isdisjoint(hook.stages)


def _python_for(hook: _Hook) -> Path:
    wanted = sorted(hook.additional_dependencies)

    def fill(venv: Path) -> None:
        if wanted:
            install(venv, wanted, [])

    python = python_request(_PYTHON)
    folder = cache_dir("ship", "hook-environments", key_of(python, wanted))
    return cached_venv(folder, python, fill) / "bin/python"


class _Checkout:
    """A scratch repository. Hooks list its files with git, and some rewrite them."""

    def __init__(self, folder: Path, objects: Path) -> None:
        self._repo = Repo.create(folder)
        write_whole(self._repo.git_dir / "objects/info/alternates", to_bytes(f"{objects}\n"))
        self._tree: Tree | None = None

    def complaints(self, hook: _Hook, tree: Tree, paths: list[str]) -> list[str]:
        """The hook's output if it fails on this tree, and nothing if it passes."""
        if tree != self._tree:
            self._repo.run("read-tree", "--reset", "-u", tree.oid)
            self._tree = tree
        argv = [str(_python_for(hook)), "-B", "-E", *shlex.split(hook.entry)[1:], *hook.args]
        if hook.pass_filenames:
            argv += paths
        done = subprocess.run(
            argv,
            cwd=self._repo.path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_SECONDS,
        )
        lines = []
        if done.returncode:
            output = _COLOUR.sub("", decode_text(done.stdout)).replace(f"{self._repo.path}/", "")
            lines = [line.strip() for line in output.split("\n") if line.strip()]
            lines = lines or [f"It exited with {done.returncode}."]
        if rewritten := self._repo.fields("diff", "--name-only", "-z"):
            lines += [f"It would rewrite {path}." for path in rewritten]
            self._tree = None
        return lines


def _without_numbers(line: str) -> str:
    return re.sub(r"\d+", "", line)


def _new_complaints(checkout: _Checkout, hook: _Hook, change: Change, paths: list[str]) -> list[str] | None:
    """None if the hook fails in the same words without the change, as some do on a source archive."""
    lines = checkout.complaints(hook, change.after, paths)
    old_paths = [path for path in paths if change.before.get(path)]
    if not lines or (paths and hook.pass_filenames and not old_paths):
        return lines
    old = [_without_numbers(line) for line in checkout.complaints(hook, change.before, old_paths)]
    new = []
    for line in lines:
        if _without_numbers(line) in old:
            old.remove(_without_numbers(line))
        else:
            new.append(line)
    return new or None


def _finding(hook: _Hook, lines: list[str], paths: list[str]) -> Finding:
    text = " ".join(lines[:_MAX_LINES])
    path = next((path for path in paths if path in text), CONFIG)
    place = re.search(rf"{re.escape(path)}:(\d+)", text)
    return Finding(hook.id, "error", path, int(place[1]) if place else 1, "", text)


def run_hooks(change: Change) -> HookResults:
    results = HookResults()
    data = change.after.read(CONFIG)
    if data is None:
        return results
    try:
        config = msgspec.yaml.decode(data, type=_Config)
    except msgspec.DecodeError as error:
        results.not_run["all"] = f"{CONFIG} cannot be read: {error}"
        return results
    changed = [
        path
        for path, _, entry in change.before.changes_to(change.after)
        if entry and entry.mode in (FILE, EXECUTABLE) and not re.search(config.exclude, path)
    ]
    hooks = [hook for each in config.repos if each.repo == "local" for hook in each.hooks]
    store = change.after.store
    store.flush()
    note("Running upstream's hooks.")
    with tempfile.TemporaryDirectory() as scratch:
        checkout = _Checkout(Path(scratch).resolve(), store.repo.git_dir / "objects")
        for hook in filter(_is_offline, hooks):
            paths = [path for path in changed if _selects(hook, path)]
            if not paths and not hook.always_run:
                continue
            try:
                lines = _new_complaints(checkout, hook, change, paths)
            except CannotRun as failure:
                results.not_run[hook.id] = " ".join(failure.message.split()).rstrip(".")
                continue
            except subprocess.TimeoutExpired:
                results.not_run[hook.id] = f"it took more than {_SECONDS} s"
                continue
            if lines is None:
                results.not_run[hook.id] = "it fails without this change too"
            elif lines:
                results.findings.append(_finding(hook, lines, changed))
            else:
                results.passed.append(hook.id)
    return results
