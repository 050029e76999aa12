"""A tiny made-up vLLM with its own wheel, and an index that can supply its test environment."""

import re
from importlib import metadata

TAG = "v1.0.0"
STOCK = {
    "vllm/__init__.py": "from vllm.maths import double\n",
    "vllm/maths.py": "def double(x):\n    return x + 2\n",
    "vllm/greeting.py": "def greet():\n    return 'hi'\n",
    "tests/__init__.py": "",
    "tests/conftest.py": "import pytest\n\n@pytest.fixture\ndef two():\n    return 2\n",
    "tests/test_maths.py": "from vllm.maths import double\ndef test_two(two): assert double(two) == 4\n",
}
KERNEL = {"vllm/kernels/built.py": "BUILT = True\n"}


def _republish(index, name, done):
    """This Python's own copy of a pure-Python package, and of what it needs."""
    try:
        package = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return
    if package.name in done:
        return
    done.add(package.name)
    needs = [line for line in package.requires or () if "extra ==" not in line]
    files = {str(f): f.read_binary() for f in package.files if f.suffix == ".py" and f.parts[0] != ".."}
    listed = "".join(f"Requires-Dist: {line}\n" for line in needs)
    index.publish_wheel(package.version, files, package=package.name.lower(), metadata=listed)
    for line in needs:
        _republish(index, re.match(r"[\w.-]+", line)[0], done)


def publish_test_requirements(index):
    _republish(index, "pytest", set())
    for name in ("pytest-asyncio", "pytest-timeout", "tblib", "hypothesis"):
        index.publish_wheel("1.0", {}, package=name)


def publish_release(index, tag=TAG, files=STOCK, metadata=""):
    """The sdist, and a wheel that has one file more."""
    index.publish(tag, files)
    package = {path: text for path, text in files.items() if path.startswith("vllm/")}
    index.publish_wheel(tag, package | KERNEL, metadata=metadata)
