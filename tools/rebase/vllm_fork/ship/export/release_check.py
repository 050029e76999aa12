"""Refuse a vLLM that this export was not made for.

An export of the series copies this file as check.py, beside the check.json that it reads. It runs in
other people's builds, so it needs only the standard library, and never imports vLLM.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib.util
import json
import re
import sys
from pathlib import Path


def _find_root(given: Path | None) -> Path:
    """The folder that holds vllm/."""
    if given is None:
        spec = importlib.util.find_spec("vllm")
        if spec is None or spec.origin is None:
            sys.exit(f"{sys.executable} has no vLLM. Run this with vLLM's Python, or name its folder.")
        return Path(spec.origin).parent.parent
    if (given / "vllm").is_dir():
        return given
    if given.is_dir() and given.resolve().name == "vllm":
        return given.resolve().parent
    sys.exit(f"There is no vLLM in {given}. Name site-packages, or the top of a source tree.")


def _installed_release(root: Path) -> str | None:
    """Without a local part such as +cpu. A git checkout that was never built names none."""
    file = root / "vllm/_version.py"
    if file.is_file():
        match = re.search(r"""(?m)^__version__ = .*?["']([^"'+]+)""", file.read_text(encoding="utf-8"))
        if match:
            return match[1]
    for folder in root.glob("vllm-*.dist-info"):
        return folder.stem.partition("-")[2].partition("+")[0]
    return None


def _digest(file: Path) -> str | None:
    if not file.is_file():
        return None
    return hashlib.sha256(file.read_bytes()).hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description="Refuse a vLLM that this export was not made for.")
    parser.add_argument("folder", nargs="?", type=Path, help="holds vllm/ (default: this Python's vLLM)")
    parser.add_argument("--applied", action="store_true", help="expect the fork's files, not stock's")
    args = parser.parse_args()
    expected = json.loads(Path(__file__).with_name("check.json").read_text(encoding="utf-8"))
    root = _find_root(args.folder)
    pin = expected["pin"]

    release = _installed_release(root)
    if release and expected["release"] and release != expected["release"]:
        sys.exit(
            f"This export is for vLLM {pin}, and {root} has {release}.\n"
            f"Install {pin}, or port the fork to v{release} and export it again."
        )

    side = "fork" if args.applied else "stock"
    wrong = [path for path, digests in expected["files"].items() if _digest(root / path) != digests[side]]
    if not wrong:
        print(f"{root} has the {side} files of {pin}.")
        return
    listed = "".join(f"\n  {path}" for path in wrong)
    if args.applied:
        sys.exit(f"In {root}, these files are not the fork's:{listed}\nApply the whole export to {pin}.")
    sys.exit(f"In {root}, these files are not as in stock {pin}:{listed}\nStart from an unpatched {pin}.")


if __name__ == "__main__":
    main()
