#!/usr/bin/env python3
"""A running int4_page_mean server's logprobs against those of the format's simulation.

They cannot be equal. One rounding that falls the other way changes a code by a whole step, and with it
the codes of later layers. So the server must be as close to an exact cache as the simulation is.
"""

import argparse
import sys

import torch
import transformers
from kv_formats import FORMATS, PAGE
from kv_quality import load_model, logprobs, make_sample
from kv_serving import complete
from torch import Tensor

PROMPT_TOKENS, GENERATED_TOKENS, ANSWERS = 2048, 3 * PAGE, 4
TOLERANCE = 1.25


def served(url: str, prompt: list[int], tokens: int, seed: int) -> tuple[Tensor, Tensor]:
    """All the ids, and the logprob of each but the first."""
    asked = {"prompt_logprobs": 0, "logprobs": 0, "return_token_ids": True}
    choice = complete(url, prompt=prompt, max_tokens=tokens, temperature=1, seed=seed, **asked)["choices"][0]
    pairs = zip(prompt[1:], choice["prompt_logprobs"][1:], strict=True)
    found = [top[str(token)]["logprob"] for token, top in pairs] + choice["logprobs"]["token_logprobs"]
    return torch.tensor(prompt + choice["token_ids"]), torch.tensor(found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = load_model(args.model, args.device)

    def simulated(ids: Tensor, name: str | None) -> Tensor:
        found = logprobs(model, ids[:-1], torch.arange(len(ids) - 1), FORMATS[name] if name else None)
        return found.cpu().gather(1, ids[1:, None])[:, 0]

    missed = False
    cases = {"int4_page_mean": (PROMPT_TOKENS, 1), "int4_page_mean-generated": (PAGE, GENERATED_TOKENS + 1)}
    for name, (prompt_tokens, tokens) in cases.items():
        errors = []
        for seed in range(ANSWERS):
            prompt = make_sample(tokenizer, PROMPT_TOKENS, seed).ids[:prompt_tokens].tolist()
            ids, found = served(args.url, prompt, tokens, seed)
            errors.append(torch.stack([found, simulated(ids, name)]) - simulated(ids, None))
        server, simulation = both = torch.cat(errors, 1)
        print(
            f"{name}: mean error of a logprob {server.abs().mean():.4f} served, "
            f"{simulation.abs().mean():.4f} simulated, {(server - simulation).abs().mean():.4f} between. "
            f"Correlation of the errors {both.corrcoef()[0, 1]:.2f}"
        )
        missed |= not server.abs().mean() <= TOLERANCE * simulation.abs().mean()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
