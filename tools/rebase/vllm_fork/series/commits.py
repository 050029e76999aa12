"""Between commits and patches, in both directions. The same inputs give the same commit ids."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from vllm_fork.errors import BadInput
from vllm_fork.git.diff import BadPatch
from vllm_fork.git.objects import FILE, SUBMODULE, Commit, Entry, PathClash, Store, Tree
from vllm_fork.merge.change import Change
from vllm_fork.series.diff import FileDiff, diffs_of, parse_diff
from vllm_fork.series.patch import Patch, tidy_author, tidy_message
from vllm_fork.series.topic import Series, Topic, trailer_values, with_trailer
from vllm_fork.upstream.release import Pin

PATCH_HINT = (
    "After a git merge, rebase or cherry-pick, run `port.py merge`. Otherwise restore the file with git. "
    "To change a topic, edit its commit in engine/ and run `port.py save`; "
    "to bring in a patch from elsewhere, run `port.py import`."
)


def commit_topic(store: Store, topic: Topic, tree: Tree, parent: str) -> Topic:
    commit = store.write_commit(Commit(tree.oid, (parent,), topic.author, topic.message))
    return Topic(topic.name, topic.author, topic.message, commit, parent)


def stamped(topic: Topic, tag: str) -> Topic:
    """The topic with the trailers that the tool writes, in the form that a patch file keeps."""
    message = tidy_message(topic.message)
    if trailer_values(message, "Topic")[:1] != [topic.name]:
        message = with_trailer(message, "Topic", topic.name)
    return Topic(topic.name, tidy_author(topic.author), with_trailer(message, "Cut-against", tag))


def restacked(store: Store, pin: Pin, base: str, topics: Iterable[tuple[Topic, Tree]]) -> Series:
    stack: list[Topic] = []
    parent = base
    for topic, tree in topics:
        stack.append(commit_topic(store, stamped(topic, pin.tag), tree, parent))
        parent = stack[-1].commit
    return Series(pin, base, tuple(stack))


def change_of(store: Store, topic: Topic) -> Change:
    return Change(store.tree_of(topic.parent), store.tree_of(topic.commit))


def patches_of(store: Store, topics: Sequence[Topic]) -> dict[str, Patch]:
    diffs = diffs_of(store, [topic.commit for topic in topics])
    return {t.name: Patch(t.author, t.message, diff) for t, diff in zip(topics, diffs, strict=True)}


def build_series(
    store: Store, pin: Pin, base: str, patches: Mapping[str, Patch], spare: Iterable[Patch] = ()
) -> Series:
    """`spare` patches are not in the series, but may make blobs that its patches were cut against."""
    tree = store.tree_of(base)
    topics: list[Topic] = []
    for name, patch in patches.items():
        try:
            files = parse_diff(patch.diff)
            if _stale(files, tree):
                _make_blobs(store, [*patches.values(), *spare])
            tree = _apply(files, tree)
        except BadPatch as fault:
            raise BadInput(f"The patch of {name} {fault}.", PATCH_HINT) from None
        except PathClash as clash:
            raise BadInput(
                f"The patch of {name} needs {clash} as a file and as a folder.", PATCH_HINT
            ) from None
        parent = topics[-1].commit if topics else base
        topics.append(commit_topic(store, Topic(name, patch.author, patch.message), tree, parent))
    return Series(pin, base, tuple(topics))


def _stale(files: list[FileDiff], tree: Tree) -> dict[str, Entry | None]:
    """The files that are not what the patch was cut against, as it names them."""
    deleted = {file.old_path for file in files if file.old_path != file.new_path}
    stale: dict[str, Entry | None] = {}
    for file in files:
        entry = tree.get(file.old_path or file.path)
        if file.old_path is None:
            # The patch adds the file, so it was cut against a tree without one.
            if entry and file.path not in deleted:
                stale[file.path] = None
        elif entry is None:
            if not file.old_blob:  # A pure rename or change of mode names no blob to fall back on.
                raise BadPatch(f"changes {file.old_path}, which is not there")
            stale[file.old_path] = Entry(FILE, file.old_blob)
        elif file.old_blob and entry.oid != file.old_blob:
            stale[file.old_path] = Entry(entry.mode, file.old_blob)
    return stale


def _new_blob(store: Store, file: FileDiff) -> str:
    before = store.find(file.old_blob) if file.old_blob else b""
    if before is None:
        raise BadPatch(f"was cut against a {file.old_path} that neither the release nor another patch gives")
    return store.write("blob", file.apply(before))


def _make_blobs(store: Store, patches: list[Patch]) -> None:
    """After the series was reordered or thinned, a patch's base comes from one that no longer precedes it."""
    waiting: dict[str | None, list[FileDiff]] = {}
    for patch in patches:
        with suppress(BadPatch):
            for file in parse_diff(patch.diff):
                waiting.setdefault(file.old_blob, []).append(file)
    ready = [blob for blob in waiting if blob is None or store.find(blob) is not None]
    for blob in ready:  # It grows as we go: each new blob may be another patch's base.
        for file in waiting.pop(blob, []):
            with suppress(BadPatch):
                ready.append(_new_blob(store, file))


def _new_entry(file: FileDiff, before: Tree) -> Entry:
    old = before.get(file.old_path) if file.old_path else None
    old = old or Entry(FILE, "")
    mode = file.new_mode or old.mode
    if not file.new_blob:
        return Entry(mode, old.oid)  # Only the name or the mode changes.
    if file.new_mode == SUBMODULE:
        return Entry(mode, file.new_blob)
    return Entry(mode, _new_blob(before.store, file))


def _missing_blobs(stale: Mapping[str, Entry | None], store: Store) -> list[str]:
    return [path for path, entry in stale.items() if entry and store.find(entry.oid) is None]


def change_as_cut(patch: Patch, tree: Tree, spare: Callable[[], list[Patch]]) -> Change:
    """The patch on `tree`, but with the files that it was cut against. `spare` patches may make those."""
    files = parse_diff(patch.diff)
    if _missing_blobs(_stale(files, tree), tree.store):
        _make_blobs(tree.store, spare())
    return _change(files, tree)


def _change(files: list[FileDiff], tree: Tree) -> Change:
    stale = _stale(files, tree)
    before = tree.edited(stale) if stale else tree
    # Every old path goes first, so that two files can swap names.
    edits: dict[str, Entry | None] = {file.old_path: None for file in files if file.old_path}
    for file in files:
        if file.new_path:
            edits[file.new_path] = _new_entry(file, before)
    if lost := _missing_blobs(stale, tree.store):
        raise BadPatch(f"was cut against a {lost[0]} that neither the release nor another patch gives")
    return Change(before, before.edited(edits))


def _apply(files: list[FileDiff], tree: Tree) -> Tree:
    change = _change(files, tree)
    if change.before == tree:
        return change.after
    # A topic below was edited, moved or dropped since the patch was written.
    from vllm_fork.merge.carry import carry  # Not at the top: `status` must start quickly.

    merge = carry(change, tree)
    if merge.conflicts:
        raise BadPatch(
            f"was cut against another {merge.conflicts[0].source.path}, and does not merge with this one"
        )
    return merge.tree
