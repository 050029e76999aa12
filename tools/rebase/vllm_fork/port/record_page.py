"""ports/TAG.md: the record, for people. One screen says how the port stands; the details follow."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from vllm_fork.changes import wording
from vllm_fork.markdown import code, link, prose, table, text
from vllm_fork.port.dependencies import HEADLINE
from vllm_fork.port.schema import (
    RECORD_HINT,
    CauseRecord,
    EvidenceRecord,
    PortRecord,
    TopicRecord,
    decode_port,
)
from vllm_fork.port.summary import all_findings, by_urgency, is_edited, needs_a_look, verdict
from vllm_fork.progress import count
from vllm_fork.system.records import decode

Json = dict[str, Any]
_MAX_REVIEW_ROWS_PER_TOPIC = 3
_MAX_SPANS = 6


def tally(outcomes: list[str]) -> str:
    return (
        ", ".join(f"{number} {outcome}" for outcome, number in Counter(outcomes).most_common()) or "no topics"
    )


def where_in_upstream(cause: Json) -> str:
    return _where(decode(cause, CauseRecord, "The record", RECORD_HINT))


def _where(cause: CauseRecord) -> str:
    facts = []
    if spans := [str(first) if first == last else f"{first}-{last}" for first, last in cause.lines]:
        is_one_line = len(spans) == 1 and "-" not in spans[0]
        noun = "line" if is_one_line else "lines"
        facts.append(f"{noun} {', '.join(spans[:_MAX_SPANS])}")
    if cause.commit:
        facts.append(f"commit {cause.commit[:12]}")
    if cause.pr:
        facts.append(f"pull request {cause.pr}")
    if cause.history:
        facts.append(cause.history)
    return f" ({'; '.join(facts)})" if facts else ""


def _cause(cause: CauseRecord) -> str:
    place = code(cause.path)
    if cause.symbol != cause.path:
        place = f"{code(cause.symbol)} in {place}"
    return f"{place}: upstream {prose(cause.detail + _where(cause))}."


def _tests(topic: TopicRecord) -> str:
    return "; ".join(f"{side}: {text(run.summary)}" for side, run in topic.tests.items()) or "not run"


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _stops(port: PortRecord) -> Iterator[str]:
    for topic in port.topics:
        if topic.resolution is not None:
            causes = [f"Cause: {_cause(cause)}" for cause in topic.causes]
            facts = causes or ["Opened for editing, with no conflict."]
            yield f"**{text(topic.name)}**"
            yield _bullets([*facts, f"Resolution: {prose(topic.resolution)}"])


def _decision(topic: TopicRecord) -> str:
    why = prose(topic.resolution or topic.why)
    if not why:
        hunks = (hunk for hunk in topic.hunks if hunk.how in ("moved", "renamed"))
        moves = dict.fromkeys(f"{code(hunk.source)} to {code(hunk.to)}" for hunk in hunks)
        why = f"followed {', '.join(moves)}"
    return f"{code(topic.name)} {topic.outcome}: {why}"


def _decisions(port: PortRecord) -> str:
    """What the tool decided alone. A person's decisions are under Stops."""
    changed = (topic for topic in port.topics if topic.outcome != "unchanged")
    return _bullets(_decision(topic) for topic in changed if topic.resolution is None)


def _review(port: PortRecord) -> Iterator[str]:
    rows = [
        [code(topic.name), code(entry.symbol), code(entry.path), prose(entry.why)]
        for topic in by_urgency(port.topics)
        for entry in topic.review[:_MAX_REVIEW_ROWS_PER_TOPIC]
    ]
    if rows:
        yield "The first places of each topic. `port.py review TOPIC` shows them all, with their diffs."
        yield table(["Topic", "Symbol", "File", "Why"], rows)


def _for_operators(port: PortRecord) -> Iterator[str]:
    """The last part of the first screen, so it has about ten lines."""
    if port.changes is None:
        yield _headline_dependencies(port)
        return
    yield _bullets(map(prose, wording.overview(port.changes))) or "Nothing."


def _all_changes(port: PortRecord) -> Iterator[str]:
    for title, lines in wording.sections(port.changes or []).items():
        yield f"**{title}**"
        yield _bullets(map(prose, lines))


def _headline_dependencies(port: PortRecord) -> str:
    """All that the first records knew of a release's changes."""
    lines = [
        f"{text(each.name)}: {code(each.old or 'absent')} to {code(each.new or 'absent')}"
        for each in port.dependencies
        if each.name in HEADLINE and {"requirements/common.txt", "requirements/cuda.txt"} & {*each.files}
    ]
    return _bullets(lines) or f"No change to {', '.join(HEADLINE)}."


def _findings(port: PortRecord) -> Iterator[str]:
    scan = port.scan
    if scan:
        yield f"Scan: {count(scan.checked, 'reference')} checked, {scan.unresolved:,} not resolved."
    else:
        yield "The scan was not run."
    lines = [
        f"- {each.severity} at {code(each.path + ':' + str(each.line))}: {prose(each.message)}"
        for each in all_findings(port)
    ]
    yield "\n".join(lines) or "No findings."


def _topics_as_edited(port: PortRecord, evidence: EvidenceRecord) -> list[TopicRecord]:
    results = {each.name: {"stock": each.stock, "fork": each.fork} for each in evidence.topics}
    outcomes = {topic.name: topic.outcome for topic in port.topics}
    return [
        TopicRecord(name, outcomes.get(name, "added later"), tests=results.get(name, {}))
        for name in dict.fromkeys([*outcomes, *results, *evidence.untested])
    ]


def _topics(port: PortRecord) -> Iterator[str]:
    topics = port.topics
    if port.evidence and is_edited(port):
        topics = _topics_as_edited(port, port.evidence)
        if port.evidence.topics:
            yield f"The tests are those of tree {code(port.evidence.tree[:12])}, as edited after the port."
    rows = ([code(topic.name), topic.outcome, _tests(topic)] for topic in topics)
    yield table(["Topic", "Outcome", "Tests"], rows)
    proof = port.proof
    yield (
        f"{text(port.new)} plus the topics equals the branch (tree {code(proof.tree[:12])}), "
        f"with {proof.differing_files} differing files."
    )


def _port(port: PortRecord) -> Iterator[str]:
    outcomes = [topic.outcome for topic in port.topics]
    yield f"# Port from {text(port.old)} to {text(port.new)}"
    yield f"**{prose(verdict(port))}** {count(len(outcomes), 'topic')}: {tally(outcomes)}."
    sections: dict[str, Iterable[str]] = {
        "Needs a look": [_bullets(map(prose, needs_a_look(port))) or "Nothing."],
        "For operators": _for_operators(port),
        "Stops": _stops(port),
        "Decisions": [_decisions(port)],
        "Afterwards": [_bullets(map(_decision, later.topics)) for later in port.afterwards],
        "Findings": _findings(port),
        "What upstream changed under the topics": _review(port),
        "Topics": _topics(port),
        "All changes for operators": _all_changes(port),
    }
    for title, paragraphs in sections.items():
        if written := list(filter(None, paragraphs)):
            yield f"## {title}"
            yield from written


def record_page(ports: list[Json], reports: dict[str, str] | None = None) -> str:
    """The latest port first, then links to the release's acceptance reports, then the earlier ports."""
    pages = [list(_port(decode_port(port))) for port in ports]
    if reports:
        links = _bullets(link(name, path) for name, path in reports.items())
        pages.insert(1, ["## Acceptance", links])
    parts = [part for page in pages for part in page]
    return "\n\n".join(parts) + "\n"
