"""The settings matrix on real vLLM: stock, and a copy of it that is broken on purpose."""

import json
import os
import random

import pytest

from vllm_fork.accept import matrix
from vllm_fork.testing.environment import environment_for

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("real_cache")]

TABLE = {
    "--kv-cache-dtype": ["not given", "fp8", "fp7"],
    "--enable-prefix-caching": [True, False],
    "--compilation-config": ["not given", {"cudagraph_copy_inputs": True}],
    "--disable-log-stats": [False],
    "VLLM_USE_V2_MODEL_RUNNER": ["not given", 0],
}
ARGS = ["--max-model-len", "4096", "--disable-log-stats", "-cc.mode=0"]
# It also refuses whatever comes second in a process, which shows any state that leaks.
BREAKAGE = """
_stock_create, _calls = EngineArgs.create_engine_config, []


def _create(self, *args, **kwargs):
    assert not _calls and "LEFT_BEHIND" not in os.environ
    assert self.disable_log_stats == (self.enable_prefix_caching is None), "The matrix turns it off."
    _calls.append(os.environ.setdefault("LEFT_BEHIND", "1"))
    logger.warning_once("--max-model-len is deprecated.")
    if self.kv_cache_dtype == "fp8" and self.enable_prefix_caching:
        raise ValueError("No prefix caching with fp8.")
    return _stock_create(self, *args, **kwargs)


EngineArgs.create_engine_config = _create
"""


def edited_copy(source, target, edits):
    """Links to everything but the edited files."""
    target.mkdir()
    for path in source.iterdir():
        inner = {
            name.partition("/")[2]: edit for name, edit in edits.items() if name.startswith(f"{path.name}/")
        }
        if inner:
            edited_copy(path, target / path.name, inner)
        elif path.name in edits:
            (target / path.name).write_text(edits[path.name](path.read_text()))
        elif path.name != "__pycache__":
            (target / path.name).symlink_to(path)


def by_settings(measured):
    labels = [[]]
    for values in measured["settings"]:
        labels = [[*before, value] for before in labels for value in values]
    return {
        frozenset(key): measured["outcomes"][n]
        for key, n in zip(labels, measured["combinations"], strict=True)
    }


def test_each_check_passes_on_stock_and_fails_on_a_broken_release(tmp_path):
    # The table is written for this release. While it is the pin, the topics' tests use the same environment.
    environment = environment_for("v0.36.0")

    def measure(root, table):
        variables = {**os.environ, **environment.variables(root)}
        variables.pop("VLLM_TARGET_DEVICE", None)
        measured = matrix.measure(
            matrix.parse(table, "test"),
            python=[str(environment.python)],
            variables=variables,
            model="absent/model",
            args=ARGS,
            env={"VLLM_LOG_BATCHSIZE_INTERVAL": "1", "NCCL_OF_OURS": "1", "VLLM_LOGGING_LEVEL": "ERROR"},
        )
        assert "error" not in measured
        return json.loads(json.dumps(measured))

    stock = measure(environment.wheel_root, TABLE)
    refusals, deprecations, variables = matrix.judge(stock, stock, ("old", "new"))
    assert (stock["platform"], stock["stand_in"]) == ("cuda", True)
    assert [check["status"] for check in (refusals, deprecations, variables)] == ["pass"] * 3
    assert refusals["summary"] == "new accepts 8 of 24 combinations; old refuses the other 16 too."
    assert [line.partition(" (")[0] for line in refusals["details"][:2]] == [
        "new refuses VLLM_USE_V2_MODEL_RUNNER=0",
        "new refuses --kv-cache-dtype fp7",
    ]
    assert deprecations["details"][0].startswith(
        """--compilation-config '{"cudagraph_copy_inputs":true}' ("""
    )
    assert variables["details"] == ["Not judged, because a library may read them: NCCL_OF_OURS."]

    package = environment.wheel_root / "vllm"
    name = "VLLM_LOG_BATCHSIZE_INTERVAL"
    readers = [p for p in package.rglob("*.py") if p.name != "envs.py" and name.encode() in p.read_bytes()]
    edits = {
        f"vllm/{p.relative_to(package)}": lambda text: text.replace(name, "VLLM_LOG_STATS_INTERVAL")
        for p in readers
    }
    edits["vllm/engine/arg_utils.py"] = lambda text: text + BREAKAGE
    edited_copy(environment.wheel_root, tmp_path / "broken", edits)
    chance = random.Random(1)
    shuffled = {
        key: chance.sample(TABLE[key], len(TABLE[key])) for key in chance.sample(list(TABLE), len(TABLE))
    }
    broken = measure(tmp_path / "broken", shuffled)

    # In another order, only what was broken on purpose has changed.
    before, after = by_settings(stock), by_settings(broken)
    for settings, outcome in after.items():
        if not {"--kv-cache-dtype fp8", "--enable-prefix-caching"} <= settings:
            assert outcome.get("reason") == before[settings].get("reason")
        assert "--max-model-len is deprecated." in outcome["deprecated"]

    in_order = [after[settings] for settings in before]
    broken |= {
        "settings": stock["settings"],
        "combinations": list(map(broken["outcomes"].index, in_order)),
    }
    refusals, deprecations, variables = matrix.judge(stock, broken, ("old", "new"))
    assert [check["status"] for check in (refusals, deprecations, variables)] == ["fail"] * 3
    assert refusals["details"][0] == (
        "new refuses --kv-cache-dtype fp8 with --enable-prefix-caching (4, of which old accepts 2): "
        "No prefix caching with fp8."
    )
    assert variables["details"][0] == f"{name}: new declares it, but no code uses it. old reads it."
