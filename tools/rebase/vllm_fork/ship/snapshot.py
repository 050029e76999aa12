"""What a build is made from: engine/ as it is now, read once so that the build needs no lock."""

import gc
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import Store, Tree
from vllm_fork.git.repo import Repo
from vllm_fork.progress import first_of, note
from vllm_fork.series.checkout import dropped_topics, sync_state
from vllm_fork.series.engine import Engine
from vllm_fork.series.fork import CONFIG, Config, Fork
from vllm_fork.series.session import locked, opened
from vllm_fork.series.topic import Series
from vllm_fork.ship.versions import Versions
from vllm_fork.system.cache import cache_dir, key_of
from vllm_fork.system.files import waiting_lock
from vllm_fork.testing.evidence import BUILD_INPUT, Assessment, EvidenceStore, id_on_disk, tree_id
from vllm_fork.upstream.versions import tag_of

RECORD_FORMAT = 1
_LOCK_PATIENCE_S = 600


@dataclass(frozen=True)
class BuildSnapshot:
    config: Config
    series: Series
    tree: Tree
    uncommitted: tuple[str, ...]
    number: int = 1  # Among the trees that have gone out on this release and revision.
    tree_id: str = ""  # As evidence and ports/versions.txt name the tree.
    evidence: Assessment | None = None
    home: Path | None = None  # Where the fork keeps ports/.

    @property
    def stock(self) -> Tree:
        return self.tree.store.tree_of(self.series.base)

    @property
    def release(self) -> str:
        if not (tag := tag_of(self.series.pin.tag)):
            raise BadInput(
                f"The pin {self.series.pin.tag} is not a release, so a build has no version.",
                "Port to a release first.",
            )
        return tag.removeprefix("v")

    def version(self, device: str) -> str:
        """In PEP 440's normal form, which a wheel's name must have."""
        if device != "cpu" and "cpu" in self.config.name.lower():
            raise BadInput(
                f"The fork's name, {self.config.name}, would put `cpu` in the version of a CUDA wheel, "
                "and vLLM would then ignore the GPU.",
                f"Choose another name in {CONFIG}.",
            )
        words = [*re.split(r"[._-]", self.config.name.lower()), str(self.config.revision)]
        if self.number > 1:
            words.append(str(self.number))
        if device == "cpu":
            words.append("cpu")
        if self.uncommitted:
            words.append("dirty")
        local = ".".join(str(int(word)) if word.isdigit() else word for word in words)
        return f"{self.release}{'.' if '+' in self.release else '+'}{local}"

    def record(self) -> dict[str, Any]:
        topics = [{"name": t.name, "subject": t.subject, "commit": t.commit} for t in self.series.topics]
        return {
            "format": RECORD_FORMAT,
            "name": self.config.name,
            "revision": self.config.revision,
            "pin": vars(self.series.pin),
            "head": self.series.head,
            "tree": self.tree.oid,
            "topics": topics,
            "uncommitted": list(self.uncommitted),
        }

    def who_changed(self, path: str) -> str:
        tree_of = self.tree.store.tree_of
        topics = [t for t in self.series.topics if tree_of(t.parent).get(path) != tree_of(t.commit).get(path)]
        names = [topic.name for topic in topics]
        if path in self.uncommitted:
            names.append("uncommitted")
        return ", ".join(names)


def _with_uncommitted(engine: Engine, head: Tree) -> tuple[str, tuple[str, ...]]:
    tracked, untracked = engine.changed_files()
    wanted = {*tracked, *filter(BUILD_INPUT.match, untracked)}
    changes = head.changes_to(engine.working_tree()) if wanted else []
    edits = {path: entry for path, _, entry in changes if path in wanted}
    tree = head.edited(edits)
    engine.store.flush()
    return tree.oid, tuple(edits)


def _assess(engine: Engine, series: Series, built: str) -> Assessment:
    """Untracked tests are not built, but a run includes them. So either tree's results count."""
    store = EvidenceStore(engine, series.pin.tag)
    found = store.assess(id_on_disk(engine), series.topics)
    if found.tests in ("passed", "failed") or found.scan_errors:
        return found
    return store.assess(built, series.topics)


def _read(fork: Fork, delivered: Sequence[tuple[str, str]]) -> BuildSnapshot:
    with opened(fork) as engine:
        if engine.git_operation():
            engine.require_branch()
        series = engine.series()
        oid, uncommitted = _with_uncommitted(engine, engine.store.tree_of(series.head))
        if uncommitted:
            note(f"Including uncommitted changes, so the version ends in .dirty: {first_of([*uncommitted])}.")
        if missing := dropped_topics(engine, series):
            note(f"warning: {engine.label} lacks {', '.join(missing)} of topics/, and so will the build.")
        elif sync_state(engine).new_commits:
            note("Including commits in engine/ that are not saved to topics/.")

        built = tree_id(engine, Tree(engine.store, oid))
        versions = Versions(engine)
        for version, tree in delivered:
            versions.add(version, built if tree == oid else tree)
        number, _ = next(versions.candidates(fork.config, built, dirty=bool(uncommitted)))
        # A store of its own, whose git starts only after the lock is released.
        unlocked = Tree(Store(Repo(engine.path)), oid)
        evidence = _assess(engine, series, built)
        return BuildSnapshot(fork.config, series, unlocked, uncommitted, number, built, evidence, fork.home)


@contextmanager
def _turn(fork: Fork) -> Iterator[None]:
    """Builds that start together take turns, rather than find the fork locked."""
    with waiting_lock(cache_dir("ship", "turns", key_of(str(fork.root)))):
        yield
        gc.collect()  # Ends the git that read the series, which shares the fork's lock.


def take_snapshot(fork: Fork, delivered: Sequence[tuple[str, str]] = ()) -> BuildSnapshot:
    """`delivered` has the version and tree of builds that ports/versions.txt may not know."""
    with _turn(fork):
        return _read(fork, delivered)


def claim_version(fork: Fork, snapshot: BuildSnapshot, version: str) -> None:
    """Before a build goes out. From then on its version is this tree's."""
    with _turn(fork), locked(fork.root, patience=_LOCK_PATIENCE_S):
        versions = Versions(Engine(fork))
        versions.claim(version, snapshot.tree_id)
        versions.share()
