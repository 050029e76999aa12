"""The one module that starts git. The user's configuration never reaches a result."""

import functools
import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from vllm_fork.errors import CannotRun
from vllm_fork.progress import detail
from vllm_fork.system.redaction import without_login

OLDEST_GIT = (2, 39)

# A repository's own config is still read, so whatever could change a result is overridden.
_SETTINGS = (
    "checkout.workers=0",
    "core.attributesFile=/dev/null",
    "core.autocrlf=false",
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.quotePath=true",
    "diff.indentHeuristic=true",
    "diff.suppressBlankEmpty=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "i18n.logOutputEncoding=UTF-8",
)
_KEPT_VARIABLES = ("GIT_EXEC_PATH",)
_REPOSITORY_VARIABLES = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX|(ALTERNATE_)?OBJECT_DIRECTOR\w+)$"
)

# Children hold these locks too, so a git that outlives a killed parent is not raced.
inherited_locks: set[int] = set()


class GitFailed(CannotRun):
    def __init__(self, verb: str, stderr: bytes) -> None:
        self.detail = stderr.decode(errors="replace").strip()
        super().__init__(
            f"git {verb} failed: {self.detail or 'it gave no reason'}",
            "Fix what git reports (often a full disk), then run the command again.",
        )


def _environment(as_user: bool) -> dict[str, str]:
    if as_user:
        return {key: value for key, value in os.environ.items() if not _REPOSITORY_VARIABLES.match(key)}
    kept = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k in _KEPT_VARIABLES}
    return kept | {
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        "GIT_LITERAL_PATHSPECS": "1",
        "GIT_NO_REPLACE_OBJECTS": "1",
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_COMMITTER_NAME": "vllm-fork",
        "GIT_COMMITTER_EMAIL": "",
    }


@functools.cache
def _require_git() -> None:
    wanted = ".".join(map(str, OLDEST_GIT))
    try:
        banner = subprocess.run(["git", "version"], capture_output=True, text=True).stdout.strip()
    except OSError:
        raise CannotRun("git is not installed.", f"Install git {wanted} or newer.") from None
    if tuple(map(int, re.findall(r"\d+", banner)[:2])) < OLDEST_GIT:
        raise CannotRun(f"{banner or 'This git'} is too old.", f"Install git {wanted} or newer.")


class Repo:
    """A repository, bare or not. `as_user` keeps the user's config, for identity and credentials."""

    def __init__(self, path: Path, settings: Sequence[str] = ()) -> None:
        self.path = path.absolute()
        self._settings = (*_SETTINGS, *settings)

    @classmethod
    def create(cls, path: Path, *, bare: bool = False, branch: str = "main") -> "Repo":
        path.mkdir(parents=True, exist_ok=True)
        repo = cls(path)
        options = ["-q", "--template=", "--object-format=sha1", "-b", branch]
        if bare:
            options.append("--bare")
        repo.run("init", *options)
        return repo

    @functools.cached_property
    def git_dir(self) -> Path:
        if (self.path / ".git").is_dir():
            return self.path / ".git"
        return Path(self.text("rev-parse", "--absolute-git-dir"))

    def start(
        self, *args: str | Path, env: Mapping[str, str] | None = None, as_user: bool = False
    ) -> "subprocess.Popen[bytes]":
        _require_git()
        detail(without_login(f"git -C {shlex.join(map(str, (self.path, *args)))}"))
        environment = _environment(as_user) | dict(env or {})
        # Naming the repository keeps git from wandering up into the one around it.
        if (self.path / ".git").exists():
            environment |= {"GIT_DIR": str(self.path / ".git"), "GIT_WORK_TREE": str(self.path)}
        elif (self.path / "objects").is_dir() and (self.path / "HEAD").is_file():
            environment["GIT_DIR"] = str(self.path)
        return subprocess.Popen(
            ["git", *(word for setting in self._settings for word in ("-c", setting)), *args],
            cwd=self.path,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=tuple(inherited_locks),
        )

    def call(
        self,
        *args: str | Path,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        as_user: bool = False,
    ) -> "subprocess.CompletedProcess[bytes]":
        """For commands whose exit status is the answer."""
        with self.start(*args, env=env, as_user=as_user) as process:
            stdout, stderr = process.communicate(stdin)
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def run(
        self,
        *args: str | Path,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        as_user: bool = False,
    ) -> bytes:
        done = self.call(*args, stdin=stdin, env=env, as_user=as_user)
        if done.returncode:
            raise GitFailed(str(args[0]), done.stderr)
        return done.stdout

    def text(self, *args: str | Path, env: Mapping[str, str] | None = None, as_user: bool = False) -> str:
        return os.fsdecode(self.run(*args, env=env, as_user=as_user)).removesuffix("\n")

    def fields(self, *args: str | Path, env: Mapping[str, str] | None = None) -> list[str]:
        """The output of a command that was given -z."""
        return os.fsdecode(self.run(*args, env=env)).split("\0")[:-1]

    def line_end_settings(self) -> list[str]:
        """How the user's git converts line ends here, as KEY=VALUE settings."""
        keys = r"^core\.(autocrlf|eol|attributesfile)$"
        done = self.call("config", "--show-scope", "-z", "--get-regexp", keys, as_user=True)
        fields = os.fsdecode(done.stdout).split("\0")
        # Each entry is its scope, then its key and value. Those of the scope "command" are our own.
        entries = zip(fields[0::2], fields[1::2], strict=False)
        return [setting.replace("\n", "=", 1) for scope, setting in entries if scope != "command"]

    def commit_of(self, name: str) -> str | None:
        done = self.call("rev-parse", "-q", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return done.stdout.decode().strip() if done.returncode == 0 else None
