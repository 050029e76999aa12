#!/usr/bin/env python3
"""How far each KV cache format moves a model's predictions from those of a bfloat16 cache.

The formats are simulated, so this needs torch and transformers, but neither vLLM nor a GPU.
Every layer attends to the quantized history, so errors add up as they do in a server.
The text is the Python language reference that comes with Python, with codes hidden in it.
"""

import argparse
import random
import sys
from dataclasses import dataclass
from functools import partial
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from kv_formats import FORMATS, PAGE, Format
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

OWNERS = "Anna Boris Clara David Elena Felix Greta Hugo Irene Jonas Karin Louis Maria Nils Olga Peter"
SCORED_POSITIONS = 1024
# The target: at most this share of stock int4's KL.
TARGET = 0.5


@dataclass(frozen=True)
class Sample:
    ids: Tensor
    scored: Tensor  # Positions in the text, whose predictions are compared.
    answers: Tensor  # [codes, digits]: positions that predict a hidden code.


def make_sample(tokenizer: Any, length: int, seed: int) -> Sample:
    """Text with a code for each owner at even distances, then every code again in another order."""

    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False, verbose=False))

    rng = random.Random(seed)
    codes = [
        (encode(f"\nThe secret code of {owner} is "), encode(str(rng.randrange(10_000, 100_000))))
        for owner in OWNERS.split()
    ]
    sections = rng.sample(sorted(set(topics.values())), 40)
    text = encode(" ".join(" ".join(sections).split()))
    text_length = length - 1 - 2 * sum(len(question) + len(code) for question, code in codes)
    if not 0 < text_length <= len(text):
        sys.exit(f"The text cannot be made {length} tokens long. Try --tokens 2048.")
    ids = [tokenizer.bos_token_id]
    for piece, (question, code) in zip(
        torch.tensor(text[:text_length]).tensor_split(len(codes)), codes, strict=True
    ):
        ids += question + code + piece.tolist()
    scored = torch.linspace(2 * PAGE, len(ids) - 1, SCORED_POSITIONS).long().unique()
    answers = []
    for question, code in rng.sample(codes, len(codes)):
        ids += question
        answers.append([len(ids) - 1 + digit for digit in range(len(code))])
        ids += code
    return Sample(torch.tensor(ids), scored, torch.tensor(answers))


