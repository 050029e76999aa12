"""Each check passes on healthy arms, fails on one that is broken on purpose, and knows its limits."""

import pytest

from support.fake_server import command
from vllm_fork.accept.checks import JUDGES

TIMED = {"throughput", "time-to-first-token", "token-gaps", "token-gaps-p99", "boot-time", "tokens-per-step"}
NEEDS_LOADS = {"decode-throughput"}  # It is shown to pass and to fail in test_loads.py.
FIRST_USE = {"first-request", "first-batch"}
BROKEN = [
    ("boot", "no-boot", "No available memory"),
    ("burst", "drops-one", "HTTP 503: Overloaded"),
    ("greedy-text", "other-weights", "not among the other's best"),
    ("greedy-text", "wrong-argmax", "no near-tie, 2 apart"),
    ("greedy-text", "unsteady", "B, whole against streamed"),
    ("greedy-text", "mute", "against ''"),
    ("seeded-text", "other-sampler", "the logprobs are equal, so the samplers differ"),
    ("seeded-text", "other-filter", "every filtered answer diverges at its first token"),
    ("seeded-text", "ignores-seeds", "the seed does not repeat"),
    ("chat-text", "other-template", "4 of 4 answers differ"),
    ("chat-text", "drops-chat-text", "B, whole against streamed"),
    ("chat-text", "no-template", "unlike A"),
    ("prefix-cache", "bad-residue", "11 tokens: token 1"),
    ("conversation-reuse", "dated-template", "B reused 0%"),
    ("conversation-reuse", "no-cache", "B reused 0%"),
    ("tool-calls", "loses-brace", "when streamed"),
    ("tool-calls", "no-tools", "unlike A"),
    ("tool-calls-thinking", "thinking-bug", "when streamed"),
    ("tool-calls-thinking", "never-thinks", "gives no reasoning"),
    ("prompt-progress", "bad-progress", "they end at 96 of 97"),
    ("prompt-progress", "no-progress", "unlike A"),
    ("image", "bad-image", "HTTP 400: cannot identify"),
    ("image", "blind", "no sign of the image"),
]


def test_healthy_arms_pass_all_that_one_boot_can_show(accept):
    accepted = accept(command("no-monitor"), command(), "--together", "--skip", "first-request,first-batch")
    assert accepted.having("pass") == {*JUDGES, "requests"} - TIMED - FIRST_USE - NEEDS_LOADS
    assert accepted.having("no-claim") == TIMED - {"tokens-per-step"}
    assert (
        "- `first-request`, `first-batch`: It was left out" in accepted.report.split("## Still unproven")[1]
    )


def test_every_check_is_shown_to_fail():
    others = TIMED | FIRST_USE | NEEDS_LOADS | {"kernel-compiles", "kv-pool"}
    assert {check for check, _, _ in BROKEN} | others == set(JUDGES)


@pytest.mark.parametrize(("check", "trait", "words"), BROKEN)
def test_a_broken_candidate_fails(accept, check, trait, words):
    accepted = accept(command(), command(trait), "--only", check, "--together")
    assert accepted.having("fail") - {"requests"} == {check}
    assert words in accepted.said(check)


def test_a_slow_candidate_fails_every_timed_check(accept):
    """It waits 2.5 s to boot and 100 ms for each token, where the baseline does not wait at all."""
    slow, only = command("slow", "slow-boot", "speculates", "poor-drafts"), ",".join(TIMED)
    accepted = accept(
        command("speculates"), slow, "--only", only, boots=2, profile="cold_kernel_cache = true"
    )
    assert accepted.having("fail") == TIMED
    assert [accepted["tokens-per-step"]["figures"][0][arm] for arm in "ab"] == [3, 2]
    for figure in accepted["throughput"]["figures"][:-1]:
        assert figure["b"] <= 10 * figure["width"]
    assert all(figure["b"] >= 100 for figure in accepted["time-to-first-token"]["figures"])


@pytest.mark.parametrize(("words", "status"), [([], "fail"), (["--together"], "no-claim")])
def test_a_smaller_pool_fails_unless_the_arms_booted_together(accept, words, status):
    accepted = accept(command(), command("small-pool"), "--only", "kv-pool", *words, boots=2)
    assert accepted["kv-pool"]["status"] == status
    assert "| KV pool | 4,000 (4,000 to 4,000) | 2,000 (2,000 to 2,000) | 0.500 |" in accepted.report


def test_a_stall_at_first_use_fails(accept):
    accepted = accept(command(), command("stalls"), "--only", "first-request,first-batch")
    assert accepted.having("fail") == FIRST_USE


def test_the_cost_of_any_first_batch_is_not_put_down_to_the_sampler(accept, tmp_path):
    accept(command(), command("tells-first-batch"), "--only", "first-batch", "--logs", tmp_path / "logs")
    logs = "".join(log.read_text() for log in (tmp_path / "logs").iterdir())
    assert "The first batch has temperature 0.0" in logs


def test_kernels_are_named_with_the_traffic_that_compiled_them(accept):
    accepted = accept(command("no-monitor"), command("compiles"), "--only", "kernel-compiles")
    assert accepted.having("fail") == {"kernel-compiles"}
    found = {(each["kernel"], each["traffic"]) for each in accepted["kernel-compiles"]["figures"]}
    assert found == {("_min_p_kernel", "alone"), ("_wide_kernel", "concurrent")}


def test_the_baselines_kernels_are_shown_and_a_silent_log_proves_nothing(accept):
    accepted = accept(command("compiles", "no-monitor"), command("no-monitor"), "--only", "kernel-compiles")
    assert accepted["kernel-compiles"]["status"] == "unproven"
    assert "| A | \\_min_p_kernel | alone | kernels |" in accepted.report


