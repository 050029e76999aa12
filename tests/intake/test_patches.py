"""`import` on patches in the forms that people keep."""

import base64
import difflib
import json
import quopri

import pytest

from support.git_upstream import GitUpstream
from support.patches import FIXED, diff, imported, put, refused
from support.releases import MODULE, STOCK, A, changed

STAMP = "2024-05-01 10:00:00.000000000 +0200"
LOOSE = {"README.md": "vLLM\n", "tests/test_a.py": "def test():\n    pass\n", "vllm/v1/core.py": "SIZE = 1\n"}


@pytest.fixture
def fork(fork):
    return fork.start(STOCK | LOOSE)


@pytest.fixture
def theirs(tmp_path, index):
    return GitUpstream(tmp_path / "theirs", STOCK | LOOSE)


FORMS = {
    "prose": "Raise the limit\n\n--- why ---\n--- a/vllm/a.py is slow\n+++ and so on\n- a point\n\n" + diff(),
    "timestamps": diff(names=(f"{A}.orig\t{STAMP}", f"{A}\t{STAMP}")),
    "timestamps after spaces": diff(names=(f"old/{A}  {STAMP}", f"new/{A}  Wed May  1 10:00:00 2024")),
    "inside the package": diff(names=("a/a.py", "b/a.py")),
    "a checkout named vllm": diff(names=(f"a/vllm/{A}", f"b/vllm/{A}")),
    "site-packages": diff(names=[f"/usr/lib/python3.12/site-packages/{A}"] * 2),
    "dist-packages": diff(names=[f"a/usr/local/lib/python3/dist-packages/{A}"] * 2),
    "a copy elsewhere": diff(names=("../../backup/a.py", f"./{A}")),
    "backslashes": diff(names=["venv\\Lib\\site-packages\\vllm\\a.py"] * 2),
    "quilt": f"Index: vllm-1.0/{A}\n{'=' * 67}\n" + diff(names=(f"vllm-1.0.orig/{A}", f"vllm-1.0/{A}")),
    "crlf": ("Raise it\n\n" + diff()).replace("\n", "\r\n"),
    "colours": "".join(f"\x1b[36m{line}\x1b[m\n" for line in diff().splitlines()),
    "bom": "\ufeff" + diff(),
    "utf-16": diff().replace("\n", "\r\n").encode("utf-16"),
    "stripped by an editor": diff(context=5).replace("\n \n", "\n\n").rstrip(),
    "offset": diff("import os\n" * 30 + MODULE, "import os\n" * 30 + FIXED),
    "in a page": "```diff\n" + diff() + "```\n\nThat is all.\n",
}


def test_every_form_gives_the_same_topic(fork):
    start = fork.head
    for form, content in FORMS.items():
        assert imported(fork, put("001-raise_limit.patch", content)) == ["raise-limit"], form
        assert fork.git("diff", "--name-only", start) == A and fork.read(A) == FIXED, form
        assert (fork.root / "topics/raise-limit.patch").exists()
        fork.git("reset", "-q", "--hard", start)
        fork("save")


def test_prose_is_the_message(fork):
    fork("import", put("x.diff", FORMS["prose"]))
    assert fork.git("log", "-1", "--format=%B").startswith(FORMS["prose"].partition("\n\n--- a/")[0])


def test_debians_fields_are_read(fork):
    head = (
        "Description: Raise the limit\n It was low.\nAuthor: Tester <t@example.invalid>\nDate: 2024-05-01\n\n"
    )
    fork("import", put("x.diff", head + diff()))
    assert fork.git("log", "-1", "--format=%an|%as|%s|%b").startswith(
        "Tester|2024-05-01|Raise the limit|It was"
    )


