"""A release of upstream, and the contract of the sources that supply them."""

from dataclasses import dataclass
from typing import Protocol

from vllm_fork.git.objects import Store, Tree
from vllm_fork.git.repo import Repo


@dataclass(frozen=True)
class Pin:
    """What fork.toml stores: an archive's sha256, or a commit where upstream is a git repository."""

    tag: str
    sha256: str | None = None
    commit: str | None = None


@dataclass(frozen=True)
class Release:
    pin: Pin
    commit: str
    store: Store  # The user's cache.

    @property
    def tag(self) -> str:
        return self.pin.tag

    @property
    def tree(self) -> Tree:
        return self.store.tree_of(self.commit)


class Source(Protocol):
    def resolve(self, wanted: str) -> Pin:
        """The pin for what a user typed: v0.33.0, 0.33.0 or latest. A cached release needs no network."""

    def releases(self) -> list[str]:
        """The tags of the final releases, oldest first. Offline, the cached ones, with a note."""

    def fetch(self, pin: Pin) -> Release:
        """The release, verified against the pin and cached."""

    def copy(self, release: Release, repo: Repo) -> None:
        """Give `repo` the release's objects, such that it outlives the cache. Sets no ref."""
