"""From topics/ to engine/, and which of the two is ahead."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.git.repo import Repo
from vllm_fork.progress import count, note
from vllm_fork.series.commits import build_series
from vllm_fork.series.engine import SYNCED, Engine, synced_state
from vllm_fork.series.fork import Fork
from vllm_fork.series.layout import BRANCH
from vllm_fork.series.switch import Switch
from vllm_fork.series.topic import Series
from vllm_fork.series.topics_folder import TopicsFolder, digest_of
from vllm_fork.system.files import building, encode_json, write_whole
from vllm_fork.upstream.release import Pin

# Files reach the disk and come back byte for byte, whatever the user's git config says.
_ATTRIBUTES = b"* -text -eol -filter -ident -working-tree-encoding\n"


@dataclass(frozen=True)
class SyncState:
    """What happened on each side since engine/ and topics/ last agreed."""

    new_commits: bool = False
    topics_changed: bool = False


def release_ref(pin: Pin) -> str:
    if pin.commit and pin.commit.startswith(pin.tag):
        # A tag that is named like a commit id would be ambiguous.
        return f"refs/tags/upstream/{pin.tag}"
    return f"refs/tags/{pin.tag}"


def _digest(fork: Fork) -> str:
    return digest_of(fork.config.pin, TopicsFolder(fork.home).contents())


def stored_series(engine: Engine) -> Series:
    stored = TopicsFolder(engine.fork.home)
    pin = engine.fork.config.pin
    patches = stored.patches()
    return build_series(engine.store, pin, engine.fetch(pin), patches, stored.spare_patches())


def sync_state(engine: Engine) -> SyncState:
    if not engine.fork.layout.has_patches:
        return SyncState()
    synced = engine.synced()
    head = engine.head()
    found = SyncState(
        new_commits=synced is None or head != synced.head,
        topics_changed=synced is None or _digest(engine.fork) != synced.digest,
    )
    # Both sides may have changed in the same way, as after a pull of one's own work.
    if found.new_commits and found.topics_changed and stored_series(engine).head == head:
        return SyncState()
    return found


def dropped_topics(engine: Engine, series: Series) -> list[str]:
    """The saved topics that these commits lack."""
    saved = engine.saved_series()
    if saved is None:
        return []
    present = {topic.name for topic in series.topics}
    return [topic.name for topic in saved.topics if topic.name not in present]


def create_engine(fork: Fork, path: Path) -> None:
    """Make engine/ aside, and move it into place when it is whole."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise BadInput(f"{path} is in the way, and is not a git repository.", "Move it aside, and try again.")
    # The scratch folders of checkouts that were killed.
    for abandoned in path.parent.glob(f".{path.name}-*/{path.name}/.git"):
        shutil.rmtree(abandoned.parent.parent, ignore_errors=True)
    digest = _digest(fork)
    with building(path) as folder:
        repo = Repo.create(folder, branch=BRANCH.rpartition("/")[2])
        write_whole(folder / ".git/info/attributes", _ATTRIBUTES)
        engine = Engine(fork, folder)
        series = stored_series(engine)
        note(f"Checking out engine/: {series.pin.tag} and {count(len(series.topics), 'topic')}.")
        engine.store.flush()
        refs = f"update {release_ref(series.pin)} {series.base}\nupdate {BRANCH} {series.head}\n"
        repo.run("update-ref", "-m", "checkout", "--stdin", stdin=refs.encode())
        repo.run("read-tree", "--reset", "-u", "HEAD")
        write_whole(engine.state_file(SYNCED), encode_json(synced_state(series, digest)))


def check_out(engine: Engine, force: bool = False) -> str | None:
    """Make engine/ what topics/ says. With `force`, unsaved work goes to a ref, which is returned."""
    if not engine.fork.layout.has_patches:
        return None
    head = engine.head()
    branch = engine.require_branch()
    series = stored_series(engine)
    synced = engine.synced()
    # A branch that is where it was last saved, or already where it is going, has nothing to lose.
    was_saved = synced is not None and head == synced.head
    new_commits = not was_saved and head != series.head
    uncommitted = bool(engine.changed_files()[0])
    if new_commits and not force:
        raise BadInput(
            "engine/ has commits that topics/ lacks.",
            "Keep them with `port.py save`, or set them aside with `port.py checkout --force`.",
        )
    if not force:
        engine.require_committed()
    switch = Switch("checkout", head, series.head, branch, refs={release_ref(series.pin): series.base})
    switch.state[SYNCED] = synced_state(series, _digest(engine.fork))
    kept = None
    if new_commits or uncommitted:
        commit = engine.snapshot("Unsaved work") if uncommitted else head
        kept = f"refs/vllm-fork/unsaved/{commit[:12]}"
        switch.refs[kept] = commit
        switch.old_shown = engine.working_tree(untracked=False)
    switch.make(engine)
    return kept
