"""What vLLM itself requires on each platform. The lock files of its tests and docs do not count."""

import functools
import re
from collections.abc import Iterator

from vllm_fork.changes.records import InventoryItem
from vllm_fork.git.objects import Tree
from vllm_fork.system.files import decode_text

HEADLINE = ("torch", "triton", "flashinfer-python", "transformers")
PLATFORMS = ("cuda", "rocm", "cpu", "xpu", "tpu")
_EXTRAS = ("kv_connectors",)
_REQUIREMENT = re.compile(r"([A-Za-z0-9][\w.-]*)\s*([\[<>=!~;@].*)?")
_LINE = re.compile(r"^ *[^#\s].*", re.M)  # Lock files are mostly comments.
_INCLUDE = re.compile(r"^-r\s+(?:\./)?([\w.-]+)\.txt", re.M)


def requirements(tree: Tree, path: str) -> dict[str, str]:
    """Each package's bounds and markers, by its normalized name."""
    return dict(_parse(tree.read(path) or b""))


@functools.lru_cache(maxsize=64)  # Most files are the same in both releases.
def _parse(data: bytes) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    for line in _LINE.findall(decode_text(data).replace("\\\n", " ").replace("\t", " ")):
        if match := _REQUIREMENT.fullmatch(line.partition("--hash")[0].partition(" #")[0].strip()):
            versions, _, marker = (match[2] or "").partition(";")
            bounds = "; ".join(filter(None, ["".join(versions.split()) or "any", " ".join(marker.split())]))
            found.setdefault(re.sub(r"[-_.]+", "-", match[1]).lower(), []).append(bounds)
    return {name: " or ".join(bounds) for name, bounds in found.items()}


def _required_on(tree: Tree, platform: str) -> dict[str, str]:
    own = f"requirements/{platform}.txt"
    found = {}
    for included in _INCLUDE.findall(decode_text(tree.read(own) or b"")):
        found.update(requirements(tree, f"requirements/{included}.txt"))
    return found | requirements(tree, own)


def dependencies(tree: Tree) -> Iterator[InventoryItem]:
    platforms = [each for each in PLATFORMS if tree.get(f"requirements/{each}.txt")]
    for platform in (*(platforms or ["common"]), *_EXTRAS):
        for name, bounds in _required_on(tree, platform).items():
            yield InventoryItem("dependency", name, platform, form=bounds)
