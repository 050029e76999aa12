"""Why one of upstream's tests cannot run here, going by the words of its error."""

import re
from collections.abc import Mapping

from vllm_fork.testing.runner import Result

# As `driver` and `runner` word the tests that they skip.
_NOT_TRIED = re.compile(r"Not tried, since|Its file keeps crashing")
# The first that matches counts.
_WORDS = {
    "model": r"huggingface|hugging face|cached snapshot|offline|name resolution|no network|unreachable"
    r"|validation errors? for (Model|Speculative)Config|connect(ion)?error|vocab file|download",
    "gpu": r"gpu|cuda|nvidia|nvml|nccl|rocm|xpu|\btpu|\bsm_?\d|hopper|blackwell|triton|aiter|cutlass"
    r"|flash.?(infer|attn|attention|mla)|deep.?gemm|accelerator|compute capability|platform|x86"
    r"|vllm\._C|_OpNamespace",
    "package": r"ModuleNotFoundError|PackageNotFoundError|could not import|not installed|please install",
}
DESCRIPTIONS = {
    "model": "need a model, or another download",
    "gpu": "need a GPU, or kernels that the wheel lacks for this CPU",
    "package": "need another package",
    "crashed": "hang or crash",
    "skipped": "skip themselves for another reason",
    "failed": "fail for another reason",
}


def cause_of(result: Result) -> str:
    """A key of `DESCRIPTIONS`."""
    if result.outcome == "crashed":
        return "crashed"
    for cause, words in _WORDS.items():
        if re.search(words, result.text, re.IGNORECASE):
            return cause
    return "skipped" if result.outcome == "skipped" else "failed"


def causes_of(results: Mapping[str, Result]) -> dict[str, str]:
    """For one file's tests that did not pass. One that was not tried has the cause of the last that was."""
    causes = {}
    cause = "skipped"
    for name, result in results.items():
        if result.outcome == "passed":
            continue
        if not _NOT_TRIED.search(result.text):
            cause = cause_of(result)
        causes[name] = cause
    return causes
