"""A cached Python environment per release: the official wheel's dependencies, and pytest.

The wheel's own `vllm` is moved off the import path, so no process can fall back on it unnoticed.
"""

import json
import re
import shutil
import subprocess
import zipfile
from dataclasses import dataclass
from email.message import Message
from email.parser import BytesHeaderParser
from pathlib import Path

from vllm_fork.errors import CannotRun
from vllm_fork.packages.venvs import activated, create_venv, install, python_request, records_of
from vllm_fork.progress import note, size
from vllm_fork.system.cache import Seal, cache_dir, filled, filling, sealed
from vllm_fork.system.files import encode_json
from vllm_fork.upstream.archives import ArchiveSource
from vllm_fork.upstream.versions import tag_of
from vllm_fork.upstream.wheels import IndexChoice, cached_wheel, official_wheel, wheel_index, wheel_sha256

TEST_REQUIREMENTS = ("pytest", "pytest-asyncio", "pytest-timeout", "tblib", "hypothesis")
USUAL_BYTES = 9e9
# The sdist has this file, but a git checkout does not.
_GENERATED = "vllm/_version.py"
_PYTHON = "venv/bin/python"
_WHEEL_ONLY = "wheel-only.json"


@dataclass(frozen=True)
class Environment:
    folder: Path

    @property
    def python(self) -> Path:
        return self.folder / _PYTHON

    @property
    def wheel_root(self) -> Path:
        """Holds the official `vllm`. Give it to `variables` to run stock."""
        return self.folder / "wheel"

    @property
    def wheel_only(self) -> list[str]:
        """The files that building adds to the sources: kernels, and what cmake downloads."""
        return list(json.loads((self.folder / _WHEEL_ONLY).read_bytes()))

    def variables(self, root: Path) -> dict[str, str]:
        """What makes a process and its children use this environment, with `vllm` from `root`."""
        return {"PYTHONPATH": str(root), **activated(self.folder / "venv")}

    def is_whole(self) -> bool:
        return sealed(self.folder, needs=_PYTHON) is not None


def _for_wheel(tag: str, wheel: Path) -> Environment:
    return Environment(cache_dir("environments", f"{tag_of(tag)}-{wheel_sha256(wheel)[:12]}"))


def is_built(tag: str, index: IndexChoice = None) -> bool:
    if not tag_of(tag):
        return False
    if wheel := cached_wheel(tag, index=index):
        return _for_wheel(tag, wheel).is_whole()
    return any(
        Environment(folder).is_whole() for folder in cache_dir("environments").glob(f"{tag_of(tag)}-*")
    )


def environment_for(tag: str, index: IndexChoice = None) -> Environment:
    """Builds it if need be."""
    if not is_built(tag, index):
        note(
            f"Building the test environment for {tag}, once: about {size(USUAL_BYTES)} "
            f"in {cache_dir('environments')}, less what uv has cached."
        )
    wheel = official_wheel(tag, index=index)
    environment = _for_wheel(tag, wheel)
    url = wheel_index(index).url
    filled(environment.folder, lambda scratch: _build(Environment(scratch), tag, wheel, url), needs=_PYTHON)
    _add_missing_requirements(environment)
    return environment


def _add_missing_requirements(environment: Environment) -> None:
    """An environment that an older tool built gets the packages that were added since."""
    installed = environment.folder.glob("venv/lib/*/site-packages/*.dist-info")
    names = {path.name.partition("-")[0].replace("_", "-") for path in installed}
    missing = [name for name in TEST_REQUIREMENTS if name not in names]
    if not missing:
        return
    note(f"Adding {', '.join(missing)} to the test environment")
    with filling(environment.folder):
        try:
            install(environment.folder / "venv", missing, [])
        except CannotRun as failure:
            # A warm cache works offline: only the tests that import these packages need them.
            note(f"Going on without {', '.join(missing)}, because {failure.message}")


def _metadata(wheel: Path) -> Message:
    try:
        with zipfile.ZipFile(wheel) as archive:
            name = min((name for name in archive.namelist() if name.endswith(".dist-info/METADATA")), key=len)
            return BytesHeaderParser().parsebytes(archive.read(name))
    except (zipfile.BadZipFile, ValueError):
        raise CannotRun(f"{wheel.name} is not a valid wheel.", "Check what your index serves.") from None


def _install(python: Path, wheel: Path) -> None:
    needs = _metadata(wheel).get_all("Requires-Dist", [])
    install(python.parent.parent, [wheel, *TEST_REQUIREMENTS], needs)
    names = {re.split(r"[^\w.-]", need)[0] for need in needs if ";" not in need}
    modules = ", ".join(["pytest", *names & {"torch", "torchvision"}])
    tried = subprocess.run([python, "-I", "-c", f"import {modules}"], capture_output=True, text=True)
    if tried.returncode:
        said = tried.stderr.strip().rpartition("\n")[2]
        raise CannotRun(
            f"The packages from your index do not work together: {said}",
            "Use an index that has PyPI's builds of torch and torchvision.",
        )


def _build(environment: Environment, tag: str, wheel: Path, index: str | None) -> Seal:
    source = ArchiveSource(index=index)
    sources = source.fetch(source.resolve(tag)).tree.files("vllm")
    python = python_request(str(_metadata(wheel).get("Requires-Python", "")))
    venv = environment.folder / "venv"
    create_venv(venv, python)
    note(f"Installing {wheel.name} and its dependencies")
    _install(environment.python, wheel)
    if not (package := next(venv.glob("lib/*/site-packages/vllm"), None)):
        raise CannotRun(f"{wheel.name} holds no vllm package.", "Check what your index serves.")
    root = environment.wheel_root
    root.mkdir()
    shutil.move(package, root / "vllm")
    files = sorted(path for path in root.rglob("*") if path.is_file() and path.suffix != ".pyc")
    names = [str(path.relative_to(root)) for path in files]
    listing = environment.folder / _WHEEL_ONLY
    listing.write_bytes(encode_json([name for name in names if name not in sources or name == _GENERATED]))
    return Seal([listing, *records_of(venv), *files])
