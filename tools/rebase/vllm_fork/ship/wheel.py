"""The fork's wheel: the engine's files, its setup.py's metadata, and kernels that are not stale."""

import json
import os
import posixpath
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vllm_fork.errors import BadInput, ForkError
from vllm_fork.git.objects import EXECUTABLE, SYMLINK, Tree
from vllm_fork.packages.venvs import is_torch
from vllm_fork.port.ledger import Ledger
from vllm_fork.progress import count, first_of, note
from vllm_fork.series.fork import Fork
from vllm_fork.ship import wheel_file
from vllm_fork.ship.backend import Backend
from vllm_fork.ship.gate import require_fit_to_ship
from vllm_fork.ship.kernel_inputs import changed_cuda_inputs
from vllm_fork.ship.kernels import CPU_TOPIC_FILE, Target, compiled_kernels, kernels_key
from vllm_fork.ship.metadata import VERSION_FILE, WheelMetadata, describe, header
from vllm_fork.ship.snapshot import BuildSnapshot, claim_version, take_snapshot
from vllm_fork.ship.toolchain import cuda_version
from vllm_fork.ship.wheel_file import Member
from vllm_fork.system.cache import Seal, cache_dir, filled, key_of
from vllm_fork.system.files import encode_json
from vllm_fork.upstream.versions import in_order
from vllm_fork.upstream.wheels import official_wheel, wheel_sha256

RECORD_FILE = "fork.json"
# Raise it when the same inputs would give another wheel, so that cached ones are not reused.
_RECIPE = 1
_MAX_LINKS = 16
_FROM_SOURCE = "Compile them with --from-source, which needs the CUDA toolkit and can take hours."


@dataclass(frozen=True)
class BuiltWheel:
    path: Path
    record: dict[str, Any]
    requirements: list[str]
    python_bounds: str

    @classmethod
    def read(cls, path: Path) -> "BuiltWheel":
        with wheel_file.reading(path) as wheel:
            metadata = wheel.about("METADATA")
            record = json.loads(wheel.about(RECORD_FILE))
        bounds = "".join(header(metadata, "Requires-Python"))
        return cls(path, record, header(metadata, "Requires-Dist"), bounds)

    @property
    def version(self) -> str:
        return str(self.record["version"])


def _require_fresh_kernels(snapshot: BuildSnapshot) -> None:
    if stale := changed_cuda_inputs(snapshot.stock, snapshot.tree):
        listed = "".join(f"\n  {path} ({snapshot.who_changed(path)})" for path in stale[:10])
        raise BadInput(
            f"The official wheel's kernels would be stale: the fork changes {count(len(stale), 'file')} "
            f"that they are compiled from.{listed}",
            _FROM_SOURCE,
        )


def _require_cpu_topic(snapshot: BuildSnapshot) -> None:
    if snapshot.tree.get(CPU_TOPIC_FILE):
        return
    pin = snapshot.series.pin.tag
    message = f"The CPU build needs the topic cpu-build, and the series on {pin} lacks it."
    hint = "Import topics/cpu-build.patch from this tool's repository."
    visits = Ledger(snapshot.home).snapshots if snapshot.home else []
    with_topic = [visit.pin.tag for visit in visits if visit.live("cpu-build") and visit.pin.tag != pin]
    if with_topic:
        newest = in_order(with_topic)[-1]
        hint = f"Run `port.py {newest}`, where the series has it, and then this command again."
    raise BadInput(message, f"{hint} To build for a GPU instead, use --device cuda.")


def _compare_requirements(official: list[str], ours: list[str]) -> None:
    added = sorted({*ours} - {*official})
    dropped = sorted({*official} - {*ours})
    if changed := [line for line in added + dropped if is_torch(line)]:
        raise BadInput(
            f"The fork changes its torch requirement ({changed[0]}), "
            "and the official wheel's kernels were compiled against upstream's.",
            _FROM_SOURCE,
        )
    for verb, lines in (("adds", added), ("drops", dropped)):
        if lines:
            note(f"Against the official wheel's requirements, the fork {verb}: {', '.join(lines)}")


def _member(tree: Tree, path: str) -> Member:
    """A wheel cannot hold a link, so it gets the file that the link leads to."""
    at = path
    for _ in range(_MAX_LINKS):
        entry = tree.get(at)
        data = tree.read(at)
        if entry is None or data is None:
            break
        if entry.mode != SYMLINK:
            return Member(data, entry.mode == EXECUTABLE)
        if os.path.isabs(link := os.fsdecode(data)):
            break
        at = posixpath.normpath(posixpath.join(posixpath.dirname(at), link))
    raise BadInput(f"{path} does not lead to a file in the engine.", "Replace it with the file itself.")


def _sources(tree: Tree, description: WheelMetadata) -> dict[str, Member]:
    packages = description.packages
    paths = [path for path in tree.files() if path.split("/")[0].removesuffix(".py") in packages]
    if odd := [ascii(path) for path in paths if not path.isprintable()]:
        raise BadInput(f"A wheel cannot hold the name {first_of(odd)}.", "Rename it.")
    return {path: _member(tree, path) for path in paths} | {VERSION_FILE: Member(description.version_file)}


