"""A pull request's body, filled into the template that upstream's own tree holds."""

import re
import shlex
import textwrap
from collections.abc import Iterator

from vllm_fork import markdown
from vllm_fork.git.objects import Tree
from vllm_fork.progress import count
from vllm_fork.ship.export.mail import body_of
from vllm_fork.ship.export.topic import Export
from vllm_fork.system.files import decode_text
from vllm_fork.testing.topics import TestRun

BODY = "pull-request.md"
_TEMPLATE = ".github/pull_request_template.md"
_BARE = "## Purpose\n## Test Plan\n## Test Result\n"
_HEADING = re.compile(r"(?m)^(#{1,6} .*)$")
# Upstream renames its headings now and then. Each part goes under the first of its words that one has.
_HOMES = {
    "why": ("motivation", "overview", "purpose", "summary", "description"),
    "changes": ("modifications", "claims", "changes", "purpose", "summary", "description"),
    "plan": ("test plan", "validation", "result", "test"),
    "results": ("result", "validation", "test"),
    "series": ("details", "purpose"),
}
# GitHub refuses a body of more than 65,536 characters.
_MAX_OUTPUT = 12_000
_MAX_FILES = 50
_DISCLOSURE = (
    "**To fill in before sending:** which AI tools helped with this change and how, or that none did."
)


def _template(tree: Tree) -> str:
    path = next((path for path in tree.files(".github") if path.lower() == _TEMPLATE), None)
    text = re.sub(r"(?s)<!--.*?-->", "", decode_text(tree.read(path) or b"")) if path else ""
    return text if _HEADING.search(text) else _BARE


def _line(text: str) -> str:
    """Prose that cannot begin a heading, a rule or a table."""
    return re.sub(r"^(?=[#|=+-])", r"\\", markdown.prose(text))


def _paragraph(text: str) -> str:
    lines = text.split("\n")
    if all(line[:1].isspace() for line in lines):
        return markdown.block(textwrap.dedent(text).split("\n"))
    lead, *items = re.split(r"(?m)^[-*] ", text)
    return "\n".join(filter(None, [_line(lead), *(f"- {_line(item)}" for item in items)]))


def _why(export: Export) -> Iterator[str]:
    topic = export.topic
    body = re.sub(r"(?im)^[\w-]+-by: .*\n?", "", body_of(topic)).strip("\n")
    yield from map(_paragraph, (body or topic.subject).split("\n\n"))
    sources = " ".join(topic.trailers("Upstream-Issue") + topic.trailers("Upstream-Status"))
    if urls := dict.fromkeys(re.findall(r"https?://[^\s\],]+", sources)):
        yield "Related: " + ", ".join(markdown.link(url, url) for url in urls)


def _changes(export: Export) -> Iterator[str]:
    items = [f"{markdown.code(path)} ({how})" for path, how in export.changed[:_MAX_FILES]]
    if more := len(export.changed[_MAX_FILES:]):
        items.append(f"and {count(more, 'more file')}")
    for label, key in (("Usage", "Usage"), ("A default changes", "Changes-Default")):
        items += [f"{label}: {markdown.prose(text)}" for text in export.topic.trailers(key)]
    yield "\n".join(f"- {item}" for item in items)


def _plan(export: Export) -> Iterator[str]:
    if export.topic.tests:
        yield markdown.block([shlex.join(["pytest", *export.topic.tests])], "bash")


def _output(run: TestRun) -> str:
    text = run.output.rstrip()
    if len(text) > _MAX_OUTPUT:
        start, end = text[: _MAX_OUTPUT // 2], text[-_MAX_OUTPUT // 2 :]
        text = "\n".join([start.rpartition("\n")[0], "[...]", end.partition("\n")[2]])
    return markdown.block(text.split("\n"), "text")


def _results(export: Export) -> Iterator[str]:
    evidence, lint = export.evidence, export.lint
    if evidence.red and evidence.green:
        tag = markdown.text(evidence.tag)
        for arm, run in (("without", evidence.red), ("with", evidence.green)):
            yield f"On {tag} {arm} this change: {run.counts}."
            yield f"<details><summary>Output</summary>\n\n{_output(run)}\n\n</details>"
        if export.onto != evidence.tag:
            yield f"The patches are cut against {markdown.code(export.onto)}, where the tests were not run."
    else:
        yield f"The tests were not run: {markdown.text(evidence.not_run or '')}."
    if lint.not_run:
        yield f"Ruff was not run: {markdown.text(lint.not_run)}."
    else:
        verdict = count(len(lint.findings), "finding") if lint.findings else "passed"
        yield f"`ruff check` and `ruff format` on the changed lines: {verdict}."


def _series(export: Export) -> Iterator[str]:
    if export.titles[1:]:
        yield "The commits, with what this change needs first:"
        yield "\n".join(f"{at}. {markdown.prose(title)}" for at, title in enumerate(export.titles, 1))


def body_for(export: Export) -> str:
    above, *rest = _HEADING.split(_template(export.base))
    headings, texts = rest[::2], rest[1::2]
    filled: list[list[str]] = [[] for _ in headings]
    parts = {"why": _why, "changes": _changes, "plan": _plan, "results": _results, "series": _series}
    at = 0
    for part, write in parts.items():
        homes = (n for word in _HOMES[part] for n, heading in enumerate(headings) if word in heading.lower())
        at = next(homes, at)
        filled[at] += write(export)
    # Upstream's bot cuts off whatever follows the template's end, so this goes above its checklist.
    filled[-1] += [f"{headings[-1].split()[0]} AI assistance", _DISCLOSURE]
    sections = ([heading, *ours, text] for heading, ours, text in zip(headings, filled, texts, strict=True))
    blocks = [above, *(block for section in sections for block in section)]
    return "\n\n".join(block.strip() for block in blocks if block.strip()) + "\n"
