"""A tiny made-up vLLM that can be built, "compiled" and "served", and stand-ins for the machine's tools."""

import os
import zipfile

from support.workspace import source

BACKEND = source('''
    """Answers to the variables that upstream's setup.py answers to."""
    import base64, hashlib, os, pathlib, time, zipfile
    import torch

    VERSION = os.environ["VLLM_VERSION_OVERRIDE"]
    DEVICE = os.environ["VLLM_TARGET_DEVICE"]
    INFO = f"vllm-{VERSION}.dist-info"

    def prepare_metadata_for_build_wheel(output, settings):
        exec(pathlib.Path("setup.py").read_text())
        pathlib.Path("vllm/_version.py").write_text(f"version = {VERSION!r}\\n")
        needs = pathlib.Path(f"requirements/{DEVICE}.txt").read_text().format(cuda=torch.version.cuda)
        folder = pathlib.Path(output, INFO)
        folder.mkdir()
        head = f"Metadata-Version: 2.1\\nName: vllm\\nVersion: {VERSION}\\nRequires-Python: >=3.10\\n"
        (folder / "METADATA").write_text(head + "".join(f"Requires-Dist: {n}\\n" for n in needs.split()))
        (folder / "entry_points.txt").write_text(pathlib.Path("entry_points.txt").read_text())
        packages = [path.parent.name for path in sorted(pathlib.Path().glob("vllm*/__init__.py"))]
        (folder / "top_level.txt").write_text("\\n".join(packages))

    def build_wheel(output, settings):
        with open(os.environ["COMPILE_LOG"], "a") as log:
            print(os.environ.get("VLLM_CPU_PYPI_BUILD", DEVICE), file=log)
        kernel = pathlib.Path("csrc/cpu/kernel.cpp" if DEVICE == "cpu" else "csrc/kernel.cu").read_text()
        if "#error" in kernel:
            raise SystemExit("kernel: error: it does not compile")
        if "#slow" in kernel:
            with open(os.environ["COMPILER_PIPE"], "w") as pipe:
                print("compiling", file=pipe, flush=True)
                time.sleep(600)
        files = {str(path): path.read_bytes() for path in pathlib.Path("vllm").rglob("*.py")}
        files["vllm/_C.abi3.so"] = f"compiled {kernel}".encode()
        with zipfile.ZipFile(f"{output}/vllm-{VERSION}-cp310-abi3-linux_x86_64.whl", "w") as wheel:
            record = ""
            for name, data in files.items():
                wheel.writestr(name, data)
                digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
                record += f"{name},sha256={digest},{len(data)}\\n"
            wheel.writestr(f"{INFO}/RECORD", record)
''')
SERVER = source("""
    import json, os, sys

    def main():
        import helper
        from vllm import _version, greeting
        seen = {"argv": sys.argv[1:], "pid": os.getpid(), "version": _version.version, "helper": helper.V}
        print(json.dumps(seen | {"greeting": greeting.TEXT, "env": dict(os.environ)}), flush=True)
        sys.stdin.read()
        return 7
""")
SETUP = source("""
    class cmake_build_ext:
        def configure(self):
            cmake_args = ["-DA=1"]
            return cmake_args

    extras = []
""")
STOCK = {
    "pyproject.toml": source("""
        [build-system]
        requires = ["torch == 2.0"]
        build-backend = "backend"
        backend-path = ["tools"]
        [project]
        requires-python = ">=3.10"
    """),
    "tools/backend.py": BACKEND,
    "setup.py": SETUP,
    "entry_points.txt": "[console_scripts]\nvllm = vllm.server:main\n",
    "requirements/cuda.txt": "torch==2.0\nhelper[cu{cuda:.2}]\n",
    "requirements/cpu.txt": "torch==2.0\nhelper\n",
    "PKG-INFO": "Version: 1.0\n",
    "CMakeLists.txt": "add(csrc/kernel.cu)\nrun(tools/generate.py)\n",
    "cmake/cpu_extension.cmake": "add(csrc/cpu/kernel.cpp)\n",
    "cmake/utils.cmake": "# both\n",
    "csrc/kernel.cu": '#include "core/both.h"\n#include "cpu/borrowed.h"\n',
    "csrc/core/both.h": "// both\n",
    "csrc/cpu/kernel.cpp": '#include "core/both.h"\n',
    "csrc/cpu/borrowed.h": '\ufeff#include "deeper.h"\r\n',
    "csrc/cpu/deeper.h": "// reached from kernel.cu\n",
    "rust/src/main.rs": "fn main() {}\n",
    "tools/generate.py": "",
    "vllm/__init__.py": "",
    "vllm/_version.py": "version = '1.0'\n",
    "vllm/greeting.py": "TEXT = 'hi'\n",
    "vllm/old.py": "",
    "vllm/configs/N=1,K=2.json": "{}\n",
    "vllm/server.py": SERVER,
}
WHEEL_ONLY = {"vllm/_C.abi3.so": b"official kernels", "vllm/third_party/vendored.py": b"VENDORED = 1\n"}
TAG = "py3.cp310-none-any"
TORCH = "class version:\n    cuda = '13.0'\nREAL = True\n"


def publish(index):
    index.publish("1.0", STOCK)
    package = {path: text for path, text in STOCK.items() if path.startswith("vllm/")}
    needs = "Requires-Dist: torch==2.0\nRequires-Dist: helper[cu13]\n"
    index.publish_wheel("1.0", package | WHEEL_ONLY, tag=TAG, metadata=needs)
    index.publish_wheel("2.0", {"torch.py": TORCH}, package="torch")
    index.publish_wheel("1.0", {"helper.py": "V = 1\n"}, package="helper")


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


class Programs:
    """A folder of shell scripts at the front of PATH."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        folder.mkdir()
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def add(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)
