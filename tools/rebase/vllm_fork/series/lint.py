"""What `check` asks of a series."""

import re
from collections.abc import Iterable, Iterator

from vllm_fork.code.outline import is_python
from vllm_fork.errors import BadInput
from vllm_fork.findings import Finding
from vllm_fork.git.objects import Store, to_text
from vllm_fork.merge.names import compiles
from vllm_fork.series.commits import change_of
from vllm_fork.series.fork import Fork
from vllm_fork.series.tooling import is_tooling
from vllm_fork.series.topic import Series, Topic
from vllm_fork.series.topics_folder import TopicsFolder
from vllm_fork.series.upstream_page import UPSTREAM_MD, is_up_to_date, present_page
from vllm_fork.upstream.release import Pin
from vllm_fork.upstream.versions import order_of

_STATUS = re.compile(r"(Pending|Denied)(\s.*)?|(Submitted|Backport|Inappropriate)\s+\[?\s*[^\s\[\]].*")
_STATUS_FORMS = "Pending, Submitted [link], Backport [link], Denied or Inappropriate [why]"
_MARKER = re.compile(r"^(?:<{7}|\|{7}|>{7}) ", re.MULTILINE)
_SEPARATOR = re.compile(r"^(.*?)\r?\n={7}\r?$", re.MULTILINE)


def count_markers(data: bytes | None) -> int:
    return len(_MARKER.findall(to_text(data or b"")))


def _count_leftovers(path: str, data: bytes | None) -> int:
    """Markers, and each lone `=======` that does not underline a heading."""
    if path.endswith((".md", ".rst")) or not data or b"=======" not in data:
        return count_markers(data)
    lines_above = _SEPARATOR.findall("\n" + to_text(data))
    return count_markers(data) + sum(not re.fullmatch(r"[\w ]{7}", line) for line in lines_above)


def mistyped_since(series: Series, visited: Iterable[Pin]) -> list[Topic]:
    """Topics that are live on the pin, yet claim to start at a later release that the fork was never on."""
    orders = [order_of(pin.tag) for pin in (series.pin, *visited)]
    if orders[0] is None:
        return []
    newest = max(filter(None, orders))
    return [topic for topic in series.topics if (order_of(topic.since or "") or newest) > newest]


def _trailer_faults(topic: Topic, tag: str) -> Iterator[str]:
    if topic.trailers("Topic") != [topic.name]:
        yield f"needs the one trailer `Topic: {topic.name}`"
    statuses = topic.trailers("Upstream-Status")
    if len(statuses) != 1 or not _STATUS.fullmatch(statuses[0]):
        yield f"needs one `Upstream-Status:` trailer: {_STATUS_FORMS}"
    if not topic.tests and not any(re.match(r"(?i)none\W+\w", value) for value in topic.trailers("Test")):
        yield "needs a `Test:` trailer: pytest ids, or `none [why]`"
    if topic.since and order_of(topic.since) is None:
        yield f"has `Since: {topic.since}`, which is not a release"
    if topic.trailer("Cut-against") not in (None, tag):
        yield f"was cut against {topic.trailer('Cut-against')}, and the pin is {tag}"


def _content_faults(store: Store, topic: Topic) -> Iterator[str]:
    change = change_of(store, topic)
    files = change.before.changes_to(change.after)
    if not files:
        yield "changes nothing"
    for path, _, _ in files:
        if is_tooling(path):
            continue
        if _count_leftovers(path, change.after.read(path)) > _count_leftovers(path, change.before.read(path)):
            yield f"leaves conflict markers in {path}"
    for test in topic.tests:
        path, *names = test.partition("[")[0].split("::")
        source = change.after.read(path)
        if source is None and not change.after.files(path):
            yield f"names the test {test}, but there is no {path}"
        elif source is not None and names and names[0].encode() not in source:
            yield f"names the test {test}, which {path} does not have"


def _page_findings(fork: Fork, series: Series) -> list[Finding]:
    page = present_page(fork.root)
    try:
        if is_up_to_date(page, series):
            return []
        message = f"{UPSTREAM_MD} is stale."
        fix = "Run `port.py save`."
    except BadInput as fault:
        message = fault.message
        fix = fault.hint
    return [Finding("stale-table", "error", UPSTREAM_MD, 1, "", message, fix=fix)]


def _invalid_python(store: Store, topic: Topic) -> Iterator[str]:
    change = change_of(store, topic)
    for path in change.before.changed_paths(change.after):
        if not is_python(path) or is_tooling(path):
            continue
        before, after = (to_text(tree.read(path) or b"") for tree in (change.before, change.after))
        if not compiles(after) and compiles(before):
            yield path


def lint(
    fork: Fork, store: Store, series: Series, retired: set[str], visited: Iterable[Pin] = ()
) -> list[Finding]:
    """`visited` are the releases that the fork has been on."""
    too_late = mistyped_since(series, visited)
    findings = []
    earlier = set(retired)
    everyone = {topic.name for topic in series.topics}
    for topic in series.topics:
        faults = [("trailers", fault) for fault in _trailer_faults(topic, series.pin.tag)]
        if topic in too_late:
            fault = f"has `Since: {topic.since}`, later than the pin, so a port would retire it"
            faults.append(("trailers", fault))
        faults += [("content", fault) for fault in _content_faults(store, topic)]
        for name in topic.depends_on:
            if name not in earlier:
                why = "does not come before it" if name in everyone else "is not a topic"
                faults.append(("order", f"depends on {name}, which {why}"))
        earlier.add(topic.name)
        path = fork.layout.source_of(topic.name, topic.commit)
        findings += [
            Finding(rule, "error", path, 1, topic.name, f"{topic.name} {fault}.") for rule, fault in faults
        ]
        for file_name in _invalid_python(store, topic):
            # Only a warning, since the file may be a test's bad input, or need a newer Python.
            message = f"{topic.name} leaves {file_name} as Python that does not compile."
            findings.append(Finding("content", "warning", path, 1, topic.name, message))
    findings += _page_findings(fork, series)
    if not fork.layout.has_patches:
        return findings
    for file in TopicsFolder(fork.home).unlisted():
        message = f"{file.name} is not in topics/series."
        fix = "List it there, or delete it."
        findings.append(Finding("unlisted", "error", f"topics/{file.name}", 1, file.stem, message, fix=fix))
    return findings
