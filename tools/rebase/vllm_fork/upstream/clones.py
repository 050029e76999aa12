"""Releases as the commits of a git repository: a URL, or a clone on this machine."""

import json
import re
from contextlib import suppress
from difflib import get_close_matches

from vllm_fork.errors import BadInput, CannotRun, ForkError
from vllm_fork.git.repo import Repo
from vllm_fork.progress import note
from vllm_fork.upstream.mirror import Mirror, git_path, shallow_commits, write_shallow
from vllm_fork.upstream.release import Pin, Release, Source
from vllm_fork.upstream.versions import in_order, is_final, nearest, order_of, tag_of

_BRANCH_PLACES = ("refs/heads", "refs/remotes", "refs/remotes/upstream", "refs/remotes/origin")
_PLAIN_TAG = re.compile(r"\w[\w.+/-]{0,120}")
_COMMIT_ID = re.compile(r"[0-9a-fA-F]{7,40}")


def _short_name(commit: str) -> str:
    """An id such as 1234567b1234 would be read as a version, so it is made longer."""
    return next(commit[:length] for length in range(12, 41) if not order_of(commit[:length]))


class CloneSource:
    """`archives` serves the pins from before a fork changed over to git."""

    def __init__(self, mirror: Mirror, archives: Source) -> None:
        self.mirror = mirror
        self._archives = archives

    def resolve(self, wanted: str) -> Pin:
        mirror = self.mirror
        # Tags and commits stay what they are. Looking at a local clone again costs nothing.
        if wanted != "latest" and not mirror.clone and (pin := self._fixed(wanted)):
            return pin
        try:
            mirror.refresh()
        except ForkError as failure:
            if wanted == "latest" or not (pin := self._fixed(wanted) or self._moving(wanted)):
                raise
            note(f"{failure.message} Using {wanted} as it was cached.")
            return pin
        if wanted == "latest":
            if not (tags := self.releases()):
                raise BadInput(f"{mirror.name} has no release tags.", "Name a tag, a branch or a commit.")
            wanted = tags[-1]
        if len(wanted) == 40 and _COMMIT_ID.fullmatch(wanted) and not mirror.commit_of(wanted):
            with suppress(CannotRun):
                mirror.ask_for(wanted)
        if pin := self._fixed(wanted) or self._moving(wanted):
            return pin
        raise self._unknown(wanted)

    def releases(self) -> list[str]:
        try:
            self.mirror.refresh()
        except ForkError as failure:
            if not self.mirror.exists:
                raise
            note(f"{failure.message} Only the cached releases are compared.")
        return [tag for tag in self.version_tags() if is_final(tag)]

    def version_tags(self, *filters: str) -> list[str]:
        """Oldest first. A tag with a local part, as in v1.2+corp, is a fork's."""
        return in_order(tag for tag in self._tags(*filters) if "+" not in tag and "." in tag)

    def tags_before(self, commit: str) -> set[str]:
        """By date, since a tag on a side branch is no later commit's ancestor."""
        made = int(self.mirror.repo.text("log", "-1", "--format=%ct", commit))
        fields = "--format=%(refname:lstrip=2) %(committerdate:unix)%(*committerdate:unix)"
        rows = map(str.split, self.mirror.repo.text("for-each-ref", fields, "refs/tags").split("\n"))
        dated = {row[0] for row in rows if row[1:] and int(row[1]) <= made}
        return dated - set(self._tags("--contains", commit))

    def pin_of(self, commit: str) -> Pin:
        """A release has one pin, however it was named."""
        tags = self.version_tags("--points-at", commit)
        return Pin(tags[-1] if tags else _short_name(commit), commit=commit)

    def fetch(self, pin: Pin) -> Release:
        if not pin.commit:
            return self._archives.fetch(pin)
        mirror = self.mirror
        if not mirror.commit_of(pin.commit):
            mirror.refresh()
        if not mirror.commit_of(pin.commit):
            with suppress(CannotRun):
                mirror.ask_for(pin.commit)
        if not mirror.commit_of(pin.commit):
            raise CannotRun(
                f"{mirror.name} lacks the commit {pin.commit} that {pin.tag} is pinned to.",
                "Fetch it into that repository, or name another in fork.toml.",
            )
        mirror.complete("--no-walk", pin.commit)
        return Release(pin, pin.commit, mirror.store)

    def copy(self, release: Release, repo: Repo) -> None:
        """With its history, as far as that is whole. Beyond that `repo` is shallow."""
        if not release.pin.commit:
            return self._archives.copy(release, repo)
        if repo.commit_of(release.commit):
            return None
        mirror = self.mirror
        edges = {release.commit}
        if not mirror.is_partial:
            roots = mirror.repo.text("rev-list", "--max-parents=0", release.commit).split()
            edges = {edge for edge in mirror.shallow.intersection(roots) if not repo.commit_of(edge)}
        # The edges come first: once the commit is there, the copy counts as done.
        shallow = git_path(repo, "shallow")
        write_shallow(shallow, shallow_commits(shallow) | edges)
        tips = repo.text("for-each-ref", "--format=^%(objectname)", "refs/heads", "refs/tags").split()
        alternate = json.dumps(str(mirror.repo.path / "objects"), ensure_ascii=False)
        repo.run(
            *("pack-objects", "-q", "--revs", "--delta-base-offset", git_path(repo, "objects") / "pack/pack"),
            stdin="".join(f"{each}\n" for each in (release.commit, *tips)).encode(),
            env={"GIT_ALTERNATE_OBJECT_DIRECTORIES": alternate},
        )
        return None

    def _tags(self, *filters: str) -> list[str]:
        return [ref.removeprefix("refs/tags/") for ref in self.mirror.refs(*filters, "refs/tags")]

    def _fixed(self, wanted: str) -> Pin | None:
        """A tag or a commit id: a name that does not move."""
        tags = self._tags()
        spellings = [wanted, tag_of(wanted)]
        if "." in wanted and (version := order_of(wanted)):
            spellings += [tag for tag in tags if order_of(tag) == version]
        for tag in spellings:
            if tag in tags and (commit := self.mirror.commit_of(f"refs/tags/{tag}")):
                if not _PLAIN_TAG.fullmatch(tag):  # fork.toml could not hold it.
                    return self.pin_of(commit)
                return Pin(tag, commit=commit)
        if not _COMMIT_ID.fullmatch(wanted):
            return None
        commit = self.mirror.commit_of(wanted)
        # A branch may have a name that looks like an id.
        if commit is None or not commit.startswith(wanted.lower()):
            return None
        return self.pin_of(commit)

    def branch(self, name: str) -> str | None:
        """The commit of a branch, or of any other revision, such as main~3."""
        names = [*(f"{place}/{name}" for place in _BRANCH_PLACES), name]
        return next(filter(None, map(self.mirror.commit_of, names)), None)

    def _moving(self, wanted: str) -> Pin | None:
        commit = self.branch(wanted)
        return self.pin_of(commit) if commit else None

    def _unknown(self, wanted: str) -> BadInput:
        names = [ref.split("/", 2)[2] for ref in self.mirror.refs()]
        near = []
        if not tag_of(wanted):
            near = get_close_matches(wanted, names)
        near = near or nearest(tag_of(wanted) or wanted, self.version_tags())
        message = f"{self.mirror.name} has no tag, branch or commit {wanted!r}."
        if near:
            message += f" The nearest are {', '.join(near)}."
        hint = "Name one that it has."
        if self.mirror.clone:
            hint += " A clone is read as it is, so run `git fetch --tags` there first."
        return BadInput(message, hint)
