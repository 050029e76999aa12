"""Streamed tool calls against unstreamed ones, with thinking off and on."""

import json
from typing import Any

from vllm_fork.accept.checks.verdict import FAIL, PASS, UNPROVEN, ArmResults, CheckEvidence, Verdict, unique
from vllm_fork.accept.client import Client, NotOffered, chat
from vllm_fork.accept.replies import Json, Reply

_NAME = "get_weather"
_PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Tokyo"]}},
    "required": ["city"],
    "additionalProperties": False,
}
_FUNCTION = {
    "name": _NAME,
    "description": "The weather in a city.",
    "parameters": _PARAMETERS,
    "strict": True,
}
# A schema lets whitespace go on for ever, and random weights do just that. Listed values leave no room.
_SPELT_OUT = _FUNCTION | {"parameters": _PARAMETERS | {"enum": [{"city": "Paris"}, {"city": "Tokyo"}]}}
_NAMED = {"type": "function", "function": {"name": _NAME}}
_LAST_RESORT = "named with listed arguments"
_CHOICES = {"named": (_NAMED, _FUNCTION), "auto": ("auto", _FUNCTION), _LAST_RESORT: (_NAMED, _SPELT_OUT)}
_QUESTION = [{"role": "user", "content": "What is the weather in Paris? Use the tool."}]


def _kept(reply: Reply) -> Json:
    return {
        "calls": [call | {"id": bool(call["id"])} for _, call in sorted(reply.calls.items())],
        "content": reply.text.strip(),
        "reasoning": reply.reasoning.strip(),
        "finish": reply.finishes.get(0),
        "prompt_tokens": reply.prompt_tokens,
    }


async def _case(client: Client, choice: str, thinking: bool) -> Json:
    case: Json = {"choice": choice, "thinking": thinking}
    tool_choice, function = _CHOICES[choice]
    for form in ("whole", "streamed"):
        is_moot = "whole" in case and _is_cut(case)  # The stream then only has to work.
        ask = chat(
            _QUESTION,
            8 if is_moot else client.traffic.chat_tokens,
            stream=form == "streamed",
            optional="tool|schema",
            tools=[{"type": "function", "function": function}],
            tool_choice=tool_choice,
            chat_template_kwargs={"enable_thinking": thinking, "thinking": thinking},
            cache_salt=f"{client.nonce}-{choice}-{thinking}-{form}",  # Both cold, so both round alike.
        )
        case[form] = _kept(await client.one(ask))
    return case


async def measure(client: Client) -> list[Json]:
    cases: list[Json] = []
    refusal = None
    for choice in _CHOICES:
        if choice == _LAST_RESORT and not (cases and _is_cut(cases[0])):
            break
        try:
            cases += [await _case(client, choice, thinking) for thinking in (False, True)]
        except NotOffered as error:
            refusal = error
    if refusal and not cases:
        raise refusal
    return cases


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments


def _is_cut(case: Json) -> bool:
    return bool(case["whole"]["finish"] == "length")


def _fault(case: Json) -> str | None:
    whole, streamed = (
        reply | {"calls": [(call["name"], _parsed(call["arguments"])) for call in reply["calls"]]}
        for reply in (case["whole"], case["streamed"])
    )
    for key in ("calls", "content", "reasoning", "finish"):
        if whole[key] != streamed[key]:
            return f"{key}: {str(whole[key])[:120]!r} when whole, {str(streamed[key])[:120]!r} when streamed"
    if not all(call["id"] for form in ("whole", "streamed") for call in case[form]["calls"]):
        return "a call has no id"
    for name, arguments in whole["calls"]:
        if not isinstance(arguments, dict):
            return f"the arguments are not a JSON object: {str(arguments)[:120]!r}"
        if case["choice"] != "auto" and name != _NAME:
            return f"it calls {name!r}, and {_NAME} was named"
    return None


def _cases(side: ArmResults, thinking: bool) -> list[Json]:
    return [case for boot in side.data("tool-calls") for case in boot if case["thinking"] == thinking]


def _calls(cases: list[Json]) -> set[str]:
    return {case["choice"] for case in cases if case["whole"]["calls"] and not _is_cut(case)}


def _thinks(cases: list[Json]) -> bool:
    return any(case["whole"]["reasoning"] for case in cases)


def _judge(evidence: CheckEvidence, thinking: bool) -> Verdict:
    a, b = evidence.sides
    b.needed("tool-calls")
    theirs = _cases(a, thinking)
    ours = _cases(b, thinking)
    faults = [
        unique(
            f"{side.name}, {c['choice']}: {fault}" for c in cases if not _is_cut(c) and (fault := _fault(c))
        )
        for side, cases in ((a, theirs), (b, ours))
    ]
    details = faults[0] + faults[1]
    if faults[1]:
        return Verdict(FAIL, f"{b.name}'s streamed and whole replies differ, or hold a broken call.", details)
    if theirs and _thinks(ours) != _thinks(theirs) and _thinks(ours) != thinking:
        return evidence.lacking("gives no reasoning" if thinking else "reasons with thinking off", True)
    if not _calls(ours):
        cut = " within traffic.chat_tokens" if any(map(_is_cut, ours)) else ""
        return evidence.lacking(f"made no tool call{cut}", bool(_calls(theirs)))
    lengths = {case["whole"]["prompt_tokens"] for case in ours if case["choice"] in _calls(ours)}
    otherwise = {case["whole"]["prompt_tokens"] for case in _cases(b, not thinking)}
    if thinking and not _thinks(ours) and lengths <= otherwise:
        return Verdict(UNPROVEN, f"The calls are right, but nothing shows that {b.name} can think.", details)
    choices = " and ".join(sorted(_calls(ours)))
    return Verdict(PASS, f"{b.name}'s streamed calls equal its whole ones (tool choice: {choices}).", details)


def judge_without_thinking(evidence: CheckEvidence) -> Verdict:
    return _judge(evidence, thinking=False)


def judge_with_thinking(evidence: CheckEvidence) -> Verdict:
    return _judge(evidence, thinking=True)
