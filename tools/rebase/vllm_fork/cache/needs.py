"""Which entries the forks on this machine need."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vllm_fork.cache.inventory import CacheEntry, Retention, release_tag
from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.packages import tools
from vllm_fork.port.ledger import Ledger
from vllm_fork.port.stop import Stop
from vllm_fork.series.engine import Engine
from vllm_fork.series.fork import CONFIG, Fork, known_homes
from vllm_fork.upstream.archives import ArchiveSource
from vllm_fork.upstream.mirror import Mirror
from vllm_fork.upstream.release import Pin

RECENT_DAYS = 30


def _present_pins(fork: Fork) -> list[Pin]:
    """The pin, and the target of a port in progress."""
    pins = [fork.config.pin]
    if (fork.engine_path / ".git").exists() and (stop := Stop.load(Engine(fork))):
        pins.append(stop.target)
    return pins


class Needs:
    def __init__(self, homes: Iterable[Path]) -> None:
        self.forks: list[Path] = []
        self._releases: set[str | None] = set()
        self._paths: set[Path] = set()
        for home in homes:
            try:
                self._add(Fork(home))
            except BadInput as error:
                message = f"Cannot tell what the fork in {home} needs. {error.message}"
                raise BadInput(message, error.hint) from None
        self._releases.discard(None)
        with suppress(CannotRun):  # A copy of the tool without its lock has installed nothing.
            self._paths.update(map(tools.folder_of, (tools.CORE, *tools.LIBRARIES, *tools.PROGRAMS)))

    @classmethod
    def of_known_forks(cls, directory: Path | None) -> "Needs":
        """Of each fork that a command has opened with this cache, and of the one in or around `directory`."""
        homes = {home for home in known_homes() if (home / CONFIG).exists()}
        try:
            homes.add(Fork.find(directory).home.resolve())
        except BadInput:
            if directory:
                raise
        return cls(sorted(homes))

    def _add(self, fork: Fork) -> None:
        self.forks.append(fork.root)
        upstream = fork.config.upstream
        present = _present_pins(fork)
        self._releases.update(release_tag(pin.tag) for pin in present)
        # A port replays the cuts of earlier releases, so it reads those too.
        archives = ArchiveSource(upstream.package, upstream.index)
        self._paths.update(map(archives.folder_of, [*present, *Ledger(fork.home).pins()]))
        if upstream.git:
            self._paths.add(Mirror(upstream.git, fork.root).repo.path)

    def includes(self, entry: CacheEntry) -> bool:
        if entry.is_leftover:
            return False
        if entry.path in self._paths:
            return True
        if entry.kind.keep is Retention.NAMED:
            return False
        if entry.release in self._releases:
            return True
        days_unused = (time.time() - entry.last_used) / 86400
        return entry.kind.keep is Retention.RECENT and days_unused < RECENT_DAYS
