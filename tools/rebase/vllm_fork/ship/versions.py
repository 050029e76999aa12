"""ports/versions.txt: the tree that went out under each version, so that no version names two.

The first tree is RELEASE+NAME.REVISION. Later ones on the same release and revision add .2, .3 and so on.
Wheels, images and published tags share the numbers. `publish` changes no file of the fork, so a claim is
first kept in the git directory, and a build copies it to the committed file.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from vllm_fork.errors import CannotRun
from vllm_fork.series.engine import Engine
from vllm_fork.series.fork import Config
from vllm_fork.system.files import read_text, write_whole
from vllm_fork.testing.evidence import tree_id

FILE = "ports/versions.txt"
_HEADING = "# Each version that went out, and its tree. Commit this file. In a conflict, keep both sides.\n"
_ENTRY = re.compile(r"^\s*([^\s#]+)\s+([0-9a-f]{40})\b", re.MULTILINE)


def _normalized(version: str) -> str:
    """One spelling for a tag and for the versions of its CUDA and CPU wheels."""
    words = re.split(r"[._+-]", version.lower().removeprefix("v"))
    return ".".join(str(int(word)) if word.isdecimal() else word for word in words if word != "cpu")


def _entries(file: Path) -> list[tuple[str, str]]:
    return _ENTRY.findall(read_text(file)) if file.exists() else []


def _append(file: Path, entries: list[tuple[str, str]]) -> None:
    listed = {(_normalized(version), tree) for version, tree in _entries(file)}
    lines = [f"{version} {tree}\n" for version, tree in entries if (_normalized(version), tree) not in listed]
    if lines:
        text = read_text(file).rstrip() + "\n" if file.exists() else _HEADING
        write_whole(file, (text + "".join(lines)).encode())


class Versions:
    def __init__(self, engine: Engine) -> None:
        self._layout = engine.fork.layout
        self._committed = engine.fork.home / FILE
        self._local = engine.state_file("versions.txt")
        self._trees: dict[str, set[str]] = defaultdict(set)
        for version, tree in _entries(self._committed) + _entries(self._local):
            self.add(version, tree)
        if self._layout.tooling_topic:
            self._add_tags(engine)

    def add(self, version: str, tree: str) -> None:
        self._trees[_normalized(version)].add(tree)

    def _add_tags(self, published: Engine) -> None:
        pattern = f"{published.fork.config.pin.tag}+*"
        for tag in published.repo.text("tag", "--list", pattern).split():
            if commit := published.repo.commit_of(f"refs/tags/{tag}"):
                self.add(tag, tree_id(published, published.store.tree_of(commit)))

    def candidates(self, config: Config, tree: str, dirty: bool = False) -> Iterator[tuple[int, str]]:
        """Numbers, with their tags: the tree's own, then new ones.

        A gap is never filled. It is a version that went out from another clone.
        """
        first = f"{config.pin.tag}+{config.name}.{config.revision}"
        pattern = re.escape(_normalized(first)) + r"(?:\.(\d{1,9}))?"
        if dirty:
            pattern += r"\.dirty"
        taken = {}
        for version, trees in self._trees.items():
            if match := re.fullmatch(pattern, version):
                taken[int(match[1] or 1)] = trees
        own = sorted(number for number, trees in taken.items() if trees == {tree})
        for number in itertools.chain(own, itertools.count(max(taken, default=0) + 1)):
            yield number, first if number == 1 else f"{first}.{number}"

    def claim(self, version: str, tree: str) -> None:
        """Needs the fork's lock."""
        if self._trees[_normalized(version)] - {tree}:
            raise CannotRun(f"Another build has just taken {version}.", "Run the command again.")
        _append(self._local, [(version, tree)])

    def share(self) -> None:
        """Copy this clone's claims to the committed file. That would leave a standalone fork dirty."""
        if not self._layout.tooling_topic:
            _append(self._committed, _entries(self._local))