@pytest.mark.parametrize(
    ("check", "a", "b", "status", "words"),
    [
        ("greedy-text", "", "flips-once", "pass", "a near-tie, 0.01 apart"),
        ("greedy-text", "", "flips", "unproven", "too many to tell"),
        ("greedy-text", "mute", "mute", "pass", "4 of 4"),
        ("greedy-text", "mute bare", "mute bare", "unproven", "empty"),
        ("greedy-text", "unsteady", "", "unproven", "A does not repeat"),
        ("greedy-text", "unsteady", "unsteady", "fail", "B, whole against streamed"),
        ("greedy-text", "bare unsteady", "bare unsteady", "unproven", "A does not repeat"),
        ("greedy-text", "bare", "bare other-weights", "fail", "4 of 4 answers differ"),
        ("seeded-text", "", "other-edge", "no-claim", "top-p 0.95: A against B: token 6"),
        ("chat-text", "", "flips", "unproven", "a near-tie, 0.01 apart"),
        ("chat-text", "no-template", "no-template", "unproven", "chat template"),
        ("chat-text", "drops-chat-text", "drops-chat-text", "unproven", "A does not repeat"),
        ("tool-calls", "rambles", "rambles", "pass", "named with listed arguments"),
        ("tool-calls", "rambles", "rambles loses-brace", "fail", "when streamed"),
        ("prefix-cache", "bad-residue", "", "pass", "A, cold against cached"),
        ("prefix-cache", "", "coarse-hit", "fail", "no near-tie, 0.5 apart"),
        ("prefix-cache", "", "coarse-hit quantized", "pass", "B's cache is quantized"),
        ("prefix-cache", "", "crowded-hit quantized", "pass", "part at a near-tie"),
        ("prefix-cache", "", "bad-residue quantized", "fail", "differ from cold"),
        ("prefix-cache", "", "no-cache", "unproven", "was not hit"),
        ("prefix-cache", "", "misses-a-residue", "unproven", "was not hit by every"),
        ("prefix-cache", "bare", "bare tells-hits", "pass", "all 4 residues"),
        ("prefix-cache", "bare", "bare tells-hits made-up-hits", "unproven", "prompts that were new"),
        ("prefix-cache", "bare", "bare bad-residue", "fail", "differ from cold"),
        ("conversation-reuse", "no-cache", "no-cache", "unproven", "prefix caching on"),
        ("conversation-reuse", "no-template", "no-template", "unproven", "chat template"),
        ("tool-calls", "loses-brace", "", "pass", "A, named: calls"),
        ("tool-calls", "no-tools", "no-tools", "unproven", "--tool-call-parser"),
        ("tool-calls", "", "thinking-bug", "pass", "auto and named"),
        ("tool-calls-thinking", "never-thinks", "never-thinks", "unproven", "can think"),
        ("prompt-progress", "no-progress", "", "pass", "A sends none"),
        ("prompt-progress", "no-progress", "no-progress", "unproven", "sends no"),
        ("image", "text-only", "text-only", "unproven", "not a multimodal"),
        ("image", "blind", "blind", "unproven", "no sign"),
    ],
)
def test_verdicts_that_take_judgement(accept, url, check, a, b, status, words):
    accepted = accept(url(*a.split()), url(*b.split()), "--only", check)
    assert (accepted[check]["status"], words in accepted.said(check)) == (status, True), accepted.said(check)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    ("traits", "words"),
    [
        ("cuts-streams", "cut short"),
        ("cuts-streams bare", "ended before [DONE]"),
        ("no-done", "ended before [DONE]"),
        ("no-finish", "0 of 1 choices have a finish reason"),
        ("error-event", "EngineDeadError"),
        ("short", "7 tokens came, and 8 were asked for"),
        ("garbage", "malformed: '<html>'"),
    ],
)
def test_a_failed_request_on_either_arm_fails(accept, url, side, traits, words):
    arms = [url(), url()]
    arms[side] = url(*traits.split())
    accepted = accept(*arms, "--only", "greedy-text")
    assert accepted.having("fail") - {"boot"} == {"greedy-text", "requests"}
    assert words in accepted.said("greedy-text")


def test_a_hang_fails_once_and_ends_the_visit(accept, url):
    accepted = accept(url(), url("hangs"), "--only", "seeded-text,image", "--timeout", 2)
    assert "no answer for 2 s" in accepted.said("seeded-text")
    assert accepted["image"]["status"] == "unproven"


def test_a_crash_is_reported_with_the_log(accept):
    accepted = accept(command(), command("crashes"), "--only", "seeded-text,burst")
    assert "illegal memory access" in accepted.said("requests")
    assert "burst" not in accepted.having("pass")


def test_plain_servers_leave_the_rest_unproven(accept, url):
    accepted = accept(url("bare") + "/v1/", url("bare"))
    assert accepted.having("pass") == {"greedy-text", "seeded-text", "chat-text", "burst", "requests"}
    assert accepted.having("no-claim") == TIMED - {"boot-time", "tokens-per-step"}
    assert not accepted.having("fail")


def test_a_required_check_must_be_proven(accept, url):
    accepted = accept(url("text-only"), url("text-only"), "--only", "image", profile='require = ["image"]')
    assert accepted.having("fail") == {"image"}


def test_every_profile_must_boot(accept):
    profiles = "[profiles.good]\n[profiles.bad]\nargs = '--trait no-boot'"
    accepted = accept(command(), command(), "--only", "boot", profile=profiles)
    assert (accepted.having("pass"), accepted.having("fail")) == (
        {"good/boot", "good/requests"},
        {"bad/boot"},
    )
