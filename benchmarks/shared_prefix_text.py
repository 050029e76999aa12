#!/usr/bin/env python3
"""Greedy text with shared prefixes, on real weights: each FORK against STOCK.

Each is a whole `vllm serve` command, and all are up at once. 64 requests share a system prompt, and in two
groups a document: about 6,000 tokens of this project's manual in all.
"""

import argparse
import json
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HOME = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(HOME / "tools/rebase"))

from servers import GREEDY, Json, Server, compare, servers  # noqa: E402

QUESTIONS = [
    f"{opening} {subject}?"
    for opening in ("What is", "Why would I want", "How do I check", "What can go wrong with")
    for subject in ("a topic", "a port", "a pin", "a wheel", "a scan", "a profile", "a record", "a cut")
]


def page(name: str, characters: int) -> str:
    return (HOME / "docs" / name).read_text(encoding="utf-8")[:characters]


def answers(server: Server) -> list[list[Json]]:
    def ask(document: str, question: str) -> list[Json]:
        messages = [
            {"role": "system", "content": page("accept.md", 14000)},
            {"role": "user", "content": f"{page(document, 6000)}\n\n{question}"},
        ]
        body = GREEDY | {"messages": messages, "max_tokens": 256, "ignore_eos": True}
        [choice] = json.loads(server.call("/v1/chat/completions", body))["choices"]
        return list(choice["logprobs"]["content"])

    requests = [(document, question) for document in ("porting.md", "scan.md") for question in QUESTIONS]
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(ask, *zip(*requests, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stock", metavar="STOCK", type=shlex.split)
    parser.add_argument("forks", metavar="FORK", type=shlex.split, nargs="+")
    parser.add_argument(
        "--logs", type=Path, default=Path("build/shared-prefix"), help="for the servers' logs"
    )
    args = parser.parse_args()
    forks = {f"fork-{number}": command for number, command in enumerate(args.forks, 1)}
    with servers({"stock": args.stock} | forks, args.logs) as started:
        baseline = answers(started["stock"])
        for name in forks:
            server = started[name]
            verdicts = compare(baseline, answers(server))
            reads, saved = server.total("shared_prefix_reads"), server.total("shared_prefix_saved_reads")
            preempted = server.total("num_preemptions")
            print(f"{name}: {verdicts}; {saved:.0f} of {reads:.0f} reads saved; {preempted:.0f} preempted")


if __name__ == "__main__":
    main()
