"""The two ways in which a fork lies on disk. Code asks its fork's layout for the fact that it needs."""

from dataclasses import dataclass

BRANCH = "refs/heads/fork"
STANDALONE_HOME = "tools/rebase"
TOOLING_TOPIC = "fork-tooling"


@dataclass(frozen=True)
class Layout:
    # From the fork's root: the folder of fork.toml and ports/, and the git repository with upstream's code.
    home: str
    engine: str
    label: str  # What messages call that repository.
    # The branch that the tool made. None where the user's own git made the repository.
    branch: str | None
    # Whether the topics are stored twice: as commits, and as patches in topics/ that `save` keeps in step.
    has_patches: bool
    # The commit that holds the tool, fork.toml and ports/, where those are in the engine's repository.
    tooling_topic: str | None

    @property
    def is_users_clone(self) -> bool:
        """Such a clone may be shallow, and may convert line ends."""
        return self.branch is None

    def from_root(self, path_in_home: str) -> str:
        return f"{self.home}/{path_in_home}".removeprefix("/")

    def source_of(self, name: str, commit: str) -> str:
        """Where a topic is stored, for a finding about it."""
        if self.has_patches:
            return f"topics/{name}.patch"
        return commit[:12]


# What `init` makes: patches under version control, and an ignored engine/ that is built from them.
PATCHES = Layout(
    home="", engine="engine", label="engine/", branch=BRANCH, has_patches=True, tooling_topic=None
)
# What `publish` makes: one repository with upstream's code at its top, and the topics as its commits.
STANDALONE = Layout(
    home=STANDALONE_HOME,
    engine="",
    label="the working tree",
    branch=None,
    has_patches=False,
    tooling_topic=TOOLING_TOPIC,
)
