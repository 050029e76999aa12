"""Three versions of some files, written as one text. See scenarios/README.md."""

import re
from pathlib import Path

import pytest

SCENARIOS = Path(__file__).parent / "scenarios"
MARKS = {
    "base": ("", "T-", "U-", "B-"),
    "topic": ("", "T+", "U-", "B+"),
    "upstream": ("", "T-", "U+", "B+"),
    "merged": ("", "T+", "U+", "B+", "M+"),
}


def scenarios(kind):
    for file in sorted(SCENARIOS.glob(f"{kind}-*.txt")):
        for chunk in re.split(r"(?m)^== ", file.read_text())[1:]:
            title, _, body = chunk.partition("\n")
            name, _, expected = title.partition(" => ")
            yield pytest.param(body.rstrip("\n"), expected, id=f"{file.stem}: {name}")


def files_of(body, version, newline="\n"):
    files = {}
    path = "vllm/a.py"
    for line in body.split("\n"):
        mark = line[:3].strip()
        if mark == "--":
            path = line[3:]
            continue
        is_kept = mark in MARKS[version] or (mark == "t+" and version == "topic")
        if is_kept or (mark == "u+" and version == "upstream"):
            files[path] = files.get(path, "") + line[3:] + newline
    return {path: text.encode() for path, text in files.items()}


def merged(merge, body, newline="\n"):
    base, topic, upstream = (files_of(body, version, newline) for version in ("base", "topic", "upstream"))
    gone = dict.fromkeys(base)
    return merge(base, gone | topic, gone | upstream)


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize(("body", "how"), list(scenarios("merges")))
def test_it_merges(merge, body, how, newline):
    result = merged(merge, body, newline)
    assert [conflict.reason for conflict in result.conflicts] == []
    for path, data in files_of(body, "merged", newline).items():
        assert result.tree.read(path).decode() == data.decode()
    notes = [f"{each.how} {each.block_change}" for each in result.placements]
    assert how in " ".join(notes)


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize(("body", "reason"), list(scenarios("stops")))
def test_it_stops(merge, body, reason, newline):
    result = merged(merge, body, newline)
    assert result.conflicts, [(each.how, each.block_change) for each in result.placements]
    assert reason in " ".join(conflict.reason for conflict in result.conflicts)
