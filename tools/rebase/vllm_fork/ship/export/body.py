"""A pull request's body, filled into the template that upstream's own tree holds."""

import os
import re
import shlex
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path

from vllm_fork import markdown
from vllm_fork.git.objects import Tree
from vllm_fork.progress import count
from vllm_fork.ship.export.mail import body_of
from vllm_fork.ship.export.topic import Export
from vllm_fork.system.cache import cache_dir
from vllm_fork.system.files import decode_text
from vllm_fork.system.redaction import without_login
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
    if path is None:
        return _BARE
    text = re.sub(r"(?s)<!--.*?-->", "", decode_text(tree.read(path) or b""))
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


def _paragraphs(export: Export) -> list[str]:
    body = re.sub(r"(?im)^[\w-]+-by: .*\n?", "", body_of(export.topic)).strip("\n")
    return (body or export.topic.subject).split("\n\n")


def _why(export: Export) -> Iterator[str]:
    """A commit message opens with the problem, and goes on to the change."""
    yield _paragraph(_paragraphs(export)[0])


def _related(export: Export) -> Iterator[str]:
    topic = export.topic
    sources = " ".join(topic.trailers("Upstream-Issue") + topic.trailers("Upstream-Status"))
    if urls := dict.fromkeys(re.findall(r"https?://[^\s\],]+", sources)):
        yield "Related: " + ", ".join(markdown.link(url, url) for url in urls)


def _changes(export: Export) -> Iterator[str]:
    yield from map(_paragraph, _paragraphs(export)[1:])
    items = [f"{markdown.code(path)}: {how}." for path, how in export.changed[:_MAX_FILES]]
    if more := export.changed[_MAX_FILES:]:
        items.append(f"and {count(len(more), 'more file')}")
    for label, key in (("Usage", "Usage"), ("A default changes", "Changes-Default"), ("Limits", "Limits")):
        items += [f"{label}: {markdown.prose(text)}" for text in export.topic.trailers(key)]
    yield "\n".join(f"- {item}" for item in items)


def _plan(export: Export) -> Iterator[str]:
    if export.tests:
        yield markdown.block([shlex.join(["pytest", *export.tests])], "bash")


def _without_local_paths(text: str) -> str:
    """A path below one of this machine's folders keeps only its last part."""
    folders = (cache_dir(), Path.home(), tempfile.gettempdir(), sys.prefix, sys.base_prefix, Path.cwd())
    roots = {os.path.realpath(folder) for folder in folders} | {str(folder) for folder in folders}
    pattern = "|".join(map(re.escape, sorted(roots - {"/"}, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.])(?:{pattern})(?![\w.-])(?:[^\s'\"]*(?=/))?", "...", without_login(text))


def _pytest_summary(run: TestRun) -> str:
    return f"{run.counts} in {run.seconds:.2f}s"


def _output(run: TestRun) -> str:
    listing = run.output.rstrip().rpartition("\n")[0]
    text = f"{_without_local_paths(listing)}\n{_pytest_summary(run)}"
    if len(text) > _MAX_OUTPUT:
        start = text[: _MAX_OUTPUT // 2].rpartition("\n")[0]
        end = text[-_MAX_OUTPUT // 2 :].partition("\n")[2]
        text = f"{start}\n[...]\n{end}"
    return markdown.block(text.split("\n"), "text")


def _test_results(export: Export) -> Iterator[str]:
    evidence = export.evidence
    if not evidence.red or not evidence.green:
        yield f"The tests were not run: {markdown.text(evidence.not_run or '')}."
        return
    tag = markdown.text(evidence.tag)
    for arm, run in (("without", evidence.red), ("with", evidence.green)):
        yield f"On {tag} {arm} this change: {_pytest_summary(run)}."
        yield f"<details><summary>Output</summary>\n\n{_output(run)}\n\n</details>"
    if evidence.commit:
        yield f"{tag} is commit {evidence.commit}."
    if export.onto == evidence.tag:
        yield f"The patched tree is that of commit {export.head}, which the last patch was made from."
    else:
        yield f"The patches are cut against {markdown.code(export.onto)}, where the tests were not run."


def _lint_results(export: Export) -> Iterator[str]:
    lint = export.lint
    if lint.not_run:
        yield f"Ruff was not run: {markdown.text(_without_local_paths(lint.not_run))}."
    else:
        verdict = count(len(lint.findings), "finding") if lint.findings else "passed"
        yield f"`ruff check` and `ruff format` on the changed lines: {verdict}."
    failed = [finding.rule for finding in export.hooks.findings]
    for verdict, hooks in (("pass", export.hooks.passed), ("fail", failed)):
        if hooks:
            yield f"These pre-commit hooks {verdict}: {', '.join(map(markdown.code, hooks))}."


def _series(export: Export) -> Iterator[str]:
    if export.titles[1:]:
        yield "The commits, with what this change needs first:"
        yield "\n".join(f"{at}. {markdown.prose(title)}" for at, title in enumerate(export.titles, 1))


def _duplicates(export: Export) -> str:
    """Upstream asks this of work that an AI helped with. Only a search can answer it."""
    keywords = export.topic.name.replace("-", " ")
    search = f'gh pr list --repo vllm-project/vllm --state open --search "{keywords}"'
    return f"**To fill in before sending:** why this does not duplicate an existing PR. Try `{search}`."


def _section_for(part: str, headings: list[str], default: int) -> int:
    for word in _HOMES[part]:
        for number, heading in enumerate(headings):
            if word in heading.lower():
                return number
    return default


def body_for(export: Export) -> str:
    above, *rest = _HEADING.split(_template(export.base))
    headings = rest[::2]
    texts = rest[1::2]
    filled: list[list[str]] = [[] for _ in headings]
    parts = (
        ("why", _why),
        ("why", _related),
        ("changes", _changes),
        ("plan", _plan),
        ("results", _test_results),
        ("results", _lint_results),
        ("series", _series),
    )
    at = 0
    for part, write in parts:
        at = _section_for(part, headings, default=at)
        filled[at] += write(export)
    # Upstream's bot cuts off whatever follows the template's end, so this goes above its checklist.
    level = headings[-1].split()[0]
    filled[-1] += [f"{level} AI assistance", _DISCLOSURE, _duplicates(export)]
    sections = ([heading, *ours, text] for heading, ours, text in zip(headings, filled, texts, strict=True))
    blocks = [above, *(block for section in sections for block in section)]
    return "\n\n".join(block.strip() for block in blocks if block.strip()) + "\n"
