"""A run: every profile, boot and arm in order, written down after each step."""

import asyncio
import functools
import os
import secrets
import shlex
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import cast

from vllm_fork.accept import matrix
from vllm_fork.accept.arms import Arm
from vllm_fork.accept.checks import MATRIX, STEPS
from vllm_fork.accept.client import Client
from vllm_fork.accept.host import host_facts
from vllm_fork.accept.privacy import Redactor
from vllm_fork.accept.profile import LaunchSettings, Profile
from vllm_fork.accept.records import ProfileRecord, RunRecord, VisitRecord
from vllm_fork.accept.replies import Json
from vllm_fork.accept.runs import FORMAT, write_run
from vllm_fork.accept.server import free_ports, placeholders, started
from vllm_fork.accept.traffic import SIZES, Traffic, size_for
from vllm_fork.accept.visit import Visit, make_visits
from vllm_fork.progress import note

# Seconds of silence. A server that has just started may still have to compile.
_TIMEOUT_LAUNCHED = 300
_TIMEOUT_URL = 30
_NO_PYTHON = {
    "url": "It is a running server.",
    "command": "Its command does not show which Python has its vllm.",
}


@dataclass(frozen=True)
class MeasurementPlan:
    arms: Sequence[Arm]
    settings: LaunchSettings
    checks: Sequence[str]
    boots: int
    together: bool
    pin: str | None = None
    logs: Path | None = None
    at_once: int = 1  # Boots that start together.


def _describe(profile: Profile) -> ProfileRecord:
    env = [f"{name}={text}" for name, text in profile.env.items()]
    return {
        "name": profile.name,
        "digest": profile.digest,
        "model": profile.model,
        "env": env,
        "args": list(profile.args),
        "cold_kernel_cache": profile.cold_kernel_cache,
        "traffic": None,
    }


class Measurement:
    def __init__(self, plan: MeasurementPlan) -> None:
        self.plan = plan
        settings = plan.settings
        # A running server costs nothing to have up, and taking turns cancels drift.
        self._together = plan.together or plan.at_once > 1 or any(arm.address for arm in plan.arms)
        self._redactor = Redactor(plan.arms, settings.profiles)
        self._traffic: dict[str, Traffic] = {}
        self._run: RunRecord = {
            "format": FORMAT,
            "id": f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}",
            "pin": plan.pin,
            "note": settings.note,
            "host": host_facts(),
            "arms": [
                {"name": a.name, "kind": a.kind, "typed": a.typed, "about": a.about, "code": a.code}
                for a in plan.arms
            ],
            "profiles": [_describe(profile) for profile in settings.profiles],
            "together": self._together,
            "at_once": plan.at_once,
            "loads": [asdict(load) for load in settings.loads],
            "checks": list(plan.checks),
            "require": list(settings.require),
            "tolerance": settings.tolerance,
            "not_served": next((arm.cannot_serve for arm in plan.arms if arm.cannot_serve), None),
            "finished": False,
            "visits": [],
            "matrix": [None, None],
        }

    @property
    def run(self) -> RunRecord:
        """A copy without secrets."""
        return cast(RunRecord, self._redactor.clean(self._run))

    def take(self, folder: Path) -> None:
        plan = self.plan
        serves = not self._run["not_served"] and set(plan.checks) != {MATRIX}

        def save() -> None:
            write_run(folder, self.run)

        save()
        try:
            if serves:
                self._take_boots(save)
            if MATRIX in plan.checks:
                for side, arm in enumerate(plan.arms):
                    self._run["matrix"][side] = self._matrix(arm)
            self._run["finished"] = True
        finally:
            save()

    def _take_boots(self, save: Callable[[], None]) -> None:
        """Boots are the outer loop, so that an interrupted run has measured every profile."""
        plan = self.plan
        for first in range(0, plan.boots, plan.at_once):
            for profile in plan.settings.profiles:
                for launches in self._launches(first):
                    self._boot(profile, launches, save)
                    save()

    def _launches(self, first: int) -> list[list[tuple[int, int]]]:
        """The boot and side of the servers that are up together. The sides take turns to go first."""
        launches = []
        for boot in range(first, min(first + self.plan.at_once, self.plan.boots)):
            launches += [(boot, boot % 2), (boot, 1 - boot % 2)]
        return [launches] if self._together else [[launch] for launch in launches]

    def _matrix(self, arm: Arm) -> Json:
        if not arm.python:
            return {"error": _NO_PYTHON[arm.kind]}
        note(f"{arm.name}: the settings matrix")
        shared = self.plan.settings.shared
        _, model, flags = arm.launch_parts(shared)
        with tempfile.TemporaryDirectory(prefix="accept-") as scratch:
            fill = placeholders(arm, shared, 8000, Path(scratch))
            env = {name: fill(text) for name, text in (shared.env | arm.env).items()}
            return matrix.measure(
                self.plan.settings.combinations,
                python=arm.python,
                variables=arm.variables or os.environ,
                model=model,
                args=list(map(fill, flags)),
                env=env,
            )

    def _traffic_for(self, profile: Profile, tokens_per_second: float) -> Traffic:
        """Chosen at a profile's first boot, and then the same for both arms."""
        if profile.name not in self._traffic:
            size = size_for(tokens_per_second)
            chosen = self.plan.settings.traffic
            if size == "full" and any(arm.address for arm in self.plan.arms):
                size = "medium"  # Others may be using that server.
            self._traffic[profile.name] = traffic = replace(SIZES[chosen.get("size", size)], **chosen)
            self._run["profiles"][self.plan.settings.profiles.index(profile)]["traffic"] = asdict(traffic)
        return self._traffic[profile.name]

    def _boot(self, profile: Profile, launches: list[tuple[int, int]], save: Callable[[], None]) -> None:
        plan = self.plan
        visits = []
        with ExitStack() as stack:
            for (boot, side), port in zip(launches, free_ports(len(launches)), strict=True):
                arm = plan.arms[side]
                timeout = plan.settings.request_timeout
                label = f"{arm.name} ({profile.name}, {boot + 1} of {plan.boots})"
                record: VisitRecord = {"arm": side, "profile": profile.name, "boot": boot, "steps": {}}
                if arm.address:
                    note(f"{label}: calling {arm.typed}")
                    client = Client(arm.address, timeout or _TIMEOUT_URL)
                    visits.append(Visit(label, client, None, record, profile.model))
                else:
                    argv = [word.replace("{port}", str(port)) for word in arm.command(profile)]
                    note(f"{label}: starting {shlex.join(self._redactor.clean(argv))}")
                    log = plan.logs and plan.logs / f"{arm.name}-{profile.name}-{boot + 1}.log"
                    server = stack.enter_context(started(arm, profile, port, log))
                    client = Client(server.address, timeout or _TIMEOUT_LAUNCHED, server.log)
                    visits.append(Visit(label, client, server, record))
                client.loads = plan.settings.loads
                self._run["visits"].append(record)
            steps = [step for step in STEPS if set(step.checks) & set(plan.checks)]
            boot, _ = launches[0]
            if boot > 0 and all(arm.address for arm in plan.arms):
                steps = [step for step in steps if step.takes_turns]  # Only timings change between visits.
            traffic_for = functools.partial(self._traffic_for, profile)
            asyncio.run(make_visits(visits, steps, plan.settings.boot_timeout, traffic_for, save))
