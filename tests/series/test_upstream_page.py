import re

import pytest

from support.releases import STOCK

END = "<!-- End of the generated part. -->"


def add(fork, name, *trailers):
    fork.write(f"vllm/{name}.py", "")
    fork.commit(name, *trailers)


def test_the_page_opens_with_the_fixes_by_theme_and_the_defaults(fork):
    fork.start(STOCK)
    add(fork, "loose", "Usage: Pass `--loose`.")
    add(fork, "fast", "Theme: Speed <b>", "Limits: Only `fp8`.", "Limits: Not on\n  a CPU.")
    add(fork, "key", "Theme: Security", "Changes-Default: Every route needs the key.")
    add(fork, "tls", "Theme: security")
    fork("save")
    page = (fork.root / "UPSTREAM.md").read_text()
    assert re.findall(r"(?m)^(?:##|- ).*", page) == [
        "## What is fixed",
        "### Security",
        "- `key`: Fix key",
        "- `tls`: Fix tls",
        "### Speed &lt;b&gt;",
        "- `fast`: Fix fast",
        "### Other",
        "- `loose`: Fix loose",
        "## Defaults that differ from stock",
        "- `key`: Every route needs the key.",
        "## New flags and fields",
        "- `loose`: Pass `--loose`.",
        "## Limits",
        "- `fast`: Only `fp8`. Not on a CPU.",
        "## Upstream status and tests",
    ]
    fork("check")
    (fork.root / "UPSTREAM.md").write_text(page.replace("Not on", "Also on"))
    assert "stale" in fork("check", code=1).out


def test_a_theme_that_changes_only_tests_comes_after_the_fixes(fork):
    fork.start(STOCK)
    add(fork, "rig")
    fork.git("commit", "-q", "--amend", "-m", "[Test] Add a rig", "-m", "Topic: rig\nTheme: Support")
    add(fork, "key", "Theme: Security")
    fork("save")
    page = (fork.root / "UPSTREAM.md").read_text()
    assert re.findall(r"(?m)^### (.*)", page) == ["Security", "Support"]


def test_a_page_without_themes_stays_valid_for_topics_that_have_them(fork):
    fork.start(STOCK)
    add(fork, "key")
    fork("save")
    plain = (fork.root / "UPSTREAM.md").read_text()
    assert "| `key` | Fix key | Pending | none | upstream fixes it |" in plain
    fork.git("commit", "-q", "--amend", "--no-edit", "--trailer", "Theme: Security")
    fork("save")
    (fork.root / "UPSTREAM.md").write_text(plain)
    fork("check")


@pytest.mark.parametrize(
    "damage",
    [
        lambda page: page.replace(END, ""),
        lambda page: re.sub("<!-- Generated.*", "", page),
        lambda page: page.replace(END, "My notes") + page,
    ],
)
def test_a_marker_without_its_pair_is_named_and_the_page_stays(fork, damage):
    fork.start(STOCK)
    file = fork.root / "UPSTREAM.md"
    file.write_text(page := damage(file.read_text()) + "\nMore notes\n")
    assert "has lost its pair" in fork("save", code=2).err
    assert "has lost its pair" in fork("check", code=1).out
    assert file.read_text() == page
