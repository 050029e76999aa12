"""ports/TAG.json: what each port to a release did."""

from pathlib import Path

import msgspec

from vllm_fork.errors import BadInput
from vllm_fork.findings import Finding, errors_in
from vllm_fork.port.paths import ACCEPTANCE_PAGE, acceptance_folder, file_name
from vllm_fork.port.record_page import record_page
from vllm_fork.port.report import TEST_RULE, Report
from vllm_fork.port.schema import RECORD_HINT, Json, StoredPort
from vllm_fork.progress import note
from vllm_fork.series.backup import backup_ref, say_kept
from vllm_fork.series.engine import Engine
from vllm_fork.series.fork import Fork
from vllm_fork.system.files import encode_json, write_whole
from vllm_fork.system.records import decode, read_record
from vllm_fork.testing.evidence import Assessment
from vllm_fork.upstream.release import Pin

FORMAT = 1
# In ports/, so that any fork gets them with its next port, and the user's own rules stay as they are.
_DIFF_AND_SEARCH_RULES = {
    "ports/.gitattributes": (
        b"# Only the tool reads these, so they stay out of diffs. `git diff --text` shows them.\n"
        b"cuts/** -text -diff linguist-generated\n"
        b"*.json -diff linguist-generated\n"
    ),
    "ports/.ignore": b"# Keeps old copies of the topics out of searches with ripgrep.\n/cuts/\n*.json\n",
}


def record_path(tag: str, suffix: str) -> str:
    return f"ports/{file_name(tag)}{suffix}"


def _ports_to(home: Path, tag: str) -> list[StoredPort]:
    """The recorded ports to a release, latest first."""
    path = record_path(tag, ".json")
    latest = read_record(home / path, Json, FORMAT, RECORD_HINT, name=path)
    if latest is None:
        return []
    del latest["format"]
    earlier = decode(latest.pop("earlier", []), list[Json], path, RECORD_HINT)
    return [StoredPort.decode(port, path) for port in (latest, *earlier)]


def last_moves(fork: Fork) -> list[StoredPort]:
    """The recorded ports that came to the pin from another release, latest first."""
    return [port for port in _ports_to(fork.home, fork.config.pin.tag) if port.old_pin != port.new_pin]


def previous_pin(fork: Fork) -> Pin | None:
    """The release that the last port came from."""
    tag = fork.config.pin.tag
    return next((port.old_pin for port in _ports_to(fork.home, tag) if port.record.old != tag), None)


def deployment_errors(fork: Fork) -> list[Finding]:
    """What the last port to the pin found in the deployment files that fork.toml names."""
    if not fork.config.deployment:
        return []
    try:
        ports = _ports_to(fork.home, fork.config.pin.tag)
    except BadInput as damage:
        note(f"warning: {damage.message} {damage.hint}")
        return []
    return errors_in(ports[0].record.deployment.findings) if ports else []


def _decided_something(port: StoredPort) -> bool:
    record = port.record
    if record.afterwards:
        return True
    return any(topic.causes or topic.resolution or topic.tests for topic in record.topics)


def has_record(fork: Fork, tag: str) -> bool:
    return (fork.home / record_path(tag, ".json")).exists()


def deployment_differs(fork: Fork, report: Report) -> bool:
    """Whether the record is out of date on the deployment files."""
    if not report.upgrade.deployment.files:
        return False
    now = report.upgrade.to_json()
    latest = _ports_to(fork.home, report.new.tag)[:1]
    return any(port.json.get(key) != now[key] for port in latest for key in now)


def _amended(port: StoredPort, again: StoredPort) -> StoredPort:
    """Fitting, retiring or testing on the pin finishes the port that led there, so it joins that record."""

    def is_renewed(finding: Finding) -> bool:
        if finding.rule == TEST_RULE:
            return again.record.tested
        return again.record.scan is not None

    still_valid = [json for finding, json in port.findings if not is_renewed(finding)]
    added = [json for _, json in again.findings if json not in still_valid]
    renewed_keys = ["head", "proof", "evidence"]
    if again.record.scan:
        renewed_keys.append("scan")
    if again.record.deployment.files:
        renewed_keys += ["changes", "deployment"]
    changes = {key: again.json[key] for key in renewed_keys}
    changes["findings"] = still_valid + added
    if changed := [json for topic, json in again.topics if topic.outcome != "unchanged"]:
        later = {"topics": changed, "findings_before": port.json["findings"]}
        changes["afterwards"] = [*port.json.get("afterwards", []), later]
    return port.amended(**changes)


def _with_results(port: StoredPort) -> StoredPort:
    """Each carried topic shows its results on the ported tree, or none."""
    evidence = port.record.evidence
    if not evidence or evidence.tree != evidence.ported_tree:
        return port
    results = {each.name: {"stock": each.stock, "fork": each.fork} for each in evidence.topics}
    topics = []
    for topic, json in port.topics:
        json = dict(json)
        if topic.outcome != "retired":  # Its result on stock is why it retired.
            json.pop("tests", None)
        if topic.name in results:
            json["tests"] = msgspec.to_builtins(results[topic.name])
        topics.append(json)
    return port.amended(topics=topics, tested=bool(results) and not evidence.untested)


