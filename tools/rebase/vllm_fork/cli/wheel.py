"""Build an installable vllm wheel of the fork. By default its kernels are the official wheel's."""

import argparse
from pathlib import Path

from vllm_fork.cli.options import add_override
from vllm_fork.cli.screen import say, say_json
from vllm_fork.errors import Exit
from vllm_fork.series.fork import Fork
from vllm_fork.ship.kernels import ISA_FLAGS, Target
from vllm_fork.ship.wheel import deliver_wheel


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


def run(args: argparse.Namespace) -> int:
    fork = Fork.find(args.directory)
    target = Target.choose(args.device or "cuda", args.isa, args.from_source)
    wheel = deliver_wheel(fork, target, args.output, args.allow_unproven)
    if args.json:
        say_json({"wheel": str(wheel.path), **wheel.record})
    else:
        say(str(wheel.path))
    return Exit.DONE
