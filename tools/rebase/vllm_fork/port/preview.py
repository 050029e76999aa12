"""The fork as it would be on another release."""

from vllm_fork.git.objects import Tree
from vllm_fork.port.history import History
from vllm_fork.port.replay import replay
from vllm_fork.port.steps import Request
from vllm_fork.series.engine import Engine
from vllm_fork.series.fork import Fork
from vllm_fork.upstream.release import Release


def carried(fork: Fork, engine: Engine, release: Release) -> Tree:
    """The release with every topic that needs no person, as in a dry run."""
    plan = replay(History(engine, engine.series(fork.config.pin)), release.pin, Request())
    return engine.store.tree_of(plan.series.head)
