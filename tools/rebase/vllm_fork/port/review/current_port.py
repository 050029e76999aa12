"""The review of a port that is being made: it goes into each step, and from there into the JSON."""

from vllm_fork.merge.change import Change
from vllm_fork.port.history import History
from vllm_fork.port.review.follow_up import follow_up
from vllm_fork.port.review.ranking import Reviewer, score_of
from vllm_fork.port.steps import Step
from vllm_fork.upstream.release import Pin


def reviewer_for(history: History, old: Pin, new: Pin) -> Reviewer:
    return Reviewer(history.change_map(old, new), history.change_map(new, old))


def add_review(history: History, reviewer: Reviewer, step: Step, new_cut: Change | None) -> None:
    if step.retirement and step.retirement.by == "since":
        return
    name = step.topic.name
    old_cut = history.change(history.present, name) if history.present.live(name) else None
    entries = reviewer.review(old_cut, new_cut, was_recut=step.resolution is not None or step.recorded)
    step.review = [entry.to_json() for entry in entries]
    step.review_score = score_of(entries)
    step.follow_up = follow_up(step.topic, step.outcome, bool(entries))
