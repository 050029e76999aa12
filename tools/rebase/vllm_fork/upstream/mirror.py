"""The cache's copy of a git repository. A user's clone is only ever read, and only for its refs and files."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.git.objects import Store
from vllm_fork.git.remotes import Remote, local_path
from vllm_fork.git.repo import Repo
from vllm_fork.progress import count, note
from vllm_fork.system.cache import cache_dir, filling
from vllm_fork.system.files import building, link_or_copy, write_whole
from vllm_fork.system.redaction import without_login

_OBJECT_FILE = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38}|pack/[^.]+\.(pack|idx)")
_CONNECTION_SETTINGS = r"^(http\.|credential\.|core\.sshcommand$)"
_PARTIAL = "partial"


def shallow_commits(file: Path) -> set[str]:
    return set(file.read_text().split()) if file.is_file() else set()


def write_shallow(file: Path, commits: Iterable[str]) -> None:
    if lines := "".join(f"{commit}\n" for commit in sorted(commits)):
        write_whole(file, lines.encode())
    else:
        file.unlink(missing_ok=True)


def git_path(repo: Repo, name: str) -> Path:
    return repo.path / repo.text("rev-parse", "--git-path", name)


def _object_folders(folder: Path, depth: int = 0) -> Iterator[Path]:
    """A clone made with --shared or --reference keeps objects in other repositories."""
    yield folder
    if depth < 5 and (folder / "info/alternates").is_file():
        for line in os.fsdecode((folder / "info/alternates").read_bytes()).splitlines():
            if line and not line.startswith("#"):
                yield from _object_folders(folder / line, depth + 1)


def _config(clone: Repo, pattern: str) -> dict[str, str]:
    rows = os.fsdecode(clone.call("config", "--local", "-z", "--get-regexp", pattern).stdout).split("\0")
    return {key: value for key, _, value in (row.partition("\n") for row in rows[:-1])}


def _promisor(clone: Repo) -> Remote | None:
    """Where a partial clone gets the files that it left out."""
    for key, value in _config(clone, r"^(remote\..*\.promisor|extensions\.partialclone)$").items():
        if value == "false":
            continue
        name = value  # Older git names the remote in extensions.partialclone.
        if key.startswith("remote."):
            name = key.removeprefix("remote.").removesuffix(".promisor")
        url = clone.text("ls-remote", "--get-url", "--", name, as_user=True)
        return Remote(str(local_path(url, clone.path) or url), _config(clone, _CONNECTION_SETTINGS))
    return None


def _lacks_a_parent(store: Store, commit: str) -> bool:
    return bool(store.find(commit)) and not all(map(store.find, store.commit(commit).parents))


class Mirror:
    def __init__(self, location: str, root: Path) -> None:
        self.clone = local_path(location, root)
        self._remote = None if self.clone else Remote(location)
        self.name = str(self.clone or without_login(location))
        key = hashlib.sha256(os.fsencode(self.name)).hexdigest()[:24]
        self.repo = Repo(cache_dir("clones", f"{key}.git"))
        self.store = Store(self.repo)
        self.is_fresh = False

    @property
    def exists(self) -> bool:
        if self.repo.path.is_dir():  # Cache archivers drop empty folders, and git insists on these.
            for name in ("refs", "objects"):
                (self.repo.path / name).mkdir(exist_ok=True)
        return self.repo.path.is_dir()

    @property
    def is_partial(self) -> bool:
        return (self.repo.path / _PARTIAL).exists()

    @property
    def shallow(self) -> set[str]:
        return shallow_commits(self.repo.path / "shallow")

    def commit_of(self, name: str) -> str | None:
        return self.repo.commit_of(name) if self.exists else None

    def refs(self, *filters: str) -> list[str]:
        if not self.exists:
            return []
        return self.repo.text("for-each-ref", "--format=%(refname)", *filters).split()

    def refresh(self) -> None:
        """Fetch what is new, at most once in a command."""
        if self.is_fresh:
            return
        with filling(self.repo.path):
            if self.exists:
                self._take(self.repo)
            else:
                with building(self.repo.path) as folder:
                    self._take(Repo.create(folder, bare=True))
        self.is_fresh = True

    def _take(self, repo: Repo) -> None:
        if self._remote is None:
            return self._take_from_clone(repo)
        note(f"Fetching {self.name}")
        for stale in (*repo.path.glob("*.lock"), *repo.path.glob("refs/**/*.lock")):
            stale.unlink()  # Left by a killed fetch: we hold the only right to write here.
        return self._remote.fetch(repo, ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"], "--prune")

    def _open_clone(self) -> Repo:
        assert self.clone
        hint = "Name the top folder of a clone, or a URL. A fork keeps it in fork.toml, under [upstream]."
        if not (self.clone / ".git").exists() and not (self.clone / "objects").is_dir():
            raise BadInput(f"{self.clone} is not a git repository.", hint)
        clone = Repo(self.clone)
        if clone.text("rev-parse", "--show-object-format") != "sha1":
            raise BadInput(f"{self.clone} does not use SHA-1 object ids.", "Name a repository that does.")
        return clone

    def _take_from_clone(self, repo: Repo) -> None:
        """As `git clone` does with a path. A fetch would fail on a partial clone, or fill it in."""
        clone = self._open_clone()
        shared = ("refs/heads", "refs/tags", "refs/remotes")
        refs = clone.run("for-each-ref", "--format=%(objectname) %(refname)", *shared)
        head = clone.call("rev-parse", "-q", "--verify", "HEAD").stdout
        # The order keeps the mirror sound if we are killed: shallow commits, then objects, then refs.
        shallow = shallow_commits(git_path(clone, "shallow")) | shallow_commits(repo.path / "shallow")
        write_shallow(repo.path / "shallow", shallow)
        if _promisor(clone):
            write_whole(repo.path / _PARTIAL, b"")
        for folder in _object_folders(git_path(clone, "objects")):
            # Git sees a pack once its index is there, so indexes come last.
            for file in sorted(folder.glob("*/*"), key=lambda each: each.suffix == ".idx"):
                name = file.relative_to(folder).as_posix()
                if _OBJECT_FILE.fullmatch(name) and not (repo.path / "objects" / name).exists():
                    link_or_copy(file, repo.path / "objects" / name)
        store = Store(repo)
        # The clone may have been deepened since last time.
        shallow = {commit for commit in shallow if _lacks_a_parent(store, commit)}
        write_shallow(repo.path / "shallow", shallow)
        write_whole(repo.path / "packed-refs", refs)
        if head:
            write_whole(repo.path / "HEAD", head)

    def ask_for(self, commit: str) -> None:
        """A commit that is on no branch, such as a pull request's."""
        if self._remote:
            with filling(self.repo.path):
                self._remote.fetch(self.repo, [commit])

    def complete(self, *revisions: str) -> None:
        """Have every file of these commits, given as to `git rev-list`."""
        if not self._missing(revisions):
            return
        self.refresh()
        if not (missing := self._missing(revisions)):
            return
        if remote := self._remote or _promisor(self._open_clone()):
            note(f"Fetching {count(len(missing), 'object')} from {remote}")
            # Offering our commits would make the server think that we have their files.
            remote = replace(remote, settings={**remote.settings, "fetch.negotiationAlgorithm": "noop"})
            with filling(self.repo.path):
                remote.fetch(self.repo, missing)
        if self._missing(revisions):
            hint = f"Check it with `git fsck`, delete {self.repo.path}, and run the command again."
            raise CannotRun(f"{self.name} lacks files of the commits that are needed.", hint)

    def _missing(self, revisions: Iterable[str]) -> list[str]:
        rows = self.repo.text("rev-list", "--objects", "--quiet", "--missing=print", *revisions).split()
        return [row[1:] for row in rows if row.startswith("?")]
