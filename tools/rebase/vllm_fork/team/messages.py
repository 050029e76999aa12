"""Merging a topic's message: its prose by lines, and its trailers by key."""

from vllm_fork.git.repo import Repo
from vllm_fork.merge.draft import Labels
from vllm_fork.series.topic import FORK_TRAILERS, Topic, trailer_values, without_trailers
from vllm_fork.team.texts import MergedText, between_markers, both_changed, merged_text, newer

_REPEATABLE = ("Test", "Depends-On", "Upstream-Issue", "Usage", "Changes-Default", "Limits")


def own_message(topic: Topic) -> str:
    """Less the trailer that every port rewrites."""
    return without_trailers(topic.message, ["Cut-against"])


def _merged_values(key: str, base: list[str], ours: list[str], theirs: list[str]) -> list[str] | None:
    if not both_changed(base, ours, theirs):
        return newer(base, ours, theirs)
    both_replaced_one = any(value not in ours and value not in theirs for value in base)
    if key not in _REPEATABLE or both_replaced_one:
        return None
    kept = [value for value in ours if value in theirs or value not in base]
    return kept + [value for value in theirs if value not in ours and value not in base]


def merged_message(repo: Repo, base: str, ours: str, theirs: str, labels: Labels) -> MergedText:
    if not both_changed(base, ours, theirs):
        return MergedText(newer(base, ours, theirs), True)
    messages = (base, ours, theirs)
    base_prose, our_prose, their_prose = (without_trailers(each, FORK_TRAILERS) for each in messages)
    prose, is_clean = merged_text(repo, base_prose, our_prose, their_prose, labels)
    lines = []
    for key in FORK_TRAILERS:
        before, mine, other = (
            [f"{key}: {value}\n" for value in trailer_values(each, key)] for each in messages
        )
        merged = _merged_values(key, before, mine, other)
        if merged is None:
            merged = between_markers(mine, other, labels)
            is_clean = False
        lines += merged
    return MergedText(f"{prose}\n{''.join(lines)}", is_clean)
