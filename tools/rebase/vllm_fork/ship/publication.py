"""The standalone fork: one repository with the engine at its top level, and one commit per topic."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import FILE, Entry, Store, to_bytes, to_text
from vllm_fork.git.repo import Repo
from vllm_fork.progress import count, first_of, note
from vllm_fork.series.checkout import dropped_topics, release_ref
from vllm_fork.series.commits import build_series, change_of, patches_of
from vllm_fork.series.engine import STOP, Engine
from vllm_fork.series.fixups import require_no_fixup
from vllm_fork.series.fork import CONFIG, Fork
from vllm_fork.series.layout import STANDALONE, STANDALONE_HOME, TOOLING_TOPIC
from vllm_fork.series.save import canonical
from vllm_fork.series.session import locked, opened_as_is
from vllm_fork.series.switch import Switch
from vllm_fork.series.tooling import is_tooling, on_tooling, tooling_files
from vllm_fork.series.topic import Series, Topic, with_trailer, without_trailers
from vllm_fork.series.upstream_page import FRONT_PAGE, UPSTREAM_MD, updated_front_page, updated_page
from vllm_fork.ship.gate import require_fit_to_ship
from vllm_fork.ship.published_files import files_for, page_for
from vllm_fork.ship.versions import Versions
from vllm_fork.system.files import building, discard
from vllm_fork.testing.evidence import EvidenceStore, tree_id

BRANCH = "refs/heads/main"
_SEAL = "Published-Digest"
_MESSAGE = f"""\
[Misc] Add the tool that maintains this fork

{STANDALONE_HOME}/ holds the tool, the pin and the record of each port, and
{UPSTREAM_MD} lists the topics. Saving and porting keep this commit up to date.

Topic: {TOOLING_TOPIC}
Upstream-Status: Inappropriate [it serves only this fork]
Test: none [the tool is tested by itself]
"""


@dataclass(frozen=True)
class Publication:
    state: Literal["created", "updated", "unchanged"]
    series: Series
    branch: str
    tag: str
    set_aside: str | None = None  # A branch with the commits that were made in the folder.


def _digest(store: Store, series: Series) -> str:
    """Kept in the tooling commit, so that any clone can tell whether it is still as it was published."""
    commits = [
        (store.commit(topic.commit).tree, topic.author, without_trailers(topic.message, [_SEAL]))
        for topic in series.topics
    ]
    return hashlib.sha256(ascii((series.base, commits)).encode()).hexdigest()[:20]


def _is_as_published(engine: Engine) -> bool:
    try:
        series = engine.series()
    except BadInput:
        return False
    merges = any(engine.store.commit(topic.commit).parents[1:] for topic in series.topics)
    seals = [topic.trailer(_SEAL) for topic in series.topics[:1]]
    return not merges and seals == [_digest(engine.store, series)]


def _require_room_for_tooling(store: Store, series: Series) -> None:
    if tooling_files(store.tree_of(series.base)).keys() - {FRONT_PAGE}:
        raise BadInput(
            f"{series.pin.tag} itself has {STANDALONE_HOME}/ or {UPSTREAM_MD}.", "Pin a release of upstream."
        )
    for topic in series.topics:
        change = change_of(store, topic)
        if topic.name == TOOLING_TOPIC:
            raise BadInput(f"The name {TOOLING_TOPIC} is needed for the tool's commit.", "Rename that topic.")
        for path, _, _ in change.before.changes_to(change.after):
            if is_tooling(path) and path != FRONT_PAGE:
                raise BadInput(
                    f"{topic.name} adds {path}, where the standalone fork keeps its own files.",
                    "Move that file within the topic, then publish again.",
                )


def _joins_tooling(store: Store, topic: Topic) -> bool:
    """The front page lies in the tooling commit, so nothing is left of a topic that only writes it."""
    change = change_of(store, topic)
    paths = [path for path, _, _ in change.before.changes_to(change.after)]
    return topic.name == TOOLING_TOPIC or paths == [FRONT_PAGE]


def _own_front_page(store: Store, series: Series) -> str | None:
    page = store.tree_of(series.head).read(FRONT_PAGE)
    if page is None or page == store.tree_of(series.base).read(FRONT_PAGE):
        return None
    return to_text(page)


def _build(engine: Engine, source: Series, target: Engine) -> Series:
    """The commits, in the target's objects. No ref or file of it changes."""
    fork = engine.fork
    store = target.store
    pin = source.pin
    release = fork.source.fetch(pin)
    fork.source.copy(release, target.repo)
    series = build_series(store, pin, release.commit, patches_of(engine.store, source.topics))
    topics = [topic for topic in series.topics if not _joins_tooling(store, topic)]
    moment = store.commit(series.base).author.rpartition("> ")[2]
    tooling = Topic(TOOLING_TOPIC, f"vllm-fork <vllm-fork@invalid> {moment}", _MESSAGE)
    if fork.layout.tooling_topic:
        files = tooling_files(store.tree_of(series.head))
    else:
        files = files_for(fork, store)
    page = updated_page(page_for(fork), replace(series, topics=(tooling, *topics)))
    files[UPSTREAM_MD] = Entry(FILE, store.write("blob", to_bytes(page)))
    front_page = updated_front_page(_own_front_page(store, series), replace(series, topics=tuple(topics)))
    files[FRONT_PAGE] = Entry(FILE, store.write("blob", to_bytes(front_page)))
    digest = _digest(store, on_tooling(store, series, tooling, files, topics))
    sealed = replace(tooling, message=with_trailer(tooling.message, _SEAL, digest))
    return on_tooling(store, series, sealed, files, topics)


