"""Kernels that are compiled while serving, as vLLM's JIT monitor logs them."""

import bisect
import re
from collections import Counter
from dataclasses import replace

from vllm_fork.accept.checks.verdict import FAIL, PASS, UNPROVEN, ArmResults, CheckEvidence, Verdict, unique
from vllm_fork.accept.client import Client, NotOffered, RequestSpec, completion
from vllm_fork.accept.features import FEATURES, FILTERS
from vllm_fork.accept.replies import Json
from vllm_fork.accept.traffic import short_prompt, words
from vllm_fork.progress import count

_MONITOR_IS_ON = b"Kernel JIT monitor activated"
_COMPILE = re.compile(rb"(?:during inference: |Triton autotuning for function )([^\s(,]+)")
# Triton specialises on 1 and on multiples of 16, and launches are often sized by powers of two.
_WIDTHS = (2, 3, 5, 8, 16, 17, 32, 33, 64, 65)
_WIDTHS_OF_ONE_KIND = (2, 3, 5, 17, 33, 64)
_PROMPT_WORDS = (1, 16, 100, 700)
_TOKENS = 4


def _ask(feature: str, number: int, tokens: int) -> RequestSpec:
    return completion(short_prompt(number), tokens, **FEATURES[feature])


async def measure(client: Client) -> Json:
    """Each feature alone, then in batches of one kind and in mixed ones."""
    offered = []
    declined = {}
    for feature in (name for name in FEATURES if name not in client.traffic.without):
        try:
            await client.one(replace(_ask(feature, 0, _TOKENS), optional="."))
            offered.append(feature)
        except NotOffered as refusal:
            declined[feature] = str(refusal)
    found: Json = {"features": offered, "declined": declined, "left_out": client.traffic.without}
    if _MONITOR_IS_ON not in client.read_log():
        return found | {"widths": ()}  # Nothing would be learnt from the long sweep.
    for length in _PROMPT_WORDS:
        prompt = words(min(length, (client.max_length or 2048) // 8), (client.nonce, length))
        await client.one(completion(prompt, _TOKENS, **FILTERS["greedy"]))
    for width in _WIDTHS:
        # Lengths differ, so the batch passes through smaller sizes as it drains.
        for feature in (name for name in FILTERS if name in offered and width in _WIDTHS_OF_ONE_KIND):
            await client.send([_ask(feature, at, _TOKENS + width // 8 + at % 4) for at in range(width)])
        for first in range(0, len(offered), width):
            mixed = [offered[(first + at) % len(offered)] for at in range(width)]
            await client.send(
                [_ask(name, at, _TOKENS + width // 8 + at % 4) for at, name in enumerate(mixed)]
            )
    return found | {"widths": _WIDTHS}


def compiles_in_log(client: Client) -> Json:
    """Over the whole visit, each with the traffic that was running when it was logged."""
    log = client.read_log()
    offsets = [mark.offset for mark in client.marks]
    found: Counter[tuple[str, str, str]] = Counter()
    for line in _COMPILE.finditer(log, offsets[0] if offsets else len(log)):
        mark = client.marks[bisect.bisect_right(offsets, line.start()) - 1]
        name = line[1].decode(errors="replace").rstrip(".")
        found[name, "alone" if mark.width == 1 else "concurrent", mark.step] += 1
    kernels = [{"kernel": k, "traffic": t, "step": s, "times": n} for (k, t, s), n in found.items()]
    return {"monitored": _MONITOR_IS_ON in log, "kernels": kernels}


def _logs(side: ArmResults) -> list[Json]:
    return [visit["compiles"] for visit in side.visits if "compiles" in visit]


def _names(side: ArmResults) -> list[str]:
    return unique(each["kernel"] for log in _logs(side) for each in log["kernels"])


def judge(evidence: CheckEvidence) -> Verdict:
    a, b = evidence.sides
    b.require_launch()
    figures = [{"arm": s.name, **each} for s in evidence.sides for log in _logs(s) for each in log["kernels"]]
    rows = dict.fromkeys((f["arm"], f["kernel"], f["traffic"], f["step"]) for f in figures)
    tables = []
    if rows:
        tables.append([["Arm", "Kernel", "Traffic", "During"], *map(list, rows)])
    baseline = ""
    if any(log["monitored"] for log in _logs(a)):
        baseline = f" {a.name} compiled {len(_names(a))}."
    if names := _names(b):
        summary = f"{b.name} compiled {count(len(names), 'kernel')} while serving: {', '.join(names)}."
        return Verdict(FAIL, summary + baseline, [], tables, figures)
    sweeps = b.needed("kernels")
    if not all(log["monitored"] for log in _logs(b)):
        summary = f"{b.name}'s log does not say that the JIT monitor is on."
        return Verdict(UNPROVEN, summary + baseline, [], tables, figures)
    sweep = sweeps[0]
    details = [f"Sent alone and in batches of {', '.join(map(str, sweep['widths']))}:"]
    details[0] += f" {', '.join(sweep['features'])}."
    details += [f"Not sent, since {b.name} declines it: {x} ({why})" for x, why in sweep["declined"].items()]
    details += [f"Not sent, since the profile leaves it out: {name}" for name in sweep["left_out"]]
    return Verdict(PASS, f"{b.name} compiled no kernel while serving.{baseline}", details, tables, figures)