def _files(home: Path, tag: str, port: StoredPort, earlier: list[StoredPort]) -> dict[str, bytes]:
    port = _with_results(port)
    whole = {"format": FORMAT, **port.json, "earlier": [each.json for each in earlier]}
    return {
        record_path(tag, ".json"): encode_json(whole),
        record_path(tag, ".md"): _page(home, tag, [port, *earlier]),
    }


def record_with_evidence(
    home: Path, tag: str, found: Assessment, findings: list[Finding]
) -> dict[str, bytes]:
    """The record's files with what is known of the saved tree now. `findings` are its failed tests."""
    ports = _ports_to(home, tag)
    if not ports:
        return {}
    port, *earlier = ports
    recorded = port.record.evidence
    ported_tree = recorded.ported_tree if recorded else port.record.proof.tree
    is_as_ported = found.tree == ported_tree
    has_results = bool(found.topics or found.scan_errors or found.test_failures)
    if is_as_ported and not has_results and not recorded:
        return {}
    if not is_as_ported and not has_results:
        shows_results = port.record.tested or (recorded and recorded.topics)
        if not shows_results:
            return {}
        # The same for every untested tree, so that two people's edits do not conflict in the record.
        found = Assessment("", "stale", [], [], [], [])
    updated = port.amended(evidence=found.to_json() | {"ported_tree": ported_tree})
    if is_as_ported:
        rerun = {result.name for result in found.topics}
        kept = [json for each, json in port.findings if each.rule != TEST_RULE or each.topic not in rerun]
        updated = updated.amended(findings=kept + [finding.to_json() for finding in findings])
    if updated.json == port.json:
        return {}
    return _files(home, tag, updated, earlier)


def _stored(report: Report) -> StoredPort:
    json = report.to_json()
    del json["state"]
    for name, pin in (("old_pin", report.old), ("new_pin", report.new)):
        json[name] = {key: value for key, value in vars(pin).items() if value}
    return StoredPort.decode(json)


def record_files(home: Path, report: Report) -> dict[str, bytes]:
    """Coming back to a release keeps the first port to it, and every one that had to decide something."""
    port = _stored(report)
    earlier = _ports_to(home, report.new.tag)
    if earlier and report.old == report.new:
        port = _amended(earlier.pop(0), port)
    earlier = [each for each in earlier[:-1] if _decided_something(each)] + earlier[-1:]
    return {
        **{path: rules for path, rules in _DIFF_AND_SEARCH_RULES.items() if not (home / path).exists()},
        **_files(home, report.new.tag, port, earlier),
    }


def joined_records(home: Path, tag: str, base: Path, ours: Path, theirs: Path) -> dict[str, bytes]:
    """A record that two people changed, from the homes of their copies. Ours stays the latest port."""
    ports = _ports_to(ours, tag)
    known = [_identity(port) for port in (*ports, *_ports_to(base, tag))]
    others = [port for port in _ports_to(theirs, tag) if _identity(port) not in known]
    return _files(home, tag, ports[0], [*others, *ports[1:]])


def _identity(port: StoredPort) -> tuple[object, ...]:
    """What a port did, less the test results, which are added later."""
    record = port.record
    topics = [(topic.name, topic.outcome, topic.resolution) for topic in record.topics]
    return record.old, record.head, topics


def _page(home: Path, tag: str, ports: list[StoredPort]) -> bytes:
    found = sorted(acceptance_folder(home, tag).rglob(ACCEPTANCE_PAGE))
    reports = {path.parent.name: path.relative_to(home / "ports").as_posix() for path in found}
    return record_page([port.json for port in ports], reports).encode(errors="replace")


def is_page_as_generated(home: Path, tag: str) -> bool:
    page = home / record_path(tag, ".md")
    return page.is_file() and page.read_bytes() == _page(home, tag, _ports_to(home, tag))


def keep_edited_page(engine: Engine, tag: str) -> None:
    """Before the page is written anew: if a person may have changed it, name it and keep it under a ref."""
    fork = engine.fork
    page = fork.relative(record_path(tag, ".md"))
    if not (fork.root / page).is_file() or is_page_as_generated(fork.home, tag):
        return
    for ref, commit in backup_ref(engine, [page], engine.head()).items():
        engine.store.flush()
        engine.repo.run("update-ref", ref, commit or "")
        note(f"Writing {page} again.")
        say_kept(engine, ref, page)


def link_acceptance(home: Path, tag: str) -> None:
    write_whole(home / record_path(tag, ".md"), _page(home, tag, _ports_to(home, tag)))