@pytest.mark.parametrize("how", ["mbox", "folder", "attach", "log", "crlf"])
def test_mails_keep_author_date_and_message(fork, theirs, how):
    subject = "[Bugfix][V1] Raise the limit, für " + "a long subject that is folded " * 3 + "twice"
    message = f"{subject}\n\nFrom here on\n---\n# heading\n\n{diff(context=0)}\nUpstream-Status: Pending"
    (theirs.path / A).write_text(FIXED)
    author = "--author=Testér, T <t@example.invalid>", "--date=2020-02-03T04:05:06+0530"
    theirs.git("commit", "-qa", "--cleanup=verbatim", "-m", message, *author)
    theirs.git("mv", "vllm/v1/core.py", "vllm/v1/co ré.py")
    theirs.git("rm", "-q", "README.md")
    (theirs.path / "vllm/main.py").chmod(0o755)
    (theirs.path / "vllm/logo.bin").write_bytes(b"\0\1\2" * 50)
    theirs.commit("Everything else", {"vllm/v1/__init__.py": "", "vllm/dos.txt": "a\r\nb\r\n", A: FIXED[:-1]})
    if how == "folder":
        theirs.git("format-patch", "-2", "--cover-letter", "-v2", "-o", "../mails")
    elif how == "log":
        theirs.git("log", "-2", "-p", "--binary", "--reverse", "--output=../mails")
    else:
        theirs.git("format-patch", "-2", "--output=../mails", *["--attach"] * (how == "attach"))
    if how == "crlf":
        put(
            "mails",
            (theirs.path.parent / "mails").read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"),
        )
    assert len(imported(fork, "mails")) == 2
    assert fork.git("rev-parse", "HEAD^{tree}") == theirs.git("rev-parse", "HEAD^{tree}")
    shown = "log", "-1", "--format=%an|%ae|%ai|%B", "HEAD^"
    assert fork.git(*shown).split()[: len(theirs.git(*shown).split())] == theirs.git(*shown).split()


@pytest.mark.parametrize(
    ("name", "encode"), [("base64", base64.encodebytes), ("quoted-printable", quopri.encodestring)]
)
def test_a_mail_clients_encoding_is_undone(fork, name, encode):
    head = (
        f"From: sender@example.invalid\nSubject: [PATCH v3 1/1] Raise\nContent-Transfer-Encoding: {name}\n\n"
    )
    body = f"From: Tester <t@example.invalid>\n\nWhy.\n---\n{diff()}-- \n2.39\n"
    fork("import", put("x.eml", head.encode() + encode(body.encode())))
    assert fork.read(A) == FIXED
    assert fork.git("log", "-1", "--format=%an|%s|%b").startswith("Tester|Raise|Why.\n\nTopic")


def test_another_forks_topics_come_in_whole(fork):
    other = fork.clone("other")
    fork.git("rm", "-q", "README.md")
    fork.topic("limit", A, "limit = 10", "limit = 20")
    fork.topic("more", A, "limit = 20", "limit = 30", "Depends-On: limit")
    assert imported(other, fork.root / "topics") == ["limit", "more"]
    assert other.head == fork.head


@pytest.mark.parametrize(
    ("names", "others", "path"),
    [
        (["a/vllm/v1/new.py", "b/vllm/v1/new.py"], "", "vllm/v1/new.py"),
        (["a/v1/new.py", "b/v1/new.py"], "", "vllm/v1/new.py"),
        (["/dev/null", "b/NOTES.md"], "", "NOTES.md"),
        (["/dev/null", "b/deploy/v1/new.py"], "", "deploy/v1/new.py"),
        (["/dev/null", "b/deploy/vllm/values.yaml"], "", "deploy/vllm/values.yaml"),
        (["/dev/null", "b/vllm/tests/new.py"], "", "tests/new.py"),
        (["/dev/null", "/home/me/src/vllm/vllm/v1/new.py"], "", "vllm/v1/new.py"),
        (["x/vllm/new.py\t1970-01-01 00:00:00 +0000", "y/vllm/new.py"], "", "vllm/new.py"),
        (["/dev/null", "/opt/site-packages/vllm/deep/new.py"], "", "vllm/deep/new.py"),
        (["a/extra/new.py", "b/extra/new.py"], FORMS["inside the package"], "vllm/extra/new.py"),
    ],
)
def test_new_files_find_their_place(fork, names, others, path):
    fork("import", put("x.patch", diff("", "NEW = 1\n", names) + others))
    assert fork.read(path) == "NEW = 1\n"


def test_a_series_file_gives_the_order(fork):
    put("p/z.patch", diff())
    put("p/sub/a b.diff", diff(FIXED, FIXED.replace("= 20", "= 30")))
    put("p/old.patch", "not listed")
    put("p/series", "\ufeff# Ours\r\n\r\nz.patch -p1 # first\r\n  sub/a b.diff\r\n#old.patch\r\n")
    result = fork("import", "p", "--json")
    assert [topic["name"] for topic in result.json["topics"]] == ["z", "a-b"]
    assert "limit = 30" in fork.read(A) and "old.patch" in result.err
    put("p/series", "gone.patch\n")
    assert "Line 1 of p/series names 'gone.patch'" in refused(fork, "p/series")


