"""Keeps secrets and this machine's folders out of what is written."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vllm_fork.accept.arms import Arm, api_keys
from vllm_fork.accept.profile import Profile
from vllm_fork.system.cache import cache_dir
from vllm_fork.system.redaction import redacted, secrets_in

_SHORTEST_INHERITED = 8  # An inherited FOO_KEY=true is no secret.
# Runs are joined by these, and a weak key such as "default" must not change them.
_KEPT = ("name", "kind", "profile", "id", "size", "checks", "require")


class Redactor:
    def __init__(self, arms: Iterable[Arm], profiles: Iterable[Profile]) -> None:
        inherited = {name: text for name, text in os.environ.items() if len(text) >= _SHORTEST_INHERITED}
        self._secrets = secrets_in([], inherited)
        launches = [(profile.args, profile.env) for profile in profiles]
        for arm in arms:
            launches.append((arm.words, arm.env))
            if arm.address and arm.address.key:
                self._secrets.add(arm.address.key)
        for argv, environment in launches:
            self._secrets.update(secrets_in(argv, environment), api_keys(argv, environment))
        self._folders = {str(cache_dir()): "$CACHE", str(Path.home()): "~"}
        self._folders.pop("/", None)

    def clean(self, value: Any) -> Any:
        if isinstance(value, str):
            return redacted(value, self._secrets, self._folders)
        if isinstance(value, dict):
            return {key: each if key in _KEPT else self.clean(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.clean(each) for each in value]
        return value
