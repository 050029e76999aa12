"""The few values that we read from vLLM's /metrics page."""

import math
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Metrics:
    page: str = ""

    def total(self, name: str) -> float | None:
        """A counter, summed over its labels."""
        found = re.findall(rf"^vllm:{name}(?:_total)?(?:\{{.*\}})? +(\S+)", self.page, re.MULTILINE)
        try:
            total = sum(map(float, found))
        except ValueError:
            return None
        return total if found and math.isfinite(total) else None

    def since(self, earlier: "Metrics", name: str) -> float | None:
        now = self.total(name)
        before = earlier.total(name)
        return None if now is None or before is None else now - before

    def cache_setting(self, name: str) -> str | None:
        found = re.search(rf'^vllm:cache_config_info.*[{{,] ?{name}="([^"]*)"', self.page, re.MULTILINE)
        return found[1] if found else None

    def cache_number(self, name: str) -> int | None:
        value = self.cache_setting(name) or ""
        return int(value) if re.fullmatch(r"[1-9][0-9]{0,15}", value) else None
