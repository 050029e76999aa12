"""Two people's work on one release."""

import shutil

import pytest

from support.releases import STOCK, A, resolve
from support.team import Team
from support.workspace import git

TOPICS = ["greet", "limit", "health"]


def outcomes(report):
    return {each["name"]: each["outcome"] for each in report["topics"] if each["outcome"] != "unchanged"}


def add(fork, name, *trailers, text="X = 1\n"):
    fork.write(f"vllm/{name}.py", text)
    fork.commit(name, *trailers)
    fork("save")


def clash(team):
    return team.merge(
        lambda: team.edit("limit", A, "limit = 11", "limit = 12"),
        lambda: team.edit("limit", A, "limit = 11", "limit = 13"),
        code=3,
    )


@pytest.mark.parametrize(
    ("command", "last"),
    [
        (["merge", "theirs"], ["commit"]),
        pytest.param(["merge", "--squash", "theirs"], ["commit"], marks=pytest.mark.slow),
        (["rebase", "theirs"], ["rebase", "--continue"]),
        pytest.param(["rebase", "--apply", "theirs"], ["rebase", "--continue"], marks=pytest.mark.slow),
        (["cherry-pick", "theirs"], ["cherry-pick", "--continue"]),
    ],
)
def test_edits_to_two_topics_in_one_file(team, fork, command, last):
    team.diverge(lambda: team.edit("greet", A, '"hi "', '"hey "'), lambda: team.edit("limit", A, "11", "12"))
    assert team.conflicts(*command)
    assert outcomes(fork("merge", "--json").json) == {"greet": "edited", "limit": "edited"}
    clone = team.finish(*last)
    assert b'+    greeting = "hey "' in clone.topics()["greet.patch"]
    assert b"+        limit = 12" in clone.topics()["limit.patch"]


@pytest.mark.slow
def test_a_revert(team, fork):
    team.edit("greet", A, '"hi "', '"hey "')
    team.commit()
    team.edit("limit", A, "11", "12")
    team.commit()
    assert team.conflicts("revert", "HEAD~")
    fork("merge")
    text = team.finish("revert", "--continue").read(A)
    assert '"hi "' in text and "limit = 12" in text


def test_every_command_points_to_merge(team, fork):
    team.diverge(lambda: add(fork, "mine"), lambda: add(fork, "yours"))
    assert team.conflicts("merge", "theirs")
    before = fork.files()
    for command in ("status", "check", "checkout --force", "save --force", "v2.0", "test", "undo", "wheel"):
        assert " merge`" in fork(*command.split(), code=2).err, command
    assert fork.files() == before
    fork("merge")
    team.finish()
    assert team.names() == [*TOPICS, "mine", "yours"]


def test_two_edits_to_one_topic_and_its_message(team, fork):
    def ours():
        team.edit("limit", A, "11", "12")
        team.reword("limit", "Topic: limit", "Topic: limit\nLimits: Mine.")

    def theirs():
        team.edit("limit", A, "queue.clear()", "del queue[:]")
        team.reword("limit", "Status: Pending", "Status: Denied\nLimits: Yours.")

    assert outcomes(team.merge(ours, theirs)) == {"limit": "combined"}
    patch = team.finish().topics()["limit.patch"].decode()
    assert all(text in patch for text in ("= 12", "del queue", "Denied", "Mine.", "Yours."))
    assert "Pending" not in patch


def test_a_real_conflict_stops_with_markers(team, fork):
    assert clash(team)["stop"] == {"topic": "limit", "why": "both sides edited it", "conflicts": [A]}
    marked = (
        "<<<<<<< ours\n        limit = 12\n||||||| base\n        limit = 11\n=======\n        limit = 13\n"
    )
    assert marked in fork.read(A)
    assert "markers" in fork("merge", code=3).err
    assert "merge --abort" in fork("save", "--force", code=2).err
    resolve(fork, "        limit = 14")
    assert outcomes(fork("--continue", "--json").json) == {"limit": "resolved"}
    assert "limit = 14" in team.finish().read(A)
    assert fork.git("for-each-ref", "refs/vllm-fork/merge") == ""


