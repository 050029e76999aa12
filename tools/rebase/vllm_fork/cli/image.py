"""Build a container image of the fork. By default it is built on the official image of the same release."""

import argparse

from vllm_fork.cli.options import add_override
from vllm_fork.cli.screen import say, say_json
from vllm_fork.cli.wheel import add_target_options
from vllm_fork.errors import BadInput, Exit
from vllm_fork.series.fork import Fork
from vllm_fork.ship import image
from vllm_fork.ship.kernels import Target


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-t", "--tag", metavar="NAME", help="default: vllm-NAME:VERSION")
    bases = parser.add_mutually_exclusive_group()
    bases.add_argument("--base", metavar="IMAGE", help="install the wheel and all it needs on any image")
    bases.add_argument("--official", metavar="IMAGE", help="your mirror of the release's official image")
    add_target_options(parser, device="cuda", isa="avx2, which runs on more machines")
    parser.add_argument("--builder", choices=image.BUILDERS, help="default: the first of these that works")
    add_override(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("options", nargs="*", metavar="-- OPTION", help="passed on to the builder")


def run(args: argparse.Namespace) -> int:
    fork = Fork.find(args.directory)
    for name in (args.tag, args.base, args.official):
        if name is not None:
            image.require_image_name(name)
    if args.options and not args.options[0].startswith("-"):
        raise BadInput(f"{args.options[0]!r} is not an option.", "Name the image with --tag NAME.")
    isa = args.isa
    if args.device == "cpu":
        if not args.base:
            raise BadInput("The official image is for CUDA.", "Name a base, such as --base debian:12-slim.")
        isa = isa or "avx2"
    target = Target.choose(args.device or "cuda", isa, args.from_source)
    request = image.ImageRequest(
        target, args.tag, args.base, args.official, args.builder, args.options, args.allow_unproven
    )
    built = image.image_of_fork(fork, request)
    if args.json:
        say_json({"image": built.tag, "builder": built.builder, "labels": built.labels})
    else:
        say(built.tag)
    return Exit.DONE
