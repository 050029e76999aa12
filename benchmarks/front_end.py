#!/usr/bin/env python3
"""The front end's CPU time for each streamed token, in two vLLM trees.

Run it with a Python that has vLLM's dependencies; it needs no GPU. A token goes through the real
output processor (detokenizer and stop strings) and parser, and is written as a chat chunk. HTTP is
left out: it costs both trees the same, and would hide a difference. Exits 1 if a target is missed.

A busy machine changes speed from second to second, so whatever is compared takes turns on one core, a
slice of tokens at a time: the two trees, and in each the end of a reply and the start of another.
"""

import argparse
import importlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

SLICE = 128
# The start and the end of a reply are this many slices each.
EDGE_SLICES = 16
TARGET = 1.10
# Flat means that the end of a reply costs at most this much of its start.
MAX_GROWTH = 1.25
# Where stock costs this many times as much, one round is enough, and more would take minutes.
FAR_SLOWER = 2
STOP = "\nUser:"
PROSE = 'The plan is to add two and two, so "the answer" is four (it\'s < 5).\nIt is more of the plan.\n\n'


class Case(NamedTuple):
    reasoning_parser: str | None
    tool_parser: str | None
    # Which part of the output is long: "reasoning" or "answer".
    part: str


CASES = [
    Case(None, None, "answer"),
    Case("qwen3", "qwen3_coder", "reasoning"),
    Case("qwen3", "qwen3_coder", "answer"),
    Case("deepseek_r1", None, "reasoning"),
    Case("step3", None, "reasoning"),
    Case(None, "hermes", "answer"),
    Case(None, "llama3_json", "answer"),
    Case(None, "pythonic", "answer"),
]


def load(path: str) -> Any:
    module, name = path.rsplit(".", 1)
    return getattr(importlib.import_module(module), name)


def output_ids(tokenizer: Any, case: Case, length: int) -> list[int]:
    """The stop string comes last, so that a request which has one pays for its match."""
    start, end = "", f"Four.{STOP}"
    if case.reasoning_parser and case.part == "reasoning":
        end = f"</think>{end}"
    elif case.reasoning_parser:
        start = "Hm.</think>"
    first, last = tokenizer.encode(start), tokenizer.encode(end)
    middle = itertools.islice(itertools.cycle(tokenizer.encode(PROSE)), length - len(first) - len(last))
    return [*first, *middle, *last]


def new_output_processor(tokenizer: Any, case: Case) -> Any:
    """As `AsyncLLM` sets it up."""
    processor = load("vllm.v1.engine.output_processor.OutputProcessor")(tokenizer, collect_stats=False)
    if hasattr(processor, "answer_stops"):
        config = SimpleNamespace(
            structured_outputs_config=SimpleNamespace(reasoning_parser=case.reasoning_parser),
            model_config=SimpleNamespace(hf_config=SimpleNamespace(model_type="llama")),
        )
        processor.answer_stops = load("vllm.v1.engine.reasoning_stops.AnswerStopsFactory")(config, tokenizer)
    return processor


def engine_request(prompt: list[int], case: Case, stop: bool) -> Any:
    kind = load("vllm.sampling_params.RequestOutputKind").DELTA
    params = load("vllm.SamplingParams")(stop=[STOP] if stop else None, output_kind=kind, max_tokens=None)
    unused = ("mm_features", "pooling_params", "lora_request", "cache_salt", "data_parallel_rank")
    return load("vllm.v1.engine.EngineCoreRequest")(
        request_id="r",
        external_req_id="r",
        prompt_token_ids=prompt,
        sampling_params=params,
        arrival_time=0.0,
        reasoning_parser_kwargs={} if case.reasoning_parser else None,
        **dict.fromkeys(unused),
    )


def stream(tokenizer: Any, case: Case, stop: bool, length: int) -> Iterator[float]:
    """Streams one reply, and yields the CPU seconds of each slice."""
    chat = importlib.import_module("vllm.entrypoints.openai.chat_completion.protocol")
    engine = importlib.import_module("vllm.v1.engine")
    tools = [{"type": "function", "function": {"name": "f"}}] if case.tool_parser else None
    request = chat.ChatCompletionRequest(messages=[], model="m", tools=tools)
    parser_cls = load("vllm.parser.ParserManager").get_parser(case.tool_parser, case.reasoning_parser, True)
    choice = load("vllm.entrypoints.openai.chat_completion.stream_processor.ChatStreamProcessor")(
        request,
        parser_cls and parser_cls(tokenizer, request.tools),
        enable_auto_tools=True,
        parser_cls=parser_cls,
    )
    prompt = tokenizer.encode("<|im_start|>assistant\n")
    processor = new_output_processor(tokenizer, case)
    processor.add_request(engine_request(prompt, case, stop), None)
    steps = [engine.EngineCoreOutput("r", [token]) for token in output_ids(tokenizer, case, length)]
    steps[-1].finish_reason = engine.FinishReason.LENGTH

    answer = []
    for start in range(0, length, SLICE):
        started = time.process_time()
        for step in steps[start : start + SLICE]:
            for result in processor.process_outputs([step]).request_outputs:
                output = result.outputs[0]
                delta, reason = choice.step(output.text, list(output.token_ids), output.finish_reason, prompt)
                if delta is not None:
                    part = chat.ChatCompletionResponseStreamChoice(index=0, delta=delta, finish_reason=reason)
                    chunk = chat.ChatCompletionStreamResponse(id="r", created=0, model="m", choices=[part])
                    chunk.model_dump_json(exclude_unset=True)
                    answer.append(delta.content or "")
        seconds = time.process_time() - started
        if start + SLICE == length and not "".join(answer).endswith("Four." if stop else STOP):
            raise RuntimeError(f"{case} ended with {''.join(answer)[-40:]!r}")
        yield seconds


