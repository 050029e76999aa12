"""Start an OpenAI-compatible server that runs the fork: on CUDA where there is a GPU, else on the CPU.

This command's own options come before MODEL. MODEL and all that follows go to `vllm serve` as they are.
"""

import argparse
import gc
import os
import sys

from vllm_fork.cli.screen import say
from vllm_fork.cli.wheel import add_target_options
from vllm_fork.errors import BadInput, Exit
from vllm_fork.progress import note
from vllm_fork.series.fork import Fork
from vllm_fork.ship.kernels import Target
from vllm_fork.ship.server import (
    default_device,
    require_no_other_vllm,
    server_environment,
    server_variables,
    wheel_to_serve,
)


def _requirement(text: str) -> str:
    if not text.strip() or text.startswith("-"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a package")
    return text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] MODEL [vllm flags]"
    add_target_options(parser, device="cuda if there is a GPU", isa="this machine's")
    parser.add_argument(
        "--with",
        dest="extras",
        action="append",
        default=[],
        type=_requirement,
        metavar="PACKAGE",
        help="install this too, such as ray or a plugin; may be repeated",
    )
    parser.add_argument(
        "--prepare", action="store_true", help="only build, and print the environment's folder"
    )
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    argv = args.words
    if argv[:1] == ["--"]:
        argv = argv[1:]
    if not argv and not args.prepare:
        raise BadInput("No model is named.", "Run `port.py serve HuggingFaceTB/SmolLM2-135M-Instruct`.")
    fork = Fork.find(args.directory)
    require_no_other_vllm()
    device = args.device or default_device(args.isa)
    wheel = wheel_to_serve(fork, Target.choose(device, args.isa, args.from_source))
    venv = server_environment(wheel, args.extras, retry_kernels=args.prepare)
    if args.prepare:
        say(str(venv))
        return Exit.DONE
    env = server_variables(venv, device, argv)
    note(f"Starting vllm {wheel.version}")
    gc.collect()  # Ends our git processes, which would otherwise become the server's children.
    sys.stdout.flush()
    return os.execve(venv / "bin/vllm", ["vllm", "serve", *argv], env)
