"""`vllm serve` on the scripted executor of the topics' tests: scripted_vllm.py FOLDER serve [flags]."""

import json
import os
import sys
from pathlib import Path

CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Paris"}}\n</tool_call>'
# The script is chosen by the longest of these that the prompt holds.
SCRIPTS = {
    "": "The answer is four, and the plan is to say hello to the world.",
    "the tool.": f"<think>Plan it.</think>{CALL}",
    "the tool.<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>": CALL,
}


def main(folder, verb, *flags):
    os.environ.update(VLLM_TARGET_DEVICE="cpu", CUDA_VISIBLE_DEVICES="", HF_HUB_OFFLINE="1")
    os.environ.update(VLLM_WORKER_MULTIPROC_METHOD="fork", TOKENIZERS_PARALLELISM="false")
    from fork_support.executor import install
    from fork_support.model import END_TOKEN, make_model, register_model
    from tokenizers import Tokenizer
    from vllm.entrypoints.cli.main import main as vllm

    model = make_model(Path(folder, "model"))
    tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
    pace = {"tokens_per_step": [1], "step_delay": 0, "block_at_step": None}
    scripts = {
        when: {"token_ids": tokenizer.encode(x + END_TOKEN).ids, **pace} for when, x in SCRIPTS.items()
    }
    Path(folder, "scripts.json").write_text(json.dumps(scripts))
    register_model()
    install(Path(folder), async_scheduling=False)
    sys.argv = ["vllm", verb, model, "--served-model-name", "tiny", *flags]
    vllm()


if __name__ == "__main__":
    main(*sys.argv[1:])
