"""An existing fork's branch as topics: its own commits, on the last of upstream's that it holds."""

from dataclasses import dataclass
from pathlib import Path

from vllm_fork.code.changes import ChangeMap
from vllm_fork.errors import BadInput
from vllm_fork.git.alternates import UnionStore
from vllm_fork.git.objects import Tree
from vllm_fork.intake.branches import Branch
from vllm_fork.intake.pending import PendingTopic
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.upstream.clones import CloneSource
from vllm_fork.upstream.mirror import Mirror
from vllm_fork.upstream.release import Release, Source
from vllm_fork.upstream.versions import tag_of

_DEEPEN = "If the clone is shallow, run `git fetch --unshallow` there."


@dataclass(frozen=True)
class _OwnCommit:
    commit: str
    change: Change
    how: str = ""


class _Flattener:
    """Follows the first parents. After each commit, the base and the topics give exactly its tree."""

    def __init__(self, branch: Branch, store: UnionStore) -> None:
        self.branch = branch
        self.store = store
        self.topics: list[_OwnCommit] = []

    def run(self) -> list[_OwnCommit]:
        branch = self.branch
        tree_of = self.store.tree_of
        for commit in branch.first_parents():
            first, *others = branch.own[commit]
            if others:
                self._merge(commit, first)
            else:
                self.topics.append(_OwnCommit(commit, Change(tree_of(first), tree_of(commit))))
        return self.topics

    def _merge(self, merge: str, first: str) -> None:
        branch = self.branch
        tree_of = self.store.tree_of
        old = tree_of(branch.base_of(first))
        new = tree_of(branch.base_of(merge))
        merged = tree_of(merge)
        brought = [
            _OwnCommit(each, Change(tree_of(branch.own[each][0]), tree_of(each)))
            for each in branch.brought_by(merge)
        ]
        waiting = brought
        tree = tree_of(first)
        if old != new:  # The merge brought a newer upstream, so every topic so far is carried to that.
            waiting = self.topics + brought
            self.topics = []
            tree = new
        changes = ChangeMap(old, new)
        settled = set[str]()
        for own in waiting:
            after, how = self._carried(own, tree, changes, merged, settled)
            self.topics.append(_OwnCommit(own.commit, Change(tree, after), how))
            tree = after
        if tree != merged:
            self.topics.append(_OwnCommit(merge, Change(tree, merged), "what the merge itself changed"))

    def _carried(
        self, own: _OwnCommit, onto: Tree, changes: ChangeMap, merged: Tree, settled: set[str]
    ) -> tuple[Tree, str]:
        """A file in conflict is taken as the person who merged resolved it."""
        before = own.change.before
        after = own.change.after
        how = own.how
        if shared := {path: old for path, old, _ in before.changes_to(after) if path in settled}:
            after = after.edited(shared)
            how = f"its change to {min(shared)} is in an earlier topic"
        merge = carry(Change(before, after), onto, changes)
        paths = {path for each in merge.conflicts for path in (each.marked_path, each.source.path)}
        settled |= paths
        if paths:
            how = f"with {min(paths)} as the merge resolved it"
        return merge.tree.edited({path: merged.get(path) for path in paths}), how


def find_branch(name: str, location: str | None, source: Source, release: Release | None) -> Branch:
    """In the repository named; else in upstream's clone, the repository here, or at upstream's URL."""
    upstream = source if isinstance(source, CloneSource) else None
    here = Path.cwd()
    around = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), None)
    places = []
    if location:
        places.append(CloneSource(Mirror(location, here), source))
    else:
        if upstream and upstream.mirror.clone:
            places.append(upstream)
        if around:
            places.append(CloneSource(Mirror(str(around), here), source))
        if upstream and not upstream.mirror.clone:
            places.append(upstream)
    for holder in places:
        holder.mirror.refresh()
        if head := holder.branch(name):
            return Branch(holder, name, head, upstream, release)
    looked = " or ".join(dict.fromkeys(holder.mirror.name for holder in places)) or "this folder"
    hint = "Check its name, or name the repository that has it with --repo."
    raise BadInput(f"There is no branch {name!r} in {looked}.", hint)


def release_under(branch: Branch, source: Source) -> Release:
    if branch.has_base and isinstance(source, CloneSource):
        return source.fetch(source.pin_of(branch.base))
    if branch.has_base and (tag := tag_of(branch.holder.pin_of(branch.base).tag)):
        return source.fetch(source.resolve(tag))
    raise BadInput(
        f"The release that {branch.name} is built on cannot be determined.", f"Name it as TAG. {_DEEPEN}"
    )


def adopt(branch: Branch, release: Release) -> list[PendingTopic]:
    """If the release is not the branch's very base, the topics are carried to it."""
    if not branch.has_base:
        message = f"No commit of {branch.name} is upstream's, or is like {release.tag}."
        raise BadInput(message, f"Check TAG. {_DEEPEN}")
    branch.complete()
    store = UnionStore(branch.mirror.store, release.store)
    tree = store.borrow(release.tree)
    changes = ChangeMap(store.tree_of(branch.base), tree)
    arrivals = []
    for own in _Flattener(branch, store).run():
        merge = carry(own.change, tree, changes)
        commit = store.commit(own.commit)
        if merge.conflicts:
            conflict = merge.conflicts[0]
            subject = commit.message.partition("\n")[0]
            raise BadInput(
                f"The commit {own.commit[:12]} ({subject}) does not fit {release.tag}: "
                f"in {conflict.source.path}, {release.tag} {conflict.reason}.",
                "Nothing was made. Give --upstream with a git repository and leave out TAG, to start from "
                f"the branch's own base. Then run `port.py {release.tag}`.",
            )
        tree = merge.tree
        arrivals.append(PendingTopic(own.commit[:12], commit.author, commit.message, tree, own.how))
    return arrivals
