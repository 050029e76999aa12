"""ports/TAG.md: the record, for people."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from vllm_fork.markdown import code, link, prose, table, text
from vllm_fork.port.dependencies import HEADLINE
from vllm_fork.progress import count

Json = dict[str, Any]
_DEVELOPMENT_FILES = ("requirements/test", "requirements/docs", "requirements/lint", "requirements/dev")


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


def _stops(port: Json) -> Iterator[str]:
    stops = [topic for topic in port["topics"] if "resolution" in topic]
    for topic in stops:
        causes = [f"- Cause: {_cause(cause)}" for cause in topic["causes"]] or [
            "- Opened for editing, with no conflict."
        ]
        yield "\n".join(
            [f"**{text(topic['name'])}**", "", *causes, f"- Resolution: {prose(topic['resolution'])}"]
        )
    if not stops:
        yield "None."


def _decisions(port: Json) -> Iterator[str]:
    for topic in port["topics"]:
        if topic["outcome"] != "unchanged":
            moves = [
                f"{code(hunk['from'])} to {code(hunk['to'])}"
                for hunk in topic.get("hunks", [])
                if hunk["how"] in ("moved", "renamed")
            ]
            why = (
                prose(topic.get("resolution") or topic.get("why", ""))
                or f"followed {', '.join(dict.fromkeys(moves))}"
            )
            yield f"- {code(topic['name'])} {topic['outcome']}: {why}"


def _dependencies(changes: list[Json]) -> Iterator[str]:
    def rows(some: list[Json]) -> str:
        cells = (
            [
                text(each["name"]),
                *(code(each[side]) if each[side] else "absent" for side in ("old", "new")),
                files(each),
            ]
            for each in some
        )
        return table(["Package", "Old", "New", "In requirements/"], cells)

    def files(change: Json) -> str:
        return text(", ".join(path.removeprefix("requirements/") for path in change["files"]))

    main = [
        c
        for c in changes
        if c["name"] in HEADLINE or not all(f.startswith(_DEVELOPMENT_FILES) for f in c["files"])
    ]
    if main:
        yield rows(main)
    if same := [name for name in HEADLINE if all(change["name"] != name for change in changes)]:
        yield f"No change: {', '.join(same)}."
    if rest := [change for change in changes if change not in main]:
        summary = f"<summary>{count(len(rest), 'change')} for tests, docs and lint</summary>"
        yield f"<details>{summary}\n\n{rows(rest)}\n\n</details>"


def _findings(port: Json) -> Iterator[str]:
    scan = port["scan"]
    if scan:
        yield f"Scan: {count(scan['checked'], 'reference')} checked, {scan['unresolved']:,} not resolved."
    else:
        yield "The scan was not run."
    lines = [
        f"- {each['severity']} at {code(each['path'] + ':' + str(each['line']))}: {prose(each['message'])}"
        for each in port["findings"]
    ]
    yield "\n".join(lines) or "No findings."


def _port(port: Json) -> Iterator[str]:
    topics, proof = port["topics"], port["proof"]
    yield f"# Port from {text(port['old'])} to {text(port['new'])}"
    yield f"{count(len(topics), 'topic')}: {tally([topic['outcome'] for topic in topics])}."
    yield (
        f"Proof: {text(port['new'])} plus the topics equals the branch (tree {code(proof['tree'][:12])}), "
        f"with {proof['differing_files']} differing files."
    )
    sections = {
        "Topics": [
            table(["Topic", "Outcome", "Tests"], ([code(t["name"]), t["outcome"], _tests(t)] for t in topics))
        ],
        "Stops": list(_stops(port)),
        "Decisions": ["\n".join(_decisions(port)) or "None were needed."],
        "Afterwards": ["\n".join(_decisions(later)) for later in port.get("afterwards", [])],
        "Findings": list(_findings(port)),
        "Dependencies": list(_dependencies(port["dependencies"])),
    }
    for title, paragraphs in sections.items():
        yield from (f"## {title}", *paragraphs) if paragraphs else ()


def record_page(ports: list[Json], reports: dict[str, str] | None = None) -> str:
    """The latest port first, then links to the release's acceptance reports, then the earlier ports."""
    links = "\n".join(f"- {link(name, path)}" for name, path in (reports or {}).items())
    latest, *earlier = [list(_port(port)) for port in ports] or [[]]
    parts = [*latest, *(["## Acceptance", links] if links else []), *(x for port in earlier for x in port)]
    return "\n\n".join(parts) + "\n"