def serve(fork: Path) -> None:
    """In a tree's process: each line names a reply, and gets the time of its next slice."""
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM logs to the standard output.
    sys.path.append(str(fork / "tests/fork"))
    with tempfile.TemporaryDirectory() as folder:
        tokenizer = load("vllm.tokenizers.get_tokenizer")(load("fork_support.make_model")(Path(folder)))
    # As a server with a tool parser does. Without one, nothing is counted.
    load("vllm.parser.metrics.init_parser_metrics")(model_name="m")
    for case in CASES:  # What is imported or compiled once is no cost of a token.
        list(stream(tokenizer, case, True, SLICE))
    load("gc.freeze")()  # As the server does before its first request.
    replies: dict[str, Iterator[float]] = {}
    for line in sys.stdin:
        job = json.loads(line)
        if job["slice"] == 0:
            replies[job["reply"]] = stream(tokenizer, CASES[job["case"]], job["stop"], job["length"])
        print(next(replies[job["reply"]]), file=results, flush=True)


class Tree:
    def __init__(self, root: Path, fork: Path) -> None:
        environment = os.environ | {
            "PYTHONHASHSEED": "0",
            "PYTHONPATH": str(root),
            "VLLM_TARGET_DEVICE": "cpu",
            "VLLM_NO_USAGE_STATS": "1",
        }
        command = [sys.executable, __file__, "--serve", str(root), str(fork)]
        self.process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def microseconds_per_token(self, job: dict[str, Any]) -> float:
        assert self.process.stdin is not None and self.process.stdout is not None
        print(json.dumps(job), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            sys.exit("A tree could not stream its reply; its error is above.")
        return float(line) * 1e6 / SLICE


@dataclass
class Costs:
    """One tree's slices in µs a token, in the order in which they were timed."""

    whole: list[float] = field(default_factory=list)
    first: list[float] = field(default_factory=list)
    last: list[float] = field(default_factory=list)


def measure(trees: list[Tree], job: dict[str, Any], rounds: int) -> tuple[Costs, Costs]:
    count = job["length"] // SLICE
    edge = max(count - EDGE_SLICES, 0)
    stock = Costs()
    fork = Costs()
    arms = list(zip(trees, (stock, fork), strict=True))
    for _ in range(rounds):
        for index in range(count):
            arms.reverse()  # Each goes first as often.
            for tree, costs in arms:
                costs.whole.append(tree.microseconds_per_token(job | {"reply": "long", "slice": index}))
            if index < edge:
                continue
            for tree, costs in arms:
                costs.last.append(costs.whole[-1])
                costs.first.append(
                    tree.microseconds_per_token(job | {"reply": "short", "slice": index - edge})
                )
        if sum(stock.whole) > FAR_SLOWER * sum(fork.whole):
            break
    return stock, fork


def ratio(costs: list[float], others: list[float]) -> float:
    """Of slices that were timed side by side. A median, since other work disturbs single slices."""
    return statistics.median(cost / other for cost, other in zip(costs, others, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stock", type=Path, help="a folder with the release's vllm/")
    parser.add_argument("fork", type=Path, help="a folder with the fork's vllm/ and tests/")
    parser.add_argument("--tokens", type=int, default=32768, help="the length of each reply")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="PARSER", help="only the cases with these parsers")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.fork)
        return 0
    if args.tokens < SLICE or args.tokens % SLICE or args.rounds < 1:
        parser.error(f"--tokens must be a multiple of {SLICE}, and --rounds at least 1")
    for folder in (args.stock / "vllm", args.fork / "vllm", args.fork / "tests/fork"):
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")

    known = {name for case in CASES for name in (case.reasoning_parser, case.tool_parser) if name}
    if not known.issuperset(args.only or ()):
        parser.error(f"--only takes these parsers: {', '.join(sorted(known))}")

    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    trees = [Tree(root.resolve(), args.fork.resolve()) for root in (args.stock, args.fork)]
    print("| Parsers | Long part | Stop | Stock, µs | Whole | Start | End | Stock's growth | Fork's growth |")
    print("|---|---|---|---|---|---|---|---|---|")
    worst = 0.0
    growth = 0.0
    for (number, case), stop in itertools.product(enumerate(CASES), (False, True)):
        if args.only and {case.reasoning_parser, case.tool_parser}.isdisjoint(args.only):
            continue
        stock, fork = measure(trees, {"case": number, "stop": stop, "length": args.tokens}, args.rounds)
        # A sum for the whole, so that work which is put off to one token counts.
        ratios = [
            sum(fork.whole) / sum(stock.whole),
            ratio(fork.first, stock.first),
            ratio(fork.last, stock.last),
        ]
        growths = [ratio(costs.last, costs.first) for costs in (stock, fork)]
        worst = max(worst, *ratios)
        growth = max(growth, growths[1])
        names = ", ".join(filter(None, (case.reasoning_parser, case.tool_parser))) or "none"
        cells = [names, case.part, "yes" if stop else "no", f"{statistics.mean(stock.whole):.0f}"]
        cells += [f"{value:.2f}" for value in ratios + growths]
        print(f"| {' | '.join(cells)} |", flush=True)
    for tree in trees:
        tree.process.communicate()
    print(f"\nThe fork's worst ratio to stock is {worst:.2f}; the target is {TARGET:.2f}.")
    print(f"Its end costs at most {growth:.2f} of its start; the target is {MAX_GROWTH:.2f}.")
    return int(worst > TARGET or growth > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
