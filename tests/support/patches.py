"""Patches made on the spot, and importing them."""

import difflib
from pathlib import Path

from support.releases import MODULE, A

FIXED = MODULE.replace("limit = 10", "limit = 20")


def diff(old=MODULE, new=FIXED, names=(f"a/{A}", f"b/{A}"), context=3):
    return "".join(difflib.unified_diff(old.splitlines(True), new.splitlines(True), *names, n=context))


def put(name, content):

    file = Path(name)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def imported(fork, *words):
    return [topic["name"] for topic in fork("import", *words, "--json").json["topics"]]


def refused(fork, *words):
    state = fork.state()
    result = fork("import", *words, code=2)
    assert fork.state() == state
    return result.err
