"""requirements/tool.txt: the exact version and the hashes of every package that the tool needs.

It is read before `packaging` is there, so this reads only what requirements/update writes: one pin with its
hashes, then a comment that names the packages which need it.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.system.files import read_text

LOCK = "requirements/tool.txt"
PROJECT = "vllm-fork"
_TOOL = Path(__file__).resolve().parents[2]
_PIN = re.compile(r"(?P<name>[\w.-]+)==(?P<version>[\w.!+]+)\s*(?:;(?P<marker>.*))?")
_HASH = re.compile(r"--hash=sha256:(\w+)")


@dataclass
class LockedPackage:
    name: str
    version: str
    marker: str
    hashes: list[str]
    needed_by: list[str]


def checkout_lock_file() -> Path | None:
    """The lock of the checkout that the tool runs from. None if the tool was installed."""
    if not (_TOOL / "port.py").exists():
        return None
    # In a standalone fork it lies beside port.py.
    places = [_TOOL / LOCK, _TOOL.parent.parent / LOCK]
    return next(filter(Path.is_file, places), None)


def lock_file() -> Path:
    if in_checkout := checkout_lock_file():
        return in_checkout
    from importlib import metadata

    places = [_TOOL / "share" / PROJECT / LOCK]
    with suppress(metadata.PackageNotFoundError):
        places += [Path(str(file.locate())) for file in metadata.files(PROJECT) or () if file.match(LOCK)]
    for place in places:
        if place.is_file():
            return place
    raise CannotRun(f"{LOCK} is not with this tool.", "Restore the file, or install the tool again.")


def read(file: Path) -> list[LockedPackage]:
    hint = "Restore the file, or write it again with requirements/update."
    pins: list[LockedPackage] = []
    for line in read_text(file).replace("\\\n", " ").splitlines():
        requirement, _, comment = (part.strip() for part in line.partition("#"))
        if requirement:
            match = _PIN.fullmatch(requirement.partition("--hash")[0].strip())
            hashes = _HASH.findall(requirement)
            if not match or not hashes:
                raise BadInput(f"{file} has a line that is not a pin with hashes: {requirement[:60]}", hint)
            marker = (match["marker"] or "").strip()
            pins.append(LockedPackage(match["name"], match["version"], marker, hashes, []))
        if pins and comment.startswith("via "):
            pins[-1].needed_by += re.findall(r"(?:^via|,) ([\w.-]+)", comment)
    if not any(PROJECT in pin.needed_by for pin in pins):
        raise BadInput(f"{file} does not say what {PROJECT} needs.", hint)
    return pins


def closure(pins: list[LockedPackage], names: Iterable[str]) -> list[LockedPackage]:
    """The pins of `names`, and of all that they need."""
    wanted = set(names)
    while more := {pin.name for pin in pins if wanted.intersection(pin.needed_by)} - wanted:
        wanted |= more
    return [pin for pin in pins if pin.name in wanted]


def render(pins: Iterable[LockedPackage]) -> str:
    lines = []
    for pin in pins:
        words = [f"{pin.name}=={pin.version}"]
        if pin.marker:
            words += [";", pin.marker]
        words += [f"--hash=sha256:{digest}" for digest in pin.hashes]
        lines.append(" ".join(words) + "\n")
    return "".join(lines)


def installed_version(name: str) -> str:
    """Empty if this Python lacks the package."""
    from importlib import metadata

    try:
        return metadata.version(name) or ""
    except metadata.PackageNotFoundError:
        return ""


def is_installed(pins: list[LockedPackage]) -> bool:
    """Whether this Python has exactly these versions of the packages that apply to it."""
    different = [pin for pin in pins if installed_version(pin.name) != pin.version]
    if not different:
        return True
    if not all(pin.marker for pin in different):
        return False
    # `packaging` has no marker, so by now it is known to be the locked one.
    from packaging.markers import Marker

    return not any(Marker(pin.marker).evaluate() for pin in different)
