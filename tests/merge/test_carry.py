"""Each hunk ends where it was written for, or the merge says that it is unsure."""

import random
from textwrap import indent

import pytest

from support.workspace import source

LOAD = source("""
    def load(path, retries):
        data = read(path)
        if not data:
            return None
        parsed = parse(data, strict=True)
        log.info("loaded %s", path)
        return parsed
""")
GUARD = "    check(parsed)\n"
FIXED = LOAD.replace("    log.info", GUARD + "    log.info")
OTHER = "def other():\n    return 1\n"


def text(merge, path="vllm/a.py"):
    assert not merge.conflicts, merge.conflicts
    return merge.tree.read(path).decode()


def hows(merge):
    return [placement.how for placement in merge.placements]


def reason(merge):
    (conflict,) = merge.conflicts
    return conflict.reason


def in_class(name, code):
    return f"class {name}:\n{indent(code, '    ')}"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('log.info("loaded %s", path)', "audit(path)"),
        ("retries)", "retries=3, *, fast=False)"),
        ("parse(data, strict=True)", "parse(\n        data,\n        strict=True,\n    )  # wrapped"),
        ("    data = read", '    """Now documented."""\n    data = read'),
    ],
)
def test_edits_beside_the_hunk_do_not_stop_it(merge, old, new):
    assert text(merge(LOAD, FIXED, LOAD.replace(old, new))) == FIXED.replace(old, new)


def test_it_follows_a_re_indent_and_leaves_strings_alone(merge):
    def wrapped(code):
        header, _, body = code.partition("\n")
        return f"{header}\n    with lock:\n{indent(body, '    ')}"

    topic = FIXED.replace("check(parsed)", 'check("""a\nb""")')
    result = merge(LOAD, topic, wrapped(LOAD))
    assert text(result) == wrapped(topic).replace('    b"""', 'b"""')
    assert hows(result) == ["re-indented"]


def test_it_follows_a_function_to_another_file_and_brings_its_imports(merge):
    imports = "from .checks import check\n\n\n"
    base = {"vllm/a.py": f"import os\n{imports}{LOAD}\n\n{OTHER}", "vllm/checks.py": "def check(x): ...\n"}
    upstream = {"vllm/a.py": OTHER, "vllm/io/b.py": f"import os\n\n\n{LOAD}"}
    result = merge(base, base["vllm/a.py"].replace(LOAD, FIXED), upstream)
    assert text(result, "vllm/io/b.py") == f"import os\n\nfrom vllm.checks import check\n\n\n{FIXED}"
    assert text(result) == OTHER
    assert sorted(hows(result)) == ["import", "moved"]
    gone = merge(base, base["vllm/a.py"].replace(LOAD, FIXED), upstream | {"vllm/checks.py": "X = 1\n"})
    assert "`check`" in reason(gone)


def test_it_follows_a_method_to_another_class(merge):
    upstream = in_class("Mixin", LOAD) + "\n\n" + in_class("A(Mixin)", OTHER)
    result = merge(in_class("A", LOAD + OTHER), in_class("A", FIXED + OTHER), upstream)
    assert text(result) == upstream.replace(indent(LOAD, "    "), indent(FIXED, "    "))


def test_it_follows_a_rename(merge):
    result = merge(LOAD, FIXED, LOAD.replace("def load", "def fetch"))
    assert (text(result), hows(result)) == (FIXED.replace("def load", "def fetch"), ["renamed"])


def test_a_rename_with_a_rewrite_is_named_but_not_followed(merge):
    upstream = LOAD.replace("def load", "def fetch").replace('log.info("loaded %s", path)', "audit(path)")
    result = merge(LOAD, FIXED, upstream)
    assert "rewrote much" in reason(result)
    assert "<<<<<<<" in result.tree.read("vllm/a.py").decode().partition("def fetch")[2]


def test_a_look_alike_does_not_get_the_hunk_of_a_removed_function(merge):
    twin = LOAD.replace("def load", "def load_fast")
    assert reason(merge(LOAD + twin, FIXED + twin, twin)) == "removed it"


def test_a_function_copied_to_two_places_stops(merge):
    upstream = {"vllm/a.py": OTHER, "vllm/cpu.py": LOAD, "vllm/gpu.py": LOAD}
    assert "vllm/cpu.py::load, vllm/gpu.py::load" in reason(merge(LOAD + OTHER, FIXED + OTHER, upstream))


def test_a_twin_block_in_another_language_does_not_get_the_hunk(merge):
    first, second = (f"void {name}() {{\n  lock();\n  work();\n  unlock();\n}}\n" for name in ("one", "two"))
    base, topic = {"k.cu": first + second}, {"k.cu": first.replace("work()", "fixed()") + second}
    assert merge(base, topic, {"k.cu": second}).conflicts
    assert (
        text(merge(base, topic, {"k.cu": f"// new\n{first}{second}"}), "k.cu") == f"// new\n{topic['k.cu']}"
    )


