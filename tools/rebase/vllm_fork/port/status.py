"""Where a fork stands. It takes no lock, and imports little, since people run it all the time."""

from typing import Any

import msgspec

from vllm_fork.series.checkout import dropped_topics, sync_state
from vllm_fork.series.engine import IMPORT_STOP, STOP, Engine
from vllm_fork.series.fork import Fork
from vllm_fork.series.session import peek
from vllm_fork.series.topic import Topic
from vllm_fork.series.topics_folder import TopicsFolder
from vllm_fork.testing.evidence import Assessment, EvidenceStore, State, id_on_disk, id_with_changes


class TopicStatus(msgspec.Struct):
    name: str
    subject: str
    commit: str | None
    upstream_status: str | None


class PortStatus(msgspec.Struct):
    new: str
    topic: dict[str, Any]  # The stopped one, as in the port's JSON.
    conflicts: list[str]


class ImportStatus(msgspec.Struct):
    source: str = msgspec.field(name="from")
    why: str
    conflicts: list[str]


class ForkStatus(msgspec.Struct):
    """The JSON of `status`."""

    pin: str
    topics: list[TopicStatus]
    unsaved: bool = False
    engine: bool = True  # Whether it is checked out.
    behind: bool = False  # Whether topics/ or the pin changed since.
    port: PortStatus | None = None
    branch: str | None = None
    git_operation: str | None = None
    dropped: list[str] = []
    tests: State = "none"
    evidence: Assessment | None = None
    stopped_import: ImportStatus | None = msgspec.field(default=None, name="import")


def _entry(topic: Topic) -> TopicStatus:
    return TopicStatus(topic.name, topic.subject, topic.commit or None, topic.trailer("Upstream-Status"))


def _without_engine(fork: Fork) -> ForkStatus:
    patches = TopicsFolder(fork.home).patches()
    topics = [Topic(name, patch.author, patch.message) for name, patch in patches.items()]
    return ForkStatus(fork.config.pin.tag, list(map(_entry, topics)), engine=False)


def _at_stop(engine: Engine) -> ForkStatus:
    from vllm_fork.port.stop import Stop

    stop = Stop.require(engine)
    topics = engine.series(stop.origin.pin, stop.origin.head).topics
    evidence = EvidenceStore(engine, stop.target.tag).assess(id_on_disk(engine), topics)
    return ForkStatus(
        pin=stop.origin.pin.tag,
        topics=list(map(_entry, topics)),
        unsaved=True,
        port=PortStatus(stop.target.tag, stop.report, stop.conflicts),
        tests=evidence.tests,
        evidence=evidence,
    )


def _stopped_import(engine: Engine) -> ImportStatus | None:
    if not engine.state_file(IMPORT_STOP).exists():
        return None
    from vllm_fork.intake.stop import require_stop

    stop = require_stop(engine)
    return ImportStatus(stop.label, stop.why, stop.conflicts)


def status_of(fork: Fork) -> ForkStatus:
    engine = peek(fork)
    if not engine.exists:
        return _without_engine(fork)
    if engine.state_file(STOP).exists():
        return _at_stop(engine)
    now = sync_state(engine)
    # If the pin has changed, the branch is still on the old one.
    series = engine.series(engine.synced_pin() if now.topics_changed else None)
    branch = engine.branch()
    tracked, untracked = engine.changed_files()  # Only once: it is the slowest step here.
    tree_id = id_with_changes(engine, tracked, untracked)
    evidence = EvidenceStore(engine, series.pin.tag).assess(tree_id, series.topics)
    return ForkStatus(
        pin=fork.config.pin.tag,
        topics=list(map(_entry, series.topics)),
        unsaved=now.new_commits or bool(tracked or untracked),
        behind=now.topics_changed,
        branch=branch and branch.removeprefix("refs/heads/"),
        git_operation=engine.git_operation(),
        dropped=dropped_topics(engine, series) if now.new_commits else [],
        tests=evidence.tests,
        evidence=evidence,
        stopped_import=_stopped_import(engine),
    )