@pytest.mark.slow
def test_giving_up_keeps_what_was_done_at_the_stop(team, fork):
    clash(team)
    resolve(fork, "        limit = 14")
    team.git("merge", "--abort")
    fork("merge", "--abort")
    assert "limit = 14" in fork.git("show", f"refs/vllm-fork/aborted:{A}")
    assert "limit = 12" in fork.read(A)
    fork("check")


@pytest.mark.slow
def test_a_conflict_in_the_message_is_a_file_to_resolve(team, fork):
    report = team.merge(lambda: team.rename("limit", "cap"), lambda: team.rename("limit", "most"), code=3)
    assert report["stop"]["conflicts"] == ["TOPIC_MESSAGE"]
    resolve(fork, "Topic: bound", "TOPIC_MESSAGE")
    fork("merge")
    assert not (team.finish().engine / "TOPIC_MESSAGE").exists()
    assert team.names() == ["greet", "bound", "health"]


@pytest.mark.slow
def test_a_rename_takes_the_other_sides_edit_and_dependents(team, fork):
    def theirs():
        team.edit("limit", A, "11", "12")
        add(fork, "more", "Depends-On: limit")

    team.merge(lambda: team.rename("limit", "cap"), theirs)
    topics = team.finish().topics()
    assert b"limit = 12" in topics["cap.patch"] and b"Depends-On: cap" in topics["more.patch"]


@pytest.mark.slow
def test_a_drop_and_two_changes_of_order(team, fork):
    add(fork, "last")
    team.commit()
    team.merge(
        lambda: team.arrange("limit", "greet", "health"),
        lambda: team.arrange("greet", "health", "limit", "last"),
    )
    team.finish()
    assert team.names() == ["health", "limit", "greet"]


@pytest.mark.parametrize(
    ("choice", "line"), [("--keep", "limit = 12"), ("--drop", "limit = 10"), (None, "limit = 10")]
)
@pytest.mark.slow
def test_a_drop_against_an_edit_is_a_conflict(team, fork, choice, line):
    team.merge(lambda: team.arrange("greet", "health"), lambda: team.edit("limit", A, "11", "12"), code=3)
    assert "<<<<<<< ours (dropped)\n        limit = 10\n=======\n        limit = 12\n" in fork.read(A)
    if choice is None:
        resolve(fork, "        limit = 10")
    fork("merge", choice or "--continue")
    assert line in team.finish().read(A)
    assert ("limit" in team.names()) == (choice == "--keep")


@pytest.mark.slow
def test_both_add_one_name(team, fork):
    def side(number):
        add(fork, "same")
        add(fork, "new", text=f"X = {number}\n")

    assert team.merge(lambda: side(1), lambda: side(2), code=3)["stop"]["topic"] == "new"
    resolve(fork, "X = 3", "vllm/new.py")
    fork("merge")
    assert team.finish().read("vllm/new.py") == "X = 3\n"
    assert team.names() == [*TOPICS, "same", "new"]


@pytest.mark.slow
def test_a_topic_on_lines_that_the_other_side_changed(team, fork):
    ours = lambda: team.edit("limit", A, "11", "12")  # noqa: E731
    assert (
        team.merge(ours, lambda: fork.topic("double", A, "11", "11 * 2"), code=3)["stop"]["topic"] == "double"
    )
    resolve(fork, "        limit = 12 * 2")
    fork("merge")
    assert "12 * 2" in team.finish().read(A)


@pytest.mark.parametrize("command", ["merge", "rebase"])
@pytest.mark.slow
def test_what_git_joined_without_a_conflict_is_repaired(team, fork, command):
    team.diverge(
        lambda: fork.topic("clear", A, "queue.clear()", "del queue[:]"),
        lambda: team.edit("greet", A, "hi", "hey"),
    )
    assert not team.conflicts(command, "theirs")
    shutil.rmtree(fork.engine)
    assert " merge`" in fork("check", code=2).err
    fork("merge")
    text = team.finish("commit", "-m", "Repair").read(A)
    assert "hey" in text and "del queue" in text
    assert "nothing to repair" in fork("merge", code=2).err


