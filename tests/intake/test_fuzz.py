"""The parsers on made-up and damaged input."""

import difflib
import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.git_upstream import GitUpstream
from support.patches import FIXED
from support.releases import STOCK, A
from vllm_fork.git.alternates import UnionStore
from vllm_fork.git.diff import BadPatch
from vllm_fork.git.objects import Store, is_safe_path
from vllm_fork.git.repo import Repo
from vllm_fork.intake.applier import Applier
from vllm_fork.intake.mail import read_letters
from vllm_fork.intake.matcher import SearchableFile
from vllm_fork.series.patch import tidy_author

TRICKY = [
    "",
    " ",
    "x",
    "y",
    "-- a/f",
    "++ b/f",
    "@@ -1 +1 @@",
    "-- ",
    "--",
    "\\ No",
    "diff --git a/f b/f",
    "é",
]
LINES = st.lists(st.sampled_from(TRICKY).map("{}\n".format), max_size=14)
PROSE = st.lists(
    st.sampled_from(["", "Words", "--- why", "---", "+++", "- a point", "@@", "diff it"]), max_size=5
)
PIECES = [
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b'"',
    b"\\",
    b"../",
    b"/",
    b"=?x?q?",
    b"-",
    b"+",
    b"@@",
    b"9" * 12,
    b"<",
    b" ",
]


@given(LINES, LINES, PROSE, st.integers(0, 3), st.sampled_from(["\n", "\r\n"]))
def test_any_diff_under_any_prose_gives_its_file(old, new, prose, context, ending):
    diff = "".join(difflib.unified_diff(old, new, "a/f", "b/f", n=context))
    [mail_patch] = read_letters("\n".join([*prose, diff]).replace("\n", ending).encode())
    hunks = [hunk for file in mail_patch.diff.files for hunk in file.hunks]
    patched = SearchableFile("f", "".join(old).encode()).patched(hunks, [hunk.start for hunk in hunks])
    assert patched == "".join(new).encode()


def damaged(data, dice):
    lines = data.splitlines(keepends=True)
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(len(lines))
        cut = dice.randint(0, len(lines[at]))
        lines[at : at + 1] = dice.choice(
            [
                [b""],
                [lines[at]] * 2,
                [lines[at], dice.choice(lines)],
                [lines[at][:cut], b"\n"],
                [lines[at][:cut] + dice.choice(PIECES) + lines[at][cut:]],
            ]
        )
    return b"".join(lines[: dice.choice([None, None, dice.randrange(len(lines))])])


@pytest.mark.parametrize(
    "command", [["format-patch"], ["format-patch", "--attach"], ["log", "-p", "--binary"]], ids=" ".join
)
def test_a_damaged_patch_is_refused_or_stays_in_the_tree(tmp_path, command):
    theirs = GitUpstream(tmp_path / "theirs", STOCK)
    base = theirs.head
    theirs.git("mv", "vllm/main.py", "vllm/é.py")
    (theirs.path / "vllm/link").symlink_to("a.py")
    theirs.commit("Fix é\n\nWhy.", {A: FIXED, "vllm/x.bin": "\0" * 9})
    theirs.git(*command, "-1", "--output=../mail")
    data, dice, applied = (tmp_path / "mail").read_bytes(), random.Random(6), 0
    tree = UnionStore(Store(Repo(theirs.path))).tree_of(base)
    for _ in range(1000):
        with suppress(BadPatch):
            for mail_patch in read_letters(damaged(data, dice)):
                assert tidy_author(mail_patch.author("unknown <> 0 +0000")).count("<") == 1
                after = Applier(tree, "vllm").run(mail_patch.diff.files).after
                assert all(map(is_safe_path, after.files()))
                applied += after != tree
    assert 100 < applied < 900
