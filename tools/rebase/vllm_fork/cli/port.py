"""Carry the fork's topics to another release of upstream."""

import argparse
from difflib import get_close_matches

from vllm_fork import version
from vllm_fork.cli.port_screen import show_report
from vllm_fork.cli.screen import say, say_json
from vllm_fork.errors import BadInput, Exit
from vllm_fork.port.pipeline import continue_port, start_port
from vllm_fork.port.steps import Request
from vllm_fork.port.stop import abort
from vllm_fork.series.fork import Fork, find_home
from vllm_fork.series.session import is_merge_stopped, opened, opened_as_is
from vllm_fork.upstream.release import Pin
from vllm_fork.upstream.versions import tag_of


def configure(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("tag", nargs="?", metavar="TAG", help="the release: v0.33.0, 0.33.0 or latest")
    what.add_argument("--continue", dest="go_on", action="store_true", help="go on after resolving a stop")
    what.add_argument("--retire", action="store_true", help="go on without the stopped topic")
    what.add_argument("--abort", action="store_true", help="give up, and go back to where the port began")
    what.add_argument("--version", action="store_true", help="print the tool's version")
    add = parser.add_argument
    add("-m", "--message", metavar="WHY", help="with --continue or --retire: why, for the record")
    add("--dry-run", action="store_true", help="show every stop at once, and change nothing")
    add("--test", action="store_true", help="run the topics' tests, and retire those that pass on stock")
    add("--keep", action="append", default=[], metavar="TOPIC", help="do not retire this topic")
    add("--edit", action="append", default=[], metavar="TOPIC", help="stop at this topic, to fit it to TAG")
    add("--no-scan", action="store_true", help="skip the drift scan")
    add("--json", action="store_true", help="print one JSON object")


def _check_usage(args: argparse.Namespace) -> None:
    if args.tag is None and (args.dry_run or args.test or args.keep or args.edit or args.no_scan):
        raise BadInput("Those options are given with the TAG, when a port starts.", "Leave them out here.")
    if args.message is not None and not (args.go_on or args.retire):
        raise BadInput("-m goes with --continue or --retire.", "Leave it out here.")


def _require_no_mistyped_verb(wanted: str) -> None:
    from vllm_fork.cli.main import VERBS

    meant = get_close_matches(wanted, VERBS, n=1, cutoff=0.75)
    if meant and wanted != "latest":
        raise BadInput(
            f"{wanted!r} is neither a release nor a command.", f"Did you mean `port.py {meant[0]}`?"
        )


def _target(fork: Fork, wanted: str) -> Pin:
    config = fork.config
    if not config.upstream.git:  # There a name can be any branch, and a branch can move.
        if config.pin.tag in (wanted, tag_of(wanted)):
            return config.pin
        _require_no_mistyped_verb(wanted)
    return fork.source.resolve(wanted)


def run(args: argparse.Namespace) -> int:
    _check_usage(args)
    if args.version:
        if args.json:
            say_json({"version": version.installed()})
        else:
            say(f"vllm-fork {version.installed()}")
        return Exit.DONE
    if (args.go_on or args.abort) and is_merge_stopped(find_home(args.directory) / "engine"):
        from vllm_fork.cli.merge import finish_merge

        return finish_merge(args.directory, "abort" if args.abort else "continue", args.json)
    fork = Fork.find(args.directory)
    # Without a tag, the command is about a stop, which `opened` would refuse.
    session = opened_as_is(fork) if args.tag is None else opened(fork)
    with session as engine:
        if args.abort:
            stop = abort(engine)
            if args.json:
                say_json({"old": stop.origin.pin.tag, "new": stop.target.tag, "state": "aborted"})
            else:
                say(
                    f"Gave up the port to {stop.target.tag}. The fork is on {stop.origin.pin.tag}, as before."
                )
                say("What was done at the stop is kept as refs/vllm-fork/aborted.", "dim")
            return Exit.DONE
        if args.tag is None:
            report = continue_port(engine, args.message, args.retire)
        else:
            request = Request(args.test, not args.no_scan, args.keep, args.edit)
            report = start_port(engine, _target(fork, args.tag), request, args.dry_run)
    if args.json:
        say_json(report.to_json())
    else:
        show_report(fork, report)
    return report.exit_code
