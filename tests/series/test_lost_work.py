"""No command deletes or writes over a person's work without naming it and keeping a way back."""

import re
import subprocess

import pytest

from support.releases import STOCK, A, changed
from support.workspace import Workspace, git
from vllm_fork.system import toml


@pytest.fixture
def fork(fork):
    fork.start(STOCK, changed(("'up'", "'ok'")))
    fork.topic("first", A, "name.strip()", "name.strip().lower()")
    fork.topic("last", A, "queue.clear()", "queue.drain()")
    return fork


def kept(fork, result, path):
    return fork.git("show", re.search(r"git show (\S+):", result.err)[1] + f":{path}") + "\n"


def test_a_topic_that_save_deletes_is_named_before_and_after_and_kept(fork, tmp_path):
    patch, head = (fork.root / "topics/last.patch").read_text(), fork.head
    fork.git("checkout", "-qb", "trial", "HEAD~")
    assert fork("status").out.splitlines()[-2:] == [
        "The branch trial is checked out in engine/.",
        "engine/ lacks last, which `vllm-fork save` would delete from topics/.",
    ]
    assert "lacks last" in fork("publish", tmp_path / "out", code=2).err
    saved = fork("save")
    assert saved.err.splitlines()[:-1] == ["Deleted topics/last.patch."]
    assert kept(fork, saved, "topics/last.patch") == patch
    assert fork.git("for-each-ref", "--format=%(parent)", "refs/vllm-fork/replaced") == head


def test_force_names_and_keeps_only_what_a_person_changed(fork):
    for name, old in (("topics/first.patch", "Why."), ("UPSTREAM.md", "| Topic |")):
        (fork.root / name).write_text((fork.root / name).read_text().replace(old, f"Mine.\n{old}"))
    fork.edit(A, "drain", "flush")
    fork.git("commit", "-qa", "--amend", "--no-edit")
    saved = fork("save", "--force")
    assert saved.err.splitlines()[:-1] == [
        "Wrote over topics/first.patch.",
        "Wrote over text between the markers in UPSTREAM.md.",
    ]
    assert "Mine." in kept(fork, saved, "topics/first.patch")
    assert "Mine." in kept(fork, saved, "UPSTREAM.md")


def test_a_parked_patch_outlives_a_topic_of_its_name_and_the_topic_below_it(fork):
    series, parked = fork.root / "topics/series", fork.topics()["first.patch"]
    series.write_text(series.read_text().replace("first", "#first"))
    fork("checkout")
    fork.write("vllm/other.py", "")
    fork.commit("first")
    assert "topics/first.patch is not in topics/series" in fork("save", code=2).err
    fork.git("reset", "-q", "--hard", "v1.0")
    fork("save")
    assert series.read_text().endswith("#first.patch\n")
    assert fork.topics()["first.patch"] == parked


def test_save_folds_fixups_as_git_would(fork):
    fork.edit(A, ".lower()", ".casefold()")
    fork.git("commit", "-qa", "--fixup=HEAD~")
    fork.edit(A, "casefold()", "casefold().title()")
    fork.git("commit", "-qa", "--fixup=HEAD")
    fork.git("commit", "-q", "--allow-empty", "-m", "amend! Fix last\n\nDrain it\n\nTopic: last")
    unfolded = fork.head
    fork.git("-c", "sequence.editor=:", "rebase", "-qi", "--autosquash", "v1.0")
    by_git = fork.git("log", "--format=%T %s")
    fork.git("reset", "-q", "--hard", unfolded)
    assert "is not folded" in fork("publish", "out", code=2).err
    assert fork("save").err == "Folded fixups into first, last.\n"
    assert fork.git("log", "--format=%T %s") == by_git
    assert sorted(fork.topics()) == ["first.patch", "last.patch", "series"]


@pytest.mark.parametrize(
    ("message", "why"),
    [
        ("fixup! Fix first", "conflicts with another topic"),
        ("fixup! Fix", "could mean first or last"),
        ("fixup! Gone", "no topic below it"),
        ("squash! Fix last\n\nMore words.", "join the two messages"),
    ],
)
def test_a_fixup_that_needs_a_person_is_refused(fork, message, why):
    fork.edit(A, "drain", "flush")
    fork.git("commit", "-qam", message)
    before = fork.state()
    assert why in fork("save", code=2).err
    assert fork.state() == before


