"""From commits to the files that are kept: topics/, UPSTREAM.md and the pin."""

from collections.abc import Mapping

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import FILE, Entry, path_fault, to_bytes, to_text
from vllm_fork.progress import note
from vllm_fork.series.backup import make_with_backup
from vllm_fork.series.commits import build_series, change_of, patches_of, restacked
from vllm_fork.series.engine import SYNCED, Engine, synced_state
from vllm_fork.series.fixups import with_fixups_folded
from vllm_fork.series.fork import CONFIG, repinned
from vllm_fork.series.layout import TOOLING_TOPIC
from vllm_fork.series.patch import Patch
from vllm_fork.series.switch import Switch
from vllm_fork.series.tooling import folded
from vllm_fork.series.topic import Series
from vllm_fork.series.topics_folder import TopicsFolder, digest_of, read_patch
from vllm_fork.series.upstream_page import (
    FRONT_PAGE,
    UPSTREAM_MD,
    present_page,
    updated_front_page,
    updated_page,
)
from vllm_fork.system.files import MAX_FILE_BYTES


def canonical(engine: Engine, series: Series) -> Series:
    """The same trees, as the very commits that `checkout` would make."""
    if engine.fork.layout.tooling_topic:
        return folded(engine.store, series)
    trees = ((topic, engine.store.tree_of(topic.commit)) for topic in series.topics)
    return restacked(engine.store, series.pin, series.base, trees)


def differing_files(engine: Engine, series: Series, patches: Mapping[str, Patch]) -> list[str]:
    """The proof: where the release plus these patches, read back from bytes, differs from the branch."""
    reread = {name: read_patch(patch.render(), f"The patch of {name}") for name, patch in patches.items()}
    rebuilt = build_series(engine.store, series.pin, series.base, reread)
    return engine.store.tree_of(rebuilt.head).changed_paths(engine.store.tree_of(series.head))


def switch_to(
    engine: Engine,
    series: Series,
    patches: Mapping[str, Patch],
    why: str,
    old_head: str,
    branch: str,
    more_files: Mapping[str, bytes | None] | None = None,
    force: bool = False,
) -> Switch:
    """The switch that makes a canonical series the fork's, and saves it. `more_files` lie under its home."""
    fork = engine.fork
    files = {fork.relative(path): data for path, data in (more_files or {}).items()}
    files[UPSTREAM_MD] = to_bytes(updated_page(present_page(fork.root), series))
    if series.pin != fork.config.pin:
        wheels = fork.config.upstream.wheel_hashes(series.pin)
        files[fork.relative(CONFIG)] = repinned(fork.config_text, series.pin, wheels).encode()
    if fork.layout.tooling_topic:
        if front_page := engine.store.tree_of(series.head).read(FRONT_PAGE):
            files[FRONT_PAGE] = to_bytes(updated_front_page(to_text(front_page), series))
        return Switch(why, old_head, with_tooling_files(engine, series, files).head, branch)
    contents = {name: patch.render() for name, patch in patches.items()}
    for name, data in contents.items():
        if len(data) > MAX_FILE_BYTES:
            raise BadInput(
                f"The patch of {name} is larger than {MAX_FILE_BYTES >> 20} MiB.", "Split the commit."
            )
    if not force:
        TopicsFolder(fork.home).require_room_for(contents)
    synced = synced_state(series, digest_of(series.pin, contents))
    files = TopicsFolder(fork.home).files_for(contents) | files
    return Switch(why, old_head, series.head, branch, files, {SYNCED: synced})


def with_tooling_files(engine: Engine, series: Series, files: Mapping[str, bytes | None]) -> Series:
    """In the standalone fork our files are in the tooling commit, so it and all above it are rewritten."""
    store = engine.store
    names = [topic.name for topic in series.topics]
    if TOOLING_TOPIC not in names:
        raise BadInput(
            f"The commit with `Topic: {TOOLING_TOPIC}` is gone.", "Bring it back from `git reflog`."
        )
    edits: dict[str, Entry | None] = dict.fromkeys(files)  # None deletes.
    for path, data in files.items():
        if data is not None:
            edits[path] = Entry(FILE, store.write("blob", data))
    first = names.index(TOOLING_TOPIC)
    trees = [store.tree_of(topic.commit) for topic in series.topics]
    trees[first:] = [tree.edited(edits) for tree in trees[first:]]
    return restacked(store, series.pin, series.base, zip(series.topics, trees, strict=True))


def _require_storable_paths(engine: Engine, series: Series) -> None:
    for topic in series.topics:
        change = change_of(engine.store, topic)
        for path in change.before.changed_paths(change.after):
            if fault := path_fault(path):
                raise BadInput(
                    f"{topic.name} has {fault}.", "Move the file within that commit, then save again."
                )


def save(
    engine: Engine,
    series: Series | None = None,
    why: str = "save",
    more_files: Mapping[str, bytes | None] | None = None,
    force: bool = False,
) -> tuple[Series, list[str]]:
    """Save the branch, or make `series` the branch and save that. Also returns the files that changed."""
    branch = engine.require_branch()
    head = engine.head()
    folded_into: list[str] = []
    if series is None:
        series, folded_into = with_fixups_folded(engine.store, engine.series(head=head))
    series = canonical(engine, series)
    _require_storable_paths(engine, series)
    patches = patches_of(engine.store, series.topics)
    if differing := differing_files(engine, series, patches):
        raise BadInput(
            f"The change to {differing[0]} cannot be kept in a patch.", "Take it out of the commit."
        )
    switch = switch_to(engine, series, patches, why, head, branch, more_files, force)
    changed = list(switch.changed_files(engine.fork.root))
    if engine.fork.layout.tooling_topic:
        # The switch writes no file of its own: the changes are in the rewritten commits.
        series = engine.series(head=switch.head)
        changed = engine.store.tree_of(head).changed_paths(engine.store.tree_of(switch.head))
        if changed:
            engine.require_committed()
    make_with_backup(engine, switch)
    if folded_into:
        note(f"Folded fixups into {', '.join(folded_into)}.")
    return series, changed
