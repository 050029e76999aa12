"""All that `export TOPIC` does: prepare the patches and the body, and write them to a folder."""

from dataclasses import dataclass, replace
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import to_bytes
from vllm_fork.git.remotes import local_path
from vllm_fork.git.repo import Repo
from vllm_fork.series.fork import Fork
from vllm_fork.series.save import canonical
from vllm_fork.series.session import opened
from vllm_fork.series.topic import Series
from vllm_fork.ship.export.body import BODY, body_for
from vllm_fork.ship.export.commands import commands_for
from vllm_fork.ship.export.folder import require_folder, write_folder
from vllm_fork.ship.export.mail import signer_in
from vllm_fork.ship.export.topic import Export, prepare, workbench
from vllm_fork.system.files import write_whole
from vllm_fork.upstream.release import Release

_DEFAULT_FOLDER = "outgoing"


@dataclass(frozen=True)
class ExportOptions:
    output: Path | None = None
    onto: str | None = None  # A ref or release to cut the patches against, instead of the pin.
    clone: str | None = None  # The clone of upstream that has `onto`.
    signoff: bool = False
    test: bool = True
    force: bool = False


@dataclass(frozen=True)
class PullRequest:
    export: Export
    folder: Path
    commands: list[str]  # For the user to send it with.


def _read(fork: Fork, name: str) -> Series:
    """The lock is held only for this, and not while the tests run."""
    with opened(fork) as engine:
        series = canonical(engine, engine.series())
        series.select([name])
        engine.store.flush()
        return series


def _onto(fork: Fork, options: ExportOptions) -> Release | None:
    if options.clone is None and options.onto is None:
        return None
    upstream = fork.config.upstream
    if options.clone is not None:
        upstream = replace(upstream, git=str(local_path(options.clone, Path.cwd()) or options.clone))
    source = upstream.source(fork.root)
    try:
        return source.fetch(source.resolve(options.onto or "HEAD"))
    except BadInput as fault:
        if upstream.git:
            raise
        raise BadInput(fault.message, f"For a ref of a clone, add --clone CLONE. {fault.hint}") from None


def _signer(fork: Fork) -> str:
    return signer_in([Repo(path) for path in (fork.engine_path, fork.root) if (path / ".git").exists()])


def write_pull_request(fork: Fork, name: str, options: ExportOptions) -> PullRequest:
    series = _read(fork, name)
    folder = (options.output or fork.home / _DEFAULT_FOLDER / name).resolve()
    require_folder(folder)
    signer = _signer(fork) if options.signoff else None
    onto = _onto(fork, options)
    repos = [Repo(fork.engine_path)]
    if onto:
        repos.append(onto.store.repo)
    with workbench(*repos) as store:
        index = fork.config.wheel_index
        export = prepare(store, series, name, onto=onto, signer=signer, index=index, test=options.test)
        body = to_bytes(body_for(export))
    write_folder(folder, export.patches | {BODY: body}, options.force)
    if not options.output:
        write_whole(folder.parent / ".gitignore", b"*\n")
    return PullRequest(export, folder, commands_for(fork, export, folder, onto.pin if onto else None))
