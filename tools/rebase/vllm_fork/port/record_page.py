"""ports/TAG.md: the record, for people. One screen says how the port stands; the details follow."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from vllm_fork.changes import wording
from vllm_fork.changes.records import ReleaseChange
from vllm_fork.markdown import code, link, prose, table, text
from vllm_fork.port.dependencies import HEADLINE
from vllm_fork.port.summary import all_findings, by_urgency, is_edited, needs_a_look, verdict
from vllm_fork.progress import count

Json = dict[str, Any]
_MAX_REVIEW_ROWS_PER_TOPIC = 3


def tally(outcomes: list[str]) -> str:
    return (
        ", ".join(f"{number} {outcome}" for outcome, number in Counter(outcomes).most_common()) or "no topics"
    )


def where_in_upstream(cause: Json) -> str:
    spans = [str(first) if first == last else f"{first}-{last}" for first, last in cause["lines"]]
    facts = [f"line{'s' * ('-' in spans[0] or len(spans) > 1)} {', '.join(spans[:6])}"] if spans else []
    facts += [f"commit {cause['commit'][:12]}"] if cause["commit"] else []
    facts += [f"pull request {cause['pr']}"] if cause["pr"] else []
    facts += [cause["history"]] if cause.get("history") else []
    return f" ({'; '.join(facts)})" if facts else ""


def _cause(cause: Json) -> str:
    place = (
        code(cause["path"])
        if cause["symbol"] == cause["path"]
        else f"{code(cause['symbol'])} in {code(cause['path'])}"
    )
    return f"{place}: upstream {prose(cause['detail'] + where_in_upstream(cause))}."


def _tests(topic: Json) -> str:
    return (
        "; ".join(f"{arm}: {text(run['summary'])}" for arm, run in topic.get("tests", {}).items())
        or "not run"
    )


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _stops(port: Json) -> Iterator[str]:
    for topic in port["topics"]:
        if "resolution" in topic:
            causes = [f"Cause: {_cause(cause)}" for cause in topic["causes"]]
            facts = causes or ["Opened for editing, with no conflict."]
            yield f"**{text(topic['name'])}**"
            yield _bullets([*facts, f"Resolution: {prose(topic['resolution'])}"])


def _decision(topic: Json) -> str:
    why = prose(topic.get("resolution") or topic.get("why", ""))
    if not why:
        hunks = (hunk for hunk in topic.get("hunks", []) if hunk["how"] in ("moved", "renamed"))
        moves = dict.fromkeys(f"{code(hunk['from'])} to {code(hunk['to'])}" for hunk in hunks)
        why = f"followed {', '.join(moves)}"
    return f"{code(topic['name'])} {topic['outcome']}: {why}"


def _decisions(port: Json) -> str:
    """What the tool decided alone. A person's decisions are under Stops."""
    changed = (topic for topic in port["topics"] if topic["outcome"] != "unchanged")
    return _bullets(_decision(topic) for topic in changed if "resolution" not in topic)


def _review(port: Json) -> Iterator[str]:
    rows = [
        [code(topic["name"]), code(entry["symbol"]), code(entry["path"]), prose(entry["why"])]
        for topic in by_urgency(port["topics"])
        for entry in topic["review"][:_MAX_REVIEW_ROWS_PER_TOPIC]
    ]
    if rows:
        yield "The first places of each topic. `port.py review TOPIC` shows them all, with their diffs."
        yield table(["Topic", "Symbol", "File", "Why"], rows)


def _changes(port: Json) -> list[ReleaseChange]:
    return msgspec.convert(port.get("changes", []), list[ReleaseChange])


def _for_operators(port: Json) -> Iterator[str]:
    """The last part of the first screen, so it has about ten lines."""
    if "changes" not in port:
        yield _headline_dependencies(port)
        return
    yield _bullets(map(prose, wording.overview(_changes(port)))) or "Nothing."


def _all_changes(port: Json) -> Iterator[str]:
    for title, lines in wording.sections(_changes(port)).items():
        yield f"**{title}**"
        yield _bullets(map(prose, lines))


def _headline_dependencies(port: Json) -> str:
    """All that the first records knew of a release's changes."""
    lines = [
        f"{text(each['name'])}: {code(each['old'] or 'absent')} to {code(each['new'] or 'absent')}"
        for each in port["dependencies"]
        if each["name"] in HEADLINE
        and {"requirements/common.txt", "requirements/cuda.txt"} & {*each["files"]}
    ]
    return _bullets(lines) or f"No change to {', '.join(HEADLINE)}."


def _findings(port: Json) -> Iterator[str]:
    scan = port["scan"]
    if scan:
        yield f"Scan: {count(scan['checked'], 'reference')} checked, {scan['unresolved']:,} not resolved."
    else:
        yield "The scan was not run."
    lines = [
        f"- {each['severity']} at {code(each['path'] + ':' + str(each['line']))}: {prose(each['message'])}"
        for each in all_findings(port)
    ]
    yield "\n".join(lines) or "No findings."


def _topics_as_edited(port: Json) -> list[Json]:
    evidence = port["evidence"]
    results = {each["name"]: {"stock": each["stock"], "fork": each["fork"]} for each in evidence["topics"]}
    outcomes = {topic["name"]: topic["outcome"] for topic in port["topics"]}
    return [
        {"name": name, "outcome": outcomes.get(name, "added later"), "tests": results.get(name, {})}
        for name in dict.fromkeys([*outcomes, *results, *evidence["untested"]])
    ]


def _topics(port: Json) -> Iterator[str]:
    topics = port["topics"]
    if is_edited(port):
        topics = _topics_as_edited(port)
    if is_edited(port) and port["evidence"]["topics"]:
        yield f"The tests are those of tree {code(port['evidence']['tree'][:12])}, as edited after the port."
    rows = ([code(topic["name"]), topic["outcome"], _tests(topic)] for topic in topics)
    yield table(["Topic", "Outcome", "Tests"], rows)
    proof = port["proof"]
    yield (
        f"{text(port['new'])} plus the topics equals the branch (tree {code(proof['tree'][:12])}), "
        f"with {proof['differing_files']} differing files."
    )


def _port(port: Json) -> Iterator[str]:
    outcomes = [topic["outcome"] for topic in port["topics"]]
    yield f"# Port from {text(port['old'])} to {text(port['new'])}"
    yield f"**{prose(verdict(port))}** {count(len(outcomes), 'topic')}: {tally(outcomes)}."
    sections: dict[str, Iterable[str]] = {
        "Needs a look": [_bullets(map(prose, needs_a_look(port))) or "Nothing."],
        "For operators": _for_operators(port),
        "Stops": _stops(port),
        "Decisions": [_decisions(port)],
        "Afterwards": [_bullets(map(_decision, later["topics"])) for later in port.get("afterwards", [])],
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
    links = "\n".join(f"- {link(name, path)}" for name, path in (reports or {}).items())
    latest, *earlier = [list(_port(port)) for port in ports] or [[]]
    parts = [*latest, *(["## Acceptance", links] if links else []), *(x for port in earlier for x in port)]
    return "\n\n".join(parts) + "\n"