def key_offsets(keys: Tensor, size: float, theta: float) -> Tensor:
    """What a large bias in the key projection adds, as in Qwen2: it lies in the slowest rotary pairs."""
    _, length, channels = keys.shape
    pairs = torch.arange(channels // 2, device=keys.device)
    angles = torch.arange(length, device=keys.device)[:, None] * theta ** (-2 * pairs / channels)
    bias = size * (pairs >= channels // 2 - 2)
    return torch.cat([bias * angles.cos(), bias * angles.sin()], -1)


def attend(queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: Tensor | None = None) -> Tensor:
    return scaled_dot_product_attention(
        queries, keys, values, attn_mask=mask, is_causal=mask is None, scale=scale, enable_gqa=True
    )


def attend_with_side_pool(queries: Tensor, exact: list[Tensor], read: list[Tensor], scale: float) -> Tensor:
    keys, values = (x.clone() for x in exact)
    positions = torch.arange(queries.shape[2], device=queries.device)
    outputs = []
    for start in range(0, len(positions), PAGE):
        end = start + PAGE
        mask = positions[:end] <= positions[start:end, None]
        outputs.append(attend(queries[:, :, start:end], keys[:, :, :end], values[:, :, :end], scale, mask))
        if start > 0:
            keys[:, :, start:end], values[:, :, start:end] = (x[:, :, start:end] for x in read)
    return torch.cat(outputs, 2)


def attention(
    cache: Format | None,
    offset: float,
    layer: Any,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    _mask: object,
    scaling: float,
    **_: object,
) -> tuple[Tensor, None]:
    keys, values = keys.bfloat16().float(), values.bfloat16().float()
    if cache is None:
        return attend(queries, keys, values, scaling).transpose(1, 2), None
    # The offsets come off again after the cache, so the model and its reference stay the same.
    offsets = key_offsets(keys[0], offset, layer.config.rope_parameters["rope_theta"])
    read_keys, read_values = cache.read_back(queries[0], keys[0] + offsets, values[0])
    read = [(read_keys - offsets)[None], read_values[None]]
    if cache.has_side_pool:
        output = attend_with_side_pool(queries, [keys, values], read, scaling)
    else:
        output = attend(queries, read[0], read[1], scaling)
    return output.transpose(1, 2), None


def load_model(name: str, device: str) -> Any:
    """In float32, so that the cache is the only source of error."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.requires_grad_(False).to(device)


def logprobs(model: Any, ids: Tensor, positions: Tensor, cache: Format | None, offset: float = 0) -> Tensor:
    transformers.AttentionInterface.register("simulated", partial(attention, cache, offset))
    model.set_attn_implementation("simulated")
    output = model(ids[None].to(model.device), logits_to_keep=positions.to(model.device), use_cache=False)
    return output.logits[0].float().log_softmax(-1)


@dataclass
class Score:
    """Sums over the samples."""

    kl: float = 0
    agreement: float = 0
    retrieved: int = 0

    def add(self, sample: Sample, reference: Tensor, found: Tensor) -> None:
        text = len(sample.scored)
        self.kl += float((reference.exp() * (reference - found))[:text].sum(-1).mean())
        self.agreement += float((reference.argmax(-1) == found.argmax(-1))[:text].float().mean())
        digits = found[text:].argmax(-1).view_as(sample.answers).cpu()
        self.retrieved += int((digits == sample.ids[sample.answers + 1]).all(-1).sum())


def measure(model: Any, samples: list[Sample], names: list[str], offset: float) -> dict[str, Score]:
    scores = {name: Score() for name in ["bfloat16", *names]}
    for sample in samples:
        positions = torch.cat([sample.scored, sample.answers.flatten()])
        reference = logprobs(model, sample.ids, positions, None)
        scores["bfloat16"].add(sample, reference, reference)
        for name in names:
            scores[name].add(sample, reference, logprobs(model, sample.ids, positions, FORMATS[name], offset))
    return scores


def report(scores: dict[str, Score], samples: int) -> bool:
    """Print the table, and say whether the target is met."""
    print(f"{'format':25} {'bytes':>5} {'KL':>7} {'of int4':>7} {'top token':>9} {'codes':>7}")
    met = True
    for name, score in scores.items():
        size = FORMATS[name].bytes_per_token if name in FORMATS else 512
        share = score.kl / scores["int4_per_token_head"].kl
        line = f"{name:25} {size:5} {score.kl / samples:7.4f} {share:7.3f}"
        line += f" {score.agreement / samples:9.1%} {score.retrieved:3}/{16 * samples}"
        if name.startswith("int4_page_mean") and share > TARGET:
            met = False
            line += "  MISSED"
        print(line, flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=2048, help=f"a multiple of {PAGE}")
    parser.add_argument("--samples", type=int, default=1)
    parser.add_argument(
        "--offsets", type=float, nargs="+", default=[0, 100], help="add each to two rotary pairs of every key"
    )
    parser.add_argument("--formats", nargs="+", choices=list(FORMATS), default=list(FORMATS))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if args.tokens % PAGE or args.samples < 1:
        parser.error(f"--tokens must be a multiple of {PAGE}, and --samples at least 1")
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    samples = [make_sample(tokenizer, args.tokens, seed) for seed in range(args.samples)]
    names = list(dict.fromkeys(["int4_per_token_head", *args.formats]))
    model = load_model(args.model, args.device)
    met = []
    for offset in args.offsets:
        print(f"{args.model}, {args.samples} x {args.tokens} tokens, key offset {offset:g}")
        met.append(report(measure(model, samples, names, offset), args.samples))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