@pytest.mark.slow
def test_committed_markers_are_repaired(team, fork):
    team.diverge(lambda: team.edit("greet", A, "hi", "hey"), lambda: team.edit("limit", A, "11", "12"))
    assert team.conflicts("merge", "theirs")
    team.commit()
    assert " merge`" in fork("check", code=2).err
    fork("merge")
    text = team.finish("commit", "-m", "Repair").read(A)
    assert "hey" in text and "limit = 12" in text


def test_work_in_the_way_is_named_and_kept(team, fork):
    team.diverge(lambda: team.edit("limit", A, "11", "12"), lambda: team.edit("greet", A, "hi", "hey"))
    fork.write("vllm/draft.py", "DRAFT = 1\n")
    fork.commit("draft")
    assert team.conflicts("merge", "theirs")
    (fork.root / "topics/limit.patch").write_text("by hand\n")
    unsaved, replaced = fork("merge", "--json").json["set_aside"]
    assert fork.git("show", f"{unsaved}:vllm/draft.py") == "DRAFT = 1"
    assert fork.git("ls-tree", "-r", "--name-only", replaced) == "topics/limit.patch"
    add(fork, "later")
    team.git("add", "-A")
    fork("merge")
    assert "later.patch" in team.finish().topics()


@pytest.mark.slow
def test_what_people_wrote_beside_the_patches(team, fork):
    def side(name, comment, old, new):
        add(fork, name)
        for path, before, after in (
            ("topics/series", comment, f"# By {name}.\n{comment}"),
            ("UPSTREAM.md", old, new),
            ("fork.toml", "revision = 1", f"revision = {len(name)}"),
        ):
            file = fork.root / path
            file.write_text(file.read_text().replace(before, after))

    team.diverge(
        lambda: side("mine", "greet.patch", "# This fork", "# Our fork"),
        lambda: side("yours", "limit.patch", "part. -->", "part. -->\n\nAsk us."),
    )
    assert team.conflicts("merge", "theirs")
    assert "fork.toml" in fork("merge", code=3).err
    team.git("checkout", "--theirs", "fork.toml")
    fork("merge")
    files = team.finish().files()
    assert b"# By mine.\ngreet.patch\n# By yours.\nlimit.patch" in files["topics/series"]
    assert b"# Our fork" in files["UPSTREAM.md"] and b"Ask us." in files["UPSTREAM.md"]
    assert b"revision = 5" in files["fork.toml"]


@pytest.mark.slow
def test_a_fork_in_a_subfolder_leaves_other_conflicts_alone(fork, tmp_path):
    fork.root = tmp_path / "repo/deploy/vllm"
    fork.engine = fork.root / "engine"
    team = Team(fork.start(STOCK)).start(tmp_path / "repo")

    def side(name):
        add(fork, name)
        (tmp_path / "repo/notes.txt").write_text(name)

    assert team.merge(lambda: side("mine"), lambda: side("yours"))["unmerged"] == ["notes.txt"]
    assert git(tmp_path / "repo", "diff", "--name-only", "--diff-filter=U") == "notes.txt"
    assert team.names() == ["mine", "yours"]


@pytest.mark.slow
def test_a_revert_survives_criss_cross_merges(team, fork):
    team.merge(lambda: team.edit("greet", A, "hi", "hey"), lambda: team.edit("limit", A, "11", "12"))
    team.finish()
    team.switch("theirs")
    assert team.conflicts("merge", "main~")
    fork("merge")
    team.finish()
    team.edit("greet", A, "hey", "hi")
    team.commit()
    team.switch("main")
    team.edit("limit", A, "12", "11")
    team.commit()
    team.conflicts("merge", "--no-commit", "theirs")
    fork("merge")
    text = team.finish().read(A)
    assert '"hi "' in text and "limit = 11" in text


def test_nothing_to_merge(fork):
    fork.start(STOCK)
    assert "git repository" in fork("merge", code=2).err
    Team(fork).start()
    assert "under way" in fork("merge", code=2).err
    assert "No merge has stopped" in fork("merge", "--abort", code=2).err
