"""ports/TAG.json: what each port to a release did."""

from pathlib import Path
from typing import Any

from vllm_fork.findings import Finding
from vllm_fork.port.paths import ACCEPTANCE_PAGE, acceptance_folder, file_name
from vllm_fork.port.record_page import record_page
from vllm_fork.port.report import TEST_RULE, Report
from vllm_fork.port.schema import RECORD_HINT, decode_port
from vllm_fork.progress import note
from vllm_fork.series.backup import backup_ref, say_kept
from vllm_fork.series.engine import Engine
from vllm_fork.series.fork import Fork, parse_pin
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


def _ports_to(home: Path, tag: str) -> list[dict[str, Any]]:
    """The recorded ports to a release, latest first."""
    path = record_path(tag, ".json")
    record = read_record(home / path, dict[str, Any], FORMAT, RECORD_HINT, name=path)
    if record is None:
        return []
    del record["format"]
    earlier = decode(record.pop("earlier", []), list[dict[str, Any]], path, RECORD_HINT)
    ports = [record, *earlier]
    for port in ports:
        decode_port(port, path)
        for key in ("old_pin", "new_pin"):
            parse_pin(decode(port.get(key), dict[str, Any], path, RECORD_HINT), path)
    return ports


def last_moves(fork: Fork) -> list[dict[str, Any]]:
    """The recorded ports that came to the pin from another release, latest first."""
    return [port for port in _ports_to(fork.home, fork.config.pin.tag) if port["old_pin"] != port["new_pin"]]


def previous_pin(fork: Fork) -> Pin | None:
    """The release that the last port came from."""
    pin = fork.config.pin
    came_from = (port for port in _ports_to(fork.home, pin.tag) if port["old"] != pin.tag)
    return next((parse_pin(port["old_pin"], record_path(pin.tag, ".json")) for port in came_from), None)


def _decided_something(port: dict[str, Any]) -> bool:
    decided = (topic["causes"] or topic.get("resolution") or topic.get("tests") for topic in port["topics"])
    return "afterwards" in port or any(decided)


def has_record(fork: Fork, tag: str) -> bool:
    return (fork.home / record_path(tag, ".json")).exists()


def deployment_differs(fork: Fork, report: Report) -> bool:
    """Whether the record is out of date on the deployment files."""
    if not report.upgrade.deployment.files:
        return False
    now = report.upgrade.to_json()
    latest = _ports_to(fork.home, report.new.tag)[:1]
    return any(port.get(key) != now[key] for port in latest for key in now)


def _amended(port: dict[str, Any], again: dict[str, Any]) -> dict[str, Any]:
    """Fitting, retiring or testing on the pin finishes the port that led there, so it joins that record."""

    def is_renewed(finding: dict[str, Any]) -> bool:
        return bool(again["tested"] if finding["rule"] == TEST_RULE else again["scan"])

    still_valid = [finding for finding in port["findings"] if not is_renewed(finding)]
    amended = port | {
        "head": again["head"],
        "proof": again["proof"],
        "evidence": again["evidence"],
        "scan": again["scan"] or port["scan"],
        "findings": still_valid + [finding for finding in again["findings"] if finding not in still_valid],
    }
    if again["deployment"]["files"]:
        amended |= {"changes": again["changes"], "deployment": again["deployment"]}
    if changed := [topic for topic in again["topics"] if topic["outcome"] != "unchanged"]:
        later = {"topics": changed, "findings_before": port["findings"]}
        amended["afterwards"] = [*port.get("afterwards", []), later]
    return amended


def _with_results(port: dict[str, Any]) -> dict[str, Any]:
    """Each carried topic shows its results on the ported tree, or none."""
    evidence = port["evidence"]
    if not evidence or evidence["tree"] != evidence["ported_tree"]:
        return port
    results = {each["name"]: {"stock": each["stock"], "fork": each["fork"]} for each in evidence["topics"]}
    topics = []
    for topic in port["topics"]:
        if topic["outcome"] != "retired":
            topic = {key: value for key, value in topic.items() if key != "tests"}
        if topic["name"] in results:
            topic = topic | {"tests": results[topic["name"]]}
        topics.append(topic)
    return port | {"topics": topics, "tested": bool(results) and not evidence["untested"]}


def _files(home: Path, tag: str, port: dict[str, Any], earlier: list[dict[str, Any]]) -> dict[str, bytes]:
    port = _with_results(port)
    return {
        record_path(tag, ".json"): encode_json({"format": FORMAT, **port, "earlier": earlier}),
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
    shown = port.get("evidence") or {}
    ported_tree = shown.get("ported_tree", port["proof"]["tree"])
    if not (found.topics or found.scan_errors or found.test_failures):
        if found.tree == ported_tree and not shown:
            return {}
        if found.tree != ported_tree:
            if not (port["tested"] or shown.get("topics")):
                return {}
            # The same for every untested tree, so that two people's edits do not conflict in the record.
            found = Assessment("", "stale", [], [], [], [])
    updated = port | {"evidence": found.to_json() | {"ported_tree": ported_tree}}
    if found.tree == ported_tree:
        rerun = {result.name for result in found.topics}
        kept = [each for each in port["findings"] if each["rule"] != TEST_RULE or each["topic"] not in rerun]
        updated["findings"] = kept + [finding.to_json() for finding in findings]
    return {} if updated == port else _files(home, tag, updated, earlier)


def record_files(home: Path, report: Report) -> dict[str, bytes]:
    """Coming back to a release keeps the first port to it, and every one that had to decide something."""
    pins = {"old_pin": report.old, "new_pin": report.new}
    port = {key: value for key, value in report.to_json().items() if key != "state"}
    port |= {name: {key: value for key, value in vars(pin).items() if value} for name, pin in pins.items()}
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
    known = [_deeds(port) for port in (*ports, *_ports_to(base, tag))]
    others = [port for port in _ports_to(theirs, tag) if _deeds(port) not in known]
    return _files(home, tag, ports[0], [*others, *ports[1:]])


def _deeds(port: dict[str, Any]) -> tuple[object, ...]:
    """What a port did, less the test results, which are added later."""
    topics = [(topic["name"], topic["outcome"], topic.get("resolution")) for topic in port["topics"]]
    return port["old"], port["head"], topics


def _page(home: Path, tag: str, ports: list[dict[str, Any]]) -> bytes:
    found = sorted(acceptance_folder(home, tag).rglob(ACCEPTANCE_PAGE))
    reports = {path.parent.name: path.relative_to(home / "ports").as_posix() for path in found}
    return record_page(ports, reports).encode(errors="replace")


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
        note(f"Writing {page} anew.")
        say_kept(engine, ref, page)


def link_acceptance(home: Path, tag: str) -> None:
    write_whole(home / record_path(tag, ".md"), _page(home, tag, _ports_to(home, tag)))
