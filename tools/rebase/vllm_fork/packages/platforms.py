"""Which of a release's wheels run on this machine."""

import os
import platform
import re
import sys
from collections.abc import Iterable
from contextlib import suppress

from vllm_fork.packages.index import Offer

_OLD_MANYLINUX = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}


def _glibc() -> tuple[int, ...] | None:
    with suppress(ValueError, OSError):
        return tuple(map(int, re.findall(r"\d+", os.confstr("CS_GNU_LIBC_VERSION") or "")[:2])) or None
    return None


def _fits_machine(tag: str) -> bool:
    machine = platform.machine()
    if tag == "any":
        return True
    if sys.platform == "darwin":
        return tag.startswith("macosx_") and tag.endswith((f"_{machine}", "_universal2"))
    if not tag.endswith(f"_{machine}"):
        return False
    family, glibc = tag.removesuffix(f"_{machine}"), _glibc()
    if family.startswith("musllinux"):
        return glibc is None
    if match := re.fullmatch(r"manylinux_(\d+)_(\d+)", family):
        return glibc is not None and (int(match[1]), int(match[2])) <= glibc
    return family == "linux" or (family in _OLD_MANYLINUX and glibc is not None)


def _fits_python(python: str, abi: str, minor: int) -> bool:
    if abi == "none":
        return python in ("py3", f"py3{minor}", f"cp3{minor}")
    if abi == "abi3":
        return python.startswith("cp3") and python[3:].isdecimal() and int(python[3:]) <= minor
    return python == abi == f"cp3{minor}"


def wheels_for(offers: Iterable[Offer], minor: int | None) -> list[Offer]:
    """The wheels for this machine and Python 3.`minor`, or any Python if that is None."""
    fitting = []
    for offer in offers:
        if offer.is_wheel:
            pythons, abi, machines = offer.filename.removesuffix(".whl").split("-")[-3:]
            runs = minor is None or any(_fits_python(python, abi, minor) for python in pythons.split("."))
            if runs and any(map(_fits_machine, machines.split("."))):
                fitting.append(offer)
    return fitting