@pytest.mark.parametrize(
    ("upstream", "why"),
    [
        (LOAD.replace("strict=True", "strict=False"), "the statement that the topic's lines follow"),
        (LOAD.replace("    log.info", "    verify(parsed)\n    log.info"), "at the same place"),
        (LOAD.replace("    return parsed", GUARD + "    return parsed"), "would repeat"),
    ],
)
def test_it_stops_when_unsure(merge, upstream, why):
    assert why in reason(merge(LOAD, FIXED, upstream))


def steps(*lines):
    return "def f(self, r):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("base", "topic", "upstream"),
    [
        (["a()", "b()", "c()"], ["a()", "b()", "mine()", "c()"], ["a()", "if r:", "    b()", "c()"]),
        (["a()", "b()"], ["a()", "b()", "mine()"], ["a()", "for x in r:", "    b()"]),
        (["b()"], ["b()", "mine()"], ["try:", "    fast()", "except E:", "    b()"]),
        (["with r:", " a()", " b()"], ["with r:", " a()", " b()", " mine()"], ["with r:", " a()", "b()"]),
        (["a()", "b()", "c()"], ["a()", "n += 1", "b()", "c()"], ["a()", "b()", "c()", "n += 1"]),
        (["a()", "b()", "c()", "d()"], ["a()", "c()", "d()"], ["a()", "c()", "d()", "b(True)"]),
    ],
)
def test_a_hunk_that_would_mean_something_else_stops(merge, base, topic, upstream):
    assert merge(steps(*base), steps(*topic), steps(*upstream)).conflicts


@pytest.mark.parametrize(
    ("base", "mine", "theirs"),
    [
        ('D = {\n    "a": 1,\n    "b": 2,\n    "c": 3,\n}\n', '    "t": 5,\n', '    "t": 6,\n'),
        ("class C:\n    a = 1\n    b = 2\n    c = 3\n    d = 4\n", "    t: int = 5\n", "    t: int = 6\n"),
    ],
)
def test_a_key_or_field_that_both_sides_added_stops(merge, base, mine, theirs):
    lines = base.splitlines(keepends=True)
    topic, upstream = "".join([*lines[:2], mine, *lines[2:]]), "".join([*lines[:4], theirs, *lines[4:]])
    assert "too" in reason(merge(base, topic, upstream))


def test_a_deletion_is_not_retired_when_upstream_moved_the_line_into_a_helper(merge):
    upstream = steps("a()", "c()", "d()", "later()") + "def later():\n    b()\n"
    result = merge(steps("a()", "b()", "c()", "d()"), steps("a()", "c()", "d()"), upstream)
    assert "moved or reworded" in reason(result)


def test_a_short_cuda_line_that_upstream_added_elsewhere_is_not_repeated(merge):
    base = "void a() {\n  x();\n  y();\n  z();\n}\n"
    topic, upstream = ({"k.cu": base.replace(call, f"{call}\n  n++;")} for call in ("x();", "z();"))
    assert "would repeat" in reason(merge({"k.cu": base}, topic, upstream))


def test_a_removed_import_that_upstream_began_to_use_stops(merge):
    base = f"import os\nimport re\n\n\n{OTHER}"
    assert "now uses `re`" in reason(merge(base, base.replace("import re\n", ""), base.replace("1", "re.X")))


def test_a_cuda_hunk_does_not_follow_its_lines_into_another_function(merge):
    base = "void a() {\n  x();\n  y();\n}\n"
    upstream = "void a() {\n  z();\n}\n" + base.replace("a()", "a_legacy()")
    (conflict,) = merge(
        {"k.cu": base}, {"k.cu": base.replace("x();", "x(); s();")}, {"k.cu": upstream}
    ).conflicts
    assert conflict.symbol == "a"


def test_a_renamed_local_stops_a_merge_that_git_would_take(merge):
    topic = LOAD.replace("    return parsed", "    count(retries)\n    return parsed")
    assert "`retries`" in reason(merge(LOAD, topic, LOAD.replace("retries", "attempts")))


def test_a_keyword_that_upstream_now_passes_too_stops(merge):
    call = "def f():\n    g(\n        a=1,\n        b=2,\n        c=3,\n    )\n"
    topic, upstream = call.replace("a=1,", "a=1,\n        z=0,"), call.replace("c=3,", "c=3,\n        z=9,")
    assert "sets `z` too" in reason(merge(call, topic, upstream))


def test_a_block_that_upstream_extended_is_not_half_replaced(merge):
    topic = LOAD.replace("    if not data:\n        return None\n", "")
    assert merge(
        LOAD, topic, LOAD.replace("return None\n", "return None\n    else:\n        touch()\n")
    ).conflicts


def test_hunks_retire_one_by_one(merge):
    topic = FIXED + "\n\n" + OTHER.replace("1", "2")
    result = merge(LOAD + "\n\n" + OTHER, topic, FIXED + "\n\n" + OTHER)
    assert (text(result), sorted(hows(result))) == (topic, ["absorbed", "same"])


