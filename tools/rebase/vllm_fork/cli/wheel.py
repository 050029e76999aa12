"""Build an installable vllm wheel of the fork. By default its kernels are the official wheel's."""

import argparse
import os
import shutil
from pathlib import Path

from vllm_fork.cli.options import add_override
from vllm_fork.cli.screen import say, say_json
from vllm_fork.errors import BadInput, Exit
from vllm_fork.series.fork import Fork
from vllm_fork.ship.kernels import ISA_FLAGS, Target
from vllm_fork.ship.snapshot import take_snapshot
from vllm_fork.ship.wheel import build_to_ship, delivered_to


def add_target_options(parser: argparse.ArgumentParser, *, device: str, isa: str) -> None:
    """`device` and `isa` describe the defaults."""
    parser.add_argument("--device", choices=("cuda", "cpu"), help=f"cpu always compiles (default: {device})")
    parser.add_argument("--isa", choices=ISA_FLAGS, help=f"the CPU build's instruction set (default: {isa})")
    parser.add_argument("--from-source", action="store_true", help="compile the CUDA kernels too")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: dist/ in the fork")
    add_target_options(parser, device="cuda", isa="this machine's")
    add_override(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _require_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise BadInput(f"{nearest} is not a folder that you can write to.", "Name another with -o DIR.")


def _deliver(wheel: Path, folder: Path) -> Path:
    """A copy and not a link, so that changing it cannot change the cache."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{wheel.name}.{os.getpid()}.partial"
    try:
        shutil.copyfile(wheel, partial)
        return partial.replace(folder / wheel.name)
    finally:
        partial.unlink(missing_ok=True)


def run(args: argparse.Namespace) -> int:
    fork = Fork.find(args.directory)
    target = Target.choose(args.device or "cuda", args.isa, args.from_source)
    folder = (args.output or fork.root / "dist").absolute()
    _require_writable(folder)
    snapshot = take_snapshot(fork, delivered_to(folder))
    wheel = build_to_ship(fork, snapshot, target, args.allow_unproven)
    if not args.output and not folder.exists():
        folder.mkdir()
        (folder / ".gitignore").write_text("*\n")
    path = _deliver(wheel.path, folder)
    if args.json:
        say_json({"wheel": str(path), **wheel.record})
    else:
        say(str(path))
    return Exit.DONE
