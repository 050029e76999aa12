"""A patch that does not fit as it is: white space, skipping it, and stopping in it."""

import pytest

from support.patches import FIXED, diff, imported, put, refused
from support.releases import MODULE, STOCK, A, changed

BAD = diff(MODULE.replace("hello", "howdy"), MODULE.replace("hello", "hi"))
LOOP = (
    "def run(items):\n    for item in items:\n        prepare(item)\n        send(item)\n    finish(items)\n"
)


def new_file(name):
    return diff("", f"{name.upper()} = 1\n", ("/dev/null", f"b/vllm/{name}.py"))


def names(fork):
    return [topic["name"] for topic in fork("status", "--json").json["topics"]]


def start_with(fork, files):
    fork.release("1.0", files)
    fork("init", "v1.0")


@pytest.fixture
def folder(fork):
    start_with(fork, STOCK)
    put("p/1-first.patch", new_file("first"))
    put("p/2-bad.patch", diff() + BAD)
    put("p/3-last.patch", new_file("last"))
    return fork


def test_damaged_indentation_is_taken_only_on_request(fork):
    old = "if(A)\n    if(B)\n        fetch(cutlass)\n    endif()\nendif()\n"
    new = old.replace("        fetch", "        set(FLAG ON)\n        fetch")
    start_with(fork, {"CMakeLists.txt": old})
    put("x.patch", diff(old, new, ("a/CMakeLists.txt", "b/CMakeLists.txt")).replace("\n     ", "\n   "))
    assert "--ignore-whitespace" in refused(fork, "x.patch")
    fork("import", "x.patch", "--ignore-whitespace")
    assert fork.read("CMakeLists.txt") == new
    assert imported(fork, "x.patch", "--ignore-whitespace") == []


@pytest.mark.parametrize("level", ["\t", "  ", "        "])
def test_new_python_lines_follow_the_files_indentation(fork, level):
    start_with(fork, {A: LOOP})
    new = LOOP.replace("        send(item)\n", "        send(item, 2)\n    print(items)\n")
    put("x.patch", diff(LOOP.replace("    ", level), new.replace("    ", level)))
    fork("import", "x.patch", "--ignore-whitespace")
    assert fork.read(A) == new


def test_a_line_that_could_be_in_or_after_a_loop_is_refused(fork):
    start_with(fork, {A: LOOP})
    new = LOOP.replace("    finish", "        log(item)\n    finish")
    put("x.patch", diff(LOOP.replace("    ", "  "), new.replace("    ", "  ")))
    assert "should be indented" in refused(fork, "x.patch", "--ignore-whitespace")


def test_skipping_takes_the_rest_and_names_what_it_left(folder):
    put("p/4-damaged.patch", diff().replace("@@ -", "@@ x"))
    result = folder("import", "p", "--skip-bad", "--json", code=1).json
    assert sorted(each["from"] for each in result["refused"]) == ["p/2-bad.patch", "p/4-damaged.patch"]
    assert names(folder) == ["first", "last"]
    assert folder.read(A) == MODULE


def test_a_stop_applies_what_fits_and_goes_on_from_any_folder(folder, monkeypatch):
    folder.write("notes.txt", "mine\n")
    stop = folder("import", "p", "--stop", "--json", code=3).json["stop"]
    assert (stop["from"], stop["conflicts"]) == ("p/2-bad.patch", ["import.rej"])
    assert folder.read(A) == FIXED
    assert "howdy" in folder.read("import.rej") and "limit = 20" not in folder.read("import.rej")
    assert folder("status", "--json").json["import"] == stop
    status = folder("status").out
    assert "has stopped at p/2-bad.patch" in status and "import --continue" in status
    assert "has stopped" in folder("import", "p", code=2).err
    assert "import.rej is still" in folder("import", "--continue", code=2).err

    folder.edit(A, "hello", "hi")
    folder.write("tests/test_hi.py", "def test_hi(): pass\n")
    (folder.engine / "import.rej").unlink()
    monkeypatch.chdir(folder.engine)
    folder("import", "--continue")
    assert names(folder) == ["first", "bad", "last"]
    assert folder("status", "--json").json["import"] is None
    assert folder.git("status", "--porcelain") == "?? notes.txt"
    assert "Test: tests/test_hi.py" in folder.git("log", "-1", "--format=%B", "HEAD~")
    assert folder.read(A) == FIXED.replace("hello", "hi")
    folder("check")


def test_an_abort_keeps_earlier_topics_and_a_way_back(folder):
    folder.write("notes.txt", "mine\n")
    folder("import", "p", "--stop", code=3)
    folder.write("vllm/by_hand.py", "WORK = 1\n")
    folder("import", "--abort")
    assert names(folder) == ["first"]
    assert folder.git("status", "--porcelain") == "?? notes.txt"
    ref = folder.git("for-each-ref", "--format=%(refname)", "refs/vllm-fork/replaced")
    assert folder.git("show", f"{ref}:vllm/by_hand.py") == "WORK = 1"
    assert "No import" in folder("import", "--continue", code=2).err


def test_a_dry_run_and_a_file_in_the_way_change_nothing(folder):
    state = folder.state()
    assert "would stop" in folder("import", "p", "--stop", "--dry-run", code=3).out
    assert folder.state() == state
    folder.write("import.rej", "mine\n")
    assert "would write over" in refused(folder, "p", "--stop")


def test_a_conflict_stops_with_markers(fork):
    fork.release("1.0", STOCK)
    fork.release("2.0", changed(("limit = 10", "limit = 15")))
    fork("init", "v2.0")
    assert "--stop" in refused(fork, put("x.patch", diff()))
    fork("import", "x.patch", "--stop", code=3)
    assert "conflict markers" in fork("import", "--continue", code=2).err
    fork.write(A, FIXED)
    fork("import", "--continue")
    assert names(fork) == ["x"]


def test_an_overlay_that_no_release_takes_whole_stops(fork):
    other = "vllm/b.py"
    padding = "".join(f"SETTING_{number} = {number}\n" for number in range(9))
    old = MODULE
    new = MODULE.replace("limit = 10", "limit = 15") + padding
    fork.release("1.0", {A: old, other: old})
    fork.release("2.0", {A: new, other: new})
    fork("init", "v1.0")
    put(f"o/{A}", FIXED)
    put(f"o/{other}", new.replace("limit = 15", "limit = 16"))
    assert fork("import", "o", "--json", code=3).json["stop"]["conflicts"] == [other]
    assert fork.read(A) == FIXED


@pytest.mark.parametrize(
    "name, text",
    [
        (
            "patch_port.py",
            'p = "/usr/lib/dist-packages/vllm/a.py"\nopen(p, "w").write(s.replace("a", "b"))\n',
        ),
        ("fix.sh", "sed -E -i 's/a/b/' $SITE/vllm/a.py\n"),
    ],
)
def test_a_script_that_edits_by_anchor_gets_a_hint(folder, name, text):
    put(f"t/{name}", text)
    for path in ("t", f"t/{name}"):
        assert f"To record what {name} does" in refused(folder, path)
    put(f"t/{A}", FIXED)
    assert f"To record what {name} does" in folder("import", "t").err
    assert folder.git("show", "--name-only", "--format=") == A