def test_an_absorbed_edit_that_upstream_reworked_is_not_applied_twice(merge):
    def guarded(line):
        return LOAD.replace(
            "    log.info", f"    if should_log(path, retries):\n        {line}\n        log.info"
        )

    assert merge(LOAD, guarded("count(1)"), guarded("count(2)")).conflicts


def test_a_definition_that_both_sides_indented_is_not_indented_twice(merge):
    inner = indent(LOAD, "    ")
    base = f"def outer(fast):\n    start()\n\n    stop()\n{inner}"
    both = base.replace("    start()\n", "    if fast:\n        start()\n").replace(
        inner, f"    if fast:\n{indent(inner, '    ')}"
    )
    assert text(merge(base, both, both + OTHER)) == both + OTHER


def test_imports_and_definitions_added_at_one_place_are_both_kept(merge):
    base = f"import os\n\n\n{OTHER}"
    topic, upstream = (
        base.replace("os\n", f"os\nimport {name}\n") + f"\n\ndef use_{name}():\n    return {name}\n"
        for name in ("re", "sys")
    )
    merged = text(merge(base, topic, upstream))
    assert merged.startswith("import os\nimport re\nimport sys\n")
    assert merged.endswith("def use_re():\n    return re\n\n\ndef use_sys():\n    return sys\n")
    assert "its own `use_re`" in reason(merge(base, topic, base + "\n\ndef use_re():\n    pass\n"))


def test_decorated_definitions_added_at_one_place_are_pointed_out(merge):
    topic, upstream = (f"{OTHER}\n\n@validator\ndef check_{name}():\n    pass\n" for name in "ab")
    assert hows(merge(OTHER, topic, upstream)) == ["beside-addition"]


def test_a_conflict_has_ordinary_markers(merge):
    result = merge(LOAD, LOAD.replace("True", "mine"), LOAD.replace("True", "theirs"))
    line = "    parsed = parse(data, strict={})\n".format
    markers = (
        f"<<<<<<< upstream\n{line('theirs')}||||||| base\n{line(True)}=======\n{line('mine')}>>>>>>> topic\n"
    )
    assert result.tree.read("vllm/a.py").decode() == LOAD.replace(line(True), markers)


@pytest.mark.parametrize(
    ("base", "topic", "upstream"),
    [
        ({"x": b"\0a"}, {"x": b"\0b"}, {"x": b"\0c"}),
        ({"x": "a\n"}, {"x": None}, {"x": "c\n"}),
        ({"x": "a\n"}, {"x": "b\n"}, {"x": None}),
        ({}, {"x": "b\n"}, {"x": "c\n"}),
        ({}, {"x/y": "b\n"}, {"x": "c\n"}),
        ({}, {"x": "b\n"}, {"x/y": "c\n"}),
    ],
)
def test_whole_files_conflict(merge, base, topic, upstream):
    assert merge(base, topic, upstream).conflicts


def test_upstreams_edit_goes_with_a_file_that_the_topic_renames(merge):
    result = merge(LOAD, {"vllm/a.py": None, "vllm/b.py": FIXED}, LOAD.replace("read(", "slurp("))
    assert text(result, "vllm/b.py") == FIXED.replace("read(", "slurp(")
    assert result.tree.get("vllm/a.py") is None


def render(functions):
    """Each statement is (identity, text). Texts repeat, within a function and across them."""
    files = {"vllm/a.py": "", "vllm/b.py": ""}
    for name, (path, body) in functions.items():
        files[path] += f"def {name}():\n" + "".join(f"    {line}\n" for _, line in body) + "\n\n"
    return files


def test_a_marker_lands_behind_its_own_anchor_or_the_merge_stops(merge):
    placed = 0
    for seed in range(300):
        chance = random.Random(seed)
        base = {
            f"f{n}": ("vllm/a.py", [((n, at), f"step_{chance.randrange(12)}()") for at in range(8)])
            for n in range(4)
        }
        home, at = chance.choice(list(base)), chance.randrange(8)
        anchor, marker = base[home][1][at], (None, "marker = 1")
        upstream = {}
        for name in chance.sample(list(base), 4):
            body = [each for each in base[name][1] if chance.random() > 0.08]
            body.insert(chance.randrange(len(body) + 1), (None, f"new_{name}()"))
            upstream[name] = chance.choice(["vllm/a.py", "vllm/b.py"]), body

        def marked(functions, anchor=anchor, marker=marker):
            return {
                name: (
                    path,
                    [line for each in body for line in ([each, marker] if each == anchor else [each])],
                )
                for name, (path, body) in functions.items()
            }

        result = merge(render(base), render(marked(base)), render(upstream))
        # Among equal neighbours, text cannot tell which one upstream removed.
        if (
            not result.conflicts
            and [line for _, line in base[home][1][max(at - 1, 0) : at + 2]].count(anchor[1]) == 1
        ):
            placed += 1
            assert {path: text(result, path) for path in render(upstream)} == render(marked(upstream)), seed
    assert placed > 150
