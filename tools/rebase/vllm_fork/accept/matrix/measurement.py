"""Starts the driver in an arm's Python, and turns its answer into what a run stores."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from vllm_fork.accept.matrix.readers import find_readers
from vllm_fork.accept.matrix.table import Matrix
from vllm_fork.system.process import NOT_STARTED, supervised
from vllm_fork.system.redaction import redacted, secrets_in

FORMAT = 1
START_SECONDS = 600
SECONDS_PER_COMBINATION = 2
LONGEST_COMBINATION_SECONDS = 180
_MAX_TEXT = 400

# Long enough for any usual --max-model-len, and with heads for up to eight GPUs.
_STAND_IN = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 4096,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "num_hidden_layers": 8,
    "max_position_embeddings": 262144,
    "vocab_size": 32000,
    "torch_dtype": "bfloat16",
}
_OFFLINE = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}


def measure(
    settings: Matrix,
    *,
    python: Sequence[str],
    variables: Mapping[str, str],
    model: str | None,
    args: Sequence[str],
    env: Mapping[str, str],
) -> dict[str, Any]:
    """`combinations` holds, in the matrix's order, an index into `outcomes`; so does `profile`."""
    started = time.monotonic()
    varied = [setting.name for setting in settings.settings if not setting.is_flag]
    with tempfile.TemporaryDirectory(prefix="vllm-fork-matrix-") as folder:
        scratch = Path(folder)
        (scratch / "model").mkdir()
        (scratch / "model/config.json").write_text(json.dumps(_STAND_IN))
        job = {
            "model": model,
            "stand_in": str(scratch / "model"),
            "args": list(args),
            "combinations": list(settings.combinations()) if settings.settings else [],
            "watched": varied,
            "at_once": min(os.cpu_count() or 1, 4),
            "seconds": LONGEST_COMBINATION_SECONDS,
            "answer": str(scratch / "answer.json"),
        }
        (scratch / "job.json").write_text(json.dumps(job))
        # With no address given, vLLM finds its own by opening a socket to a public one.
        environment = {"VLLM_HOST_IP": "127.0.0.1", **variables, **env, **_OFFLINE}
        environment["VLLM_CACHE_ROOT"] = str(scratch / "cache")
        tidy = partial(_tidy, scratch=scratch, secrets=secrets_in(args, env))
        patience = START_SECONDS + SECONDS_PER_COMBINATION * settings.size
        if failure := _run(python, environment, scratch, patience):
            return {"format": FORMAT, "error": tidy(failure)}
        answer = json.loads((scratch / "answer.json").read_bytes())
    kinds: dict[str, int] = {}
    numbers = [
        kinds.setdefault(json.dumps(_tidy_outcome(outcome, tidy)), len(kinds))
        for outcome in (answer["profile"], *answer["outcomes"])
    ]
    return {
        "format": FORMAT,
        **{key: answer[key] for key in ("vllm", "platform", "described_card", "stand_in", "read_by_imports")},
        "model": model,
        "settings": [[setting.label(value) for value in setting.values] for setting in settings.settings],
        "outcomes": list(map(json.loads, kinds)),
        "profile": numbers[0],
        "combinations": numbers[1:] or numbers,
        "variables": find_readers([*env, *varied], list(map(Path, answer["sources"]))),
        "seconds": round(time.monotonic() - started, 1),
        "cpu_seconds": round(answer["cpu_seconds"], 1),
    }


def _run(python: Sequence[str], environment: dict[str, str], scratch: Path, patience: float) -> str | None:
    """What went wrong, if anything."""
    argv: list[str | Path] = [*python, Path(__file__).with_name("driver.py"), scratch / "job.json"]
    try:
        with (scratch / "log").open("wb") as log, supervised(argv, environment, log) as process:
            code = process.wait(patience)
    except subprocess.TimeoutExpired:
        return f"vLLM gave no answer in {patience:g} s, and was stopped."
    except (OSError, ValueError) as error:
        return f"The arm's Python did not start: {error}."
    if code == 0 and (scratch / "answer.json").exists():
        return None
    said = (scratch / "log").read_text(errors="replace").strip().rpartition("\n")[2]
    if code == NOT_STARTED:
        return f"The arm's Python did not start: {said}."
    return f"The arm's Python ended with code {code} before it answered. {said}"


def _tidy(text: str, scratch: Path, secrets: set[str]) -> str:
    # A refusal may quote the command line, and reports get passed around.
    text = redacted(text.replace(f"{scratch}/", ""), secrets)
    text = re.sub(r" \[type=\w+, input_value=.*|For further information visit \S+| at 0x[0-9a-f]+", "", text)
    text = " ".join(text.split())
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}..."


def _tidy_outcome(outcome: dict[str, Any], tidy: Callable[[str], str]) -> dict[str, Any]:
    reason = {"reason": tidy(outcome["reason"])} if "reason" in outcome else {}
    return outcome | reason | {"deprecated": sorted({tidy(text) for text in outcome["deprecated"]})}
