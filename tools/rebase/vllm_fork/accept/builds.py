"""Arms that name a build: stock, the fork, a release or a wheel, each in a cached environment."""

import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from vllm_fork.accept.arms import Arm, flag_values
from vllm_fork.accept.profile import Profile
from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.progress import count
from vllm_fork.series.fork import Config, Fork, Upstream
from vllm_fork.ship import wheel_file
from vllm_fork.ship.kernels import CPU_TOPIC_FILE, Target
from vllm_fork.ship.metadata import header
from vllm_fork.ship.server import has_gpu, require_no_other_vllm, server_environment, server_variables
from vllm_fork.ship.snapshot import BuildSnapshot, take_snapshot
from vllm_fork.ship.wheel import BuiltWheel, build_wheel
from vllm_fork.system.cache import Seal, cache_dir, filled
from vllm_fork.testing.environment import environment_for
from vllm_fork.testing.worktree import checked_out
from vllm_fork.upstream.wheels import WheelIndex, official_wheel

_NO_MODEL = "No model was named, with --model or in the profile."


def _foreign_wheel(path: Path) -> BuiltWheel:
    """Copied to a folder that is named by its content, as `server_environment` expects."""
    try:
        with wheel_file.reading(path) as wheel:
            metadata = wheel.about("METADATA")
    except CannotRun as error:
        raise BadInput(error.message, "Name a wheel of vLLM.") from None
    data = path.read_bytes()

    def fill(scratch: Path) -> Seal:
        (scratch / path.name).write_bytes(data)
        return Seal([scratch / path.name])

    folder = cache_dir("accept", "wheels", hashlib.sha256(data).hexdigest()[:16])
    kept = filled(folder, fill).files[0]
    return BuiltWheel(
        kept, {}, header(metadata, "Requires-Dist"), "".join(header(metadata, "Requires-Python"))
    )


def stock_for_cpu(snapshot: BuildSnapshot) -> BuildSnapshot | None:
    """The release with only the topic that lets it be built here. None if that topic cannot stand alone."""
    tree_of = snapshot.tree.store.tree_of
    stock = snapshot.stock
    topic = next((each for each in snapshot.series.topics if tree_of(each.commit).get(CPU_TOPIC_FILE)), None)
    if not topic:
        return None
    changes = tree_of(topic.parent).changes_to(tree_of(topic.commit))
    if any(stock.get(path) != before for path, before, _ in changes):
        return None
    tree = stock.edited({path: after for path, _, after in changes})
    # With the topic's own commit left out, the cached wheel outlives changes to the other topics.
    series = replace(snapshot.series, topics=())
    return BuildSnapshot(replace(snapshot.config, name="stock", revision=0), series, tree, ())


def _with_serve(arm: Arm) -> Arm:
    """Turns `fork FLAGS` into `fork serve FLAGS`, so that it reads like any launch command."""
    if not arm.is_build:
        return arm
    build, *flags = arm.words
    return replace(arm, words=(build, "serve", *flags))


class Builds:
    def __init__(self, find_fork: Callable[[], Fork], stack: ExitStack) -> None:
        self._find_fork = find_fork
        self._stack = stack
        self._device = "cuda" if has_gpu() else "cpu"

    @functools.cached_property
    def _snapshot(self) -> BuildSnapshot:
        return take_snapshot(self._find_fork())

    @functools.cached_property
    def _config(self) -> Config | None:
        """None outside a fork, where an arm can still be a tag."""
        try:
            return self._find_fork().config
        except BadInput:
            return None

    @property
    def _index(self) -> WheelIndex:
        return self._config.wheel_index if self._config else WheelIndex()

    def _tag(self, arm: Arm) -> str:
        return arm.words[0] if arm.kind == "tag" else self._find_fork().config.pin.tag

    def _obstacle(self, arm: Arm, profiles: Sequence[Profile]) -> str | None:
        launches = [arm.launch_parts(profile) for profile in profiles]
        if not all(model or flag_values(flags, "--config") for _, model, flags in launches):
            return _NO_MODEL
        if self._device == "cuda" or arm.kind in ("fork", "wheel"):
            return None
        is_pin = self._config is not None and self._tag(arm) == self._config.pin.tag
        if is_pin and stock_for_cpu(self._snapshot):
            return None
        return (
            f"There is no GPU, and the index has no CPU wheel of {self._tag(arm)}. "
            "Only the pin can be built for the CPU, with the topic cpu-build."
        )

    def _about_fork(self) -> str:
        snapshot = self._snapshot
        edits = " and uncommitted edits" if snapshot.uncommitted else ""
        return f"{snapshot.series.pin.tag} with {count(len(snapshot.series.topics), 'topic')}{edits}"

    def _wheel(self, arm: Arm) -> tuple[BuiltWheel, str]:
        if arm.kind == "wheel":
            return _foreign_wheel(Path(arm.words[0])), Path(arm.words[0]).name
        if arm.kind == "fork":
            built = build_wheel(self._snapshot, Target.choose(self._device))
            return built, f"{self._about_fork()}, built for {self._device.upper()}"
        if self._device == "cpu" and (stock := stock_for_cpu(self._snapshot)):
            about = f"{self._tag(arm)} with only the topic cpu-build, since the index has no CPU wheel"
            return build_wheel(stock, Target.choose("cpu")), about
        upstream = self._config.upstream if self._config else Upstream()
        official = official_wheel(self._tag(arm), upstream.package, self._index)
        return _foreign_wheel(official), f"the official wheel of {self._tag(arm)}"

    def _installed(self, arm: Arm, profiles: Sequence[Profile]) -> Arm:
        wheel, about = self._wheel(arm)
        venv = server_environment(wheel)
        flags = [*arm.words, *(flag for profile in profiles for flag in profile.args)]
        return replace(
            arm,
            words=(str(venv / "bin/vllm"), *arm.words[1:]),
            variables=server_variables(venv, self._device, flags),
            python=(str(venv / "bin/python"),),
            about=about,
            code=wheel.record.get("tree") or wheel.path.parent.name,
        )

    def _importable(self, arm: Arm) -> Arm:
        """Enough for the matrix, with nothing compiled: the environment of the topics' tests."""
        environment = environment_for(self._tag(arm), self._index)
        root = environment.wheel_root
        about = f"the official wheel of {self._tag(arm)}"
        code = None
        if arm.kind == "fork":
            tree = self._snapshot.tree
            root = self._stack.enter_context(checked_out(environment, tree, f"accept-{arm.name}"))
            about = self._about_fork()
            code = tree.oid
        variables = {**os.environ, **environment.variables(root)}
        return replace(arm, variables=variables, python=(str(environment.python),), about=about, code=code)

    def prepare(self, arms: Sequence[Arm], profiles: Sequence[Profile], serves: bool) -> list[Arm]:
        require_no_other_vllm()
        arms = list(map(_with_serve, arms))
        # If one arm cannot serve, neither does: there would be nothing to compare.
        obstacles = (self._obstacle(arm, profiles) for arm in arms if arm.is_build and serves)
        obstacle = next(filter(None, obstacles), None)
        prepared = []
        for arm in arms:
            if arm.kind == "wheel" or (arm.is_build and serves and not obstacle):
                arm = self._installed(arm, profiles)
            elif arm.is_build:
                arm = self._importable(arm)
            prepared.append(replace(arm, cannot_serve=obstacle))
        return prepared
