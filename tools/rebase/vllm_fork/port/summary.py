"""The first screen of a record: the verdict, and what a person should look at.

It reads the port's JSON, so it says the same of a port that has just run and of a recorded one.
Its sentences mark code with backticks, for the terminal and for Markdown alike.
"""

from vllm_fork.findings import Finding
from vllm_fork.port.schema import PortRecord, TopicRecord
from vllm_fork.progress import count, listed

_MAX_FINDINGS = 3
_MAX_TOPICS = 5
_MAX_SYMBOLS = 3
_MAX_NAMES = 8


def is_edited(port: PortRecord) -> bool:
    """Whether the saved series is no longer the tree that the port made."""
    evidence = port.evidence
    return bool(evidence and evidence.tree != evidence.ported_tree)


def _fork_findings(port: PortRecord) -> list[Finding]:
    """Without the failures of tests that have not run on the present tree."""
    untested = port.evidence.untested if port.evidence else []
    return [each for each in port.findings if each.rule != "topic-tests" or each.topic not in untested]


def all_findings(port: PortRecord) -> list[Finding]:
    return [*port.deployment.findings, *_fork_findings(port)]


def _count_errors(findings: list[Finding]) -> int:
    return sum(finding.severity == "error" for finding in findings)


def _errors(port: PortRecord) -> int:
    in_fork = 0 if is_edited(port) else _count_errors(_fork_findings(port))
    if evidence := port.evidence:
        # The evidence repeats this port's errors, and adds those from earlier runs on the same tree.
        in_fork = max(in_fork, len(evidence.test_failures) + len(evidence.scan_errors))
    return in_fork + _count_errors(port.deployment.findings)


def _why_untested(port: PortRecord) -> str | None:
    evidence = port.evidence
    if not evidence:
        return None if port.tested else "the topics' tests have not run on this tree"
    if evidence.tests == "passed":
        return None
    if evidence.tests == "stale" and is_edited(port):
        return "the tests are stale, since the topics were edited"
    if not evidence.untested:
        return "no topic has a test"
    if evidence.topics:
        return f"the tests of {count(len(evidence.untested), 'topic')} have not run on this tree"
    return "the topics' tests have not run on this tree"


def verdict(port: PortRecord) -> str:
    if errors := _errors(port):
        return f"Not ready: {count(errors, 'error')} to fix."
    if why := _why_untested(port):
        return f"Not proven: {why}."
    if is_edited(port) or (not port.scan and port.old == port.new):
        return "Proven: the topics' tests pass on this tree."
    if not port.scan:
        return "The topics' tests pass, but the scan was not run."
    return "Proven: the topics' tests pass, and the scan found no error."


def _listed(names: list[str], limit: int) -> str:
    return listed([f"`{name}`" for name in names], limit)


def _names(topics: list[TopicRecord]) -> str:
    return _listed([topic.name for topic in topics], _MAX_NAMES)


def _findings(port: PortRecord) -> list[str]:
    evidence = port.evidence
    if evidence and is_edited(port):
        in_deployment = [each.message for each in port.deployment.findings if each.severity == "error"]
        messages = in_deployment + evidence.test_failures + evidence.scan_errors
        errors = [f"Error: {each}" for each in messages]
        edited = "The topics were edited after this port. Its scan and findings are of the tree before that."
        return [*errors[:_MAX_FINDINGS], edited]
    findings = sorted(all_findings(port), key=lambda finding: finding.severity != "error")
    lines = [f"{each.severity.capitalize()}: {each.message}" for each in findings[:_MAX_FINDINGS]]
    if len(findings) > _MAX_FINDINGS:
        lines.append(f"{count(len(findings) - _MAX_FINDINGS, 'more finding')}.")
    return lines


def by_urgency(topics: list[TopicRecord]) -> list[TopicRecord]:
    """The topics that upstream changed something under, the most urgent first."""
    reviewed = [topic for topic in topics if topic.review]
    return sorted(reviewed, key=lambda topic: -topic.review_score)


def upstream_changes(topics: list[TopicRecord]) -> list[str]:
    """The most important places of the most urgent topics."""
    urgent = by_urgency(topics)
    lines = []
    for topic in urgent[:_MAX_TOPICS]:
        symbols = [entry.symbol for entry in topic.review]
        lines.append(f"Under `{topic.name}`, upstream changed {_listed(symbols, _MAX_SYMBOLS)}.")
    if rest := urgent[_MAX_TOPICS:]:
        lines.append(f"Upstream also changed code under {_names(rest)}.")
    return lines


def follow_ups(topics: list[TopicRecord]) -> list[str]:
    requests = {
        "measure": "Measure again, since stock may have caught up",
        "test": "Affected by this move, and without a test",
    }
    lines = []
    for key, request in requests.items():
        if asked := [topic for topic in topics if key in topic.follow_up]:
            lines.append(f"{request}: {_names(asked)}.")
    return lines


def needs_a_look(port: PortRecord) -> list[str]:
    topics = port.topics
    groups = {
        "Resolved by hand": [topic for topic in topics if topic.resolution is not None],
        "Partly in upstream now": [topic for topic in topics if topic.outcome == "shrunk"],
        "Retired": [topic for topic in topics if topic.outcome == "retired"],
    }
    decisions = [f"{title}: {_names(group)}." for title, group in groups.items() if group]
    return [*_findings(port), *decisions, *upstream_changes(topics), *follow_ups(topics)]
