"""Reports on the prefill, which the topic `prompt-progress` streams on request."""

from vllm_fork.accept.checks.verdict import FAIL, PASS, CheckEvidence, Verdict
from vllm_fork.accept.client import Client, completion
from vllm_fork.accept.replies import Json
from vllm_fork.accept.traffic import GREEDY, words
from vllm_fork.progress import count


async def measure(client: Client) -> Json:
    length = min(32 * client.traffic.tokens, (client.max_length or 2048) // 8)
    prompt = f"{client.nonce} {words(length, 'progress')}"
    reply = await client.one(completion(prompt, 2, return_progress=True, **GREEDY))
    return {"prompt_tokens": reply.prompt_tokens, "reports": reply.progress}


def _fault(boot: Json) -> str | None:
    reports = boot["reports"]
    if not reports:
        return "they are missing after some boots"
    if any(type(report.get(key)) is not int for report in reports for key in ("total", "processed")):
        return "they lack total or processed"
    processed = [report["processed"] for report in reports]
    total = boot["prompt_tokens"] or reports[0]["total"]
    if any(report["is_late"] for report in reports):
        return "one came after the first token"
    if processed != sorted(processed):
        return f"they go backwards: {processed}"
    if processed[-1] != total or any(report["total"] != total for report in reports):
        return f"they end at {processed[-1]} of {reports[-1]['total']}, and the prompt has {total} tokens"
    return None


def judge(evidence: CheckEvidence) -> Verdict:
    a, b = evidence.sides
    boots = b.needed("prompt-progress")
    baseline = a.data("prompt-progress")
    baseline_has_it = any(boot["reports"] for boot in baseline)
    if not any(boot["reports"] for boot in boots):
        return evidence.lacking("sends no prompt progress", baseline_has_it)
    if fault := next(filter(None, map(_fault, boots)), None):
        return Verdict(FAIL, f"{b.name}'s reports are wrong: {fault}.")
    reports = boots[0]["reports"]
    summary = f"{b.name} sent {count(len(reports), 'report')} on a prompt of {reports[-1]['total']:,} tokens."
    if baseline and not baseline_has_it:
        summary += f" {a.name} sends none."
    return Verdict(PASS, summary)
