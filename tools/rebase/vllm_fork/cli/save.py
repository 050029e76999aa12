"""Write the commits in engine/ to topics/, and bring UPSTREAM.md up to date."""

import argparse

from vllm_fork.cli.screen import say, say_json
from vllm_fork.errors import Exit
from vllm_fork.port.save import save_fork
from vllm_fork.progress import count
from vllm_fork.series.fork import Fork


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="write over topics/, even if it has changed")
    parser.add_argument(
        "--this-release",
        action="append",
        default=[],
        metavar="TOPIC",
        help="this topic's edit only fits it to the pin: keep it out of other releases' cuts",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    series, changed = save_fork(Fork.find(args.directory), args.this_release, args.force)
    if args.json:
        say_json(
            {
                "head": series.head,
                "topics": [{"name": each.name} for each in series.topics],
                "changed": changed,
            }
        )
    else:
        topics = count(len(series.topics), "topic")
        say(f"Saved {topics} on {series.pin.tag}: {count(len(changed), 'file')} changed.")
    return Exit.DONE