def test_half_a_rebase_is_not_published(fork, tmp_path):
    fork.git("-c", "sequence.editor=sed -i.bak 1s/pick/edit/", "rebase", "-qi", "v1.0")
    assert "A git rebase is under way" in fork("status").out
    assert "A git rebase is under way" in fork("publish", tmp_path / "out", code=2).err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("obstacle", "said"),
    [
        (lambda fork: fork.git("sparse-checkout", "set", "requirements"), "sparse checkout"),
        (lambda fork: fork.git("update-index", "--assume-unchanged", A), "marked assume-unchanged"),
        (lambda fork: fork.git("tag", "v2.0/mine"), "refs/tags/v2.0/mine"),
        (lambda fork: (fork.root / "ports").touch(), "ports is in the way"),
    ],
)
def test_a_port_that_could_not_finish_does_not_begin(fork, obstacle, said):
    obstacle(fork)
    before = fork.state()
    assert said in fork("v2.0", code=None).err
    assert fork("status", "--json").json["pin"] == "v1.0"
    assert fork.state() == before


def test_a_since_later_than_the_pin_never_retires_a_topic(fork):
    fork.topic("typo", A, "limit = 10", "limit = 11", "Since: v20.0")
    assert "later than the pin" in fork("check", code=1).out
    assert "would retire it" in fork("v2.0", code=2).err


def test_a_topic_kept_below_its_since_passes_check(fork):
    fork("v2.0")
    fork.topic("late", A, "limit = 10", "limit = 11", "Since: v2.0")
    fork("v1.0", "--keep", "late")
    fork("check")


def test_a_standalone_clone_with_crlf_line_ends_is_ported_and_keeps_them(fork, tmp_path):
    fork("publish", tmp_path / "out")
    git(tmp_path, "config", "--global", "core.autocrlf", "true")
    git(tmp_path, "clone", "-q", "out", "clone")
    clone = Workspace(tmp_path / "clone", fork.index)
    (clone.root / A).touch()
    clone("v2.0")
    assert b"return 'ok'\r\n" in (clone.root / A).read_bytes()
    assert "\r" not in git(clone.root, "show", f"HEAD:{A}")
    assert git(clone.root, "status", "--porcelain") == ""


@pytest.mark.parametrize("depth", [64, 1100])
def test_a_path_that_is_too_deep_is_refused_with_the_limit(fork, depth):
    blob = fork.git("rev-parse", f"HEAD:{A}")
    fork.git("update-index", "--add", "--cacheinfo", f"100644,{blob},{'d/' * depth}x")
    fork.git("commit", "-qm", "Deep")
    assert "the limit of 64 folders" in fork("save", code=2).err


@pytest.mark.parametrize(
    "key", ["a." * 40 + "a = 1", "[" + '"a" . ' * 40 + "a]", "x = {" + "'#'." * 40 + "a = 1}"]
)
def test_a_long_dotted_key_is_refused_and_dots_elsewhere_are_not(key):
    dots = "." * 99
    harmless = f'b = "\\"{dots}" # {dots}\nc = """\n{dots}""""\nd = [{"1.5, " * 99}]\n'
    assert toml.loads(harmless)["c"] == f'{dots}"'
    with pytest.raises(ValueError, match="more than 32 parts"):
        toml.loads(harmless + key)


@pytest.mark.parametrize(
    ("words", "code"),
    [("status >&-", 0), ("v9 2>&-", 2), ("--help >/dev/full", 4), ("v9 --json >/dev/full", 2)],
)
def test_a_closed_or_full_stream_gives_a_documented_exit_code(fork, words, code):
    done = subprocess.run(
        ["sh", "-c", f'"$@" {words}', "sh", *fork.command()], capture_output=True, text=True
    )
    assert done.returncode == code
    assert not re.search("Exception|Traceback|has a bug", done.stderr)


def test_a_port_names_and_keeps_a_record_that_a_person_wrote_in(fork):
    fork("v2.0")
    page = fork.root / "ports/v2.0.md"
    page.write_text(page.read_text() + "My notes.\n")
    assert "git show" not in fork("v1.0").err
    kept = fork("v2.0").err.partition("git show ")[2].partition("`")[0]
    assert fork.git("show", kept).endswith("My notes.")
