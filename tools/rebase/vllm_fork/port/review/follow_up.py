"""What a move asks of a person for one topic, beyond reading its review."""

from vllm_fork.series.topic import Topic


def is_speed_topic(topic: Topic) -> bool:
    themes = [theme.lower() for theme in topic.trailers("Theme")]
    return topic.subject.lower().startswith("[perf]") or "speed" in themes


def follow_up(topic: Topic, outcome: str, has_review: bool) -> list[str]:
    """`measure` a speed topic again at each move; `test` one that is affected, and has no test."""
    if outcome == "retired":
        return []
    requests = []
    if is_speed_topic(topic):
        requests.append("measure")
    if not topic.tests and (outcome != "unchanged" or has_review):
        requests.append("test")
    return requests
