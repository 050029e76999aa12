"""Where a git repository is, and fetching from it with the user's credentials, which are never shown."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from vllm_fork.errors import CannotRun
from vllm_fork.git.repo import Repo
from vllm_fork.system.redaction import without_login

_FETCH = (
    "fetch",
    "--quiet",
    "--no-tags",
    "--no-write-fetch-head",
    "--no-recurse-submodules",
    "--no-write-commit-graph",
    "--update-shallow",
    "--stdin",
)


def local_path(location: str, root: Path) -> Path | None:
    """The folder that a location names, or None for a URL. As in git, `host:path` is a URL."""
    if location.startswith("file://"):
        return Path(unquote(urlsplit(location).path)).resolve()
    if ":" in location.partition("/")[0]:
        return None
    if location == "~" or location.startswith("~/"):
        return (Path.home() / location[2:]).resolve()
    return (root / location).resolve()


@dataclass(frozen=True)
class Remote:
    url: str = field(repr=False)
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return without_login(self.url)

    def fetch(self, repo: Repo, wanted: Sequence[str], *options: str) -> None:
        """`wanted` holds refspecs or object ids."""
        # By default the reflog quotes the command line, and with it the URL.
        env = {"GIT_REFLOG_ACTION": "fetch"}
        # Our settings go after those that the user passes in the same way.
        users_count = os.environ.get("GIT_CONFIG_COUNT", "")
        first = int(users_count) if users_count.isdecimal() else 0
        for number, (key, value) in enumerate(self.settings.items(), first):
            env[f"GIT_CONFIG_KEY_{number}"] = key
            env[f"GIT_CONFIG_VALUE_{number}"] = value
            env["GIT_CONFIG_COUNT"] = str(number + 1)
        done = repo.call(
            *(*_FETCH, *options, "--", self.url),
            stdin="".join(f"{each}\n" for each in wanted).encode(),
            env=env,
            as_user=True,
        )
        if done.returncode:
            reason = without_login(done.stderr.decode(errors="replace")).strip().partition("\n")[0]
            raise CannotRun(
                f"Could not fetch from {self}: {reason.rstrip('.') or 'git gave no reason'}.",
                "Check the address and the network, and that `git ls-remote` can read it.",
            )