@pytest.mark.parametrize("new", [FIXED, MODULE + "LAST = 1\n", MODULE.replace("        queue.clear()\n", "")])
def test_a_second_import_adds_nothing(fork, new):
    assert imported(fork, put("x.patch", diff(new=new)), "--dry-run") == ["x"] and fork.read(A) == MODULE
    fork("import", "x.patch")
    assert imported(fork, "x.patch") == [] and fork.read(A) == new


def test_a_taken_name_gets_a_number(fork):
    fork.topic("x", A, "hello", "hi")
    assert imported(fork, put("x.patch", diff())) == ["x-2"]


def test_one_bad_patch_refuses_the_whole_import(fork):
    put("p/1.patch", diff())
    put("p/2.patch", diff(MODULE.replace("hello", "howdy"), MODULE.replace("hello", "hi")))
    assert "2.patch does not match in hunk 1 of vllm/a.py" in refused(fork, "p")


def test_damaged_and_foreign_files_are_refused_by_name(fork):
    for content, said in [
        (
            diff().replace("+        limit = 20\n", "+        limit = 20\n+        more = 1\n"),
            "header counts",
        ),
        (diff() + " \n         def reset(self, queue):\n-            queue.clear()\n", "header counts"),
        (diff(context=0) + "+        more = 1\n", "more lines than its header counts"),
        (diff()[:-70].rpartition("\n")[0].rpartition("\n")[0].rpartition("\n")[0], "header counts"),
        (
            "".join(difflib.context_diff(MODULE.splitlines(True), FIXED.splitlines(True), A, A)),
            "context diff",
        ),
        (diff() + "Binary files a/x.png and b/x.png differ\n", "leaves out a binary file"),
        (
            diff(new=MODULE.replace("    return greeting", "    pass\n    return greeting"), context=0),
            "--base",
        ),
        (diff(names=["a/tests/a.py"] * 2), "which is not there"),
        (diff("", "OTHER = 1\n"), "is there already"),
        ("Just words.\n", "holds no diff"),
        ("", "holds no diff"),
    ]:
        assert said in refused(fork, put("x.patch", content)), content
    assert "is missing" in refused(fork, "nowhere.patch")


def test_uncommitted_work_is_not_touched(fork):
    fork.edit(A, "hello", "hi")
    assert "uncommitted" in refused(fork, put("x.patch", diff()))


def link(path, target):
    head = f"diff --git a/{path} b/{path}\nnew file mode 120000\n--- /dev/null\n+++ b/{path}\n"
    return f"{head}@@ -0,0 +1 @@\n+{target}\n\\ No newline at end of file\n"


def test_paths_cannot_leave_the_tree(fork, tmp_path):
    def new(name):
        return diff("", "X = 1\n", ("/dev/null", name))

    for content in [
        new("b/../out.py"),
        new("b/vllm/../../out.py"),
        new(json.dumps("b/../out.py").replace("..", r"\056\056")),
        new(f"{tmp_path}/out.py"),
        new("b/.git/hooks/pre-commit"),
        new("b/vllm/.GIT/config"),
        "diff --git a/README.md b/x\nrename from README.md\nrename to ../out.py\n",
        link("vllm/out", "../.."),
        link("vllm/out", tmp_path),
        link("vllm/up", "..") + link("vllm/out", "up/.."),
    ]:
        assert "the tree" in refused(fork, put("x.patch", content)), content
    assert "as a file and as a folder" in refused(
        fork, put("x.patch", link("vllm/l", "v1") + new("b/vllm/l/x.py"))
    )
    fork("import", put("x.patch", link("vllm/l", "v1")))
    assert "behind the symbolic link" in refused(fork, put("x.patch", new("b/vllm/l/x.py")))
    assert not (tmp_path / "out.py").exists()


def test_a_patch_is_merged_with_the_forks_topics(fork):
    fork.topic("near", A, "queue[:limit]", "list(queue)[:limit]")
    fork("import", put("x.patch", diff()))
    assert fork.read(A) == changed(("queue[:", "list(queue)[:"), ("= 10", "= 20"))[A]
    other = diff(new=MODULE.replace("= 10", "= 30"))
    assert "conflicts with the fork's topics at Scheduler.schedule" in refused(fork, put("y.patch", other))
