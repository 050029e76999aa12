"""Write the commits in engine/ to topics/, and bring UPSTREAM.md up to date."""

import argparse

from vllm_fork.cli.screen import say, say_json
from vllm_fork.errors import BadInput, Exit
from vllm_fork.port.evidence import failed_after_port, save_record
from vllm_fork.port.fit import save_as_fit
from vllm_fork.progress import count, first_of, note
from vllm_fork.series.checkout import sync_state
from vllm_fork.series.engine import Engine
from vllm_fork.series.fork import Fork
from vllm_fork.series.save import save
from vllm_fork.series.session import diverged, opened_as_is, require_no_stop
from vllm_fork.series.stored import Stored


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


def _require_nothing_to_lose(engine: Engine) -> None:
    if not engine.fork.standalone and not Stored(engine.fork.home).is_there():
        return
    now = sync_state(engine)
    if now.topics_changed and now.new_commits:
        raise diverged()
    if now.topics_changed:
        hint = "Take that change with `port.py checkout`, or write over it with `port.py save --force`."
        raise BadInput("topics/ has changed, and engine/ has not.", hint)


def run(args: argparse.Namespace) -> int:
    with opened_as_is(Fork.find(args.directory)) as engine:
        require_no_stop(engine)
        if not args.force:
            _require_nothing_to_lose(engine)
        failed = [name for name in failed_after_port(engine) if name not in args.this_release]
        if args.this_release:
            series, changed = save_as_fit(engine, args.this_release, args.force)
        else:
            series, changed = save(engine, force=args.force)
        changed = list(dict.fromkeys([*changed, *save_record(engine)]))
        series = engine.series()
        left = [path for paths in engine.changed_files() for path in paths]
    for name in failed:
        if f"topics/{name}.patch" in changed and name in (topic.name for topic in series.topics):
            note(
                f"The edit to {name} will go into the other releases' cuts too. "
                f"If only {series.pin.tag} needs it, run `port.py save --this-release {name}`."
            )
    if left:
        note(f"Only commits are saved. Not committed: {first_of(left)}.")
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