def _claim_tag(engine: Engine, source: Series, repo: Repo, commit: str) -> str:
    """Named as the fork's builds are. A tag never moves, since clones would refuse to follow it."""
    versions = Versions(engine)
    tree = tree_id(engine, engine.store.tree_of(source.head))
    names = (name for _, name in versions.candidates(engine.fork.config, tree))
    name = next(name for name in names if repo.commit_of(f"refs/tags/{name}") in (None, commit))
    versions.claim(name, tree)
    return name


def _tags(target: Engine, series: Series, tag: str) -> dict[str, str | None]:
    wanted = {release_ref(series.pin): series.base, f"refs/tags/{tag}": series.head}
    return {ref: commit for ref, commit in wanted.items() if not target.repo.commit_of(ref)}


@contextmanager
def _new_repository(folder: Path) -> Iterator[Path]:
    """A folder that exists is filled in place: a shell may stand in it, or it may have remotes."""
    if not folder.exists():
        with building(folder) as scratch:
            yield Repo.create(scratch).path
        return
    with locked(folder):
        before = set(folder.iterdir())
        try:
            if not before:
                Repo.create(folder)
            yield folder
        except BaseException:
            for made in set(folder.iterdir()) - before:
                discard(made)
            raise


def _create(engine: Engine, source: Series, folder: Path) -> Publication:
    with _new_repository(folder) as place:
        target = Engine(engine.fork, place)
        series = _build(engine, source, target)
        target.store.flush()
        branch = target.branch() or BRANCH
        tag = _claim_tag(engine, source, target.repo, series.head)
        target.repo.run("read-tree", "--reset", "-u", series.head)
        refs = _tags(target, series, tag) | {branch: series.head}
        orders = "".join(f"create {ref} {commit}\n" for ref, commit in refs.items())
        target.repo.run("update-ref", "-m", "publish", "--stdin", stdin=to_bytes(orders))
    return Publication("created", series, branch, tag)


def _require_ready(target: Engine) -> str:
    """Returns the branch to update."""
    folder = target.path
    branch = target.branch()
    if target.state_file(STOP).exists() or target.git_operation():
        raise BadInput(f"A port or a git command is under way in {folder}.", "Finish or abort it there.")
    if not branch or (branch != BRANCH and target.repo.commit_of(BRANCH)):
        raise BadInput(f"The published branch is not checked out in {folder}.", "Switch to it there.")
    if changed := target.changed_files()[0]:
        raise BadInput(f"{folder / changed[0]} has uncommitted changes.", "Commit or stash them there.")
    return branch


