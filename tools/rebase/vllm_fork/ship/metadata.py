"""A wheel's metadata and _version.py, from the tree's own setup.py and setuptools-scm."""

import re
import tempfile
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.progress import note
from vllm_fork.ship.backend import Backend, BackendFailed

VERSION_FILE = "vllm/_version.py"
_HOOK = "prepare_metadata_for_build_wheel"


def header(metadata: bytes, name: str) -> list[str]:
    return [str(value) for value in BytesHeaderParser().parsebytes(metadata).get_all(name, [])]


@dataclass(frozen=True)
class WheelMetadata:
    dist_info: dict[str, bytes]
    version_file: bytes

    @property
    def requirements(self) -> list[str]:
        return header(self.dist_info["METADATA"], "Requires-Dist")

    @property
    def packages(self) -> list[str]:
        return self.dist_info.get("top_level.txt", b"vllm").decode().split()


def _write_torch_facts(folder: Path, cuda: str | None) -> None:
    """Short of compiling, setup.py asks torch only what it was built for. Answering saves 5 GB."""
    for path, text in {
        "__init__.py": "from . import version\n",
        "version.py": f"cuda = {cuda!r}\nhip = xpu = None\n",
        "utils/cpp_extension.py": "CUDA_HOME = ROCM_HOME = None\n",
    }.items():
        (folder / "torch" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "torch" / path).write_text(text)


def describe(backend: Backend, variables: dict[str, str], cuda: str | None, parent: Path) -> WheelMetadata:
    """`cuda` is the CUDA version of the kernels, which chooses among the requirements."""
    venv = backend.environment(compiling=False)
    with tempfile.TemporaryDirectory(dir=parent) as scratch:
        root, output, facts = (Path(scratch).resolve() / name for name in ("tree", "output", "facts"))
        backend.check_out(root)
        (root / VERSION_FILE).unlink(missing_ok=True)
        _write_torch_facts(facts, cuda)
        try:
            backend.call(_HOOK, root, output, venv, variables | {"PYTHONPATH": str(facts)})
        except BackendFailed as failure:
            if not re.search(r"(Import|ModuleNotFound|Attribute)Error: .*'torch[.']", failure.message):
                raise
            note("This setup.py needs the real torch.")
            backend.call(_HOOK, root, output, backend.environment(compiling=True), variables)
        folder = next(output.glob("*.dist-info"), output)
        files = {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}
        wanted = variables["VLLM_VERSION_OVERRIDE"]
        if header(files.get("METADATA", b""), "Version") != [wanted] or not (root / VERSION_FILE).exists():
            raise BadInput(
                f"The engine's setup.py did not give the version {wanted} to the wheel and {VERSION_FILE}.",
                "Make it follow VLLM_VERSION_OVERRIDE, as upstream's does.",
            )
        return WheelMetadata(files, (root / VERSION_FILE).read_bytes())
