"""Keeps secrets and this machine's folders out of what is written."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vllm_fork.accept.arms import Arm, flag_values
from vllm_fork.accept.profile import Profile
from vllm_fork.system.cache import cache_dir

_SECRET_NAME = re.compile(r"(?i)(^|_)(KEY|APIKEY|TOKEN|SECRET|PASSWORD|CREDENTIALS)$")
_LOGIN = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_SHORTEST_INHERITED = 8  # An inherited FOO_KEY=1 is no secret, and hiding each 1 would ruin the report.
# Runs are joined by these, and a weak key such as "default" must not change them.
_KEPT = ("name", "kind", "profile", "id", "size", "checks", "require")


class Censor:
    def __init__(self, arms: Iterable[Arm], profiles: Iterable[Profile]) -> None:
        arms, profiles = list(arms), list(profiles)
        inherited = {name: text for name, text in os.environ.items() if len(text) >= _SHORTEST_INHERITED}
        secrets = {arm.address.key or "" for arm in arms if arm.address}
        for variables in (inherited, *(arm.env for arm in arms), *(profile.env for profile in profiles)):
            secrets |= {text for name, text in variables.items() if _SECRET_NAME.search(name)}
        for words in (*(arm.words for arm in arms), *(profile.args for profile in profiles)):
            secrets |= {*flag_values(words, "--api-key"), *flag_values(words, "--hf-token")}
        hidden = dict.fromkeys(filter(None, secrets), "***")
        hidden |= {str(cache_dir()): "$CACHE", str(Path.home()): "~"}
        self._hidden = {text: shown for text, shown in hidden.items() if text != "/"}
        longest_first = sorted(self._hidden, key=len, reverse=True)
        self._pattern = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, longest_first))})(?![^\W_])")

    def clean(self, value: Any) -> Any:
        if isinstance(value, str):
            return _LOGIN.sub("***", self._pattern.sub(lambda found: self._hidden[found[0]], value))
        if isinstance(value, dict):
            return {key: each if key in _KEPT else self.clean(each) for key, each in value.items()}
        return [self.clean(each) for each in value] if isinstance(value, list | tuple) else value