def _cuda_of(requirements: list[str]) -> str:
    """An official wheel shows its CUDA version only in names such as nvidia-cutlass-dsl[cu13]."""
    major = re.search(r"\bcu(\d\d)\b", " ".join(requirements))
    return f"{major[1]}.0" if major else "12.0"


def _assemble(
    snapshot: BuildSnapshot, target: Target, kernels: Path, record: dict[str, Any], folder: Path
) -> Path:
    version = record["version"]
    path = folder / f"{kernels.name.partition('-')[0]}-{version}-{wheel_file.tag_in(kernels.name)}.whl"
    note(f"Building {path.name}")
    env = target.variables(version)
    env["SETUPTOOLS_SCM_PRETEND_METADATA"] = f'{{node="g{snapshot.series.head}"}}'
    with wheel_file.reading(kernels) as donor:
        if target.from_source:
            cuda = None if target.isa else cuda_version()
            description = describe(Backend(snapshot.tree), env, cuda, folder)
            taken = donor.payload
        else:
            official = header(donor.about("METADATA"), "Requires-Dist")
            stock = snapshot.stock
            description = describe(Backend(snapshot.tree), env, _cuda_of(official), folder)
            _compare_requirements(official, description.requirements)
            taken = [name for name in donor.payload if not stock.get(name)]
        files = _sources(snapshot.tree, description)
        wheel_file.write(
            path, files, description.dist_info | {RECORD_FILE: encode_json(record)}, donor, taken
        )
        deleted = {name for name, _, now in snapshot.stock.changes_to(snapshot.tree) if now is None}
        required = set(donor.payload) - deleted
    if found := wheel_file.faults(path, files, required):
        raise ForkError(
            f"The wheel failed its check: {first_of(found)}.",
            f"Unless a topic changes the packaging, delete {kernels.parent} and try again.",
        )
    return path


def build_wheel(snapshot: BuildSnapshot, target: Target) -> BuiltWheel:
    """From the cache, if the same content was built before."""
    version = snapshot.version(target.device)
    official = None
    if target.isa:
        _require_cpu_topic(snapshot)
    if target.from_source:
        origin = {"compiled": kernels_key(snapshot.tree, target), "isa": target.isa}
    else:
        _require_fresh_kernels(snapshot)
        config = snapshot.config
        tag = snapshot.series.pin.tag
        official = official_wheel(tag, config.upstream.package, config.wheel_index, target.image_machine)
        origin = {"official": official.name, "sha256": wheel_sha256(official)}
    record = snapshot.record() | {"version": version, "device": target.device, "kernels": origin}

    def fill(scratch: Path) -> Seal:
        kernels = official or compiled_kernels(snapshot.tree, target, version)
        return Seal([_assemble(snapshot, target, kernels, record, scratch)])

    seal = filled(cache_dir("ship", "wheels", key_of(_RECIPE, record)), fill)
    return BuiltWheel.read(seal.files[0])


def delivered_to(folder: Path) -> list[tuple[str, str]]:
    """The version and tree of each fork's wheel in a folder."""
    found = []
    for path in folder.glob("*+*.whl"):
        with suppress(ForkError, KeyError, ValueError):
            built = BuiltWheel.read(path)
            found.append((built.version, built.record["tree"]))
    return found


def build_to_ship(fork: Fork, snapshot: BuildSnapshot, target: Target, allow_unproven: bool) -> BuiltWheel:
    """A wheel that may leave this machine: it has passed the gate, and no other tree has its version."""
    assert snapshot.evidence
    require_fit_to_ship(fork, snapshot.evidence, allow_unproven)
    wheel = build_wheel(snapshot, target)
    claim_version(fork, snapshot, wheel.version)
    if snapshot.number > 1:
        note(f"Another tree went out as revision {snapshot.config.revision}, so this one is {wheel.version}.")
    return wheel


def _require_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise BadInput(f"{nearest} is not a folder that you can write to.", "Name another with -o DIR.")


def _copy_whole(wheel: Path, folder: Path) -> Path:
    """A copy and not a link, so that changing it cannot change the cache."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{wheel.name}.{os.getpid()}.partial"
    try:
        shutil.copyfile(wheel, partial)
        return partial.replace(folder / wheel.name)
    finally:
        partial.unlink(missing_ok=True)


def deliver_wheel(fork: Fork, target: Target, output: Path | None, allow_unproven: bool) -> BuiltWheel:
    """Builds the wheel, and returns its copy in `output` or in the fork's dist/."""
    folder = (output or fork.root / "dist").absolute()
    _require_writable(folder)  # Now, since the build can take hours.
    snapshot = take_snapshot(fork, delivered_to(folder))
    wheel = build_to_ship(fork, snapshot, target, allow_unproven)
    if not output and not folder.exists():
        folder.mkdir()
        (folder / ".gitignore").write_text("*\n")
    return replace(wheel, path=_copy_whole(wheel.path, folder))