def _update(engine: Engine, source: Series, target: Engine, force: bool) -> Publication:
    branch = _require_ready(target)
    head = target.head()
    if (name := target.fork.config.name) != engine.fork.config.name and not force:
        raise BadInput(
            f"{target.path} holds the fork named {name}.",
            "Name another folder, or add --force if it was renamed.",
        )
    is_ours = _is_as_published(target)
    if not is_ours and not force:
        raise BadInput(
            f"{target.path} has commits that were made there, and publishing would take them off its branch.",
            "Bring them here with `git cherry-pick`. Then add --force, which keeps them on another branch.",
        )
    series = _build(engine, source, target)
    tag = _claim_tag(engine, source, target.repo, series.head)
    refs = _tags(target, series, tag)
    if series.head == head and not refs:
        return Publication("unchanged", series, branch, tag)
    # The commits that leave the branch must stay reachable.
    aside = None
    moves = series.head != head
    if moves and not is_ours:
        aside = f"set-aside/{head[:12]}"
        refs[f"refs/heads/{aside}"] = head
    elif moves and not target.repo.text("tag", "--points-at", head):
        # A clone that was made without tags.
        refs[f"refs/tags/{target.fork.config.pin.tag}+published.{head[:12]}"] = head
    Switch("publish", head, series.head, branch, refs=refs).make(target)
    return Publication("updated", series, branch, tag, aside)


def _is_vacant(folder: Path) -> bool:
    if not folder.is_dir():
        return not folder.exists()
    found = [each.name for each in folder.iterdir()]
    return not found or (found == [".git"] and not Repo(folder).text("rev-list", "--all", "-1"))


def _is_published_checkout(folder: Path) -> bool:
    home = folder / STANDALONE_HOME
    return (home / CONFIG).is_file() and Fork(home).layout is STANDALONE and (folder / ".git").exists()


def series_to_publish(engine: Engine) -> Series:
    """The commits, if they are the whole fork. In a rebase, or on another branch, they are not."""
    if engine.git_operation():
        engine.require_branch()
    if (engine.repo.git_dir / "BISECT_START").exists():
        raise BadInput(f"A git bisect is under way in {engine.label}.", "End it with `git bisect reset`.")
    series = engine.series()
    require_no_fixup(series)
    if missing := dropped_topics(engine, series):
        raise BadInput(
            f"What is checked out in {engine.label} lacks {first_of(missing)} of topics/.",
            "Check out the fork's branch there. To drop topics, run `port.py save` first.",
        )
    return series


def publish(engine: Engine, folder: Path, force: bool = False, allow_unproven: bool = False) -> Publication:
    fork = engine.fork
    folder = folder.resolve()
    if folder == fork.root.resolve() or folder.is_relative_to(engine.path.resolve()):
        raise BadInput(f"{folder} is part of this fork.", "Name a folder outside it.")
    home = folder / STANDALONE_HOME
    is_new = _is_vacant(folder)
    if not is_new and not _is_published_checkout(folder):
        raise BadInput(
            f"{folder} is neither empty nor a checkout of a published fork.",
            "Name a new folder. To publish to a server or a bare repository, push from that folder.",
        )
    source = canonical(engine, series_to_publish(engine))
    if not fork.layout.tooling_topic:
        _require_room_for_tooling(engine.store, source)
    tree = tree_id(engine, engine.store.tree_of(source.head))
    evidence = EvidenceStore(engine, source.pin.tag).assess(tree, source.topics)
    require_fit_to_ship(fork, evidence, allow_unproven)
    tracked, untracked = engine.changed_files()
    if left := tracked + untracked:
        note(f"Only commits are published. Not committed in {engine.label}: {first_of(left)}.")
    note(f"Publishing {source.pin.tag} and {count(len(source.topics), 'topic')} to {folder}.")
    if is_new:
        return _create(engine, source, folder)
    with opened_as_is(Fork(home)) as target:
        return _update(engine, source, target, force)
