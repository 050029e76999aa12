"""Show what upstream changed in and under each topic in the last port, and how each stop was resolved."""

import argparse
from typing import Any

from vllm_fork.cli.port_screen import show_cause, show_diff
from vllm_fork.cli.screen import say, say_json
from vllm_fork.errors import Exit
from vllm_fork.port.record_page import tally
from vllm_fork.port.review.excerpts import diffs_by_file, topic_diffs, upstream_diff
from vllm_fork.port.review.last_port import PortReview, TopicReview, review_last_port
from vllm_fork.port.review.ranking import ReviewEntry
from vllm_fork.port.schema import decode_topics
from vllm_fork.port.stop import opened_even_at_stop
from vllm_fork.port.summary import follow_ups
from vllm_fork.progress import count
from vllm_fork.series.fork import Fork

_MAX_DIFF_LINES = 120
# With no topic named, so that the whole series stays readable.
_OVERVIEW_DIFFS_PER_TOPIC = 2
_OVERVIEW_DIFF_LINES = 30


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "topics",
        nargs="*",
        metavar="TOPIC",
        help="show every diff of these (default: each topic's first two)",
    )
    add("--full", action="store_true", help="show every diff in full")
    add("--json", action="store_true", help="print one JSON object")


def _show_diffs(title: str, diffs: dict[str, list[str]], max_lines: int | None) -> None:
    for path, lines in diffs.items():
        say(f"     {title} {path}:")
        show_diff(lines, max_lines, indent=7)


def _show_entry(entry: ReviewEntry, max_lines: int | None) -> None:
    lines, edits_left_out = upstream_diff(entry, max_lines)
    say("     Upstream's change:")
    show_diff(lines, max_lines, indent=7)
    if edits_left_out:
        say(f"       ({count(edits_left_out, 'more edit')})", "dim")
    _show_diffs("The topic's, in", topic_diffs(entry), max_lines)


def _show_decisions(review: TopicReview, max_lines: int | None) -> None:
    recorded = review.recorded
    if recorded["causes"] and (recorded["outcome"] == "stopped" or "resolution" in recorded):
        say("  It stopped at:", "yellow")
        for cause in recorded["causes"]:
            show_cause(cause)
    if "resolution" in recorded:
        say(f"  Resolved: {recorded['resolution']}", "yellow")
        _show_diffs("From the tool's merge to the result, in", diffs_by_file(review.resolution), None)
    elif recorded.get("why"):
        say(f"  {recorded['outcome'].capitalize()}: {recorded['why']}.")
    if review.absorbed:
        symbols = ", ".join(dict.fromkeys(hunk.symbol for hunk in review.absorbed))
        say(f"  Upstream absorbed {count(len(review.absorbed), 'hunk')}: {symbols}")
        _show_diffs("No longer in the topic, in", diffs_by_file(review.absorbed), max_lines)


def _show_topic(review: TopicReview, max_diffs: int | None, max_lines: int | None) -> None:
    say()
    say(f"{review.topic.name} ({review.recorded['outcome']}): {review.topic.subject}", "bold")
    for rank, entry in enumerate(review.entries, 1):
        named = entry.to_json()
        place = named["path"] if named["symbol"] == named["path"] else f"{named['symbol']} in {named['path']}"
        say(f"{rank:>3}. {place}", "yellow")
        say(f"     {entry.why}")
        if max_diffs is None or rank <= max_diffs:
            _show_entry(entry, max_lines)
    if not review.entries:
        say("  Upstream changed nothing that it patches, calls or bypasses.")
    _show_decisions(review, max_lines)


def _is_quiet(review: TopicReview) -> bool:
    return not review.entries and review.recorded["outcome"] == "unchanged"


def _show(port: PortReview, named: bool, full: bool) -> None:
    max_diffs = None
    max_lines = None
    if named and not full:
        max_lines = _MAX_DIFF_LINES
    elif not full:
        max_diffs = _OVERVIEW_DIFFS_PER_TOPIC
        max_lines = _OVERVIEW_DIFF_LINES
    outcomes = tally([each.recorded["outcome"] for each in port.topics])
    state = ", in progress" if port.in_progress else ""
    say(f"{port.old.tag} -> {port.new.tag}{state}: {outcomes}", "bold")
    for line in follow_ups(decode_topics([each.to_json() for each in port.topics])):
        say(line, "yellow")
    for review in sorted(port.topics, key=lambda each: -each.score):
        if named or not _is_quiet(review):
            _show_topic(review, max_diffs, max_lines)
    quiet = [each.topic.name for each in port.topics if _is_quiet(each) and not named]
    if quiet:
        say(f"\nUnchanged, and upstream changed nothing under them: {', '.join(quiet)}.")
    if port.not_ported:
        say(f"\nAdded after this port: {', '.join(port.not_ported)}.")
    if max_diffs and any(each.entries for each in port.topics):
        say("\n`port.py review TOPIC` shows every diff of a topic, and `--full` truncates none.", "dim")


def _topic_json(review: TopicReview) -> dict[str, Any]:
    topic = review.to_json()
    for named, entry in zip(topic["review"], review.entries, strict=True):
        named["upstream_diff"] = upstream_diff(entry)[0]
        named["topic_diffs"] = topic_diffs(entry)
    absorbed = [{"symbol": hunk.symbol, "path": hunk.path} for hunk in review.absorbed]
    return topic | {"absorbed": absorbed, "resolution_diffs": diffs_by_file(review.resolution)}


def run(args: argparse.Namespace) -> int:
    with opened_even_at_stop(Fork.find(args.directory)) as (engine, stop):
        port = review_last_port(engine, stop, args.topics)
    if args.json:
        topics = [_topic_json(each) for each in port.topics]
        say_json({"old": port.old.tag, "new": port.new.tag, "topics": topics, "not_ported": port.not_ported})
    else:
        _show(port, named=bool(args.topics), full=args.full)
    return Exit.DONE
