"""The vLLM that `--old` or `--new` names: a release, a git ref, or a folder as it is on disk."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from vllm_fork.drift.model.world import PACKAGE
from vllm_fork.errors import BadInput
from vllm_fork.git.objects import FILE, Entry, Store, Tree
from vllm_fork.git.repo import Repo
from vllm_fork.series.fork import Fork, Upstream
from vllm_fork.system.files import read_bytes
from vllm_fork.upstream.release import Source
from vllm_fork.upstream.versions import tag_of


class ScanTarget(NamedTuple):
    name: str
    tree: Tree


class Targets:
    """`upstream` is a git repository's URL or path. Without one, names are the fork's, or else releases."""

    def __init__(self, fork: Fork | None, upstream: str | None, root: Path, stack: ExitStack) -> None:
        self._pin = fork.config.pin if fork else None
        self._releases = fork.source if fork else Upstream().source(root)
        self._refs = Upstream(git=upstream).source(root) if upstream else None
        self._has_refs = bool(upstream or (fork and fork.config.upstream.git))
        self._stack = stack

    def find(self, wanted: str | None, flag: str, root: Path) -> ScanTarget:
        """A relative path starts at `root`."""
        if self._pin and wanted in (None, self._pin.tag, self._pin.tag.removeprefix("v")):
            return ScanTarget(self._pin.tag, self._releases.fetch(self._pin).tree)
        if wanted is None:
            hint = "Run `port.py scan PATH --old v0.30.0 --new v0.31.0`, or set both in pyproject.toml."
            raise BadInput(f"Outside a fork, a scan needs {flag}.", hint)
        folder = root / os.path.expanduser(wanted)
        is_path = wanted.startswith((".", "/", "~"))
        is_version = wanted == "latest" or tag_of(wanted)
        if is_path or (not is_version and not self._has_refs and folder.is_dir()):
            return ScanTarget(wanted, self._read_folder(folder))
        if not is_version and not self._has_refs:
            hint = "For a branch or a commit, add `--upstream URL_OR_PATH`. For a checkout, give its path."
            raise BadInput(f"{flag} {wanted} is neither a release nor a folder.", hint)
        try:
            return _fetch(self._refs or self._releases, wanted)
        except BadInput as refusal:
            if not is_version:
                raise
            if not self._refs:
                hint = f"{refusal.hint} For a release that has only wheels, unzip one and give its path."
                raise BadInput(refusal.message, hint) from None
        return _fetch(self._releases, wanted)  # CI's shallow clones have no tags.

    def _read_folder(self, folder: Path) -> Tree:
        """With its uncommitted changes."""
        packages = (each for each in (folder / PACKAGE, folder) if (each / "__init__.py").is_file())
        package = next((each for each in packages if each.resolve().name == PACKAGE), None)
        if package is None:
            hint = "Name the top folder of a vLLM checkout, or a site-packages folder that holds vLLM."
            raise BadInput(f"There is no {PACKAGE} package in {folder}.", hint)
        scratch = self._stack.enter_context(tempfile.TemporaryDirectory())
        store = Store(Repo.create(Path(scratch), bare=True))
        entries = {}
        for file in package.rglob("*.py"):
            if file.is_file():
                path = f"{PACKAGE}/{file.relative_to(package).as_posix()}"
                entries[path] = Entry(FILE, store.write("blob", read_bytes(file)))
        return store.empty_tree().edited(entries)


def _fetch(source: Source, wanted: str) -> ScanTarget:
    release = source.fetch(source.resolve(wanted))
    is_branch = wanted != "latest" and not tag_of(release.tag) and release.tag[:4] not in wanted
    return ScanTarget(f"{wanted}@{release.tag}" if is_branch else release.tag, release.tree)


@contextmanager
def opened(fork: Fork | None, upstream: str | None, root: Path) -> Iterator[Targets]:
    with ExitStack() as stack:
        yield Targets(fork, upstream, root, stack)
