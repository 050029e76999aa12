"""Running the tree's own build backend (setup.py), always in a copy of the tree."""

import json
import os
import re
import subprocess
from collections import deque
from collections.abc import Callable
from pathlib import Path

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.git.objects import EXECUTABLE, SUBMODULE, SYMLINK, Tree, is_safe_path
from vllm_fork.packages.venvs import activated, cached_venv, install, is_torch, python_request
from vllm_fork.progress import note
from vllm_fork.system import toml
from vllm_fork.system.cache import cache_dir, key_of
from vllm_fork.system.files import decode_text
from vllm_fork.system.process import supervised

# What no build reads, and what the sdist's own build left behind.
_LEFT_OUT = re.compile(r"(tests|docs|examples|benchmarks|tools/rebase|[^/]*\.egg-info)/|PKG-INFO$")
_NOT_INHERITED = re.compile(
    r"PYTHON|SETUPTOOLS_SCM_|VCS_VERSIONING_|GIT_DIR|VLLM_(?!DISABLE_SCCACHE|\w+_SRC_DIR)"
)
_CALL_HOOK = """
import importlib, json, sys
backend, folders, hook, output, settings = json.loads(sys.argv[1])
sys.path[:0] = folders
getattr(importlib.import_module(backend), hook)(output, settings)
"""
_LINES_SHOWN = 15


class BackendFailed(CannotRun):
    pass


def inherited_environment() -> dict[str, str]:
    """The user's variables, less those that would choose another Python, version or kind of build."""
    return {name: value for name, value in os.environ.items() if not _NOT_INHERITED.match(name)}


class Backend:
    """The build system that a tree's pyproject.toml declares."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        try:
            project = toml.loads(decode_text(tree.read("pyproject.toml") or b""))
            system = project["build-system"]
            self.requires = [str.strip(line) for line in system["requires"]]
            self._module = str(system["build-backend"])
            self._folders = list(system.get("backend-path", []))
            self.python_bounds = str(project.get("project", {}).get("requires-python", ""))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise BadInput(
                f"The engine's pyproject.toml declares no usable build system ({error}).",
                "Fix its [build-system] table.",
            ) from None

    def environment(self, *, compiling: bool) -> Path:
        """Unless it is for compiling, it lacks torch and cmake, which are nearly all of its size."""
        wanted = [r for r in self.requires if compiling or not (is_torch(r) or re.match("cmake|ninja", r))]
        python = python_request(self.python_bounds)

        def fill(venv: Path) -> None:
            if wanted:
                note(f"Installing the build requirements, once: {', '.join(wanted)}")
                install(venv, wanted, wanted)

        return cached_venv(cache_dir("ship", "build-environments", key_of(wanted, python)), python, fill)

    def check_out(self, root: Path) -> None:
        for path, entry in self.tree.files().items():
            if entry.mode == SUBMODULE or _LEFT_OUT.match(path) or not is_safe_path(path):
                continue
            file = root / path
            data = self.tree.store.read(entry.oid)
            file.parent.mkdir(parents=True, exist_ok=True)
            if entry.mode == SYMLINK:
                file.symlink_to(os.fsdecode(data))
                continue
            file.write_bytes(data)
            if entry.mode == EXECUTABLE:
                file.chmod(0o755)

    def call(
        self,
        hook: str,
        root: Path,
        output: Path,
        venv: Path,
        variables: dict[str, str],
        settings: dict[str, str] | None = None,
        watch: Callable[[str], None] = lambda line: None,
    ) -> None:
        """Call a PEP 517 hook in `root`. Its output goes to `watch`, and to a log, kept if it fails."""
        output.mkdir(exist_ok=True)
        log = cache_dir("ship", "logs", f"{hook}-{os.getpid()}.log")
        log.parent.mkdir(parents=True, exist_ok=True)
        request = json.dumps([self._module, self._folders, hook, str(output), settings])
        last: deque[str] = deque(maxlen=_LINES_SHOWN)
        argv: list[str | Path] = [venv / "bin/python", "-u", "-c", _CALL_HOOK, request]
        environment = inherited_environment() | activated(venv) | variables
        environment["GIT_CEILING_DIRECTORIES"] = str(root.parent)
        with (
            log.open("w", encoding="utf-8", buffering=1) as file,
            supervised(argv, environment, subprocess.PIPE, cwd=root) as process,
        ):
            try:
                for raw in process.stdout or ():
                    for line in raw.decode(errors="replace").splitlines():
                        print(line, file=file)
                        last.append(line[:300].rstrip())
                        watch(line + "\n")
            except BaseException:
                log.unlink()
                raise
        if process.returncode:
            said = "\n".join(last)
            raise BackendFailed(f"The engine's build failed:\n{said}", f"Its whole output is in {log}.")
        log.unlink()
