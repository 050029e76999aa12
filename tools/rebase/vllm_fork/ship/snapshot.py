"""What a build is made from: engine/ as it is now, read once so that the build needs no lock."""

import gc
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import Store, Tree
from vllm_fork.git.repo import Repo
from vllm_fork.progress import first_of, note
from vllm_fork.series.checkout import standing
from vllm_fork.series.engine import Engine
from vllm_fork.series.fork import CONFIG, Config, Fork
from vllm_fork.series.session import opened
from vllm_fork.series.topic import Series
from vllm_fork.system.cache import cache_dir, key_of
from vllm_fork.system.files import waiting_lock
from vllm_fork.upstream.versions import tag_of

RECORD_FORMAT = 1
# A file that git does not track yet counts only where a build would read it.
_BUILT_FROM = re.compile(r"(vllm\w*|csrc|cmake|rust|requirements)/|tools/build_")


@dataclass(frozen=True)
class Snapshot:
    config: Config
    series: Series
    tree: Tree
    uncommitted: tuple[str, ...]

    @property
    def stock(self) -> Tree:
        return self.tree.store.tree_of(self.series.base)

    @property
    def release(self) -> str:
        if not (tag := tag_of(self.series.pin.tag)):
            raise BadInput(
                f"The pin {self.series.pin.tag} is not a release, so a build has no version.",
                "Port to a release first.",
            )
        return tag.removeprefix("v")

    def version(self, device: str) -> str:
        """In PEP 440's normal form, which a wheel's name must have."""
        if device != "cpu" and "cpu" in self.config.name.lower():
            raise BadInput(
                f"The fork's name, {self.config.name}, would put `cpu` in the version of a CUDA wheel, "
                "and vLLM would then ignore the GPU.",
                f"Choose another name in {CONFIG}.",
            )
        words = [*re.split(r"[._-]", self.config.name.lower()), str(self.config.revision)]
        words += ["cpu"] * (device == "cpu") + ["dirty"] * bool(self.uncommitted)
        local = ".".join(str(int(word)) if word.isdigit() else word for word in words)
        return f"{self.release}{'.' if '+' in self.release else '+'}{local}"

    def record(self) -> dict[str, Any]:
        topics = [{"name": t.name, "subject": t.subject, "commit": t.commit} for t in self.series.topics]
        return {
            "format": RECORD_FORMAT,
            "name": self.config.name,
            "revision": self.config.revision,
            "pin": vars(self.series.pin),
            "head": self.series.head,
            "tree": self.tree.oid,
            "topics": topics,
            "uncommitted": list(self.uncommitted),
        }

    def who_changed(self, path: str) -> str:
        tree_of = self.tree.store.tree_of
        topics = [t for t in self.series.topics if tree_of(t.parent).get(path) != tree_of(t.commit).get(path)]
        return ", ".join([topic.name for topic in topics] + ["uncommitted"] * (path in self.uncommitted))


def _with_uncommitted(engine: Engine, head: Tree) -> tuple[str, tuple[str, ...]]:
    tracked, untracked = engine.changed_files()
    wanted = {*tracked, *filter(_BUILT_FROM.match, untracked)}
    changes = head.changes_to(engine.working_tree()) if wanted else []
    edits = {path: entry for path, _, entry in changes if path in wanted}
    tree = head.edited(edits)
    engine.store.flush()
    return tree.oid, tuple(edits)


def _read(fork: Fork) -> tuple[Path, Config, Series, str, tuple[str, ...]]:
    with opened(fork) as engine:
        if engine.git_operation():
            engine.require_branch()
        series = engine.series()
        tree, uncommitted = _with_uncommitted(engine, engine.store.tree_of(series.head))
        if uncommitted:
            note(f"Including uncommitted changes, so the version ends in .dirty: {first_of([*uncommitted])}.")
        if standing(engine).new_commits:
            note("Including commits in engine/ that are not saved to topics/.")
        return engine.path, fork.config, series, tree, uncommitted


def take_snapshot(fork: Fork) -> Snapshot:
    # Servers that start together take turns here, rather than find the fork locked.
    with waiting_lock(cache_dir("ship", "turns", key_of(str(fork.root)))):
        path, config, series, tree, uncommitted = _read(fork)
        gc.collect()  # Ends the git that read the series, which shares the fork's lock.
    return Snapshot(config, series, Tree(Store(Repo(path)), tree), uncommitted)
