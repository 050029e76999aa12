"""What the standalone fork holds under tools/rebase/: the tool, its tests and docs, and the records."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from vllm_fork.git.objects import EXECUTABLE, FILE, SYMLINK, Entry, Store, is_safe_path, to_bytes
from vllm_fork.git.remotes import local_path
from vllm_fork.git.repo import Repo
from vllm_fork.packages.lock import LOCK, lock_file
from vllm_fork.series.fork import CONFIG, Fork, parse_config
from vllm_fork.series.layout import STANDALONE_HOME
from vllm_fork.series.upstream_page import present_page
from vllm_fork.ship import versions
from vllm_fork.ship.image import docker_file
from vllm_fork.system.files import read_bytes

_PACKAGE = Path(__file__).resolve().parents[1]
_PROJECT = ("tests", "docs", "docker", "benchmarks", "requirements", "pyproject.toml", "LICENSE")
_DOCKER = ("Dockerfile.any-base", "Dockerfile.official", "compose.yaml", "install-wheel.sh")
_NOT_PUBLISHED = (
    "__pycache__",
    ".hypothesis",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".venv",
    ".env",
)

# An installed tool has no port.py to copy. A test holds this equal to the real one.
LAUNCHER = '''\
#!/usr/bin/env python3
"""Run vllm-fork from a checkout. The first run installs its libraries into the user's cache."""

import sys

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 (this is the check)
        sys.stderr.write("error: port.py needs Python 3.10 or newer.\\nhint: Run it with a newer python3.\\n")
        sys.exit(4)

    try:
        from vllm_fork.cli.main import main

        sys.exit(main())
    except KeyboardInterrupt:
        sys.stderr.write("error: Interrupted.\\n")
        sys.exit(130)
'''
_README = """\
# The tool that maintains this fork

This repository is a release of vLLM, one commit that adds this folder, and then one commit per fix (a topic).
[UPSTREAM.md](../../UPSTREAM.md) lists the topics. The tool needs Python 3.10 and git 2.39, or newer.

```bash
tools/rebase/port.py status              # the pin and the topics
git commit -a                            # a new commit is a new topic
tools/rebase/port.py save                # add it to UPSTREAM.md
tools/rebase/port.py latest --dry-run    # what the newest release would take
tools/rebase/port.py latest              # port to it; `undo` reverts that
tools/rebase/port.py wheel               # build it
tools/rebase/port.py --help              # every command
```

`save` and a port rewrite the branch, so push it with `git push --force-with-lease`. They also move any
change to this folder or to UPSTREAM.md into the first commit. `fork.toml` holds the pin, and `ports/` the
record of each port.
"""
_MANUAL = """
The manual is in [docs/](docs/). Where it says `engine/`, read the top of this repository:
[docs/standalone.md](docs/standalone.md) lists what differs. `tools/rebase/tests/run` runs every check.
"""
_IGNORED = (*_NOT_PUBLISHED, "*.egg-info/", "/build/", "/dist/", "/outgoing/")
_ATTRIBUTES = "# Patches name exact blobs, so git must not convert line ends.\n* -text\n*.patch -whitespace\n"


def _walk(root: Path, name: str) -> Iterator[str]:
    if not (root / name).is_dir():
        yield name
    for folder, folders, files in os.walk(root / name):
        folders[:] = [each for each in folders if each not in _NOT_PUBLISHED]
        yield from ((Path(folder) / file).relative_to(root).as_posix() for file in files)


def _listed(root: Path, names: tuple[str, ...], ask_git: bool = False) -> list[str]:
    """What git ignores may be private, so where git is asked, that stays behind."""
    if ask_git and (root / ".git").exists():
        listing = Repo(root).run("ls-files", "-z", "-co", "--exclude-standard", "--", *names, as_user=True)
        paths = os.fsdecode(listing).split("\0")
    else:
        paths = [path for name in names for path in _walk(root, name)]
    return [
        path
        for path in paths
        if is_safe_path(path)
        and not path.endswith(".pyc")
        and not set(path.split("/")).intersection(_NOT_PUBLISHED)
        and ((root / path).is_file() or (root / path).is_symlink())
    ]


def _sources(fork: Fork) -> dict[str, Path]:
    """By path under tools/rebase/. A fork that `init` made has no tool of its own, and gets this one."""
    root = fork.root
    records = {path: root / path for path in _listed(root, ("ports",))}
    records.pop(versions.FILE, None)  # Or each build would make a new publication.
    if not (root / STANDALONE_HOME / _PACKAGE.name).is_dir():
        package = {path: _PACKAGE.parent / path for path in _listed(_PACKAGE.parent, (_PACKAGE.name,))}
        docker = {f"docker/{name}": docker_file(fork, name) for name in _DOCKER}
        return records | package | docker | {LOCK: lock_file()}
    project = _listed(root, (STANDALONE_HOME, *_PROJECT), ask_git=True)
    return records | {path.removeprefix(f"{STANDALONE_HOME}/"): root / path for path in project}


def _config(fork: Fork) -> str:
    """With the user's comments, unless a value has to change."""
    upstream = fork.config.upstream
    text = fork.config_text
    if upstream.git and (clone := local_path(upstream.git, fork.root)):
        upstream = replace(upstream, git=str(clone))
    # The deployment files are not published.
    wanted = replace(fork.config, upstream=upstream, standalone=True, deployment=())
    marked = "standalone = true\n" + re.sub(r"(?m)^\s*[\"']?standalone\b.*\n?", "", text)
    return marked if parse_config(marked) == wanted else wanted.render()


def page_for(fork: Fork) -> str:
    """UPSTREAM.md, with its links following the files. So does a link's text, where that is the path."""
    moved = "|".join(map(re.escape, ("ports", CONFIG, *_PROJECT)))
    page = present_page(fork.root)
    if fork.layout.home == STANDALONE_HOME:
        return page
    page = re.sub(rf"\[(?=((?:{moved})(?:/[^]\n]*)?)\]\(\1[)#])", f"[{STANDALONE_HOME}/", page)
    return re.sub(rf"\]\((?=(?:{moved})[/)#])", f"]({STANDALONE_HOME}/", page)


def files_for(fork: Fork, store: Store) -> dict[str, Entry]:
    """By path from the top of the standalone fork. Their contents are written to `store`."""
    contents = {"port.py": (EXECUTABLE, LAUNCHER.encode())}
    for path, file in _sources(fork).items():
        if file.is_symlink():
            contents[path] = SYMLINK, os.fsencode(os.readlink(file))
        else:
            is_executable = file.stat().st_mode & 0o100 or path == "port.py"
            mode = EXECUTABLE if is_executable else FILE
            contents[path] = mode, read_bytes(file)
    written = {
        CONFIG: _config(fork),
        "README.md": _README,
        ".gitignore": "".join(f"{pattern}\n" for pattern in _IGNORED),
        ".gitattributes": _ATTRIBUTES,
    }
    if "docs/standalone.md" in contents:
        written["README.md"] += _MANUAL
    contents |= {path: (FILE, to_bytes(text)) for path, text in written.items()}
    return {
        f"{STANDALONE_HOME}/{path}": Entry(mode, store.write("blob", data))
        for path, (mode, data) in contents.items()
    }
