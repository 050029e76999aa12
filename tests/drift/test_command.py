import json

import pytest

from support.drift_cases import write_files

OLD = {
    "vllm/api.py": "def call(a):\n    pass\n\n\ndef use():\n    call(1)\n",
    "vllm/envs.py": "VLLM_A: int\n",
}
NEW = {"vllm/api.py": "def call(a, b):\n    pass\n\n\ndef use():\n    call(1, 2)\n", "vllm/envs.py": ""}
CALLER = "from vllm.api import call\n\ncall(1)\n"


@pytest.fixture
def scan(fork, run, tmp_path, monkeypatch):
    """Scans plugin/ with no fork around it."""
    fork.release("1.0", OLD)
    fork.release("2.0", NEW)
    monkeypatch.chdir(tmp_path)

    def scan(files, *words, new="v2.0"):
        return run("scan", write_files(tmp_path / "plugin", files), "--old", "v1.0", "--new", new, *words)

    return scan


def test_findings_are_grouped_by_cause_with_both_forms_and_the_fix(scan):
    result = scan({"a.py": CALLER, "sub/b.py": CALLER + "unknown.thing\n"})
    assert result.code == 1
    assert result.out == (
        "vllm.api.call\n"
        "  a.py:3: error: call now requires b. [call-signature]\n"
        "  sub/b.py:3: error: call now requires b. [call-signature]\n"
        "    old: call(a)\n"
        "    new: call(a, b)\n"
        "    fix: pass b\n"
        "\n"
        "v1.0 to v2.0: 2 errors, 0 warnings. 4 references checked; 1 could not be resolved.\n"
    )


def test_warnings_alone_exit_zero(scan):
    result = scan({"run.sh": "echo $VLLM_A\n"}, "--json")
    assert (result.code, [finding["severity"] for finding in result.json["findings"]]) == (0, ["warning"])


def test_the_same_release_gives_no_finding_at_all(scan):
    assert scan({"a.py": CALLER, "bad.py": "def ("}, "--json", new="1.0").json["findings"] == []


def test_scanned_code_never_runs(scan, tmp_path):
    scan({"__init__.py": f"open({str(tmp_path / 'ran')!r}, 'w')\n"})
    assert not (tmp_path / "ran").exists()


def test_a_second_scan_sees_an_edit(scan):
    assert [scan({"a.py": text}).code for text in (CALLER, CALLER, CALLER.replace("1", "1, 2"))] == [1, 1, 0]


def test_a_damaged_cache_entry_is_scanned_again(scan, tmp_path):
    first = scan({"a.py": CALLER})
    (entry,) = tmp_path.rglob("scans/*")
    entry.write_text("[1,")
    assert scan({}).out == first.out


@pytest.mark.parametrize(
    "content",
    [b"\0\xff\xfe", b"x = " + b"(" * 5000, b"x = a" + b".b" * 100_000, b"#" * (5 << 20)],
    ids=["binary", "brackets", "chain", "huge"],
)
def test_a_hopeless_file_is_reported_and_the_scan_goes_on(scan, content):
    findings = scan({"a.py": content, "b.py": CALLER}, "--json").json["findings"]
    assert [(each["path"], each["rule"]) for each in findings] == [
        ("a.py", "unparsable"),
        ("b.py", "call-signature"),
    ]


def test_cycles_of_imports_and_bases_end(scan):
    files = {
        "a.py": "from b import *\nclass A(B): x = y = x\n",
        "b.py": "from a import *\nclass B(A): ...\nB().x.y\n",
    }
    assert scan(files).code == 0


def test_a_baseline_survives_moved_lines_and_lets_new_findings_through(scan):
    assert scan({"a.py": CALLER}, "--write-baseline", "known.json").code == 0
    assert scan({"a.py": "\n\n" + CALLER}, "--baseline", "known.json").code == 0
    report = scan({"a.py": CALLER + "call(2)\n"}, "--baseline", "known.json", "--json").json
    assert ([finding["line"] for finding in report["findings"]], report["accepted"]) == ([4], 1)


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": 1}', '{"format": 1, "accepted": [3]}', '{"format": 9}']
)
def test_a_bad_baseline_is_named(scan, tmp_path, text):
    (tmp_path / "known.json").write_text(text)
    result = scan({"a.py": CALLER}, "--baseline", "known.json")
    assert result.code == 2 and "known.json" in result.err


def test_sarif(scan):
    (run,) = json.loads(scan({"a b.py": CALLER}, "--format", "sarif").out)["runs"]
    (result,) = run["results"]
    assert result["ruleId"] in [rule["id"] for rule in run["tool"]["driver"]["rules"]]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "plugin/a%20b.py"},
        "region": {"startLine": 3},
    }


def test_annotations_keep_a_file_name_as_text(scan):
    assert scan({"a,b:%.py": CALLER}, "--format", "github").out == (
        "::error file=plugin/a%2Cb%3A%25.py,line=3,title=call-signature::"
        "call now requires b.%0Aold: call(a)%0Anew: call(a, b)%0Afix: pass b\n"
    )


def test_explain(run):
    assert "serve-flag" in run("scan", "--explain").out
    assert "refuses to start" in run("scan", "--explain", "serve-flag").out
    assert run("scan", "--explain", "nonsense").code == 2


def test_a_missing_path_is_named(run, tmp_path):
    result = run("scan", tmp_path / "absent", "--old", "v1.0", "--new", "v2.0")
    assert result.code == 2 and "absent" in result.err


def test_in_a_fork_before_during_and_after_a_port(fork, tmp_path):
    fork.start(OLD, NEW)
    fork.write("vllm/ours.py", CALLER)
    fork.commit("ours")
    fork("save")

    def found(*words):
        return [(each["path"], each["line"]) for each in fork(*words, "--json", code=None).json["findings"]]

    broken = [("vllm/ours.py", 3)]
    assert found("scan") == []
    assert found("scan", "--new", "v2.0") == broken
    assert found("scan", write_files(tmp_path / "plugin", {"a.py": CALLER}), "--new", "v2.0") == [("a.py", 3)]
    assert found("v2.0") == broken
    assert found("scan") == found("scan", "--old", "v1.0") == broken
    fork.edit("vllm/ours.py", "call(1)", "call(1, 2)")
    assert found("scan") == []


def test_a_package_keeps_its_name_behind_a_link(scan, tmp_path):
    files = {"__init__.py": "from vllm.api import call\n", "a.py": "from acme import call\n\ncall(1)\n"}
    (tmp_path / "plugin").symlink_to(write_files(tmp_path / "acme", files))
    assert [finding["path"] for finding in scan({}, "--json").json["findings"]] == ["a.py"]
