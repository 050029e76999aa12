"""What an export says of itself: the body, ruff's verdict, and the tests' output."""

import re
from pathlib import Path

import pytest

from support import fake_release
from support.releases import STOCK, A
from vllm_fork.testing.environment import is_built

TEMPLATE = ".github/PULL_REQUEST_TEMPLATE.md"
RUFF = {"pyproject.toml": '[tool.ruff.lint]\nselect = ["F", "I", "INP"]\n'}
SLOPPY = "import os\nimport sys\n\nX = {  'old':1}\n\n\ndef f():\n    return sys.argv\n"


def export(fork, *options, code=0):
    done = fork("export", "wanted", "--json", *options, code=code).json
    return done, Path(done["body"]).read_text()


def sections(body):
    _, *parts = re.split(r"(?m)^#+ (.*)\n", body)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize(
    ("headings", "why", "results"),
    [
        (["Motivation", "Modifications", "Result", "Details"], "Motivation", "Result"),
        (["Overview", "Claims", "Validation", "Details"], "Overview", "Validation"),
        (["Something new"], "Something new", "Something new"),
        ([], "Purpose", "Test Result"),
    ],
)
def test_the_body_has_the_shape_of_the_releases_own_template(fork, headings, why, results):
    template = (
        "".join(f"## {each}\r\n\r\n<!-- Say\r\n## it. -->\r\n" for each in headings) + "- [ ] A box\r\n"
    )
    fork.start(STOCK | {TEMPLATE: template} if headings else STOCK)
    issue = "Upstream-Issue: https://example.invalid/issues/1"
    fork.topic("wanted", A, "'up'", "'ok'", "Test: tests/test_a.py::test_b[a b]", issue)
    done, body = export(fork)
    found = sections(body)
    assert list(found) == [*(headings or ["Purpose", "Test Plan", "Test Result"]), "AI assistance"]
    assert found[why].startswith("\nWhy.\n\nRelated: [https://example.invalid/issues/1]")
    assert "not run: there is no test environment for v1.0" in found[results]
    assert "pytest 'tests/test_a.py::test_b[a b]'" in body
    assert body.endswith("- [ ] A box\n") == bool(headings)
    assert "<!--" not in body and "Topic:" not in body
    assert done["tests"]["stock"] is None and not is_built("v1.0")


def test_the_modifications_say_what_changes(fork):
    fork.start(STOCK | {TEMPLATE: "## Motivation\n## Modifications\n## Result\n"})
    fork.edit(A, "limit = 10", "limit = 11")
    fork.edit(A, "def health", "def is_up")
    fork.write("vllm/new.py", '"""Counts <things>."""\n')
    fork.git("add", "-A")
    fork.git("commit", "-qm", "Fix\n\nIt broke.\n\nNow it holds.\n\nTopic: wanted")
    found = sections(export(fork)[1])
    assert found["Motivation"].strip() == "It broke."
    assert found["Modifications"].strip().split("\n") == [
        "Now it holds.",
        "",
        "- `vllm/a.py`: changes `Scheduler.schedule`; adds `is_up`; removes `health`.",
        "- `vllm/new.py`: new. Counts &lt;things&gt;.",
    ]
    assert "why this does not duplicate an existing PR" in found["AI assistance"]


def test_a_message_stays_text_in_the_body(fork):
    fork.start(STOCK)
    fork.edit(A, "'up'", "'ok'")
    message = "Fix\n\n# Not a heading <think> *x*\n\n    ```\n\n- one\n  more\n- two\n\nTopic: wanted"
    fork.git("commit", "-qam", message)
    expected = "\n\\# Not a heading &lt;think&gt; \\*x\\*\n\n````\n```\n````\n\n- one more\n- two\n"
    assert sections(export(fork)[1])["Purpose"].startswith(expected)


@pytest.mark.parametrize(
    ("old", "new", "findings"),
    [
        ("sys.argv", "sys.argv[1:]", []),
        ("sys.argv", "sys.argv[ 1:]", [("ruff-format", 8)]),
        ("sys.argv", "sys.argv + missing", [("ruff-F821", 8)]),
        ("sys.argv", "[]", [("ruff-F401", 2)]),
    ],
)
def test_ruff_judges_what_the_topic_wrote_or_caused(fork, old, new, findings):
    fork.start(STOCK | RUFF | {A: SLOPPY})
    fork.topic("wanted", A, old, new)
    done, body = export(fork, code=int(bool(findings)))
    assert [(each["rule"], each["line"]) for each in done["findings"]] == findings
    assert f"on the changed lines: {'1 finding' if findings else 'passed'}." in body
    assert Path(done["patches"][0]).exists()


def test_ruff_sees_upstreams_packages(fork):
    fork.start(STOCK | RUFF)
    fork.write("vllm/new.py", "import torch\n\nfrom vllm.a import greet\n\ngreet(torch)\n")
    fork.write("vllm/loose/new.py", "X = 1\n")
    fork.commit("wanted")
    found = export(fork, code=1)[0]["findings"]
    assert [(each["rule"], each["path"]) for each in found] == [("ruff-INP001", "vllm/loose/new.py")]


def test_settings_that_ruff_cannot_read_are_not_a_pass(fork):
    fork.start(STOCK | {"pyproject.toml": "[tool.ruff]\nfrom-the-future = 1\n"})
    fork.topic("wanted", A, "'up'", "'ok'")
    done, body = export(fork)
    assert "from-the-future" in done["ruff_not_run"] and "Ruff was not run" in body


def test_with_an_environment_the_body_has_the_red_and_green_output(fork, tmp_path):
    fake_release.publish_release(fork.index)
    fake_release.publish_test_requirements(fork.index)
    fork("init", fake_release.TAG)
    fork.topic("other", "vllm/greeting.py", "'hi'", "'hello'")
    test = "import os, vllm.greeting\ndef test_three(tmp_path):\n"
    test += f"    assert vllm.double(3) == 6, 'at {tmp_path}/maths.py in %s' % tmp_path\n"
    fork.write("tests/test_double.py", test)
    fork.topic("wanted", "vllm/maths.py", "x + 2", "x * 2", "Test: tests/test_double.py")
    fork("test")
    done, body = export(fork)
    red, green = re.split(r"On v1.0.0 with this change: 1 passed in \d+\.\d\ds\.", body)
    assert re.search(r"without this change: 1 failed in (?!0\.00)\d+\.\d\ds", red) and "assert 5 == 6" in red
    assert f"commit {Path(done['patches'][-1]).read_text().split()[1]}" in green
    assert "at .../maths.py in .../test_three0" in red and str(tmp_path) not in body
    assert "tests/test_double.py::test_three PASSED" in green
    assert "left out on request" in export(fork, "--no-tests")[1]
    fork.amend("tests/test_double.py", "== 6", "== 6 and vllm.greeting.greet() == 'hello'")
    assert [each["rule"] for each in export(fork, code=1)[0]["findings"]] == ["topic-tests"]
