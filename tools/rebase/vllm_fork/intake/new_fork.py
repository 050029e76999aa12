"""All that `init` does: start a fork on a release, empty or with a branch's commits as its topics."""

from dataclasses import dataclass
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.git.remotes import local_path
from vllm_fork.intake.adoption import adopt, find_branch, release_under
from vllm_fork.intake.pending import PendingTopic, stacked
from vllm_fork.progress import count, note
from vllm_fork.series.engine import Engine
from vllm_fork.series.fork import Fork, Upstream
from vllm_fork.series.init import require_room, start_fork
from vllm_fork.series.topic import Series
from vllm_fork.system.redaction import without_login


@dataclass(frozen=True)
class NewFork:
    fork: Fork
    arrivals: list[PendingTopic]
    base: str | None  # The commit that the adopted branch was built on.


def _location(given: str | None) -> str | None:
    if given is None:
        return None
    if not given.strip() or given.startswith("-"):
        raise BadInput(f"{without_login(given)!r} is neither a URL nor a path.", "Name a git repository.")
    return str(local_path(given, Path.cwd()) or given)


def new_fork(
    root: Path,
    tag: str | None,
    *,
    name: str,
    package: str,
    git: str | None,
    branch_name: str | None,
    branch_repo: str | None,
) -> NewFork:
    """Without a tag, the release is the one that the branch is built on."""
    if tag is None and branch_name is None:
        raise BadInput("init needs a TAG.", "Name a release such as v0.33.0, or `latest`.")
    location = _location(git)
    require_room(root)
    source = Upstream(package, git=location).source(root)
    release = None if tag is None else source.fetch(source.resolve(tag))
    arrivals: list[PendingTopic] = []
    base = None
    if branch_name is not None:
        branch = find_branch(branch_name, _location(branch_repo), source, release)
        release = release or release_under(branch, source)
        arrivals = adopt(branch, release)
        base = branch.base
        base_tag = branch.holder.pin_of(base).tag
        message = (
            f"{branch.name} in {branch.mirror.name} has {count(len(branch.own), 'commit')} on {base_tag}."
        )
        if base_tag != release.tag:
            message += f" They are carried to {release.tag}, and the rest is left."
        note(message)
    assert release

    upstream = Upstream(package, git=location and without_login(location))
    if upstream.git != location:
        note("The URL's login is not written to fork.toml. Give it to git's credential helper for later.")

    def first_topics(engine: Engine) -> Series:
        return stacked(engine, engine.series(), arrivals)

    fork = start_fork(root, release, upstream, name, first_topics if arrivals else None)
    return NewFork(fork, arrivals, base)
