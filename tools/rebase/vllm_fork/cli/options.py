"""Options that several verbs share."""

import argparse

from vllm_fork.ship.gate import OVERRIDE


def add_override(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(OVERRIDE, action="store_true", help="go on even if the tests or the scan failed")
