"""Which commits of a branch are the fork's own, and which are upstream's."""

import math
from collections.abc import Iterable

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import Tree
from vllm_fork.series.topics_folder import MAX_TOPICS
from vllm_fork.upstream.clones import CloneSource
from vllm_fork.upstream.mirror import Mirror
from vllm_fork.upstream.release import Release

_MAINLINES = [f"refs/{place}/{name}" for place in ("heads", "remotes/origin") for name in ("main", "master")]
# The search for the commit most like a release ends when commits differ from it in this many more files.
_FAR_OFF = 200


def _ancestry(mirror: Mirror, tips: Iterable[str]) -> dict[str, list[str]]:
    """Each commit with its parents, parents first."""
    stdin = "".join(f"{tip}\n" for tip in tips).encode()
    rows = mirror.repo.run("rev-list", "--parents", "--topo-order", "--reverse", "--stdin", stdin=stdin)
    return {commit: parents for commit, *parents in map(str.split, rows.decode().splitlines())}


def _certain_tips(source: CloneSource) -> list[str]:
    return [f"refs/tags/{tag}" for tag in source.version_tags()] + source.mirror.refs("refs/remotes/upstream")


class Branch:
    """`holder` has the branch. `upstream` is None where releases come from archives."""

    def __init__(
        self, holder: CloneSource, name: str, head: str, upstream: CloneSource | None, release: Release | None
    ) -> None:
        self.name = name
        self.holder = holder
        self.mirror = holder.mirror
        self.head = head
        self._parents = _ancestry(self.mirror, [head])
        self.own: dict[str, list[str]] = {}
        self._bases: dict[str, str] = {}
        if upstream is None:
            self._divide(_ancestry(self.mirror, _certain_tips(holder)))
        else:
            upstream.mirror.refresh()
            tips = _certain_tips(upstream)
            if release and release.pin.commit:
                tips = [*tips, release.commit]
            self._divide({*_ancestry(upstream.mirror, tips), *self._main_line(upstream.mirror, release)})
        if release and not self.has_base:
            self._find_base(release.tree)

    def _main_line(self, upstream: Mirror, release: Release | None) -> set[str]:
        """In the clone that holds the branch, `main` may be upstream's or the fork's own."""
        lines = set(upstream.refs(*_MAINLINES))
        if upstream.name != self.mirror.name:
            return set(_ancestry(upstream, lines))
        if upstream.refs("refs/remotes/upstream"):
            return set()
        namesakes = {ref for ref in lines if ref.rpartition("/")[2] == self.name.rpartition("/")[2]}
        lines -= {*namesakes, *upstream.refs("--contains", self.head, *_MAINLINES)}
        commits = set(_ancestry(upstream, lines))
        start = self.head
        while start not in commits and self._parents[start]:
            start = self._parents[start][0]
        # With a release named, what the branch grew from is kept as topics, since it would be lost otherwise.
        return commits - self._reach([start], self._parents) if release else commits

    @property
    def has_base(self) -> bool:
        return self.head in self._bases or self.head not in self.own

    @property
    def base(self) -> str:
        return self.base_of(self.head)

    def base_of(self, commit: str) -> str:
        """The last of upstream's commits that this one holds."""
        return self._bases.get(commit, commit)

    def _reach(self, tips: list[str], within: dict[str, list[str]]) -> set[str]:
        reached = set()
        ahead = list(tips)
        while ahead:
            if (commit := ahead.pop()) in within and commit not in reached:
                reached.add(commit)
                ahead += within[commit]
        return reached

    def _divide(self, upstreams: Iterable[str]) -> None:
        theirs = self._reach(list(upstreams), self._parents)
        self.own = {commit: parents for commit, parents in self._parents.items() if commit not in theirs}
        self._bases = {}
        for commit, parents in self.own.items():
            if parents and (parents[0] in self._bases or parents[0] in theirs):
                base = self.base_of(parents[0])
                for other in map(self.base_of, parents[1:]):
                    if other in theirs and other != base and other not in self._reach([base], self._parents):
                        base = other
                self._bases[commit] = base

    def _find_base(self, release: Tree) -> None:
        """With no commit in common, the base is the one whose files are most like the release's."""
        best = None
        fewest = math.inf
        commit = self.head
        for _ in range(MAX_TOPICS):
            if self.mirror.is_partial:
                self.mirror.complete("--no-walk", commit)
            differing = sum(1 for _, old, _ in release.changes_to(self.mirror.store.tree_of(commit)) if old)
            if differing <= fewest:
                best = commit
                fewest = differing
            if differing > fewest + _FAR_OFF or not self._parents[commit]:
                break
            commit = self._parents[commit][0]
        # If more than half of the files differ, this is another project.
        if best and 2 * fewest <= len(release.files()):
            self._divide([best])

    def first_parents(self) -> list[str]:
        line = [self.head]
        while line[-1] in self.own:
            line.append(self.own[line[-1]][0])
        return line[-2::-1]

    def brought_by(self, merge: str) -> list[str]:
        """The fork's commits that a merge brings in. The root of a foreign history is left to the merge."""
        first, *others = self.own[merge]
        brought = self._reach(others, self.own) - self._reach([first], self.own)
        return [
            each for each in self.own if each in brought and each in self._bases and not self.own[each][1:]
        ]

    def complete(self) -> None:
        if len(self.own) > MAX_TOPICS:
            raise BadInput(f"{self.name} has more than {MAX_TOPICS:,} commits of its own.", "Squash some.")
        if self.mirror.is_partial:
            parents = {parent for each in self.own.values() for parent in each}
            self.mirror.complete("--no-walk", self.head, *sorted(parents))
